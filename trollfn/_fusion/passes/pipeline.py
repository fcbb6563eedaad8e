"""The passes, in their order."""

from trollfn._fusion.graph import Graph
from trollfn._fusion.passes.buffers import free_and_reuse_buffers
from trollfn._fusion.passes.common_subexpressions import merge_common_subexpressions
from trollfn._fusion.passes.dead_code import drop_dead_code
from trollfn._fusion.passes.elementwise import group_elementwise
from trollfn._fusion.passes.epilogues import attach_epilogues
from trollfn._fusion.passes.shared_windows import share_windows


def optimized(graph: Graph) -> Graph:
    most_bytes = graph.peak_bytes()  # The function itself cannot do with less.
    graph = merge_common_subexpressions(graph)
    graph = drop_dead_code(graph)
    graph = share_windows(graph, most_bytes)
    graph = attach_epilogues(graph)
    graph = group_elementwise(graph)
    graph = drop_dead_code(graph)  # Numbers have moved out of their tensors and into formulas.
    return free_and_reuse_buffers(graph)

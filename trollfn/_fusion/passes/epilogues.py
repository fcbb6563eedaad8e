"""Moves elementwise code that follows a statistic into the statistic's own kernel, where it is called an epilogue.

The kernel has the statistic and its series in registers, so an epilogue may use those and numbers. Reading any other
tensor there would cost as much as the elementwise kernel that it saves.
"""

from trollfn._backends.choice import backend_for
from trollfn._fusion.graph import Graph, Node, Value
from trollfn._fusion.kernels import ReduceWithEpilogues, has_separate_statistics
from trollfn._fusion.pointwise import formula_of, is_pointwise, tensors_read_by

# A GPU's statistics use quick forms of these, which round otherwise than torch does. The exact forms branch, and take
# longer inside a statistic than in the elementwise kernel, which waits for memory anyway.
_INEXACT_ON_A_GPU = frozenset(["div", "sqrt", "rsqrt", "floor"])


def _can_be_in_an_epilogue(node: Node) -> bool:
    if not is_pointwise(node):
        return False
    steps = formula_of([node], list(dict.fromkeys(tensors_read_by(node))), node.results).program.steps
    is_triton = backend_for(node.results[0].layout.device) == "triton"
    return not (is_triton and any(each.operation in _INEXACT_ON_A_GPU for each in steps))


def _can_take_epilogues(node: Node) -> bool:
    if not has_separate_statistics(node):
        return False
    inputs, _, windows = node.arguments
    return windows.own is None and all(each.layout.dtype == windows.acc_dtype for each in inputs)


def _epilogue(
    statistic: Value, series: list[Value], graph: Graph, readers: dict[Value, list[Node | None]]
) -> list[Node]:
    """Returns the most nodes that turn the statistic into one other value, of the same layout."""
    chain: list[Node] = []
    best, inside = 0, [statistic]
    for node in graph.nodes:
        read = set(tensors_read_by(node)) if any(node in readers[each] for each in inside) else set()
        if read and read <= {*inside, *series} and _can_be_in_an_epilogue(node):
            chain.append(node)
            if all(reader in chain for each in inside for reader in readers[each]):
                best = len(chain) if node.results[0].layout == statistic.layout else best
            inside += node.results
    return chain[:best]


def attach_epilogues(graph: Graph) -> Graph:
    readers, replaced = graph.readers(), dict[Node, Node | None]()
    for node in filter(_can_take_epilogues, graph.nodes):
        series = node.arguments[0]
        chains = [_epilogue(each, series, graph, readers) for each in node.results]
        # A series may itself be an earlier statistic, whose epilogue has taken some of these nodes already.
        chains = [[] if any(each in replaced for each in chain) else chain for chain in chains]
        if any(chains):
            pairs = list(zip(node.results, chains, strict=True))
            results = [chain[-1].results[0] if chain else each for each, chain in pairs]
            formulas = [
                formula_of(chain, [each, *series], chain[-1].results) if chain else None for each, chain in pairs
            ]
            replaced[node] = Node(ReduceWithEpilogues(tuple(formulas)), node.arguments, {}, results)
            replaced |= {each: None for chain in chains for each in chain}
    return graph.with_nodes(filter(None, [replaced.get(node, node) for node in graph.nodes]))

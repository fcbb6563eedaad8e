"""Groups elementwise nodes into kernels, which store only the values that something outside the group reads.

A node joins the open group of its shape, and waits there. The group runs when one of its values is needed, when it is
full, or when its dead inputs take more memory than its results would.
"""

from trollfn._fusion.graph import Graph, Node, Value
from trollfn._fusion.kernels import Elementwise
from trollfn._fusion.pointwise import formula_of, is_pointwise, tensors_read_by

MOST_NODES = 128
MOST_INPUTS = 32  # A GPU's thread holds them all in registers.


def _inputs_of(group: list[Node]) -> list[Value]:
    made = {node.results[0] for node in group}
    return list(dict.fromkeys(each for node in group for each in tensors_read_by(node) if each not in made))


def _as_one(group: list[Node], readers: dict[Value, list[Node | None]]) -> Node:
    inputs, members = _inputs_of(group), set(group)
    outputs = [node.results[0] for node in group if not members.issuperset(readers[node.results[0]])]
    op = Elementwise(formula_of(group, inputs, outputs), tuple(each.layout for each in outputs), (None,) * len(outputs))
    return Node(op, tuple(inputs), {}, outputs)


def _wastes_memory(group: list[Node], last_uses: dict[Value, int], at: int) -> bool:
    """Returns whether running the group before node `at` would save the memory of a whole result."""
    dead = {each.buffer for each in _inputs_of(group) if last_uses[each.buffer] < at}
    needed = [node.results[0] for node in group if last_uses[node.results[0]] >= at]
    saved = sum(each.layout.bytes for each in dead) - sum(each.layout.bytes for each in needed)
    return saved >= min(node.results[0].layout.bytes for node in group)


def group_elementwise(graph: Graph) -> Graph:
    readers, last_uses = graph.readers(), graph.last_uses()
    groups: dict[tuple[object, ...], list[Node]] = {}
    nodes = []
    for at, node in enumerate(graph.nodes):
        layout = node.results[0].layout if is_pointwise(node) else None
        own = layout and (layout.shape, layout.device)
        operands, allocates = set(node.operands), any(each.view_of is None for each in node.results)
        for key, group in list(groups.items()):
            if key == own:
                must_run = len(group) >= MOST_NODES or len(_inputs_of(group)) >= MOST_INPUTS
            else:
                holds_memory = allocates and own is None and _wastes_memory(group, last_uses, at)
                must_run = holds_memory or any(each.results[0] in operands for each in group)
            if must_run:
                nodes.append(_as_one(groups.pop(key), readers))
        if own is None:
            nodes.append(node)
        else:
            groups.setdefault(own, []).append(node)
    return graph.with_nodes([*nodes, *[_as_one(group, readers) for group in groups.values()]])

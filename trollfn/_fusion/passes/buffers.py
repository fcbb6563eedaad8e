"""Frees each value at its last use, and lets an elementwise kernel overwrite an input that it is the last to read."""

import dataclasses

from trollfn._fusion.graph import Graph, Node, Value
from trollfn._fusion.kernels import Elementwise


def _reusing_inputs(node: Node, is_last_use: dict[Value, bool]) -> Node:
    """The kernel reads each position before it writes it, so an input is safe unless it has a view among the inputs."""
    inputs = node.operands
    buffers = [each.buffer for each in inputs]
    spare = [at for at, each in enumerate(inputs) if is_last_use[each.buffer] and buffers.count(each) == 1]
    spare = [at for at in spare if inputs[at].view_of is None]
    reuses = []
    for result in node.results:
        reuses.append(next((at for at in spare if inputs[at].layout == result.layout), None))
        spare = [at for at in spare if at != reuses[-1]]
    return dataclasses.replace(node, op=dataclasses.replace(node.op, reuses=tuple(reuses)))


def free_and_reuse_buffers(graph: Graph) -> Graph:
    last_uses, needed_later, nodes = graph.last_uses(), set(graph.outputs), []
    for at, node in reversed(list(enumerate(graph.nodes))):
        if isinstance(node.op, Elementwise):
            node = _reusing_inputs(node, {each.buffer: last_uses[each.buffer] == at for each in node.operands})
        frees = tuple(dict.fromkeys(each for each in (*node.operands, *node.results) if each not in needed_later))
        nodes.append(dataclasses.replace(node, frees=frees))
        needed_later.update(frees)
    return graph.with_nodes(reversed(nodes))

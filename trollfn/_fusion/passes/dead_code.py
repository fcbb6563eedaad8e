"""Drops the nodes, and the single statistics of a node, that no output depends on."""

import dataclasses

from trollfn._fusion.graph import Graph, Node, Value
from trollfn._fusion.kernels import has_separate_statistics
from trollfn._ops.registration import DirectOp
from trollfn._stats.registry import REGRESSION


def _without_dead_statistics(node: Node, live: set[Value]) -> Node:
    if isinstance(node.op, DirectOp) and node.op.name == "reduce" and node.arguments[1] == ["linregress"]:
        inputs, _, windows = node.arguments
        node = node if windows.has_weights else dataclasses.replace(node, arguments=(inputs, REGRESSION, windows))
    if not has_separate_statistics(node):
        return node
    inputs, names, windows = node.arguments
    kept = [at for at, each in enumerate(node.results) if each in live]
    arguments = inputs, [names[at] for at in kept], windows
    return dataclasses.replace(node, arguments=arguments, results=[node.results[at] for at in kept])


def drop_dead_code(graph: Graph) -> Graph:
    live, nodes = set(graph.outputs), []
    for node in reversed(graph.nodes):
        is_check = isinstance(node.op, DirectOp) and not node.op.has_gradient  # It raises for bad times, say.
        if node.is_pinned or is_check or live.intersection(node.results):
            nodes.append(_without_dead_statistics(node, live))
            live.update(node.operands)
    return graph.with_nodes(reversed(nodes))

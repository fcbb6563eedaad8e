"""Computes equal nodes once."""

import dataclasses
from typing import Any

import torch

from trollfn._fusion.graph import Graph, Node, Value, mapped
from trollfn._fusion.pointwise import name_of

_MAY_CHANGE_NOTHING = ("alias", "detach", "expand", "view", "_unsafe_view")


def _key(node: Node) -> tuple[Any, str]:
    """As text, NaN equals itself, and 1 differs from 1.0."""
    arguments = [each for at, each in enumerate(node.arguments) if at != getattr(node.op, "label", None)]
    return node.op, repr(mapped((arguments, node.keywords), Value, lambda each: f"value {id(each)}"))


def merge_common_subexpressions(graph: Graph) -> Graph:
    """The caller may change a result in place, so results that the function kept apart stay apart, by a copy."""
    returned = {each.buffer for each in graph.outputs}
    replaced: dict[Value, Value] = {}
    known: dict[tuple[Any, str], Node] = {}
    nodes = []

    def current(value: Value) -> Value:
        return replaced.get(value, value)

    for original in graph.nodes:
        arguments, keywords = mapped((original.arguments, original.keywords), Value, current)
        node = dataclasses.replace(original, arguments=arguments, keywords=keywords)
        for each in node.results:
            each.view_of = each.view_of and current(each.view_of)
        if node.is_pinned:
            nodes.append(node)
        elif name_of(node) in _MAY_CHANGE_NOTHING and node.results[0].layout == node.operands[0].layout:
            replaced[node.results[0]] = node.operands[0]
        elif (first := known.setdefault(_key(node), node)) is node:
            nodes.append(node)
        else:
            pairs = list(zip(node.results, first.results, strict=True))
            clashes = [(new, old) for new, old in pairs if new.view_of is None and {new, old} <= returned]
            nodes += [Node(torch.ops.aten.clone.default, (old,), {}, [new]) for new, old in clashes]
            replaced |= {new: old for new, old in pairs if (new, old) not in clashes}
            returned |= {old for new, old in pairs if new in returned}
    return Graph(graph.inputs, nodes, [current(each) for each in graph.outputs])

"""Records a function for a tick. Each of its calls that has a state becomes one node of the graph.

That is a `Stateful` op if a tick's kernel can run the call, and otherwise a `PlainCall`, which streams as it would
without `fuse`.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from trollfn._frontend.call import CROSS, Function, bind
from trollfn._frontend.entry import evaluated, intercepted_by
from trollfn._fusion.graph import Graph, Layout, Node, Value, leaves, mapped
from trollfn._fusion.record import Recorder, Unrecordable
from trollfn._fusion.ticks.planes import Planes
from trollfn._fusion.ticks.statistics import CURRENT, Rule, rule_for
from trollfn._ops.registration import DirectOp
from trollfn._streaming import calls
from trollfn._streaming.history import Entry, State
from trollfn._streaming.keys import parsed
from trollfn._streaming.positions import timeline_of


class _Recorded(NamedTuple):
    """A public call. It has values in place of the tensors that it is `given`, and has recorded the `nodes`."""

    key: str
    function: Function
    given: Any
    series: list[str]
    ids: Value | None
    nodes: list[Node]
    results: list[Value]


@dataclasses.dataclass(frozen=True, eq=False)
class PlainCall:
    key: str
    function: Function


@dataclasses.dataclass(frozen=True, eq=False)
class Stateful:
    """The op of a call. Its inputs broadcast to `batch`, and `ids` is the input that says which group it is of."""

    key: str
    rule: Rule
    batch: Layout
    ids: Value | None


class CallRecorder:
    """Intercepts a function that is known to make the calls of `keys`, in that order, while `recorder` records it."""

    def __init__(self, recorder: Recorder, keys: Sequence[str], capacity: int | None) -> None:
        self._recorder, self._keys, self._capacity = recorder, keys, capacity
        self.calls: list[_Recorded] = []

    def around(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *arguments, **keywords: intercepted_by(self, lambda: fn(*arguments, **keywords))

    def run(self, function: Function, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        if function.family == CROSS:
            return evaluated(function, arguments, keywords)
        call, key, value_of = bind(function, arguments, keywords), self._keys[len(self.calls)], self._recorder.value_of
        if calls.description(call, self._capacity) != parsed(key).description:
            raise Unrecordable("makes other calls than it did")
        if timeline_of(call).length != 1:
            raise Unrecordable("is given a piece of another length than 1")
        given, ids = mapped((arguments, keywords), Tensor, value_of), call.options.get("groups")
        if any(isinstance(each, Tensor) for each in pytree.tree_leaves(given)):
            raise Unrecordable("passes tensors in a container of its own")
        first = len(self._recorder.nodes)
        result = function.evaluate(call if ids is None else call.with_options(groups=None))
        results = [value_of(each) for each in pytree.tree_leaves(result) if isinstance(each, Tensor)]
        ids = None if ids is None else value_of(ids)
        self.calls.append(_Recorded(key, function, given, [*call.series], ids, self._recorder.nodes[first:], results))
        return result


def _only_op(call: _Recorded) -> Node | None:
    ops = [node for node in call.nodes if isinstance(node.op, DirectOp)]
    is_plain = len(ops) == 1 and ops[0].op.has_gradient and not any(node.is_pinned for node in call.nodes)
    return ops[0] if is_plain and isinstance(ops[0].arguments[0], (list, tuple)) else None


def planes_for(recorded: Sequence[_Recorded], graph: Graph) -> Planes:
    """Chooses the number of series that lets a kernel run the most calls. Among equals it prefers an input's size."""
    sizes = [math.prod(node.arguments[0][0].layout.shape) for node in filter(None, map(_only_op, recorded))]
    of_inputs = {math.prod(each.layout.shape) for each in graph.inputs}

    def merit(series: int) -> tuple[int, bool, int]:
        return sum(Planes(series).in_size(size) > 0 for size in sizes), series in of_inputs, series

    return Planes(max({*sizes} - {0}, key=merit, default=1))


def _has_tensors_of(rule: Rule, entry: Entry, inputs: Sequence[Value]) -> bool:
    """Returns whether the rule reads the whole entry, and its windows hold the op's inputs as they are."""
    pairs = [(name, value) for name, value in zip(rule.windows, inputs, strict=False) if name != CURRENT]
    is_whole = entry.keys() == {*rule.windows, *rule.carried}
    return is_whole and all(entry[name].dtype == value.layout.dtype for name, value in pairs)


def _stateful(call: _Recorded, entry: Entry, planes: Planes, graph: Graph) -> tuple[Node, Node] | None:
    """Returns the call's op and the node to take its place, if a kernel can run it."""
    if (node := _only_op(call)) is None or (call.ids is not None and call.ids not in graph.inputs):
        return None
    inputs, first = node.arguments[0], node.arguments[0][0].layout
    batch = Layout.of(torch.empty(first.shape, dtype=first.dtype, device="meta"))._replace(device=first.device)
    if first.shape[-1] != 1 or not all(planes.broadcast(each, batch) for each in inputs):
        return None
    if not all(planes.of(each) and planes.is_in_order(each.layout, batch) for each in node.results):
        return None
    rule = rule_for(node.op.name, call.series, entry, mapped(node.arguments, Value, lambda each: each.layout.empty()))
    if rule is None or not _has_tensors_of(rule, entry, inputs):
        return None
    return node, Node(Stateful(call.key, rule, batch, call.ids), tuple(inputs), {}, node.results)


def _plain(call: _Recorded, graph: Graph) -> Node:
    known = {*graph.inputs, *leaves(call.given, Value), *[each for node in call.nodes for each in node.results]}
    if not all(known.issuperset(node.operands) for node in call.nodes):
        raise Unrecordable("lets a call capture a tensor that it has computed")
    for each in call.results:
        each.view_of = None
    is_pinned = any(node.is_pinned for node in call.nodes)
    return Node(PlainCall(call.key, call.function), call.given, {}, call.results, is_pinned)


def with_one_node_each(graph: Graph, recorded: Sequence[_Recorded], state: State, planes: Planes) -> Graph:
    replaced: dict[Node, list[Node]] = {}
    for call in recorded:
        if (pair := _stateful(call, state[call.key], planes, graph)) is not None:
            replaced[pair[0]] = [pair[1]]
        elif call.nodes:
            replaced |= {node: [] for node in call.nodes} | {call.nodes[-1]: [_plain(call, graph)]}
        else:
            raise Unrecordable("makes a call that computes nothing")
    return graph.with_nodes(each for node in graph.nodes for each in replaced.get(node, [node]))

"""Runs the ticks of a fused function.

Only a packed state can take a fused tick. Any other state takes one plain tick, which checks it and brings it up to
date, and is then packed. Later ticks recognise a packed state by the identity of its tensors.
"""

import functools
import logging
import operator
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from trollfn._backends.choice import backend_for, switch
from trollfn._eager.basics import is_capturing
from trollfn._fusion.graph import Value, mapped
from trollfn._fusion.passes.common_subexpressions import merge_common_subexpressions
from trollfn._fusion.plans import MOST_GRAPHS, Plan, Slot, recorded
from trollfn._fusion.record import Recorder, Unrecordable
from trollfn._fusion.ticks.calls import CallRecorder, Stateful, planes_for, with_one_node_each
from trollfn._fusion.ticks.packing import Packing, Views, packing_of
from trollfn._fusion.ticks.programs import Stored
from trollfn._fusion.ticks.stages import CALL, KERNEL, Runner, Running, kernels_of, runners_of, stages_of, tick_kernels
from trollfn._runtime.guards import is_plain, needs_grad
from trollfn._runtime.launch_cache import describe
from trollfn._streaming.groups import wrong_id
from trollfn._streaming.history import State
from trollfn._streaming.keys import parsed
from trollfn._streaming.pieces import Piece
from trollfn._streaming.ticks import OtherCalls, Settings
from trollfn._streaming.updates import written_in_place


class _Compiled(NamedTuple):
    """All that depends on how a state is packed."""

    packing: Packing
    views: Views
    stages: list[Runner]


class _Known(NamedTuple):
    """A packed state. It is forgotten with its first view, so it holds only the `others`."""

    first: "weakref.ref[Tensor]"
    others: list[Tensor]
    buffers: list[Tensor]
    compiled: _Compiled


class _Ticks:
    """The ticks of one recording."""

    def __init__(self, plan: Plan, calls: CallRecorder, state: State, settings: Settings) -> None:
        assert plan.recording is not None
        self._plan, self._settings, self._planes = plan, settings, planes_for(calls.calls, plan.recording.graph)
        self._graph = merge_common_subexpressions(
            with_one_node_each(plan.recording.graph, calls.calls, state, self._planes)
        )
        self._nodes = [node for node in self._graph.nodes if isinstance(node.op, Stateful)]
        devices = {node.op.batch.device for node in self._nodes}
        if len(devices) != 1 or len(calls.calls) != len(state) or backend_for(*devices) == "tensor":
            raise Unrecordable("has no calls for a kernel")
        (self._device,), self._names = devices, {node.op.key: list(state[node.op.key]) for node in self._nodes}
        self.stages = stages_of(self._graph, self._planes, self._device)
        self._runners = runners_of(self.stages, settings)
        self._ids = {node.op.ids: parsed(node.op.key).function for node in self._nodes if node.op.ids is not None}
        self._kernels = tick_kernels(self._device)
        is_one_kernel = [each.kind for each in self.stages] == [KERNEL]  # Nothing can fail once that has started.
        self._overwrites = is_one_kernel and self._kernels.may_overwrite(self._planes.series)
        self._compiled = functools.lru_cache(MOST_GRAPHS)(self._compile)
        self._known: dict[int, _Known] = {}

    def _compile(self, packing: Packing) -> _Compiled:
        dense = self._graph.inputs[: len(self._graph.inputs) - len(self._plan.captured)]
        stages = self._runners | kernels_of(self.stages, self._planes, packing, dense)
        views = Views(packing, self._planes.series, self._settings.group_count)
        return _Compiled(packing, views, [stages[at] for at in sorted(stages)])

    def _entries(self, compiled: _Compiled, buffers: list[Tensor]) -> State:
        """Returns the entries that lie in the buffers, and remembers them."""
        views = compiled.views.of(buffers)
        first = weakref.ref(views[0], functools.partial(self._known.pop, id(views[0])))
        self._known[id(views[0])], remaining = _Known(first, views[1:], buffers, compiled), iter(views)
        return {key: dict(zip(names, remaining, strict=False)) for key, names in self._names.items()}

    def packed(self, state: State) -> State:
        if any(list(state[key]) != names for key, names in self._names.items()):
            return state
        compiled = self._compiled(packing_of(self._nodes, state, self._planes))
        return state | self._entries(compiled, compiled.views.filled(state, self._device))

    def known(self, state: State) -> _Known | None:
        views = [each for key in self._names for each in state[key].values()]
        known = self._known.get(id(views[0])) if views else None
        if known is None or len(views) != 1 + len(known.others) or needs_grad(views):
            return None
        return known if all(map(operator.is_, views[1:], known.others)) else None

    def _rows(self, held: dict[Any, Tensor]) -> dict[Value, int]:
        rows, count = {ids: int(held[ids]) for ids in self._ids}, self._settings.group_count or 0
        for ids, row in rows.items():
            if not 0 <= row < count:
                raise wrong_id(self._ids[ids], row, count)
        return rows

    def run(self, tensors: Sequence[Tensor], state: State, known: _Known, inplace: bool) -> tuple[Any, State]:
        (packing, _, stages), buffers = known.compiled, known.buffers
        inputs = [*map(Tensor.contiguous, tensors), *self._plan.detached()]
        held: dict[Any, Tensor] = dict(zip(self._graph.inputs, inputs, strict=True))
        rows, overwrites = self._rows(held), inplace and self._overwrites
        olds = [
            each if kind.ids is None else each[rows[kind.ids]]
            for each, kind in zip(buffers, packing.buffers, strict=True)
        ]
        news = olds if overwrites else [torch.empty_like(each) for each in olds]
        for at, (old, new) in enumerate(zip(olds, news, strict=True)):
            held[Stored(at, False)], held[Stored(at, True)] = old, new
        running = Running(held, state, {})
        with torch.cuda.device(buffers[0].get_device()):  # For a CPU this does nothing.
            for stage in stages:
                stage(running)
        result = self._plan.filled([held[each] for each in self._graph.outputs])
        if inplace:
            if running.updates:
                state.update(written_in_place(state, running.updates))
            if not overwrites:
                self._kernels.copy(olds, news)
            return result, state
        for at, kind in enumerate(packing.buffers):
            if kind.ids is not None:
                news[at] = buffers[at].select_scatter(news[at], 0, rows[kind.ids])
        others = {key: each.applied() for key, each in running.updates.items()}
        return result, state | others | self._entries(known.compiled, news)


class Ticker:
    """The `FastTicks` of `fn`. It keeps a recording for each structure of its arguments and its state."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        self.fn = fn
        self._slot: Callable[..., Slot] = functools.lru_cache(MOST_GRAPHS)(lambda *key: Slot())

    def _slot_for(self, piece: Piece, state: State) -> tuple[Slot | None, list[Tensor], list[Any]]:
        key: list[Hashable] = [piece.settings, switch(), torch.get_default_dtype(), torch.is_grad_enabled(), *state]
        tensors: list[Tensor] = []
        objects: list[Any] = []
        has_key = describe((piece.chunks, piece.kwargs), key, tensors, objects)
        if not (has_key and any(1 in each.shape for each in tensors)):  # Time has a size of 1 in a tick.
            return None, [], []
        if not is_plain(tensors, may_profile=True) or needs_grad(tensors) or torch._C._is_any_autocast_enabled():
            return None, [], []
        for each in tensors:
            key += each.shape, each.dtype, each.device
        return self._slot(*key), tensors, objects

    def tick(self, piece: Piece, inplace: bool) -> tuple[Any, State] | None:
        state = piece.state or {}
        slot, tensors, _ = self._slot_for(piece, state)
        if slot is None or (plan := slot.plan) is None or plan.ticks is None or not plan.holds():
            return None
        # In a CUDA graph, the host cannot read which group a tick is of.
        if (known := plan.ticks.known(state)) is None or (piece.settings.group_count and is_capturing(*tensors)):
            return None
        slot.rebindings = 0
        try:
            return plan.ticks.run(tensors, state, known, inplace)  # type: ignore[no-any-return]
        except OtherCalls:  # A function that a call takes has changed since the recording.
            slot.plan = None
            return None

    def _planned(self, piece: Piece, objects: list[Any], state: State) -> Plan:
        recorder, settings = Recorder(), piece.settings
        calls = CallRecorder(recorder, list(state), settings.capacity)
        chunks, keywords = mapped(
            (piece.chunks, piece.kwargs),
            Tensor,
            lambda each: torch.empty(each.shape, dtype=each.dtype, device=each.device),
        )
        plan = recorded(recorder, self.fn, chunks, keywords, objects, calls.around)
        try:
            if plan.recording is not None:
                plan.ticks = _Ticks(plan, calls, state, settings)
        except Unrecordable as error:
            plan.recording, plan.obstacle = None, f"{error}"
        if plan.ticks is None:
            logging.getLogger("trollfn").info("This piece streams as without fuse: the function %s", plan.obstacle)
        else:
            names = [each.nodes[0].op.function.name if each.kind == CALL else each.kind for each in plan.ticks.stages]
            logging.getLogger("trollfn").info("A fused tick runs in these stages: %s", ", ".join(names))
        return plan

    def may_pack(self, piece: Piece) -> bool:
        slot, tensors, _ = self._slot_for(piece, piece.state or {})
        if slot is None or is_capturing(*tensors):
            return False
        return slot.plan is None or slot.plan.ticks is not None or not slot.plan.holds()

    def packed(self, piece: Piece, state: State) -> State:
        slot, _, objects = self._slot_for(piece, state)
        if slot is None or not state or needs_grad([each for entry in state.values() for each in entry.values()]):
            return state
        plan = slot.current(lambda: self._planned(piece, objects, state), objects)
        return state if plan.ticks is None else plan.ticks.packed(state)

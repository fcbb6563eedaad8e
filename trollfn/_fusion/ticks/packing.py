"""Packs the entries that a tick's kernels serve into a few buffers of [slots, series], or [groups, slots, series].

The state's tensors are then views of those, with the shapes that they have without `fuse`. The windows of one input
share the memory of the longest.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._C._dynamo.guards import _reinterpret_tensor  # type: ignore[attr-defined]

from trollfn._fusion.graph import Node, Value
from trollfn._fusion.ticks.planes import Planes
from trollfn._fusion.ticks.statistics import CURRENT
from trollfn._streaming.history import State
from trollfn._streaming.updates import ends_with


class Buffer(NamedTuple):
    """With `ids`, the input that says which group a tick is of, it has a row for each group."""

    dtype: torch.dtype
    is_shared: bool
    ids: Value | None


class Place(NamedTuple):
    """Where a tensor of the state lies. It has `steps` steps, the oldest first, with a slot for each of its `planes`.

    `longest` is the number of steps of the longest window that ends where it does.
    """

    buffer: int
    end: int
    steps: int
    planes: int
    longest: int
    shape: tuple[int, ...]

    def slot(self, age: int, plane: int) -> int:
        """The newest stored step has age 1."""
        return self.end - age * self.planes + plane % self.planes


class Packing(NamedTuple):
    buffers: tuple[Buffer, ...]
    slots: tuple[int, ...]  # in each buffer
    places: tuple[tuple[tuple[str, str], Place], ...]  # for each key and name


def _source(node: Node, name: str) -> Any:
    """Returns what a tensor of the state is fed from. Windows with one source get the same values from now on."""
    windows = node.op.rule.windows
    if name not in windows:
        return node.op.key, name
    return node.op.ids, CURRENT if name == CURRENT else node.arguments[windows.index(name)]


def packing_of(nodes: Sequence[Node], state: State, planes: Planes) -> Packing:
    """Windows of one input share memory only where they agree. One that has started later is still partly empty."""
    tensors = [(node, name, each) for node in nodes for name, each in state[node.op.key].items()]
    slots: dict[Buffer, int] = {}
    longest: dict[Any, list[tuple[Tensor, Place]]] = {}
    places = {}
    for node, name, tensor in sorted(tensors, key=lambda each: -math.prod(each[2].shape[-1:])):
        steps, others = math.prod(tensor.shape[-1:]), longest.setdefault(_source(node, name), [])
        place = next((place for other, place in others if ends_with(other, tensor)), None)
        if place is None:
            size = math.prod(tensor.shape[: -1 if node.op.ids is None else -2])
            buffer, count = Buffer(tensor.dtype, planes.is_shared(size), node.op.ids), planes.in_size(size)
            slots[buffer] = slots.get(buffer, 0) + steps * count
            place = Place(list(slots).index(buffer), slots[buffer], steps, count, steps, ())
            others.append((tensor, place))
        places[node.op.key, name] = place._replace(steps=steps, shape=tuple(tensor.shape))
    ordered = [((node.op.key, name), places[node.op.key, name]) for node, name, _ in tensors]
    return Packing(tuple(slots), tuple(slots.values()), tuple(ordered))


class Views:
    """Makes the views of buffers that are laid out as `packing` says."""

    def __init__(self, packing: Packing, series: int, groups: int | None) -> None:
        self._widths = [1 if each.is_shared else series for each in packing.buffers]
        self._shapes = [
            (slots, width) if each.ids is None else (groups or 0, slots, width)
            for each, slots, width in zip(packing.buffers, packing.slots, self._widths, strict=True)
        ]
        self._packing = packing
        # Equal windows are one view. The first stands alone, because a state is forgotten when that view is freed.
        wanted = [(at == 0, place.buffer, self._strided(place)) for at, (_, place) in enumerate(packing.places)]
        self._distinct = list(dict.fromkeys(wanted))
        self._indices = [self._distinct.index(each) for each in wanted]

    def _strided(self, place: Place) -> tuple[Sequence[int], Sequence[int], int]:
        shape, width, of_buffer = place.shape, self._widths[place.buffer], self._shapes[place.buffer]
        last = [math.prod(of_buffer[1:])] * (len(of_buffer) == 3) + [place.planes * width]
        batch = shape[: -len(last)]
        strides = [math.prod(batch[at + 1 :]) for at in range(len(batch))] + last
        return shape, tuple(strides[: len(shape)]), place.slot(place.steps, 0) * width

    def of(self, buffers: Sequence[Tensor]) -> list[Tensor]:
        """Returns a view for each of the packing's places. `as_strided` would take twice as long."""
        views = [_reinterpret_tensor(buffers[at], *arguments) for _, at, arguments in self._distinct]
        return [views[at] for at in self._indices]

    def filled(self, state: State, device: torch.device) -> list[Tensor]:
        """Returns new buffers that hold the tensors of `state`."""
        pairs = zip(self._shapes, self._packing.buffers, strict=True)
        buffers = [torch.empty(shape, dtype=each.dtype, device=device) for shape, each in pairs]
        for view, ((key, name), place) in zip(self.of(buffers), self._packing.places, strict=True):
            if place.steps == place.longest:
                view.copy_(state[key][name])
        return buffers

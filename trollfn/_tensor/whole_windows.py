"""The whole-window engine: the values of some windows at a time, along a new first dimension."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from trollfn._tensor.basics import taken
from trollfn._tensor.extents import Extent

_CPU_CHUNK, _CHUNK = 2**19, 2**24  # values of windows


def slots_for(extent: Extent, length: int) -> int:
    return max(1, min(extent.before + extent.after + 1, length))


class Held(NamedTuple):
    """The windows of the `outputs`. `positions` and `inside` are [..., output, slot]."""

    outputs: slice
    positions: Tensor
    inside: Tensor

    @property
    def sizes(self) -> Tensor:
        return self.inside.sum(-1)

    def of(self, x: Tensor, padding: float = math.nan) -> Tensor:
        values: Tensor = taken(x, self.positions.flatten(-2)).unflatten(-1, self.positions.shape[-2:])
        return values.where(self.inside, padding).movedim(-1, 0)

    def add_to(self, total: Tensor, values: Tensor) -> None:
        values = values.movedim(0, -1)
        total.scatter_add_(-1, self.positions.expand_as(values).flatten(-2), values.flatten(-2))


def in_turn(x: Tensor, extent: Extent, skip: int = 0) -> Iterator[Held]:
    length = x.shape[-1]
    slots, (low, high) = slots_for(extent, length), extent.bounds(torch.arange(length, device=x.device))
    count = max(1, (_CPU_CHUNK if x.is_cpu else _CHUNK) * length // (slots * x.numel()))
    for start in range(skip, length, count):
        outputs = slice(start, start + count)
        positions = low[..., outputs, None] + torch.arange(slots, device=x.device)
        positions = positions[(None,) * (x.ndim + 1 - positions.ndim)]
        yield Held(outputs, positions.clamp(max=length - 1), positions < high[..., outputs, None])

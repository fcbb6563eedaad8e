"""Gathers the values of a few windows at a time along a new first dimension, for formulas that need a whole window."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from trollfn._eager.basics import outputs_per_chunk, taken
from trollfn._eager.windows import Extent, QueryRanges

_CPU_CHUNK, _CHUNK = 2**19, 2**24  # values of windows
Covered = Extent | QueryRanges


def slots_for(covered: Covered, length: int) -> int:
    return max(
        1, min(covered.longest if isinstance(covered, QueryRanges) else covered.before + covered.after + 1, length)
    )


class GatheredWindows(NamedTuple):
    """The windows of the `outputs`. `positions` and `inside` are [..., output, slot]. Only queries have a `least`."""

    outputs: slice
    positions: Tensor
    inside: Tensor
    own: Tensor
    least: Tensor | None

    @property
    def sizes(self) -> Tensor:
        return self.inside.sum(-1)

    def with_least(self, numbers: Sequence[Tensor]) -> Sequence[Tensor]:
        return numbers if self.least is None else [self.least.to(numbers[0].dtype), *numbers[1:]]

    def of(self, x: Tensor, padding: float = math.nan) -> Tensor:
        values: Tensor = taken(x, self.positions.flatten(-2)).unflatten(-1, self.positions.shape[-2:])
        return values.where(self.inside, padding).movedim(-1, 0)

    def add_to(self, total: Tensor, values: Tensor) -> None:
        values = values.movedim(0, -1)
        total.scatter_add_(-1, self.positions.expand_as(values).flatten(-2), values.flatten(-2))


def in_turn(x: Tensor, covered: Covered, skip: int = 0) -> Iterator[GatheredWindows]:
    length = x.shape[-1]
    steps = torch.arange(length, device=x.device)
    slots, (low, high) = slots_for(covered, length), covered.bounds(steps)
    own, least = (covered.own, covered.least) if isinstance(covered, QueryRanges) else (steps, None)
    count = outputs_per_chunk(_CPU_CHUNK if x.is_cpu else _CHUNK, slots * math.prod(x.shape[:-1]), own.shape[-1])
    for start in range(skip, own.shape[-1], count):
        outputs = slice(start, start + count)
        positions = low[..., outputs, None] + torch.arange(slots, device=x.device)
        positions = positions[(None,) * (x.ndim + 1 - positions.ndim)]
        inside, leasts = positions < high[..., outputs, None], None if least is None else least[..., outputs]
        yield GatheredWindows(outputs, positions.clamp(max=length - 1), inside, own[..., outputs], leasts)

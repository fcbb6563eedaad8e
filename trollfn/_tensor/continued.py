"""Expanding and exponential statistics that carry on from an earlier piece of their series.

Position 0 of a piece holds a missing value, and stands for everything before it. What is carried is saved by
users, so its order and meaning are a format: see docs/streams.md.
"""

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor

from trollfn._tensor.extents import Ranges
from trollfn._tensor.links import Links
from trollfn._tensor.sample import Sample, Windows
from trollfn._tensor.scans import Combine, Leaves, Scan, merge_of

LINKS = (
    *("spoilt", "count", "weight", "total", "pairs", "last 0", "above 0", "last 1", "above 1"),
    *("moment 00", "moment 11", "moment 01"),
)


def _starting_with(first: Tensor, values: Tensor) -> Tensor:
    return torch.cat([first, values.expand(*first.shape[:-1], -1)[..., 1:]], -1)


class ContinuedLinks(Links):
    """`carried` has each link's last value along its last dimension, in the order of `LINKS`."""

    def __init__(self, links: Links, carried: Tensor) -> None:
        self._links = links
        self._before = dict(zip(LINKS, carried.split(1, -1), strict=True))
        self._after = dict(self._before)

    def _noted(self, name: str, values: Tensor) -> Tensor:
        self._after[name] = values[..., -1:]
        return values

    def forward(self, name: str, a: Tensor, b: Tensor) -> Tensor:
        return self._noted(name, self._links.forward(name, a, _starting_with(self._before[name], b)))

    def tally(self, name: str, ones: Tensor) -> Tensor:
        return self._noted(name, self._links.tally(name, _starting_with(self._before[name].detach(), ones)))

    def previous(self, values: Tensor) -> Tensor:
        return self._links.previous(values)

    def carried(self) -> Tensor:
        return torch.cat(list(self._after.values()), -1)


class ContinuedSample(Sample):
    """`carried` is the steps so far, the count, the size, the selected value and the summary. At first it is empty.

    A statistic has at most one summary: the state that it asks `reduce` for.
    """

    def __init__(
        self, series: list[Tensor], windows: Windows, dtype: torch.dtype, takes_infinity: bool, carried: Leaves
    ) -> None:
        super().__init__(series, windows, dtype, takes_infinity)
        zero = torch.zeros_like(self.raw[0][..., :1])
        fresh = [zero.new_zeros((), dtype=torch.int64), zero.long(), zero.long(), zero]
        self._steps, self._count, self._size, self._selected, *summary = carried or fresh
        self._summary: Leaves = summary
        self._offsets = torch.arange(self.raw[0].shape[-1], device=zero.device)
        self._continues = self.extent.low == 0 if isinstance(self.extent, Ranges) else self._offsets >= 0

    @cached_property
    def position(self) -> Tensor:
        return self._steps + self._offsets

    @cached_property
    def count(self) -> Tensor:
        return self.extent.tally(self.valid) + self._count * self._continues

    @cached_property
    def size(self) -> Tensor:
        return self.extent.tally(self._offsets > 0) + self._size * self._continues

    def at(self, positions: Tensor) -> Tensor:
        offsets = (positions - self._steps).clamp(0, self.x.shape[-1] - 1)
        values = _starting_with(self._selected, self.x).gather(-1, offsets)
        self._selected = values[..., -1:]
        return values

    def reduce(
        self, combine: Combine, leaves: Leaves, nothing: Sequence[float] | None = None, running: Scan | None = None
    ) -> Leaves:
        own = super().reduce(combine, leaves, nothing, running)
        if self._summary:
            merged = merge_of(combine)(self._summary, own)
            own = [both.where(self._continues, alone) for both, alone in zip(merged, own, strict=True)]
        self._summary = [leaf[..., -1:] for leaf in own]
        return own

    def carried(self) -> list[Tensor]:
        ends = [self.position[-1], self.count[..., -1:], self.size[..., -1:], self._selected, *self._summary]
        return [each.clone(memory_format=torch.contiguous_format) for each in ends]  # A view would keep the piece.

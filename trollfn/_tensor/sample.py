"""What the windows of a series hold: which values count, how many, and which outputs have an answer."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from trollfn._tensor.basics import answer, is_finite, where_defined
from trollfn._tensor.extents import Extent
from trollfn._tensor.moments import CoMoments, Moments, of_window_pairs, of_windows
from trollfn._tensor.scans import Combine, Leaves, Scan


class Windows(NamedTuple):
    """What each output covers, and what it needs to have an answer."""

    extent: Extent
    before: int  # how far back a whole window reaches, which is where its weights begin
    min_periods: int
    propagate: bool
    fill_value: float


class Sample:
    """One or two series, and the summaries of their windows, each computed when first asked for.

    Under the propagating policy a value that would turn a result to NaN is still left out of the arithmetic,
    so that no derivative meets it, and the windows that hold it are marked as undefined.
    """

    def __init__(self, series: list[Tensor], windows: Windows, dtype: torch.dtype, takes_infinity: bool) -> None:
        self.windows, self.extent = windows, windows.extent
        self.raw = [each.to(dtype) for each in series]
        self._takes_infinity = takes_infinity
        self._moments: dict[int, Moments] = {}

    @cached_property
    def valid(self) -> Tensor:
        x = self.raw[0]
        if self._takes_infinity:
            return x == x
        return is_finite(x) if len(self.raw) == 1 else is_finite(x) & is_finite(self.raw[1])

    @cached_property
    def x(self) -> Tensor:
        return self.raw[0].where(self.valid, 0)

    @cached_property
    def y(self) -> Tensor:
        """The second series, or else the position."""
        return (
            self.raw[1].where(self.valid, 0) if len(self.raw) > 1 else self.position.to(self.x.dtype).expand_as(self.x)
        )

    @cached_property
    def position(self) -> Tensor:
        return torch.arange(self.raw[0].shape[-1], device=self.raw[0].device)

    def at(self, positions: Tensor) -> Tensor:
        """x there. A position past the end gives any value."""
        return self.x.gather(-1, positions.clamp(max=self.x.shape[-1] - 1))

    def reduce(
        self, combine: Combine, leaves: Leaves, nothing: Sequence[float] | None = None, running: Scan | None = None
    ) -> Leaves:
        return self.extent.reduce(combine, leaves, nothing, running)

    @cached_property
    def count(self) -> Tensor:
        return self.extent.tally(self.valid)

    @cached_property
    def size(self) -> Tensor:
        """How many positions each window has."""
        return self.extent.tally(torch.ones_like(self.position, dtype=torch.bool))

    def present(self, by_size: bool = False) -> Tensor:
        count = self.size if by_size or self.windows.propagate else self.count
        return count >= min(self.windows.min_periods, torch.iinfo(count.dtype).max)

    def moments(self, order: int) -> Moments:
        if order not in self._moments:
            self._moments[order] = of_windows(self.x, self.valid, self.reduce, order)
        return self._moments[order]

    @property
    def spread(self) -> Moments:
        return self.moments(2)

    @cached_property
    def pairs(self) -> CoMoments:
        return of_window_pairs(self.x, self.y, self.valid, self.reduce)

    def untainted(self, defined: Tensor | None) -> Tensor | None:
        return where_defined(self.count == self.size, defined) if self.windows.propagate else defined

    def answer(self, value: Tensor, defined: Tensor | None, by_size: bool = False) -> Tensor:
        return answer(value, self.untainted(defined), self.present(by_size), self.windows.fill_value)

    def passes(self, defined: Tensor | None) -> Tensor:
        """Which outputs pass a gradient back."""
        return where_defined(self.present(), self.untainted(defined))

"""What the windows of a series hold, for the statistics that have no mergeable state and read their values."""

from functools import cached_property

import torch
from torch import Tensor

from trollfn._options import Windows
from trollfn._tensor.basics import NAN, where_defined
from trollfn._tensor.extents import Extent
from trollfn._trace.intrinsics import is_finite


class Sample:
    """Which values count, how many, and which outputs have an answer.

    Under the propagating policy a value that would turn a result to NaN is still left out of the arithmetic,
    so that no derivative meets it, and the windows that hold it are marked as undefined.
    """

    def __init__(self, x: Tensor, windows: Windows, extent: Extent, dtype: torch.dtype, takes_infinity: bool) -> None:
        self.windows, self.extent, self.raw = windows, extent, x.to(dtype)
        self.valid = self.raw == self.raw if takes_infinity else is_finite(self.raw)
        self.position = torch.arange(x.shape[-1], device=x.device)

    @cached_property
    def x(self) -> Tensor:
        return self.raw.where(self.valid, 0)

    @cached_property
    def count(self) -> Tensor:
        return self.extent.tally(self.valid)

    @cached_property
    def _size(self) -> Tensor:
        """How many positions each window has."""
        return self.extent.tally(torch.ones_like(self.position, dtype=torch.bool))

    @property
    def offsets(self) -> range:
        """Each distance back that a window reaches and the series has."""
        length = len(self.position)
        return range(-min(self.extent.after, length - 1), min(self.extent.before, length - 1) + 1)

    def _present(self) -> Tensor:
        count = self._size if self.windows.propagate else self.count
        return count >= min(self.windows.min_periods, torch.iinfo(count.dtype).max)

    def _untainted(self, defined: Tensor | None) -> Tensor | None:
        return where_defined(self.count == self._size, defined) if self.windows.propagate else defined

    def answer(self, value: Tensor, defined: Tensor | None) -> Tensor:
        """NaN where undefined and the fill value where absent. Neither passes a gradient back."""
        defined = self._untainted(defined)
        return (value if defined is None else value.where(defined, NAN)).where(self._present(), self.windows.fill_value)

    def passes(self, defined: Tensor | None) -> Tensor:
        """Which outputs pass a gradient back."""
        return where_defined(self._present(), self._untainted(defined))

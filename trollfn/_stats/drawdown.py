"""Defines the maximum drawdown, which is the largest fall from a value to a later one.

Its merge does not commute, and its gradient is derived automatically.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from trollfn._ir.monoids import Monoid
from trollfn._stats.arithmetic import nan_unless
from trollfn._stats.definitions import Definition, Here


class Drawdown(NamedTuple):
    high: Tensor
    low: Tensor
    fall: Tensor


def _summary(fall: Callable[[Tensor, Tensor], Tensor]) -> Monoid:
    def merge(old: Drawdown, new: Drawdown) -> Drawdown:
        across = torch.where(old.high > new.low, fall(old.high, new.low), 0)
        # Unlike `maximum`, `clamp` sends the gradient to the first of a tie: the earliest trough, and its oldest peak.
        largest = old.fall.clamp(min=across).clamp(min=new.fall)
        return Drawdown(old.high.clamp(min=new.high), old.low.clamp(max=new.low), largest)

    return Monoid(lambda x: Drawdown(x, x, torch.zeros_like(x)), merge, empty=(-math.inf, math.inf, 0))


def _largest(state: Drawdown, here: Here) -> Tensor:
    return state.fall.where(state.fall < math.inf, math.inf)  # An infinite fall passes no gradient back.


MAX_DRAWDOWN = Definition(_summary(lambda high, low: high - low), _largest)


def share_of_peak(peak: Tensor, x: Tensor) -> Tensor:
    """Returns how far `x` lies below `peak`, as a fraction of `peak`. Only a positive value counts as a peak."""
    return torch.where((peak > 0) & (peak > x), torch.where(peak < math.inf, (peak - x) / peak, 1), 0)


def _largest_share(state: Drawdown, here: Here) -> Tensor:
    return nan_unless(state.high > 0, _largest(state, here))


# This is exact for drawdowns up to 1. A fall to below 0 is a greater fraction of a lower peak, so there the result can
# be too large, and no fixed-size state can tell which peak a window will have. `_ops.drawdown` recomputes those
# windows.
RELATIVE_MAX_DRAWDOWN = Definition(_summary(share_of_peak), _largest_share)

# For expanding windows, two passes are exact: one finds the peaks, and one finds the largest relative fall from them.
PEAK = RELATIVE_MAX_DRAWDOWN._replace(finish=lambda state, here: state.high)
BELOW_PEAKS = Definition(
    _summary(lambda high, low: torch.zeros_like(high))._replace(
        lift=lambda x, peak: Drawdown(x, x, share_of_peak(peak, x))
    ),
    _largest_share,
    series=2,
)

"""The largest fall from a value to a later one. Its merge does not commute, and its gradient is derived."""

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
        # Unlike `maximum`, `clamp` credits the first of a tie: so the earliest trough, and its oldest peak.
        largest = old.fall.clamp(min=across).clamp(min=new.fall)
        return Drawdown(old.high.clamp(min=new.high), old.low.clamp(max=new.low), largest)

    return Monoid(lambda x: Drawdown(x, x, torch.zeros_like(x)), merge, empty=(-math.inf, math.inf, 0))


def _largest(state: Drawdown, here: Here) -> Tensor:
    return state.fall.where(state.fall < math.inf, math.inf)  # An infinite fall passes nothing back.


MAX_DRAWDOWN = Definition(_summary(lambda high, low: high - low), _largest)


def share_of_peak(peak: Tensor, x: Tensor) -> Tensor:
    """How far `x` lies below `peak`, as a share of it. Only a positive value is a peak."""
    return torch.where((peak > 0) & (peak > x), torch.where(peak < math.inf, (peak - x) / peak, 1), 0)


def _largest_share(state: Drawdown, here: Here) -> Tensor:
    return nan_unless(state.high > 0, _largest(state, here))


# This is exact up to 1. A fall to below 0 is a greater share of a lower peak, so there it can come out too large, and
# no state of a fixed size can tell which peak a window will have. `_ops.drawdown` works those windows out again.
RELATIVE_MAX_DRAWDOWN = Definition(_summary(share_of_peak), _largest_share)

# Over the series so far, two passes are exact: one for the peaks, and one for the largest share of them.
PEAK = RELATIVE_MAX_DRAWDOWN._replace(finish=lambda state, here: state.high)
BELOW_PEAKS = Definition(
    _summary(lambda high, low: torch.zeros_like(high))._replace(
        lift=lambda x, peak: Drawdown(x, x, share_of_peak(peak, x))
    ),
    _largest_share,
    series=2,
)

"""The relative drawdown of a series that falls below 0, which merging alone gets wrong. See `_statistics.drawdown`."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from trollfn._eager import scans
from trollfn._eager.basics import is_capturing, taken
from trollfn._eager.sorted_windows import GatheredWindows, in_turn
from trollfn._ir.intrinsics import is_finite
from trollfn._ir.options import Windows
from trollfn._ops.reach import covered_by
from trollfn._stats.drawdown import share_of_peak

NAME = "relative_max_drawdown"

Merged = Callable[[Tensor, Tensor | None, str, Windows], Tensor]  # a statistic of one or two series, by its name


def needs_running_peaks(x: Tensor, for_gradient: bool) -> bool:
    """Every peak gives a fall to exactly 0 the same share, but not the same gradient. This syncs the device."""
    return is_capturing(x) or bool((x <= 0 if for_gradient else x < 0).any())


def _ends_of_largest_fall(x: Tensor, held: GatheredWindows, propagate: bool) -> tuple[Tensor, Tensor]:
    """For each window, the positions of the earliest deepest trough and of its oldest peak."""
    values = held.of(x.detach()).movedim(0, -1)
    counts = values == values if propagate else is_finite(values)
    (peaks,) = scans.scan("max", [values.where(counts, -math.inf)])
    trough = share_of_peak(peaks, values.where(counts, math.inf)).argmax(-1, keepdim=True)
    peak = (peaks == peaks.gather(-1, trough)).int().argmax(-1, keepdim=True)
    return taken(held.positions, peak)[..., 0], taken(held.positions, trough)[..., 0]


def relative_drawdown(x: Tensor, windows: Windows, merged: Merged) -> Tensor:
    """In tensor operations. A rolling window's cost grows with its size."""
    if windows.low is None and windows.after == 0 and windows.before >= x.shape[-1]:
        peaks = merged(x, None, "peak", windows._replace(min_periods=0))
        return merged(x, peaks, "drawdown_below_peaks", windows)
    x, absent = x.to(windows.acc_dtype), -1.0
    rough = merged(x, None, NAME, windows._replace(fill_value=absent))
    ends = [_ends_of_largest_fall(x, held, windows.propagate) for held in in_turn(x, covered_by(x, windows))]
    is_below_zero = (rough >= 1) & (rough < math.inf)
    peak, trough = (taken(x, torch.cat(each, -1)).where(is_below_zero, 1) for each in zip(*ends, strict=True))
    return share_of_peak(peak, trough).where(is_below_zero, rough).where(rough != absent, windows.fill_value)

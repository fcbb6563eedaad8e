"""Defines the trimmed mean, the median absolute deviation and Spearman's correlation, which sort a whole window.

A window is held as one vector for each series, whose entries are called *slots*. Tied values share a gradient equally.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from trollfn._eager.basics import widest
from trollfn._ir.intrinsics import is_finite
from trollfn._ir.monoids import Values, index_dtype
from trollfn._ir.options import Windows
from trollfn._ir.selections import WholeWindows
from trollfn._ir.tracer import trace
from trollfn._ir.vectors import (
    Column,
    Vector,
    at_slot,
    ends_of_ties,
    how_many,
    in_order,
    in_order_with,
    masked,
    slots_of,
)
from trollfn._stats.arithmetic import correlation, nan_unless
from trollfn._stats.means import SHRINK, Extremes, unless_overflowed
from trollfn._stats.quantiles import SelectConfig, answer_of, status_of


class Numbers(NamedTuple):
    """The run-time scalars. The last two are the proportions that a trimmed mean cuts from each end."""

    min_periods: Any
    fill_value: Any
    low: Any = 0.0
    high: Any = 0.0


class _Window(NamedTuple):
    series: list[Vector]
    valid: Vector
    count: Tensor  # type: ignore[assignment]
    numbers: Numbers
    takes_infinity: bool

    @property
    def keys(self) -> Vector:
        """The first series, ready to be sorted."""
        return self.series[0].where(self.valid, math.inf)


class _Robust(NamedTuple):
    """A robust statistic. `slopes` gives each slot's gradient where the value is finite, and is None for zero."""

    value: Callable[[_Window], Tensor]
    slopes: Callable[[_Window], Vector] | None = None
    series: int = 1


def kept_ranks(count: Tensor, numbers: Numbers) -> Values:
    """Returns the first and the last zero-based rank that a trimmed mean keeps of `count` values."""
    low, high = ((each * count.to(each.dtype)).floor().to(count.dtype) for each in (numbers.low, numbers.high))
    return [low, (count - 1).clamp(min=0) - high]


def share_of_a_tie(less: Tensor, ties: Tensor, first: Tensor, last: Tensor) -> Tensor:
    """Returns what part of some tied values has ranks from `first` to `last`, if `less` values lie below them."""
    return ((less + ties).minimum(last + 1) - less.maximum(first)) / ties


def deviation(x: Vector, low: Tensor, high: Tensor) -> Vector:
    """Returns x less the median of the two middle values. That is never rounded, so the level costs no digits."""
    return (x - low) - (0.5 * high - 0.5 * low)


def median_of_distances(low: Tensor, high: Tensor, near: Tensor, far: Tensor) -> Tensor:
    """Returns the median deviation, given the two middle values and the two middle distances from their median."""
    return nan_unless(is_finite(low) & is_finite(high), 0.5 * near + 0.5 * far)


def are_valid(series: list[Vector], propagate: bool) -> Vector:
    x, *others = series
    if propagate:
        return x.eq(x) & others[0].eq(others[0]) if others else x.eq(x)
    return (x + others[0] * 0 if others else x).abs() < math.inf  # One comparison checks both series.


class _Middle:
    """Those of `count` values whose ranks lie between the two `ranks`, which are included."""

    def __init__(self, keys: Vector, count: Tensor, ranks: Values = ()) -> None:
        """Without `ranks`, they are the one or two values that make up the median."""
        last = (count - 1).clamp(min=0)
        self.keys, self.ordered = keys, in_order(keys)
        self.first, self.last = ranks or ((last * 0.5).floor(), last - (last * 0.5).floor())
        self._most = len(keys) - 1 if ranks else len(keys) // 2
        self.size = self.last - self.first + 1

    @property
    def ends(self) -> tuple[Tensor, Tensor]:
        return at_slot(self.ordered, self.first, self._most), at_slot(self.ordered, self.last, self._most)

    @property
    def mean(self) -> Tensor:
        is_kept = (slots_of(self.ordered) - 0.5 * (self.first + self.last)).abs() < 0.5 * self.size
        kept = self.ordered.where(is_kept, 0)
        mean = unless_overflowed(kept.sum(0) / self.size, (kept * SHRINK).sum(0), self.size)
        return Extremes(*self.ends).exact_if_equal(mean)

    @property
    def shares(self) -> Vector:
        """Each key's weight in the mean."""
        keys, real, (low, high) = self.keys, self.size.dtype, self.ends
        shares = ((keys > low) & (keys < high)).to(real)
        for end in (low, high):
            less, ties = (keys < end).to(real).sum(0), keys.eq(end).to(real).sum(0)
            share = share_of_a_tie(less, ties, self.first, self.last)
            shares = (keys.eq(end).to(real) * share).where(keys.eq(end), shares)
        return shares * self.size.reciprocal()


def _trimmed(window: _Window) -> _Middle:
    return _Middle(window.keys, window.count, kept_ranks(window.count, window.numbers))


def _about_median(window: _Window) -> tuple[_Middle, Vector, _Middle]:
    """Returns the median's values, the deviations from it, and the median values of their magnitudes."""
    middle = _Middle(window.keys, window.count)
    deviations = deviation(window.keys, *middle.ends)
    return middle, deviations, _Middle(deviations.abs(), window.count)


def _median_deviation(window: _Window) -> Tensor:
    middle, _, distances = _about_median(window)
    return median_of_distances(*middle.ends, *distances.ends)


def _median_deviation_slopes(window: _Window) -> Vector:
    middle, deviations, distances = _about_median(window)
    direct = distances.shares * deviations.sign()
    return direct - middle.shares * direct.sum(0)


def _standing(ordered: Vector, window: _Window) -> Vector:
    """Returns twice each value's average rank, counted from the middle rank."""
    (first, last), top = ends_of_ties(ordered), window.count - 1
    return first + (last.minimum(top) if window.takes_infinity else last) - top


def _spearman(window: _Window) -> Tensor:
    """Returns Spearman's correlation.

    An infinite x ties with the slots that do not count. Those slots then get a NaN as their y, to tell them apart.
    """
    x, y = in_order_with(
        window.keys, window.series[1].where(window.valid, math.nan if window.takes_infinity else math.inf)
    )
    is_early = slots_of(x) < window.count
    of_x = masked(_standing(x, window), y.eq(y) if window.takes_infinity else is_early, window.count.dtype)
    xx = (of_x * of_x).sum(0)  # This is summed now, since the second sort needs every register.
    y, beside_y = in_order_with(y.where(y.eq(y), math.inf) if window.takes_infinity else y, of_x, are_whole=True)
    of_y = _standing(y, window)
    return correlation(xx, masked(of_y, is_early, window.count.dtype, of_y).sum(0), (beside_y * of_y).sum(0))


# Exported programs store these names.
STATISTICS = {
    "trimmed_mean": _Robust(lambda window: _trimmed(window).mean, lambda window: _trimmed(window).shares),
    "median_abs_deviation": _Robust(_median_deviation, _median_deviation_slopes),
    "spearman": _Robust(_spearman, series=2),
}


def _opened(series: list[Vector], numbers: Values, setting: SelectConfig) -> _Window:
    valid = are_valid(series, setting.propagate)
    return _Window(series, valid, how_many(valid, setting.real), Numbers(*numbers), setting.propagate)


def value_of(name: str, setting: SelectConfig, series: list[Vector], size: Tensor, numbers: Values) -> Values:
    """Returns the named statistic of one window. `size` slots lie in the window, and the others hold NaN."""
    window = _opened(series, numbers, setting)
    return answer_of(STATISTICS[name].value(window), [window.count, size.to(setting.real)], numbers, setting.propagate)


def gradient_of(name: str, setting: SelectConfig, x: Vector, size: Tensor, grad: Tensor, numbers: Values) -> Vector:
    window, (value, slopes, _) = _opened([x], numbers, setting), STATISTICS[name]
    assert slopes is not None
    present, sound = status_of([window.count, size.to(setting.real)], numbers, setting.propagate)
    return (slopes(window) * grad).where(window.valid & (present & sound & is_finite(value(window))), 0)


@functools.cache
def for_kernels(name: str, setting: SelectConfig, slots: int, pulls: bool, has_least: bool) -> WholeWindows:
    def value(values: Values, window: Values, grads: Values, numbers: Values) -> Values:
        size, numbers = window[0], [window[1].to(setting.wide), *numbers[1:]] if has_least else numbers
        series = [Column(values[start : start + slots]) for start in range(0, len(values), slots)]
        if pulls:
            return list(gradient_of(name, setting, series[0], size, grads[0], numbers))
        return value_of(name, setting, series, size, numbers)

    real, numbers = setting.real, [setting.wide] * len(Numbers._fields)
    values, window = [real] * slots * STATISTICS[name].series, [setting.index] * (1 + has_least)
    program = trace(value, real, values=values, window=window, grads=[real] * pulls, numbers=numbers)
    return WholeWindows(real, setting.index, slots, program)


def config_for(x: Tensor, windows: Windows) -> SelectConfig:
    return SelectConfig(windows.propagate, windows.acc_dtype, index_dtype(x.shape[-1]), widest(x.device))


def numbers_of(windows: Windows) -> Numbers:
    """Returns the run-time scalars. The parameters are a proportion for each end, or one for both."""
    return Numbers(windows.min_periods, windows.fill_value, *windows.parameters[:1], *windows.parameters[-1:])


def scalars_for(x: Tensor, windows: Windows) -> list[Tensor]:
    return [torch.full((), each, dtype=widest(x.device), device=x.device) for each in numbers_of(windows)]

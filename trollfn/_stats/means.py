"""Defines the mean, and the helpers that keep other means exact for equal values and finite for finite values.

A sum of n equal values is rounded, so dividing it by n need not give the value back. `price > mean` would then fire on
a flat price.
"""

import functools
import math
from typing import NamedTuple

import torch
from torch import Tensor

from trollfn._ir.intrinsics import divide_finite_by, greater_of, is_finite, lesser_of, one_over, reinterpreted, tidied
from trollfn._ir.monoids import Monoid, Place, Reduction, Values
from trollfn._ir.program import LAYOUTS
from trollfn._stats.arithmetic import added, nan_unless
from trollfn._stats.definitions import Definition, Divided, Here
from trollfn._stats.sums import TOTAL

SHRINK = 2.0**-48  # A sum of finite values that are each multiplied by this cannot overflow.


def unless_overflowed(mean: Tensor, shrunk: Tensor, count: Tensor) -> Tensor:
    """Returns `mean` where it is finite, and elsewhere recomputes it from `shrunk`, the values' sum times `SHRINK`."""
    # Rounding can carry a mean past the largest float, so only an infinite sum may give an infinite mean.
    largest = shrunk.detach().abs().clamp(min=torch.finfo(mean.dtype).max)
    return mean.where(is_finite(mean), (shrunk * one_over(count) * (1 / SHRINK)).clamp(-largest, largest))


def rescaled(weights: Tensor) -> Tensor:
    """Scales the weights by a power of two so that their magnitudes sum to under 1, and no weighted sum overflows."""
    weights = weights.to(torch.promote_types(weights.dtype, torch.float32))
    size = weights.detach().abs().sum(-1, keepdim=True).clamp(min=torch.finfo(weights.dtype).tiny)
    return weights * torch.exp2(-1 - size.log2().floor())


class Extremes(NamedTuple):
    low: Tensor
    high: Tensor

    def exact_if_equal(self, mean: Tensor) -> Tensor:
        """Returns the common value if all values are equal and `mean` is finite.

        The derivatives are those of `mean`.
        """
        return tidied(mean, self.low).where((self.low == self.high) & is_finite(mean), mean)


EXTREMES = Monoid(
    lambda x, *others: Extremes(x.detach(), x.detach()),
    lambda old, new: Extremes(lesser_of(old.low, new.low), greater_of(old.high, new.high)),
    empty=Extremes(math.inf, -math.inf),  # type: ignore[arg-type]
    commutes=True,
)


@functools.cache
def common_value(real: torch.dtype, index: torch.dtype) -> Reduction:
    """Returns a reduction that gives the value shared by all of a window's finite values, or NaN if they differ."""

    def finish(extremes: Extremes, place: Place) -> Values:
        return [nan_unless(extremes.low == extremes.high, extremes.low)]

    return Reduction(EXTREMES, (real,), real, index, lambda inside, values: is_finite(values[0]), finish, still=2)


class Sums(NamedTuple):
    """The values add up to `count * anchor + excess`. If they are all equal, the excess is exactly 0."""

    count: Tensor  # type: ignore[assignment]
    anchor: Tensor
    excess: Tensor
    shrunk: Tensor

    @property
    def mean(self) -> Tensor:
        return unless_overflowed(self.anchor + divide_finite_by(self.excess, self.count), self.shrunk, self.count)


def _anchors(old: Sums, new: Sums) -> tuple[Tensor, Tensor]:
    """Returns both anchors. An empty side takes the other's, because its own may be a value from outside the window."""
    first = old.anchor.where(old.count > 0, new.anchor)
    return first, new.anchor.where(new.count > 0, first)


def _merge(old: Sums, new: Sums) -> Sums:
    """Merges two sums. If their anchors differ, both move to 0, which leaves a plain sum."""
    first, last = _anchors(old, new)
    anchor = first.where(first == last, 0)
    excess = (old.excess + old.count * (first - anchor)) + (new.excess + new.count * (last - anchor))
    return Sums(old.count + new.count, anchor, excess, old.shrunk + new.shrunk)


def _join(old: Sums, new: Sums) -> Sums:
    """Merges more cheaply than `_merge`. It is accurate if `new` holds no more than a run of a few values."""
    first, last = _anchors(old, new)
    excess = old.excess + new.excess + new.count * (last - first)
    return Sums(old.count + new.count, first, excess, old.shrunk + new.shrunk)


def _start(sums: Sums, x: Tensor) -> Sums:
    return sums._replace(anchor=sums.anchor.where(sums.count > 0, x.detach().where(is_finite(x), 0)))


def _push(sums: Sums, valid: Tensor, x: Tensor) -> Sums:
    one, term = valid.to(x.dtype), x.where(valid, 0)  # On a GPU, multiplying by these is faster than `where`.
    return Sums(sums.count + one, sums.anchor, sums.excess + (term - one * sums.anchor), sums.shrunk + term * SHRINK)


def _lift(x: Tensor) -> Sums:
    return Sums(torch.ones_like(x), x, torch.zeros_like(x), x * SHRINK)


_DIVIDED = Divided(lambda total, here: here.count.where(total == total, 0), TOTAL._replace(lift=lambda x: x * SHRINK))
MEAN = Definition(
    Monoid(_lift, _merge, commutes=True, push=_push, start=_start, view_of_both=_join),
    lambda sums, here: sums.mean,
    _DIVIDED,
    takes_nothing=True,
    counts=True,
    is_ieee=True,
)


class _Halves(NamedTuple):
    """The sums of the upper and of the lower halves of the values' digits. The first is divided by `longest_split`."""

    count: Tensor  # type: ignore[assignment]
    upper: Tensor
    lower: Tensor


def longest_split(real: torch.dtype) -> int:
    """Returns how many equal halves (the upper or lower digits of a value) can be added with no rounding."""
    return 1 << (LAYOUTS[real][1] + 1) // 2


def _upper_half(x: Tensor) -> Tensor:
    return reinterpreted(reinterpreted(x, LAYOUTS[x.dtype][0]) & -longest_split(x.dtype), x.dtype)


def _push_halves(sums: _Halves, valid: Tensor, x: Tensor) -> _Halves:
    return added(sums, _lift_halves(x.where(valid, 0))._replace(count=valid.to(x.dtype)))  # type: ignore[no-any-return]


def _lift_halves(x: Tensor) -> _Halves:
    return _Halves(torch.ones_like(x), _upper_half(x) * (1 / longest_split(x.dtype)), x - _upper_half(x))


def _mean_of_halves(sums: _Halves, here: Here) -> Tensor:
    """Returns the mean.

    A rough mean with half the digits, times the count, is exact, as is the upper sum minus that.
    """
    scale, inverse = longest_split(sums.upper.dtype), one_over(sums.count)
    rough = _upper_half(sums.upper * (inverse * scale))
    rest = (sums.upper - rough * (sums.count * (1 / scale))) * scale + sums.lower
    return (rough + rest * inverse).where(is_finite(sums.upper), sums.upper)


# For windows of up to `longest_split` positions. It takes a sixth less time than `MEAN`, but has no derivatives.
SHORT_MEAN = MEAN._replace(monoid=Monoid(_lift_halves, added, commutes=True, push=_push_halves), finish=_mean_of_halves)

"""Defines the direct statistics: mad, nunique and the weighted windows.

They have no mergeable state, so they loop over the values of each window. A window's `sides` are extra inputs that are
read only at the output's own position.
"""

import functools
from typing import Any, NamedTuple

import torch
from torch import Tensor

from trollfn._ir.direct import Window
from trollfn._ir.intrinsics import divide_finite_by, is_finite
from trollfn._ir.monoids import Values
from trollfn._stats.arithmetic import nan_unless, zero_unless
from trollfn._stats.means import Extremes


class Status(NamedTuple):
    """Whether an output is present (it has `min_periods` values), and whether it is defined (it is not NaN).

    A NaN that propagates is still left out of the arithmetic, so that no derivative meets it.
    """

    present: Tensor
    defined: Tensor

    @staticmethod
    def of(count: Tensor, size: Tensor, min_periods: Any, propagate: bool) -> "Status":
        if propagate:
            return Status(size >= min_periods, count == size)
        return Status(count >= min_periods, torch.ones_like(count, dtype=torch.bool))

    def within(self, defined: Tensor) -> "Status":
        return Status(self.present, self.defined & defined)

    def answer(self, value: Tensor, fill_value: Any) -> Tensor:
        return nan_unless(self.defined, value).where(self.present, fill_value)

    @property
    def passes(self) -> Tensor:
        """Whether the output passes a gradient back."""
        return self.present & self.defined


class Unmerged:
    def __init__(self, propagate: bool) -> None:
        self.propagate = propagate

    def counts(self, x: Tensor) -> Tensor:
        return x == x if self.propagate else is_finite(x)

    def _opened(self, window: Window) -> tuple[Tensor, Tensor]:
        """Returns the values and a 0/1 mask of those that count. A value that does not count is replaced by 0."""
        (x,) = window.values
        return x.where(self.counts(x), 0), self.counts(x).to(x.dtype)

    def _status(self, window: Window, count: Tensor) -> Status:
        return Status.of(count, window.size, window.min_periods, self.propagate)


class Differentiable(Unmerged):
    """A direct statistic that has a gradient.

    `pull` computes an output's gradient with respect to one value from a few per-output coefficients. They are 0 where
    the output passes no gradient back.
    """

    def value(self, window: Window) -> Values:
        raise NotImplementedError

    def coefficients(self, window: Window) -> Values:
        """Returns the coefficients that `pull` takes. The window's side input is the cotangent."""
        raise NotImplementedError

    def pull(self, x: Tensor, weight: Tensor, coefficients: Values) -> Tensor:
        raise NotImplementedError

    def gathered(self, transposed: Window) -> Values:
        """Returns the gradient of the side input, summed over its transposed window: the outputs that read it."""
        (x,) = transposed.sides
        return [transposed.totals(self.pull(x, transposed.weight, transposed.values))[0].where(self.counts(x), 0)]

    def scattered(self, window: Window) -> Values:
        """Scatter-adds the same gradient as `gathered`, for when the outputs that read a value are not a range."""
        (x,) = window.values
        window.add_to_values(self.pull(x, window.weight, self.coefficients(window)).where(self.counts(x), 0))
        return []


_HEADROOM = 2.0**-10  # Terms are scaled by this, so that millions of deviations of 1e35 add up in float32.


def _mean_of(scaled_total: Tensor, count: Tensor) -> Tensor:
    return divide_finite_by(scaled_total, count) * (1 / _HEADROOM)


class Mad(Differentiable):
    def counts(self, x: Tensor) -> Tensor:
        return is_finite(x)

    def _centre(self, window: Window) -> tuple[Status, Tensor, Tensor, Tensor]:
        """Returns the status, the count, and the mean split into an anchor and an offset.

        With this split, a whole number that equals the mean deviates from it by exactly 0.
        """
        x, one = self._opened(window)
        count, total = window.count_and_totals(one, x * _HEADROOM)
        status, count = self._status(window, count).within(count > 0), count.clamp(min=1)
        anchor = _mean_of(total, count).detach()
        return status, count, anchor, _mean_of(window.totals((x - anchor) * (one * _HEADROOM))[0], count)

    def value(self, window: Window) -> Values:
        (x, one), (status, count, anchor, offset) = self._opened(window), self._centre(window)
        (distance,) = window.totals(((x - anchor) - offset).abs() * (one * _HEADROOM))
        return [status.answer(_mean_of(distance, count), window.fill_value)]

    def coefficients(self, window: Window) -> Values:
        status, count, anchor, offset = self._centre(window)
        x = window.values[0].where(self.counts(window.values[0]), torch.nan)
        (balance,), share = window.totals(_side(x, anchor, offset)), window.sides[0] / count
        return zero_unless(status.passes & is_finite(offset), [anchor, offset, share, share * (balance / count)])  # type: ignore[no-any-return]

    def pull(self, x: Tensor, weight: Tensor, coefficients: Values) -> Tensor:
        anchor, offset, share, through_mean = coefficients
        return share * _side(x, anchor, offset) - through_mean


def _side(x: Tensor, anchor: Tensor, offset: Tensor) -> Tensor:
    """Returns 1 above the mean, -1 below it, and 0 at the mean or for NaN."""
    return (x - anchor > offset).to(x.dtype) - (x - anchor < offset).to(x.dtype)


class Weighted(Differentiable):
    """A weighted sum or mean. With `learns`, computing the coefficients also accumulates the weights' gradient."""

    def __init__(self, propagate: bool, normalise: bool, learns: bool = False) -> None:
        super().__init__(propagate)
        self.normalise, self.learns = normalise, learns

    def _value(self, window: Window) -> tuple[Status, Tensor, Tensor | None]:
        """Returns the status, the value, and the divisor of the weighted sum (None if there is none)."""
        x, one = self._opened(window)
        count, total, *weights = window.count_and_totals(
            one, *[each * window.weight for each in (x, one)[: 1 + self.normalise]]
        )
        status = self._status(window, count)
        status = status.within(total == total) if self.propagate else status  # Infinities may cancel.
        if not weights:
            return status, total, None
        divisor = weights[0].where(weights[0] != 0, 1)
        mean, largest = total / divisor, torch.finfo(total.dtype).max
        # Rounding alone must not carry a mean past the largest float.
        is_in_range = is_finite(total) & (total.abs() * (1 - 2.0**-16) <= divisor.abs() * largest)
        return status.within(weights[0] != 0), mean.clamp(-largest, largest).where(is_in_range, mean), divisor

    def value(self, window: Window) -> Values:
        """Returns the output. For a mean, the side input is the window's `means.common_value`."""
        status, value, _ = self._value(window)
        for common in window.sides:
            value = Extremes(common, common).exact_if_equal(value)
        return [status.answer(value, window.fill_value)]

    def coefficients(self, window: Window) -> Values:
        (status, value, divisor), (grad,) = self._value(window), window.sides
        share = (grad if divisor is None else grad / divisor).where(status.passes & (value == value), 0)
        if self.learns:
            moves = status.passes & is_finite(value)
            window.add_to_weights(self._leverage(window, value, divisor, moves) * share.where(moves, 0))
        return [share]

    @staticmethod
    def _leverage(window: Window, value: Tensor, divisor: Tensor | None, moves: Tensor) -> Tensor:
        """Returns each value for a sum, or its distance from the mean for a mean.

        The distance takes another pass over the window, since the mean was rounded at the data's level.
        """
        (raw,) = window.values
        x, one = raw.where(is_finite(raw), 0), is_finite(raw).to(raw.dtype)
        if divisor is None:
            return x
        rough = x - value.where(moves, 0) * one
        return rough - (window.totals(rough * window.weight)[0] / divisor).where(moves, 0) * one

    def pull(self, x: Tensor, weight: Tensor, coefficients: Values) -> Tensor:
        return coefficients[0] * weight


class Nunique(Unmerged):
    """Counts the distinct values of each window.

    A value is new to the windows that begin after the previous equal value. Its *mark* is the first such beginning,
    plus 1. The mark of a value that does not count is 0.
    """

    def mark(self, x: Tensor, first: Tensor) -> Tensor:
        return (first + 1).where(self.counts(x), 0)

    def marks(self, earlier: Window) -> Values:
        """Returns the side input's mark. `earlier` may omit values that are too far back to share a window with it."""
        (x,), (own,) = earlier.values, earlier.sides
        return [self.mark(own, earlier.greatest((earlier.position + 1).where(x == own, 0)))]

    def value(self, window: Window) -> Values:
        """Returns the number of distinct values, from a window whose values are marks."""
        (mark,), real = window.values, window.size.dtype
        is_new = mark.where(mark > 0, torch.iinfo(mark.dtype).max) <= window.low + 1
        count, distinct = window.count_and_totals((mark > 0).to(real), is_new.to(real))
        return [self._status(window, count).answer(distinct, window.fill_value)]


# The instances are cached, because their bound methods are the cache keys of their programs.
mad, weighted, nunique = functools.cache(Mad), functools.cache(Weighted), functools.cache(Nunique)

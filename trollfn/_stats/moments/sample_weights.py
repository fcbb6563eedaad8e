"""Defines the statistics that take sample weights.

The weights are the first input series. The moment statistics reuse the finishes of their unweighted versions.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from trollfn._ir.intrinsics import is_finite
from trollfn._ir.monoids import Monoid, Values, choose
from trollfn._ir.program import SafeRange
from trollfn._stats.arithmetic import added, all_finite, is_summable, nan_unless, zero_unless
from trollfn._stats.definitions import Definition, Finish, Here, Polynomial
from trollfn._stats.float32_range import SQUARES_FIT
from trollfn._stats.means import EXTREMES, Extremes
from trollfn._stats.moments import power_sums
from trollfn._stats.moments.comoments import WEIGHTED, CoMoments, WeightedMoments, usable_weight
from trollfn._stats.moments.polynomials import LINES, Line
from trollfn._stats.moments.quadrics import quadric_gradient
from trollfn._stats.moments.variance import of_moments
from trollfn._stats.paired import Pair, paired


class _Totals(NamedTuple):
    weight: Tensor
    weighted: Tensor


_TOTALS = Monoid(lambda weight, x: _Totals(weight, usable_weight(weight) * x), added, (0, 0), commutes=True)
# A weight's gradient is its value's distance from the mean, which the totals would round at the data's level.
_ABOUT_THE_MEAN = Monoid(
    lambda weight, x: power_sums.of_one(x, 1, x.dtype)._replace(count=usable_weight(weight)),
    lambda old, new: power_sums.merge(old, new, power_sums.weighted_anchor),
    (0, 0, 0),
    commutes=True,
)


def _line_of_sum(finish: Finish, totals: _Totals, here: Here, grad: Tensor) -> tuple[Line, Values]:
    nothing = torch.zeros_like(grad)
    return zero_unless(is_finite(totals.weighted), Line(nothing, nothing, grad)), ()


def _line_of_mean(finish: Finish, sums: power_sums.Powers, here: Here, grad: Tensor) -> tuple[Line, Values]:
    slope, residual = grad / sums.count, sums.sums[0] / sums.count
    usable = is_summable(slope) & is_finite(sums.anchor + residual)
    return zero_unless(usable, Line(sums.anchor, -slope * residual, slope)), ()


def _by_weight_and_value(line: Line, weight: Tensor, x: Tensor) -> Values:
    return [each.where(is_finite(each), 0) for each in (line.at(x), line.slope * weight)]


def _mean(pair: Pair, here: Here) -> Tensor:
    totals, extremes = pair
    return Extremes.exact_if_equal(extremes, totals.weighted / totals.weight)


def _extremes_of_one(weight: Tensor, x: Tensor) -> Extremes:
    """Lifts one value to its extremes. A value of zero weight gives the empty state, as it is no part of the mean."""
    return choose(weight > 0, EXTREMES.lift(x), EXTREMES.empty)  # type: ignore[no-any-return]


def _adding(monoid: Monoid, finish: Finish, terms: Callable[..., tuple[Line, Values]], of: Monoid) -> Definition:
    gradient = Polynomial(terms, LINES, _by_weight_and_value, monoid=of)
    return Definition(monoid, finish, gradient, series=2, takes_nothing=True, is_ieee=True)


SUM = _adding(_TOTALS, lambda totals, here: totals.weighted, _line_of_sum, _TOTALS)
MEAN = _adding(
    paired(_TOTALS, EXTREMES._replace(lift=_extremes_of_one)), _mean, _line_of_mean, _ABOUT_THE_MEAN
)._replace(float32_range=SafeRange(2.0**-60, 2.0**46))


def of_weighed(finish: Finish, monoid: Monoid, series: int, outputs: int) -> Definition:
    """Returns the definition for a finish that takes `WeightedMoments`. `series` includes the weights, if any."""
    weighted = monoid is WEIGHTED
    # A weight is a third factor beside two differences, which narrows the range.
    safe = SafeRange(2.0**-28, 2.0**32) if weighted else SQUARES_FIT
    gradient = quadric_gradient(series - weighted, weighted)
    return of_moments(monoid, finish, gradient, safe, series)._replace(outputs=outputs)


def _unbiased(view: WeightedMoments, ddof: Tensor) -> CoMoments:
    """Corrects for `ddof` as `numpy.cov` does. That needs more rows than `ddof`, which rounding must not hide."""
    degrees = (1 - ddof) + ddof * view.pairs
    factor = nan_unless((view.rows > ddof) & (degrees > 0), degrees).reciprocal()
    each = tuple([one._replace(m2=one.m2 * factor) for one in view.moments.each])
    return CoMoments(each, tuple([cross * factor for cross in view.moments.crosses]))


def with_weights(*plain: Definition) -> Definition:
    """Returns the weighted variant of definitions that differ only in a finish of `Moments` or `CoMoments`."""

    def finish(view: WeightedMoments, here: Here) -> list[Tensor]:
        moments, one = _unbiased(view, here.numbers.ddof), torch.ones_like(view.weight)
        own = [nan_unless(all_finite(here.own[:1]), here.own[1]), *here.own[2:]]
        of_one = Here(one, own, here.position, here.numbers._replace(ddof=torch.zeros_like(one)))
        return pytree.tree_leaves(
            [each.finish(moments if moments.crosses else moments.each[0], of_one) for each in plain]
        )

    return of_weighed(finish, WEIGHTED, 1 + plain[0].series, len(plain))

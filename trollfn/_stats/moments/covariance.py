"""Defines the statistics of two series: cov, corr, and the regression of x on y, where y may be the position."""

import torch
from torch import Tensor

from trollfn._ir.intrinsics import is_finite, one_over
from trollfn._ir.monoids import Values
from trollfn._stats.arithmetic import all_finite, correlation, is_spread, is_summable, nan_unless, zero_unless
from trollfn._stats.definitions import Finish, Here, Polynomial
from trollfn._stats.float32_range import SQUARES_FIT
from trollfn._stats.moments import polynomials
from trollfn._stats.moments.comoments import JOINT, CoMoments
from trollfn._stats.moments.power_sums import Moments
from trollfn._stats.moments.variance import by_deviation, of_moments, per_degree, slopes_of


def _cov(both: CoMoments, here: Here) -> Tensor:
    return both.xy * per_degree(here)


def _corr(both: CoMoments, here: Here) -> Tensor:
    return correlation(both.x.m2, both.y.m2, both.xy)


def _r2(both: CoMoments, here: Here) -> Tensor:
    return _corr(both, here).square()


def _slope(both: CoMoments, here: Here) -> Tensor:
    return nan_unless(is_spread(both.y.m2), both.xy / both.y.m2)


def _above_mean(moments: Moments, value: Tensor | float) -> Tensor:
    return (value - moments.mean).to(moments.residual.dtype) - moments.residual


def _intercept(both: CoMoments, here: Here) -> Tensor:
    """Returns the intercept. In a regression on position, the output's own position is the origin."""
    origin = 0 if both.y.mean.dtype.is_floating_point else here.position
    return both.x.mean + (both.x.residual + _slope(both, here) * _above_mean(both.y, origin))


def _residual(both: CoMoments, here: Here) -> Tensor:
    x, y = here.own
    return nan_unless(all_finite(here.own), _above_mean(both.x, x) - _slope(both, here) * _above_mean(both.y, y))


def _plane(finish: Finish, both: CoMoments, here: Here, grad: Tensor) -> tuple[polynomials.Plane, Values]:
    value, slopes, by_own = slopes_of(finish, both, here)
    (level_x, xx), (level_y, yy) = by_deviation(both.x, slopes.x), by_deviation(both.y, slopes.y)
    about_means = polynomials.Plane(
        both.x.residual, both.y.residual, *(grad * each for each in (level_x, level_y, xx, yy, slopes.xy))
    )
    levels = about_means.at(*[torch.zeros_like(grad)] * 2)
    plane = about_means._replace(anchor_x=both.x.mean, anchor_y=both.y.mean, level_x=levels[0], level_y=levels[1])
    usable = is_finite(value) & is_summable(xx.abs() + yy.abs() + slopes.xy.abs())
    return zero_unless(usable, (plane, [grad * each for each in by_own]))  # type: ignore[no-any-return]


_PLANE = Polynomial(_plane, polynomials.PLANES, polynomials.Plane.at)
_OF_A_FIT = _PLANE._replace(variances=lambda both: [each.m2 * one_over(each.count) for each in both.each])
COV, CORR, R2 = (of_moments(JOINT, finish, _PLANE, SQUARES_FIT, series=2) for finish in (_cov, _corr, _r2))
SLOPE, INTERCEPT, RESIDUAL = (
    of_moments(JOINT, finish, _OF_A_FIT, SQUARES_FIT, series=2) for finish in (_slope, _intercept, _residual)
)

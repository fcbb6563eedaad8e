"""Statistics of two series x and y: cov, corr, and the regression of x on y, which may be the position."""

from typing import NamedTuple

import torch
from torch import Tensor

from trollfn._statistics import polynomials, powers
from trollfn._statistics.arithmetic import all_finite, correlation, is_spread, is_summable, nan_unless, zero_unless
from trollfn._statistics.definitions import Finish, Here, Polynomial
from trollfn._statistics.powers import Moments, Powers, shifted
from trollfn._statistics.spread import by_deviation, of_moments, per_degree, slopes_of
from trollfn._trace.intrinsics import is_finite
from trollfn._trace.reductions import Summary, Values


class Pair(NamedTuple):
    x: Powers
    anchor_y: Tensor
    sums_y: tuple[Tensor, ...]
    cross: Tensor  # Σ dx dy

    @property
    def y(self) -> Powers:
        return Powers(self.x.count, self.anchor_y, self.sums_y)

    def cross_after(self, shift_x: Tensor, shift_y: Tensor) -> Tensor:
        """When the deviations have grown by these."""
        return self.cross + shift_x * self.sums_y[0] + shift_y * shifted(self.x.count, self.x.sums, shift_x)[0]


class CoMoments(NamedTuple):
    x: Moments
    y: Moments
    xy: Tensor


def pair_of(x: Powers, y: Powers, cross: Tensor) -> Pair:
    return Pair(x, y.anchor, y.sums, cross)


def _merge(a: Pair, b: Pair) -> Pair:
    (_, ax, bx), (_, ay, by) = powers.centred_anchor(a.x, b.x), powers.centred_anchor(a.y, b.y)
    return pair_of(powers.merge(a.x, b.x), powers.merge(a.y, b.y), a.cross_after(ax, ay) + b.cross_after(bx, by))


def _join(a: Pair, b: Pair) -> Pair:
    cross = a.cross + b.cross_after(powers.kept_anchor(a.x, b.x)[1], powers.kept_anchor(a.y, b.y)[1])
    return pair_of(powers.join(a.x, b.x), powers.join(a.y, b.y), cross)


def _push(pair: Pair, valid: Tensor, x: Tensor, y: Tensor) -> Pair:
    dx, dy = powers.deviation(pair.x, valid, x), powers.deviation(pair.y, valid, y)
    return pair_of(powers.pushed(pair.x, valid, dx), powers.pushed(pair.y, valid, dy), pair.cross + dx * dy)


def as_co_moments(pair: Pair) -> CoMoments:
    x, y = powers.as_moments(pair.x), powers.as_moments(pair.y)
    about_anchors = pair.x.sums[0] * y.residual
    return CoMoments(x, y, pair.cross - about_anchors + 0 * about_anchors)  # An infinity must give NaN.


PAIR = Summary(
    lambda x, y: pair_of(powers.of_one(x, 2, x.dtype), powers.of_one(y, 2, x.dtype), torch.zeros_like(x)),
    _merge,
    commutes=True,
    view=as_co_moments,
    push=_push,
    start=lambda pair, x, y: pair_of(powers.started(pair.x, x), powers.started(pair.y, y), pair.cross),
    view_of_both=lambda old, new: as_co_moments(_join(old, new)),
)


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
    """On position, that of the output itself counts as 0."""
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
COV, CORR, SLOPE, INTERCEPT, R2, RESIDUAL = (
    of_moments(PAIR, finish, _PLANE, series=2) for finish in (_cov, _corr, _slope, _intercept, _r2, _residual)
)

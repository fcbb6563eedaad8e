"""Defines the statistics of the second moment: var, std, sem and zscore."""

from typing import Any

import torch
from torch import Tensor

from trollfn._ir.autodiff import vjp
from trollfn._ir.intrinsics import is_finite, is_zero, one_over, zero
from trollfn._ir.monoids import Monoid, Values
from trollfn._ir.program import SafeRange
from trollfn._stats.arithmetic import is_spread, is_summable, nan_unless, total, zero_unless
from trollfn._stats.definitions import Definition, Finish, Here, Polynomial
from trollfn._stats.float32_range import SQUARES_FIT
from trollfn._stats.moments import polynomials, power_sums
from trollfn._stats.moments.power_sums import Moments

SPREAD = Monoid(
    lambda x: power_sums.of_one(x, 2, x.dtype),
    power_sums.merge,
    commutes=True,
    view=power_sums.as_moments,
    push=lambda state, valid, x: power_sums.pushed(state, valid, power_sums.deviation(state, valid, x)),
    start=power_sums.started,
    view_of_both=lambda old, new: power_sums.as_moments(power_sums.join(old, new)),
)


def of_moments(
    monoid: Monoid, finish: Finish, gradient: Polynomial, safe: SafeRange | None, series: int = 1
) -> Definition:
    return Definition(
        monoid, finish, gradient, series, takes_nothing=True, counts=True, is_ieee=True, float32_range=safe
    )


def per_degree(here: Here) -> Tensor:
    """Returns 1 / (count - ddof), or NaN if no degree of freedom is left."""
    return nan_unless(here.count > here.numbers.ddof, one_over(here.count - here.numbers.ddof))


def _var(moments: Moments, here: Here) -> Tensor:
    return moments.m2 * per_degree(here)


def _std(moments: Moments, here: Here) -> Tensor:
    return _var(moments, here).sqrt()


def _sem(moments: Moments, here: Here) -> Tensor:
    return _std(moments, here) * here.count.rsqrt()


def _zscore(moments: Moments, here: Here) -> Tensor:
    (x,), scale = here.own, _std(moments, here) + here.numbers.eps
    value = ((x - moments.mean) - moments.residual) * scale.rsqrt() * scale.rsqrt()
    return nan_unless(is_finite(x) & is_spread(scale), value)


def slopes_of(finish: Finish, view: Any, here: Here) -> tuple[Tensor, Any, Values]:
    """Returns a finish's value, and its derivatives with respect to the view and to any of `here.own` that it reads."""
    one = torch.ones_like(here.count)
    value, (by_view, by_own) = vjp(
        lambda each, own: finish(each, here._replace(own=own)), [view, list(here.own)], one, guard=None
    )
    return value, by_view, [each for each in by_own if not is_zero(each)]


def by_deviation(moments: Moments, slopes: Moments) -> list[Tensor]:
    """Returns a value's gradient as a polynomial in its deviation d. For m_k it is k (d^(k-1) - m_(k-1) / count)."""
    rising = [order * slope for order, slope in enumerate((slopes.m2, slopes.m3, slopes.m4), 2) if slope is not None]
    central = [each for each in (moments.m2, moments.m3) if each is not None]
    lower = total([zero(slopes.m2), *(slope * moment for slope, moment in zip(rising[1:], central, strict=False))])
    return [(slopes.residual - lower) * one_over(moments.count), *rising]


def _line(finish: Finish, moments: Moments, here: Here, grad: Tensor) -> tuple[polynomials.Line, Values]:
    value, slopes, by_own = slopes_of(finish, moments, here)
    level, slope = by_deviation(moments, slopes)
    line = polynomials.Line(moments.mean, *polynomials.taylor_shift([grad * level, grad * slope], -moments.residual))
    usable = is_finite(value) & is_summable(total(each.abs() for each in (slope, *by_own)))
    return zero_unless(usable, (line, [grad * each for each in by_own]))  # type: ignore[no-any-return]


_LINE = Polynomial(_line, polynomials.LINES, lambda line, x: [line.at(x)])
VAR, STD, SEM, ZSCORE = (of_moments(SPREAD, finish, _LINE, SQUARES_FIT) for finish in (_var, _std, _sem, _zscore))

"""Defines the statistics of the third and fourth moments: skew and kurt.

Fourth powers leave float32's range at 1e10 and at 1e-10. So deviations are measured in a *unit*: the power of two below
the largest magnitude that the state has taken in. Changing the unit is exact.

An anchor that lies z standard deviations from the mean multiplies the error by z⁴, so these states keep their anchor
closer to the mean than the other moments do.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from trollfn._ir.intrinsics import one_over
from trollfn._ir.monoids import Monoid, Values
from trollfn._stats.arithmetic import (
    added,
    first_valid,
    invert_power_of_two,
    is_summable,
    nan_unless,
    power_of_two_below,
    total,
    zero_unless,
)
from trollfn._stats.definitions import Finish, Here, Polynomial
from trollfn._stats.moments import polynomials, power_sums
from trollfn._stats.moments.power_sums import Moments, Powers, shifted
from trollfn._stats.moments.variance import by_deviation, of_moments, slopes_of

_LEAST_UNIT = torch.finfo(torch.float32).tiny


class Shape(NamedTuple):
    scaled: Powers  # Its sums are in the unit, and its anchor is not.
    unit: Tensor

    def _times(self, ratio: Tensor) -> Powers:
        return self.scaled._replace(sums=tuple(each * ratio**k for k, each in enumerate(self.scaled.sums, 1)))

    def within(self, unit: Tensor) -> Powers:
        return self._times(self.unit * invert_power_of_two(unit))

    def unscaled(self) -> Powers:
        return self._times(self.unit)


class Central(NamedTuple):
    moments: Moments  # All but its mean are in the unit.
    unit: Tensor


def _unit_of(x: Tensor) -> Tensor:
    return power_of_two_below(x).clamp(min=_LEAST_UNIT)


def in_a_unit(unscaled: Powers) -> Shape:
    """The inverse of `Shape.unscaled`."""
    unit = _unit_of(unscaled.anchor.abs() + unscaled.sums[1].sqrt())
    return Shape(Shape(unscaled, torch.ones_like(unit)).within(unit), unit)


def _merge(a: Shape, b: Shape) -> Shape:
    anchor, *shifts = power_sums.centred_anchor(a.unscaled(), b.unscaled())
    unit = torch.maximum(a.unit, b.unit)
    sums = [
        shifted(side.scaled.count, side.within(unit).sums, shift * invert_power_of_two(unit))
        for side, shift in zip((a, b), shifts, strict=True)
    ]
    return Shape(Powers(a.scaled.count + b.scaled.count, anchor, added(*sums)), unit)


def _unit_with(state: Shape, valid: Tensor, x: Tensor) -> Tensor:
    return torch.maximum(state.unit, torch.where(valid, power_of_two_below(x), 0))


def _pushed(scaled: Powers, unit: Tensor, valid: Tensor, x: Tensor) -> Shape:
    return Shape(
        power_sums.pushed(scaled, valid, power_sums.deviation(scaled, valid, x) * invert_power_of_two(unit)), unit
    )


def _push(state: Shape, valid: Tensor, x: Tensor) -> Shape:
    unit = _unit_with(state, valid, x)
    return _pushed(state.within(unit), unit, valid, x)


def _push_centred(state: Shape, valid: Tensor, x: Tensor) -> Shape:
    """Adds one value. The anchor moves first, because digits lost about the old anchor could not be recovered."""
    unit, old = _unit_with(state, valid, x), state.unscaled()
    count = old.count + valid.to(x.dtype)
    anchor = old.anchor + (old.sums[0] + power_sums.deviation(old, valid, x)) * one_over(count.clamp(min=1))
    sums = shifted(old.count, state.within(unit).sums, (old.anchor - anchor) * invert_power_of_two(unit))
    return _pushed(Powers(old.count, anchor, sums), unit, valid, x)


def _fold(items: Sequence[Values]) -> Shape:
    """Reduces a run in two passes. The first finds the mean and the unit, so the second need not change either."""
    first = first_valid(items)
    count = total(valid.to(x.dtype) for valid, x in items)
    anchor = first + total(torch.where(valid, x - first, 0) for valid, x in items) * one_over(count.clamp(min=1))
    unit = _unit_of(functools.reduce(torch.maximum, (torch.where(valid, x.abs(), 0) for valid, x in items)))
    state = Shape(power_sums.of_one(anchor, 4, anchor.dtype)._replace(count=torch.zeros_like(count)), unit)
    for valid, x in items:
        state = _pushed(state.scaled, unit, valid, x)
    return state


def _view_of_both(a: Shape, b: Shape) -> Central:
    """Returns the moments of two states together. Each is shifted directly to the mean, which need not be a float."""
    unit = torch.maximum(a.unit, b.unit)
    old, new = a.within(unit), b.within(unit)
    anchor, gap = power_sums.kept_anchor(old, new)
    count, gap = old.count + new.count, gap * invert_power_of_two(unit)
    offset = (old.sums[0] + new.sums[0] + new.count * gap) * one_over(count)
    sums = added(shifted(old.count, old.sums, -offset), shifted(new.count, new.sums, gap - offset))
    return Central(Moments(count, anchor, offset, *sums[1:]), unit)


SHAPE = Monoid(
    lambda x: Shape(power_sums.of_one(x, 4, x.dtype), _unit_of(x)),
    _merge,
    empty=(0, 0, 0, 0, 0, 0, _LEAST_UNIT),
    commutes=True,
    view=lambda state: Central(power_sums.as_moments(state.scaled), state.unit),
    push=_push,
    start=lambda state, x: state._replace(scaled=power_sums.started(state.scaled, x)),
    push_centred=_push_centred,
    fold=_fold,
    view_of_both=_view_of_both,
)


def _standardised(moments: Moments) -> tuple[Tensor, Tensor, Tensor]:
    """Returns 1 / σ, and the means of z³ and z⁴."""
    assert moments.m3 is not None
    assert moments.m4 is not None
    m2 = nan_unless(moments.m2 > 0, moments.m2)
    inverse = one_over(m2)  # In the state's unit, its square is far from the ends of the range.
    sharpness = m2.rsqrt() * moments.count.sqrt()
    return sharpness, moments.m3 * inverse * sharpness, moments.m4 * inverse * inverse * moments.count


def _skew(central: Central, here: Here) -> Tensor:
    n = here.count
    return nan_unless(n > 2, (n * (n - 1)).sqrt() * one_over(n - 2)) * _standardised(central.moments)[1]


def _kurt(central: Central, here: Here) -> Tensor:
    n = here.count
    root = ((n - 2) * (n - 3)).rsqrt()
    return nan_unless(n > 3, (n - 1) * root * root) * ((n + 1) * _standardised(central.moments)[2] - 3 * (n - 1))


def _cubic(finish: Finish, central: Central, here: Here, grad: Tensor) -> tuple[polynomials.Cubic, Values]:
    moments, per_unit = central.moments, invert_power_of_two(central.unit)
    value, slopes, _ = slopes_of(finish, central, here)
    sharpness = power_of_two_below(_standardised(moments)[0])
    in_z = polynomials.taylor_shift(
        by_deviation(moments, slopes.moments), -moments.residual, invert_power_of_two(sharpness)
    )
    cubic = polynomials.Cubic(moments.mean, sharpness * per_unit, tuple(each * (grad * per_unit) for each in in_z))
    # Each coefficient is about the scale over the count, so a window's worth of them needs less room than the scale.
    return zero_unless((value == value) & is_summable(cubic.scale * 2.0**-6), cubic), ()


_CUBIC = Polynomial(_cubic, polynomials.CUBICS, lambda cubic, x: [cubic.at(x)])
SKEW, KURT = (of_moments(SHAPE, finish, _CUBIC, None) for finish in (_skew, _kurt))

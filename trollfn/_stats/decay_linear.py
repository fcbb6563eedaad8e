"""Defines `decay_linear`: the mean of a window with the weights 1, 2, ... counted from its oldest position."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from trollfn._ir.intrinsics import is_finite
from trollfn._ir.monoids import Monoid, Values
from trollfn._ir.program import SafeRange
from trollfn._stats.arithmetic import added, zero_unless
from trollfn._stats.definitions import Definition, Finish, Here, Polynomial
from trollfn._stats.means import EXTREMES, Extremes
from trollfn._stats.moments import polynomials
from trollfn._stats.paired import Pair, paired


class _Ramp(NamedTuple):
    """Holds Σ x, Σ (i - p) and Σ (i - p) x, where p is the oldest position. No weight is negative, so none cancel."""

    count: Tensor  # type: ignore[assignment]
    oldest: Tensor
    total: Tensor
    rises: Tensor
    risen: Tensor


def _rebased(ramp: _Ramp, oldest: Tensor) -> tuple[Tensor, Tensor]:
    rise = (ramp.oldest - oldest).to(ramp.total.dtype)
    return ramp.rises + rise * ramp.count, ramp.risen + rise * ramp.total


def _ramp_of_one(x: Tensor, position: Tensor) -> _Ramp:
    return _Ramp(torch.ones_like(x), position, x, torch.zeros_like(x), torch.zeros_like(x))


def _merge_ramps(old: _Ramp, new: _Ramp) -> _Ramp:
    oldest = torch.minimum(old.oldest, new.oldest)
    moments = added(_rebased(old, oldest), _rebased(new, oldest))
    return _Ramp(old.count + new.count, oldest, old.total + new.total, *moments)


def _push_ramp(ramp: _Ramp, valid: Tensor, x: Tensor, position: Tensor) -> _Ramp:
    one = _ramp_of_one(x.where(valid, 0), position)._replace(count=valid.to(x.dtype))
    oldest = torch.where(valid, torch.minimum(ramp.oldest, position), ramp.oldest)
    moments = added(_rebased(ramp, oldest), _rebased(one, oldest))
    return _Ramp(ramp.count + one.count, oldest, ramp.total + one.total, *moments)


def _weighed(ramp: _Ramp, here: Here) -> tuple[Tensor, Tensor]:
    """Returns Σ weight and Σ weight x, where the oldest position of a full window has weight 1."""
    least = here.numbers.reach + (ramp.oldest - here.position).to(ramp.total.dtype)
    return least * ramp.count + ramp.rises, least * ramp.total + ramp.risen


def _decay_linear(pair: Pair, here: Here) -> Tensor:
    ramp, extremes = pair
    weight, weighted = _weighed(ramp, here)
    mean = torch.where(is_finite(ramp.total), weighted * weight.rsqrt() * weight.rsqrt(), ramp.total)
    return Extremes.exact_if_equal(extremes, mean)


def _ramp_line(finish: Finish, ramp: _Ramp, here: Here, grad: Tensor) -> tuple[polynomials.Line, Values]:
    slope = grad / _weighed(ramp, here)[0]
    line = polynomials.Line(here.position, slope * here.numbers.reach, slope)
    return zero_unless((ramp.count > 0) & (ramp.total == ramp.total), line), ()


_RAMP = Monoid(_ramp_of_one, _merge_ramps, empty=(0, math.inf, 0, 0, 0), commutes=True, placed=True, push=_push_ramp)
_LINE = Polynomial(
    _ramp_line, polynomials.LINES, lambda line, x, position: [line.at(position)], takes_infinity=True, monoid=_RAMP
)
DECAY_LINEAR = Definition(
    paired(_RAMP, EXTREMES),
    _decay_linear,
    _LINE,
    takes_nothing=True,
    counts=True,
    is_ieee=True,
    float32_range=SafeRange(0, 2.0**64),  # The weights add up to less than 2^63.
)

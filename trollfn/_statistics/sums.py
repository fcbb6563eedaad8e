"""Statistics that add or multiply: count, sum, mean, prod and decay_linear."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from trollfn._statistics import polynomials
from trollfn._statistics.arithmetic import added, is_summable, split_exponent, with_exponent, zero_unless
from trollfn._statistics.definitions import Definition, Divided, Finish, Gradient, Here, Polynomial
from trollfn._trace.intrinsics import divide_by, is_finite
from trollfn._trace.reductions import Summary, Values

TOTAL = Summary(lambda x: x, added, empty=0, commutes=True)


def _adding(finish: Finish, divisor: Finish) -> Definition:
    return Definition(TOTAL, finish, Divided(divisor), takes_nothing=True, is_ieee=True)


SUM = _adding(lambda total, here: total, lambda total, here: (total == total).to(total.dtype))
MEAN = _adding(
    lambda total, here: divide_by(total, here.count), lambda total, here: here.count.where(total == total, 0)
)
_NOT_NAN = TOTAL._replace(lift=lambda x: torch.ones_like(x).where(x == x, 0))  # On a GPU a cast is slower here.
COUNT = Definition(_NOT_NAN, SUM.finish, Gradient.ZERO, usable=None, takes_nothing=True)


class Product(NamedTuple):
    """The nonzero values multiply to `factor` times 2^`exponent`, so that no partial product leaves the range."""

    zeros: Tensor  # how many values are 0
    null: Tensor  # the product of those, for its derivative
    factor: Tensor
    exponent: Tensor


def product_of_one(x: Tensor) -> Product:
    return Product((x == 0).to(x.dtype), x.where(x == 0, 1), *split_exponent(x.where(x != 0, 1)))


def _multiplied(old: Product, new: Product) -> Product:
    factor, carried = split_exponent(old.factor * new.factor)
    return Product(old.zeros + new.zeros, old.null * new.null, factor, old.exponent + new.exponent + carried)


def _prod(product: Product, here: Here) -> Tensor:
    value = with_exponent(product.null * product.factor, product.exponent)
    return value.where(is_summable(with_exponent(product.factor, product.exponent)), value.detach())


class _Shares(NamedTuple):
    nonzero: Tensor  # what such a value gets, times itself
    lone_zero: Tensor


def _shares(finish: Finish, product: Product, here: Here, grad: Tensor) -> tuple[_Shares, Values]:
    others = with_exponent(product.factor, product.exponent)
    share = torch.where(is_summable(others), grad * others, 0)
    return _Shares(share.where(product.zeros == 0, 0), share.where(product.zeros == 1, 0)), ()


def _share_at(shares: _Shares, x: Tensor) -> Values:
    gradient = torch.where(x == 0, shares.lone_zero, shares.nonzero / x)
    return [gradient.where(is_finite(gradient), 0)]


PROD = Definition(
    Summary(product_of_one, _multiplied, empty=(0, 1, 1, 0), commutes=True),
    _prod,
    Polynomial(_shares, Summary(_Shares, added, commutes=True), _share_at),
    takes_nothing=True,
    is_ieee=True,
)


class _Ramp(NamedTuple):
    """With p the oldest position: Σ x, Σ (i - p) and Σ (i - p) x. No weight is negative, so nothing cancels."""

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
    """Σ weight and Σ weight x, where a whole window's oldest position weighs 1."""
    least = here.numbers.reach + (ramp.oldest - here.position).to(ramp.total.dtype)
    return least * ramp.count + ramp.rises, least * ramp.total + ramp.risen


def _decay_linear(ramp: _Ramp, here: Here) -> Tensor:
    weight, weighted = _weighed(ramp, here)
    return torch.where(is_finite(ramp.total), weighted * weight.rsqrt() * weight.rsqrt(), ramp.total)


def _ramp_line(finish: Finish, ramp: _Ramp, here: Here, grad: Tensor) -> tuple[polynomials.Line, Values]:
    slope = grad / _weighed(ramp, here)[0]
    line = polynomials.Line(here.position, slope * here.numbers.reach, slope)
    return zero_unless((ramp.count > 0) & (ramp.total == ramp.total), line), ()


DECAY_LINEAR = Definition(
    Summary(_ramp_of_one, _merge_ramps, empty=(0, math.inf, 0, 0, 0), commutes=True, placed=True, push=_push_ramp),
    _decay_linear,
    Polynomial(_ramp_line, polynomials.LINES, lambda line, x, position: [line.at(position)], takes_infinity=True),
    takes_nothing=True,
    counts=True,
    is_ieee=True,
)

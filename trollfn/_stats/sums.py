"""Defines the statistics that add or multiply: count, sum and prod."""

from typing import NamedTuple

import torch
from torch import Tensor

from trollfn._ir.intrinsics import is_finite
from trollfn._ir.monoids import Monoid, Values
from trollfn._stats.arithmetic import added, is_summable, split_exponent, with_exponent
from trollfn._stats.definitions import Definition, Divided, Finish, Gradient, Here, Polynomial

TOTAL = Monoid(lambda x: x, added, empty=0, commutes=True)


SUM = Definition(
    TOTAL,
    lambda total, here: total,
    Divided(lambda total, here: (total == total).to(total.dtype), TOTAL),
    takes_nothing=True,
    is_ieee=True,
)
_NOT_NAN = TOTAL._replace(lift=lambda x: torch.ones_like(x).where(x == x, 0))  # On a GPU a cast is slower here.
COUNT = Definition(_NOT_NAN, SUM.finish, Gradient.ZERO, usable=None, takes_nothing=True)


class Product(NamedTuple):
    """The nonzero values multiply to `factor` times 2^`exponent`, so no partial product overflows or underflows."""

    zeros: Tensor  # how many values are 0
    null: Tensor  # the product of the zeros, kept for its derivative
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
    nonzero: Tensor  # a nonzero value's gradient, times that value
    lone_zero: Tensor


def _shares(finish: Finish, product: Product, here: Here, grad: Tensor) -> tuple[_Shares, Values]:
    others = with_exponent(product.factor, product.exponent)
    share = torch.where(is_summable(others), grad * others, 0)
    return _Shares(share.where(product.zeros == 0, 0), share.where(product.zeros == 1, 0)), ()


def _share_at(shares: _Shares, x: Tensor) -> Values:
    gradient = torch.where(x == 0, shares.lone_zero, shares.nonzero / x)
    return [gradient.where(is_finite(gradient), 0)]


PROD = Definition(
    Monoid(product_of_one, _multiplied, empty=(0, 1, 1, 0), commutes=True),
    _prod,
    Polynomial(_shares, Monoid(_Shares, added, commutes=True), _share_at, is_smooth=False),
    takes_nothing=True,
    is_ieee=True,
)

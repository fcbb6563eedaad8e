"""Small numerical helpers that the formulas share."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from trollfn._ir.intrinsics import is_finite, reinterpreted, shifted_bits, tidied
from trollfn._ir.program import LAYOUTS


def added(a: Any, b: Any) -> Any:
    return pytree.tree_map(lambda left, right: left + right, a, b)


def total(terms: Iterable[Tensor]) -> Tensor:
    first, *others = terms
    return sum(others, first)


def nan_unless(defined: Tensor, value: Tensor) -> Tensor:
    return torch.where(defined, value, math.nan)


def zero_unless(defined: Tensor, values: Any) -> Any:
    return pytree.tree_map(lambda each: torch.where(defined, each, 0), values)


def all_finite(values: Sequence[Tensor]) -> Tensor:
    first, *others = values
    return is_finite(first) & all_finite(others) if others else is_finite(first)


def first_valid(items: Sequence[Sequence[Tensor]]) -> Tensor:
    """Of items (valid, x), the first valid x, or 0."""
    found = torch.zeros_like(items[0][1])
    for valid, x in reversed(items):
        found = torch.where(valid, x, found)
    return found


def is_spread(x: Tensor) -> Tensor:
    """Fit to divide by. One that has overflowed would give a plausible 0."""
    return (x > 0) & (x < math.inf)


def is_summable(slope: Tensor) -> Tensor:
    """Finite, with room left to add many like it. One overflow would turn a whole gradient to NaN."""
    return slope.abs() < (1e300 if slope.dtype == torch.float64 else 1e35)


def correlation(first: Tensor, second: Tensor, cross: Tensor) -> Tensor:
    """From three co-moments. Each root is taken alone, because their product can overflow."""
    value = cross * first.rsqrt() * second.rsqrt()
    # Rounding must not carry it past 1, nor leave that of a series with itself just short.
    nearly_one = 1 - 8 * torch.finfo(value.dtype).eps
    value = tidied(value, torch.where(value > nearly_one, 1, torch.where(value < -nearly_one, -1, value)))
    return nan_unless((first > 0) & (second > 0) & is_finite(first + second), value)


def power_of_two_below(x: Tensor) -> Tensor:
    """Of its magnitude. It is 0 for a subnormal."""
    integer, mantissa, bias = LAYOUTS[x.dtype]
    return reinterpreted(reinterpreted(x, integer) & ((2 * bias + 1) << mantissa), x.dtype)


def invert_power_of_two(x: Tensor) -> Tensor:
    """Exact. Zero gives the largest power of two."""
    integer, mantissa, bias = LAYOUTS[x.dtype]
    return reinterpreted((2 * bias << mantissa) - reinterpreted(x, integer), x.dtype)


def _power_of_two(exponent: Tensor, dtype: torch.dtype) -> Tensor:
    integer, mantissa, bias = LAYOUTS[dtype]
    return reinterpreted(shifted_bits(exponent.to(integer) + bias, mantissa), dtype)


def split_exponent(x: Tensor) -> tuple[Tensor, Tensor]:
    """x as a factor near 1, and an int64 power of two."""
    integer, mantissa, bias = LAYOUTS[x.dtype]
    exponent = ((shifted_bits(reinterpreted(x, integer), -mantissa) & (2 * bias + 1)) - bias).clamp(1 - bias, bias - 1)
    return x * _power_of_two(-exponent, x.dtype), exponent.long()


def with_exponent(factor: Tensor, exponent: Tensor) -> Tensor:
    """The inverse of `split_exponent`, for any exponent."""
    most = 2 * (LAYOUTS[factor.dtype][2] - 1)
    exponent = exponent.clamp(-most, most)
    half = shifted_bits(exponent, -1)
    return factor * _power_of_two(half, factor.dtype) * _power_of_two(exponent - half, factor.dtype)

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
    """Returns the first valid x among the (valid, x) pairs, or 0 if there is none."""
    found = torch.zeros_like(items[0][1])
    for valid, x in reversed(items):
        found = torch.where(valid, x, found)
    return found


def is_spread(x: Tensor) -> Tensor:
    """Returns whether a spread is safe to divide by. Dividing by one that has overflowed would give a plausible 0."""
    return (x > 0) & (x < math.inf)


def is_summable(slope: Tensor) -> Tensor:
    """Returns whether `slope` is small enough to add many like it. One overflow would turn a whole gradient to NaN."""
    return slope.abs() < (1e300 if slope.dtype == torch.float64 else 1e35)


def correlation(first: Tensor, second: Tensor, cross: Tensor) -> Tensor:
    """Returns the correlation from three co-moments. Each root is taken separately, as their product can overflow."""
    value = cross * first.rsqrt() * second.rsqrt()
    # Rounding must not push the value past 1, nor leave a series' correlation with itself just below 1.
    nearly_one = 1 - 8 * torch.finfo(value.dtype).eps
    value = tidied(value, torch.where(value > nearly_one, 1, torch.where(value < -nearly_one, -1, value)))
    return nan_unless((first > 0) & (second > 0) & is_finite(first + second), value)


def power_of_two_below(x: Tensor) -> Tensor:
    """Returns the magnitude of `x` rounded down to a power of two, or 0 for a subnormal."""
    integer, mantissa, bias = LAYOUTS[x.dtype]
    return reinterpreted(reinterpreted(x, integer) & ((2 * bias + 1) << mantissa), x.dtype)


def invert_power_of_two(x: Tensor) -> Tensor:
    """Returns the exact reciprocal of a power of two. Zero gives the largest power of two."""
    integer, mantissa, bias = LAYOUTS[x.dtype]
    return reinterpreted((2 * bias << mantissa) - reinterpreted(x, integer), x.dtype)


def _power_of_two(exponent: Tensor, dtype: torch.dtype) -> Tensor:
    integer, mantissa, bias = LAYOUTS[dtype]
    return reinterpreted(shifted_bits(exponent.to(integer) + bias, mantissa), dtype)


def split_exponent(x: Tensor) -> tuple[Tensor, Tensor]:
    """Splits `x` into a factor near 1 and an int64 exponent of two."""
    integer, mantissa, bias = LAYOUTS[x.dtype]
    exponent = ((shifted_bits(reinterpreted(x, integer), -mantissa) & (2 * bias + 1)) - bias).clamp(1 - bias, bias - 1)
    return x * _power_of_two(-exponent, x.dtype), exponent.long()


def with_exponent(factor: Tensor, exponent: Tensor) -> Tensor:
    """The inverse of `split_exponent`, for any exponent."""
    most = 2 * (LAYOUTS[factor.dtype][2] - 1)
    exponent = exponent.clamp(-most, most)
    half = shifted_bits(exponent, -1)
    return factor * _power_of_two(half, factor.dtype) * _power_of_two(exponent - half, factor.dtype)

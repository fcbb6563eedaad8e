"""Small numerical helpers that the formulas share."""

import triton
import triton.language as tl


@triton.jit
def is_finite(x: tl.tensor) -> tl.tensor:
    return tl.abs(x) < float("inf")


@triton.jit
def is_spread(x: tl.tensor) -> tl.tensor:
    """Fit to divide by. One that has overflowed would give a plausible 0."""
    return (x > 0) & (x < float("inf"))


@triton.jit
def is_summable(coefficient: tl.tensor) -> tl.tensor:
    """Finite, with room left to add many like it. One overflow would turn a whole gradient to NaN."""
    return tl.abs(coefficient) < (1e300 if coefficient.dtype == tl.float64 else 1e35)


@triton.jit
def beyond(index_zero: tl.tensor) -> tl.tensor:
    """A position after every real one."""
    return index_zero + (2**62 if index_zero.dtype == tl.int64 else 2**30)


@triton.jit
def nan_unless(defined: tl.tensor, value: tl.tensor) -> tl.tensor:
    return tl.where(defined, value, float("nan"))


@triton.jit
def zero_unless(defined: tl.tensor, values: tl.tuple) -> tl.tuple:
    return [tl.where(defined, value, 0) for value in values]


@triton.jit
def choose(condition: tl.tensor, a: tl.tuple, b: tl.tuple) -> tl.tuple:
    chosen = []
    for field in tl.static_range(len(a)):
        chosen = chosen + [tl.where(condition, a[field], b[field])]
    return chosen


@triton.jit
def first_valid(items: tl.tuple, FIELDS: tl.constexpr) -> tl.tuple:
    """Of items [valid, ...], the next FIELDS fields of the first that is valid, or zeros."""
    found = [tl.zeros_like(field) for field in items[0][1 : 1 + FIELDS]]
    for k in tl.static_range(len(items) - 1, -1, -1):
        found = choose(items[k][0], items[k][1 : 1 + FIELDS], found)
    return found


@triton.jit
def greater_of(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """The maximum, or NaN if either is NaN."""
    return tl.maximum(a, b, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def one_over(count: tl.tensor) -> tl.tensor:
    """1 / count to two ulps, for a count. Two instructions, where a float32 division takes eight."""
    return 1 / count if count.dtype == tl.float64 else tl.rsqrt(count * count)


@triton.jit
def divide_by(x: tl.tensor, count: tl.tensor) -> tl.tensor:
    """x / count for a finite x, with a Newton step, so that a whole quotient comes out whole."""
    inverse = one_over(count)
    quotient = x * inverse
    return tl.fma(tl.fma(-quotient, count, x), inverse, quotient)


@triton.jit
def power_of_two_below(x: tl.tensor) -> tl.tensor:
    if x.dtype == tl.float64:
        return (x.to(tl.int64, bitcast=True) & 0x7FF0000000000000).to(tl.float64, bitcast=True)
    else:
        return (x.to(tl.int32, bitcast=True) & 0x7F800000).to(tl.float32, bitcast=True)


@triton.jit
def invert_power_of_two(x: tl.tensor) -> tl.tensor:
    """Exact. Zero gives the largest power of two."""
    if x.dtype == tl.float64:
        return (0x7FE0000000000000 - x.to(tl.int64, bitcast=True)).to(tl.float64, bitcast=True)
    else:
        return (0x7F000000 - x.to(tl.int32, bitcast=True)).to(tl.float32, bitcast=True)


@triton.jit
def correlation(first: tl.tensor, second: tl.tensor, cross: tl.tensor) -> tl.tensor:
    """From three co-moments. Each root is taken alone, because their product can overflow."""
    value = tl.minimum(tl.maximum(cross * tl.rsqrt(first) * tl.rsqrt(second), -1.0), 1.0)
    return nan_unless((first > 0) & (second > 0) & is_finite(first + second), value)


@triton.jit
def correlation_slopes(first: tl.tensor, second: tl.tensor, cross: tl.tensor) -> tl.tuple:
    """The derivatives of `correlation` by its three arguments."""
    by_cross = tl.rsqrt(first) * tl.rsqrt(second)
    half = -0.5 * cross * by_cross
    return [half / first, half / second, by_cross]

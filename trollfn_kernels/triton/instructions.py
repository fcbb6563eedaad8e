"""The operations of a program that take more than one of Triton's. `trollfn._trace` says what they mean."""

import triton
import triton.language as tl


@triton.jit
def maximum(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    if a.dtype == tl.float64:  # It has no such instruction, and this is half of what the compiler would write.
        return tl.where((a > b) | (a != a), a, b)
    else:
        return tl.maximum(a, b, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def minimum(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    if a.dtype == tl.float64:
        return tl.where((a < b) | (a != a), a, b)
    else:
        return tl.minimum(a, b, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def one_over(count: tl.tensor) -> tl.tensor:
    """Two instructions, where a float32 division takes eight."""
    return 1 / count if count.dtype == tl.float64 else tl.rsqrt(count * count)


@triton.jit
def divide_finite_by(x: tl.tensor, count: tl.tensor) -> tl.tensor:
    inverse = one_over(count)
    quotient = x * inverse
    return tl.fma(tl.fma(-quotient, count, x), inverse, quotient)


@triton.jit
def divide_by(x: tl.tensor, count: tl.tensor) -> tl.tensor:
    return tl.where(tl.abs(x) < float("inf"), divide_finite_by(x, count), x)


@triton.jit
def share_of(part: tl.tensor, total: tl.tensor) -> tl.tensor:
    return tl.where(part == total, 1, part * (1 / total))


@triton.jit
def exact_div(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return a / b if a.dtype == tl.float64 else tl.div_rn(a, b)


@triton.jit
def exact_sqrt(x: tl.tensor) -> tl.tensor:
    return tl.sqrt(x) if x.dtype == tl.float64 else tl.sqrt_rn(x)


@triton.jit
def _truncated_remainder(a: tl.tensor, b: tl.tensor) -> tl.tuple:
    """And whether rounding the quotient down would differ from rounding it toward 0."""
    rest = a % (b if b.dtype.is_floating() else tl.where(b == 0, 1, b))
    return rest, (rest != 0) & ((rest < 0) != (b < 0))


@triton.jit
def remainder(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    rest, is_below = _truncated_remainder(a, b)
    return tl.where(is_below, rest + b, rest)


@triton.jit
def floor_divide(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    rest, is_below = _truncated_remainder(a, b)
    if a.dtype.is_floating():
        return tl.where(b == 0, a / b, tl.floor(exact_div(a - rest, b) + 0.5) - is_below.to(a.dtype))
    else:
        return a // tl.where(b == 0, 1, b) - is_below.to(a.dtype)


# Triton's interpreter has no libdevice, so these are written out. The first two undo the rounding of 1 + x.
@triton.jit
def log1p(x: tl.tensor) -> tl.tensor:
    rounded = 1 + x
    return tl.where(tl.abs(x) < 1, tl.where(rounded == 1, x, tl.log(rounded) * (x / (rounded - 1))), tl.log(rounded))


@triton.jit
def expm1(x: tl.tensor) -> tl.tensor:
    rounded = tl.exp(x)
    return tl.where(tl.abs(x) < 1, tl.where(rounded == 1, x, (rounded - 1) * (x / tl.log(rounded))), rounded - 1)


@triton.jit
def tanh(x: tl.tensor) -> tl.tensor:
    less = expm1(-2 * tl.abs(x))
    return exact_div(less, less + 2) * tl.where(x < 0, 1, -1)


@triton.jit
def sigmoid(x: tl.tensor) -> tl.tensor:
    return 1 / (1 + tl.exp(-x))


@triton.jit
def logaddexp(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return maximum(a, b) + log1p(tl.exp(-tl.where(a == b, 0, tl.abs(a - b))))


@triton.jit
def power(base: tl.tensor, exponent: tl.tensor) -> tl.tensor:
    """In float64, since the logarithm's rounding grows with the result's exponent."""
    is_whole, is_odd = tl.floor(exponent) == exponent, exponent - 2 * tl.floor(exponent * 0.5) == 1
    size = tl.exp(exponent.to(tl.float64) * tl.log(tl.abs(base).to(tl.float64))).to(base.dtype)
    size = tl.where((exponent == 0) | (base == 1) | ((base == -1) & is_whole), 1, size)
    is_real = (base >= 0) | is_whole | (base == float("-inf"))
    return tl.where(is_real, tl.where((base < 0) & is_odd, -size, size), float("nan"))

"""Implements the IR operations that need more than one Triton operation. `trollfn._ir` defines what they mean."""

import triton
import triton.language as tl
from triton.language.extra import libdevice


@triton.jit
def maximum(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    if a.dtype == tl.float64:  # Float64 has no such instruction. This form is half as long as the compiler's.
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
    """Returns 1 / count. In float32 this takes two instructions, where a division takes eight."""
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


# NVIDIA's float32 library, which Triton calls for `floor` and `sin`, reads a subnormal number as 0.
@triton.jit
def exact_floor(x: tl.tensor) -> tl.tensor:
    below = tl.floor(x)
    return tl.where(below > x, below - 1, below)


@triton.jit
def exact_sin(x: tl.tensor) -> tl.tensor:
    return tl.where(tl.abs(x) < 1e-20, x, tl.sin(x))


# A shift by a negative count, or by the bit width or more, is undefined. These two functions match torch there.
@triton.jit
def left_shift(a: tl.tensor, count: tl.tensor) -> tl.tensor:
    BITS: tl.constexpr = a.dtype.primitive_bitwidth
    return tl.where((count >= 0) & (count < BITS), a << count, 0)


@triton.jit
def right_shift(a: tl.tensor, count: tl.tensor) -> tl.tensor:
    BITS: tl.constexpr = a.dtype.primitive_bitwidth
    return a >> tl.where((count >= 0) & (count < BITS), count, BITS - 1)


@triton.jit
def _is_negative(x: tl.tensor) -> tl.tensor:
    """Whether the sign bit is set, as it is in -0.0."""
    if x.dtype == tl.float64:
        return x.to(tl.int64, bitcast=True) < 0
    else:
        return x.to(tl.int32, bitcast=True) < 0


@triton.jit
def _with_sign_of(size: tl.tensor, x: tl.tensor) -> tl.tensor:
    return tl.where(_is_negative(x), size * -1, size)


if triton.knobs.runtime.interpret:

    @triton.jit
    def _fmod(a: tl.tensor, b: tl.tensor) -> tl.tensor:
        """The interpreter has no libdevice, but its `%` is NumPy's `fmod`, which is exact."""
        return a % b

else:

    @triton.jit
    def _fmod(a: tl.tensor, b: tl.tensor) -> tl.tensor:
        """Returns the exact remainder, computed in float64 to keep float32's subnormals.

        A GPU's `%` rounds the quotient first, which ruins the result when the quotient is large.
        """
        return libdevice.fmod(a.to(tl.float64), b.to(tl.float64)).to(a.dtype)


@triton.jit
def _divisor(b: tl.tensor) -> tl.tensor:
    """Replaces 0 and -1 by 1, because dividing by 0, or dividing the least integer by -1, is undefined."""
    return tl.where((b == 0) | (b == -1), 1, b)


@triton.jit
def _truncated_remainder(a: tl.tensor, b: tl.tensor) -> tl.tuple:
    """Returns the remainder of truncating division, and whether floor division would give another quotient."""
    if b.dtype.is_floating():
        rest = _fmod(a, b)
    else:
        rest = a % _divisor(b)
    return rest, (rest != 0) & ((rest < 0) != (b < 0))


@triton.jit
def remainder(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    rest, is_below = _truncated_remainder(a, b)
    return tl.where(is_below, rest + b, rest)


@triton.jit
def floor_divide(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    rest, is_below = _truncated_remainder(a, b)
    if a.dtype.is_floating():
        # The quotient is whole but for rounding, so it goes to the nearest whole number, as in torch and Python.
        rough, plain = exact_div(a - rest, b) - is_below.to(a.dtype), exact_div(a, b)
        below = tl.floor(rough)
        whole = tl.where(rough - below > 0.5, below + 1, below)
        return tl.where(b == 0, plain, _with_sign_of(tl.abs(whole), plain))
    else:
        return tl.where(b == -1, 0 - a, a // _divisor(b)) - is_below.to(a.dtype)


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
    return _with_sign_of(tl.abs(exact_div(less, less + 2)), x)


@triton.jit
def sigmoid(x: tl.tensor) -> tl.tensor:
    return 1 / (1 + tl.exp(-x))


@triton.jit
def logaddexp(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return maximum(a, b) + log1p(tl.exp(-tl.where(a == b, 0, tl.abs(a - b))))


@triton.jit
def power(base: tl.tensor, exponent: tl.tensor) -> tl.tensor:
    """Returns base ** exponent. It uses float64, as the logarithm's error grows with the result's exponent."""
    is_whole = tl.floor(exponent) == exponent
    is_odd = is_whole & (tl.floor(exponent * 0.5) != exponent * 0.5)
    size = tl.exp(exponent.to(tl.float64) * tl.log(tl.abs(base).to(tl.float64))).to(base.dtype)
    size = tl.where((exponent == 0) | (base == 1) | ((base == -1) & is_whole), 1, size)
    is_real = (base >= 0) | is_whole | (base == float("-inf"))
    return tl.where(is_real, tl.where(_is_negative(base) & is_odd, size * -1, size), float("nan"))

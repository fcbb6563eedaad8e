"""Exponentials and logarithms in vector instructions. LLVM's own would call the C library once for each lane."""

import math
from collections.abc import Sequence

import torch

from trollfn._ir.program import LAYOUTS
from trollfn_kernels.llvm.codegen.values import Value, where

# ln 2 in two parts. The first is so short that its product with any exponent is exact.
_LN2_HEAD, _LN2_REST = 0.693359375, -2.1219444005469058277e-4


def _horner(x: Value, coefficients: Sequence[float]) -> Value:
    result = x.code.constant(coefficients[-1], x.dtype)
    for each in reversed(coefficients[:-1]):
        result = result * x + each
    return result


def _estrin(x: Value, coefficients: Sequence[float]) -> Value:
    """Returns the same polynomial by Estrin's scheme, in which fewer operations wait for each other."""
    terms = [x.code.constant(each, x.dtype) for each in coefficients]
    while len(terms) > 1:
        terms, x = (
            [low + high * x for low, high in zip(terms[::2], terms[1::2], strict=False)] + terms[len(terms) & -2 :],
            x * x,
        )
    return terms[0]


def _reduced(x: Value) -> tuple[Value, Value, Value]:
    """Returns powers of two p and q and a small e with exp(x) = p * q * (1 + e).

    A single power could be out of range.
    """
    integer, mantissa, bias = LAYOUTS[x.dtype]
    x = x.clamp(-1.3 * bias, 1.3 * bias)
    whole = (x * (1 / math.log(2)) + 0.5).intrinsic("floor")
    rest = x - whole * _LN2_HEAD - whole * _LN2_REST
    terms = 7 if x.dtype == torch.float32 else 13
    exponent = whole.to(torch.int32).to(integer)
    first, second = (((each + bias) << mantissa).view(x.dtype) for each in (exponent >> 1, exponent - (exponent >> 1)))
    # A sequential scan waits for each exponential, so its latency matters.
    return first, second, rest + rest * rest * _estrin(rest, [1 / math.factorial(k + 1) for k in range(1, terms)])


def exp(x: Value) -> Value:
    first, second, excess = _reduced(x)
    return (1 + excess) * first * second


def expm1(x: Value) -> Value:
    first, second, excess = _reduced(x)
    value = where(abs(x) < 1, excess * first * second + (first * second - 1), (1 + excess) * first * second - 1)
    return value.intrinsic("copysign", x)  # The sums lose the sign of -0.0.


def log(x: Value) -> Value:
    integer, mantissa, bias = LAYOUTS[x.dtype]
    is_subnormal = x < 2.0 ** (1 - bias)
    bits = where(is_subnormal, x * 2.0**mantissa, x).view(integer)
    exponent = (bits - x.code.constant(math.sqrt(0.5), x.dtype).view(integer)) >> mantissa
    near_one = (bits - (exponent << mantissa)).view(x.dtype)
    whole = (exponent.to(torch.int32) - is_subnormal.to(torch.int32) * mantissa).to(x.dtype)
    s = (near_one - 1) / (near_one + 1)  # The logarithm is 2 atanh(s).
    series = s * _horner(s * s, [2 / (2 * k + 1) for k in range(5 if x.dtype == torch.float32 else 11)])
    value = where(x < math.inf, series + whole * _LN2_REST + whole * _LN2_HEAD, x)
    return where(x < 0, math.nan, where(x.eq(0), -math.inf, value))


def log1p(x: Value) -> Value:
    """Returns log(1 + x), with a second term that corrects for the rounding of 1 + x."""
    rounded = 1 + x
    return where(rounded.eq(1), x, log(rounded) + where(abs(x) < 1, (x - (rounded - 1)) / rounded, 0))


def tanh(x: Value) -> Value:
    less = expm1(-2 * abs(x))
    return (less / (less + 2)).intrinsic("copysign", x)

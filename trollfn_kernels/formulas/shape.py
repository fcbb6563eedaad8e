"""Statistics of the third and fourth moments: skew and kurt.

Fourth powers leave float32 at 1e10 and at 1e-10, so deviations are measured in a unit: the power of two
below the largest magnitude that the state has taken in. Changing it is exact.
"""

import triton
import triton.language as tl

from trollfn_kernels.arithmetic import (
    divide_by,
    invert_power_of_two,
    is_summable,
    nan_unless,
    one_over,
    power_of_two_below,
    zero_unless,
)
from trollfn_kernels.engines.states import Here
from trollfn_kernels.formulas.anchors import keep, recentre
from trollfn_kernels.formulas.polynomials import taylor_shift
from trollfn_kernels.formulas.sums import add
from trollfn_kernels.static import State


@triton.jit
def _empty(zero: tl.tensor, index_zero: tl.tensor) -> tl.tuple:
    smallest_normal = invert_power_of_two(invert_power_of_two(zero) * 0.5)
    return [zero, zero, smallest_normal, zero, zero, zero, zero]


@triton.jit
def _in_unit(state: tl.tuple, inverse: tl.tensor) -> tl.tuple:
    ratio = state[2] * inverse
    square = ratio * ratio
    return [state[3] * ratio, state[4] * square, state[5] * (square * ratio), state[6] * (square * square)]


@triton.jit
def _shifted(count: tl.tensor, sums: tl.tuple, shift: tl.tensor) -> tl.tuple:
    """The four power sums after every deviation has grown by `shift`, by Pascal's triangle."""
    first, second, third, fourth = sums
    fourth, third, second, first = (
        fourth + shift * third,
        third + shift * second,
        second + shift * first,
        first + shift * count,
    )
    fourth, third, second = fourth + shift * third, third + shift * second, second + shift * first
    fourth, third = fourth + shift * third, third + shift * second
    return [first, second, third, fourth + shift * third]


@triton.jit
def _push(state: tl.tuple, item: tl.tuple) -> tl.tuple:
    valid, x = item
    unit = tl.maximum(state[2], tl.where(valid, power_of_two_below(x), 0.0))
    inverse = invert_power_of_two(unit)
    d = tl.where(valid, x - state[1], 0.0) * inverse
    square = d * d
    sums = add([d, square, square * d, square * square], _in_unit(state, inverse))
    return [state[0] + valid.to(x.dtype), state[1], unit] + sums


@triton.jit
def _join(a: tl.tuple, b: tl.tuple) -> tl.tuple:
    anchor, shift = keep(a[0], a[1], b[0], b[1])
    unit = tl.maximum(a[2], b[2])
    inverse = invert_power_of_two(unit)
    return [a[0] + b[0], anchor, unit] + add(
        _in_unit(a, inverse), _shifted(b[0], _in_unit(b, inverse), shift * inverse)
    )


@triton.jit
def _merge(a: tl.tuple, b: tl.tuple) -> tl.tuple:
    anchor, shift_a, shift_b = recentre([a[0], a[1], a[3] * a[2]], [b[0], b[1], b[3] * b[2]])
    unit = tl.maximum(a[2], b[2])
    inverse = invert_power_of_two(unit)
    sums_a = _shifted(a[0], _in_unit(a, inverse), shift_a * inverse)
    sums_b = _shifted(b[0], _in_unit(b, inverse), shift_b * inverse)
    return [a[0] + b[0], anchor, unit] + add(sums_a, sums_b)


# count, anchor, unit, and Σ d to Σ d⁴ in that unit
SHAPE = State("fffffff", _empty, _push, _join, _merge, anchors=1)


@triton.jit
def _standardised(state: tl.tuple) -> tl.tuple:
    """The mean's offset and 1 / σ, both in the state's unit; then the means of z³ and z⁴."""
    count = state[0]
    offset = divide_by(state[3], count)
    _, second, third, fourth = _shifted(count, state[3:], -offset)
    root = nan_unless(second > 0, tl.rsqrt(second))
    inverse = root * root
    sharpness = root * tl.sqrt(count)
    return offset, sharpness, third * inverse * sharpness, fourth * inverse * inverse * count


@triton.jit
def _skew_factor(n: tl.tensor) -> tl.tensor:
    return nan_unless(n > 2, tl.sqrt(n * (n - 1)) * one_over(n - 2))


@triton.jit
def _kurt_factor(n: tl.tensor) -> tl.tensor:
    return nan_unless(n > 3, (n - 1) * one_over(n - 2) * one_over(n - 3))


@triton.jit
def skew(state: tl.tuple, here: Here) -> tl.tuple:
    return [_skew_factor(state[0]) * _standardised(state)[2]]


@triton.jit
def kurt(state: tl.tuple, here: Here) -> tl.tuple:
    n = state[0]
    return [_kurt_factor(n) * ((n + 1) * _standardised(state)[3] - 3 * (n - 1))]


@triton.jit
def _cubic(state: tl.tuple, here: Here, factor: tl.tensor, in_z: tl.tuple) -> tl.tuple:
    """The gradient factor / (n σ) * polynomial(z), as a polynomial in (x - anchor) * scale."""
    offset, sharpness, _, _ = _standardised(state)
    per_value = sharpness * invert_power_of_two(state[2])
    scale = power_of_two_below(per_value)
    unit = factor * one_over(state[0]) * per_value
    weighted = [coefficient * (here.sides[0] * unit) for coefficient in in_z]
    cubic = taylor_shift(weighted, -offset * sharpness, per_value * invert_power_of_two(scale))
    return zero_unless(is_summable(unit), [state[1], scale] + cubic)


@triton.jit
def skew_cubic(state: tl.tuple, here: Here) -> tl.tuple:
    cubes = _standardised(state)[2]
    return _cubic(state, here, 3 * _skew_factor(state[0]), [-1.0, -cubes, 1.0, 0.0])


@triton.jit
def kurt_cubic(state: tl.tuple, here: Here) -> tl.tuple:
    _, _, cubes, fourths = _standardised(state)
    return _cubic(state, here, 4 * (state[0] + 1) * _kurt_factor(state[0]), [-cubes, -fourths, 0.0, 1.0])

"""Statistics of the third and fourth moments: skew and kurt.

Fourth powers leave float32 at 1e10 and at 1e-10, so deviations are measured in a unit: the power of two
below the largest magnitude that the state has taken in. Changing it is exact.

An anchor z standard deviations from the mean costs z⁴ in accuracy, so it is kept closer than the other states'.
"""

import triton
import triton.language as tl

from trollfn_kernels.arithmetic import (
    divide_by,
    first_valid,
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
def _powers(item: tl.tuple, anchor: tl.tensor, inverse: tl.tensor) -> tl.tuple:
    d = tl.where(item[0], item[1] - anchor, 0.0) * inverse
    square = d * d
    return [d, square, square * d, square * square]


@triton.jit
def _unit_with(state: tl.tuple, item: tl.tuple) -> tl.tensor:
    return tl.maximum(state[2], tl.where(item[0], power_of_two_below(item[1]), 0.0))


@triton.jit
def _push(state: tl.tuple, item: tl.tuple) -> tl.tuple:
    unit = _unit_with(state, item)
    inverse = invert_power_of_two(unit)
    sums = add(_powers(item, state[1], inverse), _in_unit(state, inverse))
    return [state[0] + item[0].to(unit.dtype), state[1], unit] + sums


@triton.jit
def _push_centred(state: tl.tuple, item: tl.tuple) -> tl.tuple:
    """The anchor moves first: digits lost about the old one would not come back."""
    valid, x = item
    count, unit = state[0] + valid.to(x.dtype), _unit_with(state, item)
    inverse = invert_power_of_two(unit)
    total = state[3] * state[2] + tl.where(valid, x - state[1], 0.0)
    anchor = state[1] + total * one_over(tl.maximum(count, 1.0))
    earlier = _shifted(state[0], _in_unit(state, inverse), (state[1] - anchor) * inverse)
    return [count, anchor, unit] + add(_powers(item, anchor, inverse), earlier)


@triton.jit
def _fold(items: tl.tuple) -> tl.tuple:
    """One pass finds the mean and the unit, so that the second need not change either."""
    nothing = _empty(tl.zeros_like(items[0][1]), None)
    count, _, largest, total = nothing[:4]
    anchor = first_valid(items, 1)[0]
    for k in tl.static_range(len(items)):
        valid, x = items[k]
        count += valid.to(x.dtype)
        total = tl.where(valid, total + (x - anchor), total)
        largest = tl.where(valid, tl.maximum(largest, tl.abs(x)), largest)
    anchor += total * one_over(tl.maximum(count, 1.0))
    unit, sums = power_of_two_below(largest), nothing[3:]
    for k in tl.static_range(len(items)):
        sums = add(_powers(items[k], anchor, invert_power_of_two(unit)), sums)
    return [count, anchor, unit] + sums


@triton.jit
def _join(a: tl.tuple, b: tl.tuple) -> tl.tuple:
    """In the form of `_central`: each side goes straight to the mean, which need not be a float."""
    anchor, gap = keep(a[0], a[1], b[0], b[1])
    count, unit = a[0] + b[0], tl.maximum(a[2], b[2])
    inverse = invert_power_of_two(unit)
    sums_a, sums_b, gap = _in_unit(a, inverse), _in_unit(b, inverse), gap * inverse
    offset = (sums_a[0] + sums_b[0] + b[0] * gap) * one_over(count)
    return [count, anchor, unit, offset, add(_shifted(a[0], sums_a, -offset), _shifted(b[0], sums_b, gap - offset))]


@triton.jit
def _merge(a: tl.tuple, b: tl.tuple) -> tl.tuple:
    anchor, shift_a, shift_b = recentre([a[0], a[1], a[3] * a[2]], [b[0], b[1], b[3] * b[2]])
    unit = tl.maximum(a[2], b[2])
    inverse = invert_power_of_two(unit)
    sums_a = _shifted(a[0], _in_unit(a, inverse), shift_a * inverse)
    sums_b = _shifted(b[0], _in_unit(b, inverse), shift_b * inverse)
    return [a[0] + b[0], anchor, unit] + add(sums_a, sums_b)


# count, anchor, unit, and Σ d to Σ d⁴ in that unit
SHAPE = State("fffffff", _empty, _push, _join, _merge, anchors=1, push_centred=_push_centred, fold=_fold)


@triton.jit
def _central(state: tl.tuple) -> tl.tuple:
    """Count, anchor, unit, the mean's offset from the anchor, and a list of the power sums about the mean."""
    if len(state) == 5:
        return state
    else:
        offset = divide_by(state[3], state[0])
        return state[:3] + [offset, _shifted(state[0], state[3:], -offset)]


@triton.jit
def _standardised(state: tl.tuple) -> tl.tuple:
    """The mean's offset and 1 / σ, both in the state's unit; then the means of z³ and z⁴."""
    count, _, _, offset, sums = _central(state)
    second, third, fourth = sums[1:]
    second = nan_unless(second > 0, second)
    inverse = one_over(second)  # In the state's unit, its square is far from the ends of the range.
    sharpness = tl.rsqrt(second) * tl.sqrt(count)
    return offset, sharpness, third * inverse * sharpness, fourth * inverse * inverse * count


@triton.jit
def _skew_factor(n: tl.tensor) -> tl.tensor:
    return nan_unless(n > 2, tl.sqrt(n * (n - 1)) * one_over(n - 2))


@triton.jit
def _kurt_factor(n: tl.tensor) -> tl.tensor:
    root = tl.rsqrt((n - 2) * (n - 3))
    return nan_unless(n > 3, (n - 1) * root * root)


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

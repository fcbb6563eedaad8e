"""Statistics of the second moment: var, std, sem and zscore."""

import triton
import triton.language as tl

from trollfn_kernels.arithmetic import (
    divide_by,
    greater_of,
    is_finite,
    is_spread,
    is_summable,
    nan_unless,
    one_over,
    zero_unless,
)
from trollfn_kernels.engines.states import Here
from trollfn_kernels.formulas.anchors import keep, recentre, shifted
from trollfn_kernels.formulas.sums import add
from trollfn_kernels.static import State


@triton.jit
def _empty(zero: tl.tensor, index_zero: tl.tensor) -> tl.tuple:
    return [zero, zero, zero, zero]


@triton.jit
def _push(state: tl.tuple, item: tl.tuple) -> tl.tuple:
    count, anchor, first, second = state
    valid, x = item
    d = tl.where(valid, x - anchor, 0.0)
    return [count + valid.to(x.dtype), anchor, first + d, second + d * d]


@triton.jit
def _join(a: tl.tuple, b: tl.tuple) -> tl.tuple:
    anchor, shift = keep(a[0], a[1], b[0], b[1])
    return [a[0] + b[0], anchor] + add(a[2:], shifted(b[0], b[2], b[3], shift))


@triton.jit
def _merge(a: tl.tuple, b: tl.tuple) -> tl.tuple:
    anchor, shift_a, shift_b = recentre(a[:3], b[:3])
    return [a[0] + b[0], anchor] + add(shifted(a[0], a[2], a[3], shift_a), shifted(b[0], b[2], b[3], shift_b))


# count, anchor, Σ d, Σ d²
SPREAD = State("ffff", _empty, _push, _join, _merge, anchors=1)


@triton.jit
def central(count: tl.tensor, first: tl.tensor, second: tl.tensor) -> tl.tuple:
    """The mean's distance from the anchor, and the sum of squares about the mean."""
    offset = divide_by(first, count)
    return offset, greater_of(second - first * offset, 0.0)


@triton.jit
def per_degree(count: tl.tensor, here: Here) -> tl.tensor:
    """1 / (count - ddof), or NaN with no degree of freedom."""
    return nan_unless(count > here.ddof, one_over(count - here.ddof))


@triton.jit
def _variance(state: tl.tuple, here: Here) -> tl.tuple:
    offset, squares = central(state[0], state[2], state[3])
    return offset, squares * per_degree(state[0], here)


@triton.jit
def var(state: tl.tuple, here: Here) -> tl.tuple:
    return [_variance(state, here)[1]]


@triton.jit
def std(state: tl.tuple, here: Here) -> tl.tuple:
    return [tl.sqrt(_variance(state, here)[1])]


@triton.jit
def sem(state: tl.tuple, here: Here) -> tl.tuple:
    return [tl.sqrt(_variance(state, here)[1]) * tl.rsqrt(state[0])]


@triton.jit
def zscore(state: tl.tuple, here: Here) -> tl.tuple:
    offset, variance = _variance(state, here)
    x = here.own[0]
    scale = tl.sqrt(variance) + here.parameter
    return [nan_unless(is_finite(x) & is_spread(scale), ((x - state[1]) - offset) * tl.rsqrt(scale) * tl.rsqrt(scale))]


# The gradient of one output by its window's values is a line, [anchor, value there, slope].


@triton.jit
def _line(state: tl.tuple, here: Here, by_variance: tl.tensor) -> tl.tuple:
    offset, variance = _variance(state, here)
    unit = 2 * by_variance * per_degree(state[0], here)
    slope = here.sides[0] * unit
    return zero_unless(is_summable(unit) & (variance == variance), [state[1], -slope * offset, slope])


@triton.jit
def var_line(state: tl.tuple, here: Here) -> tl.tuple:
    return _line(state, here, 1.0)


@triton.jit
def std_line(state: tl.tuple, here: Here) -> tl.tuple:
    return _line(state, here, 0.5 * tl.rsqrt(_variance(state, here)[1]))


@triton.jit
def sem_line(state: tl.tuple, here: Here) -> tl.tuple:
    return _line(state, here, 0.5 * tl.rsqrt(_variance(state, here)[1]) * tl.rsqrt(state[0]))


@triton.jit
def zscore_line(state: tl.tuple, here: Here) -> tl.tuple:
    """The line, and what the output's own value gets besides."""
    variance = _variance(state, here)[1]
    z = zscore(state, here)[0]
    by_value = 1 / (tl.sqrt(variance) + here.parameter)
    anchor, level, slope = _line(state, here, -0.5 * z * by_value * tl.rsqrt(variance))
    direct = here.sides[0] * by_value
    # Where the slope is zero the anchor may be too, which a level alone does not mind.
    return zero_unless(
        is_finite(z) & is_summable(by_value), [anchor, level - direct * one_over(state[0]), slope, direct]
    )

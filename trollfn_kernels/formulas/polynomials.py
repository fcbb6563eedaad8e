"""The second pass of a gradient: sums of polynomials.

The first pass writes, for each output, its gradient by any value of its window, as a polynomial in that
value. An input's gradient is the sum of the polynomials of the windows that hold it, evaluated at itself:
a window statistic running the other way. Each polynomial has an anchor, and a sum keeps the anchor of its
steepest term, which would lose most by being moved. All zeros is the empty sum.

In the finishing formulas, `here.sides` holds the inputs, and then any gradient that they get directly.
"""

import triton
import triton.language as tl

from trollfn_kernels.arithmetic import choose, invert_power_of_two, is_finite, one_over
from trollfn_kernels.engines.states import Here
from trollfn_kernels.formulas.sums import add
from trollfn_kernels.static import Jitted, State


def _sum_of(kinds: str, empty: Jitted, merge: Jitted) -> State:
    return State(kinds, empty, merge, merge, merge)


@triton.jit
def as_stored(values: tl.tuple, inside: tl.tensor, position: tl.tensor, PROPAGATE: tl.constexpr) -> tl.tuple:
    return values


@triton.jit
def quotient(values: tl.tuple, inside: tl.tensor, position: tl.tensor, PROPAGATE: tl.constexpr) -> tl.tuple:
    """A cotangent over its divisor, which is stored narrow to save traffic."""
    grad, divisor = values
    divisor = divisor.to(grad.dtype)
    return [tl.where(divisor > 0, grad * one_over(divisor), 0.0)]


@triton.jit
def _if_used(gradient: tl.tensor, here: Here) -> tl.tuple:
    return [tl.where(is_finite(here.sides[0]) | here.propagate, gradient, 0.0)]


@triton.jit
def _one_zero(zero: tl.tensor, index_zero: tl.tensor) -> tl.tuple:
    return [zero]


@triton.jit
def _two_zeros(zero: tl.tensor, index_zero: tl.tensor) -> tl.tuple:
    return [zero, zero]


CONSTANT = _sum_of("f", _one_zero, add)
PRODUCT_SHARES = _sum_of("ff", _two_zeros, add)


@triton.jit
def constant_at(state: tl.tuple, here: Here) -> tl.tuple:
    return _if_used(state[0], here)


@triton.jit
def product_share_at(state: tl.tuple, here: Here) -> tl.tuple:
    x = here.sides[0]
    gradient = tl.where(x == 0, state[1], state[0] / x)
    return [tl.where(is_finite(gradient), gradient, 0.0)]


@triton.jit
def _line_empty(zero: tl.tensor, index_zero: tl.tensor) -> tl.tuple:
    return [zero, zero, zero]


@triton.jit
def _ramp_empty(zero: tl.tensor, index_zero: tl.tensor) -> tl.tuple:
    return [index_zero, zero, zero]


@triton.jit
def _line_value(line: tl.tuple, x: tl.tensor) -> tl.tensor:
    return line[1] + line[2] * (x - line[0]).to(line[1].dtype)


@triton.jit
def _line_merge(a: tl.tuple, b: tl.tuple) -> tl.tuple:
    anchor = tl.where(tl.abs(a[2]) >= tl.abs(b[2]), a[0], b[0])
    return [anchor, _line_value(a, anchor) + _line_value(b, anchor), a[2] + b[2]]


# anchor, value there, slope: in the value, and in the position
LINE = _sum_of("fff", _line_empty, _line_merge)
RAMP = _sum_of("iff", _ramp_empty, _line_merge)


@triton.jit
def line_at(state: tl.tuple, here: Here) -> tl.tuple:
    x = here.sides[0]
    gradient = _line_value(state, x)
    if len(here.sides) > 1:
        gradient += here.sides[1]
    return [tl.where(is_finite(x), gradient, 0.0)]


@triton.jit
def ramp_at(state: tl.tuple, here: Here) -> tl.tuple:
    return _if_used(_line_value(state, here.position), here)


@triton.jit
def taylor_shift(cubic: tl.tuple, shift: tl.tensor, stretch: tl.tensor) -> tl.tuple:
    """The coefficients of u -> cubic(stretch * u + shift), lowest first."""
    c0, c1, c2, c3 = cubic
    c2 += shift * c3
    c1 += shift * c2
    c0 += shift * c1
    c2 += shift * c3
    c1 += shift * c2
    c2 += shift * c3
    square = stretch * stretch
    return [c0, c1 * stretch, c2 * square, c3 * (square * stretch)]


@triton.jit
def _cubic_empty(zero: tl.tensor, index_zero: tl.tensor) -> tl.tuple:
    return [zero, zero, zero, zero, zero, zero]


@triton.jit
def _cubic_merge(a: tl.tuple, b: tl.tuple) -> tl.tuple:
    steep, flat = choose(a[1] >= b[1], a, b), choose(a[1] >= b[1], b, a)
    moved = taylor_shift(flat[2:], (steep[0] - flat[0]) * flat[1], flat[1] * invert_power_of_two(steep[1]))
    return steep[:2] + add(steep[2:], moved)


# anchor, scale (a power of two), and four coefficients of (x - anchor) * scale
CUBIC = _sum_of("ffffff", _cubic_empty, _cubic_merge)


@triton.jit
def cubic_at(state: tl.tuple, here: Here) -> tl.tuple:
    x = here.sides[0]
    return [tl.where(is_finite(x), taylor_shift(state[2:], (x - state[0]) * state[1], 1.0)[0], 0.0)]


@triton.jit
def _plane_empty(zero: tl.tensor, index_zero: tl.tensor) -> tl.tuple:
    return [zero, zero, zero, zero, zero, zero, zero]


@triton.jit
def _trend_empty(zero: tl.tensor, index_zero: tl.tensor) -> tl.tuple:
    return [zero, index_zero, zero, zero, zero, zero, zero]


@triton.jit
def _plane_values(plane: tl.tuple, x: tl.tensor, y: tl.tensor) -> tl.tuple:
    anchor_x, anchor_y, level_x, level_y, xx, yy, xy = plane
    dx, dy = x - anchor_x, (y - anchor_y).to(x.dtype)
    return [level_x + xx * dx + xy * dy, level_y + yy * dy + xy * dx]


@triton.jit
def _plane_merge(a: tl.tuple, b: tl.tuple) -> tl.tuple:
    x = tl.where(tl.abs(a[4]) + tl.abs(a[6]) >= tl.abs(b[4]) + tl.abs(b[6]), a[0], b[0])
    y = tl.where(tl.abs(a[5]) + tl.abs(a[6]) >= tl.abs(b[5]) + tl.abs(b[6]), a[1], b[1])
    return [x, y] + add(_plane_values(a, x, y), _plane_values(b, x, y)) + add(a[4:], b[4:])


# both anchors, the gradients by x and by y there, and their slopes xx, yy and xy; y a series or the position
PLANE = _sum_of("fffffff", _plane_empty, _plane_merge)
TREND = _sum_of("fifffff", _trend_empty, _plane_merge)


@triton.jit
def plane_at(state: tl.tuple, here: Here) -> tl.tuple:
    x, y = here.sides[0], here.sides[1]
    gradients = _plane_values(state, x, y)
    if len(here.sides) > 2:
        gradients = add(gradients, here.sides[2:])
    return [tl.where(is_finite(x) & is_finite(y), gradient, 0.0) for gradient in gradients]


@triton.jit
def trend_at(state: tl.tuple, here: Here) -> tl.tuple:
    x = here.sides[0]
    gradient = _plane_values(state, x, here.position)[0]
    if len(here.sides) > 1:
        gradient += here.sides[1]
    return [tl.where(is_finite(x), gradient, 0.0)]

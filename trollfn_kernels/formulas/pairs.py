"""Statistics of two series x and y: cov, corr, and the regression of x on y, which may be the position."""

import triton
import triton.language as tl

from trollfn_kernels.arithmetic import (
    correlation,
    correlation_slopes,
    is_finite,
    is_spread,
    is_summable,
    nan_unless,
    one_over,
    zero_unless,
)
from trollfn_kernels.engines.states import Here
from trollfn_kernels.formulas.anchors import keep, recentre, shifted
from trollfn_kernels.formulas.spread import central, per_degree
from trollfn_kernels.formulas.sums import add
from trollfn_kernels.static import State


@triton.jit
def _pair_empty(zero: tl.tensor, index_zero: tl.tensor) -> tl.tuple:
    return [zero, zero, zero, zero, zero, zero, zero, zero]


@triton.jit
def _trend_empty(zero: tl.tensor, index_zero: tl.tensor) -> tl.tuple:
    return [zero, zero, index_zero, zero, zero, zero, zero, zero]


@triton.jit
def _push(state: tl.tuple, item: tl.tuple) -> tl.tuple:
    valid, x, y = item
    dx = tl.where(valid, x - state[1], 0.0)
    dy = tl.where(valid, (y - state[2]).to(x.dtype), 0.0)
    return [state[0] + valid.to(x.dtype), state[1], state[2]] + add(state[3:], [dx, dx * dx, dy, dy * dy, dx * dy])


@triton.jit
def _shifted(state: tl.tuple, shift_x: tl.tensor, shift_y: tl.tensor) -> tl.tuple:
    x_sums = shifted(state[0], state[3], state[4], shift_x)
    y_sums = shifted(state[0], state[5], state[6], shift_y)
    return x_sums + y_sums + [state[7] + shift_x * state[5] + shift_y * x_sums[0]]


@triton.jit
def _join(a: tl.tuple, b: tl.tuple) -> tl.tuple:
    anchor_x, shift_x = keep(a[0], a[1], b[0], b[1])
    anchor_y, shift_y = keep(a[0], a[2], b[0], b[2])
    return [a[0] + b[0], anchor_x, anchor_y] + add(a[3:], _shifted(b, shift_x, shift_y))


@triton.jit
def _merge(a: tl.tuple, b: tl.tuple) -> tl.tuple:
    anchor_x, ax, bx = recentre([a[0], a[1], a[3]], [b[0], b[1], b[3]])
    anchor_y, ay, by = recentre([a[0], a[2], a[5]], [b[0], b[2], b[5]])
    return [a[0] + b[0], anchor_x, anchor_y] + add(_shifted(a, ax, ay), _shifted(b, bx, by))


# count, both anchors, Σ dx, Σ dx², Σ dy, Σ dy², Σ dx dy
PAIR = State("ffffffff", _pair_empty, _push, _join, _merge, anchors=2)
TREND = State("ffifffff", _trend_empty, _push, _join, _merge, anchors=2)


@triton.jit
def _central(state: tl.tuple) -> tl.tuple:
    """Both means' distances from their anchors, then the co-moments xx, yy and xy."""
    offset_x, xx = central(state[0], state[3], state[4])
    offset_y, yy = central(state[0], state[5], state[6])
    return offset_x, offset_y, xx, yy, state[7] - state[3] * offset_y


@triton.jit
def cov(state: tl.tuple, here: Here) -> tl.tuple:
    return [_central(state)[4] * per_degree(state[0], here)]


@triton.jit
def corr(state: tl.tuple, here: Here) -> tl.tuple:
    _, _, xx, yy, xy = _central(state)
    return [correlation(xx, yy, xy)]


@triton.jit
def r2(state: tl.tuple, here: Here) -> tl.tuple:
    r = corr(state, here)[0]
    return [r * r]


@triton.jit
def slope(state: tl.tuple, here: Here) -> tl.tuple:
    _, _, _, yy, xy = _central(state)
    return [nan_unless(is_spread(yy), xy / yy)]


@triton.jit
def _reach(state: tl.tuple, here: Here, OWN: tl.constexpr) -> tl.tensor:
    """How far from the regressor's mean the line is evaluated: at this position's own value, or else at 0."""
    if state[2].dtype.is_int():
        distance = (here.position - state[2]).to(state[0].dtype)
    elif OWN:
        distance = nan_unless(is_finite(here.own[1]), here.own[1] - state[2])
    else:
        distance = -state[2]
    return distance - _central(state)[1]


@triton.jit
def intercept(state: tl.tuple, here: Here) -> tl.tuple:
    return [state[1] + (_central(state)[0] + slope(state, here)[0] * _reach(state, here, False))]


@triton.jit
def residual(state: tl.tuple, here: Here) -> tl.tuple:
    deviation = (here.own[0] - state[1]) - _central(state)[0]
    return [nan_unless(is_finite(here.own[0]), deviation - slope(state, here)[0] * _reach(state, here, True))]


@triton.jit
def _plane(state: tl.tuple, here: Here, result: tl.tensor, by_means: tl.tuple, by_moments: tl.tuple) -> tl.tuple:
    """An output's gradient by its window's pairs, from its derivatives by the means and the co-moments."""
    offset_x, offset_y, _, _, _ = _central(state)
    grad = here.sides[0]
    xx, yy, xy = 2 * grad * by_moments[0], 2 * grad * by_moments[1], grad * by_moments[2]
    each = grad * one_over(state[0])
    level_x = each * by_means[0] - xx * offset_x - xy * offset_y
    level_y = each * by_means[1] - yy * offset_y - xy * offset_x
    defined = is_finite(result) & is_summable(tl.abs(by_moments[0]) + tl.abs(by_moments[1]) + tl.abs(by_moments[2]))
    return zero_unless(defined, [state[1], state[2], level_x, level_y, xx, yy, xy])


@triton.jit
def cov_plane(state: tl.tuple, here: Here) -> tl.tuple:
    zero = tl.zeros_like(state[0])
    return _plane(state, here, cov(state, here)[0], [zero, zero], [zero, zero, per_degree(state[0], here)])


@triton.jit
def _correlation_plane(state: tl.tuple, here: Here, by_correlation: tl.tensor) -> tl.tuple:
    _, _, xx, yy, xy = _central(state)
    slopes = [by_correlation * each for each in correlation_slopes(xx, yy, xy)]
    return _plane(state, here, correlation(xx, yy, xy), [0.0, 0.0], slopes)


@triton.jit
def corr_plane(state: tl.tuple, here: Here) -> tl.tuple:
    return _correlation_plane(state, here, 1.0)


@triton.jit
def r2_plane(state: tl.tuple, here: Here) -> tl.tuple:
    return _correlation_plane(state, here, 2 * corr(state, here)[0])


@triton.jit
def _fit_plane(state: tl.tuple, here: Here, result: tl.tensor, by_mean: tl.tensor, by_slope: tl.tensor) -> tl.tuple:
    """For an output that is by_mean * (mean x - slope * mean y) + by_slope * slope, to first order."""
    beta = slope(state, here)[0]
    by_cross = by_slope / _central(state)[3]
    return _plane(state, here, result, [by_mean, -by_mean * beta], [tl.zeros_like(beta), -beta * by_cross, by_cross])


@triton.jit
def slope_plane(state: tl.tuple, here: Here) -> tl.tuple:
    return _fit_plane(state, here, slope(state, here)[0], 0.0, 1.0)


@triton.jit
def intercept_plane(state: tl.tuple, here: Here) -> tl.tuple:
    return _fit_plane(state, here, intercept(state, here)[0], 1.0, _reach(state, here, False))


@triton.jit
def residual_plane(state: tl.tuple, here: Here) -> tl.tuple:
    """The plane, and what the output's own x and y get besides."""
    result = residual(state, here)[0]
    direct = zero_unless(is_finite(result), [here.sides[0], -here.sides[0] * slope(state, here)[0]])
    return _fit_plane(state, here, result, -1.0, -_reach(state, here, True)) + direct

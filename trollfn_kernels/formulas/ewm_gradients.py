"""The second pass of an exponentially weighted gradient: the recurrences of `ewm`, transposed and reversed.

The inputs are alpha and the planes that the first pass wrote. A name such as `by_mean` is the loss's
derivative by that quantity, through all later steps.
"""

import triton
import triton.language as tl

from trollfn_kernels.engines.recurrence import advance
from trollfn_kernels.formulas.ewm import from_flags, rates, shares


@triton.jit
def _transposed(
    a: tl.tuple,
    rest: tl.tuple,
    direct: tl.tuple,
    extra: tl.tuple,
    carry: tl.tuple,
    SELF: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tuple:
    """by_y for y = a y + ..., where y gets `direct` from its own step, and passes `extra` to the step before."""
    b = [a[k] * direct[k] if extra is None else a[k] * direct[k] + extra[k] for k in TILE.steps]
    passed, _, carry = advance(a, rest, b, carry, SELF, TILE)
    return [direct[k] + passed[k] for k in TILE.steps], carry


@triton.jit
def _recall(inputs: tl.tuple, options: tl.tuple, TILE: tl.constexpr) -> tl.tuple:
    """Validity, the rates, p and q, from alpha, the status and the weight."""
    valid = [(status & 1) != 0 for status in inputs[1]]
    rate = [rates(inputs[0][k], valid[k], options[0], TILE) for k in TILE.steps]
    both = [shares(inputs[2][k], rate[k], valid[k]) for k in TILE.steps]
    return valid, rate, [each[0] for each in both], [each[1] for each in both]


@triton.jit
def _if_present(grad: tl.tuple, status: tl.tuple, TILE: tl.constexpr) -> tl.tuple:
    return [tl.where(status[k] > 1, grad[k], 0.0) for k in TILE.steps]


@triton.jit
def _decays(valid: tl.tensor, flags: tl.tensor) -> tl.tensor:
    """Whether the factor that the total is kept with depends on alpha."""
    adjust, ignore_na, _ = from_flags(flags)
    return tl.where(valid, adjust, ~ignore_na)


@triton.jit
def _by_alpha(
    by_p: tl.tuple, inputs: tl.tuple, carry: tl.tuple, options: tl.tuple, SELF: tl.constexpr, TILE: tl.constexpr
) -> tl.tuple:
    """From by_p, with q = 1 - p, back through the weights."""
    valid, rate, p, q = _recall(inputs, options, TILE)
    weight, flags = inputs[2], options[0]
    adjust = from_flags(flags)[0]
    per_weight = [tl.where(valid[k], by_p[k] * q[k] / rate[k][3], 0.0) for k in TILE.steps]
    passed = [per_weight[k] * q[k] * rate[k][0] for k in TILE.steps]
    by_weight, _, carry = advance([each[1] for each in rate], [each[2] for each in rate], passed, carry, SELF, TILE)
    results = []
    for k in tl.static_range(len(TILE.steps)):
        by_decay = weight[k] * (per_weight[k] * q[k] + tl.where(_decays(valid[k], flags), by_weight[k], 0.0))
        results = results + [-by_decay - tl.where(adjust, 0.0, per_weight[k] * p[k])]
    return results, carry


@triton.jit
def total(
    inputs: tl.tuple, where: tl.tuple, carries: tl.tuple, options: tl.tuple, SELF: tl.constexpr, TILE: tl.constexpr
) -> tl.tuple:
    valid, rate, _, _ = _recall(inputs, options, TILE)
    direct = _if_present(inputs[3], inputs[1], TILE)
    by_sum, carry = _transposed(
        [each[1] for each in rate], [each[2] for each in rate], direct, None, carries[0], SELF, TILE
    )
    by_x = [tl.where(valid[k], by_sum[k], 0.0) for k in TILE.steps]
    by_alpha = [tl.where(_decays(valid[k], options[0]), -by_sum[k] * inputs[2][k], 0.0) for k in TILE.steps]
    return [by_x, by_alpha], [carry]


@triton.jit
def mean(
    inputs: tl.tuple, where: tl.tuple, carries: tl.tuple, options: tl.tuple, SELF: tl.constexpr, TILE: tl.constexpr
) -> tl.tuple:
    valid, _, p, q = _recall(inputs, options, TILE)
    by_mean, carry = _transposed(
        p, q, _if_present(inputs[len(inputs) - 1], inputs[1], TILE), None, carries[0], SELF, TILE
    )
    results, new = [[tl.where(valid[k], q[k] * by_mean[k], 0.0) for k in TILE.steps]], [carry]
    if SELF.details.learns:
        by_alpha, carry = _by_alpha(
            [-inputs[3][k] * by_mean[k] for k in TILE.steps], inputs, carries[1], options, SELF, TILE
        )
        results, new = results + [by_alpha], new + [carry]
    return results, new


@triton.jit
def of_moments(
    inputs: tl.tuple, where: tl.tuple, carries: tl.tuple, options: tl.tuple, SELF: tl.constexpr, TILE: tl.constexpr
) -> tl.tuple:
    WHAT: tl.constexpr = SELF.details
    PRODUCTS: tl.constexpr = len(WHAT.products)
    COTANGENTS: tl.constexpr = 3 + WHAT.series
    HISTORY: tl.constexpr = COTANGENTS + PRODUCTS + WHAT.centres + 1
    valid, _, p, q = _recall(inputs, options, TILE)
    surprises = inputs[3:COTANGENTS]
    zeros = [tl.zeros_like(each) for each in p]
    results, new, by_moments = [], [], []
    for index in tl.static_range(PRODUCTS):
        by_moment, carry = _transposed(p, q, inputs[COTANGENTS + index], None, carries[index], SELF, TILE)
        by_moments, new = by_moments + [by_moment], new + [carry]
    by_p = zeros
    for series in tl.static_range(tl.constexpr(WHAT.series)):
        by_surprise = zeros
        for index in tl.static_range(PRODUCTS):
            for side in tl.static_range(2):
                if WHAT.products[index][side] == series:
                    other = surprises[WHAT.products[index][1 - side]]
                    by_surprise = [by_surprise[k] + p[k] * q[k] * by_moments[index][k] * other[k] for k in TILE.steps]
        by_deviation = inputs[COTANGENTS + PRODUCTS] if WHAT.centres else zeros
        direct, extra = [-each for each in by_deviation], [-each for each in by_surprise]
        by_mean, carry = _transposed(p, q, direct, extra, carries[len(new)], SELF, TILE)
        by_x = [tl.where(valid[k], q[k] * by_mean[k] + by_surprise[k] + by_deviation[k], 0.0) for k in TILE.steps]
        by_p = [by_p[k] - surprises[series][k] * by_mean[k] for k in TILE.steps]
        results, new = results + [by_x], new + [carry]
    if WHAT.learns:
        for index in tl.static_range(PRODUCTS):
            dx, dy = surprises[WHAT.products[index][0]], surprises[WHAT.products[index][1]]
            before = inputs[HISTORY + index]
            by_p = [
                by_p[k] + by_moments[index][k] * before[k] + by_moments[index][k] * (q[k] - p[k]) * dx[k] * dy[k]
                for k in TILE.steps
            ]
        squares, rest = [each * each for each in p], [q[k] * (1 + p[k]) for k in TILE.steps]
        by_pairs, paired = _transposed(squares, rest, inputs[HISTORY - 1], None, carries[len(new)], SELF, TILE)
        before = inputs[HISTORY + PRODUCTS]
        by_p = [by_p[k] + 2 * by_pairs[k] * (p[k] * before[k] + q[k] - p[k]) for k in TILE.steps]
        by_alpha, carry = _by_alpha(by_p, inputs, carries[len(new) + 1], options, SELF, TILE)
        results, new = results + [by_alpha], new + [paired, carry]
    return results, new

"""Exponentially weighted statistics, as chains of affine recurrences.

The first link is the total weight so far. It gives each new value's share q, and the old values' share p = 1 - q:

    mean       m = p m + q x
    co-moment  V = p V + p q dx dy,  with dx = x - (the mean before x)
    pairs      P = p² P + 2 p q,     the weight on pairs of different values; V / P is the unbiased estimate

A missing value has p = 1, so nothing underflows during a gap. dx comes from differences between successive
values, never from the mean itself, so the data's level costs no digits.
"""

import dataclasses

import triton
import triton.language as tl

from trollfn_kernels.arithmetic import (
    correlation,
    correlation_slopes,
    is_finite,
    is_spread,
    is_summable,
    nan_unless,
    zero_unless,
)
from trollfn_kernels.engines.recurrence import advance
from trollfn_kernels.static import Jitted, Static


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Weighted(Static):
    """A statistic of exponentially weighted moments.

    series: how many series it takes.
    products: the pairs of series whose co-moments it needs.
    value(moments, deviation, eps): the result, from the co-moments and x's distance from its mean.
    slopes(moments, deviation, eps): its derivatives by the co-moments, and then by the deviation if it `centres`.
    learns: whether a gradient reaches alpha.
    """

    series: int
    products: tuple[tuple[int, int], ...] = ()
    value: Jitted | None = None
    slopes: Jitted | None = None
    centres: bool = False
    learns: bool = False


def as_flags(adjust: bool, ignore_na: bool, bias: bool) -> int:
    return adjust + 2 * ignore_na + 4 * bias


@triton.jit
def from_flags(flags: tl.tensor) -> tl.tuple:
    """adjust, ignore_na and bias."""
    return (flags & 1) != 0, (flags & 2) != 0, (flags & 4) != 0


@triton.jit
def rates(alpha: tl.tensor, valid: tl.tensor, flags: tl.tensor, TILE: tl.constexpr) -> tl.tuple:
    """For one step: the old weight's decay; the factor it is kept with, and 1 - that; and the new weight."""
    alpha = tl.where(_in_range(alpha), alpha, 0.5)
    decay, alpha = (1 - alpha).to(TILE.acc), alpha.to(TILE.acc)
    adjust, ignore_na, _ = from_flags(flags)
    kept = tl.where(valid, tl.where(adjust, decay, 0.0), tl.where(ignore_na, 1.0, decay))
    lost = tl.where(valid, tl.where(adjust, alpha, 1.0), tl.where(ignore_na, 0.0, alpha))
    return [decay, kept, lost, tl.where(adjust, 1.0, alpha)]


@triton.jit
def _in_range(alpha: tl.tensor) -> tl.tensor:
    return (alpha > 0) & (alpha <= 1)


@triton.jit
def shares(weight: tl.tensor, rate: tl.tuple, valid: tl.tensor) -> tl.tuple:
    """p and q, given the total weight before this step."""
    old = weight * rate[0]
    inverse = 1 / (old + rate[3])
    return [tl.where(valid, old * inverse, 1.0), tl.where(valid, tl.where(old > 0, rate[3] * inverse, 1.0), 0.0)]


@triton.jit
def _observe(inputs: tl.tuple, carry: tl.tuple, options: tl.tuple, SELF: tl.constexpr, TILE: tl.constexpr) -> tl.tuple:
    """For each step: validity, the rates, and the count of values, which an alpha out of range turns to NaN."""
    alpha = inputs[0]
    valid = [is_finite(inputs[1][k]) & is_finite(inputs[SELF.details.series][k]) for k in TILE.steps]
    ones = [valid[k].to(TILE.acc) + nan_unless(_in_range(alpha[k]), 0.0) for k in TILE.steps]
    _, count, carry = advance(None, None, ones, carry, SELF, TILE)
    return valid, [rates(alpha[k], valid[k], options[0], TILE) for k in TILE.steps], count, carry


@triton.jit
def _weigh(
    valid: tl.tuple, rate: tl.tuple, b: tl.tuple, carry: tl.tuple, SELF: tl.constexpr, TILE: tl.constexpr
) -> tl.tuple:
    """The decayed sum of b over the valid steps."""
    b = [tl.where(valid[k], b[k], 0.0).to(TILE.acc) for k in TILE.steps]
    return advance([each[1] for each in rate], [each[2] for each in rate], b, carry, SELF, TILE)


@triton.jit
def weight_links(
    inputs: tl.tuple, carries: tl.tuple, options: tl.tuple, SELF: tl.constexpr, TILE: tl.constexpr
) -> tl.tuple:
    """The first two links: validity, count, the weight before each step, p, q, and the carries."""
    valid, rate, count, counted = _observe(inputs, carries[0], options, SELF, TILE)
    weight, _, weighed = _weigh(valid, rate, [1.0 for _ in TILE.steps], carries[1], SELF, TILE)
    both = [shares(weight[k], rate[k], valid[k]) for k in TILE.steps]
    return valid, count, weight, [each[0] for each in both], [each[1] for each in both], [counted, weighed]


@triton.jit
def changes_of(x: tl.tuple, valid: tl.tuple, carry: tl.tuple, SELF: tl.constexpr, TILE: tl.constexpr) -> tl.tuple:
    """The link that holds the last valid value: how far each step moves it, and the carry."""
    taken = [each.to(TILE.acc) for each in valid]
    kept = [tl.where(valid[k], x[k], 0.0) for k in TILE.steps]
    last, _, carry = advance([1 - each for each in taken], taken, kept, carry, SELF, TILE)
    return [tl.where(valid[k], x[k] - last[k], 0.0) for k in TILE.steps], carry


@triton.jit
def _surprises(
    inputs: tl.tuple,
    valid: tl.tuple,
    p: tl.tuple,
    q: tl.tuple,
    carries: tl.tuple,
    SELF: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tuple:
    """Each series' dx, and the carries of the links that give it: the last values, and how far above the mean."""
    SERIES: tl.constexpr = SELF.details.series
    surprises, held, offsets = [], [], []
    for i in tl.static_range(SERIES):
        change, last = changes_of(inputs[1 + i], valid, carries[i], SELF, TILE)
        above, _, offset = advance(p, q, [p[k] * change[k] for k in TILE.steps], carries[SERIES + i], SELF, TILE)
        surprises = surprises + [[change[k] + above[k] for k in TILE.steps]]
        held, offsets = held + [last], offsets + [offset]
    return surprises, held + offsets


@triton.jit
def _moment_links(
    inputs: tl.tuple,
    valid: tl.tuple,
    p: tl.tuple,
    q: tl.tuple,
    carries: tl.tuple,
    SELF: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tuple:
    """The remaining links: each series' dx, each co-moment and P (both as [before, after]), and the carries."""
    surprises, new = _surprises(inputs, valid, p, q, carries, SELF, TILE)
    moments = []
    for index in tl.static_range(len(SELF.details.products)):
        dx, dy = surprises[SELF.details.products[index][0]], surprises[SELF.details.products[index][1]]
        link = advance(p, q, [p[k] * q[k] * dx[k] * dy[k] for k in TILE.steps], carries[len(new)], SELF, TILE)
        moments, new = moments + [link[:2]], new + [link[2]]
    squares, rest = [each * each for each in p], [q[k] * (1 + p[k]) for k in TILE.steps]
    link = advance(squares, rest, [2 * p[k] * q[k] for k in TILE.steps], carries[len(new)], SELF, TILE)
    return surprises, moments, link[:2], new + [link[2]]


@triton.jit
def _answer(value: tl.tensor, count: tl.tensor, options: tl.tuple) -> tl.tensor:
    return tl.where(count < options[1], options[3], nan_unless(count == count, value))


@triton.jit
def _status(valid: tl.tensor, count: tl.tensor, options: tl.tuple) -> tl.tensor:
    """Bit 0: the input is valid. Bit 1: the output is present."""
    return valid.to(tl.int32) + 2 * (count >= options[1]).to(tl.int32)


# Each statistic has two bodies. One gives its result. The other, the first pass of its gradient, writes down
# what `ewm_gradients` needs. Their inputs are alpha and the series; the second may also get the cotangent.


@triton.jit
def total(
    inputs: tl.tuple, where: tl.tuple, carries: tl.tuple, options: tl.tuple, SELF: tl.constexpr, TILE: tl.constexpr
) -> tl.tuple:
    valid, rate, count, counted = _observe(inputs, carries[0], options, SELF, TILE)
    _, sums, summed = _weigh(valid, rate, inputs[1], carries[1], SELF, TILE)
    return [[_answer(sums[k], count[k], options) for k in TILE.steps]], [counted, summed]


@triton.jit
def total_trace(
    inputs: tl.tuple, where: tl.tuple, carries: tl.tuple, options: tl.tuple, SELF: tl.constexpr, TILE: tl.constexpr
) -> tl.tuple:
    """Status, and the sum before each step."""
    valid, rate, count, counted = _observe(inputs, carries[0], options, SELF, TILE)
    sums, _, summed = _weigh(valid, rate, inputs[1], carries[1], SELF, TILE)
    return [[_status(valid[k], count[k], options) for k in TILE.steps], sums], [counted, summed]


@triton.jit
def mean(
    inputs: tl.tuple, where: tl.tuple, carries: tl.tuple, options: tl.tuple, SELF: tl.constexpr, TILE: tl.constexpr
) -> tl.tuple:
    valid, count, _, p, q, new = weight_links(inputs, carries, options, SELF, TILE)
    _before, means, carry = advance(
        p, q, [tl.where(valid[k], q[k] * inputs[1][k], 0.0) for k in TILE.steps], carries[2], SELF, TILE
    )
    return [[_answer(means[k], count[k], options) for k in TILE.steps]], new + [carry]


@triton.jit
def mean_trace(
    inputs: tl.tuple, where: tl.tuple, carries: tl.tuple, options: tl.tuple, SELF: tl.constexpr, TILE: tl.constexpr
) -> tl.tuple:
    """Status and the weight before each step; to learn alpha, dx as well."""
    valid, count, weight, p, q, new = weight_links(inputs, carries, options, SELF, TILE)
    planes = [[_status(valid[k], count[k], options) for k in TILE.steps], weight]
    if SELF.details.learns:
        surprises, two = _surprises(inputs, valid, p, q, carries[2:], SELF, TILE)
        planes, new = planes + surprises, new + two
    return planes, new


@triton.jit
def _arguments(
    moments: tl.tuple, pairs: tl.tensor, deviation: tl.tensor, valid: tl.tensor, options: tl.tuple
) -> tl.tuple:
    """What a statistic's value and slopes take, and what the co-moments were divided by."""
    _, _, bias = from_flags(options[0])
    divisor = tl.where(bias, 1.0, nan_unless(pairs > 0, pairs))
    return [[moment / divisor for moment in moments], nan_unless(valid, deviation), options[2]], divisor


@triton.jit
def of_moments(
    inputs: tl.tuple, where: tl.tuple, carries: tl.tuple, options: tl.tuple, SELF: tl.constexpr, TILE: tl.constexpr
) -> tl.tuple:
    valid, count, _, p, q, first = weight_links(inputs, carries, options, SELF, TILE)
    surprises, moments, pairs, new = _moment_links(inputs, valid, p, q, carries[2:], SELF, TILE)
    results = []
    for k in tl.static_range(len(TILE.steps)):
        now = [moment[1][k] for moment in moments]
        arguments, _ = _arguments(now, 1.0 if len(now) > 1 else pairs[1][k], p[k] * surprises[0][k], valid[k], options)
        results = results + [_answer(SELF.details.value(*arguments), count[k], options)]
    return [results], first + new


@triton.jit
def _cotangents(
    grad: tl.tensor, arguments: tl.tuple, divisor: tl.tensor, present: tl.tensor, options: tl.tuple, SELF: tl.constexpr
) -> tl.tuple:
    """Those of the co-moments and perhaps the deviation, and then that of P."""
    COUNT: tl.constexpr = len(arguments[0])
    slopes = SELF.details.slopes(*arguments)
    by_pairs = tl.zeros_like(grad)
    for index in tl.static_range(COUNT):
        by_pairs -= slopes[index] * arguments[0][index] / divisor
    slopes = [slope / divisor for slope in slopes[:COUNT]] + slopes[COUNT:]
    _, _, bias = from_flags(options[0])
    slopes = slopes + [tl.where(bias, 0.0, by_pairs)]
    defined = present & is_finite(SELF.details.value(*arguments))
    return [tl.where(defined & is_summable(slope), grad * slope, 0.0) for slope in slopes]


@triton.jit
def moments_trace(
    inputs: tl.tuple, where: tl.tuple, carries: tl.tuple, options: tl.tuple, SELF: tl.constexpr, TILE: tl.constexpr
) -> tl.tuple:
    """Status, weight, each dx and `_cotangents`; to learn alpha, also the co-moments and P before each step."""
    valid, count, weight, p, q, first = weight_links(inputs, carries, options, SELF, TILE)
    surprises, moments, pairs, new = _moment_links(inputs, valid, p, q, carries[2:], SELF, TILE)
    cotangents = []
    for k in tl.static_range(len(TILE.steps)):
        now = [moment[1][k] for moment in moments]
        arguments, divisor = _arguments(
            now, 1.0 if len(now) > 1 else pairs[1][k], p[k] * surprises[0][k], valid[k], options
        )
        grad = inputs[1 + SELF.details.series][k]
        cotangents = cotangents + [_cotangents(grad, arguments, divisor, count[k] >= options[1], options, SELF)]
    planes = [[_status(valid[k], count[k], options) for k in TILE.steps], weight] + surprises
    for index in tl.static_range(len(cotangents[0])):
        planes = planes + [[each[index] for each in cotangents]]
    return planes + [moment[0] for moment in moments] + [pairs[0]], first + new


@triton.jit
def first_moment(moments: tl.tuple, deviation: tl.tensor, eps: tl.tensor) -> tl.tensor:
    return moments[0]


@triton.jit
def first_moment_slopes(moments: tl.tuple, deviation: tl.tensor, eps: tl.tensor) -> tl.tuple:
    return [tl.zeros_like(deviation) + 1]


@triton.jit
def std(moments: tl.tuple, deviation: tl.tensor, eps: tl.tensor) -> tl.tensor:
    return tl.sqrt(moments[0])


@triton.jit
def std_slopes(moments: tl.tuple, deviation: tl.tensor, eps: tl.tensor) -> tl.tuple:
    return [0.5 * tl.rsqrt(moments[0])]


@triton.jit
def corr(moments: tl.tuple, deviation: tl.tensor, eps: tl.tensor) -> tl.tensor:
    return correlation(*moments)


@triton.jit
def corr_slopes(moments: tl.tuple, deviation: tl.tensor, eps: tl.tensor) -> tl.tuple:
    slopes = correlation_slopes(*moments)
    return zero_unless(is_summable(tl.abs(slopes[0]) + tl.abs(slopes[1]) + slopes[2]), slopes)


@triton.jit
def zscore(moments: tl.tuple, deviation: tl.tensor, eps: tl.tensor) -> tl.tensor:
    scale = tl.sqrt(moments[0]) + eps
    return nan_unless(is_spread(scale), deviation / scale)


@triton.jit
def zscore_slopes(moments: tl.tuple, deviation: tl.tensor, eps: tl.tensor) -> tl.tuple:
    by_deviation = 1 / (tl.sqrt(moments[0]) + eps)
    return [-0.5 * (deviation * by_deviation) * by_deviation * tl.rsqrt(moments[0]), by_deviation]

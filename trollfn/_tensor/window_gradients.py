"""The gradients of the rolling and expanding statistics, derived by hand.

An output's gradient by any value of its window is one polynomial in that value. An input's gradient is the sum
of the polynomials of the windows that hold it: a window statistic running the other way. Each polynomial has an
anchor, and a sum keeps the anchor of its steepest term, which would lose most by being moved.

Each function takes the cotangent with zeros where an output is absent or undefined.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from trollfn._tensor import window_values as values
from trollfn._tensor.basics import correlation_slopes, is_finite, is_summable, shifted
from trollfn._tensor.moments import Moments
from trollfn._tensor.sample import Sample
from trollfn._tensor.scans import Combine, Leaves
from trollfn._tensor.window_values import Parameters


def _over_holders(combine: Combine, leaves: Leaves, sample: Sample) -> Leaves:
    return sample.extent.holders().reduce(combine, leaves)


def _times(grad: Tensor, slopes: Sequence[Tensor | float]) -> list[Tensor]:
    """grad * slope for each, and 0 where any of the slopes is out of range."""
    tensors = [slope.abs() for slope in slopes if isinstance(slope, Tensor)]
    usable = is_summable(sum(tensors, torch.zeros_like(grad)), grad.dtype)
    return [(grad * slope).where(usable, 0) for slope in slopes]


def total(sample: Sample, grad: Tensor, _: Parameters) -> Leaves:
    return _over_holders("sum", [grad], sample)


def mean(sample: Sample, grad: Tensor, parameters: Parameters) -> Leaves:
    return total(sample, grad / sample.count.clamp(min=1), parameters)


def prod(sample: Sample, grad: Tensor, _: Parameters) -> Leaves:
    is_zero = sample.valid & (sample.x == 0)
    zeros = sample.extent.tally(is_zero)
    others = values.product_of(sample, sample.x.where(sample.valid & ~is_zero, 1))
    (share,) = _times(grad, [others])
    scaled, lone = _over_holders("sum", [share.where(zeros == 0, 0), share.where(zeros == 1, 0)], sample)
    gradient = lone.where(is_zero, scaled / sample.x)
    return [gradient.where(is_finite(gradient), 0)]


def _taylor_shift(coefficients: Leaves, shift: Tensor) -> list[Tensor]:
    """The coefficients of u -> polynomial(u + shift), lowest first."""
    moved = list(coefficients)
    for lowest in range(len(moved) - 1):
        for power in reversed(range(lowest, len(moved) - 1)):
            moved[power] = moved[power] + shift * moved[power + 1]
    return moved


def _add_polynomials(a: Leaves, b: Leaves) -> Leaves:
    """Each is [steepness, anchor, coefficients...]."""
    anchor = a[1].where(a[0] >= b[0], b[1])
    terms = zip(_taylor_shift(a[2:], anchor - a[1]), _taylor_shift(b[2:], anchor - b[1]), strict=True)
    return [torch.maximum(a[0], b[0]), anchor, *(left + right for left, right in terms)]


def _polynomials_at(sample: Sample, at: Tensor, anchor: Tensor, coefficients: Leaves) -> Tensor:
    steepness = coefficients[-1].abs()
    _, anchor, *summed = _over_holders(_add_polynomials, [steepness, anchor, *coefficients], sample)
    return _taylor_shift(summed, at - anchor)[0]


def decay_linear(sample: Sample, grad: Tensor, _: Parameters) -> Leaves:
    (rise,) = _times(grad, [1 / values.ramp_sums(sample)[0]])
    line = [rise * (sample.windows.before + 1), rise]
    return [_polynomials_at(sample, sample.position, sample.position.expand_as(grad), line)]


def _through_moments(sample: Sample, moments: Moments, by_mean: Tensor, by_moments: Leaves) -> Tensor:
    """From the derivatives by the mean, m2, m3, ... The derivative of m_k is k * (deviation^(k-1) - m_(k-1) / n)."""
    coefficients = [order * slope for order, slope in enumerate(by_moments, 2)]
    lower = sum(
        slope * moment.nan_to_num(0)
        for slope, moment in zip(coefficients[1:], moments[3:], strict=False)
        if moment is not None
    )
    level = (by_mean - lower) / moments.count.clamp(min=1)
    return _polynomials_at(sample, sample.x, moments.mean, _taylor_shift([level, *coefficients], -moments.residual))


def _through_variance(
    sample: Sample, grad: Tensor, parameters: Parameters, by_variance: Tensor | float, by_mean: Tensor | None = None
) -> Tensor:
    by_m2 = _times(grad, [by_variance / (sample.spread.count - parameters.ddof)])
    return _through_moments(sample, sample.spread, torch.zeros_like(grad) if by_mean is None else by_mean, by_m2)


def var(sample: Sample, grad: Tensor, parameters: Parameters) -> Leaves:
    return [_through_variance(sample, grad, parameters, 1.0)]


def std(sample: Sample, grad: Tensor, parameters: Parameters) -> Leaves:
    return [_through_variance(sample, grad, parameters, 0.5 / values.std(sample, parameters)[0])]


def sem(sample: Sample, grad: Tensor, parameters: Parameters) -> Leaves:
    return std(sample, grad * sample.spread.count.clamp(min=1).rsqrt(), parameters)


def zscore(sample: Sample, grad: Tensor, parameters: Parameters) -> Leaves:
    deviation = values.std(sample, parameters)[0]
    by_value = 1 / (deviation + parameters.eps)
    (direct,) = _times(grad, [by_value])
    by_variance = -0.5 * values.zscore(sample, parameters)[0] * by_value / deviation
    return [direct + _through_variance(sample, grad, parameters, by_variance, -direct)]


def skew(sample: Sample, grad: Tensor, _: Parameters) -> Leaves:
    moments = sample.moments(3)
    cubes, n, m2, _defined = values.standardised(moments, 3)
    factor = values.skew_factor(n) / m2
    by_moments = _times(grad, [-1.5 * cubes * factor, (n / m2).sqrt() * factor])
    return [_through_moments(sample, moments, torch.zeros_like(grad), by_moments)]


def kurt(sample: Sample, grad: Tensor, _: Parameters) -> Leaves:
    moments = sample.moments(4)
    fourths, n, m2, _defined = values.standardised(moments, 4)
    factor = values.kurt_factor(n) * (n + 1) / m2
    by_moments = _times(grad, [-2 * fourths * factor, 0.0, n / m2 * factor])
    return [_through_moments(sample, moments, torch.zeros_like(grad), by_moments)]


def _plane_at(plane: Leaves, x: Tensor, y: Tensor) -> list[Tensor]:
    """A plane is both anchors, the gradients by x and by y there, and their slopes xx, yy and xy."""
    dx, dy = x - plane[0], y - plane[1]
    return [plane[2] + plane[4] * dx + plane[6] * dy, plane[3] + plane[5] * dy + plane[6] * dx]


def _add_planes(a: Leaves, b: Leaves) -> Leaves:
    x, y = (a[side].where(a[4 + side].abs() + a[6].abs() >= b[4 + side].abs() + b[6].abs(), b[side]) for side in (0, 1))
    terms = zip([*_plane_at(a, x, y), *a[4:]], [*_plane_at(b, x, y), *b[4:]], strict=True)
    return [x, y, *(left + right for left, right in terms)]


def _through_pairs(
    sample: Sample, grad: Tensor, by_means: Sequence[Tensor | float], by_moments: Sequence[Tensor | float]
) -> list[Tensor]:
    pairs = sample.pairs
    by_x, by_y, xx, yy, xy = _times(grad, [*by_means, *by_moments])
    n = pairs.count.clamp(min=1)
    zero = torch.zeros_like(grad)
    slopes = [2 * xx, 2 * yy, xy]
    levels = _plane_at([pairs.residual_x, pairs.residual_y, by_x / n, by_y / n, *slopes], zero, zero)
    summed = _over_holders(_add_planes, [pairs.mean_x, pairs.mean_y, *levels, *slopes], sample)
    return _plane_at(summed, sample.x, sample.y)


def cov(sample: Sample, grad: Tensor, parameters: Parameters) -> Leaves:
    return _through_pairs(sample, grad, [0, 0], [0, 0, 1 / (sample.pairs.count - parameters.ddof)])


def corr(sample: Sample, grad: Tensor, _: Parameters) -> Leaves:
    return _through_pairs(sample, grad, [0, 0], correlation_slopes(sample.pairs.xx, sample.pairs.yy, sample.pairs.xy))


def r2(sample: Sample, grad: Tensor, parameters: Parameters) -> Leaves:
    return corr(sample, 2 * grad * values.corr(sample, parameters)[0].nan_to_num(0), parameters)


def _through_fit(sample: Sample, grad: Tensor, by_mean: float, by_slope: Tensor | float) -> list[Tensor]:
    """For an output that is by_mean * (mean x - slope * mean y) + by_slope * slope, to first order."""
    beta = sample.pairs.xy / sample.pairs.yy
    by_cross = by_slope / sample.pairs.yy
    return _through_pairs(sample, grad, [by_mean, -by_mean * beta], [0, -beta * by_cross, by_cross])


def slope(sample: Sample, grad: Tensor, _: Parameters) -> Leaves:
    return _through_fit(sample, grad, 0, 1)


def intercept(sample: Sample, grad: Tensor, _: Parameters) -> Leaves:
    return _through_fit(sample, grad, 1, values.reach(sample, own=False))


def residual(sample: Sample, grad: Tensor, parameters: Parameters) -> Leaves:
    by_x, by_y = _through_fit(sample, grad, -1, -values.reach(sample, own=True))
    return [by_x + grad, by_y - _times(grad, [values.slope(sample, parameters)[0]])[0]]


def mad(sample: Sample, grad: Tensor, parameters: Parameters) -> Leaves:
    share = grad / sample.count.clamp(min=1)
    direct, by_mean = torch.zeros_like(grad), torch.zeros_like(grad)
    for back, deviation in values.deviations(sample):
        signed = share * deviation.sign()
        direct += shifted(signed, -back)
        by_mean -= signed
    return [direct + mean(sample, by_mean, parameters)[0]]


def selection(contest: values.Contest, sample: Sample, grad: Tensor, _: Parameters) -> Leaves:
    return [torch.zeros_like(grad).scatter_add_(-1, contest.winner(sample).clamp(max=grad.shape[-1] - 1), grad)]

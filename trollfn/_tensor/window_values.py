"""The formulas of the rolling and expanding statistics. Autograd gets every derivative of these right.

Each gives its value, and where that is defined (None for everywhere).
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from trollfn._tensor.basics import (
    INF,
    NAN,
    as_number,
    correlation,
    is_finite,
    over_spread,
    ratio,
    root,
    shifted,
    taken,
    where_defined,
)
from trollfn._tensor.moments import Moments
from trollfn._tensor.sample import Sample
from trollfn._tensor.scans import Leaves

Value = tuple[Tensor, Tensor | None]
_NOWHERE = 2**62  # after every position


class Parameters(NamedTuple):
    ddof: int
    eps: float


def count(sample: Sample, _: Parameters) -> Value:
    return sample.count.to(sample.raw[0].dtype), None


def total(sample: Sample, _: Parameters) -> Value:
    value = sample.reduce("sum", [sample.x])[0]
    return value, value == value if sample.windows.propagate else None


def mean(sample: Sample, parameters: Parameters) -> Value:
    value, defined = total(sample, parameters)
    return value / sample.count.clamp(min=1), where_defined(sample.count > 0, defined)


def product_of(sample: Sample, factors: Tensor) -> Tensor:
    return sample.reduce(lambda a, b: [a[0] * b[0]], [factors], [1])[0]


def prod(sample: Sample, _: Parameters) -> Value:
    value = product_of(sample, sample.x.where(sample.valid, 1))
    if sample.windows.propagate:
        return value, value == value
    return value.where(value == value, 0), None  # Of finite values, NaN is a zero times an overflow.


def ramp_sums(sample: Sample) -> tuple[Tensor, Tensor]:
    """Σ weight and Σ weight x, where a window's oldest position weighs 1."""
    zero = torch.zeros_like(sample.x)
    leaves = [as_number(sample.valid, zero.dtype), sample.position.expand_as(zero), sample.x, zero, zero]
    n, oldest, sums, rises, risen = sample.reduce(_merge_ramps, leaves)
    least = (oldest - sample.position + (sample.windows.before + 1)).to(n.dtype)
    return least * n + rises, (least * sums + risen).where(is_finite(sums), sums)


def _merge_ramps(a: Leaves, b: Leaves) -> Leaves:
    """Count, the oldest position p, Σ x, Σ (i - p) and Σ (i - p) x. No weight is negative, so nothing cancels."""
    oldest = b[1].where((b[0] > 0) & ((a[0] == 0) | (b[1] < a[1])), a[1])
    rise_a, rise_b = a[1] - oldest, b[1] - oldest
    rises = a[3] + b[3] + rise_a * a[0] + rise_b * b[0]
    return [a[0] + b[0], oldest, a[2] + b[2], rises, a[4] + b[4] + rise_a * a[2] + rise_b * b[2]]


def decay_linear(sample: Sample, _: Parameters) -> Value:
    weight, weighted = ramp_sums(sample)
    value, defined = ratio(weighted, weight)
    return value, defined & (value == value)


def var(sample: Sample, parameters: Parameters) -> Value:
    return ratio(sample.spread.m2, sample.spread.count - parameters.ddof)


def std(sample: Sample, parameters: Parameters) -> Value:
    value, defined = var(sample, parameters)
    return root(value), defined


def std_only(sample: Sample, parameters: Parameters) -> Value:
    """Without the masks that keep derivatives finite."""
    degrees = sample.spread.count - parameters.ddof
    return (sample.spread.m2 / degrees).sqrt(), degrees > 0


def sem(sample: Sample, parameters: Parameters) -> Value:
    value, defined = std(sample, parameters)
    return value * sample.spread.count.clamp(min=1).rsqrt(), defined


def zscore(sample: Sample, parameters: Parameters) -> Value:
    deviation = (sample.x - sample.spread.mean) - sample.spread.residual
    value, defined = over_spread(deviation, std(sample, parameters)[0] + parameters.eps)
    return value, defined & sample.valid & (sample.spread.count > parameters.ddof)


def standardised(moments: Moments, order: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The mean of z^order; with a count and an m2 that are safe to divide by, and where they are the real ones."""
    defined = (moments.m2 > 0) & (moments.count >= order)
    n, m2 = moments.count.where(defined, order), moments.m2.where(defined, 1)
    top = moments[order + 1]
    assert top is not None
    return top / m2 * (n / m2) ** (order / 2 - 1), n, m2, defined


def skew_factor(n: Tensor) -> Tensor:
    return (n * (n - 1)).sqrt() / (n - 2)


def kurt_factor(n: Tensor) -> Tensor:
    return (n - 1) / ((n - 2) * (n - 3))


def skew(sample: Sample, _: Parameters) -> Value:
    cubes, n, _m2, defined = standardised(sample.moments(3), 3)
    return skew_factor(n) * cubes, defined


def kurt(sample: Sample, _: Parameters) -> Value:
    fourths, n, _m2, defined = standardised(sample.moments(4), 4)
    return kurt_factor(n) * ((n + 1) * fourths - 3 * (n - 1)), defined


def cov(sample: Sample, parameters: Parameters) -> Value:
    return ratio(sample.pairs.xy, sample.pairs.count - parameters.ddof)


def corr(sample: Sample, _: Parameters) -> Value:
    return correlation(sample.pairs.xx, sample.pairs.yy, sample.pairs.xy)


def r2(sample: Sample, parameters: Parameters) -> Value:
    value, defined = corr(sample, parameters)
    return value * value, defined


def slope(sample: Sample, _: Parameters) -> Value:
    """Of x on y."""
    return over_spread(sample.pairs.xy, sample.pairs.yy)


def reach(sample: Sample, own: bool) -> Tensor:
    """How far from the regressor's mean the line is evaluated: at this position's own value, or else at 0."""
    at = sample.y if own or len(sample.raw) == 1 else 0
    return (at - sample.pairs.mean_y) - sample.pairs.residual_y


def intercept(sample: Sample, parameters: Parameters) -> Value:
    beta, defined = slope(sample, parameters)
    return sample.pairs.mean_x + (sample.pairs.residual_x + beta * reach(sample, own=False)), defined


def residual(sample: Sample, _: Parameters) -> Value:
    beta, defined = over_spread(sample.pairs.xy, sample.pairs.yy)
    deviation = (sample.x - sample.pairs.mean_x) - sample.pairs.residual_x
    return deviation - beta * reach(sample, own=True), defined & sample.valid


def offsets(sample: Sample) -> range:
    """Each distance back that a window reaches and the series has."""
    length = len(sample.position)
    return range(-min(sample.extent.after, length - 1), min(sample.extent.before, length - 1) + 1)


def deviations(sample: Sample) -> Iterator[tuple[int, Tensor]]:
    """For each distance back: how far the value there lies above its window's mean, or 0 if it is missing.

    The mean is one plain sum about a value of the window, so that whole numbers on the mean give exactly 0.
    """
    anchor = Contest(0, newest=False).value(sample, Parameters(0, 0.0))[0].detach()

    def about(back: int, offset: Tensor | float) -> Tensor:
        return ((shifted(sample.x, back) - anchor) - offset).where(sample.extent.lagged(sample.valid, back), 0)

    offset = sum(about(back, 0) for back in offsets(sample)) / sample.count.clamp(min=1)
    return ((back, about(back, offset)) for back in offsets(sample))


def mad(sample: Sample, _: Parameters) -> Value:
    distances = sum((deviation.abs() for _, deviation in deviations(sample)), torch.zeros_like(sample.x))
    return ratio(distances, sample.count)


def nunique(sample: Sample, _: Parameters) -> Value:
    """A value counts in the windows that hold it but not the equal value before it, and those are a range."""
    values, position = sample.raw[0].detach().sort(stable=True)
    repeats = values == shifted(values, 1, NAN)
    first, stop = (taken(end, position) for end in sample.extent.holders().bounds(sample.position))
    first = torch.maximum(first, shifted(stop, 1) * repeats)
    counts = (sample.valid.gather(-1, position) & (first < stop)).long()
    changes = torch.nn.functional.pad(torch.zeros_like(counts), (0, 1))
    changes = changes.scatter_add(-1, first, counts).scatter_add(-1, stop, -counts)
    return changes.cumsum(-1)[..., :-1].to(values.dtype), None


class Contest(NamedTuple):
    """A selection: the greatest `sign * x` wins, and then the oldest or the newest."""

    sign: int
    newest: bool

    def winner(self, sample: Sample) -> Tensor:
        """The selected position, or one past the end where there is none."""
        x = sample.x.detach()
        key = (x * self.sign if self.sign else torch.zeros_like(x)).where(sample.valid, -INF)
        order = (-sample.position if self.newest else sample.position).where(sample.valid, _NOWHERE)
        return sample.reduce(_challenge, [key, order], [-INF, _NOWHERE])[1].abs()

    def value(self, sample: Sample, _: Parameters) -> Value:
        return sample.at(self.winner(sample)), sample.count > 0

    def steps_back(self, sample: Sample, _: Parameters) -> Value:
        return (sample.position - self.winner(sample)).to(sample.x.dtype), sample.count > 0

    def value_only(self, sample: Sample, _: Parameters) -> Value:
        """An extreme without its position: faster, but autograd would credit the wrong one of a tie."""
        nothing = -self.sign * INF
        keys = [sample.raw[0].where(sample.valid, nothing)]
        return sample.reduce("max" if self.sign > 0 else "min", keys, [nothing])[0], sample.count > 0


def _challenge(a: Leaves, b: Leaves) -> Leaves:
    wins = (b[0] > a[0]) | ((b[0] == a[0]) & (b[1] < a[1]))
    return [torch.maximum(a[0], b[0]), b[1].where(wins, a[1])]

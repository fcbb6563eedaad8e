"""Central moments that merge without loss at any level: Chan's and Pébay's formulas."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from trollfn._tensor.basics import as_number, shifted
from trollfn._tensor.scans import Leaves, running_sum

Reduce = Callable[..., Leaves]  # as `extents.Sliding.reduce`


class Moments(NamedTuple):
    """The moments of a set of values, for each element of a tensor.

    The set's mean is `mean + residual`: keeping it in two parts is what makes a merge as accurate at
    level 1e6 as at 0. `m2`, `m3` and `m4` are sums of powers of the deviations from it, so the sample
    variance is `m2 / (count - 1)`. An empty set has count 0, and any finite mean.
    """

    count: Tensor  # type: ignore[assignment]
    mean: Tensor
    residual: Tensor
    m2: Tensor
    m3: Tensor | None = None
    m4: Tensor | None = None

    @classmethod
    def of(cls, x: Tensor, order: int = 2) -> "Moments":
        """Each element of `x` as a set of its own, up to `order` 2, 3 or 4. NaN and ±inf give empty sets."""
        if not isinstance(x, Tensor) or not x.is_floating_point():
            raise TypeError(f"Moments.of: x must be a floating-point tensor, got {getattr(x, 'dtype', type(x))}")
        if order not in (2, 3, 4):
            raise ValueError(f"Moments.of: order must be 2, 3 or 4, got {order!r}")
        x = x.to(torch.promote_types(x.dtype, torch.float32))
        valid, zero = x.isfinite(), torch.zeros_like(x)
        return cls(as_number(valid, x.dtype), x.where(valid, 0), *[zero] * order)


class _Weights:
    """Two sets' shares of their union, `a` and `b`, and count_a * count_b / count."""

    def __init__(self, count_a: Tensor, count_b: Tensor, count: Tensor) -> None:
        self._count_a = count_a
        self._divisor = count.clamp(min=torch.finfo(count.dtype).tiny)
        self.b = count_b / self._divisor
        self.pairs = count_a * self.b

    @property
    def a(self) -> Tensor:
        return self._count_a / self._divisor  # Not stored, since a running variance never asks for it.


def _gain(order: int, delta: Tensor, weights: _Weights, a: Sequence[Tensor], b: Sequence[Tensor | float]) -> Tensor:
    """What a union's moment has beyond its parts', from the gap between their means and their lower moments."""
    second = weights.pairs * delta * delta
    if order == 2:
        return second
    if order == 3:
        return delta * (second * (weights.a - weights.b) + 3 * (weights.a * b[0] - weights.b * a[0]))
    squares = second * (1 - 3 * weights.a * weights.b) + 6 * (weights.a**2 * b[0] + weights.b**2 * a[0])
    return delta * (delta * squares + 4 * (weights.a * b[1] - weights.b * a[1]))


def _merge_means(a: Leaves, b: Leaves, weights: _Weights) -> tuple[list[Tensor], Tensor]:
    """The union's [mean, residual], and how far b's mean lies above a's. The large parts are subtracted first."""
    mean = torch.lerp(a[0] + a[1], b[0] + b[1], weights.b)
    from_a, from_b = (a[0] - mean) + a[1], (b[0] - mean) + b[1]
    return [mean, torch.addcmul(from_a * weights.a, from_b, weights.b)], from_b - from_a


def merge(a: Leaves, b: Leaves) -> list[Tensor]:
    """Of two `Moments` as lists."""
    count = a[0] + b[0]
    weights = _Weights(a[0], b[0], count)
    means, delta = _merge_means(a[1:3], b[1:3], weights)
    return [count, *means, *(a[k] + b[k] + _gain(k - 1, delta, weights, a[3:], b[3:]) for k in range(3, len(a)))]


def _merge_pairs(a: Leaves, b: Leaves) -> list[Tensor]:
    count = a[0] + b[0]
    weights = _Weights(a[0], b[0], count)
    means_x, dx = _merge_means(a[1:3], b[1:3], weights)
    means_y, dy = _merge_means(a[3:5], b[3:5], weights)
    products = zip(a[5:], b[5:], (dx, dy, dx), (dx, dy, dy), strict=True)
    return [count, *means_x, *means_y, *(left + right + weights.pairs * u * v for left, right, u, v in products)]


def _running_mean(x: Tensor, taken: Tensor, count: Tensor) -> tuple[list[Tensor], Tensor]:
    """Each prefix's [mean, residual] about the first valid value, and each value's distance from the mean before it."""
    first = torch.searchsorted(count.contiguous(), count.new_ones(*count.shape[:-1], 1))
    anchor = x.gather(-1, first.clamp(max=x.shape[-1] - 1))
    deviation = (x - anchor) * taken
    residual = running_sum(deviation) / count.clamp(min=1)
    return [anchor.expand_as(x), residual], deviation - shifted(residual, 1)


def _running(leaves: Leaves, order: int) -> list[Tensor]:
    """The moments of every prefix. One value's gain needs only lower moments, so each order is one running sum."""
    taken, x = leaves
    count = running_sum(taken)
    means, delta = _running_mean(x, taken, count)
    weights = _Weights(count - taken, taken, count)
    moments: list[Tensor] = []
    for power in range(2, order + 1):
        before = [shifted(moment, 1) for moment in moments]
        moments.append(running_sum(_gain(power, delta, weights, before, (0.0, 0.0))))
    return [count, *means, *moments]


def _running_pairs(leaves: Leaves) -> list[Tensor]:
    taken, x, y = leaves
    count = running_sum(taken)
    (means_x, dx), (means_y, dy) = _running_mean(x, taken, count), _running_mean(y, taken, count)
    pairs = _Weights(count - taken, taken, count).pairs
    return [count, *means_x, *means_y, *(running_sum(pairs * u * v) for u, v in ((dx, dx), (dy, dy), (dx, dy)))]


def of_windows(x: Tensor, valid: Tensor, reduce: Reduce, order: int) -> Moments:
    """`x` is finite everywhere."""
    return Moments(*reduce(merge, [as_number(valid, x.dtype), x], running=lambda each: _running(each, order)))


class CoMoments(NamedTuple):
    """The moments of pairs (x, y), with each mean in two parts as in `Moments`."""

    count: Tensor  # type: ignore[assignment]
    mean_x: Tensor
    residual_x: Tensor
    mean_y: Tensor
    residual_y: Tensor
    xx: Tensor
    yy: Tensor
    xy: Tensor


def of_window_pairs(x: Tensor, y: Tensor, valid: Tensor, reduce: Reduce) -> CoMoments:
    return CoMoments(*reduce(_merge_pairs, [as_number(valid, x.dtype), x, y], running=_running_pairs))

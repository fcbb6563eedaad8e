"""Exponentially weighted statistics and their gradients, as chains of affine scans.

The first scan is the total weight so far. It gives each new value's share q, and the old values' share p = 1 - q:

    mean       m = p m + q x
    co-moment  V = p V + p q dx dy,  with dx = x - (the mean before x)
    pairs      P = p² P + 2 p q,     the weight on pairs of different values; V / P is the unbiased estimate

A missing value has p = 1, so nothing underflows during a gap. dx comes from differences between successive
values, never from the mean itself, so the data's level costs no digits. Everything is in the widest float,
because a float32 decay close to 1 is a noticeably different decay.
"""

import functools
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from trollfn._tensor.basics import (
    NAN,
    answer,
    as_number,
    correlation,
    correlation_slopes,
    is_finite,
    is_summable,
    over_spread,
    ratio,
    root,
    where_defined,
    widest,
)
from trollfn._tensor.links import Links

_PRODUCTS = {"sum": (), "mean": (), "cov": ((0, 1),), "corr": ((0, 0), (1, 1), (0, 1))}


class Options(NamedTuple):
    min_periods: int
    adjust: bool
    ignore_na: bool
    bias: bool
    eps: float
    fill_value: float


class Chain:
    """The scans of one statistic, each computed when first asked for."""

    def __init__(self, name: str, series: list[Tensor], alpha: Tensor, options: Options, links: Links) -> None:
        dtype = widest(alpha.device)
        self.name, self.options, self.links = name, options, links
        self.products = _PRODUCTS.get(name, ((0, 0),))
        self.valid = functools.reduce(torch.logical_and, [is_finite(each) for each in series])
        self.taken = as_number(self.valid, dtype)
        self.series = [each.where(self.valid, 0).to(dtype) for each in series]
        in_range = (alpha > 0) & (alpha <= 1)
        sound = in_range if alpha.shape[-1] == 1 else links.tally("spoilt", as_number(~in_range, dtype)) == 0
        self.alpha = alpha.where(in_range, 0.5).to(dtype)
        self.decay = 1 - self.alpha
        self.new = 1.0 if options.adjust else self.alpha
        # From an alpha out of range onwards, no count is enough, and the fill is NaN.
        one_if_sound = torch.ones_like(sound, dtype=dtype).where(sound, NAN)
        self.present = links.tally("count", self.taken) >= options.min_periods * one_if_sound
        self.fill_value = options.fill_value * one_if_sound

    def _before(self, name: str, a: Tensor, b: Tensor) -> Tensor:
        return self.links.previous(self.links.forward(name, a, b))

    @cached_property
    def kept(self) -> Tensor:
        """The factor that a total is kept with."""
        if self.options.adjust and not self.options.ignore_na:
            return self.decay
        return torch.where(self.valid, self.decay * self.options.adjust, 1 if self.options.ignore_na else self.decay)

    @cached_property
    def weight_before(self) -> Tensor:
        return self._before("weight", self.kept, self.taken)

    @cached_property
    def shares(self) -> tuple[Tensor, Tensor]:
        old = self.weight_before * self.decay
        total = old + self.new
        new = self.taken if self.options.adjust else self.taken * self.alpha
        return (old / total).where(self.valid, 1), new / total

    @cached_property
    def surprises(self) -> list[Tensor]:
        p, surprises = self.shares[0], []
        for index, x in enumerate(self.series):
            change = (x - self._before(f"last {index}", 1 - self.taken, x)) * self.taken
            surprises.append(change + self._before(f"above {index}", p, p * change))
        return surprises

    @cached_property
    def moments(self) -> list[Tensor]:
        p, q = self.shares
        return [
            self.links.forward(f"moment {i}{j}", p, p * q * self.surprises[i] * self.surprises[j])
            for i, j in self.products
        ]

    @cached_property
    def pairs(self) -> Tensor:
        p, q = self.shares
        return self.links.forward("pairs", p * p, 2 * p * q)

    @cached_property
    def variance(self) -> tuple[Tensor, Tensor | None]:
        """Or the covariance; and where it is defined."""
        return (self.moments[0], None) if self.options.bias else ratio(self.moments[0], self.pairs)

    @cached_property
    def value(self) -> tuple[Tensor, Tensor | None]:
        """And where it is defined (None for everywhere)."""
        if self.name == "sum":
            return self.links.forward("total", self.kept, self.series[0]), None
        if self.name == "mean":
            return self.links.forward("total", self.shares[0], self.shares[1] * self.series[0]), None
        if self.name == "corr":
            return correlation(*self.moments)
        value, defined = self.variance
        if self.name == "std":
            value = root(value)
        if self.name == "zscore":
            value, spread = over_spread(self.shares[0] * self.surprises[0], root(value) + self.options.eps)
            defined = where_defined(spread & self.valid, defined)
        return value, defined

    def result(self) -> Tensor:
        return answer(*self.value, self.present, self.fill_value)

    def _slopes(self, acc_dtype: torch.dtype) -> tuple[list[Tensor], Tensor, Tensor]:
        """The value's derivatives by the co-moments, by P, and by x's distance from its mean."""
        zero = torch.zeros_like(self.taken)
        if self.name == "corr":
            slopes = correlation_slopes(*self.moments)
            usable = is_summable(slopes[0].abs() + slopes[1].abs() + slopes[2], acc_dtype)
            return [slope.where(usable, 0) for slope in slopes], zero, zero
        variance = self.variance[0]
        by_variance, by_deviation = zero + 1, zero
        if self.name == "std":
            by_variance = 0.5 * variance.rsqrt()
        if self.name == "zscore":
            by_deviation = 1 / (variance.sqrt() + self.options.eps)
            by_variance = -0.5 * self.value[0] * by_deviation * variance.rsqrt()
        if self.options.bias:
            return [by_variance], zero, by_deviation
        return [by_variance / self.pairs], -by_variance * variance / self.pairs, by_deviation

    def pull_back(self, grad: Tensor, learns: bool, acc_dtype: torch.dtype) -> list[Tensor]:
        """The gradient by each series, and if it `learns`, by alpha at each step."""
        grad = grad.to(self.taken.dtype).where(where_defined(self.present, self.value[1]), 0)
        if self.name == "sum":
            by_sum = self.links.transposed(self.kept, grad)
            by_series = [by_sum.where(self.valid, 0)]
            return [*by_series, -self._by_decay(by_sum * self.links.previous(self.value[0]))] if learns else by_series
        p, q = self.shares
        if self.name == "mean":
            by_mean = self.links.transposed(p, grad)
            by_series = [(q * by_mean).where(self.valid, 0)]
            return [*by_series, self._by_alpha(-self.surprises[0] * by_mean)] if learns else by_series

        def cotangent(slope: Tensor) -> Tensor:
            return (grad * slope).where(is_summable(slope, acc_dtype), 0)

        slopes, by_pairs, by_deviation = self._slopes(acc_dtype)
        by_moments = [self.links.transposed(p, cotangent(slope)) for slope in slopes]
        by_deviation = cotangent(by_deviation)
        by_series, by_p = [], torch.zeros_like(p)
        for index, surprise in enumerate(self.surprises):
            terms = (
                by_moment * self.surprises[product[1 - side]]
                for product, by_moment in zip(self.products, by_moments, strict=True)
                for side in (0, 1)
                if product[side] == index
            )
            by_surprise = p * q * sum(terms)
            by_mean = self.links.transposed(p, -by_deviation - self.links.following(by_surprise))
            by_series.append((q * by_mean + by_surprise + by_deviation).where(self.valid, 0))
            by_p -= surprise * by_mean
        if not learns:
            return by_series
        for (i, j), moment, by_moment in zip(self.products, self.moments, by_moments, strict=True):
            by_p += by_moment * (self.links.previous(moment) + (q - p) * self.surprises[i] * self.surprises[j])
        by_p += 2 * self.links.transposed(p * p, cotangent(by_pairs)) * (p * self.links.previous(self.pairs) + q - p)
        return [*by_series, self._by_alpha(by_p)]

    def _by_decay(self, by_kept: Tensor) -> Tensor:
        return by_kept.where(torch.where(self.valid, self.options.adjust, not self.options.ignore_na), 0)

    def _by_alpha(self, by_p: Tensor) -> Tensor:
        """From the derivative by p, with q = 1 - p, back through the weights."""
        p, q = self.shares
        per_weight = (by_p * q / self.new).where(self.valid, 0)
        by_old = per_weight * q
        by_weight = self.links.transposed(self.kept, self.links.following(by_old * self.decay))
        by_alpha = -self.weight_before * (by_old + self._by_decay(by_weight))
        return by_alpha if self.options.adjust else by_alpha - per_weight * p

"""Exponentially weighted statistics."""

from math import nan
from typing import Literal

import torch
from torch import Tensor

from trollfn._frontend.decays import Rate, joint, require_a_start, started, stated
from trollfn._frontend.entry import along_time
from trollfn._frontend.groups import segments_or_groups
from trollfn._ir.options import Decay


@along_time
def ewm_sum(
    x: Tensor,
    alpha: Rate = None,
    *,
    com: Rate = None,
    span: Rate = None,
    halflife: Rate = None,
    min_periods: int = 0,
    adjust: bool = True,
    ignore_na: bool = False,
    dim: int = -1,
    fill_value: float = nan,
    acc_dtype: torch.dtype | None = None,
    times: Tensor | None = None,
    segments: Tensor | None = None,
    groups: Tensor | None = None,
) -> Tensor:
    """The sum so far, in which each value's weight shrinks by `1 - alpha` a step. `adjust` must be True."""
    rate = stated("ewm_sum", alpha, com, span, halflife)
    decay = Decay(min_periods, adjust, ignore_na, fill_value, segments_or_groups(rate.function, segments, groups))
    return rate.statistic({"x": x}, decay, dim, acc_dtype, times)


@along_time
def ewm_mean(
    x: Tensor,
    alpha: Rate = None,
    *,
    com: Rate = None,
    span: Rate = None,
    halflife: Rate = None,
    initial: float | Tensor | Literal["mean"] | None = None,
    min_periods: int = 0,
    adjust: bool = True,
    ignore_na: bool = False,
    dim: int = -1,
    fill_value: float = nan,
    acc_dtype: torch.dtype | None = None,
    times: Tensor | None = None,
    segments: Tensor | None = None,
    groups: Tensor | None = None,
) -> Tensor:
    """The exponentially weighted mean.

    With `adjust=False`, `initial` is the mean before each segment's first valid value: a number, or a tensor that
    broadcasts to the result's shape without `dim`. Or it is "mean", to start from the plain mean of the first
    `min_periods` values, as TA-Lib does.
    """
    rate = stated("ewm_mean", alpha, com, span, halflife)
    decay = Decay(min_periods, adjust, ignore_na, fill_value, segments_or_groups(rate.function, segments, groups))
    if initial is None:
        return rate.statistic({"x": x}, decay, dim, acc_dtype, times)
    require_a_start(initial, adjust, min_periods, times)
    series, alphas, decay = rate.for_ops({"x": x}, decay, dim, acc_dtype, times)
    return series.restored(joint(*started(initial, series), alphas, decay)[0])


@along_time
def ewm_var(
    x: Tensor,
    alpha: Rate = None,
    *,
    com: Rate = None,
    span: Rate = None,
    halflife: Rate = None,
    bias: bool = False,
    min_periods: int = 0,
    adjust: bool = True,
    ignore_na: bool = False,
    dim: int = -1,
    fill_value: float = nan,
    acc_dtype: torch.dtype | None = None,
    times: Tensor | None = None,
    segments: Tensor | None = None,
    groups: Tensor | None = None,
) -> Tensor:
    """The exponentially weighted variance, corrected for bias unless `bias`."""
    rate = stated("ewm_var", alpha, com, span, halflife)
    decay = Decay(min_periods, adjust, ignore_na, fill_value, segments_or_groups(rate.function, segments, groups), bias)
    return rate.statistic({"x": x}, decay, dim, acc_dtype, times)


@along_time
def ewm_std(
    x: Tensor,
    alpha: Rate = None,
    *,
    com: Rate = None,
    span: Rate = None,
    halflife: Rate = None,
    bias: bool = False,
    min_periods: int = 0,
    adjust: bool = True,
    ignore_na: bool = False,
    dim: int = -1,
    fill_value: float = nan,
    acc_dtype: torch.dtype | None = None,
    times: Tensor | None = None,
    segments: Tensor | None = None,
    groups: Tensor | None = None,
) -> Tensor:
    """The square root of `ewm_var`."""
    rate = stated("ewm_std", alpha, com, span, halflife)
    decay = Decay(min_periods, adjust, ignore_na, fill_value, segments_or_groups(rate.function, segments, groups), bias)
    return rate.statistic({"x": x}, decay, dim, acc_dtype, times)


@along_time
def ewm_zscore(
    x: Tensor,
    alpha: Rate = None,
    *,
    com: Rate = None,
    span: Rate = None,
    halflife: Rate = None,
    bias: bool = False,
    eps: float = 0.0,
    min_periods: int = 0,
    adjust: bool = True,
    ignore_na: bool = False,
    dim: int = -1,
    fill_value: float = nan,
    acc_dtype: torch.dtype | None = None,
    times: Tensor | None = None,
    segments: Tensor | None = None,
    groups: Tensor | None = None,
) -> Tensor:
    """`(x - ewm_mean) / (ewm_std + eps)`. NaN where `x` is missing or the divisor is 0."""
    rate = stated("ewm_zscore", alpha, com, span, halflife)
    decay = Decay(
        min_periods, adjust, ignore_na, fill_value, segments_or_groups(rate.function, segments, groups), bias, eps
    )
    return rate.statistic({"x": x}, decay, dim, acc_dtype, times)


@along_time
def ewm_cov(
    x: Tensor,
    y: Tensor,
    alpha: Rate = None,
    *,
    com: Rate = None,
    span: Rate = None,
    halflife: Rate = None,
    bias: bool = False,
    min_periods: int = 0,
    adjust: bool = True,
    ignore_na: bool = False,
    dim: int = -1,
    fill_value: float = nan,
    acc_dtype: torch.dtype | None = None,
    times: Tensor | None = None,
    segments: Tensor | None = None,
    groups: Tensor | None = None,
) -> Tensor:
    """The exponentially weighted covariance, where both are valid. `x` and `y` broadcast."""
    rate = stated("ewm_cov", alpha, com, span, halflife)
    decay = Decay(min_periods, adjust, ignore_na, fill_value, segments_or_groups(rate.function, segments, groups), bias)
    return rate.statistic({"x": x, "y": y}, decay, dim, acc_dtype, times)


@along_time
def ewm_corr(
    x: Tensor,
    y: Tensor,
    alpha: Rate = None,
    *,
    com: Rate = None,
    span: Rate = None,
    halflife: Rate = None,
    min_periods: int = 0,
    adjust: bool = True,
    ignore_na: bool = False,
    dim: int = -1,
    fill_value: float = nan,
    acc_dtype: torch.dtype | None = None,
    times: Tensor | None = None,
    segments: Tensor | None = None,
    groups: Tensor | None = None,
) -> Tensor:
    """The exponentially weighted correlation, where both are valid. NaN while either is constant."""
    rate = stated("ewm_corr", alpha, com, span, halflife)
    decay = Decay(min_periods, adjust, ignore_na, fill_value, segments_or_groups(rate.function, segments, groups))
    return rate.statistic({"x": x, "y": y}, decay, dim, acc_dtype, times)

"""Exponentially weighted statistics."""

from math import nan

import torch
from torch import Tensor

from trollfn._api.decays import Decay, Rate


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
) -> Tensor:
    """The sum so far, in which each value's weight shrinks by `1 - alpha` a step. `adjust` must be True."""
    decay = Decay(
        "ewm_sum",
        alpha,
        com,
        span,
        halflife,
        min_periods,
        adjust,
        ignore_na,
        dim,
        fill_value,
        acc_dtype,
        times,
        segments,
    )
    return decay.statistic("sum", {"x": x})


def ewm_mean(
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
) -> Tensor:
    """The exponentially weighted mean."""
    decay = Decay(
        "ewm_mean",
        alpha,
        com,
        span,
        halflife,
        min_periods,
        adjust,
        ignore_na,
        dim,
        fill_value,
        acc_dtype,
        times,
        segments,
    )
    return decay.statistic("mean", {"x": x})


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
) -> Tensor:
    """The exponentially weighted variance, corrected for bias unless `bias`."""
    decay = Decay(
        "ewm_var",
        alpha,
        com,
        span,
        halflife,
        min_periods,
        adjust,
        ignore_na,
        dim,
        fill_value,
        acc_dtype,
        times,
        segments,
    )
    return decay.statistic("var", {"x": x}, bias)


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
) -> Tensor:
    """The square root of `ewm_var`."""
    decay = Decay(
        "ewm_std",
        alpha,
        com,
        span,
        halflife,
        min_periods,
        adjust,
        ignore_na,
        dim,
        fill_value,
        acc_dtype,
        times,
        segments,
    )
    return decay.statistic("std", {"x": x}, bias)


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
) -> Tensor:
    """`(x - ewm_mean) / (ewm_std + eps)`. NaN where `x` is missing or the divisor is 0."""
    decay = Decay(
        "ewm_zscore",
        alpha,
        com,
        span,
        halflife,
        min_periods,
        adjust,
        ignore_na,
        dim,
        fill_value,
        acc_dtype,
        times,
        segments,
    )
    return decay.statistic("zscore", {"x": x}, bias, eps)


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
) -> Tensor:
    """The exponentially weighted covariance, where both are valid. `x` and `y` broadcast."""
    decay = Decay(
        "ewm_cov",
        alpha,
        com,
        span,
        halflife,
        min_periods,
        adjust,
        ignore_na,
        dim,
        fill_value,
        acc_dtype,
        times,
        segments,
    )
    return decay.statistic("cov", {"x": x, "y": y}, bias)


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
) -> Tensor:
    """The exponentially weighted correlation, where both are valid. NaN while either is constant."""
    decay = Decay(
        "ewm_corr",
        alpha,
        com,
        span,
        halflife,
        min_periods,
        adjust,
        ignore_na,
        dim,
        fill_value,
        acc_dtype,
        times,
        segments,
    )
    return decay.statistic("corr", {"x": x, "y": y})

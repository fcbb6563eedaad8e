"""Expanding sums and moments, of one series or two."""

from math import nan

import torch
from torch import Tensor

from trollfn._frontend import window_arguments
from trollfn._frontend.entry import along_time
from trollfn._frontend.window_arguments import NanPolicy
from trollfn._frontend.window_calls import Regression


@along_time
def expanding_count(
    x: Tensor,
    *,
    min_periods: int = 1,
    dim: int = -1,
    nan_policy: NanPolicy = "omit",
    fill_value: float = nan,
    segments: Tensor | None = None,
    groups: Tensor | None = None,
) -> Tensor:
    """How many values of the series so far are not NaN. ±inf counts, and `min_periods` is compared with positions."""
    frame = window_arguments.expanding("expanding_count", min_periods, dim, nan_policy, fill_value, segments, groups)
    return frame.statistic("count", x)


@along_time
def expanding_sum(
    x: Tensor,
    *,
    sample_weights: Tensor | None = None,
    min_periods: int = 1,
    dim: int = -1,
    nan_policy: NanPolicy = "omit",
    fill_value: float = nan,
    acc_dtype: torch.dtype | None = None,
    segments: Tensor | None = None,
    groups: Tensor | None = None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """The sum of the series so far.

    With `dtype=torch.int64`, integers are added exactly. A sum beyond the range of int64 wraps, as in `torch.sum`.
    """
    frame = window_arguments.expanding("expanding_sum", min_periods, dim, nan_policy, fill_value, segments, groups)
    return frame.statistic("sum", x, acc_dtype, weights=sample_weights, dtype=dtype)


@along_time
def expanding_mean(
    x: Tensor,
    *,
    sample_weights: Tensor | None = None,
    min_periods: int = 1,
    dim: int = -1,
    nan_policy: NanPolicy = "omit",
    fill_value: float = nan,
    acc_dtype: torch.dtype | None = None,
    segments: Tensor | None = None,
    groups: Tensor | None = None,
) -> Tensor:
    """The mean of the series so far."""
    frame = window_arguments.expanding("expanding_mean", min_periods, dim, nan_policy, fill_value, segments, groups)
    return frame.statistic("mean", x, acc_dtype, weights=sample_weights)


@along_time
def expanding_prod(
    x: Tensor,
    *,
    min_periods: int = 1,
    dim: int = -1,
    nan_policy: NanPolicy = "omit",
    fill_value: float = nan,
    acc_dtype: torch.dtype | None = None,
    segments: Tensor | None = None,
    groups: Tensor | None = None,
) -> Tensor:
    """The product of the series so far."""
    frame = window_arguments.expanding("expanding_prod", min_periods, dim, nan_policy, fill_value, segments, groups)
    return frame.statistic("prod", x, acc_dtype)


@along_time
def expanding_var(
    x: Tensor,
    *,
    ddof: int = 1,
    sample_weights: Tensor | None = None,
    min_periods: int = 1,
    dim: int = -1,
    nan_policy: NanPolicy = "omit",
    fill_value: float = nan,
    acc_dtype: torch.dtype | None = None,
    segments: Tensor | None = None,
    groups: Tensor | None = None,
) -> Tensor:
    """The variance of the series so far, with divisor `count - ddof`. Exactly 0 for a constant."""
    frame = window_arguments.expanding("expanding_var", min_periods, dim, nan_policy, fill_value, segments, groups)
    return frame.statistic("var", x, acc_dtype, ddof, weights=sample_weights)


@along_time
def expanding_std(
    x: Tensor,
    *,
    ddof: int = 1,
    sample_weights: Tensor | None = None,
    min_periods: int = 1,
    dim: int = -1,
    nan_policy: NanPolicy = "omit",
    fill_value: float = nan,
    acc_dtype: torch.dtype | None = None,
    segments: Tensor | None = None,
    groups: Tensor | None = None,
) -> Tensor:
    """The standard deviation of the series so far, with divisor `count - ddof`. Exactly 0 for a constant."""
    frame = window_arguments.expanding("expanding_std", min_periods, dim, nan_policy, fill_value, segments, groups)
    return frame.statistic("std", x, acc_dtype, ddof, weights=sample_weights)


@along_time
def expanding_sem(
    x: Tensor,
    *,
    ddof: int = 1,
    min_periods: int = 1,
    dim: int = -1,
    nan_policy: NanPolicy = "omit",
    fill_value: float = nan,
    acc_dtype: torch.dtype | None = None,
    segments: Tensor | None = None,
    groups: Tensor | None = None,
) -> Tensor:
    """The standard error of the mean of the series so far: `std / sqrt(n)`, of its n valid values."""
    frame = window_arguments.expanding("expanding_sem", min_periods, dim, nan_policy, fill_value, segments, groups)
    return frame.statistic("sem", x, acc_dtype, ddof)


@along_time
def expanding_zscore(
    x: Tensor,
    *,
    ddof: int = 1,
    eps: float = 0.0,
    sample_weights: Tensor | None = None,
    min_periods: int = 1,
    dim: int = -1,
    nan_policy: NanPolicy = "omit",
    fill_value: float = nan,
    acc_dtype: torch.dtype | None = None,
    segments: Tensor | None = None,
    groups: Tensor | None = None,
) -> Tensor:
    """`(x - mean) / (std + eps)` over the series so far. NaN where `x` is missing or the divisor is 0."""
    frame = window_arguments.expanding("expanding_zscore", min_periods, dim, nan_policy, fill_value, segments, groups)
    return frame.statistic("zscore", x, acc_dtype, ddof, eps, weights=sample_weights)


@along_time
def expanding_skew(
    x: Tensor,
    *,
    min_periods: int = 1,
    dim: int = -1,
    nan_policy: NanPolicy = "omit",
    fill_value: float = nan,
    acc_dtype: torch.dtype | None = None,
    segments: Tensor | None = None,
    groups: Tensor | None = None,
) -> Tensor:
    """The bias-corrected skewness of the series so far. NaN for a constant or fewer than 3 values."""
    frame = window_arguments.expanding("expanding_skew", min_periods, dim, nan_policy, fill_value, segments, groups)
    return frame.statistic("skew", x, acc_dtype)


@along_time
def expanding_kurt(
    x: Tensor,
    *,
    min_periods: int = 1,
    dim: int = -1,
    nan_policy: NanPolicy = "omit",
    fill_value: float = nan,
    acc_dtype: torch.dtype | None = None,
    segments: Tensor | None = None,
    groups: Tensor | None = None,
) -> Tensor:
    """The bias-corrected excess kurtosis of the series so far. NaN for a constant or fewer than 4 values."""
    frame = window_arguments.expanding("expanding_kurt", min_periods, dim, nan_policy, fill_value, segments, groups)
    return frame.statistic("kurt", x, acc_dtype)


@along_time
def expanding_cov(
    x: Tensor,
    y: Tensor,
    *,
    ddof: int = 1,
    sample_weights: Tensor | None = None,
    min_periods: int = 1,
    dim: int = -1,
    nan_policy: NanPolicy = "omit",
    fill_value: float = nan,
    acc_dtype: torch.dtype | None = None,
    segments: Tensor | None = None,
    groups: Tensor | None = None,
) -> Tensor:
    """The covariance over the series so far, where both are valid. `x` and `y` broadcast."""
    frame = window_arguments.expanding("expanding_cov", min_periods, dim, nan_policy, fill_value, segments, groups)
    return frame.pair_statistic("cov", x, y, acc_dtype, ddof, weights=sample_weights)


@along_time
def expanding_corr(
    x: Tensor,
    y: Tensor,
    *,
    sample_weights: Tensor | None = None,
    min_periods: int = 1,
    dim: int = -1,
    nan_policy: NanPolicy = "omit",
    fill_value: float = nan,
    acc_dtype: torch.dtype | None = None,
    segments: Tensor | None = None,
    groups: Tensor | None = None,
) -> Tensor:
    """Pearson's correlation over the series so far, where both are valid. NaN if either is constant."""
    frame = window_arguments.expanding("expanding_corr", min_periods, dim, nan_policy, fill_value, segments, groups)
    return frame.pair_statistic("corr", x, y, acc_dtype, weights=sample_weights)


@along_time
def expanding_linregress(
    y: Tensor,
    *,
    x: Tensor | None = None,
    sample_weights: Tensor | None = None,
    min_periods: int = 1,
    dim: int = -1,
    nan_policy: NanPolicy = "omit",
    fill_value: float = nan,
    acc_dtype: torch.dtype | None = None,
    segments: Tensor | None = None,
    groups: Tensor | None = None,
) -> Regression:
    """The least-squares line of `y` on `x` over the series so far.

    By default `x` is the position, counted from the output's own, so `intercept` is the fitted value now.
    Skipped values keep their positions.
    """
    frame = window_arguments.expanding(
        "expanding_linregress", min_periods, dim, nan_policy, fill_value, segments, groups
    )
    return frame.regression(y, x, acc_dtype, weights=sample_weights)

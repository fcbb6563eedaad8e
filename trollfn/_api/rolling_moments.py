"""Rolling sums and moments of one series."""

from collections.abc import Sequence
from math import nan

import torch
from torch import Tensor

from trollfn._frontend import window_arguments
from trollfn._frontend.data_windows import Closed, Labels
from trollfn._frontend.entry import along_time
from trollfn._frontend.window_arguments import MinPeriods, NanPolicy, Window


@along_time
def rolling_count(
    x: Tensor,
    window: Window,
    *,
    min_periods: MinPeriods = None,
    center: bool = False,
    closed: Closed = "right",
    step: int = 1,
    dim: int = -1,
    nan_policy: NanPolicy = "omit",
    fill_value: float = nan,
    times: Tensor | None = None,
    segments: Tensor | None = None,
    groups: Tensor | None = None,
    at: Tensor | None = None,
    at_groups: Tensor | None = None,
) -> Tensor:
    """How many values of each window are not NaN. ±inf counts, and `min_periods` is compared with positions."""
    labels = Labels(times, segments, groups, at, at_groups)
    frame = window_arguments.rolling(
        "rolling_count", window, min_periods, center, closed, step, dim, nan_policy, fill_value, labels
    )
    return frame.statistic("count", x)


@along_time
def rolling_sum(
    x: Tensor,
    window: Window,
    *,
    sample_weights: Tensor | None = None,
    min_periods: MinPeriods = None,
    center: bool = False,
    closed: Closed = "right",
    step: int = 1,
    dim: int = -1,
    nan_policy: NanPolicy = "omit",
    fill_value: float = nan,
    acc_dtype: torch.dtype | None = None,
    times: Tensor | None = None,
    segments: Tensor | None = None,
    groups: Tensor | None = None,
    at: Tensor | None = None,
    at_groups: Tensor | None = None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """The sum of each window.

    With `dtype=torch.int64`, integers are added exactly. A sum beyond the range of int64 wraps, as in `torch.sum`.
    """
    labels = Labels(times, segments, groups, at, at_groups)
    frame = window_arguments.rolling(
        "rolling_sum", window, min_periods, center, closed, step, dim, nan_policy, fill_value, labels
    )
    return frame.statistic("sum", x, acc_dtype, weights=sample_weights, dtype=dtype)


@along_time
def rolling_mean(
    x: Tensor,
    window: Window,
    *,
    sample_weights: Tensor | None = None,
    min_periods: MinPeriods = None,
    center: bool = False,
    closed: Closed = "right",
    step: int = 1,
    dim: int = -1,
    nan_policy: NanPolicy = "omit",
    fill_value: float = nan,
    acc_dtype: torch.dtype | None = None,
    times: Tensor | None = None,
    segments: Tensor | None = None,
    groups: Tensor | None = None,
    at: Tensor | None = None,
    at_groups: Tensor | None = None,
) -> Tensor:
    """The mean of each window."""
    labels = Labels(times, segments, groups, at, at_groups)
    frame = window_arguments.rolling(
        "rolling_mean", window, min_periods, center, closed, step, dim, nan_policy, fill_value, labels
    )
    return frame.statistic("mean", x, acc_dtype, weights=sample_weights)


@along_time
def rolling_prod(
    x: Tensor,
    window: Window,
    *,
    min_periods: MinPeriods = None,
    center: bool = False,
    closed: Closed = "right",
    step: int = 1,
    dim: int = -1,
    nan_policy: NanPolicy = "omit",
    fill_value: float = nan,
    acc_dtype: torch.dtype | None = None,
    times: Tensor | None = None,
    segments: Tensor | None = None,
    groups: Tensor | None = None,
    at: Tensor | None = None,
    at_groups: Tensor | None = None,
) -> Tensor:
    """The product of each window."""
    labels = Labels(times, segments, groups, at, at_groups)
    frame = window_arguments.rolling(
        "rolling_prod", window, min_periods, center, closed, step, dim, nan_policy, fill_value, labels
    )
    return frame.statistic("prod", x, acc_dtype)


@along_time
def rolling_var(
    x: Tensor,
    window: Window,
    *,
    ddof: int = 1,
    sample_weights: Tensor | None = None,
    min_periods: MinPeriods = None,
    center: bool = False,
    closed: Closed = "right",
    step: int = 1,
    dim: int = -1,
    nan_policy: NanPolicy = "omit",
    fill_value: float = nan,
    acc_dtype: torch.dtype | None = None,
    times: Tensor | None = None,
    segments: Tensor | None = None,
    groups: Tensor | None = None,
    at: Tensor | None = None,
    at_groups: Tensor | None = None,
) -> Tensor:
    """The variance of each window, with divisor `count - ddof`. Exactly 0 for a constant."""
    labels = Labels(times, segments, groups, at, at_groups)
    frame = window_arguments.rolling(
        "rolling_var", window, min_periods, center, closed, step, dim, nan_policy, fill_value, labels
    )
    return frame.statistic("var", x, acc_dtype, ddof, weights=sample_weights)


@along_time
def rolling_std(
    x: Tensor,
    window: Window,
    *,
    ddof: int = 1,
    sample_weights: Tensor | None = None,
    min_periods: MinPeriods = None,
    center: bool = False,
    closed: Closed = "right",
    step: int = 1,
    dim: int = -1,
    nan_policy: NanPolicy = "omit",
    fill_value: float = nan,
    acc_dtype: torch.dtype | None = None,
    times: Tensor | None = None,
    segments: Tensor | None = None,
    groups: Tensor | None = None,
    at: Tensor | None = None,
    at_groups: Tensor | None = None,
) -> Tensor:
    """The standard deviation of each window, with divisor `count - ddof`. Exactly 0 for a constant."""
    labels = Labels(times, segments, groups, at, at_groups)
    frame = window_arguments.rolling(
        "rolling_std", window, min_periods, center, closed, step, dim, nan_policy, fill_value, labels
    )
    return frame.statistic("std", x, acc_dtype, ddof, weights=sample_weights)


@along_time
def rolling_sem(
    x: Tensor,
    window: Window,
    *,
    ddof: int = 1,
    min_periods: MinPeriods = None,
    center: bool = False,
    closed: Closed = "right",
    step: int = 1,
    dim: int = -1,
    nan_policy: NanPolicy = "omit",
    fill_value: float = nan,
    acc_dtype: torch.dtype | None = None,
    times: Tensor | None = None,
    segments: Tensor | None = None,
    groups: Tensor | None = None,
    at: Tensor | None = None,
    at_groups: Tensor | None = None,
) -> Tensor:
    """The standard error of the mean of each window: `std / sqrt(n)`, of its n valid values."""
    labels = Labels(times, segments, groups, at, at_groups)
    frame = window_arguments.rolling(
        "rolling_sem", window, min_periods, center, closed, step, dim, nan_policy, fill_value, labels
    )
    return frame.statistic("sem", x, acc_dtype, ddof)


@along_time
def rolling_zscore(
    x: Tensor,
    window: Window,
    *,
    ddof: int = 1,
    eps: float = 0.0,
    sample_weights: Tensor | None = None,
    min_periods: MinPeriods = None,
    center: bool = False,
    closed: Closed = "right",
    step: int = 1,
    dim: int = -1,
    nan_policy: NanPolicy = "omit",
    fill_value: float = nan,
    acc_dtype: torch.dtype | None = None,
    times: Tensor | None = None,
    segments: Tensor | None = None,
    groups: Tensor | None = None,
    at: Tensor | None = None,
    at_groups: Tensor | None = None,
) -> Tensor:
    """`(x - mean) / (std + eps)` over each window. NaN where `x` is missing or the divisor is 0."""
    labels = Labels(times, segments, groups, at, at_groups)
    frame = window_arguments.rolling(
        "rolling_zscore", window, min_periods, center, closed, step, dim, nan_policy, fill_value, labels
    )
    return frame.statistic("zscore", x, acc_dtype, ddof, eps, weights=sample_weights)


@along_time
def rolling_skew(
    x: Tensor,
    window: Window,
    *,
    min_periods: MinPeriods = None,
    center: bool = False,
    closed: Closed = "right",
    step: int = 1,
    dim: int = -1,
    nan_policy: NanPolicy = "omit",
    fill_value: float = nan,
    acc_dtype: torch.dtype | None = None,
    times: Tensor | None = None,
    segments: Tensor | None = None,
    groups: Tensor | None = None,
    at: Tensor | None = None,
    at_groups: Tensor | None = None,
) -> Tensor:
    """The bias-corrected skewness of each window. NaN for a constant or fewer than 3 values."""
    labels = Labels(times, segments, groups, at, at_groups)
    frame = window_arguments.rolling(
        "rolling_skew", window, min_periods, center, closed, step, dim, nan_policy, fill_value, labels
    )
    return frame.statistic("skew", x, acc_dtype)


@along_time
def rolling_kurt(
    x: Tensor,
    window: Window,
    *,
    min_periods: MinPeriods = None,
    center: bool = False,
    closed: Closed = "right",
    step: int = 1,
    dim: int = -1,
    nan_policy: NanPolicy = "omit",
    fill_value: float = nan,
    acc_dtype: torch.dtype | None = None,
    times: Tensor | None = None,
    segments: Tensor | None = None,
    groups: Tensor | None = None,
    at: Tensor | None = None,
    at_groups: Tensor | None = None,
) -> Tensor:
    """The bias-corrected excess kurtosis of each window. NaN for a constant or fewer than 4 values."""
    labels = Labels(times, segments, groups, at, at_groups)
    frame = window_arguments.rolling(
        "rolling_kurt", window, min_periods, center, closed, step, dim, nan_policy, fill_value, labels
    )
    return frame.statistic("kurt", x, acc_dtype)


@along_time
def rolling_stats(
    x: Tensor,
    window: Window,
    stats: Sequence[str],
    *,
    ddof: int = 1,
    eps: float = 0.0,
    min_periods: MinPeriods = None,
    center: bool = False,
    closed: Closed = "right",
    step: int = 1,
    dim: int = -1,
    nan_policy: NanPolicy = "omit",
    fill_value: float = nan,
    acc_dtype: torch.dtype | None = None,
    times: Tensor | None = None,
    segments: Tensor | None = None,
    groups: Tensor | None = None,
    at: Tensor | None = None,
    at_groups: Tensor | None = None,
) -> dict[str, Tensor]:
    """Several statistics by name, from one pass over `x`.

    The names are count, sum, mean, prod, var, std, sem, zscore, skew, kurt, min, max, argmin, argmax, first and last.
    `eps` is zscore's.
    """
    labels = Labels(times, segments, groups, at, at_groups)
    frame = window_arguments.rolling(
        "rolling_stats", window, min_periods, center, closed, step, dim, nan_policy, fill_value, labels
    )
    return frame.several(stats, x, acc_dtype, ddof, eps)

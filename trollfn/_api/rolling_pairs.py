"""Rolling statistics of two series."""

from math import nan

import torch
from torch import Tensor

from trollfn._frontend import window_arguments
from trollfn._frontend.data_windows import Closed, Labels
from trollfn._frontend.entry import along_time
from trollfn._frontend.window_arguments import MinPeriods, NanPolicy, Window
from trollfn._frontend.window_calls import Regression


@along_time
def rolling_cov(
    x: Tensor,
    y: Tensor,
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
    """The covariance over each window, where both are valid. `x` and `y` broadcast."""
    labels = Labels(times, segments, groups, at, at_groups)
    frame = window_arguments.rolling(
        "rolling_cov", window, min_periods, center, closed, step, dim, nan_policy, fill_value, labels
    )
    return frame.pair_statistic("cov", x, y, acc_dtype, ddof, weights=sample_weights)


@along_time
def rolling_corr(
    x: Tensor,
    y: Tensor,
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
    """Pearson's correlation over each window, where both are valid. NaN if either is constant."""
    labels = Labels(times, segments, groups, at, at_groups)
    frame = window_arguments.rolling(
        "rolling_corr", window, min_periods, center, closed, step, dim, nan_policy, fill_value, labels
    )
    return frame.pair_statistic("corr", x, y, acc_dtype, weights=sample_weights)


@along_time
def rolling_linregress(
    y: Tensor,
    window: Window,
    *,
    x: Tensor | None = None,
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
) -> Regression:
    """The least-squares line of `y` on `x` over each window.

    By default `x` is the position, counted from the output's own, so `intercept` is the fitted value now.
    Skipped values keep their positions.
    """
    labels = Labels(times, segments, groups, at, at_groups)
    frame = window_arguments.rolling(
        "rolling_linregress", window, min_periods, center, closed, step, dim, nan_policy, fill_value, labels
    )
    return frame.regression(y, x, acc_dtype, weights=sample_weights)

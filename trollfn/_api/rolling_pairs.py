"""Rolling statistics of two series."""

from math import nan

import torch
from torch import Tensor

from trollfn._api import frames
from trollfn._api.entry import along_time
from trollfn._api.frames import Closed, NanPolicy, Regression


@along_time
def rolling_cov(
    x: Tensor,
    y: Tensor,
    window: int | float,
    *,
    ddof: int = 1,
    sample_weights: Tensor | None = None,
    min_periods: int | None = None,
    center: bool = False,
    closed: Closed = "right",
    step: int = 1,
    dim: int = -1,
    nan_policy: NanPolicy = "omit",
    fill_value: float = nan,
    acc_dtype: torch.dtype | None = None,
    times: Tensor | None = None,
    segments: Tensor | None = None,
) -> Tensor:
    """The covariance over each window, where both are valid. `x` and `y` broadcast."""
    frame = frames.rolling(
        "rolling_cov", window, min_periods, center, closed, step, dim, nan_policy, fill_value, times, segments
    )
    return frame.pair_statistic("cov", x, y, acc_dtype, ddof, weights=sample_weights)


@along_time
def rolling_corr(
    x: Tensor,
    y: Tensor,
    window: int | float,
    *,
    sample_weights: Tensor | None = None,
    min_periods: int | None = None,
    center: bool = False,
    closed: Closed = "right",
    step: int = 1,
    dim: int = -1,
    nan_policy: NanPolicy = "omit",
    fill_value: float = nan,
    acc_dtype: torch.dtype | None = None,
    times: Tensor | None = None,
    segments: Tensor | None = None,
) -> Tensor:
    """Pearson's correlation over each window, where both are valid. NaN if either is constant."""
    frame = frames.rolling(
        "rolling_corr", window, min_periods, center, closed, step, dim, nan_policy, fill_value, times, segments
    )
    return frame.pair_statistic("corr", x, y, acc_dtype, weights=sample_weights)


@along_time
def rolling_linregress(
    y: Tensor,
    window: int | float,
    *,
    x: Tensor | None = None,
    sample_weights: Tensor | None = None,
    min_periods: int | None = None,
    center: bool = False,
    closed: Closed = "right",
    step: int = 1,
    dim: int = -1,
    nan_policy: NanPolicy = "omit",
    fill_value: float = nan,
    acc_dtype: torch.dtype | None = None,
    times: Tensor | None = None,
    segments: Tensor | None = None,
) -> Regression:
    """The least-squares line of `y` on `x` over each window.

    By default `x` is the position, counted from the output's own, so `intercept` is the fitted value now.
    Skipped values keep their positions.
    """
    frame = frames.rolling(
        "rolling_linregress", window, min_periods, center, closed, step, dim, nan_policy, fill_value, times, segments
    )
    return frame.regression(y, x, acc_dtype, weights=sample_weights)

"""Rolling statistics that weigh the values of a window."""

from collections.abc import Sequence
from math import nan
from typing import Literal

import torch
from torch import Tensor

from trollfn._frontend import checks, window_arguments
from trollfn._frontend.data_windows import Closed, Labels
from trollfn._frontend.entry import along_time
from trollfn._frontend.window_arguments import MinPeriods, NanPolicy, Window


@along_time
def rolling_mad(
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
    """The mean absolute deviation of each window about its mean. The time it takes grows with the window."""
    labels = Labels(times, segments, groups, at, at_groups)
    frame = window_arguments.rolling(
        "rolling_mad", window, min_periods, center, closed, step, dim, nan_policy, fill_value, labels
    )
    return frame.statistic("mad", x, acc_dtype)


@along_time
def rolling_decay_linear(
    x: Tensor,
    window: int | Sequence[int],
    *,
    min_periods: MinPeriods = None,
    center: bool = False,
    closed: Closed = "right",
    step: int = 1,
    dim: int = -1,
    nan_policy: NanPolicy = "omit",
    fill_value: float = nan,
    acc_dtype: torch.dtype | None = None,
    segments: Tensor | None = None,
    groups: Tensor | None = None,
) -> Tensor:
    """The mean of each window with weights 1, 2, ... from its oldest position, renormalised over the valid values."""
    if isinstance(window, Tensor):
        raise checks.wrong_type("rolling_decay_linear", "window", "a number or a list, as it sets the weights", window)
    labels = Labels(segments=segments, groups=groups)
    frame = window_arguments.rolling(
        "rolling_decay_linear", window, min_periods, center, closed, step, dim, nan_policy, fill_value, labels
    )
    return frame.statistic("decay_linear", x, acc_dtype)


@along_time
def rolling_weighted_sum(
    x: Tensor,
    weights: Tensor,
    *,
    min_periods: int | None = None,
    center: bool = False,
    closed: Literal["right", "left"] = "right",
    step: int = 1,
    dim: int = -1,
    nan_policy: NanPolicy = "omit",
    fill_value: float = nan,
    acc_dtype: torch.dtype | None = None,
    segments: Tensor | None = None,
    groups: Tensor | None = None,
) -> Tensor:
    """The sum of each window times `weights`, whose last entry is for the newest value.

    It is differentiable in `weights`. The time it takes grows with their number.
    """
    labels = Labels(segments=segments, groups=groups)
    frame = window_arguments.weighted(
        "rolling_weighted_sum", weights, min_periods, center, closed, step, dim, nan_policy, fill_value, labels
    )
    return frame.weighted(x, weights, False, acc_dtype)


@along_time
def rolling_weighted_mean(
    x: Tensor,
    weights: Tensor,
    *,
    min_periods: int | None = None,
    center: bool = False,
    closed: Literal["right", "left"] = "right",
    step: int = 1,
    dim: int = -1,
    nan_policy: NanPolicy = "omit",
    fill_value: float = nan,
    acc_dtype: torch.dtype | None = None,
    segments: Tensor | None = None,
    groups: Tensor | None = None,
) -> Tensor:
    """The mean of each window under `weights`, newest last, renormalised over the valid values.

    It is differentiable in `weights`. The time it takes grows with their number.
    """
    labels = Labels(segments=segments, groups=groups)
    frame = window_arguments.weighted(
        "rolling_weighted_mean", weights, min_periods, center, closed, step, dim, nan_policy, fill_value, labels
    )
    return frame.weighted(x, weights, True, acc_dtype)

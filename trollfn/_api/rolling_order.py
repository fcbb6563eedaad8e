"""Rolling statistics that select or rank values."""

from collections.abc import Sequence
from math import nan

import torch
from torch import Tensor

from trollfn._frontend import window_arguments, window_calls
from trollfn._frontend.data_windows import Closed, Labels
from trollfn._frontend.entry import along_time
from trollfn._frontend.window_arguments import MinPeriods, NanPolicy, Window
from trollfn._frontend.window_calls import Interpolation, RankMethod, Ties


@along_time
def rolling_min(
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
    dtype: torch.dtype | None = None,
) -> Tensor:
    """The minimum of each window. The gradient goes to the oldest of a tie.

    Integers give floats. Pass an integer `dtype` to get integers back.
    """
    labels = Labels(times, segments, groups, at, at_groups)
    frame = window_arguments.rolling(
        "rolling_min", window, min_periods, center, closed, step, dim, nan_policy, fill_value, labels
    )
    return frame.selection("min", x, dtype)


@along_time
def rolling_max(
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
    dtype: torch.dtype | None = None,
) -> Tensor:
    """The maximum of each window. The gradient goes to the oldest of a tie.

    Integers give floats. Pass an integer `dtype` to get integers back.
    """
    labels = Labels(times, segments, groups, at, at_groups)
    frame = window_arguments.rolling(
        "rolling_max", window, min_periods, center, closed, step, dim, nan_policy, fill_value, labels
    )
    return frame.selection("max", x, dtype)


@along_time
def rolling_argmin(
    x: Tensor,
    window: Window,
    *,
    ties: Ties = "oldest",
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
    """How many steps back from the output's position the minimum of each window lies."""
    labels = Labels(times, segments, groups, at, at_groups)
    frame = window_arguments.rolling(
        "rolling_argmin", window, min_periods, center, closed, step, dim, nan_policy, fill_value, labels
    )
    return frame.position("argmin", x, ties)


@along_time
def rolling_argmax(
    x: Tensor,
    window: Window,
    *,
    ties: Ties = "oldest",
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
    """How many steps back from the output's position the maximum of each window lies."""
    labels = Labels(times, segments, groups, at, at_groups)
    frame = window_arguments.rolling(
        "rolling_argmax", window, min_periods, center, closed, step, dim, nan_policy, fill_value, labels
    )
    return frame.position("argmax", x, ties)


@along_time
def rolling_first(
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
    dtype: torch.dtype | None = None,
) -> Tensor:
    """The oldest valid value of each window.

    Integers give floats. Pass an integer `dtype` to get integers back.
    """
    labels = Labels(times, segments, groups, at, at_groups)
    frame = window_arguments.rolling(
        "rolling_first", window, min_periods, center, closed, step, dim, nan_policy, fill_value, labels
    )
    return frame.selection("first", x, dtype)


@along_time
def rolling_last(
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
    dtype: torch.dtype | None = None,
) -> Tensor:
    """The newest valid value of each window.

    Integers give floats. Pass an integer `dtype` to get integers back.
    """
    labels = Labels(times, segments, groups, at, at_groups)
    frame = window_arguments.rolling(
        "rolling_last", window, min_periods, center, closed, step, dim, nan_policy, fill_value, labels
    )
    return frame.selection("last", x, dtype)


@along_time
def rolling_median(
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
    """The median of each window: the middle value, or the mean of the two middle ones."""
    labels = Labels(times, segments, groups, at, at_groups)
    frame = window_arguments.rolling(
        "rolling_median", window, min_periods, center, closed, step, dim, nan_policy, fill_value, labels
    )
    return frame.quantile(x, 0.5, "midpoint")


@along_time
def rolling_quantile(
    x: Tensor,
    window: Window,
    q: float | Sequence[float],
    *,
    interpolation: Interpolation = "linear",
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
    """The `q` quantile of each window. A sequence of `q` adds a leading dimension, and sorts only once."""
    labels = Labels(times, segments, groups, at, at_groups)
    frame = window_arguments.rolling(
        "rolling_quantile", window, min_periods, center, closed, step, dim, nan_policy, fill_value, labels
    )
    return frame.quantile(x, q, interpolation)


@along_time
def rolling_rank(
    x: Tensor,
    window: Window,
    *,
    method: RankMethod = "average",
    ascending: bool = True,
    pct: bool = False,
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
    """The rank of the newest value in each window, from 1; with `pct`, over the count.

    With `center`, the value ranked is the one at the output's own position.
    """
    labels = Labels(times, segments, groups, at, at_groups)
    frame = window_arguments.rolling(
        "rolling_rank", window, min_periods, center, closed, step, dim, nan_policy, fill_value, labels
    )
    return frame.rank(x, method, ascending, pct)


@along_time
def rolling_nunique(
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
    """How many different values each window has."""
    labels = Labels(times, segments, groups, at, at_groups)
    frame = window_arguments.rolling(
        "rolling_nunique", window, min_periods, center, closed, step, dim, nan_policy, fill_value, labels
    )
    return frame.statistic("nunique", x)


@along_time
def rolling_max_drawdown(
    x: Tensor,
    window: Window,
    *,
    relative: bool = False,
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
    """The largest fall from a value to a later one in each window, which is never negative.

    With `relative` it is a share of the earlier value: a fall to 0 is 1, and a fall below 0 is more. Only positive
    values count as peaks, so the result is NaN for a window that has none.
    """
    labels = Labels(times, segments, groups, at, at_groups)
    frame = window_arguments.rolling(
        "rolling_max_drawdown", window, min_periods, center, closed, step, dim, nan_policy, fill_value, labels
    )
    return frame.statistic(window_calls.drawdown_name(frame.function, relative), x)

"""Expanding statistics that select or rank values."""

from collections.abc import Sequence
from math import nan

import torch
from torch import Tensor

from trollfn._frontend import window_arguments, window_calls
from trollfn._frontend.entry import along_time
from trollfn._frontend.window_arguments import NanPolicy
from trollfn._frontend.window_calls import Interpolation, RankMethod, Ties


@along_time
def expanding_min(
    x: Tensor,
    *,
    min_periods: int = 1,
    dim: int = -1,
    nan_policy: NanPolicy = "omit",
    fill_value: float = nan,
    segments: Tensor | None = None,
    groups: Tensor | None = None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """The minimum of the series so far. The gradient goes to the oldest of a tie.

    Integers give floats. Pass an integer `dtype` to get integers back.
    """
    frame = window_arguments.expanding("expanding_min", min_periods, dim, nan_policy, fill_value, segments, groups)
    return frame.selection("min", x, dtype)


@along_time
def expanding_max(
    x: Tensor,
    *,
    min_periods: int = 1,
    dim: int = -1,
    nan_policy: NanPolicy = "omit",
    fill_value: float = nan,
    segments: Tensor | None = None,
    groups: Tensor | None = None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """The maximum of the series so far. The gradient goes to the oldest of a tie.

    Integers give floats. Pass an integer `dtype` to get integers back.
    """
    frame = window_arguments.expanding("expanding_max", min_periods, dim, nan_policy, fill_value, segments, groups)
    return frame.selection("max", x, dtype)


@along_time
def expanding_argmin(
    x: Tensor,
    *,
    ties: Ties = "oldest",
    min_periods: int = 1,
    dim: int = -1,
    nan_policy: NanPolicy = "omit",
    fill_value: float = nan,
    segments: Tensor | None = None,
    groups: Tensor | None = None,
) -> Tensor:
    """How many steps back from the output's position the minimum of the series so far lies."""
    frame = window_arguments.expanding("expanding_argmin", min_periods, dim, nan_policy, fill_value, segments, groups)
    return frame.position("argmin", x, ties)


@along_time
def expanding_argmax(
    x: Tensor,
    *,
    ties: Ties = "oldest",
    min_periods: int = 1,
    dim: int = -1,
    nan_policy: NanPolicy = "omit",
    fill_value: float = nan,
    segments: Tensor | None = None,
    groups: Tensor | None = None,
) -> Tensor:
    """How many steps back from the output's position the maximum of the series so far lies."""
    frame = window_arguments.expanding("expanding_argmax", min_periods, dim, nan_policy, fill_value, segments, groups)
    return frame.position("argmax", x, ties)


@along_time
def expanding_first(
    x: Tensor,
    *,
    min_periods: int = 1,
    dim: int = -1,
    nan_policy: NanPolicy = "omit",
    fill_value: float = nan,
    segments: Tensor | None = None,
    groups: Tensor | None = None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """The oldest valid value of the series so far.

    Integers give floats. Pass an integer `dtype` to get integers back.
    """
    frame = window_arguments.expanding("expanding_first", min_periods, dim, nan_policy, fill_value, segments, groups)
    return frame.selection("first", x, dtype)


@along_time
def expanding_last(
    x: Tensor,
    *,
    min_periods: int = 1,
    dim: int = -1,
    nan_policy: NanPolicy = "omit",
    fill_value: float = nan,
    segments: Tensor | None = None,
    groups: Tensor | None = None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """The newest valid value of the series so far.

    Integers give floats. Pass an integer `dtype` to get integers back.
    """
    frame = window_arguments.expanding("expanding_last", min_periods, dim, nan_policy, fill_value, segments, groups)
    return frame.selection("last", x, dtype)


@along_time
def expanding_median(
    x: Tensor,
    *,
    min_periods: int = 1,
    dim: int = -1,
    nan_policy: NanPolicy = "omit",
    fill_value: float = nan,
    segments: Tensor | None = None,
    groups: Tensor | None = None,
) -> Tensor:
    """The median of the series so far: the middle value, or the mean of the two middle ones."""
    frame = window_arguments.expanding("expanding_median", min_periods, dim, nan_policy, fill_value, segments, groups)
    return frame.quantile(x, 0.5, "midpoint")


@along_time
def expanding_quantile(
    x: Tensor,
    q: float | Sequence[float],
    *,
    interpolation: Interpolation = "linear",
    min_periods: int = 1,
    dim: int = -1,
    nan_policy: NanPolicy = "omit",
    fill_value: float = nan,
    segments: Tensor | None = None,
    groups: Tensor | None = None,
) -> Tensor:
    """The `q` quantile of the series so far. A sequence of `q` adds a leading dimension, and sorts only once."""
    frame = window_arguments.expanding("expanding_quantile", min_periods, dim, nan_policy, fill_value, segments, groups)
    return frame.quantile(x, q, interpolation)


@along_time
def expanding_rank(
    x: Tensor,
    *,
    method: RankMethod = "average",
    ascending: bool = True,
    pct: bool = False,
    min_periods: int = 1,
    dim: int = -1,
    nan_policy: NanPolicy = "omit",
    fill_value: float = nan,
    segments: Tensor | None = None,
    groups: Tensor | None = None,
) -> Tensor:
    """The rank of the newest value in the series so far, from 1; with `pct`, over the count."""
    frame = window_arguments.expanding("expanding_rank", min_periods, dim, nan_policy, fill_value, segments, groups)
    return frame.rank(x, method, ascending, pct)


@along_time
def expanding_nunique(
    x: Tensor,
    *,
    min_periods: int = 1,
    dim: int = -1,
    nan_policy: NanPolicy = "omit",
    fill_value: float = nan,
    segments: Tensor | None = None,
    groups: Tensor | None = None,
) -> Tensor:
    """How many different values the series so far has."""
    frame = window_arguments.expanding("expanding_nunique", min_periods, dim, nan_policy, fill_value, segments, groups)
    return frame.statistic("nunique", x)


@along_time
def expanding_max_drawdown(
    x: Tensor,
    *,
    relative: bool = False,
    min_periods: int = 1,
    dim: int = -1,
    nan_policy: NanPolicy = "omit",
    fill_value: float = nan,
    segments: Tensor | None = None,
    groups: Tensor | None = None,
) -> Tensor:
    """The largest fall so far from a value to a later one, which is never negative.

    With `relative` it is a share of the earlier value: a fall to 0 is 1, and a fall below 0 is more. Only positive
    values count as peaks, so the result is NaN until the series has had one.
    """
    frame = window_arguments.expanding(
        "expanding_max_drawdown", min_periods, dim, nan_policy, fill_value, segments, groups
    )
    return frame.statistic(window_calls.drawdown_name(frame.function, relative), x)

"""A series against its own past: lags and fills."""

from math import nan
from typing import Literal

import torch
from torch import Tensor

from trollfn._frontend import checks, integers
from trollfn._frontend.entry import along_time
from trollfn._frontend.groups import segments_or_groups
from trollfn._frontend.series import prepare
from trollfn._frontend.window_calls import Frame
from trollfn._ir.options import Windows
from trollfn._ops.lag import integer_lag_op, lag_op


def _lag(
    function: str,
    kind: str,
    x: Tensor,
    periods: int,
    dim: int,
    fill_value: float,
    segments: Tensor | None,
    groups: Tensor | None,
    dtype: torch.dtype | None,
) -> Tensor:
    periods = checks.integer(function, "periods", periods)
    series = prepare(function, {"x": x}, dim, segments=segments_or_groups(function, segments, groups), dtype=dtype)
    if not series.dtype.is_floating_point:
        fill = integers.fill(function, fill_value, series.dtype, kind != "clamp" and periods != 0)
        return series.restored(integer_lag_op(series.x, series.segments, kind, periods, fill, torch.int64))
    fill_value = checks.fill(function, fill_value, series.dtype)
    if x.is_floating_point() or kind in ("shift", "clamp"):
        return series.restored(lag_op(series.x, series.segments, kind, periods, fill_value))
    exact = series.aligned(integers.widened(x)).expand(series.x.shape)
    return series.restored(integer_lag_op(exact, series.segments, kind, periods, fill_value, series.dtype))


@along_time
def shift(
    x: Tensor,
    periods: int = 1,
    *,
    dim: int = -1,
    fill_value: float = nan,
    mode: Literal["fill", "clamp"] = "fill",
    segments: Tensor | None = None,
    groups: Tensor | None = None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """`x[t - periods]`. Off the end, mode "fill" gives `fill_value` and "clamp" repeats the edge value.

    Integers give floats. Pass an integer `dtype` to get integers back.
    """
    kind = "clamp" if checks.choice("shift", "mode", mode, ("fill", "clamp")) == "clamp" else "shift"
    return _lag("shift", kind, x, periods, dim, fill_value, segments, groups, dtype)


@along_time
def diff(
    x: Tensor,
    periods: int = 1,
    *,
    dim: int = -1,
    fill_value: float = nan,
    segments: Tensor | None = None,
    groups: Tensor | None = None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """`x[t] - x[t - periods]`, in IEEE arithmetic: nothing is skipped or filled first.

    Integers are subtracted exactly, and the difference is then rounded to `dtype`.
    """
    return _lag("diff", "diff", x, periods, dim, fill_value, segments, groups, dtype)


@along_time
def pct_change(
    x: Tensor,
    periods: int = 1,
    *,
    dim: int = -1,
    fill_value: float = nan,
    segments: Tensor | None = None,
    groups: Tensor | None = None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """`x[t] / x[t - periods] - 1`, in IEEE arithmetic: nothing is skipped or filled first.

    Of integers it is their exact difference over the earlier one.
    """
    return _lag("pct_change", "pct_change", x, periods, dim, fill_value, segments, groups, dtype)


def _reach(function: str, limit: int | None) -> int:
    return checks.UNBOUNDED if limit is None else checks.integer(function, "limit", limit, 1)


@along_time
def ffill(
    x: Tensor,
    *,
    limit: int | None = None,
    dim: int = -1,
    segments: Tensor | None = None,
    groups: Tensor | None = None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """Replace each NaN by the last other value, if that is at most `limit` steps back. ±inf is a value.

    Integers give floats. Pass an integer `dtype` to get integers back.
    """
    windows = Windows(_reach("ffill", limit), 0, 1, segments=segments_or_groups("ffill", segments, groups))
    return Frame("ffill", windows, dim).selection("ffill", x, dtype)


@along_time
def bfill(
    x: Tensor,
    *,
    limit: int | None = None,
    dim: int = -1,
    segments: Tensor | None = None,
    groups: Tensor | None = None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """Replace each NaN by the next other value, if that is at most `limit` steps ahead. ±inf is a value.

    Integers give floats. Pass an integer `dtype` to get integers back.
    """
    windows = Windows(0, _reach("bfill", limit), 1, segments=segments_or_groups("bfill", segments, groups))
    return Frame("bfill", windows, dim).selection("bfill", x, dtype)

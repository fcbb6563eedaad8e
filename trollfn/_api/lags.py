"""A series against its own past: lags and fills."""

from math import nan
from typing import Literal

from torch import Tensor

from trollfn._api import checks
from trollfn._api.frames import Frame
from trollfn._api.series import prepare
from trollfn._ops.lag import lag_op


def _lag(
    function: str, kind: str, x: Tensor, periods: int, dim: int, fill_value: float, segments: Tensor | None
) -> Tensor:
    periods = checks.integer(function, "periods", periods)
    series = prepare(function, {"x": x}, dim, segments=segments)
    fill_value = checks.fill(function, fill_value, series.dtype)
    return series.restored(lag_op(series.x, series.segments, kind, periods, fill_value))


def shift(
    x: Tensor,
    periods: int = 1,
    *,
    dim: int = -1,
    fill_value: float = nan,
    mode: Literal["fill", "clamp"] = "fill",
    segments: Tensor | None = None,
) -> Tensor:
    """`x[t - periods]`. Off the end, mode "fill" gives `fill_value` and "clamp" repeats the edge value."""
    kind = "clamp" if checks.choice("shift", "mode", mode, ("fill", "clamp")) == "clamp" else "shift"
    return _lag("shift", kind, x, periods, dim, fill_value, segments)


def diff(
    x: Tensor, periods: int = 1, *, dim: int = -1, fill_value: float = nan, segments: Tensor | None = None
) -> Tensor:
    """`x[t] - x[t - periods]`, in IEEE arithmetic: nothing is skipped or filled first."""
    return _lag("diff", "diff", x, periods, dim, fill_value, segments)


def pct_change(
    x: Tensor, periods: int = 1, *, dim: int = -1, fill_value: float = nan, segments: Tensor | None = None
) -> Tensor:
    """`x[t] / x[t - periods] - 1`, in IEEE arithmetic: nothing is skipped or filled first."""
    return _lag("pct_change", "pct_change", x, periods, dim, fill_value, segments)


def _reach(function: str, limit: int | None) -> int:
    return checks.UNBOUNDED if limit is None else checks.integer(function, "limit", limit, 1)


def ffill(x: Tensor, *, limit: int | None = None, dim: int = -1, segments: Tensor | None = None) -> Tensor:
    """Replace each NaN by the last other value, if that is at most `limit` steps back. ±inf is a value."""
    return Frame("ffill", _reach("ffill", limit), 0, 1, 1, dim, False, nan, segments).statistic("ffill", x)


def bfill(x: Tensor, *, limit: int | None = None, dim: int = -1, segments: Tensor | None = None) -> Tensor:
    """Replace each NaN by the next other value, if that is at most `limit` steps ahead. ±inf is a value."""
    return Frame("bfill", 0, _reach("bfill", limit), 1, 1, dim, False, nan, segments).statistic("bfill", x)

"""Rolling statistics that an outlier cannot move far. Each reads its whole window, so its time grows with that."""

from math import nan

import torch
from torch import Tensor

from trollfn._api import checks, frames
from trollfn._api.entry import along_time
from trollfn._api.frames import Closed, Frame, NanPolicy
from trollfn._api.series import name_of
from trollfn._ops.whole_windows import whole_op


def _statistic(
    frame: Frame, named: dict[str, Tensor], acc_dtype: torch.dtype | None, proportion: float = 0.0
) -> Tensor:
    series, name = frame.prepare(named, acc_dtype), name_of(frame.function)
    return series.restored(whole_op(series.tensors, name, proportion, frame.over(series))[0], frame.step)


@along_time
def rolling_spearman(
    x: Tensor,
    y: Tensor,
    window: int | float,
    *,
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
    """Pearson's correlation of the average ranks inside each window, where both are valid. Its gradient is 0."""
    frame = frames.rolling(
        "rolling_spearman", window, min_periods, center, closed, step, dim, nan_policy, fill_value, times, segments
    )
    return _statistic(frame, {"x": x, "y": y}, acc_dtype)


@along_time
def rolling_median_abs_deviation(
    x: Tensor,
    window: int | float,
    *,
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
    """The median distance from each window's median. It is not scaled to estimate a standard deviation."""
    frame = frames.rolling(
        "rolling_median_abs_deviation",
        window,
        min_periods,
        center,
        closed,
        step,
        dim,
        nan_policy,
        fill_value,
        times,
        segments,
    )
    return _statistic(frame, {"x": x}, acc_dtype)


@along_time
def rolling_trimmed_mean(
    x: Tensor,
    window: int | float,
    proportion: float,
    *,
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
    """The mean of each window's n valid values, less the `int(proportion * n)` least and as many greatest."""
    frame = frames.rolling(
        "rolling_trimmed_mean", window, min_periods, center, closed, step, dim, nan_policy, fill_value, times, segments
    )
    share = checks.number("rolling_trimmed_mean", "proportion", proportion)
    if not 0 <= share <= 0.5:
        raise checks.wrong_value("rolling_trimmed_mean", "proportion", "in [0, 0.5]", proportion)
    return _statistic(frame, {"x": x}, acc_dtype, share)

"""Rolling statistics that an outlier cannot move far. Each reads its whole window, so its time grows with that."""

from math import nan

import torch
from torch import Tensor

from trollfn._frontend import checks, window_arguments
from trollfn._frontend.data_windows import Closed, Labels
from trollfn._frontend.entry import along_time
from trollfn._frontend.series import name_of, use_of
from trollfn._frontend.window_arguments import MinPeriods, NanPolicy, Window
from trollfn._frontend.window_calls import Frame
from trollfn._ops.sorted_windows import whole_op


def _statistic(
    frame: Frame, named: dict[str, Tensor], acc_dtype: torch.dtype | None, proportion: float = 0.0
) -> Tensor:
    if frame.sweep:
        return frame.each(lambda each: _statistic(each, named, acc_dtype, proportion))
    name = name_of(frame.function)
    series = frame.prepare(named, acc_dtype, use=use_of(name))
    inputs = [series.less_the_last(), *series.tensors[1:]]
    return series.restored(whole_op(inputs, name, proportion, frame.over(series))[0], frame.step)


@along_time
def rolling_spearman(
    x: Tensor,
    y: Tensor,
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
    """Pearson's correlation of the average ranks inside each window, where both are valid. Its gradient is 0."""
    labels = Labels(times, segments, groups, at, at_groups)
    frame = window_arguments.rolling(
        "rolling_spearman", window, min_periods, center, closed, step, dim, nan_policy, fill_value, labels
    )
    return _statistic(frame, {"x": x, "y": y}, acc_dtype)


@along_time
def rolling_median_abs_deviation(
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
    """The median distance from each window's median. It is not scaled to estimate a standard deviation."""
    labels = Labels(times, segments, groups, at, at_groups)
    frame = window_arguments.rolling(
        "rolling_median_abs_deviation",
        window,
        min_periods,
        center,
        closed,
        step,
        dim,
        nan_policy,
        fill_value,
        labels,
    )
    return _statistic(frame, {"x": x}, acc_dtype)


@along_time
def rolling_trimmed_mean(
    x: Tensor,
    window: Window,
    proportion: float,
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
    """The mean of each window's n valid values, less the `int(proportion * n)` least and as many greatest."""
    labels = Labels(times, segments, groups, at, at_groups)
    frame = window_arguments.rolling(
        "rolling_trimmed_mean", window, min_periods, center, closed, step, dim, nan_policy, fill_value, labels
    )
    share = checks.number("rolling_trimmed_mean", "proportion", proportion)
    if not 0 <= share <= 0.5:
        raise checks.wrong_value("rolling_trimmed_mean", "proportion", "in [0, 0.5]", proportion)
    return _statistic(frame, {"x": x}, acc_dtype, share)

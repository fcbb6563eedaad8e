"""The covariance or correlation of every pair of some series."""

from math import nan
from typing import Any

import torch
from torch import Tensor

from trollfn._frontend import checks, window_arguments
from trollfn._frontend.data_windows import Closed, Labels
from trollfn._frontend.decays import Rate, Stated, saves_up_gaps, stated
from trollfn._frontend.entry import along_time
from trollfn._frontend.groups import segments_or_groups
from trollfn._frontend.labels import along_axis, laid_along_time
from trollfn._frontend.series import Series, name_of
from trollfn._frontend.window_arguments import MinPeriods, NanPolicy, Window
from trollfn._frontend.window_calls import Frame
from trollfn._ir.options import Decay
from trollfn._ops.matrices import ewm_matrix_op, mirrored, window_matrix_op


def laid_out(function: str, x: Tensor, across: int, dim: int, **labels: Any) -> tuple[Tensor, dict[str, Any]]:
    """As [..., series, time], with the `labels` to match. All the series of a matrix share those."""
    x = checks.real_tensor(function, "x", x)
    for name, check in (("times", checks.times_as_given), ("segments", checks.segments), ("groups", checks.segments)):
        labels |= {} if labels.get(name) is None else {name: check(function, labels[name], name)}
    tensors = {name: checks.tensor(function, name, each) for name, each in labels.items() if isinstance(each, Tensor)}
    tensors = {name: each for name, each in tensors.items() if each.ndim}
    ndim = max([each.ndim for each in (x, *tensors.values())])
    if ndim < 2:
        raise checks.wrong_value(function, "x", "of at least two dimensions, for its series and for time", x)
    axes = checks.axis(function, across, ndim, argument="across"), checks.axis(function, dim, ndim)
    if axes[0] == axes[1]:
        raise checks.wrong_value(function, "across", f"another dimension than dim, {dim}", across)
    of_steps = {name: each for name, each in tensors.items() if name in ("times", "segments", "groups")}
    tensors |= laid_along_time(function, of_steps, x.shape, axes[1], ndim)
    tensors |= {name: along_axis(tensors[name], axes[1], ndim) for name in ("at", "at_groups") if name in tensors}
    per_query = ("at", "at_groups", "window") if labels.get("at") is not None else ()
    checks.common_shape(function, {"x": x, **{name: each for name, each in tensors.items() if name not in per_query}})
    moved = {
        name: each[(None,) * (ndim - each.ndim)].movedim(axes, (-2, -1)) for name, each in {"x": x, **tensors}.items()
    }
    for name, each in tensors.items():
        if moved[name].shape[-2] != 1:
            raise checks.wrong_value(function, name, "of size 1 along across, as every pair shares it", each)
    # Labels may add batch dimensions in front. Later checks could not tell those from dimensions of size 1 in x.
    added = len([axis for axis in range(ndim - x.ndim) if axis not in axes])
    x = moved.pop("x")
    if added:
        fronts = {name: each.new_empty(()).expand(each.shape[:added]) for name, each in moved.items()}
        x = x.expand(*checks.common_shape(function, fronts), *x.shape[added:])
    return x, {**labels, **moved}


def _rolling_layout(
    function: str, x: Tensor, across: int, dim: int, window: Window, labels: Labels
) -> tuple[Tensor, Window, Labels]:
    x, moved = laid_out(function, x, across, dim, window=window, **labels._asdict())
    return x, moved.pop("window"), Labels(**moved)


def _as_asked(matrices: Tensor, series: Series, step: int) -> Tensor:
    """What the op has not seen to. The rows lead meanwhile, so that the labels broadcast."""
    if series.changes_outputs() or step != 1:
        matrices = series.as_asked(matrices.movedim((-2, -3), (0, -1)), step).movedim((0, -1), (-2, -3)).contiguous()
    return matrices.to(series.dtype)


def _of_windows(frame: Frame, x: Tensor, acc_dtype: torch.dtype | None, ddof: int = 0) -> Tensor:
    if frame.sweep:
        return frame.each(lambda each: _of_windows(each, x, acc_dtype, ddof))
    frame = frame.sliced() if frame.span is None and frame.windows.segments is None else frame
    series = frame.prepare({"x": x}, acc_dtype, use="subtracted")
    windows = frame.over(series, ddof=ddof)
    step = frame.step if series.places is None and windows.own is None else 1
    (matrices,) = window_matrix_op(
        [series.less_the_last()], name_of(frame.function), windows.skip, series.within_reach(step), windows
    )
    return _as_asked(matrices, series, frame.step // step)


def _decayed(
    rate: Stated,
    x: Tensor,
    across: int,
    dim: int,
    step: int,
    decay: Decay,
    acc_dtype: Any,
    times: Tensor | None,
    groups: Tensor | None,
) -> Tensor:
    function, step = rate.function, checks.integer(rate.function, "step", step, 1)
    x, labels = laid_out(
        function, x, across, dim, times=times, segments=decay.segments, groups=groups, **{rate.form: rate.value}
    )
    rate = rate._replace(value=labels[rate.form])
    decay = decay._replace(segments=segments_or_groups(function, labels["segments"], labels["groups"]))
    series, alpha, checked = rate.for_ops({"x": x}, decay, -1, acc_dtype, labels["times"])
    step = series.within_reach(step)
    if times is not None and saves_up_gaps(decay):  # Each pair then has decays of its own.
        rows = (rate.statistic({"x": row, "y": x}, decay, -1, acc_dtype, labels["times"]) for row in x.split(1, -2))
        return mirrored(torch.stack([each[..., ::step].mT.clone() for each in rows], -2))
    inputs = [*([] if alpha is None else [alpha.expand(series.x.shape)]), series.less_the_last()]
    (matrices,) = ewm_matrix_op(inputs, name_of(function), 0, step if groups is None else 1, checked)
    return _as_asked(matrices, series, 1 if groups is None else step)


@along_time
def rolling_cov_matrix(
    x: Tensor,
    window: Window,
    *,
    across: int = -2,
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
    """The covariance of every pair of the series along `across`, over each window, where both are valid.

    That dimension and time's go, and [outputs, series, series] is appended. Each matrix is exactly symmetric. With
    missing values it need not be positive semidefinite. `times` and `segments` are shared by all its series.
    """
    x, window, labels = _rolling_layout(
        "rolling_cov_matrix", x, across, dim, window, Labels(times, segments, groups, at, at_groups)
    )
    frame = window_arguments.rolling(
        "rolling_cov_matrix", window, min_periods, center, closed, step, -1, nan_policy, fill_value, labels
    )
    return _of_windows(frame, x, acc_dtype, ddof)


@along_time
def rolling_corr_matrix(
    x: Tensor,
    window: Window,
    *,
    across: int = -2,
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
    """As `rolling_cov_matrix`, for Pearson's correlation."""
    x, window, labels = _rolling_layout(
        "rolling_corr_matrix", x, across, dim, window, Labels(times, segments, groups, at, at_groups)
    )
    frame = window_arguments.rolling(
        "rolling_corr_matrix", window, min_periods, center, closed, step, -1, nan_policy, fill_value, labels
    )
    return _of_windows(frame, x, acc_dtype)


@along_time
def expanding_cov_matrix(
    x: Tensor,
    *,
    across: int = -2,
    ddof: int = 1,
    step: int = 1,
    min_periods: int = 1,
    dim: int = -1,
    nan_policy: NanPolicy = "omit",
    fill_value: float = nan,
    acc_dtype: torch.dtype | None = None,
    segments: Tensor | None = None,
    groups: Tensor | None = None,
) -> Tensor:
    """As `rolling_cov_matrix`, over the series so far."""
    x, labels = laid_out("expanding_cov_matrix", x, across, dim, segments=segments, groups=groups)
    frame = window_arguments.expanding(
        "expanding_cov_matrix", min_periods, -1, nan_policy, fill_value, **labels, step=step
    )
    return _of_windows(frame, x, acc_dtype, ddof)


@along_time
def expanding_corr_matrix(
    x: Tensor,
    *,
    across: int = -2,
    step: int = 1,
    min_periods: int = 1,
    dim: int = -1,
    nan_policy: NanPolicy = "omit",
    fill_value: float = nan,
    acc_dtype: torch.dtype | None = None,
    segments: Tensor | None = None,
    groups: Tensor | None = None,
) -> Tensor:
    """As `rolling_corr_matrix`, over the series so far."""
    x, labels = laid_out("expanding_corr_matrix", x, across, dim, segments=segments, groups=groups)
    frame = window_arguments.expanding(
        "expanding_corr_matrix", min_periods, -1, nan_policy, fill_value, **labels, step=step
    )
    return _of_windows(frame, x, acc_dtype)


@along_time
def ewm_cov_matrix(
    x: Tensor,
    alpha: Rate = None,
    *,
    com: Rate = None,
    span: Rate = None,
    halflife: Rate = None,
    across: int = -2,
    bias: bool = False,
    step: int = 1,
    min_periods: int = 0,
    adjust: bool = True,
    ignore_na: bool = False,
    dim: int = -1,
    fill_value: float = nan,
    acc_dtype: torch.dtype | None = None,
    times: Tensor | None = None,
    segments: Tensor | None = None,
    groups: Tensor | None = None,
) -> Tensor:
    """As `rolling_cov_matrix`, for `ewm_cov`. All the series of a matrix share any tensor of decays."""
    rate = stated("ewm_cov_matrix", alpha, com, span, halflife)
    decay = Decay(min_periods, adjust, ignore_na, fill_value, segments, bias=bias)
    return _decayed(rate, x, across, dim, step, decay, acc_dtype, times, groups)


@along_time
def ewm_corr_matrix(
    x: Tensor,
    alpha: Rate = None,
    *,
    com: Rate = None,
    span: Rate = None,
    halflife: Rate = None,
    across: int = -2,
    step: int = 1,
    min_periods: int = 0,
    adjust: bool = True,
    ignore_na: bool = False,
    dim: int = -1,
    fill_value: float = nan,
    acc_dtype: torch.dtype | None = None,
    times: Tensor | None = None,
    segments: Tensor | None = None,
    groups: Tensor | None = None,
) -> Tensor:
    """As `rolling_corr_matrix`, for `ewm_corr`. All the series of a matrix share any tensor of decays."""
    rate = stated("ewm_corr_matrix", alpha, com, span, halflife)
    decay = Decay(min_periods, adjust, ignore_na, fill_value, segments)
    return _decayed(rate, x, across, dim, step, decay, acc_dtype, times, groups)

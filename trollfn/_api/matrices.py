"""The covariance or correlation of every pair of some series."""

from math import nan
from typing import Any

import torch
from torch import Tensor

from trollfn._api import checks, frames
from trollfn._api.decays import Rate, Stated, saves_up_gaps, stated
from trollfn._api.entry import along_time
from trollfn._api.frames import Closed, Frame, NanPolicy
from trollfn._api.series import name_of
from trollfn._ops.matrices import ewm_matrix_op, mirrored, window_matrix_op
from trollfn._options import Decay


def laid_out(function: str, x: Tensor, across: int, dim: int, **labels: Any) -> tuple[Tensor, dict[str, Any]]:
    """As [..., series, time], with the `labels` to match. All the series of a matrix share those."""
    x = checks.real_tensor(function, "x", x)
    for name, check in (("times", checks.times), ("segments", checks.segments)):
        labels |= {} if labels.get(name) is None else {name: check(function, labels[name])}
    tensors = {name: each for name, each in labels.items() if isinstance(each, Tensor) and each.ndim}
    ndim = len(checks.common_shape(function, {"x": x, **tensors}))
    if ndim < 2:
        raise checks.wrong_value(function, "x", "of at least two dimensions, for its series and for time", x)
    axes = checks.axis(function, across, ndim, argument="across"), checks.axis(function, dim, ndim)
    if axes[0] == axes[1]:
        raise checks.wrong_value(function, "across", f"another dimension than dim, {dim}", across)
    moved = {
        name: each[(None,) * (ndim - each.ndim)].movedim(axes, (-2, -1)) for name, each in {"x": x, **tensors}.items()
    }
    for name, each in tensors.items():
        if moved[name].shape[-2] != 1:
            raise checks.wrong_value(function, name, "of size 1 along across, as every pair shares it", each)
    return moved.pop("x"), {**labels, **moved}


def _of_windows(frame: Frame, x: Tensor, acc_dtype: torch.dtype | None, ddof: int = 0) -> Tensor:
    series = frame.prepare({"x": x}, acc_dtype)
    windows, step = frame.over(series, ddof=ddof), series.within_reach(frame.step)
    return window_matrix_op([series.x], name_of(frame.function), windows.skip, step, windows)[0].to(series.dtype)  # type: ignore[no-any-return]


def _decayed(
    rate: Stated, x: Tensor, across: int, dim: int, step: int, decay: Decay, acc_dtype: Any, times: Tensor | None
) -> Tensor:
    function, step = rate.function, checks.integer(rate.function, "step", step, 1)
    x, labels = laid_out(function, x, across, dim, times=times, segments=decay.segments, **{rate.form: rate.value})
    rate, decay = rate._replace(value=labels[rate.form]), decay._replace(segments=labels["segments"])
    series, alpha, checked = rate.for_ops({"x": x}, decay, -1, acc_dtype, labels["times"])
    step = series.within_reach(step)
    if times is not None and saves_up_gaps(decay):  # Each pair then has decays of its own.
        rows = (rate.statistic({"x": row, "y": x}, decay, -1, acc_dtype, labels["times"]) for row in x.split(1, -2))
        return mirrored(torch.stack([each[..., ::step].mT.clone() for each in rows], -2))
    inputs = [series.x] if alpha is None else [alpha.expand(series.x.shape), series.x]
    return ewm_matrix_op(inputs, name_of(function), 0, step, checked)[0].to(series.dtype)  # type: ignore[no-any-return]


@along_time
def rolling_cov_matrix(
    x: Tensor,
    window: int | float,
    *,
    across: int = -2,
    ddof: int = 1,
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
    """The covariance of every pair of the series along `across`, over each window, where both are valid.

    That dimension and time's go, and [outputs, series, series] is appended. Each matrix is exactly symmetric. With
    missing values it need not be positive semidefinite. `times` and `segments` are shared by all its series.
    """
    x, labels = laid_out("rolling_cov_matrix", x, across, dim, times=times, segments=segments)
    frame = frames.rolling(
        "rolling_cov_matrix", window, min_periods, center, closed, step, -1, nan_policy, fill_value, **labels
    )
    return _of_windows(frame, x, acc_dtype, ddof)


@along_time
def rolling_corr_matrix(
    x: Tensor,
    window: int | float,
    *,
    across: int = -2,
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
    """As `rolling_cov_matrix`, for Pearson's correlation."""
    x, labels = laid_out("rolling_corr_matrix", x, across, dim, times=times, segments=segments)
    frame = frames.rolling(
        "rolling_corr_matrix", window, min_periods, center, closed, step, -1, nan_policy, fill_value, **labels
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
) -> Tensor:
    """As `rolling_cov_matrix`, over the series so far."""
    x, labels = laid_out("expanding_cov_matrix", x, across, dim, segments=segments)
    frame = frames.expanding("expanding_cov_matrix", min_periods, -1, nan_policy, fill_value, **labels, step=step)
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
) -> Tensor:
    """As `rolling_corr_matrix`, over the series so far."""
    x, labels = laid_out("expanding_corr_matrix", x, across, dim, segments=segments)
    frame = frames.expanding("expanding_corr_matrix", min_periods, -1, nan_policy, fill_value, **labels, step=step)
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
) -> Tensor:
    """As `rolling_cov_matrix`, for `ewm_cov`. All the series of a matrix share any tensor of decays."""
    rate = stated("ewm_cov_matrix", alpha, com, span, halflife)
    decay = Decay(min_periods, adjust, ignore_na, fill_value, segments, bias=bias)
    return _decayed(rate, x, across, dim, step, decay, acc_dtype, times)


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
) -> Tensor:
    """As `rolling_corr_matrix`, for `ewm_corr`. All the series of a matrix share any tensor of decays."""
    rate = stated("ewm_corr_matrix", alpha, com, span, halflife)
    decay = Decay(min_periods, adjust, ignore_na, fill_value, segments)
    return _decayed(rate, x, across, dim, step, decay, acc_dtype, times)

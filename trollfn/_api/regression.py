"""Least squares on several regressors."""

from collections.abc import Sequence
from math import nan
from typing import Any, NamedTuple

import torch
from torch import Tensor

from trollfn._frontend import checks, window_arguments
from trollfn._frontend.data_windows import Closed, Labels
from trollfn._frontend.decays import Rate, joint, stated
from trollfn._frontend.entry import along_time
from trollfn._frontend.groups import segments_or_groups
from trollfn._frontend.series import Series
from trollfn._frontend.window_arguments import MinPeriods, NanPolicy, Window
from trollfn._frontend.window_calls import Frame
from trollfn._ir.options import Decay
from trollfn._stats.regression.least_squares import MODELS, Model
from trollfn._stats.regression.wide_fits import MOST_REGRESSORS


class Fit(NamedTuple):
    """A least-squares fit at each position. `coefficients` has one more dimension, in front, for the regressors.

    `residual` is the output position's own `y` less its fitted value.
    """

    coefficients: Tensor
    intercept: Tensor
    r2: Tensor
    residual: Tensor


class FitWithStderr(NamedTuple):
    """A `Fit`, and the standard errors of its first two fields."""

    coefficients: Tensor
    intercept: Tensor
    r2: Tensor
    residual: Tensor
    stderr: Tensor
    intercept_stderr: Tensor


def regressors(function: str, x: object) -> dict[str, Tensor]:
    if not isinstance(x, (list, tuple)):
        raise checks.wrong_type(function, "x", "a list or tuple of tensors, such as [x] or x.unbind()", x)
    if not 1 <= len(x) <= MOST_REGRESSORS:
        raise checks.wrong_value(function, "the number of tensors in x", f"from 1 to {MOST_REGRESSORS}", len(x))
    return {f"x[{index}]": checks.real_tensor(function, f"x[{index}]", each) for index, each in enumerate(x)}


def asked(function: str, intercept: bool, ridge: float, stderr: bool) -> tuple[str, float]:
    """The model's name, and the ridge."""
    model = Model(checks.flag(function, "intercept", intercept), checks.flag(function, "stderr", stderr))
    ridge = checks.epsilon(function, ridge, "ridge")
    if model.stderr and ridge:
        raise checks.wrong_value(function, "ridge", "0 with stderr=True, as a penalty leaves no standard error", ridge)
    return list(MODELS)[list(MODELS.values()).index(model)], ridge


def assembled(name: str, results: Sequence[Tensor], series: Series, step: int = 1) -> Any:
    stderr = MODELS[name].stderr
    count = (len(results) - 3 - stderr) // (1 + stderr)
    fields = [torch.stack(list(results[:count])), *results[count : count + 3]]
    fields += [torch.stack(list(results[count + 3 : -1])), results[-1]] if stderr else []
    return (FitWithStderr if stderr else Fit)(*[series.restored(each, step) for each in fields])


def _fit(frame: Frame, y: Tensor, x: object, model: tuple[str, float], weights: Tensor | None, acc_dtype: Any) -> Any:
    if frame.sweep:
        return frame.each(lambda each: _fit(each, y, x, model, weights, acc_dtype))
    name, ridge = model
    series, results = frame.joint(name, {"y": y, **regressors(frame.function, x)}, weights, acc_dtype, eps=ridge)
    return assembled(name, results, series, frame.step)


@along_time
def rolling_ols(
    y: Tensor,
    x: Sequence[Tensor],
    window: Window,
    *,
    intercept: bool = True,
    ridge: float = 0.0,
    stderr: bool = False,
    sample_weights: Tensor | None = None,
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
) -> Any:
    """Least squares of `y` on the regressors `x` over each window, as a `Fit`, or with `stderr`, a `FitWithStderr`.

    `x` is a list of up to 128 tensors that each broadcast with `y`. A position counts only if all are valid there.
    A collinear window is NaN. With `intercept=False` the intercept is 0, and r2 is uncentred.

    `ridge` adds that multiple of the squared coefficients to the weighted sum of squares. r2 leaves it out.
    """
    labels = Labels(times, segments, groups, at, at_groups)
    frame = window_arguments.rolling(
        "rolling_ols", window, min_periods, center, closed, step, dim, nan_policy, fill_value, labels
    )
    return _fit(frame, y, x, asked("rolling_ols", intercept, ridge, stderr), sample_weights, acc_dtype)


@along_time
def expanding_ols(
    y: Tensor,
    x: Sequence[Tensor],
    *,
    intercept: bool = True,
    ridge: float = 0.0,
    stderr: bool = False,
    sample_weights: Tensor | None = None,
    min_periods: int = 1,
    dim: int = -1,
    nan_policy: NanPolicy = "omit",
    fill_value: float = nan,
    acc_dtype: torch.dtype | None = None,
    segments: Tensor | None = None,
    groups: Tensor | None = None,
) -> Any:
    """As `rolling_ols`, over the series so far."""
    frame = window_arguments.expanding("expanding_ols", min_periods, dim, nan_policy, fill_value, segments, groups)
    return _fit(frame, y, x, asked("expanding_ols", intercept, ridge, stderr), sample_weights, acc_dtype)


@along_time
def ewm_ols(
    y: Tensor,
    x: Sequence[Tensor],
    alpha: Rate = None,
    *,
    com: Rate = None,
    span: Rate = None,
    halflife: Rate = None,
    intercept: bool = True,
    ridge: float = 0.0,
    min_periods: int = 0,
    adjust: bool = True,
    ignore_na: bool = False,
    dim: int = -1,
    fill_value: float = nan,
    acc_dtype: torch.dtype | None = None,
    times: Tensor | None = None,
    segments: Tensor | None = None,
    groups: Tensor | None = None,
) -> Fit:
    """As `rolling_ols`, under exponential weights. The newest weighs 1, or with `adjust=False` they add up to 1."""
    rate, (name, ridge) = stated("ewm_ols", alpha, com, span, halflife), asked("ewm_ols", intercept, ridge, False)
    decay = Decay(
        min_periods, adjust, ignore_na, fill_value, segments_or_groups(rate.function, segments, groups), eps=ridge
    )
    series, alphas, decay = rate.for_ops({"y": y, **regressors("ewm_ols", x)}, decay, dim, acc_dtype, times)
    return assembled(name, joint(name, series, alphas, decay), series)  # type: ignore[no-any-return]

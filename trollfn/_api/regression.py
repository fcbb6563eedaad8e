"""Least squares on several regressors."""

from collections.abc import Sequence
from typing import Literal, overload

from torch import Tensor
from typing_extensions import Unpack

from trollfn._api.options import (
    ExpandingMoments,
    Exponential,
    Rate,
    RollingMoments,
    Window,
)
from trollfn._frontend import fits
from trollfn._frontend.call import EWM, EXPANDING, REGRESSORS, ROLLING
from trollfn._frontend.entry import public
from trollfn._frontend.results import Fit, FitWithStderr


@overload
def rolling_ols(
    y: Tensor,
    x: Sequence[Tensor],
    window: Window,
    *,
    intercept: bool = True,
    ridge: float = 0.0,
    stderr: Literal[False] = False,
    **options: Unpack[RollingMoments],
) -> Fit: ...
@overload
def rolling_ols(
    y: Tensor,
    x: Sequence[Tensor],
    window: Window,
    *,
    intercept: bool = True,
    ridge: float = 0.0,
    stderr: Literal[True],
    **options: Unpack[RollingMoments],
) -> FitWithStderr: ...
@overload
def rolling_ols(
    y: Tensor,
    x: Sequence[Tensor],
    window: Window,
    *,
    intercept: bool = True,
    ridge: float = 0.0,
    stderr: bool,
    **options: Unpack[RollingMoments],
) -> Fit | FitWithStderr: ...
@public(ROLLING, fits.of_windows, "ols", x_is=REGRESSORS)
def rolling_ols(
    y: Tensor,
    x: Sequence[Tensor],
    window: Window,
    *,
    intercept: bool = True,
    ridge: float = 0.0,
    stderr: bool = False,
    **options: Unpack[RollingMoments],
) -> Fit | FitWithStderr:
    """The least-squares fit of `y` on several regressors over each window.

    It equals statsmodels' `RollingOLS`, or with `sample_weights`, its `WLS` of each window. If the regressors are
    collinear, every field is NaN.

    Args:
        y: The series to fit, with time along `dim`.
        x: A list of up to 128 regressors, each of which broadcasts with `y`. A position counts only if all are
            valid there.

    Returns:
        A `Fit`, whose fields are `coefficients`, `intercept`, `r2` and `residual`. The coefficients have a new
        first dimension for the regressors. With `stderr=True`, it is a `FitWithStderr`.

    Examples:
        >>> a, b = torch.tensor([0.0, 1.0, 2.0, 4.0]), torch.tensor([1.0, 0.0, 2.0, 1.0])
        >>> y = 0.5 + 1.5 * a - 2.5 * b
        >>> trollfn.rolling_ols(y, [a, b], 3).coefficients
        tensor([[    nan,     nan,  1.5000,  1.5000],
                [    nan,     nan, -2.5000, -2.5000]])
    """


@overload
def expanding_ols(
    y: Tensor,
    x: Sequence[Tensor],
    *,
    intercept: bool = True,
    ridge: float = 0.0,
    stderr: Literal[False] = False,
    **options: Unpack[ExpandingMoments],
) -> Fit: ...
@overload
def expanding_ols(
    y: Tensor,
    x: Sequence[Tensor],
    *,
    intercept: bool = True,
    ridge: float = 0.0,
    stderr: Literal[True],
    **options: Unpack[ExpandingMoments],
) -> FitWithStderr: ...
@overload
def expanding_ols(
    y: Tensor,
    x: Sequence[Tensor],
    *,
    intercept: bool = True,
    ridge: float = 0.0,
    stderr: bool,
    **options: Unpack[ExpandingMoments],
) -> Fit | FitWithStderr: ...
@public(EXPANDING, fits.of_windows, "ols", x_is=REGRESSORS)
def expanding_ols(
    y: Tensor,
    x: Sequence[Tensor],
    *,
    intercept: bool = True,
    ridge: float = 0.0,
    stderr: bool = False,
    **options: Unpack[ExpandingMoments],
) -> Fit | FitWithStderr:
    """The least-squares fit of `y` on several regressors over the series so far.

    If the regressors are collinear, every field is NaN.

    Args:
        y: The series to fit, with time along `dim`.
        x: A list of up to 128 regressors, each of which broadcasts with `y`. A position counts only if all are
            valid there.

    Returns:
        A `Fit`, whose fields are `coefficients`, `intercept`, `r2` and `residual`. The coefficients have a new
        first dimension for the regressors. With `stderr=True`, it is a `FitWithStderr`.

    Examples:
        >>> a, b = torch.tensor([0.0, 1.0, 2.0, 4.0]), torch.tensor([1.0, 0.0, 2.0, 1.0])
        >>> y = 0.5 + 1.5 * a - 2.5 * b
        >>> trollfn.expanding_ols(y, [a, b]).intercept
        tensor([   nan,    nan, 0.5000, 0.5000])
    """


@public(EWM, fits.of_decays, "ols", x_is=REGRESSORS)
def ewm_ols(
    y: Tensor,
    x: Sequence[Tensor],
    alpha: Rate = None,
    *,
    intercept: bool = True,
    ridge: float = 0.0,
    **options: Unpack[Exponential],
) -> Fit:
    """The exponentially weighted least-squares fit of `y` on several regressors.

    If the regressors are collinear, every field is NaN. The scale of the weights matters only to `ridge`: the
    newest valid value has the weight 1, or with `adjust=False`, the weights add up to 1.

    Args:
        y: The series to fit, with time along `dim`.
        x: A list of up to 128 regressors, each of which broadcasts with `y`. A position counts only if all are
            valid there.

    Returns:
        A `Fit`, whose fields are `coefficients`, `intercept`, `r2` and `residual`. The coefficients have a new
        first dimension for the regressors.

    Examples:
        >>> a, b = torch.tensor([0.0, 1.0, 2.0, 4.0]), torch.tensor([1.0, 0.0, 2.0, 1.0])
        >>> y = 0.5 + 1.5 * a - 2.5 * b
        >>> trollfn.ewm_ols(y, [a, b], halflife=10).coefficients
        tensor([[    nan,     nan,  1.5000,  1.5000],
                [    nan,     nan, -2.5000, -2.5000]])
    """

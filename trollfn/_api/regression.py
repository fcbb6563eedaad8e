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
    """Least squares of `y` on the regressors `x` over each window, as a `Fit`, or with `stderr`, a `FitWithStderr`.

    `x` is a list of up to 128 tensors that each broadcast with `y`. A position counts only if all are valid there.
    A collinear window is NaN. With `intercept=False` the intercept is 0, and r2 is uncentred.

    `ridge` adds that multiple of the squared coefficients to the weighted sum of squares. r2 leaves it out.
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
    """As `rolling_ols`, over the series so far."""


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
    """As `rolling_ols`, under exponential weights. The newest weighs 1, or with `adjust=False` they add up to 1."""

"""The named tuples that functions return."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from trollfn._stats.moments.power_sums import Moments


class Regression(NamedTuple):
    """The least-squares line at each position, as `rolling_linregress` and `expanding_linregress` return it.

    Attributes:
        slope: The change in `y` for one unit of `x`.
        intercept: The line's value where `x` is 0.
        r2: The share of the variance of `y` that the line explains.
        residual: The `y` at the output's own position, minus its fitted value.
    """

    slope: Tensor
    intercept: Tensor
    r2: Tensor
    residual: Tensor


class Fit(NamedTuple):
    """The least-squares fit at each position, as `rolling_ols` and the other `_ols` functions return it.

    Attributes:
        coefficients: The slopes, with a new first dimension for the regressors.
        intercept: The fitted value where every regressor is 0. It is 0 with `intercept=False`.
        r2: The share of the variance of `y` that the fit explains. It is uncentred with `intercept=False`.
        residual: The `y` at the output's own position, minus its fitted value. It is not weighted.
    """

    coefficients: Tensor
    intercept: Tensor
    r2: Tensor
    residual: Tensor


class FitWithStderr(NamedTuple):
    """The four fields of a `Fit`, followed by standard errors. A fit returns this with `stderr=True`.

    Attributes:
        stderr: The standard errors of `coefficients`, in the same shape.
        intercept_stderr: The standard error of `intercept`.
    """

    coefficients: Tensor
    intercept: Tensor
    r2: Tensor
    residual: Tensor
    stderr: Tensor
    intercept_stderr: Tensor


# Pickles and exported programs store these by their public names, so that moving a class breaks none of them.
for _record in (Regression, Fit, FitWithStderr, Moments):
    _record.__module__ = "trollfn"
    pytree._register_namedtuple(_record, serialized_type_name=f"trollfn.{_record.__name__}")
    torch.serialization.add_safe_globals([_record])

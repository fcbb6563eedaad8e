"""The named tuples that functions return."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from trollfn._stats.moments.power_sums import Moments


class Regression(NamedTuple):
    """The least-squares line of each window. `residual` is the output position's own value less its fitted value."""

    slope: Tensor
    intercept: Tensor
    r2: Tensor
    residual: Tensor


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


# Pickles and exported programs store these by their public names, so that moving a class breaks none of them.
for _record in (Regression, Fit, FitWithStderr, Moments):
    _record.__module__ = "trollfn"
    pytree._register_namedtuple(_record, serialized_type_name=f"trollfn.{_record.__name__}")
    torch.serialization.add_safe_globals([_record])

"""The covariance or correlation of every pair of some series."""

from torch import Tensor
from typing_extensions import Unpack

from trollfn._api.options import (
    ExpandingSums,
    Exponential,
    Rate,
    RollingSums,
    Window,
)
from trollfn._frontend import matrices
from trollfn._frontend.call import EWM, EXPANDING, ROLLING
from trollfn._frontend.entry import public


@public(ROLLING, matrices.of_windows, "cov", is_matrix=True)
def rolling_cov_matrix(
    x: Tensor, window: Window, *, across: int = -2, ddof: int = 1, **options: Unpack[RollingSums]
) -> Tensor:
    """The covariance of every pair of the series along `across`, over each window, where both are valid.

    That dimension and time's go, and [outputs, series, series] is appended. Each matrix is exactly symmetric. With
    missing values it need not be positive semidefinite. `times` and `segments` are shared by all its series.
    """


@public(ROLLING, matrices.of_windows, "corr", is_matrix=True)
def rolling_corr_matrix(x: Tensor, window: Window, *, across: int = -2, **options: Unpack[RollingSums]) -> Tensor:
    """As `rolling_cov_matrix`, for Pearson's correlation."""


@public(EXPANDING, matrices.of_windows, "cov", is_matrix=True)
def expanding_cov_matrix(
    x: Tensor, *, across: int = -2, ddof: int = 1, step: int = 1, **options: Unpack[ExpandingSums]
) -> Tensor:
    """As `rolling_cov_matrix`, over the series so far."""


@public(EXPANDING, matrices.of_windows, "corr", is_matrix=True)
def expanding_corr_matrix(x: Tensor, *, across: int = -2, step: int = 1, **options: Unpack[ExpandingSums]) -> Tensor:
    """As `rolling_corr_matrix`, over the series so far."""


@public(EWM, matrices.of_decays, "cov", is_matrix=True)
def ewm_cov_matrix(
    x: Tensor,
    alpha: Rate = None,
    *,
    across: int = -2,
    bias: bool = False,
    step: int = 1,
    **options: Unpack[Exponential],
) -> Tensor:
    """As `rolling_cov_matrix`, for `ewm_cov`. All the series of a matrix share any tensor of decays."""


@public(EWM, matrices.of_decays, "corr", is_matrix=True)
def ewm_corr_matrix(
    x: Tensor, alpha: Rate = None, *, across: int = -2, step: int = 1, **options: Unpack[Exponential]
) -> Tensor:
    """As `rolling_corr_matrix`, for `ewm_corr`. All the series of a matrix share any tensor of decays."""

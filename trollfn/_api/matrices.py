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
    """The covariance matrix of several series over each window.

    Each entry is `rolling_cov` of one pair, on the positions where both are valid. So with missing values, a matrix
    need not be positive semidefinite. It is always exactly symmetric. All its series share the same `times` and
    ids.

    Args:
        x: The series, which lie along `across`, with time along `dim`.

    Returns:
        A tensor of shape `[..., outputs, n, n]` for n series, where `...` are the dimensions other than `across`
        and `dim`.

    Examples:
        >>> x = torch.tensor([[1.0, 2.0, 3.0], [6.0, 2.0, 4.0]])  # [series, time]
        >>> trollfn.rolling_cov_matrix(x, 3)[-1]
        tensor([[ 1., -1.],
                [-1.,  4.]])
    """


@public(ROLLING, matrices.of_windows, "corr", is_matrix=True)
def rolling_corr_matrix(x: Tensor, window: Window, *, across: int = -2, **options: Unpack[RollingSums]) -> Tensor:
    """The correlation matrix of several series over each window.

    Each entry is `rolling_corr` of one pair, on the positions where both are valid. So with missing values, a
    matrix need not be positive semidefinite. It is always exactly symmetric. All its series share the same `times`
    and ids.

    Args:
        x: The series, which lie along `across`, with time along `dim`.

    Returns:
        A tensor of shape `[..., outputs, n, n]` for n series, where `...` are the dimensions other than `across`
        and `dim`.

    Examples:
        >>> x = torch.tensor([[1.0, 2.0, 3.0], [6.0, 2.0, 4.0]])  # [series, time]
        >>> trollfn.rolling_corr_matrix(x, 3)[-1]
        tensor([[ 1.0000, -0.5000],
                [-0.5000,  1.0000]])
    """


@public(EXPANDING, matrices.of_windows, "cov", is_matrix=True)
def expanding_cov_matrix(
    x: Tensor, *, across: int = -2, ddof: int = 1, step: int = 1, **options: Unpack[ExpandingSums]
) -> Tensor:
    """The covariance matrix of several series so far.

    Each entry is `expanding_cov` of one pair, on the positions where both are valid. So with missing values, a
    matrix need not be positive semidefinite. It is always exactly symmetric. All its series share the same ids.

    Args:
        x: The series, which lie along `across`, with time along `dim`.

    Returns:
        A tensor of shape `[..., outputs, n, n]` for n series, where `...` are the dimensions other than `across`
        and `dim`.

    Examples:
        >>> x = torch.tensor([[1.0, 2.0, 3.0], [6.0, 2.0, 4.0]])  # [series, time]
        >>> trollfn.expanding_cov_matrix(x)[-1]
        tensor([[ 1., -1.],
                [-1.,  4.]])
    """


@public(EXPANDING, matrices.of_windows, "corr", is_matrix=True)
def expanding_corr_matrix(x: Tensor, *, across: int = -2, step: int = 1, **options: Unpack[ExpandingSums]) -> Tensor:
    """The correlation matrix of several series so far.

    Each entry is `expanding_corr` of one pair, on the positions where both are valid. So with missing values, a
    matrix need not be positive semidefinite. It is always exactly symmetric. All its series share the same ids.

    Args:
        x: The series, which lie along `across`, with time along `dim`.

    Returns:
        A tensor of shape `[..., outputs, n, n]` for n series, where `...` are the dimensions other than `across`
        and `dim`.

    Examples:
        >>> x = torch.tensor([[1.0, 2.0, 3.0], [6.0, 2.0, 4.0]])  # [series, time]
        >>> trollfn.expanding_corr_matrix(x)[-1]
        tensor([[ 1.0000, -0.5000],
                [-0.5000,  1.0000]])
    """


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
    """The exponentially weighted covariance matrix of several series.

    Each entry is `ewm_cov` of one pair, on the positions where both are valid. So with missing values, a matrix
    need not be positive semidefinite. It is always exactly symmetric. All its series share the same `times`, ids
    and decays.

    Args:
        x: The series, which lie along `across`, with time along `dim`.

    Returns:
        A tensor of shape `[..., outputs, n, n]` for n series, where `...` are the dimensions other than `across`
        and `dim`.

    Examples:
        >>> x = torch.tensor([[1.0, 2.0, 3.0], [6.0, 2.0, 4.0]])  # [series, time]
        >>> trollfn.ewm_cov_matrix(x, 0.5)[-1]
        tensor([[ 0.9286, -0.2857],
                [-0.2857,  2.8571]])
    """


@public(EWM, matrices.of_decays, "corr", is_matrix=True)
def ewm_corr_matrix(
    x: Tensor, alpha: Rate = None, *, across: int = -2, step: int = 1, **options: Unpack[Exponential]
) -> Tensor:
    """The exponentially weighted correlation matrix of several series.

    Each entry is `ewm_corr` of one pair, on the positions where both are valid. So with missing values, a matrix
    need not be positive semidefinite. It is always exactly symmetric. All its series share the same `times`, ids
    and decays.

    Args:
        x: The series, which lie along `across`, with time along `dim`.

    Returns:
        A tensor of shape `[..., outputs, n, n]` for n series, where `...` are the dimensions other than `across`
        and `dim`.

    Examples:
        >>> x = torch.tensor([[1.0, 2.0, 3.0], [6.0, 2.0, 4.0]])  # [series, time]
        >>> trollfn.ewm_corr_matrix(x, 0.5)[-1]
        tensor([[ 1.0000, -0.1754],
                [-0.1754,  1.0000]])
    """

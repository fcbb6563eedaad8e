"""The exponentially weighted statistics."""

from typing import Literal

from torch import Tensor
from typing_extensions import Unpack

from trollfn._api.options import (
    Exponential,
    Rate,
)
from trollfn._frontend import decays
from trollfn._frontend.call import EWM
from trollfn._frontend.entry import public


@public(EWM, decays.statistic, "sum")
def ewm_sum(x: Tensor, alpha: Rate = None, **options: Unpack[Exponential]) -> Tensor:
    """The sum so far, in which each value's weight shrinks by `1 - alpha` a step. `adjust` must be True."""


@public(EWM, decays.statistic, "mean")
def ewm_mean(
    x: Tensor,
    alpha: Rate = None,
    *,
    initial: float | Tensor | Literal["mean"] | None = None,
    **options: Unpack[Exponential],
) -> Tensor:
    """The exponentially weighted mean.

    With `adjust=False`, `initial` is the mean before each segment's first valid value: a number, or a tensor that
    broadcasts to the result's shape without `dim`. Or it is "mean", to start from the plain mean of the first
    `min_periods` values, as TA-Lib does.
    """


@public(EWM, decays.statistic, "var")
def ewm_var(x: Tensor, alpha: Rate = None, *, bias: bool = False, **options: Unpack[Exponential]) -> Tensor:
    """The exponentially weighted variance, corrected for bias unless `bias`."""


@public(EWM, decays.statistic, "std")
def ewm_std(x: Tensor, alpha: Rate = None, *, bias: bool = False, **options: Unpack[Exponential]) -> Tensor:
    """The square root of `ewm_var`."""


@public(EWM, decays.statistic, "zscore")
def ewm_zscore(
    x: Tensor, alpha: Rate = None, *, bias: bool = False, eps: float = 0.0, **options: Unpack[Exponential]
) -> Tensor:
    """`(x - ewm_mean) / (ewm_std + eps)`. NaN where `x` is missing or the divisor is 0."""


@public(EWM, decays.statistic, "cov")
def ewm_cov(x: Tensor, y: Tensor, alpha: Rate = None, *, bias: bool = False, **options: Unpack[Exponential]) -> Tensor:
    """The exponentially weighted covariance, where both are valid. `x` and `y` broadcast."""


@public(EWM, decays.statistic, "corr")
def ewm_corr(x: Tensor, y: Tensor, alpha: Rate = None, **options: Unpack[Exponential]) -> Tensor:
    """The exponentially weighted correlation, where both are valid. NaN while either is constant."""

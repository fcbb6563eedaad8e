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
    """The exponentially weighted sum: `total = (1 - alpha) * total + x`.

    Args:
        adjust: It must be True, because the other weights define only a mean.

    Examples:
        >>> x = torch.tensor([4.0, 0.0, 8.0, 2.0])
        >>> trollfn.ewm_sum(x, 0.5)
        tensor([4.0000, 2.0000, 9.0000, 6.5000])
    """


@public(EWM, decays.statistic, "mean")
def ewm_mean(
    x: Tensor,
    alpha: Rate = None,
    *,
    initial: float | Tensor | Literal["mean"] | None = None,
    **options: Unpack[Exponential],
) -> Tensor:
    """The exponentially weighted mean: `sum(w * x) / sum(w)`, with weights w that shrink with a value's age.

    At a missing value, the result repeats the one before.

    Args:
        initial: The mean before each segment's first valid value. It is a number, or a tensor that broadcasts to
            the result's shape without `dim`. Or pass "mean" to start from the plain mean of the first `min_periods`
            values, as TA-Lib does. It needs `adjust=False` and no `times`.

    Examples:
        >>> x = torch.tensor([4.0, 0.0, 8.0, 2.0])
        >>> trollfn.ewm_mean(x, 0.5)
        tensor([4.0000, 1.3333, 5.1429, 3.4667])
        >>> trollfn.ewm_mean(x, span=3, adjust=False)
        tensor([4.0000, 2.0000, 5.0000, 3.5000])
    """


@public(EWM, decays.statistic, "var")
def ewm_var(x: Tensor, alpha: Rate = None, *, bias: bool = False, **options: Unpack[Exponential]) -> Tensor:
    """The exponentially weighted variance: `sum(w * (x - mean)**2) / sum(w)`, by default corrected for bias.

    Examples:
        >>> x = torch.tensor([4.0, 0.0, 8.0, 2.0])
        >>> trollfn.ewm_var(x, 0.5)
        tensor([    nan,  8.0000, 21.7143, 13.2571])
    """


@public(EWM, decays.statistic, "std")
def ewm_std(x: Tensor, alpha: Rate = None, *, bias: bool = False, **options: Unpack[Exponential]) -> Tensor:
    """The exponentially weighted standard deviation, which is the square root of `ewm_var`.

    Examples:
        >>> x = torch.tensor([4.0, 0.0, 8.0, 2.0])
        >>> trollfn.ewm_std(x, halflife=2)
        tensor([   nan, 2.8284, 4.3444, 3.5295])
    """


@public(EWM, decays.statistic, "zscore")
def ewm_zscore(
    x: Tensor, alpha: Rate = None, *, bias: bool = False, eps: float = 0.0, **options: Unpack[Exponential]
) -> Tensor:
    """The exponentially weighted z-score: `(x - ewm_mean) / (ewm_std + eps)`.

    The mean and the standard deviation include the value itself. The result is NaN where `x` is missing or the
    divisor is 0.

    Examples:
        >>> x = torch.tensor([4.0, 0.0, 8.0, 2.0])
        >>> trollfn.ewm_zscore(x, span=3)
        tensor([    nan, -0.4714,  0.6131, -0.4028])
    """


@public(EWM, decays.statistic, "cov")
def ewm_cov(x: Tensor, y: Tensor, alpha: Rate = None, *, bias: bool = False, **options: Unpack[Exponential]) -> Tensor:
    """The exponentially weighted covariance of two series.

    It is `sum(w * (x - mean(x)) * (y - mean(y))) / sum(w)`, by default corrected for bias.

    Examples:
        >>> x = torch.tensor([4.0, 0.0, 8.0, 2.0])
        >>> y = torch.tensor([1.0, 2.0, 4.0, 3.0])
        >>> trollfn.ewm_cov(x, y, 0.5)
        tensor([    nan, -2.0000,  6.0000,  2.5714])
    """


@public(EWM, decays.statistic, "corr")
def ewm_corr(x: Tensor, y: Tensor, alpha: Rate = None, **options: Unpack[Exponential]) -> Tensor:
    """The exponentially weighted correlation of two series.

    It lies in [-1, 1], and is NaN for as long as either series has been constant.

    Examples:
        >>> x = torch.tensor([4.0, 0.0, 8.0, 2.0])
        >>> y = torch.tensor([1.0, 2.0, 4.0, 3.0])
        >>> trollfn.ewm_corr(x, y, 0.5)
        tensor([    nan, -1.0000,  0.8143,  0.6823])
    """

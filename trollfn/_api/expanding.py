"""The expanding statistics, whose window is the whole series so far."""

from collections.abc import Sequence

import torch
from torch import Tensor
from typing_extensions import Unpack

from trollfn._api.options import (
    Expanding,
    ExpandingMoments,
    ExpandingSums,
    Interpolation,
    RankMethod,
    Ties,
)
from trollfn._frontend import statistics
from trollfn._frontend.call import EXPANDING, NEEDS_EVERY_VALUE
from trollfn._frontend.entry import public
from trollfn._frontend.results import Regression


@public(EXPANDING, statistics.reduce, "count")
def expanding_count(x: Tensor, **options: Unpack[Expanding]) -> Tensor:
    """The number of values so far that are not NaN.

    As in pandas, ±inf is counted, although the other statistics skip it.

    Args:
        min_periods: The fewest positions that give an answer, whether or not their values are missing.
        nan_policy: With "propagate", the result is NaN if any of the values is NaN.
        fill_value: The result where there are fewer than `min_periods` positions.

    Examples:
        >>> x = torch.tensor([1.0, torch.nan, 4.0, 8.0])
        >>> trollfn.expanding_count(x)
        tensor([1., 1., 2., 3.])
    """


@public(EXPANDING, statistics.reduce, "sum")
def expanding_sum(x: Tensor, *, dtype: torch.dtype | None = None, **options: Unpack[ExpandingMoments]) -> Tensor:
    """The sum of the series so far.

    With `dtype=torch.int64`, integers are added exactly, and a sum beyond the range of int64 wraps around.

    Examples:
        >>> x = torch.tensor([1.0, 2.0, 4.0, 8.0])
        >>> trollfn.expanding_sum(x)
        tensor([ 1.,  3.,  7., 15.])
    """


@public(EXPANDING, statistics.reduce, "mean")
def expanding_mean(x: Tensor, **options: Unpack[ExpandingMoments]) -> Tensor:
    """The mean of the series so far.

    The mean of equal values is exactly that value. With `sample_weights` w, it is `sum(w * x) / sum(w)`.

    Examples:
        >>> x = torch.tensor([1.0, 3.0, torch.nan, 8.0])
        >>> trollfn.expanding_mean(x)
        tensor([1., 2., 2., 4.])
    """


@public(EXPANDING, statistics.reduce, "prod")
def expanding_prod(x: Tensor, **options: Unpack[ExpandingSums]) -> Tensor:
    """The product of the series so far.

    Examples:
        >>> x = torch.tensor([1.0, 2.0, 4.0, 8.0])
        >>> trollfn.expanding_prod(x)
        tensor([ 1.,  2.,  8., 64.])
    """


@public(EXPANDING, statistics.reduce, "var")
def expanding_var(x: Tensor, *, ddof: int = 1, **options: Unpack[ExpandingMoments]) -> Tensor:
    """The variance of the series so far: `sum((x - mean)**2) / (n - ddof)`, over its n valid values.

    It is exactly 0 for a constant, and NaN if `n <= ddof`.

    Examples:
        >>> x = torch.tensor([1.0, 3.0, 5.0, 11.0])
        >>> trollfn.expanding_var(x)
        tensor([    nan,  2.0000,  4.0000, 18.6667])
    """


@public(EXPANDING, statistics.reduce, "std")
def expanding_std(x: Tensor, *, ddof: int = 1, **options: Unpack[ExpandingMoments]) -> Tensor:
    """The standard deviation of the series so far: `sqrt(sum((x - mean)**2) / (n - ddof))`, over its n valid values.

    It is exactly 0 for a constant, and NaN if `n <= ddof`.

    Examples:
        >>> x = torch.tensor([1.0, 3.0, 5.0, 11.0])
        >>> trollfn.expanding_std(x)
        tensor([   nan, 1.4142, 2.0000, 4.3205])
    """


@public(EXPANDING, statistics.reduce, "sem")
def expanding_sem(x: Tensor, *, ddof: int = 1, **options: Unpack[ExpandingSums]) -> Tensor:
    """The standard error of the mean of the series so far: `std / sqrt(n)`, for its n valid values.

    Examples:
        >>> x = torch.tensor([1.0, 3.0, 5.0, 11.0])
        >>> trollfn.expanding_sem(x)
        tensor([   nan, 1.0000, 1.1547, 2.1602])
    """


@public(EXPANDING, statistics.reduce, "zscore")
def expanding_zscore(x: Tensor, *, ddof: int = 1, eps: float = 0.0, **options: Unpack[ExpandingMoments]) -> Tensor:
    """The z-score of each value against the series so far, itself included: `(x - mean) / (std + eps)`.

    It is NaN where `x` is missing or the divisor is 0.

    Examples:
        >>> x = torch.tensor([1.0, 3.0, 5.0, 11.0])
        >>> trollfn.expanding_zscore(x)
        tensor([   nan, 0.7071, 1.0000, 1.3887])
    """


@public(EXPANDING, statistics.reduce, "skew")
def expanding_skew(x: Tensor, **options: Unpack[ExpandingSums]) -> Tensor:
    """The skewness of the series so far, corrected for bias as in pandas.

    It is `sqrt(n * (n - 1)) / (n - 2) * m3 / m2**1.5`, where `mk` is the mean of `(x - mean)**k` over the n valid
    values. It is NaN for a constant, and for fewer than 3 values.

    Examples:
        >>> x = torch.tensor([1.0, 2.0, 4.0, 9.0])
        >>> trollfn.expanding_skew(x)
        tensor([   nan,    nan, 0.9352, 1.3309])
    """


@public(EXPANDING, statistics.reduce, "kurt")
def expanding_kurt(x: Tensor, **options: Unpack[ExpandingSums]) -> Tensor:
    """The excess kurtosis of the series so far, corrected for bias as in pandas.

    It is `(n - 1) / ((n - 2) * (n - 3)) * ((n + 1) * (m4 / m2**2 - 3) + 6)`, where `mk` is the mean of
    `(x - mean)**k` over the n valid values. It is NaN for a constant, and for fewer than 4 values.

    Examples:
        >>> x = torch.tensor([1.0, 2.0, 4.0, 9.0, 3.0])
        >>> trollfn.expanding_kurt(x)
        tensor([   nan,    nan,    nan, 1.5000, 2.6751])
    """


@public(EXPANDING, statistics.reduce, "cov")
def expanding_cov(x: Tensor, y: Tensor, *, ddof: int = 1, **options: Unpack[ExpandingMoments]) -> Tensor:
    """The covariance of two series so far.

    It is `sum((x - mean(x)) * (y - mean(y))) / (n - ddof)`, over the n positions where both are valid.

    Examples:
        >>> x = torch.tensor([1.0, 2.0, 3.0, 4.0])
        >>> y = torch.tensor([2.0, 4.0, 6.0, 3.0])
        >>> trollfn.expanding_cov(x, y)
        tensor([   nan, 1.0000, 2.0000, 0.8333])
    """


@public(EXPANDING, statistics.reduce, "corr")
def expanding_corr(x: Tensor, y: Tensor, **options: Unpack[ExpandingMoments]) -> Tensor:
    """Pearson's correlation of two series so far.

    It lies in [-1, 1], and is NaN if either series is constant there.

    Examples:
        >>> x = torch.tensor([1.0, 2.0, 3.0, 4.0])
        >>> y = torch.tensor([2.0, 4.0, 6.0, 3.0])
        >>> trollfn.expanding_corr(x, y)
        tensor([   nan, 1.0000, 1.0000, 0.3780])
    """


@public(EXPANDING, statistics.regression, "linregress")
def expanding_linregress(y: Tensor, *, x: Tensor | None = None, **options: Unpack[ExpandingMoments]) -> Regression:
    """The least-squares line of `y` on `x` over the series so far.

    By default `x` is the position, counted from the output's own. So `slope` is the trend per step, and `intercept`
    is the line's value now. A missing value is skipped, and the others keep their positions.

    Args:
        y: The series to fit, with time along `dim`.
        x: The regressor, which broadcasts with `y`. A position counts only if both are valid there.

    Returns:
        A `Regression`, whose fields are `slope`, `intercept`, `r2` and `residual`.

    Examples:
        >>> y = torch.tensor([1.0, 3.0, 5.0, 8.0])
        >>> trollfn.expanding_linregress(y).slope
        tensor([   nan, 2.0000, 2.0000, 2.3000])
    """


@public(EXPANDING, statistics.reduce, "min")
def expanding_min(x: Tensor, *, dtype: torch.dtype | None = None, **options: Unpack[Expanding]) -> Tensor:
    """The minimum of the series so far.

    If several values tie, the gradient goes to the oldest.

    Examples:
        >>> x = torch.tensor([3.0, 1.0, 4.0, 1.0, 5.0])
        >>> trollfn.expanding_min(x)
        tensor([3., 1., 1., 1., 1.])
    """


@public(EXPANDING, statistics.reduce, "max")
def expanding_max(x: Tensor, *, dtype: torch.dtype | None = None, **options: Unpack[Expanding]) -> Tensor:
    """The maximum of the series so far.

    If several values tie, the gradient goes to the oldest.

    Examples:
        >>> x = torch.tensor([3.0, 1.0, 4.0, 1.0, 5.0])
        >>> trollfn.expanding_max(x)
        tensor([3., 3., 4., 4., 5.])
    """


@public(EXPANDING, statistics.reduce, "argmin")
def expanding_argmin(x: Tensor, *, ties: Ties = "oldest", **options: Unpack[Expanding]) -> Tensor:
    """How many steps ago the minimum of the series so far occurred.

    The result counts back from the output's position, so it is 0 if that holds the minimum. It is a float, so that
    it can be NaN.

    Examples:
        >>> x = torch.tensor([3.0, 1.0, 4.0, 1.0, 5.0])
        >>> trollfn.expanding_argmin(x)
        tensor([0., 0., 1., 2., 3.])
    """


@public(EXPANDING, statistics.reduce, "argmax")
def expanding_argmax(x: Tensor, *, ties: Ties = "oldest", **options: Unpack[Expanding]) -> Tensor:
    """How many steps ago the maximum of the series so far occurred.

    The result counts back from the output's position, so it is 0 if that holds the maximum. It is a float, so that
    it can be NaN.

    Examples:
        >>> x = torch.tensor([3.0, 1.0, 4.0, 1.0, 5.0])
        >>> trollfn.expanding_argmax(x)
        tensor([0., 1., 0., 1., 0.])
    """


@public(EXPANDING, statistics.reduce, "first")
def expanding_first(x: Tensor, *, dtype: torch.dtype | None = None, **options: Unpack[Expanding]) -> Tensor:
    """The oldest valid value of the series so far.

    Examples:
        >>> x = torch.tensor([torch.nan, 2.0, 4.0, torch.nan, 8.0])
        >>> trollfn.expanding_first(x)
        tensor([nan, 2., 2., 2., 2.])
    """


@public(EXPANDING, statistics.reduce, "last")
def expanding_last(x: Tensor, *, dtype: torch.dtype | None = None, **options: Unpack[Expanding]) -> Tensor:
    """The newest valid value of the series so far.

    Examples:
        >>> x = torch.tensor([torch.nan, 2.0, 4.0, torch.nan, 8.0])
        >>> trollfn.expanding_last(x)
        tensor([nan, 2., 4., 4., 8.])
    """


@public(EXPANDING, statistics.quantile, "median", cannot_stream=NEEDS_EVERY_VALUE)
def expanding_median(x: Tensor, **options: Unpack[Expanding]) -> Tensor:
    """The median of the series so far: the middle value, or the mean of the two middle ones.

    Examples:
        >>> x = torch.tensor([1.0, 9.0, 2.0, 3.0, 4.0])
        >>> trollfn.expanding_median(x)
        tensor([1.0000, 5.0000, 2.0000, 2.5000, 3.0000])
    """


@public(EXPANDING, statistics.quantile, "quantile", cannot_stream=NEEDS_EVERY_VALUE)
def expanding_quantile(
    x: Tensor, q: float | Sequence[float], *, interpolation: Interpolation = "linear", **options: Unpack[Expanding]
) -> Tensor:
    """The `q` quantile of the series so far.

    It lies at the index `q * (n - 1)` among the n valid values, in sorted order.

    Returns:
        A tensor with the shape of the series. A list of `q` adds a leading dimension.

    Examples:
        >>> x = torch.tensor([1.0, 9.0, 5.0, 3.0])
        >>> trollfn.expanding_quantile(x, [0.25, 0.75])
        tensor([[1.0000, 3.0000, 3.0000, 2.5000],
                [1.0000, 7.0000, 7.0000, 6.0000]])
    """


@public(EXPANDING, statistics.rank, "rank", cannot_stream=NEEDS_EVERY_VALUE)
def expanding_rank(
    x: Tensor,
    *,
    method: RankMethod = "average",
    ascending: bool = True,
    pct: bool = False,
    **options: Unpack[Expanding],
) -> Tensor:
    """The rank of each value in the series so far, counted from 1. It is NaN where `x` is missing.

    Examples:
        >>> x = torch.tensor([3.0, 1.0, 4.0, 1.0, 5.0])
        >>> trollfn.expanding_rank(x)
        tensor([1.0000, 1.0000, 3.0000, 1.5000, 5.0000])
    """


@public(EXPANDING, statistics.direct, "nunique", cannot_stream=NEEDS_EVERY_VALUE)
def expanding_nunique(x: Tensor, **options: Unpack[Expanding]) -> Tensor:
    """The number of different valid values in the series so far.

    Examples:
        >>> x = torch.tensor([1.0, 1.0, 2.0, 3.0, 3.0])
        >>> trollfn.expanding_nunique(x)
        tensor([1., 1., 2., 3., 3.])
    """


@public(EXPANDING, statistics.reduce, "max_drawdown")
def expanding_max_drawdown(x: Tensor, *, relative: bool = False, **options: Unpack[Expanding]) -> Tensor:
    """The largest fall from a value to a later one in the series so far.

    It is the maximum of `x[i] - x[j]` for `i <= j`, and so is never negative.

    Examples:
        >>> x = torch.tensor([5.0, 8.0, 6.0, 2.0, 7.0])
        >>> trollfn.expanding_max_drawdown(x)
        tensor([0., 0., 2., 6., 6.])
    """

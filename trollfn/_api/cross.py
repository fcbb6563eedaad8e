"""The cross-sectional statistics. The window of each is every series at the same step, or those of the same group."""

from collections.abc import Sequence
from typing import Any, Literal, overload

import torch
from torch import Tensor
from typing_extensions import Unpack

from trollfn._api.options import Cross, CrossMoments, CrossSums, Interpolation, RankMethod
from trollfn._frontend import custom, fits, statistics
from trollfn._frontend.call import CROSS, ONE_OR_SEVERAL, REGRESSORS
from trollfn._frontend.custom import Statistic
from trollfn._frontend.entry import public
from trollfn._frontend.results import Fit, FitWithStderr


@public(CROSS, statistics.reduce, "count")
def cross_count(x: Tensor, **options: Unpack[Cross]) -> Tensor:
    """The number of series that are not NaN at each step.

    As in pandas, ±inf is counted, although the other statistics skip it.

    Args:
        min_periods: The fewest series that give an answer, whether or not their values are missing.
        nan_policy: With "propagate", the result is NaN if any of the values is NaN.
        fill_value: The result where there are fewer than `min_periods` series.

    Examples:
        >>> x = torch.tensor([1.0, torch.nan, 3.0])
        >>> trollfn.cross_count(x, across=0)
        tensor([2., 2., 2.])
    """


@public(CROSS, statistics.reduce, "sum")
def cross_sum(x: Tensor, *, dtype: torch.dtype | None = None, **options: Unpack[CrossMoments]) -> Tensor:
    """The sum across the series at each step.

    Examples:
        >>> x = torch.tensor([1.0, 2.0, 4.0])
        >>> trollfn.cross_sum(x, across=0, groups=torch.tensor([7, 3, 7]))
        tensor([5., 2., 5.])
    """


@public(CROSS, statistics.reduce, "mean")
def cross_mean(x: Tensor, **options: Unpack[CrossMoments]) -> Tensor:
    """The mean across the series at each step.

    Examples:
        >>> x = torch.tensor([[1.0, 10.0], [3.0, 30.0]])  # [series, time]
        >>> x - trollfn.cross_mean(x)
        tensor([[ -1., -10.],
                [  1.,  10.]])
    """


@public(CROSS, statistics.reduce, "var")
def cross_var(x: Tensor, *, ddof: int = 1, **options: Unpack[CrossMoments]) -> Tensor:
    """The variance across the series at each step: `sum((x - mean)**2) / (n - ddof)`, over the n valid values.

    It is exactly 0 where they are all equal, and NaN if `n <= ddof`.

    Examples:
        >>> x = torch.tensor([1.0, 3.0, 5.0])
        >>> trollfn.cross_var(x, across=0)
        tensor([4., 4., 4.])
    """


@public(CROSS, statistics.reduce, "std")
def cross_std(x: Tensor, *, ddof: int = 1, **options: Unpack[CrossMoments]) -> Tensor:
    """The standard deviation across the series at each step, which is the square root of `cross_var`.

    Examples:
        >>> x = torch.tensor([1.0, 3.0, 5.0])
        >>> trollfn.cross_std(x, across=0)
        tensor([2., 2., 2.])
    """


@public(CROSS, statistics.reduce, "zscore")
def cross_zscore(x: Tensor, *, ddof: int = 1, eps: float = 0.0, **options: Unpack[CrossMoments]) -> Tensor:
    """The z-score of each series among all at the same step: `(x - mean) / (std + eps)`.

    It is NaN where `x` is missing or the divisor is 0.

    Examples:
        >>> x = torch.tensor([1.0, 5.0, torch.nan, 9.0])
        >>> trollfn.cross_zscore(x, across=0)
        tensor([-1.,  0., nan,  1.])
    """


@public(CROSS, statistics.reduce, "min")
def cross_min(x: Tensor, *, dtype: torch.dtype | None = None, **options: Unpack[Cross]) -> Tensor:
    """The minimum across the series at each step.

    If several series tie, the gradient goes to the first.

    Examples:
        >>> x = torch.tensor([3.0, 1.0, 2.0])
        >>> trollfn.cross_min(x, across=0)
        tensor([1., 1., 1.])
    """


@public(CROSS, statistics.reduce, "max")
def cross_max(x: Tensor, *, dtype: torch.dtype | None = None, **options: Unpack[Cross]) -> Tensor:
    """The maximum across the series at each step.

    If several series tie, the gradient goes to the first.

    Examples:
        >>> x = torch.tensor([3.0, 1.0, 2.0])
        >>> trollfn.cross_max(x, across=0)
        tensor([3., 3., 3.])
    """


@public(CROSS, statistics.quantile, "median")
def cross_median(x: Tensor, **options: Unpack[Cross]) -> Tensor:
    """The median across the series at each step: the middle value, or the mean of the two middle ones.

    Examples:
        >>> x = torch.tensor([9.0, 1.0, 2.0])
        >>> trollfn.cross_median(x, across=0)
        tensor([2., 2., 2.])
    """


@public(CROSS, statistics.quantile, "quantile")
def cross_quantile(
    x: Tensor, q: float | Sequence[float], *, interpolation: Interpolation = "linear", **options: Unpack[Cross]
) -> Tensor:
    """The `q` quantile across the series at each step.

    It lies at the index `q * (n - 1)` among the n valid values, in sorted order.

    Returns:
        A tensor with the shape of the series. A list of `q` adds a leading dimension. It may be an expanded view,
        so clone it before you change it in place.

    Examples:
        >>> x = torch.tensor([-90.0, 1.0, 2.0, 3.0, 90.0])
        >>> x.clip(*trollfn.cross_quantile(x, [0.25, 0.75], across=0))  # winsorised
        tensor([1., 1., 2., 3., 3.])
    """


@public(CROSS, statistics.rank, "rank")
def cross_rank(
    x: Tensor, *, method: RankMethod = "average", ascending: bool = True, pct: bool = False, **options: Unpack[Cross]
) -> Tensor:
    """The rank of each series among all at the same step, counted from 1. It is NaN where `x` is missing.

    Examples:
        >>> x = torch.tensor([5.0, 1.0, torch.nan, 5.0])
        >>> trollfn.cross_rank(x, across=0)
        tensor([2.5000, 1.0000,    nan, 2.5000])
    """


@public(CROSS, statistics.reduce, "cov")
def cross_cov(x: Tensor, y: Tensor, *, ddof: int = 1, **options: Unpack[CrossMoments]) -> Tensor:
    """The covariance of `x` and `y` across the series at each step.

    It is `sum((x - mean(x)) * (y - mean(y))) / (n - ddof)`, over the n series where both are valid.

    Examples:
        >>> x = torch.tensor([1.0, 2.0, 3.0])
        >>> y = torch.tensor([2.0, 4.0, 6.0])
        >>> trollfn.cross_cov(x, y, across=0)
        tensor([2., 2., 2.])
    """


@public(CROSS, statistics.reduce, "corr")
def cross_corr(x: Tensor, y: Tensor, **options: Unpack[CrossMoments]) -> Tensor:
    """Pearson's correlation of `x` and `y` across the series at each step.

    It lies in [-1, 1], and is NaN if either is the same for all series.

    Examples:
        >>> x = torch.tensor([1.0, 2.0, 3.0])
        >>> y = torch.tensor([6.0, 2.0, 4.0])
        >>> trollfn.cross_corr(x, y, across=0)
        tensor([-0.5000, -0.5000, -0.5000])
    """


@public(CROSS, statistics.direct, "spearman")
def cross_spearman(x: Tensor, y: Tensor, **options: Unpack[CrossSums]) -> Tensor:
    """Spearman's rank correlation of `x` and `y` across the series at each step.

    It is Pearson's correlation of the ranks, where ties get their average rank.

    Its gradient is 0.

    Examples:
        >>> signal = torch.tensor([[1.0, 3.0], [2.0, 2.0], [3.0, 1.0]])  # [stock, day]
        >>> future = torch.tensor([[0.1, 0.1], [0.2, 0.9], [0.9, 0.2]])
        >>> trollfn.cross_spearman(signal, future)[0]  # the rank IC of each day
        tensor([ 1.0000, -0.5000])
    """


@overload
def cross_ols(
    y: Tensor,
    x: Sequence[Tensor],
    *,
    intercept: bool = True,
    ridge: float = 0.0,
    stderr: Literal[False] = False,
    **options: Unpack[CrossMoments],
) -> Fit: ...
@overload
def cross_ols(
    y: Tensor,
    x: Sequence[Tensor],
    *,
    intercept: bool = True,
    ridge: float = 0.0,
    stderr: Literal[True],
    **options: Unpack[CrossMoments],
) -> FitWithStderr: ...
@overload
def cross_ols(
    y: Tensor,
    x: Sequence[Tensor],
    *,
    intercept: bool = True,
    ridge: float = 0.0,
    stderr: bool,
    **options: Unpack[CrossMoments],
) -> Fit | FitWithStderr: ...
@public(CROSS, fits.of_windows, "ols", x_is=REGRESSORS)
def cross_ols(
    y: Tensor,
    x: Sequence[Tensor],
    *,
    intercept: bool = True,
    ridge: float = 0.0,
    stderr: bool = False,
    **options: Unpack[CrossMoments],
) -> Fit | FitWithStderr:
    """The least-squares fit of `y` on several regressors, across the series at each step.

    The residual is `y` neutralised against the regressors, and the coefficients are those of a Fama-MacBeth
    regression. If the regressors are collinear, every field is NaN.

    Args:
        y: The series to fit, which lie along `across`.
        x: A list of up to 128 regressors, each of which broadcasts with `y`. A series counts only at the steps
            where all are valid.

    Returns:
        A `Fit`, whose fields are `coefficients`, `intercept`, `r2` and `residual`. The coefficients have a new
        first dimension for the regressors. With `stderr=True`, it is a `FitWithStderr`.

    Examples:
        >>> factor, size = torch.tensor([1.0, 1.0, 3.0, 8.0]), torch.tensor([0.0, 1.0, 2.0, 3.0])
        >>> trollfn.cross_ols(factor, [size], across=0).residual
        tensor([ 1.2000, -1.1000, -1.4000,  1.3000])
    """


@public(CROSS, custom.statistic, "statistic", x_is=ONE_OR_SEVERAL)
def cross_statistic(statistic: Statistic, x: Tensor | Sequence[Tensor], **options: Unpack[CrossSums]) -> Any:
    """Your own `Statistic` across the series at each step.

    Args:
        statistic: The `Statistic` to compute. Its states are merged in the order of the series.
        x: A tensor, or a tuple of tensors that broadcast, one for each argument of `lift`. A series is missing
            where any of them is.

    Returns:
        What the statistic's `finish` returns, with a value for each output in every tensor.

    Examples:
        >>> norm = trollfn.Statistic(lift=torch.square, merge=torch.add, finish=torch.sqrt)
        >>> trollfn.cross_statistic(norm, torch.tensor([3.0, 4.0]), across=0)
        tensor([5., 5.])
    """

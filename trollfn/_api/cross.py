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
    """How many series are not NaN at each step. ±inf counts, and `min_periods` is compared with the number of series.

    Args:
        x: The series, which lie along `across`.

    Examples:
        >>> cross_count(torch.tensor([1.0, torch.nan, 3.0]), across=0)
        tensor([2., 2., 2.])
    """


@public(CROSS, statistics.reduce, "sum")
def cross_sum(x: Tensor, *, dtype: torch.dtype | None = None, **options: Unpack[CrossMoments]) -> Tensor:
    """The sum across the series at each step.

    Args:
        x: The series, which lie along `across`.
        dtype: The result's. With `torch.int64`, integers are added exactly.

    Examples:
        >>> cross_sum(torch.tensor([1.0, 2.0, 4.0]), groups=torch.tensor([7, 3, 7]), across=0)
        tensor([5., 2., 5.])
    """


@public(CROSS, statistics.reduce, "mean")
def cross_mean(x: Tensor, **options: Unpack[CrossMoments]) -> Tensor:
    """The mean across the series at each step.

    Args:
        x: The series, which lie along `across`.

    Examples:
        >>> x = torch.tensor([[1.0, 10.0], [3.0, 30.0]])  # [series, time]
        >>> x - cross_mean(x)
        tensor([[ -1., -10.],
                [  1.,  10.]])
    """


@public(CROSS, statistics.reduce, "var")
def cross_var(x: Tensor, *, ddof: int = 1, **options: Unpack[CrossMoments]) -> Tensor:
    """The variance across the series at each step. It is exactly 0 where they are all equal.

    Args:
        x: The series, which lie along `across`.
        ddof: The divisor is `count - ddof`.

    Examples:
        >>> cross_var(torch.tensor([1.0, 3.0, 5.0]), across=0)
        tensor([4., 4., 4.])
    """


@public(CROSS, statistics.reduce, "std")
def cross_std(x: Tensor, *, ddof: int = 1, **options: Unpack[CrossMoments]) -> Tensor:
    """The standard deviation across the series at each step. It is exactly 0 where they are all equal.

    Args:
        x: The series, which lie along `across`.
        ddof: The variance's divisor is `count - ddof`.

    Examples:
        >>> cross_std(torch.tensor([1.0, 3.0, 5.0]), across=0)
        tensor([2., 2., 2.])
    """


@public(CROSS, statistics.reduce, "zscore")
def cross_zscore(x: Tensor, *, ddof: int = 1, eps: float = 0.0, **options: Unpack[CrossMoments]) -> Tensor:
    """`(x - mean) / (std + eps)` across the series at each step. NaN where `x` is missing or the divisor is 0.

    Args:
        x: The series, which lie along `across`.
        ddof: The variance's divisor is `count - ddof`.
        eps: What is added to the standard deviation.

    Examples:
        >>> cross_zscore(torch.tensor([1.0, 5.0, torch.nan, 9.0]), across=0)
        tensor([-1.,  0., nan,  1.])
    """


@public(CROSS, statistics.reduce, "min")
def cross_min(x: Tensor, *, dtype: torch.dtype | None = None, **options: Unpack[Cross]) -> Tensor:
    """The minimum across the series at each step. The gradient goes to the first series of a tie.

    Args:
        x: The series, which lie along `across`.
        dtype: The result's. Integers give floats unless this is an integer dtype.

    Examples:
        >>> cross_min(torch.tensor([3.0, 1.0, 2.0]), across=0)
        tensor([1., 1., 1.])
    """


@public(CROSS, statistics.reduce, "max")
def cross_max(x: Tensor, *, dtype: torch.dtype | None = None, **options: Unpack[Cross]) -> Tensor:
    """The maximum across the series at each step. The gradient goes to the first series of a tie.

    Args:
        x: The series, which lie along `across`.
        dtype: The result's. Integers give floats unless this is an integer dtype.

    Examples:
        >>> cross_max(torch.tensor([3.0, 1.0, 2.0]), across=0)
        tensor([3., 3., 3.])
    """


@public(CROSS, statistics.quantile, "median")
def cross_median(x: Tensor, **options: Unpack[Cross]) -> Tensor:
    """The median across the series at each step: the middle value, or the mean of the two middle ones.

    Args:
        x: The series, which lie along `across`.

    Examples:
        >>> cross_median(torch.tensor([9.0, 1.0, 2.0]), across=0)
        tensor([2., 2., 2.])
    """


@public(CROSS, statistics.quantile, "quantile")
def cross_quantile(
    x: Tensor, q: float | Sequence[float], *, interpolation: Interpolation = "linear", **options: Unpack[Cross]
) -> Tensor:
    """The `q` quantile across the series at each step.

    Args:
        x: The series, which lie along `across`.
        q: A number from 0 to 1. A sequence of them adds a leading dimension to the result.
        interpolation: What to give when the quantile lies between two values.

    Examples:
        >>> x = torch.tensor([-90.0, 1.0, 2.0, 3.0, 90.0])
        >>> x.clamp(*cross_quantile(x, [0.25, 0.75], across=0))
        tensor([1., 1., 2., 3., 3.])
    """


@public(CROSS, statistics.rank, "rank")
def cross_rank(
    x: Tensor, *, method: RankMethod = "average", ascending: bool = True, pct: bool = False, **options: Unpack[Cross]
) -> Tensor:
    """The rank of each series among the others at the same step, from 1. NaN where `x` is missing.

    Args:
        x: The series, which lie along `across`.
        method: Which of their ranks tied values get.
        ascending: Whether the least value has rank 1.
        pct: Whether to divide by the number of valid values.

    Examples:
        >>> cross_rank(torch.tensor([5.0, 1.0, torch.nan, 5.0]), across=0)
        tensor([2.5000, 1.0000,    nan, 2.5000])
    """


@public(CROSS, statistics.reduce, "cov")
def cross_cov(x: Tensor, y: Tensor, *, ddof: int = 1, **options: Unpack[CrossMoments]) -> Tensor:
    """The covariance across the series at each step, of those where both `x` and `y` are valid.

    Args:
        x: The series, which lie along `across`.
        y: A second value for each series. It broadcasts with `x`.
        ddof: The divisor is `count - ddof`.

    Examples:
        >>> cross_cov(torch.tensor([1.0, 2.0, 3.0]), torch.tensor([2.0, 4.0, 6.0]), across=0)
        tensor([2., 2., 2.])
    """


@public(CROSS, statistics.reduce, "corr")
def cross_corr(x: Tensor, y: Tensor, **options: Unpack[CrossMoments]) -> Tensor:
    """Pearson's correlation across the series at each step, where both are valid. NaN if either is constant.

    Args:
        x: The series, which lie along `across`.
        y: A second value for each series. It broadcasts with `x`.

    Examples:
        >>> cross_corr(torch.tensor([1.0, 2.0, 3.0]), torch.tensor([6.0, 4.0, 2.0]), across=0)
        tensor([-1., -1., -1.])
    """


@public(CROSS, statistics.direct, "spearman")
def cross_spearman(x: Tensor, y: Tensor, **options: Unpack[CrossSums]) -> Tensor:
    """Pearson's correlation of the average ranks across the series at each step, where both are valid.

    Its gradient is 0.

    Args:
        x: The series, which lie along `across`.
        y: A second value for each series. It broadcasts with `x`.

    Examples:
        >>> signal = torch.tensor([[1.0, 3.0], [2.0, 2.0], [3.0, 1.0]])  # [stock, day]
        >>> future = torch.tensor([[0.1, 0.1], [0.2, 0.2], [0.9, 0.9]])
        >>> cross_spearman(signal, future)[0]  # the rank IC of each day
        tensor([ 1., -1.])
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
    """Least squares of `y` on the regressors `x` across the series at each step, as in `rolling_ols`.

    The residual is `y` neutralised against the regressors, and the coefficients are Fama and MacBeth's.

    Args:
        y: The series, which lie along `across`.
        x: Up to 128 tensors that each broadcast with `y`. A series counts only at the steps where all are valid.
        intercept: Whether to fit one. Without it the intercept is 0, and r2 is uncentred.
        ridge: This multiple of the squared coefficients is added to the weighted sum of squares.
        stderr: Whether to return a `FitWithStderr` in place of a `Fit`.

    Examples:
        >>> factor, size = torch.tensor([1.0, 1.0, 3.0, 7.0]), torch.tensor([0.0, 1.0, 2.0, 3.0])
        >>> cross_ols(factor, [size], across=0).residual.round()
        tensor([ 1., -1., -1.,  1.])
    """


@public(CROSS, custom.statistic, "statistic", x_is=ONE_OR_SEVERAL)
def cross_statistic(statistic: Statistic, x: Tensor | Sequence[Tensor], **options: Unpack[CrossSums]) -> Any:
    """Your own `Statistic` across the series at each step, in the structure that its `finish` returns.

    Args:
        statistic: Its states are merged in the order of the series.
        x: A tensor, or a tuple of tensors that broadcast. A series is missing where any of them is.

    Examples:
        >>> norm = Statistic(torch.square, torch.add, torch.sqrt)
        >>> cross_statistic(norm, torch.tensor([3.0, 4.0]), across=0)
        tensor([5., 5.])
    """

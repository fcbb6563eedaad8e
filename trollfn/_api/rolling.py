"""The rolling sums, moments and weighted windows. Each is a signature and a row of the table of functions."""

from collections.abc import Sequence

import torch
from torch import Tensor
from typing_extensions import Unpack

from trollfn._api.options import (
    Rolling,
    RollingMoments,
    RollingSums,
    Sliding,
    Window,
)
from trollfn._frontend import statistics
from trollfn._frontend.call import ROLLING
from trollfn._frontend.entry import public
from trollfn._frontend.results import Regression


@public(ROLLING, statistics.reduce, "count", counts_positions=True)
def rolling_count(x: Tensor, window: Window, **options: Unpack[Rolling]) -> Tensor:
    """The number of values in each window that are not NaN.

    As in pandas, ±inf is counted, although the other statistics skip it.

    Args:
        min_periods: The fewest positions that give an answer, whether or not their values are missing. The default
            is the whole window, or 1 with `times`.
        nan_policy: With "propagate", the result is NaN if any of the values is NaN.
        fill_value: The result where there are fewer than `min_periods` positions.

    Examples:
        >>> x = torch.tensor([1.0, torch.nan, 4.0, 8.0])
        >>> trollfn.rolling_count(x, 2)
        tensor([nan, 1., 1., 2.])
    """


@public(ROLLING, statistics.reduce, "sum")
def rolling_sum(
    x: Tensor, window: Window, *, dtype: torch.dtype | None = None, **options: Unpack[RollingMoments]
) -> Tensor:
    """The sum of each window.

    With `dtype=torch.int64`, integers are added exactly, and a sum beyond the range of int64 wraps around.

    Examples:
        >>> x = torch.tensor([1.0, 2.0, 4.0, 8.0])
        >>> trollfn.rolling_sum(x, 2)
        tensor([nan,  3.,  6., 12.])
    """


@public(ROLLING, statistics.reduce, "mean")
def rolling_mean(x: Tensor, window: Window, **options: Unpack[RollingMoments]) -> Tensor:
    """The mean of each window.

    The mean of equal values is exactly that value. With `sample_weights` w, it is `sum(w * x) / sum(w)`.

    Examples:
        >>> x = torch.tensor([1.0, 2.0, torch.nan, 4.0, 8.0])
        >>> trollfn.rolling_mean(x, 2)
        tensor([   nan, 1.5000,    nan,    nan, 6.0000])
        >>> trollfn.rolling_mean(x, 2, min_periods=1)
        tensor([1.0000, 1.5000, 2.0000, 4.0000, 6.0000])
    """


@public(ROLLING, statistics.reduce, "prod")
def rolling_prod(x: Tensor, window: Window, **options: Unpack[RollingSums]) -> Tensor:
    """The product of each window.

    Examples:
        >>> x = torch.tensor([1.0, 2.0, 4.0, 8.0])
        >>> trollfn.rolling_prod(x, 2)
        tensor([nan,  2.,  8., 32.])
    """


@public(ROLLING, statistics.reduce, "var")
def rolling_var(x: Tensor, window: Window, *, ddof: int = 1, **options: Unpack[RollingMoments]) -> Tensor:
    """The variance of each window: `sum((x - mean)**2) / (n - ddof)`, over its n valid values.

    It is exactly 0 for a constant, and NaN if `n <= ddof`.

    Examples:
        >>> x = torch.tensor([1.0, 3.0, 5.0, 11.0])
        >>> trollfn.rolling_var(x, 3)
        tensor([    nan,     nan,  4.0000, 17.3333])
    """


@public(ROLLING, statistics.reduce, "std")
def rolling_std(x: Tensor, window: Window, *, ddof: int = 1, **options: Unpack[RollingMoments]) -> Tensor:
    """The standard deviation of each window: `sqrt(sum((x - mean)**2) / (n - ddof))`, over its n valid values.

    It is exactly 0 for a constant, and NaN if `n <= ddof`.

    Examples:
        >>> x = torch.tensor([1.0, 3.0, 5.0, 11.0])
        >>> trollfn.rolling_std(x, 3)
        tensor([   nan,    nan, 2.0000, 4.1633])
    """


@public(ROLLING, statistics.reduce, "sem")
def rolling_sem(x: Tensor, window: Window, *, ddof: int = 1, **options: Unpack[RollingSums]) -> Tensor:
    """The standard error of the mean of each window: `std / sqrt(n)`, for its n valid values.

    Examples:
        >>> x = torch.tensor([1.0, 3.0, 5.0, 11.0])
        >>> trollfn.rolling_sem(x, 3)
        tensor([   nan,    nan, 1.1547, 2.4037])
    """


@public(ROLLING, statistics.reduce, "zscore")
def rolling_zscore(
    x: Tensor, window: Window, *, ddof: int = 1, eps: float = 0.0, **options: Unpack[RollingMoments]
) -> Tensor:
    """The z-score of each value against its window: `(x - mean) / (std + eps)`.

    It is NaN where `x` is missing or the divisor is 0. The window includes the value itself, unless `closed` leaves
    it out.

    Examples:
        >>> x = torch.tensor([1.0, 3.0, 5.0, 11.0])
        >>> trollfn.rolling_zscore(x, 3)
        tensor([   nan,    nan, 1.0000, 1.1209])
        >>> trollfn.rolling_zscore(x, 3, closed="left")  # against the three values before
        tensor([   nan,    nan,    nan, 4.0000])
    """


@public(ROLLING, statistics.reduce, "skew")
def rolling_skew(x: Tensor, window: Window, **options: Unpack[RollingSums]) -> Tensor:
    """The skewness of each window, corrected for bias as in pandas.

    It is `sqrt(n * (n - 1)) / (n - 2) * m3 / m2**1.5`, where `mk` is the mean of `(x - mean)**k` over the n valid
    values. It is NaN for a constant, and for fewer than 3 values.

    Examples:
        >>> x = torch.tensor([1.0, 2.0, 4.0, 9.0])
        >>> trollfn.rolling_skew(x, 3)
        tensor([   nan,    nan, 0.9352, 1.1521])
    """


@public(ROLLING, statistics.reduce, "kurt")
def rolling_kurt(x: Tensor, window: Window, **options: Unpack[RollingSums]) -> Tensor:
    """The excess kurtosis of each window, corrected for bias as in pandas.

    It is `(n - 1) / ((n - 2) * (n - 3)) * ((n + 1) * (m4 / m2**2 - 3) + 6)`, where `mk` is the mean of
    `(x - mean)**k` over the n valid values. It is NaN for a constant, and for fewer than 4 values.

    Examples:
        >>> x = torch.tensor([1.0, 2.0, 4.0, 9.0, 3.0])
        >>> trollfn.rolling_kurt(x, 4)
        tensor([   nan,    nan,    nan, 1.5000, 2.7039])
    """


@public(ROLLING, statistics.several, "stats", counts_positions=True)
def rolling_stats(
    x: Tensor, window: Window, stats: Sequence[str], *, ddof: int = 1, eps: float = 0.0, **options: Unpack[RollingSums]
) -> dict[str, Tensor]:
    """Several statistics of each window, from one pass over `x`.

    Args:
        stats: The names of the statistics. Choose from count, sum, mean, prod, var, std, sem, zscore, skew, kurt,
            min, max, argmin, argmax, first and last.
        eps: A number that zscore adds to the standard deviation.

    Returns:
        A dict from each name to the tensor that its own function, such as `rolling_mean`, returns.

    Examples:
        >>> x = torch.tensor([1.0, 2.0, 4.0, 8.0])
        >>> stats = trollfn.rolling_stats(x, 2, ["mean", "max"])
        >>> stats["max"] - stats["mean"]
        tensor([   nan, 0.5000, 1.0000, 2.0000])
    """


@public(ROLLING, statistics.reduce, "cov")
def rolling_cov(x: Tensor, y: Tensor, window: Window, *, ddof: int = 1, **options: Unpack[RollingMoments]) -> Tensor:
    """The covariance of two series over each window.

    It is `sum((x - mean(x)) * (y - mean(y))) / (n - ddof)`, over the n positions where both are valid.

    Examples:
        >>> x = torch.tensor([1.0, 2.0, 3.0, 4.0])
        >>> y = torch.tensor([2.0, 4.0, 6.0, 3.0])
        >>> trollfn.rolling_cov(x, y, 3)
        tensor([    nan,     nan,  2.0000, -0.5000])
    """


@public(ROLLING, statistics.reduce, "corr")
def rolling_corr(x: Tensor, y: Tensor, window: Window, **options: Unpack[RollingMoments]) -> Tensor:
    """Pearson's correlation of two series over each window.

    It lies in [-1, 1], and is NaN if either series is constant there.

    Examples:
        >>> x = torch.tensor([1.0, 2.0, 3.0, 4.0])
        >>> y = torch.tensor([2.0, 4.0, 6.0, 3.0])
        >>> trollfn.rolling_corr(x, y, 3)
        tensor([    nan,     nan,  1.0000, -0.3273])
    """


@public(ROLLING, statistics.regression, "linregress")
def rolling_linregress(
    y: Tensor, window: Window, *, x: Tensor | None = None, **options: Unpack[RollingMoments]
) -> Regression:
    """The least-squares line of `y` on `x` over each window.

    By default `x` is the position, counted from the output's own. So `slope` is the trend per step, and `intercept`
    is the line's value now. A missing value is skipped, and the others keep their positions.

    Args:
        y: The series to fit, with time along `dim`.
        x: The regressor, which broadcasts with `y`. A position counts only if both are valid there.

    Returns:
        A `Regression`, whose fields are `slope`, `intercept`, `r2` and `residual`.

    Examples:
        >>> y = torch.tensor([1.0, 3.0, 5.0, 8.0])
        >>> trollfn.rolling_linregress(y, 3).slope
        tensor([   nan,    nan, 2.0000, 2.5000])
    """


@public(ROLLING, statistics.direct, "mad")
def rolling_mad(x: Tensor, window: Window, **options: Unpack[RollingSums]) -> Tensor:
    """The mean absolute deviation of each window: `mean(abs(x - mean(x)))`.

    Its cost grows with the window. For the deviation from the median, see `rolling_median_abs_deviation`.

    Examples:
        >>> x = torch.tensor([1.0, 2.0, 4.0, 9.0])
        >>> trollfn.rolling_mad(x, 2)
        tensor([   nan, 0.5000, 1.0000, 2.5000])
    """


@public(ROLLING, statistics.reduce, "decay_linear")
def rolling_decay_linear(x: Tensor, window: int | Sequence[int], **options: Unpack[Sliding]) -> Tensor:
    """The mean of each window with the weights 1, 2, ..., `window`, of which the newest position has the largest.

    It is `sum(w * x) / sum(w)` over the valid values, so a missing value's weight is left out of both sums.

    Args:
        window: The number of positions in a window. A list of windows adds a leading dimension to the result.
        min_periods: The fewest valid values that give an answer. The default is the whole window. With a list of
            windows, it may be a list too.

    Returns:
        A tensor with the shape of the series, unless `step` or a list of windows changes it.

    Examples:
        >>> x = torch.tensor([3.0, 6.0, 0.0, 12.0])
        >>> trollfn.rolling_decay_linear(x, 3)
        tensor([   nan,    nan, 2.5000, 7.0000])
    """


@public(ROLLING, statistics.direct, "weighted_sum")
def rolling_weighted_sum(x: Tensor, weights: Tensor, **options: Unpack[Sliding]) -> Tensor:
    """The weighted sum of each window: `sum(weights * x)` over its valid values.

    Its cost grows with the number of weights.

    Args:
        weights: A one-dimensional tensor with a weight for each position of the window, the oldest first.
        min_periods: The fewest valid values that give an answer. The default is the whole window.
        closed: With "right", the window ends at the output's position. With "left", it ends one position earlier.

    Returns:
        A tensor with the shape of the series, unless `step` shortens it.

    Examples:
        >>> x = torch.tensor([1.0, 2.0, 4.0, 8.0])
        >>> trollfn.rolling_weighted_sum(x, torch.tensor([-1.0, 1.0]))
        tensor([nan, 1., 2., 4.])
    """


@public(ROLLING, statistics.direct, "weighted_mean")
def rolling_weighted_mean(x: Tensor, weights: Tensor, **options: Unpack[Sliding]) -> Tensor:
    """The weighted mean of each window: `sum(weights * x) / sum(weights)` over its valid values.

    A missing value's weight is left out of both sums. The cost grows with the number of weights.

    Args:
        weights: A one-dimensional tensor with a weight for each position of the window, the oldest first.
        min_periods: The fewest valid values that give an answer. The default is the whole window.
        closed: With "right", the window ends at the output's position. With "left", it ends one position earlier.

    Returns:
        A tensor with the shape of the series, unless `step` shortens it.

    Examples:
        >>> x = torch.tensor([1.0, 2.0, 4.0, 8.0])
        >>> trollfn.rolling_weighted_mean(x, torch.tensor([1.0, 3.0]))
        tensor([   nan, 1.7500, 3.5000, 7.0000])
    """

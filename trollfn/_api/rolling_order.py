"""The rolling statistics that select or sort values, such as extremes, quantiles and ranks."""

from collections.abc import Sequence

import torch
from torch import Tensor
from typing_extensions import Unpack

from trollfn._api.options import (
    Interpolation,
    RankMethod,
    Rolling,
    RollingSums,
    Ties,
    Window,
)
from trollfn._frontend import statistics
from trollfn._frontend.call import ROLLING
from trollfn._frontend.entry import public


@public(ROLLING, statistics.reduce, "min")
def rolling_min(x: Tensor, window: Window, *, dtype: torch.dtype | None = None, **options: Unpack[Rolling]) -> Tensor:
    """The minimum of each window.

    If several values tie, the gradient goes to the oldest.

    Examples:
        >>> x = torch.tensor([3.0, 1.0, 4.0, 1.0, 5.0])
        >>> trollfn.rolling_min(x, 3)
        tensor([nan, nan, 1., 1., 1.])
    """


@public(ROLLING, statistics.reduce, "max")
def rolling_max(x: Tensor, window: Window, *, dtype: torch.dtype | None = None, **options: Unpack[Rolling]) -> Tensor:
    """The maximum of each window.

    If several values tie, the gradient goes to the oldest.

    Examples:
        >>> x = torch.tensor([3.0, 1.0, 4.0, 1.0, 5.0])
        >>> trollfn.rolling_max(x, 3)
        tensor([nan, nan, 4., 4., 5.])
    """


@public(ROLLING, statistics.reduce, "argmin")
def rolling_argmin(x: Tensor, window: Window, *, ties: Ties = "oldest", **options: Unpack[Rolling]) -> Tensor:
    """How many steps ago the minimum of each window occurred.

    The result counts back from the output's position, so it is 0 if that holds the minimum. It is a float, so that
    it can be NaN. With `center`, it is negative for a later position.

    Examples:
        >>> x = torch.tensor([3.0, 1.0, 4.0, 1.0, 5.0])
        >>> trollfn.rolling_argmin(x, 3)
        tensor([nan, nan, 1., 2., 1.])
    """


@public(ROLLING, statistics.reduce, "argmax")
def rolling_argmax(x: Tensor, window: Window, *, ties: Ties = "oldest", **options: Unpack[Rolling]) -> Tensor:
    """How many steps ago the maximum of each window occurred.

    The result counts back from the output's position, so it is 0 if that holds the maximum. It is a float, so that
    it can be NaN. With `center`, it is negative for a later position.

    Examples:
        >>> x = torch.tensor([3.0, 1.0, 4.0, 1.0, 5.0])
        >>> trollfn.rolling_argmax(x, 3)
        tensor([nan, nan, 0., 1., 0.])
    """


@public(ROLLING, statistics.reduce, "first")
def rolling_first(x: Tensor, window: Window, *, dtype: torch.dtype | None = None, **options: Unpack[Rolling]) -> Tensor:
    """The oldest valid value of each window.

    Examples:
        >>> x = torch.tensor([torch.nan, 2.0, 4.0, torch.nan, 8.0])
        >>> trollfn.rolling_first(x, 2, min_periods=1)
        tensor([nan, 2., 2., 4., 8.])
    """


@public(ROLLING, statistics.reduce, "last")
def rolling_last(x: Tensor, window: Window, *, dtype: torch.dtype | None = None, **options: Unpack[Rolling]) -> Tensor:
    """The newest valid value of each window.

    Examples:
        >>> x = torch.tensor([torch.nan, 2.0, 4.0, torch.nan, 8.0])
        >>> trollfn.rolling_last(x, 2, min_periods=1)
        tensor([nan, 2., 4., 4., 8.])
    """


@public(ROLLING, statistics.quantile, "median")
def rolling_median(x: Tensor, window: Window, **options: Unpack[Rolling]) -> Tensor:
    """The median of each window: the middle value, or the mean of the two middle ones.

    Examples:
        >>> x = torch.tensor([1.0, 9.0, 2.0, 3.0, 4.0])
        >>> trollfn.rolling_median(x, 3)
        tensor([nan, nan, 2., 3., 3.])
    """


@public(ROLLING, statistics.quantile, "quantile")
def rolling_quantile(
    x: Tensor,
    window: Window,
    q: float | Sequence[float],
    *,
    interpolation: Interpolation = "linear",
    **options: Unpack[Rolling],
) -> Tensor:
    """The `q` quantile of each window.

    It lies at the index `q * (n - 1)` among the n valid values, in sorted order.

    Examples:
        >>> x = torch.tensor([1.0, 9.0, 5.0, 3.0])
        >>> trollfn.rolling_quantile(x, 3, [0.25, 0.75])
        tensor([[nan, nan, 3., 4.],
                [nan, nan, 7., 7.]])
    """


@public(ROLLING, statistics.rank, "rank")
def rolling_rank(
    x: Tensor,
    window: Window,
    *,
    method: RankMethod = "average",
    ascending: bool = True,
    pct: bool = False,
    **options: Unpack[Rolling],
) -> Tensor:
    """The rank of the newest value in each window, counted from 1.

    With `center`, the value that is ranked is the one at the output's own position. The result is NaN if the ranked
    value is missing.

    Examples:
        >>> x = torch.tensor([3.0, 1.0, 4.0, 1.0, 5.0])
        >>> trollfn.rolling_rank(x, 3)
        tensor([   nan,    nan, 3.0000, 1.5000, 3.0000])
    """


@public(ROLLING, statistics.direct, "nunique")
def rolling_nunique(x: Tensor, window: Window, **options: Unpack[Rolling]) -> Tensor:
    """The number of different valid values in each window.

    Examples:
        >>> x = torch.tensor([1.0, 1.0, 2.0, 3.0, 3.0])
        >>> trollfn.rolling_nunique(x, 3)
        tensor([nan, nan, 2., 3., 2.])
    """


@public(ROLLING, statistics.reduce, "max_drawdown")
def rolling_max_drawdown(x: Tensor, window: Window, *, relative: bool = False, **options: Unpack[Rolling]) -> Tensor:
    """The largest fall from a value to a later one in each window.

    It is the maximum of `x[i] - x[j]` for `i <= j`, and so is never negative.

    Examples:
        >>> x = torch.tensor([5.0, 8.0, 6.0, 2.0, 7.0])
        >>> trollfn.rolling_max_drawdown(x, 3)
        tensor([nan, nan, 2., 6., 4.])
    """


@public(ROLLING, statistics.direct, "spearman")
def rolling_spearman(x: Tensor, y: Tensor, window: Window, **options: Unpack[RollingSums]) -> Tensor:
    """Spearman's rank correlation of two series over each window.

    It is Pearson's correlation of the values' ranks inside the window, where ties get their average rank.

    Its gradient is 0.

    Examples:
        >>> x = torch.tensor([1.0, 2.0, 3.0, 4.0])
        >>> y = torch.tensor([1.0, 10.0, 100.0, 50.0])
        >>> trollfn.rolling_spearman(x, y, 3)
        tensor([   nan,    nan, 1.0000, 0.5000])
    """


@public(ROLLING, statistics.direct, "median_abs_deviation")
def rolling_median_abs_deviation(x: Tensor, window: Window, **options: Unpack[RollingSums]) -> Tensor:
    """The median absolute deviation of each window: `median(abs(x - median(x)))`.

    It is not scaled. To estimate the standard deviation of normal data, multiply it by 1.4826.

    Examples:
        >>> x = torch.tensor([1.0, 2.0, 4.0, 100.0, 7.0])
        >>> trollfn.rolling_median_abs_deviation(x, 3)
        tensor([nan, nan, 1., 2., 3.])
    """


@public(ROLLING, statistics.direct, "trimmed_mean")
def rolling_trimmed_mean(
    x: Tensor, window: Window, proportion: float | tuple[float, float], **options: Unpack[RollingSums]
) -> Tensor:
    """The mean of each window without its least and greatest values, as `scipy.stats.trim_mean` computes it.

    Args:
        proportion: The share to drop at each end, from 0 to 0.5. Of n valid values, `int(proportion * n)` are
            dropped at each end. A pair `(low, high)` gives each end a share of its own, and may add up to 1. So
            `(0, 0.95)` is the expected shortfall at 5%. The result is NaN if no value is left.

    Examples:
        >>> x = torch.tensor([1.0, 2.0, 4.0, 100.0, 7.0])
        >>> trollfn.rolling_trimmed_mean(x, 4, 0.25)
        tensor([   nan,    nan,    nan, 3.0000, 5.5000])
        >>> trollfn.rolling_trimmed_mean(x, 4, (0, 0.5))
        tensor([   nan,    nan,    nan, 1.5000, 3.0000])
    """

"""The rolling statistics. Each is a signature and a row of the table of functions."""

from collections.abc import Sequence

import torch
from torch import Tensor
from typing_extensions import Unpack

from trollfn._api.options import (
    Interpolation,
    RankMethod,
    Rolling,
    RollingMoments,
    RollingSums,
    Sliding,
    Ties,
    Window,
)
from trollfn._frontend import statistics
from trollfn._frontend.call import ROLLING
from trollfn._frontend.entry import public
from trollfn._frontend.results import Regression


@public(ROLLING, statistics.reduce, "count", counts_positions=True)
def rolling_count(x: Tensor, window: Window, **options: Unpack[Rolling]) -> Tensor:
    """How many values of each window are not NaN. ±inf counts, and `min_periods` is compared with positions."""


@public(ROLLING, statistics.reduce, "sum")
def rolling_sum(
    x: Tensor, window: Window, *, dtype: torch.dtype | None = None, **options: Unpack[RollingMoments]
) -> Tensor:
    """The sum of each window.

    With `dtype=torch.int64`, integers are added exactly. A sum beyond the range of int64 wraps, as in `torch.sum`.
    """


@public(ROLLING, statistics.reduce, "mean")
def rolling_mean(x: Tensor, window: Window, **options: Unpack[RollingMoments]) -> Tensor:
    """The mean of each window."""


@public(ROLLING, statistics.reduce, "prod")
def rolling_prod(x: Tensor, window: Window, **options: Unpack[RollingSums]) -> Tensor:
    """The product of each window."""


@public(ROLLING, statistics.reduce, "var")
def rolling_var(x: Tensor, window: Window, *, ddof: int = 1, **options: Unpack[RollingMoments]) -> Tensor:
    """The variance of each window, with divisor `count - ddof`. Exactly 0 for a constant."""


@public(ROLLING, statistics.reduce, "std")
def rolling_std(x: Tensor, window: Window, *, ddof: int = 1, **options: Unpack[RollingMoments]) -> Tensor:
    """The standard deviation of each window, with divisor `count - ddof`. Exactly 0 for a constant."""


@public(ROLLING, statistics.reduce, "sem")
def rolling_sem(x: Tensor, window: Window, *, ddof: int = 1, **options: Unpack[RollingSums]) -> Tensor:
    """The standard error of the mean of each window: `std / sqrt(n)`, of its n valid values."""


@public(ROLLING, statistics.reduce, "zscore")
def rolling_zscore(
    x: Tensor, window: Window, *, ddof: int = 1, eps: float = 0.0, **options: Unpack[RollingMoments]
) -> Tensor:
    """`(x - mean) / (std + eps)` over each window. NaN where `x` is missing or the divisor is 0."""


@public(ROLLING, statistics.reduce, "skew")
def rolling_skew(x: Tensor, window: Window, **options: Unpack[RollingSums]) -> Tensor:
    """The bias-corrected skewness of each window. NaN for a constant or fewer than 3 values."""


@public(ROLLING, statistics.reduce, "kurt")
def rolling_kurt(x: Tensor, window: Window, **options: Unpack[RollingSums]) -> Tensor:
    """The bias-corrected excess kurtosis of each window. NaN for a constant or fewer than 4 values."""


@public(ROLLING, statistics.several, "stats", counts_positions=True)
def rolling_stats(
    x: Tensor, window: Window, stats: Sequence[str], *, ddof: int = 1, eps: float = 0.0, **options: Unpack[RollingSums]
) -> dict[str, Tensor]:
    """Several statistics by name, from one pass over `x`.

    The names are count, sum, mean, prod, var, std, sem, zscore, skew, kurt, min, max, argmin, argmax, first and last.
    `eps` is zscore's.
    """


@public(ROLLING, statistics.reduce, "cov")
def rolling_cov(x: Tensor, y: Tensor, window: Window, *, ddof: int = 1, **options: Unpack[RollingMoments]) -> Tensor:
    """The covariance over each window, where both are valid. `x` and `y` broadcast."""


@public(ROLLING, statistics.reduce, "corr")
def rolling_corr(x: Tensor, y: Tensor, window: Window, **options: Unpack[RollingMoments]) -> Tensor:
    """Pearson's correlation over each window, where both are valid. NaN if either is constant."""


@public(ROLLING, statistics.regression, "linregress")
def rolling_linregress(
    y: Tensor, window: Window, *, x: Tensor | None = None, **options: Unpack[RollingMoments]
) -> Regression:
    """The least-squares line of `y` on `x` over each window.

    By default `x` is the position, counted from the output's own, so `intercept` is the fitted value now.
    Skipped values keep their positions.
    """


@public(ROLLING, statistics.reduce, "min")
def rolling_min(x: Tensor, window: Window, *, dtype: torch.dtype | None = None, **options: Unpack[Rolling]) -> Tensor:
    """The minimum of each window. The gradient goes to the oldest of a tie.

    Integers give floats. Pass an integer `dtype` to get integers back.
    """


@public(ROLLING, statistics.reduce, "max")
def rolling_max(x: Tensor, window: Window, *, dtype: torch.dtype | None = None, **options: Unpack[Rolling]) -> Tensor:
    """The maximum of each window. The gradient goes to the oldest of a tie.

    Integers give floats. Pass an integer `dtype` to get integers back.
    """


@public(ROLLING, statistics.reduce, "argmin")
def rolling_argmin(x: Tensor, window: Window, *, ties: Ties = "oldest", **options: Unpack[Rolling]) -> Tensor:
    """How many steps back from the output's position the minimum of each window lies."""


@public(ROLLING, statistics.reduce, "argmax")
def rolling_argmax(x: Tensor, window: Window, *, ties: Ties = "oldest", **options: Unpack[Rolling]) -> Tensor:
    """How many steps back from the output's position the maximum of each window lies."""


@public(ROLLING, statistics.reduce, "first")
def rolling_first(x: Tensor, window: Window, *, dtype: torch.dtype | None = None, **options: Unpack[Rolling]) -> Tensor:
    """The oldest valid value of each window.

    Integers give floats. Pass an integer `dtype` to get integers back.
    """


@public(ROLLING, statistics.reduce, "last")
def rolling_last(x: Tensor, window: Window, *, dtype: torch.dtype | None = None, **options: Unpack[Rolling]) -> Tensor:
    """The newest valid value of each window.

    Integers give floats. Pass an integer `dtype` to get integers back.
    """


@public(ROLLING, statistics.quantile, "median")
def rolling_median(x: Tensor, window: Window, **options: Unpack[Rolling]) -> Tensor:
    """The median of each window: the middle value, or the mean of the two middle ones."""


@public(ROLLING, statistics.quantile, "quantile")
def rolling_quantile(
    x: Tensor,
    window: Window,
    q: float | Sequence[float],
    *,
    interpolation: Interpolation = "linear",
    **options: Unpack[Rolling],
) -> Tensor:
    """The `q` quantile of each window. A sequence of `q` adds a leading dimension, and sorts only once."""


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
    """The rank of the newest value in each window, from 1; with `pct`, over the count.

    With `center`, the value ranked is the one at the output's own position.
    """


@public(ROLLING, statistics.direct, "nunique")
def rolling_nunique(x: Tensor, window: Window, **options: Unpack[Rolling]) -> Tensor:
    """How many different values each window has."""


@public(ROLLING, statistics.reduce, "max_drawdown")
def rolling_max_drawdown(x: Tensor, window: Window, *, relative: bool = False, **options: Unpack[Rolling]) -> Tensor:
    """The largest fall from a value to a later one in each window, which is never negative.

    With `relative` it is a share of the earlier value: a fall to 0 is 1, and a fall below 0 is more. Only positive
    values count as peaks, so the result is NaN for a window that has none.
    """


@public(ROLLING, statistics.direct, "spearman")
def rolling_spearman(x: Tensor, y: Tensor, window: Window, **options: Unpack[RollingSums]) -> Tensor:
    """Pearson's correlation of the average ranks inside each window, where both are valid. Its gradient is 0."""


@public(ROLLING, statistics.direct, "median_abs_deviation")
def rolling_median_abs_deviation(x: Tensor, window: Window, **options: Unpack[RollingSums]) -> Tensor:
    """The median distance from each window's median. It is not scaled to estimate a standard deviation."""


@public(ROLLING, statistics.direct, "trimmed_mean")
def rolling_trimmed_mean(x: Tensor, window: Window, proportion: float, **options: Unpack[RollingSums]) -> Tensor:
    """The mean of each window's n valid values, less the `int(proportion * n)` least and as many greatest."""


@public(ROLLING, statistics.direct, "mad")
def rolling_mad(x: Tensor, window: Window, **options: Unpack[RollingSums]) -> Tensor:
    """The mean absolute deviation of each window about its mean. The time it takes grows with the window."""


@public(ROLLING, statistics.reduce, "decay_linear")
def rolling_decay_linear(x: Tensor, window: int | Sequence[int], **options: Unpack[Sliding]) -> Tensor:
    """The mean of each window with weights 1, 2, ... from its oldest position, renormalised over the valid values."""


@public(ROLLING, statistics.direct, "weighted_sum")
def rolling_weighted_sum(x: Tensor, weights: Tensor, **options: Unpack[Sliding]) -> Tensor:
    """The sum of each window times `weights`, whose last entry is for the newest value.

    It is differentiable in `weights`. The time it takes grows with their number.
    """


@public(ROLLING, statistics.direct, "weighted_mean")
def rolling_weighted_mean(x: Tensor, weights: Tensor, **options: Unpack[Sliding]) -> Tensor:
    """The mean of each window under `weights`, newest last, renormalised over the valid values.

    It is differentiable in `weights`. The time it takes grows with their number.
    """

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
    """How many values of the series so far are not NaN. ±inf counts, and `min_periods` is compared with positions."""


@public(EXPANDING, statistics.reduce, "sum")
def expanding_sum(x: Tensor, *, dtype: torch.dtype | None = None, **options: Unpack[ExpandingMoments]) -> Tensor:
    """The sum of the series so far.

    With `dtype=torch.int64`, integers are added exactly. A sum beyond the range of int64 wraps, as in `torch.sum`.
    """


@public(EXPANDING, statistics.reduce, "mean")
def expanding_mean(x: Tensor, **options: Unpack[ExpandingMoments]) -> Tensor:
    """The mean of the series so far."""


@public(EXPANDING, statistics.reduce, "prod")
def expanding_prod(x: Tensor, **options: Unpack[ExpandingSums]) -> Tensor:
    """The product of the series so far."""


@public(EXPANDING, statistics.reduce, "var")
def expanding_var(x: Tensor, *, ddof: int = 1, **options: Unpack[ExpandingMoments]) -> Tensor:
    """The variance of the series so far, with divisor `count - ddof`. Exactly 0 for a constant."""


@public(EXPANDING, statistics.reduce, "std")
def expanding_std(x: Tensor, *, ddof: int = 1, **options: Unpack[ExpandingMoments]) -> Tensor:
    """The standard deviation of the series so far, with divisor `count - ddof`. Exactly 0 for a constant."""


@public(EXPANDING, statistics.reduce, "sem")
def expanding_sem(x: Tensor, *, ddof: int = 1, **options: Unpack[ExpandingSums]) -> Tensor:
    """The standard error of the mean of the series so far: `std / sqrt(n)`, of its n valid values."""


@public(EXPANDING, statistics.reduce, "zscore")
def expanding_zscore(x: Tensor, *, ddof: int = 1, eps: float = 0.0, **options: Unpack[ExpandingMoments]) -> Tensor:
    """`(x - mean) / (std + eps)` over the series so far. NaN where `x` is missing or the divisor is 0."""


@public(EXPANDING, statistics.reduce, "skew")
def expanding_skew(x: Tensor, **options: Unpack[ExpandingSums]) -> Tensor:
    """The bias-corrected skewness of the series so far. NaN for a constant or fewer than 3 values."""


@public(EXPANDING, statistics.reduce, "kurt")
def expanding_kurt(x: Tensor, **options: Unpack[ExpandingSums]) -> Tensor:
    """The bias-corrected excess kurtosis of the series so far. NaN for a constant or fewer than 4 values."""


@public(EXPANDING, statistics.reduce, "cov")
def expanding_cov(x: Tensor, y: Tensor, *, ddof: int = 1, **options: Unpack[ExpandingMoments]) -> Tensor:
    """The covariance over the series so far, where both are valid. `x` and `y` broadcast."""


@public(EXPANDING, statistics.reduce, "corr")
def expanding_corr(x: Tensor, y: Tensor, **options: Unpack[ExpandingMoments]) -> Tensor:
    """Pearson's correlation over the series so far, where both are valid. NaN if either is constant."""


@public(EXPANDING, statistics.regression, "linregress")
def expanding_linregress(y: Tensor, *, x: Tensor | None = None, **options: Unpack[ExpandingMoments]) -> Regression:
    """The least-squares line of `y` on `x` over the series so far.

    By default `x` is the position, counted from the output's own, so `intercept` is the fitted value now.
    Skipped values keep their positions.
    """


@public(EXPANDING, statistics.reduce, "min")
def expanding_min(x: Tensor, *, dtype: torch.dtype | None = None, **options: Unpack[Expanding]) -> Tensor:
    """The minimum of the series so far. The gradient goes to the oldest of a tie.

    Integers give floats. Pass an integer `dtype` to get integers back.
    """


@public(EXPANDING, statistics.reduce, "max")
def expanding_max(x: Tensor, *, dtype: torch.dtype | None = None, **options: Unpack[Expanding]) -> Tensor:
    """The maximum of the series so far. The gradient goes to the oldest of a tie.

    Integers give floats. Pass an integer `dtype` to get integers back.
    """


@public(EXPANDING, statistics.reduce, "argmin")
def expanding_argmin(x: Tensor, *, ties: Ties = "oldest", **options: Unpack[Expanding]) -> Tensor:
    """How many steps back from the output's position the minimum of the series so far lies."""


@public(EXPANDING, statistics.reduce, "argmax")
def expanding_argmax(x: Tensor, *, ties: Ties = "oldest", **options: Unpack[Expanding]) -> Tensor:
    """How many steps back from the output's position the maximum of the series so far lies."""


@public(EXPANDING, statistics.reduce, "first")
def expanding_first(x: Tensor, *, dtype: torch.dtype | None = None, **options: Unpack[Expanding]) -> Tensor:
    """The oldest valid value of the series so far.

    Integers give floats. Pass an integer `dtype` to get integers back.
    """


@public(EXPANDING, statistics.reduce, "last")
def expanding_last(x: Tensor, *, dtype: torch.dtype | None = None, **options: Unpack[Expanding]) -> Tensor:
    """The newest valid value of the series so far.

    Integers give floats. Pass an integer `dtype` to get integers back.
    """


@public(EXPANDING, statistics.quantile, "median", cannot_stream=NEEDS_EVERY_VALUE)
def expanding_median(x: Tensor, **options: Unpack[Expanding]) -> Tensor:
    """The median of the series so far: the middle value, or the mean of the two middle ones."""


@public(EXPANDING, statistics.quantile, "quantile", cannot_stream=NEEDS_EVERY_VALUE)
def expanding_quantile(
    x: Tensor, q: float | Sequence[float], *, interpolation: Interpolation = "linear", **options: Unpack[Expanding]
) -> Tensor:
    """The `q` quantile of the series so far. A sequence of `q` adds a leading dimension, and sorts only once."""


@public(EXPANDING, statistics.rank, "rank", cannot_stream=NEEDS_EVERY_VALUE)
def expanding_rank(
    x: Tensor,
    *,
    method: RankMethod = "average",
    ascending: bool = True,
    pct: bool = False,
    **options: Unpack[Expanding],
) -> Tensor:
    """The rank of the newest value in the series so far, from 1; with `pct`, over the count."""


@public(EXPANDING, statistics.direct, "nunique", cannot_stream=NEEDS_EVERY_VALUE)
def expanding_nunique(x: Tensor, **options: Unpack[Expanding]) -> Tensor:
    """How many different values the series so far has."""


@public(EXPANDING, statistics.reduce, "max_drawdown")
def expanding_max_drawdown(x: Tensor, *, relative: bool = False, **options: Unpack[Expanding]) -> Tensor:
    """The largest fall so far from a value to a later one, which is never negative.

    With `relative` it is a share of the earlier value: a fall to 0 is 1, and a fall below 0 is more. Only positive
    values count as peaks, so the result is NaN until the series has had one.
    """

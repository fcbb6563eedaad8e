# Written by `python -m scripts.numpy_stub`.
# fmt: off
from collections.abc import Callable, Sequence
from datetime import date, timedelta
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from trollfn import Statistic as Statistic

_Array: TypeAlias = NDArray[Any]
_Duration: TypeAlias = np.timedelta64 | timedelta
_State: TypeAlias = dict[str, dict[str, _Array]]
_Result = TypeVar("_Result")

def stream(
    fn: Callable[..., _Result], /, *chunks: Any, state: _State | None = None, capacity: int | None = None, **kwargs: Any
) -> tuple[_Result, _State]:
    """`trollfn.stream`, for a function of arrays that is made of `trollfn.numpy` calls. The state holds arrays."""

class Fit(NamedTuple):
    coefficients: _Array
    intercept: _Array
    r2: _Array
    residual: _Array

class FitWithStderr(NamedTuple):
    coefficients: _Array
    intercept: _Array
    r2: _Array
    residual: _Array
    stderr: _Array
    intercept_stderr: _Array

class Regression(NamedTuple):
    slope: _Array
    intercept: _Array
    r2: _Array
    residual: _Array

def bfill(
    x: ArrayLike, *, limit: int | None = None, axis: int = -1, segments: ArrayLike | None = None,
    groups: ArrayLike | None = None, dtype: DTypeLike | None = None
) -> _Array:
    """Replace each NaN by the next other value, if that is at most `limit` steps ahead. ±inf is a value."""

def cross_corr(
    x: ArrayLike, y: ArrayLike, *, across: int = -2, groups: ArrayLike | None = None, min_periods: int = 1,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ..., acc_dtype: DTypeLike | None = None,
    sample_weights: ArrayLike | None = None
) -> _Array:
    """Pearson's correlation across the series at each step, where both are valid. NaN if either is constant."""

def cross_count(
    x: ArrayLike, *, across: int = -2, groups: ArrayLike | None = None, min_periods: int = 1,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...
) -> _Array:
    """How many series are not NaN at each step. ±inf counts, and `min_periods` is compared with the number of
    series."""

def cross_cov(
    x: ArrayLike, y: ArrayLike, *, ddof: int = 1, across: int = -2, groups: ArrayLike | None = None,
    min_periods: int = 1, nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    acc_dtype: DTypeLike | None = None, sample_weights: ArrayLike | None = None
) -> _Array:
    """The covariance across the series at each step, of those where both `x` and `y` are valid."""

def cross_max(
    x: ArrayLike, *, dtype: DTypeLike | None = None, across: int = -2, groups: ArrayLike | None = None,
    min_periods: int = 1, nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...
) -> _Array:
    """The maximum across the series at each step. The gradient goes to the first series of a tie."""

def cross_mean(
    x: ArrayLike, *, across: int = -2, groups: ArrayLike | None = None, min_periods: int = 1,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ..., acc_dtype: DTypeLike | None = None,
    sample_weights: ArrayLike | None = None
) -> _Array:
    """The mean across the series at each step."""

def cross_median(
    x: ArrayLike, *, across: int = -2, groups: ArrayLike | None = None, min_periods: int = 1,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...
) -> _Array:
    """The median across the series at each step: the middle value, or the mean of the two middle ones."""

def cross_min(
    x: ArrayLike, *, dtype: DTypeLike | None = None, across: int = -2, groups: ArrayLike | None = None,
    min_periods: int = 1, nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...
) -> _Array:
    """The minimum across the series at each step. The gradient goes to the first series of a tie."""

def cross_ols(
    y: ArrayLike, x: Sequence[ArrayLike], *, intercept: bool = True, ridge: float = 0.0, stderr: bool = False,
    across: int = -2, groups: ArrayLike | None = None, min_periods: int = 1,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ..., acc_dtype: DTypeLike | None = None,
    sample_weights: ArrayLike | None = None
) -> Fit | FitWithStderr:
    """Least squares of `y` on the regressors `x` across the series at each step, as in `rolling_ols`."""

def cross_quantile(
    x: ArrayLike, q: float | Sequence[float], *,
    interpolation: Literal['linear', 'lower', 'higher', 'midpoint', 'nearest'] = 'linear', across: int = -2,
    groups: ArrayLike | None = None, min_periods: int = 1, nan_policy: Literal['omit', 'propagate'] = 'omit',
    fill_value: float = ...
) -> _Array:
    """The `q` quantile across the series at each step."""

def cross_rank(
    x: ArrayLike, *, method: Literal['average', 'min', 'max'] = 'average', ascending: bool = True, pct: bool = False,
    across: int = -2, groups: ArrayLike | None = None, min_periods: int = 1,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...
) -> _Array:
    """The rank of each series among the others at the same step, from 1. NaN where `x` is missing."""

def cross_spearman(
    x: ArrayLike, y: ArrayLike, *, across: int = -2, groups: ArrayLike | None = None, min_periods: int = 1,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ..., acc_dtype: DTypeLike | None = None
) -> _Array:
    """Pearson's correlation of the average ranks across the series at each step, where both are valid."""

def cross_statistic(
    statistic: Statistic, x: ArrayLike | Sequence[ArrayLike], *, across: int = -2, groups: ArrayLike | None = None,
    min_periods: int = 1, nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    acc_dtype: DTypeLike | None = None
) -> Any:
    """Your own `Statistic` across the series at each step, in the structure that its `finish` returns."""

def cross_std(
    x: ArrayLike, *, ddof: int = 1, across: int = -2, groups: ArrayLike | None = None, min_periods: int = 1,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ..., acc_dtype: DTypeLike | None = None,
    sample_weights: ArrayLike | None = None
) -> _Array:
    """The standard deviation across the series at each step. It is exactly 0 where they are all equal."""

def cross_sum(
    x: ArrayLike, *, dtype: DTypeLike | None = None, across: int = -2, groups: ArrayLike | None = None,
    min_periods: int = 1, nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    acc_dtype: DTypeLike | None = None, sample_weights: ArrayLike | None = None
) -> _Array:
    """The sum across the series at each step."""

def cross_var(
    x: ArrayLike, *, ddof: int = 1, across: int = -2, groups: ArrayLike | None = None, min_periods: int = 1,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ..., acc_dtype: DTypeLike | None = None,
    sample_weights: ArrayLike | None = None
) -> _Array:
    """The variance across the series at each step. It is exactly 0 where they are all equal."""

def cross_zscore(
    x: ArrayLike, *, ddof: int = 1, eps: float = 0.0, across: int = -2, groups: ArrayLike | None = None,
    min_periods: int = 1, nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    acc_dtype: DTypeLike | None = None, sample_weights: ArrayLike | None = None
) -> _Array:
    """`(x - mean) / (std + eps)` across the series at each step. NaN where `x` is missing or the divisor is 0."""

def diff(
    x: ArrayLike, periods: int = 1, *, fill_value: float = ..., axis: int = -1, segments: ArrayLike | None = None,
    groups: ArrayLike | None = None, dtype: DTypeLike | None = None
) -> _Array:
    """`x[t] - x[t - periods]`, in IEEE arithmetic: nothing is skipped or filled first."""

def ewm_corr(
    x: ArrayLike, y: ArrayLike, alpha: float | ArrayLike | None = None, *, axis: int = -1,
    segments: ArrayLike | None = None, groups: ArrayLike | None = None, acc_dtype: DTypeLike | None = None,
    com: float | ArrayLike | None = None, span: float | ArrayLike | None = None,
    halflife: _Duration | ArrayLike | None = None, min_periods: int = 0, adjust: bool = True, ignore_na: bool = False,
    fill_value: float = ..., times: ArrayLike | Sequence[date] | None = None
) -> _Array:
    """The exponentially weighted correlation, where both are valid. NaN while either is constant."""

def ewm_corr_matrix(
    x: ArrayLike, alpha: float | ArrayLike | None = None, *, across: int = -2, step: int = 1, axis: int = -1,
    segments: ArrayLike | None = None, groups: ArrayLike | None = None, acc_dtype: DTypeLike | None = None,
    com: float | ArrayLike | None = None, span: float | ArrayLike | None = None,
    halflife: _Duration | ArrayLike | None = None, min_periods: int = 0, adjust: bool = True, ignore_na: bool = False,
    fill_value: float = ..., times: ArrayLike | Sequence[date] | None = None
) -> _Array:
    """As `rolling_corr_matrix`, for `ewm_corr`. All the series of a matrix share any array of decays."""

def ewm_cov(
    x: ArrayLike, y: ArrayLike, alpha: float | ArrayLike | None = None, *, bias: bool = False, axis: int = -1,
    segments: ArrayLike | None = None, groups: ArrayLike | None = None, acc_dtype: DTypeLike | None = None,
    com: float | ArrayLike | None = None, span: float | ArrayLike | None = None,
    halflife: _Duration | ArrayLike | None = None, min_periods: int = 0, adjust: bool = True, ignore_na: bool = False,
    fill_value: float = ..., times: ArrayLike | Sequence[date] | None = None
) -> _Array:
    """The exponentially weighted covariance, where both are valid. `x` and `y` broadcast."""

def ewm_cov_matrix(
    x: ArrayLike, alpha: float | ArrayLike | None = None, *, across: int = -2, bias: bool = False, step: int = 1,
    axis: int = -1, segments: ArrayLike | None = None, groups: ArrayLike | None = None,
    acc_dtype: DTypeLike | None = None, com: float | ArrayLike | None = None, span: float | ArrayLike | None = None,
    halflife: _Duration | ArrayLike | None = None, min_periods: int = 0, adjust: bool = True, ignore_na: bool = False,
    fill_value: float = ..., times: ArrayLike | Sequence[date] | None = None
) -> _Array:
    """As `rolling_cov_matrix`, for `ewm_cov`. All the series of a matrix share any array of decays."""

def ewm_mean(
    x: ArrayLike, alpha: float | ArrayLike | None = None, *, initial: ArrayLike | Literal['mean'] | None = None,
    axis: int = -1, segments: ArrayLike | None = None, groups: ArrayLike | None = None,
    acc_dtype: DTypeLike | None = None, com: float | ArrayLike | None = None, span: float | ArrayLike | None = None,
    halflife: _Duration | ArrayLike | None = None, min_periods: int = 0, adjust: bool = True, ignore_na: bool = False,
    fill_value: float = ..., times: ArrayLike | Sequence[date] | None = None
) -> _Array:
    """The exponentially weighted mean."""

def ewm_ols(
    y: ArrayLike, x: Sequence[ArrayLike], alpha: float | ArrayLike | None = None, *, intercept: bool = True,
    ridge: float = 0.0, axis: int = -1, segments: ArrayLike | None = None, groups: ArrayLike | None = None,
    acc_dtype: DTypeLike | None = None, com: float | ArrayLike | None = None, span: float | ArrayLike | None = None,
    halflife: _Duration | ArrayLike | None = None, min_periods: int = 0, adjust: bool = True, ignore_na: bool = False,
    fill_value: float = ..., times: ArrayLike | Sequence[date] | None = None
) -> Fit:
    """As `rolling_ols`, under exponential weights. The newest weighs 1, or with `adjust=False` they add up to 1."""

def ewm_std(
    x: ArrayLike, alpha: float | ArrayLike | None = None, *, bias: bool = False, axis: int = -1,
    segments: ArrayLike | None = None, groups: ArrayLike | None = None, acc_dtype: DTypeLike | None = None,
    com: float | ArrayLike | None = None, span: float | ArrayLike | None = None,
    halflife: _Duration | ArrayLike | None = None, min_periods: int = 0, adjust: bool = True, ignore_na: bool = False,
    fill_value: float = ..., times: ArrayLike | Sequence[date] | None = None
) -> _Array:
    """The square root of `ewm_var`."""

def ewm_sum(
    x: ArrayLike, alpha: float | ArrayLike | None = None, *, axis: int = -1, segments: ArrayLike | None = None,
    groups: ArrayLike | None = None, acc_dtype: DTypeLike | None = None, com: float | ArrayLike | None = None,
    span: float | ArrayLike | None = None, halflife: _Duration | ArrayLike | None = None, min_periods: int = 0,
    adjust: bool = True, ignore_na: bool = False, fill_value: float = ...,
    times: ArrayLike | Sequence[date] | None = None
) -> _Array:
    """The sum so far, in which each value's weight shrinks by `1 - alpha` a step. `adjust` must be True."""

def ewm_var(
    x: ArrayLike, alpha: float | ArrayLike | None = None, *, bias: bool = False, axis: int = -1,
    segments: ArrayLike | None = None, groups: ArrayLike | None = None, acc_dtype: DTypeLike | None = None,
    com: float | ArrayLike | None = None, span: float | ArrayLike | None = None,
    halflife: _Duration | ArrayLike | None = None, min_periods: int = 0, adjust: bool = True, ignore_na: bool = False,
    fill_value: float = ..., times: ArrayLike | Sequence[date] | None = None
) -> _Array:
    """The exponentially weighted variance, corrected for bias unless `bias`."""

def ewm_zscore(
    x: ArrayLike, alpha: float | ArrayLike | None = None, *, bias: bool = False, eps: float = 0.0, axis: int = -1,
    segments: ArrayLike | None = None, groups: ArrayLike | None = None, acc_dtype: DTypeLike | None = None,
    com: float | ArrayLike | None = None, span: float | ArrayLike | None = None,
    halflife: _Duration | ArrayLike | None = None, min_periods: int = 0, adjust: bool = True, ignore_na: bool = False,
    fill_value: float = ..., times: ArrayLike | Sequence[date] | None = None
) -> _Array:
    """`(x - ewm_mean) / (ewm_std + eps)`. NaN where `x` is missing or the divisor is 0."""

def expanding_argmax(
    x: ArrayLike, *, ties: Literal['oldest', 'newest'] = 'oldest', axis: int = -1, segments: ArrayLike | None = None,
    groups: ArrayLike | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int = 1
) -> _Array:
    """How many steps back from the output's position the maximum of the series so far lies."""

def expanding_argmin(
    x: ArrayLike, *, ties: Literal['oldest', 'newest'] = 'oldest', axis: int = -1, segments: ArrayLike | None = None,
    groups: ArrayLike | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int = 1
) -> _Array:
    """How many steps back from the output's position the minimum of the series so far lies."""

def expanding_corr(
    x: ArrayLike, y: ArrayLike, *, axis: int = -1, segments: ArrayLike | None = None, groups: ArrayLike | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ..., min_periods: int = 1,
    acc_dtype: DTypeLike | None = None, sample_weights: ArrayLike | None = None
) -> _Array:
    """Pearson's correlation over the series so far, where both are valid. NaN if either is constant."""

def expanding_corr_matrix(
    x: ArrayLike, *, across: int = -2, step: int = 1, axis: int = -1, segments: ArrayLike | None = None,
    groups: ArrayLike | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int = 1, acc_dtype: DTypeLike | None = None
) -> _Array:
    """As `rolling_corr_matrix`, over the series so far."""

def expanding_count(
    x: ArrayLike, *, axis: int = -1, segments: ArrayLike | None = None, groups: ArrayLike | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ..., min_periods: int = 1
) -> _Array:
    """How many values of the series so far are not NaN. ±inf counts, and `min_periods` is compared with positions."""

def expanding_cov(
    x: ArrayLike, y: ArrayLike, *, ddof: int = 1, axis: int = -1, segments: ArrayLike | None = None,
    groups: ArrayLike | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int = 1, acc_dtype: DTypeLike | None = None, sample_weights: ArrayLike | None = None
) -> _Array:
    """The covariance over the series so far, where both are valid. `x` and `y` broadcast."""

def expanding_cov_matrix(
    x: ArrayLike, *, across: int = -2, ddof: int = 1, step: int = 1, axis: int = -1, segments: ArrayLike | None = None,
    groups: ArrayLike | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int = 1, acc_dtype: DTypeLike | None = None
) -> _Array:
    """As `rolling_cov_matrix`, over the series so far."""

def expanding_first(
    x: ArrayLike, *, dtype: DTypeLike | None = None, axis: int = -1, segments: ArrayLike | None = None,
    groups: ArrayLike | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int = 1
) -> _Array:
    """The oldest valid value of the series so far."""

def expanding_kurt(
    x: ArrayLike, *, axis: int = -1, segments: ArrayLike | None = None, groups: ArrayLike | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ..., min_periods: int = 1,
    acc_dtype: DTypeLike | None = None
) -> _Array:
    """The bias-corrected excess kurtosis of the series so far. NaN for a constant or fewer than 4 values."""

def expanding_last(
    x: ArrayLike, *, dtype: DTypeLike | None = None, axis: int = -1, segments: ArrayLike | None = None,
    groups: ArrayLike | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int = 1
) -> _Array:
    """The newest valid value of the series so far."""

def expanding_linregress(
    y: ArrayLike, *, x: ArrayLike | None = None, axis: int = -1, segments: ArrayLike | None = None,
    groups: ArrayLike | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int = 1, acc_dtype: DTypeLike | None = None, sample_weights: ArrayLike | None = None
) -> Regression:
    """The least-squares line of `y` on `x` over the series so far."""

def expanding_max(
    x: ArrayLike, *, dtype: DTypeLike | None = None, axis: int = -1, segments: ArrayLike | None = None,
    groups: ArrayLike | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int = 1
) -> _Array:
    """The maximum of the series so far. The gradient goes to the oldest of a tie."""

def expanding_max_drawdown(
    x: ArrayLike, *, relative: bool = False, axis: int = -1, segments: ArrayLike | None = None,
    groups: ArrayLike | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int = 1
) -> _Array:
    """The largest fall so far from a value to a later one, which is never negative."""

def expanding_mean(
    x: ArrayLike, *, axis: int = -1, segments: ArrayLike | None = None, groups: ArrayLike | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ..., min_periods: int = 1,
    acc_dtype: DTypeLike | None = None, sample_weights: ArrayLike | None = None
) -> _Array:
    """The mean of the series so far."""

def expanding_median(
    x: ArrayLike, *, axis: int = -1, segments: ArrayLike | None = None, groups: ArrayLike | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ..., min_periods: int = 1
) -> _Array:
    """The median of the series so far: the middle value, or the mean of the two middle ones."""

def expanding_min(
    x: ArrayLike, *, dtype: DTypeLike | None = None, axis: int = -1, segments: ArrayLike | None = None,
    groups: ArrayLike | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int = 1
) -> _Array:
    """The minimum of the series so far. The gradient goes to the oldest of a tie."""

def expanding_nunique(
    x: ArrayLike, *, axis: int = -1, segments: ArrayLike | None = None, groups: ArrayLike | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ..., min_periods: int = 1
) -> _Array:
    """How many different values the series so far has."""

def expanding_ols(
    y: ArrayLike, x: Sequence[ArrayLike], *, intercept: bool = True, ridge: float = 0.0, stderr: bool = False,
    axis: int = -1, segments: ArrayLike | None = None, groups: ArrayLike | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ..., min_periods: int = 1,
    acc_dtype: DTypeLike | None = None, sample_weights: ArrayLike | None = None
) -> Fit | FitWithStderr:
    """As `rolling_ols`, over the series so far."""

def expanding_prod(
    x: ArrayLike, *, axis: int = -1, segments: ArrayLike | None = None, groups: ArrayLike | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ..., min_periods: int = 1,
    acc_dtype: DTypeLike | None = None
) -> _Array:
    """The product of the series so far."""

def expanding_quantile(
    x: ArrayLike, q: float | Sequence[float], *,
    interpolation: Literal['linear', 'lower', 'higher', 'midpoint', 'nearest'] = 'linear', axis: int = -1,
    segments: ArrayLike | None = None, groups: ArrayLike | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ..., min_periods: int = 1
) -> _Array:
    """The `q` quantile of the series so far. A sequence of `q` adds a leading dimension, and sorts only once."""

def expanding_rank(
    x: ArrayLike, *, method: Literal['average', 'min', 'max'] = 'average', ascending: bool = True, pct: bool = False,
    axis: int = -1, segments: ArrayLike | None = None, groups: ArrayLike | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ..., min_periods: int = 1
) -> _Array:
    """The rank of the newest value in the series so far, from 1; with `pct`, over the count."""

def expanding_sem(
    x: ArrayLike, *, ddof: int = 1, axis: int = -1, segments: ArrayLike | None = None, groups: ArrayLike | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ..., min_periods: int = 1,
    acc_dtype: DTypeLike | None = None
) -> _Array:
    """The standard error of the mean of the series so far: `std / sqrt(n)`, of its n valid values."""

def expanding_skew(
    x: ArrayLike, *, axis: int = -1, segments: ArrayLike | None = None, groups: ArrayLike | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ..., min_periods: int = 1,
    acc_dtype: DTypeLike | None = None
) -> _Array:
    """The bias-corrected skewness of the series so far. NaN for a constant or fewer than 3 values."""

def expanding_statistic(
    statistic: Statistic, x: ArrayLike | Sequence[ArrayLike], *, axis: int = -1, segments: ArrayLike | None = None,
    groups: ArrayLike | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int = 1, acc_dtype: DTypeLike | None = None
) -> Any:
    """Your own `Statistic` of the series so far. `x` is as in `rolling_statistic`."""

def expanding_std(
    x: ArrayLike, *, ddof: int = 1, axis: int = -1, segments: ArrayLike | None = None, groups: ArrayLike | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ..., min_periods: int = 1,
    acc_dtype: DTypeLike | None = None, sample_weights: ArrayLike | None = None
) -> _Array:
    """The standard deviation of the series so far, with divisor `count - ddof`. Exactly 0 for a constant."""

def expanding_sum(
    x: ArrayLike, *, dtype: DTypeLike | None = None, axis: int = -1, segments: ArrayLike | None = None,
    groups: ArrayLike | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int = 1, acc_dtype: DTypeLike | None = None, sample_weights: ArrayLike | None = None
) -> _Array:
    """The sum of the series so far."""

def expanding_var(
    x: ArrayLike, *, ddof: int = 1, axis: int = -1, segments: ArrayLike | None = None, groups: ArrayLike | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ..., min_periods: int = 1,
    acc_dtype: DTypeLike | None = None, sample_weights: ArrayLike | None = None
) -> _Array:
    """The variance of the series so far, with divisor `count - ddof`. Exactly 0 for a constant."""

def expanding_zscore(
    x: ArrayLike, *, ddof: int = 1, eps: float = 0.0, axis: int = -1, segments: ArrayLike | None = None,
    groups: ArrayLike | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int = 1, acc_dtype: DTypeLike | None = None, sample_weights: ArrayLike | None = None
) -> _Array:
    """`(x - mean) / (std + eps)` over the series so far. NaN where `x` is missing or the divisor is 0."""

def ffill(
    x: ArrayLike, *, limit: int | None = None, axis: int = -1, segments: ArrayLike | None = None,
    groups: ArrayLike | None = None, dtype: DTypeLike | None = None
) -> _Array:
    """Replace each NaN by the last other value, if that is at most `limit` steps back. ±inf is a value."""

def pct_change(
    x: ArrayLike, periods: int = 1, *, fill_value: float = ..., axis: int = -1, segments: ArrayLike | None = None,
    groups: ArrayLike | None = None, dtype: DTypeLike | None = None
) -> _Array:
    """`x[t] / x[t - periods] - 1`, in IEEE arithmetic: nothing is skipped or filled first."""

def rolling_apply(
    fn: Callable[..., Any], x: ArrayLike | Sequence[ArrayLike],
    window: float | _Duration | Sequence[_Duration] | ArrayLike, *, axis: int = -1, segments: ArrayLike | None = None,
    groups: ArrayLike | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1,
    times: ArrayLike | Sequence[date] | None = None, at: ArrayLike | date | Sequence[date] | None = None,
    at_groups: ArrayLike | None = None
) -> Any:
    """`fn` of each window. It gets a batch of windows, oldest value first, and reduces the last dimension."""

def rolling_argmax(
    x: ArrayLike, window: float | _Duration | Sequence[_Duration] | ArrayLike, *,
    ties: Literal['oldest', 'newest'] = 'oldest', axis: int = -1, segments: ArrayLike | None = None,
    groups: ArrayLike | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1,
    times: ArrayLike | Sequence[date] | None = None, at: ArrayLike | date | Sequence[date] | None = None,
    at_groups: ArrayLike | None = None
) -> _Array:
    """How many steps back from the output's position the maximum of each window lies."""

def rolling_argmin(
    x: ArrayLike, window: float | _Duration | Sequence[_Duration] | ArrayLike, *,
    ties: Literal['oldest', 'newest'] = 'oldest', axis: int = -1, segments: ArrayLike | None = None,
    groups: ArrayLike | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1,
    times: ArrayLike | Sequence[date] | None = None, at: ArrayLike | date | Sequence[date] | None = None,
    at_groups: ArrayLike | None = None
) -> _Array:
    """How many steps back from the output's position the minimum of each window lies."""

def rolling_corr(
    x: ArrayLike, y: ArrayLike, window: float | _Duration | Sequence[_Duration] | ArrayLike, *, axis: int = -1,
    segments: ArrayLike | None = None, groups: ArrayLike | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1,
    times: ArrayLike | Sequence[date] | None = None, at: ArrayLike | date | Sequence[date] | None = None,
    at_groups: ArrayLike | None = None, acc_dtype: DTypeLike | None = None, sample_weights: ArrayLike | None = None
) -> _Array:
    """Pearson's correlation over each window, where both are valid. NaN if either is constant."""

def rolling_corr_matrix(
    x: ArrayLike, window: float | _Duration | Sequence[_Duration] | ArrayLike, *, across: int = -2, axis: int = -1,
    segments: ArrayLike | None = None, groups: ArrayLike | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1,
    times: ArrayLike | Sequence[date] | None = None, at: ArrayLike | date | Sequence[date] | None = None,
    at_groups: ArrayLike | None = None, acc_dtype: DTypeLike | None = None
) -> _Array:
    """As `rolling_cov_matrix`, for Pearson's correlation."""

def rolling_count(
    x: ArrayLike, window: float | _Duration | Sequence[_Duration] | ArrayLike, *, axis: int = -1,
    segments: ArrayLike | None = None, groups: ArrayLike | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1,
    times: ArrayLike | Sequence[date] | None = None, at: ArrayLike | date | Sequence[date] | None = None,
    at_groups: ArrayLike | None = None
) -> _Array:
    """How many values of each window are not NaN. ±inf counts, and `min_periods` is compared with positions."""

def rolling_cov(
    x: ArrayLike, y: ArrayLike, window: float | _Duration | Sequence[_Duration] | ArrayLike, *, ddof: int = 1,
    axis: int = -1, segments: ArrayLike | None = None, groups: ArrayLike | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1,
    times: ArrayLike | Sequence[date] | None = None, at: ArrayLike | date | Sequence[date] | None = None,
    at_groups: ArrayLike | None = None, acc_dtype: DTypeLike | None = None, sample_weights: ArrayLike | None = None
) -> _Array:
    """The covariance over each window, where both are valid. `x` and `y` broadcast."""

def rolling_cov_matrix(
    x: ArrayLike, window: float | _Duration | Sequence[_Duration] | ArrayLike, *, across: int = -2, ddof: int = 1,
    axis: int = -1, segments: ArrayLike | None = None, groups: ArrayLike | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1,
    times: ArrayLike | Sequence[date] | None = None, at: ArrayLike | date | Sequence[date] | None = None,
    at_groups: ArrayLike | None = None, acc_dtype: DTypeLike | None = None
) -> _Array:
    """The covariance of every pair of the series along `across`, over each window, where both are valid."""

def rolling_decay_linear(
    x: ArrayLike, window: float | _Duration | Sequence[_Duration] | ArrayLike, *, axis: int = -1,
    segments: ArrayLike | None = None, groups: ArrayLike | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1, acc_dtype: DTypeLike | None = None
) -> _Array:
    """The mean of each window with weights 1, 2, ... from its oldest position, renormalised over the valid values."""

def rolling_first(
    x: ArrayLike, window: float | _Duration | Sequence[_Duration] | ArrayLike, *, dtype: DTypeLike | None = None,
    axis: int = -1, segments: ArrayLike | None = None, groups: ArrayLike | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1,
    times: ArrayLike | Sequence[date] | None = None, at: ArrayLike | date | Sequence[date] | None = None,
    at_groups: ArrayLike | None = None
) -> _Array:
    """The oldest valid value of each window."""

def rolling_kurt(
    x: ArrayLike, window: float | _Duration | Sequence[_Duration] | ArrayLike, *, axis: int = -1,
    segments: ArrayLike | None = None, groups: ArrayLike | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1,
    times: ArrayLike | Sequence[date] | None = None, at: ArrayLike | date | Sequence[date] | None = None,
    at_groups: ArrayLike | None = None, acc_dtype: DTypeLike | None = None
) -> _Array:
    """The bias-corrected excess kurtosis of each window. NaN for a constant or fewer than 4 values."""

def rolling_last(
    x: ArrayLike, window: float | _Duration | Sequence[_Duration] | ArrayLike, *, dtype: DTypeLike | None = None,
    axis: int = -1, segments: ArrayLike | None = None, groups: ArrayLike | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1,
    times: ArrayLike | Sequence[date] | None = None, at: ArrayLike | date | Sequence[date] | None = None,
    at_groups: ArrayLike | None = None
) -> _Array:
    """The newest valid value of each window."""

def rolling_linregress(
    y: ArrayLike, window: float | _Duration | Sequence[_Duration] | ArrayLike, *, x: ArrayLike | None = None,
    axis: int = -1, segments: ArrayLike | None = None, groups: ArrayLike | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1,
    times: ArrayLike | Sequence[date] | None = None, at: ArrayLike | date | Sequence[date] | None = None,
    at_groups: ArrayLike | None = None, acc_dtype: DTypeLike | None = None, sample_weights: ArrayLike | None = None
) -> Regression:
    """The least-squares line of `y` on `x` over each window."""

def rolling_mad(
    x: ArrayLike, window: float | _Duration | Sequence[_Duration] | ArrayLike, *, axis: int = -1,
    segments: ArrayLike | None = None, groups: ArrayLike | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1,
    times: ArrayLike | Sequence[date] | None = None, at: ArrayLike | date | Sequence[date] | None = None,
    at_groups: ArrayLike | None = None, acc_dtype: DTypeLike | None = None
) -> _Array:
    """The mean absolute deviation of each window about its mean. The time it takes grows with the window."""

def rolling_max(
    x: ArrayLike, window: float | _Duration | Sequence[_Duration] | ArrayLike, *, dtype: DTypeLike | None = None,
    axis: int = -1, segments: ArrayLike | None = None, groups: ArrayLike | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1,
    times: ArrayLike | Sequence[date] | None = None, at: ArrayLike | date | Sequence[date] | None = None,
    at_groups: ArrayLike | None = None
) -> _Array:
    """The maximum of each window. The gradient goes to the oldest of a tie."""

def rolling_max_drawdown(
    x: ArrayLike, window: float | _Duration | Sequence[_Duration] | ArrayLike, *, relative: bool = False,
    axis: int = -1, segments: ArrayLike | None = None, groups: ArrayLike | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1,
    times: ArrayLike | Sequence[date] | None = None, at: ArrayLike | date | Sequence[date] | None = None,
    at_groups: ArrayLike | None = None
) -> _Array:
    """The largest fall from a value to a later one in each window, which is never negative."""

def rolling_mean(
    x: ArrayLike, window: float | _Duration | Sequence[_Duration] | ArrayLike, *, axis: int = -1,
    segments: ArrayLike | None = None, groups: ArrayLike | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1,
    times: ArrayLike | Sequence[date] | None = None, at: ArrayLike | date | Sequence[date] | None = None,
    at_groups: ArrayLike | None = None, acc_dtype: DTypeLike | None = None, sample_weights: ArrayLike | None = None
) -> _Array:
    """The mean of each window."""

def rolling_median(
    x: ArrayLike, window: float | _Duration | Sequence[_Duration] | ArrayLike, *, axis: int = -1,
    segments: ArrayLike | None = None, groups: ArrayLike | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1,
    times: ArrayLike | Sequence[date] | None = None, at: ArrayLike | date | Sequence[date] | None = None,
    at_groups: ArrayLike | None = None
) -> _Array:
    """The median of each window: the middle value, or the mean of the two middle ones."""

def rolling_median_abs_deviation(
    x: ArrayLike, window: float | _Duration | Sequence[_Duration] | ArrayLike, *, axis: int = -1,
    segments: ArrayLike | None = None, groups: ArrayLike | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1,
    times: ArrayLike | Sequence[date] | None = None, at: ArrayLike | date | Sequence[date] | None = None,
    at_groups: ArrayLike | None = None, acc_dtype: DTypeLike | None = None
) -> _Array:
    """The median distance from each window's median. It is not scaled to estimate a standard deviation."""

def rolling_min(
    x: ArrayLike, window: float | _Duration | Sequence[_Duration] | ArrayLike, *, dtype: DTypeLike | None = None,
    axis: int = -1, segments: ArrayLike | None = None, groups: ArrayLike | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1,
    times: ArrayLike | Sequence[date] | None = None, at: ArrayLike | date | Sequence[date] | None = None,
    at_groups: ArrayLike | None = None
) -> _Array:
    """The minimum of each window. The gradient goes to the oldest of a tie."""

def rolling_nunique(
    x: ArrayLike, window: float | _Duration | Sequence[_Duration] | ArrayLike, *, axis: int = -1,
    segments: ArrayLike | None = None, groups: ArrayLike | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1,
    times: ArrayLike | Sequence[date] | None = None, at: ArrayLike | date | Sequence[date] | None = None,
    at_groups: ArrayLike | None = None
) -> _Array:
    """How many different values each window has."""

def rolling_ols(
    y: ArrayLike, x: Sequence[ArrayLike], window: float | _Duration | Sequence[_Duration] | ArrayLike, *,
    intercept: bool = True, ridge: float = 0.0, stderr: bool = False, axis: int = -1, segments: ArrayLike | None = None,
    groups: ArrayLike | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1,
    times: ArrayLike | Sequence[date] | None = None, at: ArrayLike | date | Sequence[date] | None = None,
    at_groups: ArrayLike | None = None, acc_dtype: DTypeLike | None = None, sample_weights: ArrayLike | None = None
) -> Fit | FitWithStderr:
    """Least squares of `y` on the regressors `x` over each window, as a `Fit`, or with `stderr`, a `FitWithStderr`."""

def rolling_prod(
    x: ArrayLike, window: float | _Duration | Sequence[_Duration] | ArrayLike, *, axis: int = -1,
    segments: ArrayLike | None = None, groups: ArrayLike | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1,
    times: ArrayLike | Sequence[date] | None = None, at: ArrayLike | date | Sequence[date] | None = None,
    at_groups: ArrayLike | None = None, acc_dtype: DTypeLike | None = None
) -> _Array:
    """The product of each window."""

def rolling_quantile(
    x: ArrayLike, window: float | _Duration | Sequence[_Duration] | ArrayLike, q: float | Sequence[float], *,
    interpolation: Literal['linear', 'lower', 'higher', 'midpoint', 'nearest'] = 'linear', axis: int = -1,
    segments: ArrayLike | None = None, groups: ArrayLike | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1,
    times: ArrayLike | Sequence[date] | None = None, at: ArrayLike | date | Sequence[date] | None = None,
    at_groups: ArrayLike | None = None
) -> _Array:
    """The `q` quantile of each window. A sequence of `q` adds a leading dimension, and sorts only once."""

def rolling_rank(
    x: ArrayLike, window: float | _Duration | Sequence[_Duration] | ArrayLike, *,
    method: Literal['average', 'min', 'max'] = 'average', ascending: bool = True, pct: bool = False, axis: int = -1,
    segments: ArrayLike | None = None, groups: ArrayLike | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1,
    times: ArrayLike | Sequence[date] | None = None, at: ArrayLike | date | Sequence[date] | None = None,
    at_groups: ArrayLike | None = None
) -> _Array:
    """The rank of the newest value in each window, from 1; with `pct`, over the count."""

def rolling_sem(
    x: ArrayLike, window: float | _Duration | Sequence[_Duration] | ArrayLike, *, ddof: int = 1, axis: int = -1,
    segments: ArrayLike | None = None, groups: ArrayLike | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1,
    times: ArrayLike | Sequence[date] | None = None, at: ArrayLike | date | Sequence[date] | None = None,
    at_groups: ArrayLike | None = None, acc_dtype: DTypeLike | None = None
) -> _Array:
    """The standard error of the mean of each window: `std / sqrt(n)`, of its n valid values."""

def rolling_skew(
    x: ArrayLike, window: float | _Duration | Sequence[_Duration] | ArrayLike, *, axis: int = -1,
    segments: ArrayLike | None = None, groups: ArrayLike | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1,
    times: ArrayLike | Sequence[date] | None = None, at: ArrayLike | date | Sequence[date] | None = None,
    at_groups: ArrayLike | None = None, acc_dtype: DTypeLike | None = None
) -> _Array:
    """The bias-corrected skewness of each window. NaN for a constant or fewer than 3 values."""

def rolling_spearman(
    x: ArrayLike, y: ArrayLike, window: float | _Duration | Sequence[_Duration] | ArrayLike, *, axis: int = -1,
    segments: ArrayLike | None = None, groups: ArrayLike | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1,
    times: ArrayLike | Sequence[date] | None = None, at: ArrayLike | date | Sequence[date] | None = None,
    at_groups: ArrayLike | None = None, acc_dtype: DTypeLike | None = None
) -> _Array:
    """Pearson's correlation of the average ranks inside each window, where both are valid. Its gradient is 0."""

def rolling_statistic(
    statistic: Statistic, x: ArrayLike | Sequence[ArrayLike],
    window: float | _Duration | Sequence[_Duration] | ArrayLike, *, axis: int = -1, segments: ArrayLike | None = None,
    groups: ArrayLike | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1,
    times: ArrayLike | Sequence[date] | None = None, at: ArrayLike | date | Sequence[date] | None = None,
    at_groups: ArrayLike | None = None, acc_dtype: DTypeLike | None = None
) -> Any:
    """Your own `Statistic` of each window, in the structure that its `finish` returns."""

def rolling_stats(
    x: ArrayLike, window: float | _Duration | Sequence[_Duration] | ArrayLike, stats: Sequence[str], *, ddof: int = 1,
    eps: float = 0.0, axis: int = -1, segments: ArrayLike | None = None, groups: ArrayLike | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1,
    times: ArrayLike | Sequence[date] | None = None, at: ArrayLike | date | Sequence[date] | None = None,
    at_groups: ArrayLike | None = None, acc_dtype: DTypeLike | None = None
) -> dict[str, _Array]:
    """Several statistics by name, from one pass over `x`."""

def rolling_std(
    x: ArrayLike, window: float | _Duration | Sequence[_Duration] | ArrayLike, *, ddof: int = 1, axis: int = -1,
    segments: ArrayLike | None = None, groups: ArrayLike | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1,
    times: ArrayLike | Sequence[date] | None = None, at: ArrayLike | date | Sequence[date] | None = None,
    at_groups: ArrayLike | None = None, acc_dtype: DTypeLike | None = None, sample_weights: ArrayLike | None = None
) -> _Array:
    """The standard deviation of each window, with divisor `count - ddof`. Exactly 0 for a constant."""

def rolling_sum(
    x: ArrayLike, window: float | _Duration | Sequence[_Duration] | ArrayLike, *, dtype: DTypeLike | None = None,
    axis: int = -1, segments: ArrayLike | None = None, groups: ArrayLike | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1,
    times: ArrayLike | Sequence[date] | None = None, at: ArrayLike | date | Sequence[date] | None = None,
    at_groups: ArrayLike | None = None, acc_dtype: DTypeLike | None = None, sample_weights: ArrayLike | None = None
) -> _Array:
    """The sum of each window."""

def rolling_trimmed_mean(
    x: ArrayLike, window: float | _Duration | Sequence[_Duration] | ArrayLike, proportion: float, *, axis: int = -1,
    segments: ArrayLike | None = None, groups: ArrayLike | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1,
    times: ArrayLike | Sequence[date] | None = None, at: ArrayLike | date | Sequence[date] | None = None,
    at_groups: ArrayLike | None = None, acc_dtype: DTypeLike | None = None
) -> _Array:
    """The mean of each window's n valid values, less the `int(proportion * n)` least and as many greatest."""

def rolling_var(
    x: ArrayLike, window: float | _Duration | Sequence[_Duration] | ArrayLike, *, ddof: int = 1, axis: int = -1,
    segments: ArrayLike | None = None, groups: ArrayLike | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1,
    times: ArrayLike | Sequence[date] | None = None, at: ArrayLike | date | Sequence[date] | None = None,
    at_groups: ArrayLike | None = None, acc_dtype: DTypeLike | None = None, sample_weights: ArrayLike | None = None
) -> _Array:
    """The variance of each window, with divisor `count - ddof`. Exactly 0 for a constant."""

def rolling_weighted_mean(
    x: ArrayLike, weights: ArrayLike, *, axis: int = -1, segments: ArrayLike | None = None,
    groups: ArrayLike | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1, acc_dtype: DTypeLike | None = None
) -> _Array:
    """The mean of each window under `weights`, newest last, renormalised over the valid values."""

def rolling_weighted_sum(
    x: ArrayLike, weights: ArrayLike, *, axis: int = -1, segments: ArrayLike | None = None,
    groups: ArrayLike | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1, acc_dtype: DTypeLike | None = None
) -> _Array:
    """The sum of each window times `weights`, whose last entry is for the newest value."""

def rolling_zscore(
    x: ArrayLike, window: float | _Duration | Sequence[_Duration] | ArrayLike, *, ddof: int = 1, eps: float = 0.0,
    axis: int = -1, segments: ArrayLike | None = None, groups: ArrayLike | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1,
    times: ArrayLike | Sequence[date] | None = None, at: ArrayLike | date | Sequence[date] | None = None,
    at_groups: ArrayLike | None = None, acc_dtype: DTypeLike | None = None, sample_weights: ArrayLike | None = None
) -> _Array:
    """`(x - mean) / (std + eps)` over each window. NaN where `x` is missing or the divisor is 0."""

def shift(
    x: ArrayLike, periods: int = 1, *, fill_value: float = ..., mode: Literal['fill', 'clamp'] = 'fill', axis: int = -1,
    segments: ArrayLike | None = None, groups: ArrayLike | None = None, dtype: DTypeLike | None = None
) -> _Array:
    """`x[t - periods]`. Off the end, mode "fill" gives `fill_value` and "clamp" repeats the edge value."""

# Written by `python -m scripts.numpy_stub`.
# fmt: off
from collections.abc import Callable, Sequence
from datetime import date, timedelta
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from trollfn import Statistic as Statistic

class _Offset(Protocol):  # a pandas.DateOffset
    @property
    def freqstr(self) -> str: ...

_Values: TypeAlias = ArrayLike | Sequence[Any]  # Series, frames and DataArrays are array-like too.
_Like: TypeAlias = Any  # an array, or the kind of table that the function was given
_Duration: TypeAlias = np.timedelta64 | timedelta | str
_State: TypeAlias = dict[str, dict[str, NDArray[Any]]]
_Result = TypeVar("_Result")

def stream(
    fn: Callable[..., _Result],
    /,
    *chunks: Any,
    state: _State | None = None,
    capacity: int | None = None,
    group_count: int | None = None,
    inplace: bool = False,
    strict: bool = True,
    **kwargs: Any,
) -> tuple[_Result, _State]:
    """`trollfn.stream`, for a function of arrays that is made of `trollfn.numpy` calls. The state holds arrays."""

def reindex_state(state: _State, index: ArrayLike) -> _State:
    """`trollfn.reindex_state`, for a state that holds arrays."""

class Fit(NamedTuple):
    coefficients: _Like
    intercept: _Like
    r2: _Like
    residual: _Like

class FitWithStderr(NamedTuple):
    coefficients: _Like
    intercept: _Like
    r2: _Like
    residual: _Like
    stderr: _Like
    intercept_stderr: _Like

class Regression(NamedTuple):
    slope: _Like
    intercept: _Like
    r2: _Like
    residual: _Like

def affine_scan(
    a: _Values | complex, b: _Values, *, initial: _Values | complex | None = None, reverse: bool = False,
    axis: int | str = -1
) -> _Like:
    """Runs the linear recurrence `y[t] = a[t] * y[t-1] + b[t]`, in parallel along time."""

def bfill(
    x: _Values, *, limit: int | None = None, axis: int | str = -1, segments: _Values | None = None,
    groups: _Values | None = None, dtype: DTypeLike | None = None
) -> _Like:
    """Replaces each NaN with the next value after it that is not NaN. Here ±inf is a value."""

def cross_corr(
    x: _Values, y: _Values, *, across: int | str = -2, groups: _Values | None = None, min_periods: int = 1,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ..., acc_dtype: DTypeLike | None = None,
    sample_weights: _Values | None = None
) -> _Like:
    """Pearson's correlation of `x` and `y` across the series at each step."""

def cross_count(
    x: _Values, *, across: int | str = -2, groups: _Values | None = None, min_periods: int = 1,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...
) -> _Like:
    """The number of series that are not NaN at each step."""

def cross_cov(
    x: _Values, y: _Values, *, ddof: int = 1, across: int | str = -2, groups: _Values | None = None,
    min_periods: int = 1, nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    acc_dtype: DTypeLike | None = None, sample_weights: _Values | None = None
) -> _Like:
    """The covariance of `x` and `y` across the series at each step."""

def cross_max(
    x: _Values, *, dtype: DTypeLike | None = None, across: int | str = -2, groups: _Values | None = None,
    min_periods: int = 1, nan_policy: Literal['omit', 'propagate'] = 'omit',
    fill_value: float | date | np.datetime64 | np.timedelta64 | timedelta = ...
) -> _Like:
    """The maximum across the series at each step."""

def cross_mean(
    x: _Values, *, across: int | str = -2, groups: _Values | None = None, min_periods: int = 1,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ..., acc_dtype: DTypeLike | None = None,
    sample_weights: _Values | None = None
) -> _Like:
    """The mean across the series at each step."""

def cross_median(
    x: _Values, *, across: int | str = -2, groups: _Values | None = None, min_periods: int = 1,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...
) -> _Like:
    """The median across the series at each step: the middle value, or the mean of the two middle ones."""

def cross_min(
    x: _Values, *, dtype: DTypeLike | None = None, across: int | str = -2, groups: _Values | None = None,
    min_periods: int = 1, nan_policy: Literal['omit', 'propagate'] = 'omit',
    fill_value: float | date | np.datetime64 | np.timedelta64 | timedelta = ...
) -> _Like:
    """The minimum across the series at each step."""

def cross_ols(
    y: _Values, x: _Values, *, intercept: bool = True, ridge: float = 0.0, stderr: bool = False, across: int | str = -2,
    groups: _Values | None = None, min_periods: int = 1, nan_policy: Literal['omit', 'propagate'] = 'omit',
    fill_value: float = ..., acc_dtype: DTypeLike | None = None, sample_weights: _Values | None = None
) -> Fit | FitWithStderr:
    """The least-squares fit of `y` on several regressors, across the series at each step."""

def cross_quantile(
    x: _Values, q: float | Sequence[float], *,
    interpolation: Literal['linear', 'lower', 'higher', 'midpoint', 'nearest'] = 'linear', across: int | str = -2,
    groups: _Values | None = None, min_periods: int = 1, nan_policy: Literal['omit', 'propagate'] = 'omit',
    fill_value: float = ...
) -> _Like:
    """The `q` quantile across the series at each step."""

def cross_rank(
    x: _Values, *, method: Literal['average', 'min', 'max'] = 'average', ascending: bool = True, pct: bool = False,
    across: int | str = -2, groups: _Values | None = None, min_periods: int = 1,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...
) -> _Like:
    """The rank of each series among all at the same step, counted from 1. It is NaN where `x` is missing."""

def cross_spearman(
    x: _Values, y: _Values, *, across: int | str = -2, groups: _Values | None = None, min_periods: int = 1,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ..., acc_dtype: DTypeLike | None = None
) -> _Like:
    """Spearman's rank correlation of `x` and `y` across the series at each step."""

def cross_statistic(
    statistic: Statistic, x: _Values, *, across: int | str = -2, groups: _Values | None = None, min_periods: int = 1,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ..., acc_dtype: DTypeLike | None = None
) -> Any:
    """Your own `Statistic` across the series at each step."""

def cross_std(
    x: _Values, *, ddof: int = 1, across: int | str = -2, groups: _Values | None = None, min_periods: int = 1,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ..., acc_dtype: DTypeLike | None = None,
    sample_weights: _Values | None = None
) -> _Like:
    """The standard deviation across the series at each step, which is the square root of `cross_var`."""

def cross_sum(
    x: _Values, *, dtype: DTypeLike | None = None, across: int | str = -2, groups: _Values | None = None,
    min_periods: int = 1, nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    acc_dtype: DTypeLike | None = None, sample_weights: _Values | None = None
) -> _Like:
    """The sum across the series at each step."""

def cross_var(
    x: _Values, *, ddof: int = 1, across: int | str = -2, groups: _Values | None = None, min_periods: int = 1,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ..., acc_dtype: DTypeLike | None = None,
    sample_weights: _Values | None = None
) -> _Like:
    """The variance across the series at each step: `sum((x - mean)**2) / (n - ddof)`, over the n valid values."""

def cross_zscore(
    x: _Values, *, ddof: int = 1, eps: float = 0.0, across: int | str = -2, groups: _Values | None = None,
    min_periods: int = 1, nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    acc_dtype: DTypeLike | None = None, sample_weights: _Values | None = None
) -> _Like:
    """The z-score of each series among all at the same step: `(x - mean) / (std + eps)`."""

def diff(
    x: _Values, periods: int = 1, *, fill_value: float | date | np.datetime64 | np.timedelta64 | timedelta = ...,
    axis: int | str = -1, segments: _Values | None = None, groups: _Values | None = None, dtype: DTypeLike | None = None
) -> _Like:
    """The change over `periods` positions: `x[t] - x[t - periods]`."""

def ewm_corr(
    x: _Values, y: _Values, alpha: float | _Values | None = None, *, axis: int | str = -1,
    segments: _Values | None = None, groups: _Values | None = None, acc_dtype: DTypeLike | None = None,
    com: float | _Values | None = None, span: float | _Values | None = None,
    halflife: _Duration | _Values | None = None, min_periods: int = 0, adjust: bool = True, ignore_na: bool = False,
    fill_value: float = ..., times: _Values | None = None
) -> _Like:
    """The exponentially weighted correlation of two series."""

def ewm_corr_matrix(
    x: _Values, alpha: float | _Values | None = None, *, across: int | str = -2, step: int = 1, axis: int | str = -1,
    segments: _Values | None = None, groups: _Values | None = None, acc_dtype: DTypeLike | None = None,
    com: float | _Values | None = None, span: float | _Values | None = None,
    halflife: _Duration | _Values | None = None, min_periods: int = 0, adjust: bool = True, ignore_na: bool = False,
    fill_value: float = ..., times: _Values | None = None
) -> _Like:
    """The exponentially weighted correlation matrix of several series."""

def ewm_cov(
    x: _Values, y: _Values, alpha: float | _Values | None = None, *, bias: bool = False, axis: int | str = -1,
    segments: _Values | None = None, groups: _Values | None = None, acc_dtype: DTypeLike | None = None,
    com: float | _Values | None = None, span: float | _Values | None = None,
    halflife: _Duration | _Values | None = None, min_periods: int = 0, adjust: bool = True, ignore_na: bool = False,
    fill_value: float = ..., times: _Values | None = None
) -> _Like:
    """The exponentially weighted covariance of two series."""

def ewm_cov_matrix(
    x: _Values, alpha: float | _Values | None = None, *, across: int | str = -2, bias: bool = False, step: int = 1,
    axis: int | str = -1, segments: _Values | None = None, groups: _Values | None = None,
    acc_dtype: DTypeLike | None = None, com: float | _Values | None = None, span: float | _Values | None = None,
    halflife: _Duration | _Values | None = None, min_periods: int = 0, adjust: bool = True, ignore_na: bool = False,
    fill_value: float = ..., times: _Values | None = None
) -> _Like:
    """The exponentially weighted covariance matrix of several series."""

def ewm_mean(
    x: _Values, alpha: float | _Values | None = None, *, initial: _Values | Literal['mean'] | None = None,
    axis: int | str = -1, segments: _Values | None = None, groups: _Values | None = None,
    acc_dtype: DTypeLike | None = None, com: float | _Values | None = None, span: float | _Values | None = None,
    halflife: _Duration | _Values | None = None, min_periods: int = 0, adjust: bool = True, ignore_na: bool = False,
    fill_value: float = ..., times: _Values | None = None
) -> _Like:
    """The exponentially weighted mean: `sum(w * x) / sum(w)`, with weights w that shrink with a value's age."""

def ewm_ols(
    y: _Values, x: _Values, alpha: float | _Values | None = None, *, intercept: bool = True, ridge: float = 0.0,
    axis: int | str = -1, segments: _Values | None = None, groups: _Values | None = None,
    acc_dtype: DTypeLike | None = None, com: float | _Values | None = None, span: float | _Values | None = None,
    halflife: _Duration | _Values | None = None, min_periods: int = 0, adjust: bool = True, ignore_na: bool = False,
    fill_value: float = ..., times: _Values | None = None
) -> Fit:
    """The exponentially weighted least-squares fit of `y` on several regressors."""

def ewm_std(
    x: _Values, alpha: float | _Values | None = None, *, bias: bool = False, axis: int | str = -1,
    segments: _Values | None = None, groups: _Values | None = None, acc_dtype: DTypeLike | None = None,
    com: float | _Values | None = None, span: float | _Values | None = None,
    halflife: _Duration | _Values | None = None, min_periods: int = 0, adjust: bool = True, ignore_na: bool = False,
    fill_value: float = ..., times: _Values | None = None
) -> _Like:
    """The exponentially weighted standard deviation, which is the square root of `ewm_var`."""

def ewm_sum(
    x: _Values, alpha: float | _Values | None = None, *, axis: int | str = -1, segments: _Values | None = None,
    groups: _Values | None = None, acc_dtype: DTypeLike | None = None, com: float | _Values | None = None,
    span: float | _Values | None = None, halflife: _Duration | _Values | None = None, min_periods: int = 0,
    adjust: bool = True, ignore_na: bool = False, fill_value: float = ..., times: _Values | None = None
) -> _Like:
    """The exponentially weighted sum: `total = (1 - alpha) * total + x`."""

def ewm_var(
    x: _Values, alpha: float | _Values | None = None, *, bias: bool = False, axis: int | str = -1,
    segments: _Values | None = None, groups: _Values | None = None, acc_dtype: DTypeLike | None = None,
    com: float | _Values | None = None, span: float | _Values | None = None,
    halflife: _Duration | _Values | None = None, min_periods: int = 0, adjust: bool = True, ignore_na: bool = False,
    fill_value: float = ..., times: _Values | None = None
) -> _Like:
    """The exponentially weighted variance: `sum(w * (x - mean)**2) / sum(w)`, by default corrected for bias."""

def ewm_zscore(
    x: _Values, alpha: float | _Values | None = None, *, bias: bool = False, eps: float = 0.0, axis: int | str = -1,
    segments: _Values | None = None, groups: _Values | None = None, acc_dtype: DTypeLike | None = None,
    com: float | _Values | None = None, span: float | _Values | None = None,
    halflife: _Duration | _Values | None = None, min_periods: int = 0, adjust: bool = True, ignore_na: bool = False,
    fill_value: float = ..., times: _Values | None = None
) -> _Like:
    """The exponentially weighted z-score: `(x - ewm_mean) / (ewm_std + eps)`."""

def expanding_argmax(
    x: _Values, *, ties: Literal['oldest', 'newest'] = 'oldest', axis: int | str = -1, segments: _Values | None = None,
    groups: _Values | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int = 1
) -> _Like:
    """How many steps ago the maximum of the series so far occurred."""

def expanding_argmin(
    x: _Values, *, ties: Literal['oldest', 'newest'] = 'oldest', axis: int | str = -1, segments: _Values | None = None,
    groups: _Values | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int = 1
) -> _Like:
    """How many steps ago the minimum of the series so far occurred."""

def expanding_corr(
    x: _Values, y: _Values, *, axis: int | str = -1, segments: _Values | None = None, groups: _Values | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ..., min_periods: int = 1,
    acc_dtype: DTypeLike | None = None, sample_weights: _Values | None = None
) -> _Like:
    """Pearson's correlation of two series so far."""

def expanding_corr_matrix(
    x: _Values, *, across: int | str = -2, step: int = 1, axis: int | str = -1, segments: _Values | None = None,
    groups: _Values | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int = 1, acc_dtype: DTypeLike | None = None
) -> _Like:
    """The correlation matrix of several series so far."""

def expanding_count(
    x: _Values, *, axis: int | str = -1, segments: _Values | None = None, groups: _Values | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ..., min_periods: int = 1
) -> _Like:
    """The number of values so far that are not NaN."""

def expanding_cov(
    x: _Values, y: _Values, *, ddof: int = 1, axis: int | str = -1, segments: _Values | None = None,
    groups: _Values | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int = 1, acc_dtype: DTypeLike | None = None, sample_weights: _Values | None = None
) -> _Like:
    """The covariance of two series so far."""

def expanding_cov_matrix(
    x: _Values, *, across: int | str = -2, ddof: int = 1, step: int = 1, axis: int | str = -1,
    segments: _Values | None = None, groups: _Values | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit',
    fill_value: float = ..., min_periods: int = 1, acc_dtype: DTypeLike | None = None
) -> _Like:
    """The covariance matrix of several series so far."""

def expanding_first(
    x: _Values, *, dtype: DTypeLike | None = None, axis: int | str = -1, segments: _Values | None = None,
    groups: _Values | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit',
    fill_value: float | date | np.datetime64 | np.timedelta64 | timedelta = ..., min_periods: int = 1
) -> _Like:
    """The oldest valid value of the series so far."""

def expanding_kurt(
    x: _Values, *, axis: int | str = -1, segments: _Values | None = None, groups: _Values | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ..., min_periods: int = 1,
    acc_dtype: DTypeLike | None = None
) -> _Like:
    """The excess kurtosis of the series so far, corrected for bias as in pandas."""

def expanding_last(
    x: _Values, *, dtype: DTypeLike | None = None, axis: int | str = -1, segments: _Values | None = None,
    groups: _Values | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit',
    fill_value: float | date | np.datetime64 | np.timedelta64 | timedelta = ..., min_periods: int = 1
) -> _Like:
    """The newest valid value of the series so far."""

def expanding_linregress(
    y: _Values, *, x: _Values | None = None, axis: int | str = -1, segments: _Values | None = None,
    groups: _Values | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int = 1, acc_dtype: DTypeLike | None = None, sample_weights: _Values | None = None
) -> Regression:
    """The least-squares line of `y` on `x` over the series so far."""

def expanding_max(
    x: _Values, *, dtype: DTypeLike | None = None, axis: int | str = -1, segments: _Values | None = None,
    groups: _Values | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit',
    fill_value: float | date | np.datetime64 | np.timedelta64 | timedelta = ..., min_periods: int = 1
) -> _Like:
    """The maximum of the series so far."""

def expanding_max_drawdown(
    x: _Values, *, relative: bool = False, axis: int | str = -1, segments: _Values | None = None,
    groups: _Values | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int = 1
) -> _Like:
    """The largest fall from a value to a later one in the series so far."""

def expanding_mean(
    x: _Values, *, axis: int | str = -1, segments: _Values | None = None, groups: _Values | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ..., min_periods: int = 1,
    acc_dtype: DTypeLike | None = None, sample_weights: _Values | None = None
) -> _Like:
    """The mean of the series so far."""

def expanding_median(
    x: _Values, *, axis: int | str = -1, segments: _Values | None = None, groups: _Values | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ..., min_periods: int = 1
) -> _Like:
    """The median of the series so far: the middle value, or the mean of the two middle ones."""

def expanding_min(
    x: _Values, *, dtype: DTypeLike | None = None, axis: int | str = -1, segments: _Values | None = None,
    groups: _Values | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit',
    fill_value: float | date | np.datetime64 | np.timedelta64 | timedelta = ..., min_periods: int = 1
) -> _Like:
    """The minimum of the series so far."""

def expanding_nunique(
    x: _Values, *, axis: int | str = -1, segments: _Values | None = None, groups: _Values | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ..., min_periods: int = 1
) -> _Like:
    """The number of different valid values in the series so far."""

def expanding_ols(
    y: _Values, x: _Values, *, intercept: bool = True, ridge: float = 0.0, stderr: bool = False, axis: int | str = -1,
    segments: _Values | None = None, groups: _Values | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit',
    fill_value: float = ..., min_periods: int = 1, acc_dtype: DTypeLike | None = None,
    sample_weights: _Values | None = None
) -> Fit | FitWithStderr:
    """The least-squares fit of `y` on several regressors over the series so far."""

def expanding_prod(
    x: _Values, *, axis: int | str = -1, segments: _Values | None = None, groups: _Values | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ..., min_periods: int = 1,
    acc_dtype: DTypeLike | None = None
) -> _Like:
    """The product of the series so far."""

def expanding_quantile(
    x: _Values, q: float | Sequence[float], *,
    interpolation: Literal['linear', 'lower', 'higher', 'midpoint', 'nearest'] = 'linear', axis: int | str = -1,
    segments: _Values | None = None, groups: _Values | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit',
    fill_value: float = ..., min_periods: int = 1
) -> _Like:
    """The `q` quantile of the series so far."""

def expanding_rank(
    x: _Values, *, method: Literal['average', 'min', 'max'] = 'average', ascending: bool = True, pct: bool = False,
    axis: int | str = -1, segments: _Values | None = None, groups: _Values | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ..., min_periods: int = 1
) -> _Like:
    """The rank of each value in the series so far, counted from 1. It is NaN where `x` is missing."""

def expanding_sem(
    x: _Values, *, ddof: int = 1, axis: int | str = -1, segments: _Values | None = None, groups: _Values | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ..., min_periods: int = 1,
    acc_dtype: DTypeLike | None = None
) -> _Like:
    """The standard error of the mean of the series so far: `std / sqrt(n)`, for its n valid values."""

def expanding_skew(
    x: _Values, *, axis: int | str = -1, segments: _Values | None = None, groups: _Values | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ..., min_periods: int = 1,
    acc_dtype: DTypeLike | None = None
) -> _Like:
    """The skewness of the series so far, corrected for bias as in pandas."""

def expanding_statistic(
    statistic: Statistic, x: _Values, *, axis: int | str = -1, segments: _Values | None = None,
    groups: _Values | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int = 1, acc_dtype: DTypeLike | None = None
) -> Any:
    """Your own `Statistic` of the series so far."""

def expanding_std(
    x: _Values, *, ddof: int = 1, axis: int | str = -1, segments: _Values | None = None, groups: _Values | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ..., min_periods: int = 1,
    acc_dtype: DTypeLike | None = None, sample_weights: _Values | None = None
) -> _Like:
    """The standard deviation of the series so far: `sqrt(sum((x - mean)**2) / (n - ddof))`, over its n valid values."""

def expanding_sum(
    x: _Values, *, dtype: DTypeLike | None = None, axis: int | str = -1, segments: _Values | None = None,
    groups: _Values | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int = 1, acc_dtype: DTypeLike | None = None, sample_weights: _Values | None = None
) -> _Like:
    """The sum of the series so far."""

def expanding_var(
    x: _Values, *, ddof: int = 1, axis: int | str = -1, segments: _Values | None = None, groups: _Values | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ..., min_periods: int = 1,
    acc_dtype: DTypeLike | None = None, sample_weights: _Values | None = None
) -> _Like:
    """The variance of the series so far: `sum((x - mean)**2) / (n - ddof)`, over its n valid values."""

def expanding_zscore(
    x: _Values, *, ddof: int = 1, eps: float = 0.0, axis: int | str = -1, segments: _Values | None = None,
    groups: _Values | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int = 1, acc_dtype: DTypeLike | None = None, sample_weights: _Values | None = None
) -> _Like:
    """The z-score of each value against the series so far, itself included: `(x - mean) / (std + eps)`."""

def ffill(
    x: _Values, *, limit: int | None = None, axis: int | str = -1, segments: _Values | None = None,
    groups: _Values | None = None, dtype: DTypeLike | None = None
) -> _Like:
    """Replaces each NaN with the last value before it that is not NaN. Here ±inf is a value."""

def pct_change(
    x: _Values, periods: int = 1, *, fill_value: float = ..., axis: int | str = -1, segments: _Values | None = None,
    groups: _Values | None = None, dtype: DTypeLike | None = None
) -> _Like:
    """The relative change over `periods` positions: `x[t] / x[t - periods] - 1`."""

def rolling_apply(
    fn: Callable[..., Any], x: _Values, window: _Duration | _Offset | Sequence[_Duration | _Offset] | _Values, *,
    axis: int | str = -1, segments: _Values | None = None, groups: _Values | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1, times: _Values | None = None,
    at: _Values | date | None = None, at_groups: _Values | None = None
) -> Any:
    """Applies any function to each window."""

def rolling_argmax(
    x: _Values, window: _Duration | _Offset | Sequence[_Duration | _Offset] | _Values, *,
    ties: Literal['oldest', 'newest'] = 'oldest', axis: int | str = -1, segments: _Values | None = None,
    groups: _Values | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1, times: _Values | None = None,
    at: _Values | date | None = None, at_groups: _Values | None = None
) -> _Like:
    """How many steps ago the maximum of each window occurred."""

def rolling_argmin(
    x: _Values, window: _Duration | _Offset | Sequence[_Duration | _Offset] | _Values, *,
    ties: Literal['oldest', 'newest'] = 'oldest', axis: int | str = -1, segments: _Values | None = None,
    groups: _Values | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1, times: _Values | None = None,
    at: _Values | date | None = None, at_groups: _Values | None = None
) -> _Like:
    """How many steps ago the minimum of each window occurred."""

def rolling_corr(
    x: _Values, y: _Values, window: _Duration | _Offset | Sequence[_Duration | _Offset] | _Values, *,
    axis: int | str = -1, segments: _Values | None = None, groups: _Values | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1, times: _Values | None = None,
    at: _Values | date | None = None, at_groups: _Values | None = None, acc_dtype: DTypeLike | None = None,
    sample_weights: _Values | None = None
) -> _Like:
    """Pearson's correlation of two series over each window."""

def rolling_corr_matrix(
    x: _Values, window: _Duration | _Offset | Sequence[_Duration | _Offset] | _Values, *, across: int | str = -2,
    axis: int | str = -1, segments: _Values | None = None, groups: _Values | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1, times: _Values | None = None,
    at: _Values | date | None = None, at_groups: _Values | None = None, acc_dtype: DTypeLike | None = None
) -> _Like:
    """The correlation matrix of several series over each window."""

def rolling_count(
    x: _Values, window: _Duration | _Offset | Sequence[_Duration | _Offset] | _Values, *, axis: int | str = -1,
    segments: _Values | None = None, groups: _Values | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit',
    fill_value: float = ..., min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1, times: _Values | None = None,
    at: _Values | date | None = None, at_groups: _Values | None = None
) -> _Like:
    """The number of values in each window that are not NaN."""

def rolling_cov(
    x: _Values, y: _Values, window: _Duration | _Offset | Sequence[_Duration | _Offset] | _Values, *, ddof: int = 1,
    axis: int | str = -1, segments: _Values | None = None, groups: _Values | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1, times: _Values | None = None,
    at: _Values | date | None = None, at_groups: _Values | None = None, acc_dtype: DTypeLike | None = None,
    sample_weights: _Values | None = None
) -> _Like:
    """The covariance of two series over each window."""

def rolling_cov_matrix(
    x: _Values, window: _Duration | _Offset | Sequence[_Duration | _Offset] | _Values, *, across: int | str = -2,
    ddof: int = 1, axis: int | str = -1, segments: _Values | None = None, groups: _Values | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1, times: _Values | None = None,
    at: _Values | date | None = None, at_groups: _Values | None = None, acc_dtype: DTypeLike | None = None
) -> _Like:
    """The covariance matrix of several series over each window."""

def rolling_decay_linear(
    x: _Values, window: _Duration | _Offset | Sequence[_Duration | _Offset] | _Values, *, axis: int | str = -1,
    segments: _Values | None = None, groups: _Values | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit',
    fill_value: float = ..., min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1, acc_dtype: DTypeLike | None = None
) -> _Like:
    """The mean of each window with the weights 1, 2, ..., `window`, of which the newest position has the largest."""

def rolling_first(
    x: _Values, window: _Duration | _Offset | Sequence[_Duration | _Offset] | _Values, *,
    dtype: DTypeLike | None = None, axis: int | str = -1, segments: _Values | None = None,
    groups: _Values | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit',
    fill_value: float | date | np.datetime64 | np.timedelta64 | timedelta = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1, times: _Values | None = None,
    at: _Values | date | None = None, at_groups: _Values | None = None
) -> _Like:
    """The oldest valid value of each window."""

def rolling_kurt(
    x: _Values, window: _Duration | _Offset | Sequence[_Duration | _Offset] | _Values, *, axis: int | str = -1,
    segments: _Values | None = None, groups: _Values | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit',
    fill_value: float = ..., min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1, times: _Values | None = None,
    at: _Values | date | None = None, at_groups: _Values | None = None, acc_dtype: DTypeLike | None = None
) -> _Like:
    """The excess kurtosis of each window, corrected for bias as in pandas."""

def rolling_last(
    x: _Values, window: _Duration | _Offset | Sequence[_Duration | _Offset] | _Values, *,
    dtype: DTypeLike | None = None, axis: int | str = -1, segments: _Values | None = None,
    groups: _Values | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit',
    fill_value: float | date | np.datetime64 | np.timedelta64 | timedelta = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1, times: _Values | None = None,
    at: _Values | date | None = None, at_groups: _Values | None = None
) -> _Like:
    """The newest valid value of each window."""

def rolling_linregress(
    y: _Values, window: _Duration | _Offset | Sequence[_Duration | _Offset] | _Values, *, x: _Values | None = None,
    axis: int | str = -1, segments: _Values | None = None, groups: _Values | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1, times: _Values | None = None,
    at: _Values | date | None = None, at_groups: _Values | None = None, acc_dtype: DTypeLike | None = None,
    sample_weights: _Values | None = None
) -> Regression:
    """The least-squares line of `y` on `x` over each window."""

def rolling_mad(
    x: _Values, window: _Duration | _Offset | Sequence[_Duration | _Offset] | _Values, *, axis: int | str = -1,
    segments: _Values | None = None, groups: _Values | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit',
    fill_value: float = ..., min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1, times: _Values | None = None,
    at: _Values | date | None = None, at_groups: _Values | None = None, acc_dtype: DTypeLike | None = None
) -> _Like:
    """The mean absolute deviation of each window: `mean(abs(x - mean(x)))`."""

def rolling_max(
    x: _Values, window: _Duration | _Offset | Sequence[_Duration | _Offset] | _Values, *,
    dtype: DTypeLike | None = None, axis: int | str = -1, segments: _Values | None = None,
    groups: _Values | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit',
    fill_value: float | date | np.datetime64 | np.timedelta64 | timedelta = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1, times: _Values | None = None,
    at: _Values | date | None = None, at_groups: _Values | None = None
) -> _Like:
    """The maximum of each window."""

def rolling_max_drawdown(
    x: _Values, window: _Duration | _Offset | Sequence[_Duration | _Offset] | _Values, *, relative: bool = False,
    axis: int | str = -1, segments: _Values | None = None, groups: _Values | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1, times: _Values | None = None,
    at: _Values | date | None = None, at_groups: _Values | None = None
) -> _Like:
    """The largest fall from a value to a later one in each window."""

def rolling_mean(
    x: _Values, window: _Duration | _Offset | Sequence[_Duration | _Offset] | _Values, *, axis: int | str = -1,
    segments: _Values | None = None, groups: _Values | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit',
    fill_value: float = ..., min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1, times: _Values | None = None,
    at: _Values | date | None = None, at_groups: _Values | None = None, acc_dtype: DTypeLike | None = None,
    sample_weights: _Values | None = None
) -> _Like:
    """The mean of each window."""

def rolling_median(
    x: _Values, window: _Duration | _Offset | Sequence[_Duration | _Offset] | _Values, *, axis: int | str = -1,
    segments: _Values | None = None, groups: _Values | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit',
    fill_value: float = ..., min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1, times: _Values | None = None,
    at: _Values | date | None = None, at_groups: _Values | None = None
) -> _Like:
    """The median of each window: the middle value, or the mean of the two middle ones."""

def rolling_median_abs_deviation(
    x: _Values, window: _Duration | _Offset | Sequence[_Duration | _Offset] | _Values, *, axis: int | str = -1,
    segments: _Values | None = None, groups: _Values | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit',
    fill_value: float = ..., min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1, times: _Values | None = None,
    at: _Values | date | None = None, at_groups: _Values | None = None, acc_dtype: DTypeLike | None = None
) -> _Like:
    """The median absolute deviation of each window: `median(abs(x - median(x)))`."""

def rolling_min(
    x: _Values, window: _Duration | _Offset | Sequence[_Duration | _Offset] | _Values, *,
    dtype: DTypeLike | None = None, axis: int | str = -1, segments: _Values | None = None,
    groups: _Values | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit',
    fill_value: float | date | np.datetime64 | np.timedelta64 | timedelta = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1, times: _Values | None = None,
    at: _Values | date | None = None, at_groups: _Values | None = None
) -> _Like:
    """The minimum of each window."""

def rolling_nunique(
    x: _Values, window: _Duration | _Offset | Sequence[_Duration | _Offset] | _Values, *, axis: int | str = -1,
    segments: _Values | None = None, groups: _Values | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit',
    fill_value: float = ..., min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1, times: _Values | None = None,
    at: _Values | date | None = None, at_groups: _Values | None = None
) -> _Like:
    """The number of different valid values in each window."""

def rolling_ols(
    y: _Values, x: _Values, window: _Duration | _Offset | Sequence[_Duration | _Offset] | _Values, *,
    intercept: bool = True, ridge: float = 0.0, stderr: bool = False, axis: int | str = -1,
    segments: _Values | None = None, groups: _Values | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit',
    fill_value: float = ..., min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1, times: _Values | None = None,
    at: _Values | date | None = None, at_groups: _Values | None = None, acc_dtype: DTypeLike | None = None,
    sample_weights: _Values | None = None
) -> Fit | FitWithStderr:
    """The least-squares fit of `y` on several regressors over each window."""

def rolling_prod(
    x: _Values, window: _Duration | _Offset | Sequence[_Duration | _Offset] | _Values, *, axis: int | str = -1,
    segments: _Values | None = None, groups: _Values | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit',
    fill_value: float = ..., min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1, times: _Values | None = None,
    at: _Values | date | None = None, at_groups: _Values | None = None, acc_dtype: DTypeLike | None = None
) -> _Like:
    """The product of each window."""

def rolling_quantile(
    x: _Values, window: _Duration | _Offset | Sequence[_Duration | _Offset] | _Values, q: float | Sequence[float], *,
    interpolation: Literal['linear', 'lower', 'higher', 'midpoint', 'nearest'] = 'linear', axis: int | str = -1,
    segments: _Values | None = None, groups: _Values | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit',
    fill_value: float = ..., min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1, times: _Values | None = None,
    at: _Values | date | None = None, at_groups: _Values | None = None
) -> _Like:
    """The `q` quantile of each window."""

def rolling_rank(
    x: _Values, window: _Duration | _Offset | Sequence[_Duration | _Offset] | _Values, *,
    method: Literal['average', 'min', 'max'] = 'average', ascending: bool = True, pct: bool = False,
    axis: int | str = -1, segments: _Values | None = None, groups: _Values | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1, times: _Values | None = None,
    at: _Values | date | None = None, at_groups: _Values | None = None
) -> _Like:
    """The rank of the newest value in each window, counted from 1."""

def rolling_sem(
    x: _Values, window: _Duration | _Offset | Sequence[_Duration | _Offset] | _Values, *, ddof: int = 1,
    axis: int | str = -1, segments: _Values | None = None, groups: _Values | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1, times: _Values | None = None,
    at: _Values | date | None = None, at_groups: _Values | None = None, acc_dtype: DTypeLike | None = None
) -> _Like:
    """The standard error of the mean of each window: `std / sqrt(n)`, for its n valid values."""

def rolling_skew(
    x: _Values, window: _Duration | _Offset | Sequence[_Duration | _Offset] | _Values, *, axis: int | str = -1,
    segments: _Values | None = None, groups: _Values | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit',
    fill_value: float = ..., min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1, times: _Values | None = None,
    at: _Values | date | None = None, at_groups: _Values | None = None, acc_dtype: DTypeLike | None = None
) -> _Like:
    """The skewness of each window, corrected for bias as in pandas."""

def rolling_spearman(
    x: _Values, y: _Values, window: _Duration | _Offset | Sequence[_Duration | _Offset] | _Values, *,
    axis: int | str = -1, segments: _Values | None = None, groups: _Values | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1, times: _Values | None = None,
    at: _Values | date | None = None, at_groups: _Values | None = None, acc_dtype: DTypeLike | None = None
) -> _Like:
    """Spearman's rank correlation of two series over each window."""

def rolling_statistic(
    statistic: Statistic, x: _Values, window: _Duration | _Offset | Sequence[_Duration | _Offset] | _Values, *,
    axis: int | str = -1, segments: _Values | None = None, groups: _Values | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1, times: _Values | None = None,
    at: _Values | date | None = None, at_groups: _Values | None = None, acc_dtype: DTypeLike | None = None
) -> Any:
    """Your own `Statistic` of each window."""

def rolling_stats(
    x: _Values, window: _Duration | _Offset | Sequence[_Duration | _Offset] | _Values, stats: Sequence[str], *,
    ddof: int = 1, eps: float = 0.0, axis: int | str = -1, segments: _Values | None = None,
    groups: _Values | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1, times: _Values | None = None,
    at: _Values | date | None = None, at_groups: _Values | None = None, acc_dtype: DTypeLike | None = None
) -> dict[str, _Like]:
    """Several statistics of each window, from one pass over `x`."""

def rolling_std(
    x: _Values, window: _Duration | _Offset | Sequence[_Duration | _Offset] | _Values, *, ddof: int = 1,
    axis: int | str = -1, segments: _Values | None = None, groups: _Values | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1, times: _Values | None = None,
    at: _Values | date | None = None, at_groups: _Values | None = None, acc_dtype: DTypeLike | None = None,
    sample_weights: _Values | None = None
) -> _Like:
    """The standard deviation of each window: `sqrt(sum((x - mean)**2) / (n - ddof))`, over its n valid values."""

def rolling_sum(
    x: _Values, window: _Duration | _Offset | Sequence[_Duration | _Offset] | _Values, *,
    dtype: DTypeLike | None = None, axis: int | str = -1, segments: _Values | None = None,
    groups: _Values | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1, times: _Values | None = None,
    at: _Values | date | None = None, at_groups: _Values | None = None, acc_dtype: DTypeLike | None = None,
    sample_weights: _Values | None = None
) -> _Like:
    """The sum of each window."""

def rolling_trimmed_mean(
    x: _Values, window: _Duration | _Offset | Sequence[_Duration | _Offset] | _Values,
    proportion: float | tuple[float, float], *, axis: int | str = -1, segments: _Values | None = None,
    groups: _Values | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1, times: _Values | None = None,
    at: _Values | date | None = None, at_groups: _Values | None = None, acc_dtype: DTypeLike | None = None
) -> _Like:
    """The mean of each window without its least and greatest values, as `scipy.stats.trim_mean` computes it."""

def rolling_var(
    x: _Values, window: _Duration | _Offset | Sequence[_Duration | _Offset] | _Values, *, ddof: int = 1,
    axis: int | str = -1, segments: _Values | None = None, groups: _Values | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1, times: _Values | None = None,
    at: _Values | date | None = None, at_groups: _Values | None = None, acc_dtype: DTypeLike | None = None,
    sample_weights: _Values | None = None
) -> _Like:
    """The variance of each window: `sum((x - mean)**2) / (n - ddof)`, over its n valid values."""

def rolling_weighted_mean(
    x: _Values, weights: _Values, *, axis: int | str = -1, segments: _Values | None = None,
    groups: _Values | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1, acc_dtype: DTypeLike | None = None
) -> _Like:
    """The weighted mean of each window: `sum(weights * x) / sum(weights)` over its valid values."""

def rolling_weighted_sum(
    x: _Values, weights: _Values, *, axis: int | str = -1, segments: _Values | None = None,
    groups: _Values | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1, acc_dtype: DTypeLike | None = None
) -> _Like:
    """The weighted sum of each window: `sum(weights * x)` over its valid values."""

def rolling_zscore(
    x: _Values, window: _Duration | _Offset | Sequence[_Duration | _Offset] | _Values, *, ddof: int = 1,
    eps: float = 0.0, axis: int | str = -1, segments: _Values | None = None, groups: _Values | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1, times: _Values | None = None,
    at: _Values | date | None = None, at_groups: _Values | None = None, acc_dtype: DTypeLike | None = None,
    sample_weights: _Values | None = None
) -> _Like:
    """The z-score of each value against its window: `(x - mean) / (std + eps)`."""

def scan(
    step: Callable[[Any, Any], tuple[Any, Any]], init: Any, xs: Any, *, reverse: bool = False, axis: int | str = -1,
    segments: _Values | None = None, groups: _Values | None = None,
    nan_policy: Literal['propagate', 'omit'] = 'propagate', acc_dtype: DTypeLike | None = None
) -> tuple[Any, Any]:
    """Runs any recurrence along each series, as `jax.lax.scan` does."""

def shift(
    x: _Values, periods: int = 1, *, fill_value: float | date | np.datetime64 | np.timedelta64 | timedelta = ...,
    mode: Literal['fill', 'clamp'] = 'fill', axis: int | str = -1, segments: _Values | None = None,
    groups: _Values | None = None, dtype: DTypeLike | None = None
) -> _Like:
    """The series, delayed by `periods` positions: `x[t - periods]`."""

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
    fn: Callable[..., _Result], /, *chunks: Any, state: _State | None = None, capacity: int | None = None, **kwargs: Any
) -> tuple[_Result, _State]:
    """`trollfn.stream`, for a function of arrays that is made of `trollfn.numpy` calls. The state holds arrays."""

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
    """`y[t] = a[t] * y[t-1] + b[t]`, or with `reverse`, `y[t] = a[t] * y[t+1] + b[t]`."""

def bfill(
    x: _Values, *, limit: int | None = None, axis: int | str = -1, segments: _Values | None = None,
    groups: _Values | None = None, dtype: DTypeLike | None = None
) -> _Like:
    """Replace each NaN by the next other value, if that is at most `limit` steps ahead. ±inf is a value."""

def cross_corr(
    x: _Values, y: _Values, *, across: int | str = -2, groups: _Values | None = None, min_periods: int = 1,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ..., acc_dtype: DTypeLike | None = None,
    sample_weights: _Values | None = None
) -> _Like:
    """Pearson's correlation across the series at each step, where both are valid. NaN if either is constant."""

def cross_count(
    x: _Values, *, across: int | str = -2, groups: _Values | None = None, min_periods: int = 1,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...
) -> _Like:
    """How many series are not NaN at each step. ±inf counts, and `min_periods` is compared with the number of
    series."""

def cross_cov(
    x: _Values, y: _Values, *, ddof: int = 1, across: int | str = -2, groups: _Values | None = None,
    min_periods: int = 1, nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    acc_dtype: DTypeLike | None = None, sample_weights: _Values | None = None
) -> _Like:
    """The covariance across the series at each step, of those where both `x` and `y` are valid."""

def cross_max(
    x: _Values, *, dtype: DTypeLike | None = None, across: int | str = -2, groups: _Values | None = None,
    min_periods: int = 1, nan_policy: Literal['omit', 'propagate'] = 'omit',
    fill_value: float | date | np.datetime64 | np.timedelta64 | timedelta = ...
) -> _Like:
    """The maximum across the series at each step. The gradient goes to the first series of a tie."""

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
    """The minimum across the series at each step. The gradient goes to the first series of a tie."""

def cross_ols(
    y: _Values, x: _Values, *, intercept: bool = True, ridge: float = 0.0, stderr: bool = False, across: int | str = -2,
    groups: _Values | None = None, min_periods: int = 1, nan_policy: Literal['omit', 'propagate'] = 'omit',
    fill_value: float = ..., acc_dtype: DTypeLike | None = None, sample_weights: _Values | None = None
) -> Fit | FitWithStderr:
    """Least squares of `y` on the regressors `x` across the series at each step, as in `rolling_ols`."""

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
    """The rank of each series among the others at the same step, from 1. NaN where `x` is missing."""

def cross_spearman(
    x: _Values, y: _Values, *, across: int | str = -2, groups: _Values | None = None, min_periods: int = 1,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ..., acc_dtype: DTypeLike | None = None
) -> _Like:
    """Pearson's correlation of the average ranks across the series at each step, where both are valid."""

def cross_statistic(
    statistic: Statistic, x: _Values, *, across: int | str = -2, groups: _Values | None = None, min_periods: int = 1,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ..., acc_dtype: DTypeLike | None = None
) -> Any:
    """Your own `Statistic` across the series at each step, in the structure that its `finish` returns."""

def cross_std(
    x: _Values, *, ddof: int = 1, across: int | str = -2, groups: _Values | None = None, min_periods: int = 1,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ..., acc_dtype: DTypeLike | None = None,
    sample_weights: _Values | None = None
) -> _Like:
    """The standard deviation across the series at each step. It is exactly 0 where they are all equal."""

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
    """The variance across the series at each step. It is exactly 0 where they are all equal."""

def cross_zscore(
    x: _Values, *, ddof: int = 1, eps: float = 0.0, across: int | str = -2, groups: _Values | None = None,
    min_periods: int = 1, nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    acc_dtype: DTypeLike | None = None, sample_weights: _Values | None = None
) -> _Like:
    """`(x - mean) / (std + eps)` across the series at each step. NaN where `x` is missing or the divisor is 0."""

def diff(
    x: _Values, periods: int = 1, *, fill_value: float | date | np.datetime64 | np.timedelta64 | timedelta = ...,
    axis: int | str = -1, segments: _Values | None = None, groups: _Values | None = None, dtype: DTypeLike | None = None
) -> _Like:
    """`x[t] - x[t - periods]`, in IEEE arithmetic: nothing is skipped or filled first."""

def ewm_corr(
    x: _Values, y: _Values, alpha: float | _Values | None = None, *, axis: int | str = -1,
    segments: _Values | None = None, groups: _Values | None = None, acc_dtype: DTypeLike | None = None,
    com: float | _Values | None = None, span: float | _Values | None = None,
    halflife: _Duration | _Values | None = None, min_periods: int = 0, adjust: bool = True, ignore_na: bool = False,
    fill_value: float = ..., times: _Values | None = None
) -> _Like:
    """The exponentially weighted correlation, where both are valid. NaN while either is constant."""

def ewm_corr_matrix(
    x: _Values, alpha: float | _Values | None = None, *, across: int | str = -2, step: int = 1, axis: int | str = -1,
    segments: _Values | None = None, groups: _Values | None = None, acc_dtype: DTypeLike | None = None,
    com: float | _Values | None = None, span: float | _Values | None = None,
    halflife: _Duration | _Values | None = None, min_periods: int = 0, adjust: bool = True, ignore_na: bool = False,
    fill_value: float = ..., times: _Values | None = None
) -> _Like:
    """As `rolling_corr_matrix`, for `ewm_corr`. All the series of a matrix share any array of decays."""

def ewm_cov(
    x: _Values, y: _Values, alpha: float | _Values | None = None, *, bias: bool = False, axis: int | str = -1,
    segments: _Values | None = None, groups: _Values | None = None, acc_dtype: DTypeLike | None = None,
    com: float | _Values | None = None, span: float | _Values | None = None,
    halflife: _Duration | _Values | None = None, min_periods: int = 0, adjust: bool = True, ignore_na: bool = False,
    fill_value: float = ..., times: _Values | None = None
) -> _Like:
    """The exponentially weighted covariance, where both are valid. `x` and `y` broadcast."""

def ewm_cov_matrix(
    x: _Values, alpha: float | _Values | None = None, *, across: int | str = -2, bias: bool = False, step: int = 1,
    axis: int | str = -1, segments: _Values | None = None, groups: _Values | None = None,
    acc_dtype: DTypeLike | None = None, com: float | _Values | None = None, span: float | _Values | None = None,
    halflife: _Duration | _Values | None = None, min_periods: int = 0, adjust: bool = True, ignore_na: bool = False,
    fill_value: float = ..., times: _Values | None = None
) -> _Like:
    """As `rolling_cov_matrix`, for `ewm_cov`. All the series of a matrix share any array of decays."""

def ewm_mean(
    x: _Values, alpha: float | _Values | None = None, *, initial: _Values | Literal['mean'] | None = None,
    axis: int | str = -1, segments: _Values | None = None, groups: _Values | None = None,
    acc_dtype: DTypeLike | None = None, com: float | _Values | None = None, span: float | _Values | None = None,
    halflife: _Duration | _Values | None = None, min_periods: int = 0, adjust: bool = True, ignore_na: bool = False,
    fill_value: float = ..., times: _Values | None = None
) -> _Like:
    """The exponentially weighted mean."""

def ewm_ols(
    y: _Values, x: _Values, alpha: float | _Values | None = None, *, intercept: bool = True, ridge: float = 0.0,
    axis: int | str = -1, segments: _Values | None = None, groups: _Values | None = None,
    acc_dtype: DTypeLike | None = None, com: float | _Values | None = None, span: float | _Values | None = None,
    halflife: _Duration | _Values | None = None, min_periods: int = 0, adjust: bool = True, ignore_na: bool = False,
    fill_value: float = ..., times: _Values | None = None
) -> Fit:
    """As `rolling_ols`, under exponential weights. The newest weighs 1, or with `adjust=False` they add up to 1."""

def ewm_std(
    x: _Values, alpha: float | _Values | None = None, *, bias: bool = False, axis: int | str = -1,
    segments: _Values | None = None, groups: _Values | None = None, acc_dtype: DTypeLike | None = None,
    com: float | _Values | None = None, span: float | _Values | None = None,
    halflife: _Duration | _Values | None = None, min_periods: int = 0, adjust: bool = True, ignore_na: bool = False,
    fill_value: float = ..., times: _Values | None = None
) -> _Like:
    """The square root of `ewm_var`."""

def ewm_sum(
    x: _Values, alpha: float | _Values | None = None, *, axis: int | str = -1, segments: _Values | None = None,
    groups: _Values | None = None, acc_dtype: DTypeLike | None = None, com: float | _Values | None = None,
    span: float | _Values | None = None, halflife: _Duration | _Values | None = None, min_periods: int = 0,
    adjust: bool = True, ignore_na: bool = False, fill_value: float = ..., times: _Values | None = None
) -> _Like:
    """The sum so far, in which each value's weight shrinks by `1 - alpha` a step. `adjust` must be True."""

def ewm_var(
    x: _Values, alpha: float | _Values | None = None, *, bias: bool = False, axis: int | str = -1,
    segments: _Values | None = None, groups: _Values | None = None, acc_dtype: DTypeLike | None = None,
    com: float | _Values | None = None, span: float | _Values | None = None,
    halflife: _Duration | _Values | None = None, min_periods: int = 0, adjust: bool = True, ignore_na: bool = False,
    fill_value: float = ..., times: _Values | None = None
) -> _Like:
    """The exponentially weighted variance, corrected for bias unless `bias`."""

def ewm_zscore(
    x: _Values, alpha: float | _Values | None = None, *, bias: bool = False, eps: float = 0.0, axis: int | str = -1,
    segments: _Values | None = None, groups: _Values | None = None, acc_dtype: DTypeLike | None = None,
    com: float | _Values | None = None, span: float | _Values | None = None,
    halflife: _Duration | _Values | None = None, min_periods: int = 0, adjust: bool = True, ignore_na: bool = False,
    fill_value: float = ..., times: _Values | None = None
) -> _Like:
    """`(x - ewm_mean) / (ewm_std + eps)`. NaN where `x` is missing or the divisor is 0."""

def expanding_argmax(
    x: _Values, *, ties: Literal['oldest', 'newest'] = 'oldest', axis: int | str = -1, segments: _Values | None = None,
    groups: _Values | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int = 1
) -> _Like:
    """How many steps back from the output's position the maximum of the series so far lies."""

def expanding_argmin(
    x: _Values, *, ties: Literal['oldest', 'newest'] = 'oldest', axis: int | str = -1, segments: _Values | None = None,
    groups: _Values | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int = 1
) -> _Like:
    """How many steps back from the output's position the minimum of the series so far lies."""

def expanding_corr(
    x: _Values, y: _Values, *, axis: int | str = -1, segments: _Values | None = None, groups: _Values | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ..., min_periods: int = 1,
    acc_dtype: DTypeLike | None = None, sample_weights: _Values | None = None
) -> _Like:
    """Pearson's correlation over the series so far, where both are valid. NaN if either is constant."""

def expanding_corr_matrix(
    x: _Values, *, across: int | str = -2, step: int = 1, axis: int | str = -1, segments: _Values | None = None,
    groups: _Values | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int = 1, acc_dtype: DTypeLike | None = None
) -> _Like:
    """As `rolling_corr_matrix`, over the series so far."""

def expanding_count(
    x: _Values, *, axis: int | str = -1, segments: _Values | None = None, groups: _Values | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ..., min_periods: int = 1
) -> _Like:
    """How many values of the series so far are not NaN. ±inf counts, and `min_periods` is compared with positions."""

def expanding_cov(
    x: _Values, y: _Values, *, ddof: int = 1, axis: int | str = -1, segments: _Values | None = None,
    groups: _Values | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int = 1, acc_dtype: DTypeLike | None = None, sample_weights: _Values | None = None
) -> _Like:
    """The covariance over the series so far, where both are valid. `x` and `y` broadcast."""

def expanding_cov_matrix(
    x: _Values, *, across: int | str = -2, ddof: int = 1, step: int = 1, axis: int | str = -1,
    segments: _Values | None = None, groups: _Values | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit',
    fill_value: float = ..., min_periods: int = 1, acc_dtype: DTypeLike | None = None
) -> _Like:
    """As `rolling_cov_matrix`, over the series so far."""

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
    """The bias-corrected excess kurtosis of the series so far. NaN for a constant or fewer than 4 values."""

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
    """The maximum of the series so far. The gradient goes to the oldest of a tie."""

def expanding_max_drawdown(
    x: _Values, *, relative: bool = False, axis: int | str = -1, segments: _Values | None = None,
    groups: _Values | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int = 1
) -> _Like:
    """The largest fall so far from a value to a later one, which is never negative."""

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
    """The minimum of the series so far. The gradient goes to the oldest of a tie."""

def expanding_nunique(
    x: _Values, *, axis: int | str = -1, segments: _Values | None = None, groups: _Values | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ..., min_periods: int = 1
) -> _Like:
    """How many different values the series so far has."""

def expanding_ols(
    y: _Values, x: _Values, *, intercept: bool = True, ridge: float = 0.0, stderr: bool = False, axis: int | str = -1,
    segments: _Values | None = None, groups: _Values | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit',
    fill_value: float = ..., min_periods: int = 1, acc_dtype: DTypeLike | None = None,
    sample_weights: _Values | None = None
) -> Fit | FitWithStderr:
    """As `rolling_ols`, over the series so far."""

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
    """The `q` quantile of the series so far. A sequence of `q` adds a leading dimension, and sorts only once."""

def expanding_rank(
    x: _Values, *, method: Literal['average', 'min', 'max'] = 'average', ascending: bool = True, pct: bool = False,
    axis: int | str = -1, segments: _Values | None = None, groups: _Values | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ..., min_periods: int = 1
) -> _Like:
    """The rank of the newest value in the series so far, from 1; with `pct`, over the count."""

def expanding_sem(
    x: _Values, *, ddof: int = 1, axis: int | str = -1, segments: _Values | None = None, groups: _Values | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ..., min_periods: int = 1,
    acc_dtype: DTypeLike | None = None
) -> _Like:
    """The standard error of the mean of the series so far: `std / sqrt(n)`, of its n valid values."""

def expanding_skew(
    x: _Values, *, axis: int | str = -1, segments: _Values | None = None, groups: _Values | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ..., min_periods: int = 1,
    acc_dtype: DTypeLike | None = None
) -> _Like:
    """The bias-corrected skewness of the series so far. NaN for a constant or fewer than 3 values."""

def expanding_statistic(
    statistic: Statistic, x: _Values, *, axis: int | str = -1, segments: _Values | None = None,
    groups: _Values | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int = 1, acc_dtype: DTypeLike | None = None
) -> Any:
    """Your own `Statistic` of the series so far. `x` is as in `rolling_statistic`."""

def expanding_std(
    x: _Values, *, ddof: int = 1, axis: int | str = -1, segments: _Values | None = None, groups: _Values | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ..., min_periods: int = 1,
    acc_dtype: DTypeLike | None = None, sample_weights: _Values | None = None
) -> _Like:
    """The standard deviation of the series so far, with divisor `count - ddof`. Exactly 0 for a constant."""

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
    """The variance of the series so far, with divisor `count - ddof`. Exactly 0 for a constant."""

def expanding_zscore(
    x: _Values, *, ddof: int = 1, eps: float = 0.0, axis: int | str = -1, segments: _Values | None = None,
    groups: _Values | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int = 1, acc_dtype: DTypeLike | None = None, sample_weights: _Values | None = None
) -> _Like:
    """`(x - mean) / (std + eps)` over the series so far. NaN where `x` is missing or the divisor is 0."""

def ffill(
    x: _Values, *, limit: int | None = None, axis: int | str = -1, segments: _Values | None = None,
    groups: _Values | None = None, dtype: DTypeLike | None = None
) -> _Like:
    """Replace each NaN by the last other value, if that is at most `limit` steps back. ±inf is a value."""

def pct_change(
    x: _Values, periods: int = 1, *, fill_value: float = ..., axis: int | str = -1, segments: _Values | None = None,
    groups: _Values | None = None, dtype: DTypeLike | None = None
) -> _Like:
    """`x[t] / x[t - periods] - 1`, in IEEE arithmetic: nothing is skipped or filled first."""

def rolling_apply(
    fn: Callable[..., Any], x: _Values, window: _Duration | _Offset | Sequence[_Duration | _Offset] | _Values, *,
    axis: int | str = -1, segments: _Values | None = None, groups: _Values | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1, times: _Values | None = None,
    at: _Values | date | None = None, at_groups: _Values | None = None
) -> Any:
    """`fn` of each window. It gets a batch of windows, oldest value first, and reduces the last dimension."""

def rolling_argmax(
    x: _Values, window: _Duration | _Offset | Sequence[_Duration | _Offset] | _Values, *,
    ties: Literal['oldest', 'newest'] = 'oldest', axis: int | str = -1, segments: _Values | None = None,
    groups: _Values | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1, times: _Values | None = None,
    at: _Values | date | None = None, at_groups: _Values | None = None
) -> _Like:
    """How many steps back from the output's position the maximum of each window lies."""

def rolling_argmin(
    x: _Values, window: _Duration | _Offset | Sequence[_Duration | _Offset] | _Values, *,
    ties: Literal['oldest', 'newest'] = 'oldest', axis: int | str = -1, segments: _Values | None = None,
    groups: _Values | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1, times: _Values | None = None,
    at: _Values | date | None = None, at_groups: _Values | None = None
) -> _Like:
    """How many steps back from the output's position the minimum of each window lies."""

def rolling_corr(
    x: _Values, y: _Values, window: _Duration | _Offset | Sequence[_Duration | _Offset] | _Values, *,
    axis: int | str = -1, segments: _Values | None = None, groups: _Values | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1, times: _Values | None = None,
    at: _Values | date | None = None, at_groups: _Values | None = None, acc_dtype: DTypeLike | None = None,
    sample_weights: _Values | None = None
) -> _Like:
    """Pearson's correlation over each window, where both are valid. NaN if either is constant."""

def rolling_corr_matrix(
    x: _Values, window: _Duration | _Offset | Sequence[_Duration | _Offset] | _Values, *, across: int | str = -2,
    axis: int | str = -1, segments: _Values | None = None, groups: _Values | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1, times: _Values | None = None,
    at: _Values | date | None = None, at_groups: _Values | None = None, acc_dtype: DTypeLike | None = None
) -> _Like:
    """As `rolling_cov_matrix`, for Pearson's correlation."""

def rolling_count(
    x: _Values, window: _Duration | _Offset | Sequence[_Duration | _Offset] | _Values, *, axis: int | str = -1,
    segments: _Values | None = None, groups: _Values | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit',
    fill_value: float = ..., min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1, times: _Values | None = None,
    at: _Values | date | None = None, at_groups: _Values | None = None
) -> _Like:
    """How many values of each window are not NaN. ±inf counts, and `min_periods` is compared with positions."""

def rolling_cov(
    x: _Values, y: _Values, window: _Duration | _Offset | Sequence[_Duration | _Offset] | _Values, *, ddof: int = 1,
    axis: int | str = -1, segments: _Values | None = None, groups: _Values | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1, times: _Values | None = None,
    at: _Values | date | None = None, at_groups: _Values | None = None, acc_dtype: DTypeLike | None = None,
    sample_weights: _Values | None = None
) -> _Like:
    """The covariance over each window, where both are valid. `x` and `y` broadcast."""

def rolling_cov_matrix(
    x: _Values, window: _Duration | _Offset | Sequence[_Duration | _Offset] | _Values, *, across: int | str = -2,
    ddof: int = 1, axis: int | str = -1, segments: _Values | None = None, groups: _Values | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1, times: _Values | None = None,
    at: _Values | date | None = None, at_groups: _Values | None = None, acc_dtype: DTypeLike | None = None
) -> _Like:
    """The covariance of every pair of the series along `across`, over each window, where both are valid."""

def rolling_decay_linear(
    x: _Values, window: _Duration | _Offset | Sequence[_Duration | _Offset] | _Values, *, axis: int | str = -1,
    segments: _Values | None = None, groups: _Values | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit',
    fill_value: float = ..., min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1, acc_dtype: DTypeLike | None = None
) -> _Like:
    """The mean of each window with weights 1, 2, ... from its oldest position, renormalised over the valid values."""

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
    """The bias-corrected excess kurtosis of each window. NaN for a constant or fewer than 4 values."""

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
    """The mean absolute deviation of each window about its mean. The time it takes grows with the window."""

def rolling_max(
    x: _Values, window: _Duration | _Offset | Sequence[_Duration | _Offset] | _Values, *,
    dtype: DTypeLike | None = None, axis: int | str = -1, segments: _Values | None = None,
    groups: _Values | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit',
    fill_value: float | date | np.datetime64 | np.timedelta64 | timedelta = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1, times: _Values | None = None,
    at: _Values | date | None = None, at_groups: _Values | None = None
) -> _Like:
    """The maximum of each window. The gradient goes to the oldest of a tie."""

def rolling_max_drawdown(
    x: _Values, window: _Duration | _Offset | Sequence[_Duration | _Offset] | _Values, *, relative: bool = False,
    axis: int | str = -1, segments: _Values | None = None, groups: _Values | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1, times: _Values | None = None,
    at: _Values | date | None = None, at_groups: _Values | None = None
) -> _Like:
    """The largest fall from a value to a later one in each window, which is never negative."""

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
    """The median distance from each window's median. It is not scaled to estimate a standard deviation."""

def rolling_min(
    x: _Values, window: _Duration | _Offset | Sequence[_Duration | _Offset] | _Values, *,
    dtype: DTypeLike | None = None, axis: int | str = -1, segments: _Values | None = None,
    groups: _Values | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit',
    fill_value: float | date | np.datetime64 | np.timedelta64 | timedelta = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1, times: _Values | None = None,
    at: _Values | date | None = None, at_groups: _Values | None = None
) -> _Like:
    """The minimum of each window. The gradient goes to the oldest of a tie."""

def rolling_nunique(
    x: _Values, window: _Duration | _Offset | Sequence[_Duration | _Offset] | _Values, *, axis: int | str = -1,
    segments: _Values | None = None, groups: _Values | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit',
    fill_value: float = ..., min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1, times: _Values | None = None,
    at: _Values | date | None = None, at_groups: _Values | None = None
) -> _Like:
    """How many different values each window has."""

def rolling_ols(
    y: _Values, x: _Values, window: _Duration | _Offset | Sequence[_Duration | _Offset] | _Values, *,
    intercept: bool = True, ridge: float = 0.0, stderr: bool = False, axis: int | str = -1,
    segments: _Values | None = None, groups: _Values | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit',
    fill_value: float = ..., min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1, times: _Values | None = None,
    at: _Values | date | None = None, at_groups: _Values | None = None, acc_dtype: DTypeLike | None = None,
    sample_weights: _Values | None = None
) -> Fit | FitWithStderr:
    """Least squares of `y` on the regressors `x` over each window, as a `Fit`, or with `stderr`, a `FitWithStderr`."""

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
    """The `q` quantile of each window. A sequence of `q` adds a leading dimension, and sorts only once."""

def rolling_rank(
    x: _Values, window: _Duration | _Offset | Sequence[_Duration | _Offset] | _Values, *,
    method: Literal['average', 'min', 'max'] = 'average', ascending: bool = True, pct: bool = False,
    axis: int | str = -1, segments: _Values | None = None, groups: _Values | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1, times: _Values | None = None,
    at: _Values | date | None = None, at_groups: _Values | None = None
) -> _Like:
    """The rank of the newest value in each window, from 1; with `pct`, over the count."""

def rolling_sem(
    x: _Values, window: _Duration | _Offset | Sequence[_Duration | _Offset] | _Values, *, ddof: int = 1,
    axis: int | str = -1, segments: _Values | None = None, groups: _Values | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1, times: _Values | None = None,
    at: _Values | date | None = None, at_groups: _Values | None = None, acc_dtype: DTypeLike | None = None
) -> _Like:
    """The standard error of the mean of each window: `std / sqrt(n)`, of its n valid values."""

def rolling_skew(
    x: _Values, window: _Duration | _Offset | Sequence[_Duration | _Offset] | _Values, *, axis: int | str = -1,
    segments: _Values | None = None, groups: _Values | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit',
    fill_value: float = ..., min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1, times: _Values | None = None,
    at: _Values | date | None = None, at_groups: _Values | None = None, acc_dtype: DTypeLike | None = None
) -> _Like:
    """The bias-corrected skewness of each window. NaN for a constant or fewer than 3 values."""

def rolling_spearman(
    x: _Values, y: _Values, window: _Duration | _Offset | Sequence[_Duration | _Offset] | _Values, *,
    axis: int | str = -1, segments: _Values | None = None, groups: _Values | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1, times: _Values | None = None,
    at: _Values | date | None = None, at_groups: _Values | None = None, acc_dtype: DTypeLike | None = None
) -> _Like:
    """Pearson's correlation of the average ranks inside each window, where both are valid. Its gradient is 0."""

def rolling_statistic(
    statistic: Statistic, x: _Values, window: _Duration | _Offset | Sequence[_Duration | _Offset] | _Values, *,
    axis: int | str = -1, segments: _Values | None = None, groups: _Values | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1, times: _Values | None = None,
    at: _Values | date | None = None, at_groups: _Values | None = None, acc_dtype: DTypeLike | None = None
) -> Any:
    """Your own `Statistic` of each window, in the structure that its `finish` returns."""

def rolling_stats(
    x: _Values, window: _Duration | _Offset | Sequence[_Duration | _Offset] | _Values, stats: Sequence[str], *,
    ddof: int = 1, eps: float = 0.0, axis: int | str = -1, segments: _Values | None = None,
    groups: _Values | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1, times: _Values | None = None,
    at: _Values | date | None = None, at_groups: _Values | None = None, acc_dtype: DTypeLike | None = None
) -> dict[str, _Like]:
    """Several statistics by name, from one pass over `x`."""

def rolling_std(
    x: _Values, window: _Duration | _Offset | Sequence[_Duration | _Offset] | _Values, *, ddof: int = 1,
    axis: int | str = -1, segments: _Values | None = None, groups: _Values | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1, times: _Values | None = None,
    at: _Values | date | None = None, at_groups: _Values | None = None, acc_dtype: DTypeLike | None = None,
    sample_weights: _Values | None = None
) -> _Like:
    """The standard deviation of each window, with divisor `count - ddof`. Exactly 0 for a constant."""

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
    x: _Values, window: _Duration | _Offset | Sequence[_Duration | _Offset] | _Values, proportion: float, *,
    axis: int | str = -1, segments: _Values | None = None, groups: _Values | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1, times: _Values | None = None,
    at: _Values | date | None = None, at_groups: _Values | None = None, acc_dtype: DTypeLike | None = None
) -> _Like:
    """The mean of each window's n valid values, less the `int(proportion * n)` least and as many greatest."""

def rolling_var(
    x: _Values, window: _Duration | _Offset | Sequence[_Duration | _Offset] | _Values, *, ddof: int = 1,
    axis: int | str = -1, segments: _Values | None = None, groups: _Values | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1, times: _Values | None = None,
    at: _Values | date | None = None, at_groups: _Values | None = None, acc_dtype: DTypeLike | None = None,
    sample_weights: _Values | None = None
) -> _Like:
    """The variance of each window, with divisor `count - ddof`. Exactly 0 for a constant."""

def rolling_weighted_mean(
    x: _Values, weights: _Values, *, axis: int | str = -1, segments: _Values | None = None,
    groups: _Values | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1, acc_dtype: DTypeLike | None = None
) -> _Like:
    """The mean of each window under `weights`, newest last, renormalised over the valid values."""

def rolling_weighted_sum(
    x: _Values, weights: _Values, *, axis: int | str = -1, segments: _Values | None = None,
    groups: _Values | None = None, nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1, acc_dtype: DTypeLike | None = None
) -> _Like:
    """The sum of each window times `weights`, whose last entry is for the newest value."""

def rolling_zscore(
    x: _Values, window: _Duration | _Offset | Sequence[_Duration | _Offset] | _Values, *, ddof: int = 1,
    eps: float = 0.0, axis: int | str = -1, segments: _Values | None = None, groups: _Values | None = None,
    nan_policy: Literal['omit', 'propagate'] = 'omit', fill_value: float = ...,
    min_periods: int | Sequence[int] | None = None, center: bool = False,
    closed: Literal['right', 'left', 'both', 'neither'] = 'right', step: int = 1, times: _Values | None = None,
    at: _Values | date | None = None, at_groups: _Values | None = None, acc_dtype: DTypeLike | None = None,
    sample_weights: _Values | None = None
) -> _Like:
    """`(x - mean) / (std + eps)` over each window. NaN where `x` is missing or the divisor is 0."""

def scan(
    step: Callable[[Any, Any], tuple[Any, Any]], init: Any, xs: Any, *, reverse: bool = False, axis: int | str = -1,
    segments: _Values | None = None, groups: _Values | None = None,
    nan_policy: Literal['propagate', 'omit'] = 'propagate', acc_dtype: DTypeLike | None = None
) -> tuple[Any, Any]:
    """Runs a recurrence along each series, as `jax.lax.scan` does. Returns the last carry, and the stacked outputs."""

def shift(
    x: _Values, periods: int = 1, *, fill_value: float | date | np.datetime64 | np.timedelta64 | timedelta = ...,
    mode: Literal['fill', 'clamp'] = 'fill', axis: int | str = -1, segments: _Values | None = None,
    groups: _Values | None = None, dtype: DTypeLike | None = None
) -> _Like:
    """`x[t - periods]`. Off the end, mode "fill" gives `fill_value` and "clamp" repeats the edge value."""

"""Maps names to the mergeable rolling and expanding statistics. Exported programs store these names."""

import functools

import torch

from trollfn._stats import decay_linear, drawdown, extrema, means, sums
from trollfn._stats.definitions import Definition, Gradient
from trollfn._stats.moments import covariance, sample_weights, skew_kurt, variance
from trollfn._stats.moments.large_integers import with_remainders, without_remainders
from trollfn._stats.regression import least_squares

STATISTICS = {
    "count": sums.COUNT,
    "sum": sums.SUM,
    "mean": means.MEAN,
    "prod": sums.PROD,
    "decay_linear": decay_linear.DECAY_LINEAR,
    "var": variance.VAR,
    "std": variance.STD,
    "sem": variance.SEM,
    "zscore": variance.ZSCORE,
    "skew": skew_kurt.SKEW,
    "kurt": skew_kurt.KURT,
    "cov": covariance.COV,
    "corr": covariance.CORR,
    "slope": covariance.SLOPE,
    "intercept": covariance.INTERCEPT,
    "r2": covariance.R2,
    "residual": covariance.RESIDUAL,
    "min": extrema.MIN,
    "max": extrema.MAX,
    "argmin_oldest": extrema.ARGMIN_OLDEST,
    "argmin_newest": extrema.ARGMIN_NEWEST,
    "argmax_oldest": extrema.ARGMAX_OLDEST,
    "argmax_newest": extrema.ARGMAX_NEWEST,
    "first": extrema.FIRST,
    "last": extrema.LAST,
    "bfill": extrema.BFILL,
    "ffill": extrema.FFILL,
    "max_drawdown": drawdown.MAX_DRAWDOWN,
    "relative_max_drawdown": drawdown.RELATIVE_MAX_DRAWDOWN,
    "peak": drawdown.PEAK,
    "drawdown_below_peaks": drawdown.BELOW_PEAKS,
}
REGRESSION = ["slope", "intercept", "r2", "residual"]
WEIGHTED = {
    "sum": sample_weights.SUM,
    "mean": sample_weights.MEAN,
    **{name: sample_weights.with_weights(STATISTICS[name]) for name in ("var", "std", "zscore", "cov", "corr")},
    "linregress": sample_weights.with_weights(*[STATISTICS[name] for name in REGRESSION]),
}


@functools.cache
def definitions_of(name: str, inputs: int, has_weights: bool, acc_dtype: torch.dtype) -> tuple[Definition, ...]:
    """Returns the definitions of the named statistic with `inputs` inputs: either one, or one for each output."""
    plain, series = without_remainders(name, inputs - has_weights)
    if plain in least_squares.MODELS or plain in least_squares.PARTS:
        definitions = [least_squares.over_windows(plain, series + has_weights, has_weights, acc_dtype)]
    elif has_weights:
        definitions = [WEIGHTED[plain]]
    else:
        definitions = [STATISTICS[each] for each in (REGRESSION if plain == "linregress" else [plain])]
    return tuple(definitions) if plain == name else (with_remainders(definitions, series, has_weights),)


# These statistics return counts or positions. Their results are at least float32, and their gradient is 0.
COUNTS = frozenset(["nunique", "rank", *(name for name, each in STATISTICS.items() if each.gradient is Gradient.ZERO)])

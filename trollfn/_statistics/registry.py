"""The rolling and expanding statistics that have a mergeable state. Exported programs store these names."""

import functools

import torch

from trollfn._statistics import (
    decay_linear,
    drawdown,
    least_squares,
    means,
    pairs,
    selections,
    shape,
    spread,
    sums,
    weighted,
)
from trollfn._statistics.definitions import Definition
from trollfn._statistics.large_integers import with_remainders, without_remainders

STATISTICS = {
    "count": sums.COUNT,
    "sum": sums.SUM,
    "mean": means.MEAN,
    "prod": sums.PROD,
    "decay_linear": decay_linear.DECAY_LINEAR,
    "var": spread.VAR,
    "std": spread.STD,
    "sem": spread.SEM,
    "zscore": spread.ZSCORE,
    "skew": shape.SKEW,
    "kurt": shape.KURT,
    "cov": pairs.COV,
    "corr": pairs.CORR,
    "slope": pairs.SLOPE,
    "intercept": pairs.INTERCEPT,
    "r2": pairs.R2,
    "residual": pairs.RESIDUAL,
    "min": selections.MIN,
    "max": selections.MAX,
    "argmin_oldest": selections.ARGMIN_OLDEST,
    "argmin_newest": selections.ARGMIN_NEWEST,
    "argmax_oldest": selections.ARGMAX_OLDEST,
    "argmax_newest": selections.ARGMAX_NEWEST,
    "first": selections.FIRST,
    "last": selections.LAST,
    "bfill": selections.BFILL,
    "ffill": selections.FFILL,
    "max_drawdown": drawdown.MAX_DRAWDOWN,
    "relative_max_drawdown": drawdown.RELATIVE_MAX_DRAWDOWN,
    "peak": drawdown.PEAK,
    "drawdown_below_peaks": drawdown.BELOW_PEAKS,
}
REGRESSION = ["slope", "intercept", "r2", "residual"]
WEIGHTED = {
    "sum": weighted.SUM,
    "mean": weighted.MEAN,
    **{name: weighted.with_weights(STATISTICS[name]) for name in ("var", "std", "zscore", "cov", "corr")},
    "linregress": weighted.with_weights(*[STATISTICS[name] for name in REGRESSION]),
}


@functools.cache
def joint_named(name: str, inputs: int, has_weights: bool, acc_dtype: torch.dtype) -> Definition:
    """A statistic under sample weights, a fit, or a statistic of large integers."""
    plain, series = without_remainders(name, inputs - has_weights)
    if plain in least_squares.MODELS or plain == least_squares.PAIRWISE:
        definitions = [least_squares.over_windows(plain, series + has_weights, has_weights, acc_dtype)]
    elif has_weights:
        definitions = [WEIGHTED[plain]]
    else:
        definitions = [STATISTICS[each] for each in (REGRESSION if plain == "linregress" else [plain])]
    return definitions[0] if plain == name else with_remainders(definitions, series, has_weights)

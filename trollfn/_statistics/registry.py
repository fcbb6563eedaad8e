"""The rolling and expanding statistics that have a mergeable state. Exported programs store these names."""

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
WEIGHTED = {
    "sum": weighted.SUM,
    "mean": weighted.MEAN,
    **{name: weighted.with_weights(STATISTICS[name]) for name in ("var", "std", "zscore", "cov", "corr")},
    "linregress": weighted.with_weights(pairs.SLOPE, pairs.INTERCEPT, pairs.R2, pairs.RESIDUAL),
}


def joint_named(name: str, series: int, has_weights: bool, acc_dtype: torch.dtype) -> Definition:
    """A statistic under sample weights, or a fit. `series` counts any weights."""
    return WEIGHTED[name] if name in WEIGHTED else least_squares.over_windows(name, series, has_weights, acc_dtype)

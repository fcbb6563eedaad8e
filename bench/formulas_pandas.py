"""The operators of `bench.formulas` in pandas, on frames of [time, series]."""

import operator
from typing import Any

import numpy as np
import pandas as pd

from bench.formulas import Operators


def _finite(x: pd.DataFrame) -> pd.DataFrame:
    """pandas skips ±inf in a rolling window, but not across a row."""
    return x.where(np.isfinite(x))


def _rolling(method: str) -> Any:
    return lambda x, window: getattr(x.rolling(window), method)()


def _decay(x: pd.DataFrame, window: int) -> pd.DataFrame:
    return sum((window - age) * _finite(x).shift(age) for age in range(window)) / (window * (window + 1) / 2)


def _corr(x: pd.DataFrame, y: pd.DataFrame, window: int) -> pd.DataFrame:
    """A flat window has no correlation. Before version 3.1, pandas gives ±inf or a rounding error there."""
    varies = [each.rolling(window).max() > each.rolling(window).min() for each in (x, y)]
    return x.rolling(window).corr(y).where(varies[0] & varies[1])


def _demeaned(x: pd.DataFrame) -> pd.DataFrame:
    return x.sub(_finite(x).mean(axis=1), axis=0)


PANDAS: Operators = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs")},
    "div": operator.truediv,
    "sign": lambda x: np.sign(_finite(x)),
    "log": lambda x: np.log1p(x.abs()),
    **{name: _rolling(name) for name in ("sum", "mean", "std", "min", "max", "rank")},
    "corr": _corr,
    "shift": pd.DataFrame.shift,
    "diff": pd.DataFrame.diff,
    "decay": _decay,
    "cross_rank": lambda x: _finite(x).rank(axis=1, pct=True),
    "cross_zscore": lambda x: _demeaned(_finite(x)).div(_finite(x).std(axis=1), axis=0),
    "cross_demean": _demeaned,
}

"""Lags, fills and selections whose values are datetimes or durations.

Those are int64 counts with NaT for a missing one. Floats would round the counts, and integer tensors have no missing
value. So each function here makes two calls. The first is on the counts' high halves, as floats with NaN, and also
shows which outputs are missing. The second supplies the remaining digits.
"""

import math
from typing import Any

import numpy as np

from trollfn._frontend import call as table
from trollfn._frontend import checks
from trollfn._interop import columns
from trollfn._interop.arguments import Arguments, Evaluate
from trollfn._interop.columns import Array, Column
from trollfn._interop.datetimes import NANOSECONDS, NAT, counted, with_unit

STATISTICS = frozenset(["shift", "diff", "pct_change", "ffill", "bfill", "min", "max", "first", "last"])
_HALF = 32  # bits


def _fill(function: str, value: Any, x: Column, dtype: np.dtype[Any]) -> Any:
    """Checks `fill_value`, and returns it as a value of the result's dtype."""
    if columns.is_missing(value):
        return np.array("NaT", dtype)
    fill = columns.read(function, "fill_value", value)
    like = Column(np.empty(0, dtype), x.zone if dtype.kind == "M" else None)
    columns.require_one_kind(function, [("the result", like), ("fill_value", fill)])
    return counted(function, "fill_value", fill.values, dtype).view(dtype)


def evaluate(row: table.Function, x: Column, given: Arguments, on_numbers: Evaluate, is_streamed: bool) -> Array:
    name, kind = row.name, x.values.dtype.kind
    if given.get("dtype") is not None:
        raise checks.wrong_value(name, "dtype", "None, as x holds datetimes or durations", given["dtype"])
    unit = NANOSECONDS if is_streamed else with_unit("m", x.values.dtype)
    counts = counted(name, x.called("x"), x.values, unit)
    missing = counts == NAT
    if row.statistic == "pct_change":
        if kind == "M":
            raise checks.wrong_type(name, x.called("x"), "numbers or durations, to have a ratio", x.values.dtype)
        return on_numbers(given | {"x": np.where(missing, np.nan, counts)})  # type: ignore[no-any-return]
    kind = "m" if row.statistic == "diff" else kind
    fill = _fill(name, given.get("fill_value"), x, with_unit(kind, x.values.dtype))
    marks_absent = {"fill_value": math.inf} if "fill_value" in row.parameters else {}
    high = on_numbers(given | marks_absent | {"x": np.where(missing, np.nan, counts >> _HALF)})
    is_known = np.isfinite(high)
    if row.statistic in ("min", "max"):  # The halves cannot be compared apart, so a missing value is made to lose.
        losing = np.where(missing, np.iinfo(np.int64).max, counts) if row.statistic == "min" else counts
        result = on_numbers(given | {"x": losing, "dtype": np.int64, "fill_value": 0})
    else:
        low = on_numbers(given | marks_absent | {"x": np.where(missing, np.nan, counts & (2**_HALF - 1))})
        high_part, low_part = (np.where(is_known, each, 0) for each in (high, low))
        if row.statistic == "diff" and (abs(high_part * 2.0**_HALF + low_part) >= 2.0**63).any():
            raise ValueError(f"{name}: a difference of x is too long for {unit}. Convert x to a coarser unit")
        result = (high_part.astype(np.int64) << _HALF) + low_part.astype(np.int64)
    times = np.where(is_known, result, NAT).view(with_unit(kind, unit)).astype(fill.dtype, copy=False)
    return np.where(np.isinf(high), fill, times)

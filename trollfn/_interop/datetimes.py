"""Converts datetimes and timedeltas to counts of one common unit, which is how tensors hold them."""

import datetime
from typing import Any

import numpy as np

from trollfn._frontend import checks
from trollfn._interop.tensors import Array, as_array

_NANOSECONDS = np.dtype("m8[ns]")
_DURATION = "a timedelta, such as numpy.timedelta64(5, 'm'), to give its unit"


def _as_times(value: Any) -> Array:
    """Converts Python and pandas time objects to NumPy's. `to_numpy` keeps the nanoseconds that a cast would drop."""
    array = as_array(value)
    if array.dtype != object or not all(isinstance(each, (datetime.date, datetime.timedelta)) for each in array.flat):
        return array

    def converted(each: Any) -> Any:
        kind = np.timedelta64 if isinstance(each, datetime.timedelta) else np.datetime64
        return each.to_numpy() if hasattr(each, "to_numpy") else kind(each)

    return np.array([converted(each) for each in array.flat]).reshape(array.shape)


def _with_unit(kind: str, like: np.dtype[Any]) -> np.dtype[Any]:
    unit, multiple = np.datetime_data(like)
    return np.dtype(f"{kind}8[{multiple}{unit}]")


def _known(function: str, argument: str, array: Array) -> Array:
    counts = array.astype(array.dtype.newbyteorder("="), copy=False).view(np.int64)
    if counts.size and counts.min() == np.iinfo(np.int64).min:
        raise ValueError(f"{function}: {argument} must not hold NaT. Drop those positions, or fill their times in")
    return array


def _counted(function: str, argument: str, array: Array, unit: np.dtype[Any]) -> Array:
    dtype = _with_unit(array.dtype.kind, unit)
    cast = array.astype(dtype, copy=False)
    if cast is not array and not (cast.astype(array.dtype).view(np.int64) == array.astype(np.int64)).all():
        raise checks.wrong_value(function, argument, f"such that {dtype} holds it exactly", array.dtype)
    return cast.view(np.int64)


def _duration(function: str, argument: str, value: Any, unit: np.dtype[Any]) -> Any:
    """Returns a duration as a count of `unit`.

    A whole count stays an integer, since a float would round nanoseconds.
    """
    if isinstance(value, (list, tuple)) and argument == "window":
        return [_duration(function, argument, each, unit) for each in value]
    span = _as_times(value)
    if span.dtype.kind != "m" or np.datetime_data(span.dtype)[0] == "generic":
        raise checks.wrong_type(function, argument, f"{_DURATION}, as times has one", value)
    try:
        whole, rest = np.divmod(_known(function, argument, span), np.ones((), unit))
    except TypeError:
        allowed = f"in a unit that converts to that of times, {unit}. Months and years have no fixed length"
        raise checks.wrong_type(function, argument, allowed, value) from None
    return span / np.ones((), unit) if rest.any() else whole


def in_one_unit(function: str, given: dict[str, Any], is_streamed: bool) -> dict[str, Any]:
    """Converts a call's time arguments to counts of one unit. Returns no arguments if `times` has no unit.

    A stream's state holds times too, so in a stream the unit must not depend on the chunk.
    """
    clocks = {name: _as_times(given[name]) for name in ("times", "at") if given.get(name) is not None}
    if "times" not in clocks or clocks["times"].dtype.kind not in "mM":
        return {}
    kind = clocks["times"].dtype.kind
    if clocks.get("at", clocks["times"]).dtype.kind != kind:
        raise checks.wrong_type(function, "at", f"of {clocks['times'].dtype.type.__name__} as times is", given["at"])
    unit = _NANOSECONDS if is_streamed else _with_unit("m", np.result_type(*clocks.values()))
    counts = {name: _counted(function, name, _known(function, name, each), unit) for name, each in clocks.items()}
    durations = [name for name in ("window", "halflife") if given.get(name) is not None]
    return counts | {name: _duration(function, name, given[name], unit) for name in durations}

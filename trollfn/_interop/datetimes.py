"""Converts datetimes and durations to counts of one common unit, which is how tensors hold them."""

import datetime
import functools
from fractions import Fraction
from typing import Any

import numpy as np

from trollfn._frontend import checks
from trollfn._interop import columns
from trollfn._interop.arguments import Arguments, is_list
from trollfn._interop.columns import Array, Column
from trollfn._interop.libraries import PANDAS, imported, library_of

NAT = np.iinfo(np.int64).min
NANOSECONDS = np.dtype("m8[ns]")
_SPANS = ("window", "halflife")
_DURATION = "a timedelta, such as numpy.timedelta64(5, 'm') or '5min', to give its unit"


def _is_offset(value: object) -> bool:
    return library_of(value) == PANDAS and isinstance(value, imported("pandas").offsets.BaseOffset)


def is_calendar_offset(value: object) -> bool:
    """Returns whether it is a `pandas.DateOffset` whose length depends on the date, as that of a month does."""
    return _is_offset(value) and not isinstance(value, imported("pandas").offsets.Tick)


def _is_duration(value: Any) -> bool:
    if is_list(value):
        return any(map(_is_duration, value[:1]))
    if isinstance(value, (str, datetime.timedelta)) or _is_offset(value):
        return True
    return str(getattr(value, "dtype", "")).lower().startswith(("timedelta", "duration"))


def needs_datetimes(given: Arguments) -> bool:
    """Returns whether a call has no `times`, though it speaks of time."""
    return given.get("times") is None and (
        given.get("at") is not None or any(_is_duration(given.get(name)) for name in _SPANS)
    )


def with_unit(kind: str, like: np.dtype[Any]) -> np.dtype[Any]:
    unit, multiple = np.datetime_data(like)
    return np.dtype(f"{kind}8[{multiple}{unit}]")


def counted(function: str, argument: str, array: Array, unit: np.dtype[Any]) -> Array:
    """Returns datetimes or durations as int64 counts of `unit`, which must hold them exactly."""
    dtype = with_unit(array.dtype.kind, unit)
    cast = array.astype(dtype, copy=False)
    if cast is not array and not (cast.astype(array.dtype).astype(np.int64) == array.astype(np.int64)).all():
        raise checks.wrong_value(function, argument, f"such that {dtype} holds it exactly", array.dtype)
    return cast.view(np.int64)


def _known(function: str, argument: str, array: Array) -> Array:
    counts = array.astype(array.dtype.newbyteorder("="), copy=False).view(np.int64)
    if counts.size and counts.min() == NAT:
        raise ValueError(f"{function}: {argument} must not hold NaT. Drop those positions, or fill their times in")
    return array


def _parsed(function: str, argument: str, text: str) -> Any:
    try:
        if any(map(str.isalpha, text)) or ":" in text:  # pandas would read a bare number as nanoseconds.
            return imported("pandas").Timedelta(text).to_timedelta64()
    except (ValueError, OverflowError, AttributeError):
        pass
    remedy = "For months or years, a rolling window may be a pandas.DateOffset, such as DateOffset(months=1)"
    raise checks.wrong_value(function, argument, "a duration that pandas.Timedelta reads, such as '30D'", text, remedy)


@functools.cache
def _units_in(dtype: np.dtype[Any], unit: np.dtype[Any]) -> Fraction:
    common = np.result_type(dtype, unit)
    return Fraction(*[int(np.ones((), each).astype(common).astype(np.int64)) for each in (dtype, unit)])


def _ratio(function: str, argument: str, dtype: np.dtype[Any], unit: np.dtype[Any]) -> Fraction:
    """Returns how many of `unit` make one unit of `dtype`."""
    try:
        return _units_in(dtype, unit)
    except TypeError:
        allowed = f"in a unit that converts to that of times, {unit}. Months and years have no fixed length"
        remedy = "For calendar months, a rolling window may be a pandas.DateOffset"
        raise checks.wrong_type(function, argument, allowed, dtype, remedy) from None


def _whole_if_it_is(count: Fraction) -> float:
    return count.numerator if count.denominator == 1 else float(count)


def _duration(function: str, argument: str, value: Any, unit: np.dtype[Any]) -> Any:
    """Returns a duration as a count of `unit`.

    A whole count stays an integer, since a float would round nanoseconds. The arithmetic is on Python's integers,
    because NumPy's wrap round: 300 years are more nanoseconds than int64 holds.
    """
    if is_list(value) and argument == "window":
        return [_duration(function, argument, each, unit) for each in value]
    if is_calendar_offset(value):
        raise checks.wrong_type(function, argument, "a duration of a fixed length, such as '30D'", value)
    if type(value) is datetime.timedelta:
        return _whole_if_it_is(value // value.resolution * _ratio(function, argument, np.dtype("m8[us]"), unit))
    given = _parsed(function, argument, value) if isinstance(value, str) else value
    span = columns.read(function, argument, imported("pandas").Timedelta(given) if _is_offset(given) else given).values
    if span.dtype.kind != "m" or np.datetime_data(span.dtype)[0] == "generic":
        raise checks.wrong_type(function, argument, f"{_DURATION}, as times has one", value)
    ratio, counts = _ratio(function, argument, span.dtype, unit), _known(function, argument, span).astype(np.int64)
    if not counts.ndim:
        return _whole_if_it_is(int(counts) * ratio)
    are_whole = not (counts % ratio.denominator).any() and int(abs(counts).max(initial=0)) * ratio < 2**63
    return counts // ratio.denominator * ratio.numerator if are_whole else counts * float(ratio)


def _calendar_spans(function: str, offset: Any, clock: Column) -> Array:
    """Returns how far back `offset` reaches from each time, by the clocks of their zone."""
    pd = imported("pandas")
    codes, ends = pd.DatetimeIndex(clock.values.ravel()).factorize()  # A long table repeats each time many times.
    if clock.zone is None:
        starts = ends - offset
    else:
        ends = ends.tz_localize("UTC").tz_convert(clock.zone)
        local = ends.tz_localize(None)
        # A start in an hour that the clocks repeat is in its first pass, unless the end is in a second pass itself.
        is_first_pass = local.tz_localize(clock.zone, ambiguous=np.ones(len(local), bool)) == ends
        starts = (local - offset).tz_localize(clock.zone, ambiguous=is_first_pass, nonexistent="shift_backward")
    if not (starts < ends).all():
        raise checks.wrong_value(function, "window", "an offset that reaches back in time from every row", offset)
    spans: Array = (ends - starts).values[codes].reshape(clock.values.shape)
    return spans


def _clock(function: str, argument: str, value: Any) -> Column:
    clock = columns.read(function, argument, value)
    if clock.values.dtype.kind in "OSTU":
        remedy = "Pass a column and not its name, and convert text first, as pandas.to_datetime does"
        culprit = next(iter(np.ma.compressed(clock.values).tolist()), value)
        raise checks.wrong_type(function, clock.called(argument), "datetimes, durations or numbers", culprit, remedy)
    if np.ma.is_masked(clock.values):
        remedy = "Drop those positions, or fill their times in"
        raise ValueError(f"{function}: {clock.called(argument)} must not have missing values. {remedy}")
    return clock


def in_one_unit(function: str, given: Arguments, is_streamed: bool) -> Arguments:
    """Reads a call's time arguments. If `times` has a unit, they all become counts of one unit.

    A stream's state holds times too, so in a stream the unit must not depend on the chunk.
    """
    times = given.get("times")
    if times is None or (type(times) is np.ndarray and times.dtype.kind in "iuf" and given.get("at") is None):
        return {}
    clocks = {name: _clock(function, name, given[name]) for name in ("times", "at") if given.get(name) is not None}
    times = clocks["times"].values
    if times.dtype.kind not in "mM":
        return {name: each.values for name, each in clocks.items()}
    if "at" in clocks and not clocks["at"].values.size:  # An empty list has no dtype of its own.
        clocks["at"] = clocks["times"].but(values=np.empty(clocks["at"].values.shape, times.dtype))
    ends = clocks.get("at", clocks["times"])
    if ends.values.dtype.kind != times.dtype.kind:
        raise checks.wrong_type(function, "at", f"of {times.dtype.type.__name__} as times is", given["at"])
    if (ends.zone is None) != (clocks["times"].zone is None):
        zoned, plain = ("times", "at") if ends.zone is None else ("at", "times")
        raise ValueError(
            f"{function}: {zoned} has a time zone and {plain} has none. Give {plain} one, with tz_localize"
        )
    unit = NANOSECONDS if is_streamed else with_unit("m", np.result_type(times, ends.values))
    counts = {
        name: counted(function, name, _known(function, each.called(name), each.values), unit)
        for name, each in clocks.items()
    }
    spans = {name: given[name] for name in _SPANS if given.get(name) is not None}
    if times.dtype.kind == "M" and is_calendar_offset(spans.get("window")):
        if checks.flag(function, "center", given.get("center", False)):
            raise checks.wrong_value(function, "center", "False with a DateOffset, which has no middle", True)
        spans["window"] = _calendar_spans(function, spans["window"], ends.but(zone=clocks["times"].zone))
    return counts | {name: _duration(function, name, span, unit) for name, span in spans.items()}

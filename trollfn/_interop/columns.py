"""Reads whatever holds a user's values, from a list to a frame, into NumPy arrays.

NaN and NaT mark missing floats and times. An array of any other dtype is masked where values are missing.
"""

import dataclasses
import datetime
import decimal
import itertools
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trollfn._frontend import checks
from trollfn._interop import tables
from trollfn._interop.libraries import PANDAS, imported, library_of, library_of_class

Array = NDArray[Any]

_MISSING = ("NoneType", "NAType", "NaTType", "MaskedConstant")  # By name, so that pandas need not be imported.
_EXACT_IN_A_FLOAT = 2**53


@dataclasses.dataclass(frozen=True)
class Column:
    """Values that have been read. Datetimes that have a `zone` are held in UTC."""

    values: Array
    zone: Any = None
    name: Any = None  # For messages.

    def but(self, **changes: Any) -> "Column":
        return dataclasses.replace(self, **changes)

    def laid_along(self, axis: int) -> "Column":
        """Gives one-dimensional values the shape that broadcasts along `axis`, which counts from the end."""
        return self.but(values=self.values.reshape(len(self.values), *[1] * (-1 - axis)))

    def called(self, argument: str) -> str:
        return argument if self.name is None else f"column {self.name!r} of {argument}"


def is_missing(value: object) -> bool:
    if isinstance(value, (float, np.generic, decimal.Decimal)):
        return bool(value != value)
    return type(value).__name__ in _MISSING


def _masked(values: Array, missing: Array) -> Array:
    if not missing.any():
        return values
    if values.dtype.kind in "fcmM":
        return np.where(missing, np.array("NaT" if values.dtype.kind in "mM" else "nan", values.dtype), values)
    return np.ma.array(values, mask=missing)


def _as_numpy_time(value: Any) -> Any:
    if hasattr(value, "to_numpy"):  # A cast would drop the nanoseconds of pandas' own classes.
        return value.to_numpy()
    if getattr(value, "tzinfo", None) is not None:
        value = value.astimezone(datetime.timezone.utc).replace(tzinfo=None)
    return np.timedelta64(value) if isinstance(value, (datetime.timedelta, np.timedelta64)) else np.datetime64(value)


def _from_objects(function: str, argument: str, objects: Array, are_keys: bool) -> Column:
    """Gives Python objects the dtype of their values. Text stays as it is, even if it spells a number."""
    missing = np.fromiter(map(is_missing, objects.flat), bool, objects.size).reshape(objects.shape)
    present, zone = objects[~missing].tolist(), None
    kinds = set(map(type, present))

    def are_all(*bases: type) -> bool:
        return all(issubclass(kind, bases) for kind in kinds)

    if not present:
        return Column(np.full(objects.shape, np.nan))
    if are_all(datetime.date, np.datetime64) or are_all(datetime.timedelta, np.timedelta64):
        zones = [getattr(each, "tzinfo", None) for each in present]
        if 0 < zones.count(None) < len(zones):
            raise ValueError(f"{function}: {argument} mixes times with a zone and times without one. Give all a zone")
        values, zone = np.array([_as_numpy_time(each) for each in present]), zones[0]
    elif are_all(numbers.Complex, np.bool_, decimal.Decimal) and np.timedelta64 not in kinds:
        values = np.array(present)
        if values.dtype == object and not are_keys:  # These are Decimals or huge integers. Keys must stay exact.
            values = values.astype(float)
    else:
        return Column(_masked(objects, missing))
    whole = np.zeros(objects.shape, values.dtype)
    whole[~missing] = values
    return Column(_masked(whole, missing), zone)


def _from_pandas(column: Any) -> Column:
    """Reads a Series, an Index or one of pandas' own arrays."""
    pd, dtype = imported("pandas"), column.dtype
    if isinstance(dtype, np.dtype):
        return Column(np.asarray(column))
    array = pd.array(column, copy=False)
    if isinstance(dtype, pd.CategoricalDtype):
        categories = _from_pandas(array.categories.insert(0, None) if array.categories.empty else array.categories)
        return categories.but(values=_masked(categories.values[array.codes], array.codes < 0))
    if isinstance(dtype, pd.PeriodDtype):
        return Column(np.asarray(array.to_timestamp()))
    if dtype.kind == "M":
        index = pd.DatetimeIndex(array)
        return Column(index.tz_convert(None).values if index.tz else index.values, index.tz)
    if dtype.kind == "m":
        return Column(pd.TimedeltaIndex(array).values)
    if dtype.kind in "biuf" and hasattr(dtype, "numpy_dtype"):  # These are nullable, or Arrow's.
        return Column(_masked(array.to_numpy(dtype.numpy_dtype, na_value=dtype.numpy_dtype.type(0)), array.isna()))
    return Column(np.asarray(array))


def _from_narwhals(series: Any) -> Column:
    nw, dtype = imported("narwhals"), series.dtype
    if dtype.is_float():
        return Column(series.to_numpy())
    is_huge = dtype in (nw.Int128, nw.UInt128) or (dtype.is_decimal() and not dtype.scale)  # They may well be ids.
    if is_huge or dtype.is_nested() or dtype == nw.Categorical:
        return Column(np.fromiter(series.to_list(), object, len(series)))
    if dtype.is_decimal():
        return Column(series.cast(nw.Float64).to_numpy())
    if (dtype.is_integer() or dtype.is_boolean()) and series.null_count():
        filled = series.fill_null(False if dtype.is_boolean() else 0)
        return Column(_masked(filled.to_numpy(), series.is_null().to_numpy()))
    return Column(series.to_numpy(), getattr(dtype, "time_zone", None))


def _may_hide_missing_values(items: Sequence[Any]) -> bool:
    """Returns whether a list holds a masked array or a Series, which `numpy.asarray` would misread.

    Rows of numbers inside it are not searched, because NumPy itself reads a masked number as NaN.
    """
    while True:
        kinds: set[Any] = set(map(type, items))
        if any(issubclass(each, np.ma.MaskedArray) or library_of_class(each) for each in kinds):
            return True
        if not (kinds and kinds <= {list, tuple} and items[0] and hasattr(items[0][0], "__len__")):
            return False
        items = list(itertools.chain.from_iterable(items))


def _from_list(function: str, argument: str, items: Sequence[Any]) -> Column:
    if not _may_hide_missing_values(items):
        array = np.asarray(items)
        return Column(np.array(items, object) if array.dtype.kind in "SU" else array)  # NaN would become "nan".
    if not all(np.ndim(each) for each in items):  # These are single values, such as pandas' NA.
        return Column(np.fromiter((None if each is np.ma.masked else each for each in items), object, len(items)))
    rows = [read(function, f"{argument}[{index}]", each) for index, each in enumerate(items)]
    return stacked(function, argument, rows)


def unconverted(function: str, argument: str, value: Any) -> Column:
    """Works like `read`, but leaves Python objects as they are."""
    if isinstance(value, Column):
        return value
    if type(value) is np.ndarray:
        return Column(value)
    if isinstance(value, np.ma.MaskedArray):
        return Column(_masked(value.data, np.ma.getmaskarray(value)))
    if isinstance(value, (list, tuple)):
        return _from_list(function, argument, value)
    if tables.is_frame(value):
        together = stacked(function, argument, columns_of(function, argument, value))
        return together.but(values=together.values.T)
    if not tables.is_column(value):
        return Column(np.asarray(value))
    column = _from_pandas(value) if library_of(value) == PANDAS else _from_narwhals(tables.in_narwhals(value))
    return column.but(name=tables.name_of(value))


def read(function: str, argument: str, value: Any, are_keys: bool = False) -> Column:
    column = unconverted(function, argument, value)
    if column.values.dtype != object:
        return column
    objects = np.array(np.ma.getdata(column.values))
    objects[np.ma.getmaskarray(column.values)] = None
    converted = _from_objects(function, column.called(argument), objects, are_keys)
    return converted.but(name=column.name)


def columns_of(function: str, argument: str, frame: Any) -> list[Column]:
    return [read(function, argument, each) for each in tables.columns_of(frame)]


def _kind(column: Column) -> str:
    """Returns what a message calls these values. Only columns of one kind can share an array."""
    kind = column.values.dtype.kind
    if kind == "M":
        return "datetimes without a zone" if column.zone is None else "datetimes with a zone"
    if kind == "O" and all(isinstance(each, numbers.Number) for each in np.ma.compressed(column.values)):
        return "numbers"
    return "durations" if kind == "m" else "numbers" if kind in "biufc" else "text"


def require_one_kind(function: str, named: Sequence[tuple[str, Column]]) -> None:
    for argument, column in named[1:]:
        if _kind(column) != _kind(named[0][1]):
            first = f"{named[0][1].called(named[0][0])} holds {_kind(named[0][1])}"
            second = f"{column.called(argument)} holds {_kind(column)}"
            raise TypeError(f"{function}: {first}, and {second}. Convert one of them to match the other")


def stacked(function: str, argument: str, columns: Sequence[Column]) -> Column:
    """Joins columns of one kind along a new first dimension."""
    if not columns:
        return Column(np.empty((0, 0)))
    require_one_kind(function, [(argument, each) for each in columns])
    arrays = [each.values for each in columns]
    values = np.stack([np.ma.getdata(each) for each in arrays])
    if any(np.ma.is_masked(each) for each in arrays):
        values = _masked(values, np.stack([np.ma.getmaskarray(each) for each in arrays]))
    return Column(values, columns[0].zone)


def _require_numbers(function: str, argument: str, column: Column) -> None:
    values, name = column.values, column.called(argument)
    if values.dtype.kind in "biufc":
        return
    allowed, remedy = "an array of bools, integers, or floats", "Leave it out, or convert it to numbers"
    if values.dtype.kind in "mM":
        remedy = (
            "Only lags, fills, min, max, first and last take datetimes and durations. For the others, "
            + "subtract a starting time and " * (values.dtype.kind == "M")
            + "divide by a unit, such as numpy.timedelta64(1, 's')"
        )
        raise checks.wrong_type(function, name, allowed, values.dtype, remedy)
    others = (each for each in np.ma.compressed(values) if not isinstance(each, numbers.Number))
    culprit = next(others, values.dtype)
    culprit = culprit.item() if isinstance(culprit, np.str_) else culprit
    raise checks.wrong_type(function, name, allowed + ", and no text" * isinstance(culprit, str), culprit, remedy)


def _as_floats(function: str, argument: str, column: Column, must_be_exact: bool) -> Array:
    values = np.ma.filled(column.values, 0)
    is_wide = values.dtype.kind in "iu" and values.itemsize == 8 and values.size
    if must_be_exact and is_wide and max(-int(values.min()), int(values.max())) > _EXACT_IN_A_FLOAT:
        raise ValueError(
            f"{function}: {column.called(argument)} holds integers beyond 2**53, which missing values or columns of"
            " another dtype would turn into rounded floats. Subtract a common offset first, or pass it alone and"
            " with none missing"
        )
    return _masked(values.astype(float), np.ma.getmaskarray(column.values))


def stacked_numbers(function: str, argument: str, columns: Sequence[Column], must_be_exact: bool) -> Array:
    """Joins columns of numbers into an array of [row, column], with NaN where one is missing."""
    for each in columns:
        _require_numbers(function, argument, each)
    dtype = np.result_type(*{each.values.dtype for each in columns})
    if dtype.kind in "biu" and any(np.ma.is_masked(each.values) for each in columns):
        dtype = np.dtype(float)
    arrays = [
        _as_floats(function, argument, each, must_be_exact)
        if each.values.dtype.kind in "biu" and dtype.kind not in "biu"
        else each.values
        for each in columns
    ]
    return np.stack(arrays, dtype=dtype).T


def as_numbers(function: str, argument: str, value: Any, must_be_exact: bool = False) -> Array:
    """Returns an array of numbers, with NaN where one is missing. With `must_be_exact`, no integer may be rounded."""
    if tables.is_frame(value):
        array = tables.as_one_array(value)
        if array is None:
            return stacked_numbers(function, argument, columns_of(function, argument, value), must_be_exact)
        return array
    column = read(function, argument, value)
    _require_numbers(function, argument, column)
    return _as_floats(function, argument, column, must_be_exact) if np.ma.is_masked(column.values) else column.values

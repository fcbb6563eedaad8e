"""Takes Series and frames apart, and builds them again.

pandas is used directly, since it alone has an index, and allows any column labels. narwhals serves polars and Arrow.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trollfn._interop.libraries import ARROW, NARWHALS, PANDAS, POLARS, imported, library_of

_BY_NARWHALS = POLARS, ARROW, NARWHALS
_NDIMS: dict[type, int] = {}  # narwhals takes a tenth of a millisecond to tell, so each class is looked at once.


def _chunked(value: Any) -> Any:
    """narwhals takes only the chunked forms of Arrow's array and record batch."""
    if library_of(value) != ARROW:
        return value
    pa = imported("pyarrow")
    if isinstance(value, pa.RecordBatch):
        return pa.Table.from_batches([value])
    return pa.chunked_array([value]) if isinstance(value, pa.Array) else value


def _ndim_of_table(value: object) -> int:
    """Returns 2 for a frame, 1 for a Series, and 0 for anything else."""
    kind, library = type(value), library_of(value)
    if library == PANDAS:
        pd = imported("pandas")
        return 2 if isinstance(value, pd.DataFrame) else int(isinstance(value, pd.Series))
    if library in _BY_NARWHALS and kind not in _NDIMS:
        tests, value = imported("narwhals").dependencies, _chunked(value)
        _NDIMS[kind] = 2 if tests.is_into_dataframe(value) else int(tests.is_into_series(value))
    return _NDIMS.get(kind, 0)


def is_frame(value: object) -> bool:
    return _ndim_of_table(value) == 2


def is_series(value: object) -> bool:
    return _ndim_of_table(value) == 1


def is_column(value: object) -> bool:
    """Returns whether it is a Series, or another of pandas' one-dimensional holders, such as an Index."""
    if library_of(value) != PANDAS:
        return is_series(value)
    pd = imported("pandas")
    return isinstance(value, (pd.Series, pd.Index, pd.api.extensions.ExtensionArray))


def in_narwhals(table: Any) -> Any:
    return imported("narwhals").from_native(_chunked(table), eager_only=True, allow_series=True)


def name_of(column: Any) -> Any:
    name = getattr(column, "name", None)
    return None if isinstance(name, str) and not name else name  # In polars, a Series with no name has an empty one.


def labels_of(table: Any) -> list[Any]:
    """Returns the labels along each dimension. Only pandas has any for rows."""
    if library_of(table) == PANDAS:
        return list(table.axes)
    return [None, in_narwhals(table).columns] if is_frame(table) else [None]


def are_equal(labels: Any, others: Any) -> bool:
    if labels is None or others is None:
        return False
    return bool(labels.equals(others)) if library_of(labels) == library_of(others) == PANDAS else [*labels] == [*others]


def columns_of(frame: Any) -> list[Any]:
    if library_of(frame) == PANDAS:
        return [column for _, column in frame.items()]
    return list(in_narwhals(frame).iter_columns())  # An Arrow column has a name only while it is in narwhals.


def rows_of(column: Any, positions: NDArray[Any]) -> Any:
    return column.take(positions) if library_of(column) == PANDAS else in_narwhals(column)[positions].to_native()


def as_one_array(frame: Any) -> NDArray[Any] | None:
    """Returns the frame's values if its columns all have one NumPy dtype of numbers. That is often a view."""
    if library_of(frame) == PANDAS:
        dtypes = set(frame.dtypes)
        is_uniform = len(dtypes) <= 1 and all(isinstance(each, np.dtype) and each.kind in "biufc" for each in dtypes)
        return frame.to_numpy(*dtypes or [float]) if is_uniform else None
    table = in_narwhals(frame)
    dtypes = set(table.schema.dtypes())
    if not dtypes:
        return np.empty(table.shape)
    return table.to_numpy() if len(dtypes) == 1 and dtypes.pop().is_float() else None


def _pandas_values(values: NDArray[Any], zone: Any, source: Any) -> Any:
    """Gives datetimes the zone and the dtype of the column that they came from."""
    if values.dtype.kind != "M":
        return values
    pd = imported("pandas")
    if source.dtype == object and values.dtype == "M8[D]":
        return values.astype(object)
    times = pd.DatetimeIndex(values)
    times = times if zone is None else times.tz_localize("UTC").tz_convert(zone)
    return (times.astype(source.dtype) if isinstance(source.dtype, (pd.ArrowDtype, pd.PeriodDtype)) else times).array


def _narwhals_series(values: NDArray[Any], zone: Any, source: Any) -> Any:
    if values.dtype == "m8[D]":  # Neither polars nor Arrow counts durations in days.
        values = values.astype("m8[us]")
    like = in_narwhals(source)
    series = imported("narwhals").new_series(like.name, values, backend=like.implementation)
    if values.dtype.kind == "M" and zone is not None:
        return series.dt.replace_time_zone("UTC").dt.convert_time_zone(zone)
    return series.fill_nan(None) if values.dtype.kind == "f" else series


def series_like(source: Any, values: NDArray[Any], index: Any, zone: Any = None) -> Any:
    """Returns a Series of the same library and name as `source`. Outside pandas, NaN becomes null."""
    if library_of(source) == PANDAS:
        return imported("pandas").Series(_pandas_values(values, zone, source), index, name=source.name, copy=False)
    if library_of(source) == POLARS and values.dtype.kind == "f":  # This marks the nulls without a copy.
        return imported("polars").Series(source.name, values, nan_to_null=True)
    return _narwhals_series(values, zone, source).to_native()


def frame_like(source: Any, values: NDArray[Any], index: Any, columns: Any) -> Any:
    """Returns a frame of numbers, of the same library as `source`. Outside pandas, NaN becomes null."""
    if library_of(source) == PANDAS:
        return imported("pandas").DataFrame(values, index, columns, copy=False)
    nw = imported("narwhals")
    frame = nw.from_numpy(values, columns, backend=in_narwhals(source).implementation)
    return (frame.with_columns(nw.all().fill_nan(None)) if values.dtype.kind == "f" else frame).to_native()


def frame_of_columns(source: Any, columns: Sequence[tuple[NDArray[Any], Any]], index: Any) -> Any:
    """Returns a frame like `source`, from the values and the zone of each of its columns."""
    pairs = list(zip(columns, columns_of(source), strict=True))
    if library_of(source) == PANDAS:
        arrays = {place: _pandas_values(*column, like) for place, (column, like) in enumerate(pairs)}
        return imported("pandas").DataFrame(arrays, index, copy=False).set_axis(source.columns, axis=1)
    series = [_narwhals_series(*column, like) for column, like in pairs]
    return imported("narwhals").from_dict({each.name: each for each in series}).to_native()

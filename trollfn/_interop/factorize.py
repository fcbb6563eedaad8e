"""Numbers the keys in one column or array, so that equal keys, and all missing ones, get equal codes.

Codes run from -1 up to at most the number of keys, so they can be sorted by counting. This is most of the time that a
call with string ids takes, and so each kind of column goes to the library that is quickest for it.
"""

import collections
import itertools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch

from trollfn._interop import columns, tables
from trollfn._interop.columns import Array
from trollfn._interop.libraries import ARROW, PANDAS, POLARS, imported, library_of

MISSING = -1
_SAMPLE = 1024  # So many rows show how a column is ordered, and how large its integers are.
_WORTH_A_THREAD = 2**16  # strings


def by_dict(keys: Array) -> Array:
    """Numbers the keys of a plain array, which must not need pandas."""
    numbers: dict[Any, int] = collections.defaultdict(itertools.count().__next__)
    codes = np.fromiter(map(numbers.__getitem__, keys.ravel().tolist()), np.int64, keys.size)
    missing = np.fromiter(map(columns.is_missing, numbers), bool, len(numbers))
    return (np.where(missing[codes], MISSING, codes) if missing.any() else codes).reshape(keys.shape)


def by_pandas(keys: Any) -> Array:
    codes: Array = imported("pandas").factorize(keys)[0]
    return codes


def _by_address(objects: Array) -> Array:
    """A parsed column mostly holds a few Python strings many times over, and their addresses hash far quicker."""
    addresses = np.frombuffer(objects.tobytes(), np.intp)
    sample = addresses[: len(addresses) // 16]
    if 2 * len(imported("pandas").unique(sample)) >= len(sample):
        return by_pandas(objects)
    codes = by_pandas(addresses)
    rows = np.empty(codes.max() + 1, np.intp)
    rows[codes] = np.arange(len(codes))
    numbered: Array = by_pandas(objects[rows])[codes]
    return numbered


def _by_arrow(text: Any) -> Array:
    """Numbers the strings of polars or of a pandas array, which both lie in Arrow's format already."""
    pa = imported("pyarrow")
    strings = text.__arrow_array__() if library_of(text) == PANDAS else pa.chunked_array(text)
    if not len(strings):
        return np.empty(0, np.int32)
    size = max(_WORTH_A_THREAD, -(-len(strings) // torch.get_num_threads()))
    first, *others = [strings[start : start + size] for start in range(0, len(strings), size)]
    with ThreadPoolExecutor() as pool:  # Arrow hashes on one thread, and releases the GIL meanwhile.
        started = [pool.submit(each.dictionary_encode) for each in others]
        parts = [first.dictionary_encode(), *[each.result() for each in started]]
    indices = pa.chunked_array([chunk for part in parts for chunk in part.chunks]).combine_chunks().indices
    codes: Array = (indices.fill_null(MISSING) if indices.null_count else indices).to_numpy()
    return codes


def _changes(text: Any) -> Array:
    """Returns the positions whose string differs from the one before."""
    if library_of(text) == POLARS:
        return 1 + np.flatnonzero(text[1:].ne_missing(text[:-1]).to_numpy())
    return 1 + np.flatnonzero(imported("pandas").array(text[1:] != text[:-1]).to_numpy(bool, na_value=True))


def _of_text(text: Any) -> Array:
    """If the first rows come in runs, only the head of each run is hashed. Comparing strings is far quicker."""
    if len(text) < _SAMPLE or 8 * len(_changes(text[:_SAMPLE])) > _SAMPLE:
        return _by_arrow(text)
    starts = np.append(0, _changes(text))
    codes = _by_arrow(text[starts]).astype(np.min_scalar_type(-len(starts) - 1))
    return np.repeat(codes, np.diff(starts, append=len(text)))


def _of_pandas_objects(column: Any) -> Array:
    """Numbers a column that NumPy has no dtype for."""
    pd, dtype = imported("pandas"), column.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return pd.array(column, copy=False).codes  # type: ignore[no-any-return]
    if isinstance(dtype, np.dtype) or getattr(dtype, "storage", None) == "python":
        return _by_address(np.asarray(column))
    return _of_text(pd.array(column, copy=False)) if dtype.type is str else by_pandas(column)


def are_small(ids: Array, count: int) -> bool:
    return not ids.size or bool(ids.min() >= MISSING and ids.max() <= count)


def _of_array(keys: Array, number: Callable[[Array], Array], may_be_large: bool) -> Array:
    if keys.dtype.kind in "biu" and not np.ma.is_masked(keys):
        if may_be_large and are_small(keys.flat[:: keys.size // _SAMPLE + 1], keys.size):
            return keys.view(f"i{keys.itemsize}")
        if are_small(keys, keys.size):
            return keys.astype(np.int64, copy=False)
    return number(keys)


def _of_values(keys: Array) -> Array:
    """Numbers the values of a table's column."""
    codes = by_pandas(keys.view(np.int64) if keys.dtype.kind in "mM" else np.ma.getdata(keys))
    return np.where(np.ma.getmaskarray(keys), MISSING, codes) if np.ma.is_masked(keys) else codes


def _codes(function: str, argument: str, keys: Any, may_be_large: bool) -> Array:
    if not tables.is_column(keys):
        return _of_array(columns.unconverted(function, argument, keys).values, by_dict, may_be_large)
    if library_of(keys) == PANDAS:
        if keys.dtype.kind in "OU":
            return _of_pandas_objects(keys)
    elif library_of(keys) == POLARS:
        pl = imported("polars")
        if keys.dtype == pl.String:
            return _of_text(keys)
        keys = keys.to_physical() if isinstance(keys.dtype, (pl.Categorical, pl.Enum)) else keys
    elif library_of(keys) == ARROW and (series := tables.in_narwhals(keys)).dtype == imported("narwhals").String:
        return _of_text(imported("pandas").arrays.ArrowExtensionArray(series.to_native()))
    return _of_array(columns.unconverted(function, argument, keys).values, _of_values, may_be_large)


def codes_of(function: str, argument: str, keys: Any, may_be_large: bool = False) -> Array:
    """Returns signed integers. With `may_be_large`, integers that look small are their own codes, unchecked."""
    try:
        return _codes(function, argument, keys, may_be_large)
    except TypeError as error:
        if "unhashable" not in str(error):
            raise
        raise TypeError(f"{function}: {argument} must hold keys such as strings or dates, got an {error}") from None

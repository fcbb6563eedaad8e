"""Makes the functions of `trollfn.numpy` from the table of functions. The kind of a call's arguments picks its way."""

import datetime
from collections.abc import Callable
from typing import Any

import numpy as np

import trollfn
from trollfn._frontend import call as table
from trollfn._frontend import checks
from trollfn._interop import arguments, arrays, data_arrays, frames, tables
from trollfn._interop.arguments import Arguments
from trollfn._interop.libraries import PANDAS, POLARS, library_of
from trollfn._interop.signatures import docstring_of, signature_of
from trollfn._stats.regression.wide_fits import MOST_REGRESSORS

Function = Callable[..., Any]

_REMEDIES: dict[str | None, str] = {
    PANDAS: "In place of a groupby, pass its column, and its keys as groups",
    POLARS: "Collect a LazyFrame first, and in an expression, use map_batches",
}
_GLANCE = MOST_REGRESSORS  # A longer list is one series, and its first items show what it holds.
_PLAIN = frozenset([np.ndarray, int, float, bool, str, type(None), np.timedelta64, datetime.timedelta])


def _is_plain(value: Any) -> bool:
    return type(value) in _PLAIN or (type(value) in (list, tuple) and _PLAIN.issuperset(map(type, value[:_GLANCE])))


def _evaluated(row: table.Function, given: Arguments) -> Any:
    if "dim" in given:
        raise TypeError(f"{row.name}: on arrays the argument is axis, not dim")
    if all(map(_is_plain, given.values())):
        return arrays.evaluate(row, given)
    values = []
    for role, name, value in arguments.leaves_of(row, given):
        library = library_of(value)
        must_be_a_table = library == POLARS or (library == PANDAS and role == arguments.SERIES)
        if must_be_a_table and not (tables.is_column(value) or tables.is_frame(value)):
            raise checks.wrong_type(row.name, name, "a Series or a DataFrame", type(value), _REMEDIES[library])
        values += [value, *(value[:1] if arguments.is_list(value) else ())]
    if any(map(data_arrays.is_labelled, values)):
        return data_arrays.evaluate(row, given)
    return (frames if any(map(library_of, values)) else arrays).evaluate(row, given)


def _by_name(row: table.Function, names: tuple[str, ...], values: tuple[Any, ...], keywords: Arguments) -> Arguments:
    if len(values) > len(names) or not keywords.keys().isdisjoint(names[: len(values)]):
        raise TypeError(f"{row.name} takes {', '.join(names)}, each once, and the rest by keyword")
    return dict(zip(names, values, strict=False)) | keywords


def _on_arrays(row: table.Function) -> Function:
    parameters = row.signature.parameters.values()
    positional = tuple([each.name for each in parameters if each.kind is not each.KEYWORD_ONLY])

    def call(*values: Any, **keywords: Any) -> Any:
        return _evaluated(row, _by_name(row, positional, values, keywords))

    call.__name__ = call.__qualname__ = row.name
    call.__module__, call.__doc__ = "trollfn.numpy", docstring_of(getattr(trollfn, row.name))
    call.__signature__ = signature_of(row)  # type: ignore[attr-defined]
    return call


FUNCTIONS = {name: _on_arrays(row) for name, row in sorted(table.FUNCTIONS.items()) if row.family != table.PRIMITIVE}

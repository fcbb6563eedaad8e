"""Makes the functions of `trollfn.numpy` from the table of functions. The kind of a call's arguments picks its way."""

import datetime
from collections.abc import Callable
from typing import Any

import numpy as np

import trollfn
from trollfn._frontend import call as table
from trollfn._frontend import checks
from trollfn._frontend.entry import intercepted_by
from trollfn._interop import arguments, arrays, data_arrays, frames, tables
from trollfn._interop.arguments import Arguments
from trollfn._interop.libraries import PANDAS, POLARS, library_of
from trollfn._interop.signatures import docstring_of, signature_of
from trollfn._interop.tensors import arrays_in, tensors_in
from trollfn._stats.regression.wide_fits import MOST_REGRESSORS
from trollfn._streaming.stream import with_chunks
from trollfn._streaming.ticks import State

Function = Callable[..., Any]

_REMEDIES: dict[str | None, str] = {
    PANDAS: "In place of a groupby, pass its column, and its keys as groups",
    POLARS: "Collect a LazyFrame first, and in an expression, use map_batches",
}
_PART = "part "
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


class _OwnFunction:
    """Streams one of trollfn's own functions, so that its state is the same as the tensor function's.

    Datetimes as values take more than one call of that function. The keys of each further call get a prefix.
    """

    def __init__(self, state: State | None, capacity: int | None, strict: bool) -> None:
        self._stored, self._capacity, self._strict = state, capacity, strict
        self.kept: State = {}

    def _stored_under(self, prefix: str) -> Any:
        if not isinstance(self._stored, dict):  # The tensor function says what is wrong with it.
            return self._stored
        if not prefix:
            return {key: entry for key, entry in self._stored.items() if not f"{key}".startswith(_PART)}
        return {key.removeprefix(prefix): entry for key, entry in self._stored.items() if key.startswith(prefix)}

    def run(self, function: table.Function, values: tuple[Any, ...], keywords: Arguments) -> Any:
        prefix, fn = f"{_PART}{len(self.kept)}, " if self.kept else "", getattr(trollfn, function.name)
        stored = self._stored_under(prefix)
        result, state = trollfn.stream(fn, state=stored, capacity=self._capacity, strict=self._strict, **keywords)
        self.kept |= {prefix + key: entry for key, entry in state.items()}
        return result


def stream(
    fn: Function, /, *chunks: Any, state: Any = None, capacity: int | None = None, strict: bool = True, **kwargs: Any
) -> Any:
    """`trollfn.stream`, for a function of arrays that is made of `trollfn.numpy` calls. The state holds arrays.

    Args:
        fn: A function of `trollfn.numpy` calls that never look ahead, and of operations that treat each position
            alone. It must make the same calls for every piece.
        chunks: Its arguments, which are the next piece of each series.
        state: What the piece before returned, or None at the start.
        capacity: The most values that a window of `times` may hold.
        strict: As in `trollfn.stream`.
        kwargs: More arguments for `fn`.

    Returns:
        The result of `fn` for this piece, and the state to pass with the next.

    Examples:
        >>> _, state = tn.stream(tn.expanding_sum, np.array([1.0, 2.0]))
        >>> tn.stream(tn.expanding_sum, np.array([4.0]), state=state)[0]
        array([7.])
    """
    state, name = tensors_in("stream", "state", state), getattr(fn, "__name__", "")
    if FUNCTIONS.get(name) is fn:
        chunks, kwargs = (), with_chunks(table.FUNCTIONS[name], chunks, kwargs)
        if table.FUNCTIONS[name].family != table.CROSS:
            own = _OwnFunction(state, capacity, strict)
            return intercepted_by(own, lambda: fn(**kwargs)), arrays_in(own.kept)
    return arrays.in_terms_of_arrays(
        lambda: trollfn.stream(fn, *chunks, state=state, capacity=capacity, strict=strict, **kwargs)
    )

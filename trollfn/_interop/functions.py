"""Wraps each function of tensors as a function of NumPy arrays. An argument's name decides how it is converted."""

import inspect
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

import trollfn
from trollfn._frontend import call as table
from trollfn._frontend import checks, integers
from trollfn._frontend.entry import is_streaming
from trollfn._interop.datetimes import in_one_unit
from trollfn._interop.signatures import signature_of
from trollfn._interop.tensors import arrays_in, as_array, as_dtype, as_floats, as_tensor, tensors_in
from trollfn._streaming.stream import with_chunks

Function = Callable[..., Any]
Arguments = dict[str, Any]


def _number_or_tensor(function: str, argument: str, value: Any) -> Any:
    if isinstance(value, (int, float, str)):
        return value
    array = as_array(value)
    if array.dtype.kind not in "biuf" and not array.ndim:
        return value  # The wrapped function will report what is wrong with it.
    return as_tensor(function, argument, array) if array.ndim else array.item()


def _window(function: str, argument: str, value: Any) -> Any:
    """Converts `window`. A list means several windows, and an array gives one window for each position."""
    return value if isinstance(value, (list, tuple, range)) else _number_or_tensor(function, argument, value)


def _on_windows(function: str, argument: str, fn: Any) -> Function:
    checks.function_argument(function, argument, fn)
    return lambda *batches: tensors_in(function, "fn's result", fn(*arrays_in(batches)))


_CONVERSIONS: dict[str, Callable[[str, str, Any], Any]] = {
    **dict.fromkeys(("y", "sample_weights"), as_floats),
    **dict.fromkeys(("weights", "times", "at", "segments", "groups", "at_groups"), as_tensor),
    **dict.fromkeys(("alpha", "com", "span", "halflife", "initial"), _number_or_tensor),
    **dict.fromkeys(("dtype", "acc_dtype"), as_dtype),
    "window": _window,
    "fn": _on_windows,
}


def _as_tensors(row: table.Function, x: Any) -> Any:
    """Converts the argument `x`, which for a regression is a list of arrays."""
    name = row.name
    if row.x_is != table.REGRESSORS:
        return as_tensor(name, "x", x)
    if not isinstance(x, (list, tuple)):
        raise checks.wrong_type(name, "x", "a list or tuple of arrays, such as [x] or list(x)", x)
    return [as_tensor(name, f"x[{index}]", each) for index, each in enumerate(x)]


def _series(row: table.Function, x: Any, dtype: torch.dtype | None) -> Arguments:
    name = row.name
    if isinstance(x, tuple) and row.x_is == table.ONE_OR_SEVERAL:
        return {"x": [as_floats(name, f"x[{index}]", each) for index, each in enumerate(x)]}
    if "dtype" not in row.parameters or (row.statistic == "sum" and dtype is None):
        return {"x": as_floats(name, "x", x)}
    tensor = as_tensor(name, "x", x)  # These functions are exact on integers, and round only their result.
    return {"x": tensor, "dtype": dtype if tensor.is_floating_point() else dtype or torch.float64}


def _with_exact_integers(row: table.Function, given: Arguments) -> Arguments:
    """Converts the series of a function that compares or subtracts. 64-bit integers are kept, and give float64."""
    series = {each: given[each] for each in ("x", "y") if given.get(each) is not None}
    series = {each: as_tensor(row.name, each, x) if each == "y" else _as_tensors(row, x) for each, x in series.items()}
    if all(each.is_floating_point() for each in pytree.tree_leaves(series)):
        return series
    return pytree.tree_map(lambda each: each if integers.is_64_bit(each) else each.double(), series)  # type: ignore[no-any-return]


def _numbered_groups(given: Arguments) -> Arguments:
    """Replaces group names, such as ticker symbols, with integer ids."""
    named = {name: as_array(given[name]) for name in ("groups", "at_groups") if given.get(name) is not None}
    if not any(each.dtype.kind in "OSTU" for each in named.values()):
        return {}
    ids: dict[object, int] = {}
    return {
        name: np.array([ids.setdefault(each, len(ids)) for each in names.ravel().tolist()], int).reshape(names.shape)
        for name, names in named.items()
    }


def _for_tensors(row: table.Function, given: Arguments, is_streamed: bool) -> Arguments:
    name = row.name
    if "dim" in given:
        raise TypeError(f"{name}: on arrays the argument is axis, not dim")
    if isinstance(given.get("window"), (list, tuple, range)):  # With datetimes, each entry is about to be converted.
        checks.listed(name, "window", given["window"])
    converted = given | in_one_unit(name, given, is_streamed) | _numbered_groups(given)
    exact = _with_exact_integers(row, given) if row.use or "stats" in row.parameters else {}
    for argument in [each for each in converted if each in _CONVERSIONS and converted[each] is not None]:
        if argument not in exact:
            converted[argument] = _CONVERSIONS[argument](name, argument, converted[argument])
    converted |= exact
    if given.get("x") is not None and "x" not in exact:
        converted |= _series(row, given["x"], converted.get("dtype"))
    return {"dim" if argument == "axis" else argument: value for argument, value in converted.items()}


def _by_name(row: table.Function, names: tuple[str, ...], arguments: tuple[Any, ...], keywords: Arguments) -> Arguments:
    if len(arguments) > len(names) or not keywords.keys().isdisjoint(names[: len(arguments)]):
        raise TypeError(f"{row.name} takes {', '.join(names)}, each once, and the rest by keyword")
    return dict(zip(names, arguments, strict=False)) | keywords


def _result_of(work: Callable[[], Any]) -> Any:
    try:
        return arrays_in(work())
    except (TypeError, ValueError) as error:
        error.args = tuple(re.sub(r"\bdim\b", "axis", each) if isinstance(each, str) else each for each in error.args)
        raise


def _on_arrays(row: table.Function) -> Function:
    function, parameters = getattr(trollfn, row.name), row.signature.parameters.values()
    positional = tuple([each.name for each in parameters if each.kind is not each.KEYWORD_ONLY])

    def call(*arguments: Any, **keywords: Any) -> Any:
        given = _for_tensors(row, _by_name(row, positional, arguments, keywords), is_streaming())
        return _result_of(lambda: function(**given))

    call.__name__ = call.__qualname__ = row.name
    call.__module__, call.__doc__ = "trollfn.numpy", (inspect.getdoc(function) or "").replace("tensor", "array")
    call.__signature__ = signature_of(function)  # type: ignore[attr-defined]
    return call


FUNCTIONS = {name: _on_arrays(row) for name, row in sorted(table.FUNCTIONS.items()) if row.series_names}


def stream(fn: Function, /, *chunks: Any, state: Any = None, capacity: int | None = None, **kwargs: Any) -> Any:
    """`trollfn.stream`, for a function of arrays that is made of `trollfn.numpy` calls. The state holds arrays."""
    state, name = tensors_in("stream", "state", state), getattr(fn, "__name__", "")
    if FUNCTIONS.get(name) is fn:  # The state is then the same as the tensor function's.
        row, fn = table.FUNCTIONS[name], getattr(trollfn, name)
        chunks, kwargs = (), _for_tensors(row, with_chunks(row, chunks, kwargs), True)
    return _result_of(lambda: trollfn.stream(fn, *chunks, state=state, capacity=capacity, **kwargs))

"""A function of tensors as one of arrays. An argument's name says how it is converted."""

import inspect
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

import trollfn
from trollfn._frontend import checks, integers
from trollfn._frontend.entry import ENTRIES, Entry, is_streaming
from trollfn._frontend.series import name_of, use_of
from trollfn._interop.datetimes import in_one_unit
from trollfn._interop.signatures import signature_of
from trollfn._interop.tensors import arrays_in, as_array, as_dtype, as_floats, as_tensor, tensors_in
from trollfn._streaming.stream import with_chunks

Function = Callable[..., Any]
Arguments = dict[str, Any]
_PRIMITIVES = ("affine_scan", "associative_scan", "block_prefix_suffix", "rolling_reduce", "windows")


def _number_or_tensor(function: str, argument: str, value: Any) -> Any:
    if isinstance(value, (int, float, str)):
        return value
    array = as_array(value)
    if array.dtype.kind not in "biuf" and not array.ndim:
        return value  # The function says what is wrong with it.
    return as_tensor(function, argument, array) if array.ndim else array.item()


def _window(function: str, argument: str, value: Any) -> Any:
    """A list is several windows, and an array has one for each position."""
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


def _as_tensors(name: str, x: Any) -> Any:
    """The argument `x`, which for a fit is several."""
    if not name.endswith("_ols"):
        return as_tensor(name, "x", x)
    if not isinstance(x, (list, tuple)):
        raise checks.wrong_type(name, "x", "a list or tuple of arrays, such as [x] or list(x)", x)
    return [as_tensor(name, f"x[{index}]", each) for index, each in enumerate(x)]


def _series(entry: Entry, x: Any, dtype: torch.dtype | None) -> Arguments:
    name = entry.name
    if isinstance(x, tuple) and entry.parameters[0] in ("statistic", "fn"):
        return {"x": [as_floats(name, f"x[{index}]", each) for index, each in enumerate(x)]}
    if "dtype" not in entry.parameters or (name in integers.SUMS and dtype is None):
        return {"x": as_floats(name, "x", x)}
    tensor = as_tensor(name, "x", x)  # These functions are exact on integers, and round only their result.
    return {"x": tensor, "dtype": dtype if tensor.is_floating_point() else dtype or torch.float64}


def _with_exact_integers(name: str, given: Arguments) -> Arguments:
    """The series of a function that compares or subtracts. 64-bit integers stay as they are, and give float64."""
    series = {each: given[each] for each in ("x", "y") if given.get(each) is not None}
    series = {each: as_tensor(name, each, x) if each == "y" else _as_tensors(name, x) for each, x in series.items()}
    if all(each.is_floating_point() for each in pytree.tree_leaves(series)):
        return series
    return pytree.tree_map(lambda each: each if integers.is_64_bit(each) else each.double(), series)  # type: ignore[no-any-return]


def _numbered_groups(given: Arguments) -> Arguments:
    """Names, such as ticker symbols, as ids."""
    named = {name: as_array(given[name]) for name in ("groups", "at_groups") if given.get(name) is not None}
    if not any(each.dtype.kind in "OSTU" for each in named.values()):
        return {}
    ids: dict[object, int] = {}
    return {
        name: np.array([ids.setdefault(each, len(ids)) for each in names.ravel().tolist()], int).reshape(names.shape)
        for name, names in named.items()
    }


def _for_tensors(entry: Entry, given: Arguments, is_streamed: bool) -> Arguments:
    name = entry.name
    if "dim" in given:
        raise TypeError(f"{name}: on arrays the argument is axis, not dim")
    if isinstance(given.get("window"), (list, tuple, range)):  # With datetimes, each entry is about to be converted.
        checks.listed(name, "window", given["window"])
    converted = given | in_one_unit(name, given, is_streamed) | _numbered_groups(given)
    exact = _with_exact_integers(name, given) if name == "rolling_stats" or use_of(name_of(name)) else {}
    for argument in [each for each in converted if each in _CONVERSIONS and converted[each] is not None]:
        if argument not in exact:
            converted[argument] = _CONVERSIONS[argument](name, argument, converted[argument])
    converted |= exact
    if given.get("x") is not None and "x" not in exact:
        converted |= _series(entry, given["x"], converted.get("dtype"))
    return {"dim" if argument == "axis" else argument: value for argument, value in converted.items()}


def _by_name(entry: Entry, names: tuple[str, ...], arguments: tuple[Any, ...], keywords: Arguments) -> Arguments:
    if len(arguments) > len(names) or not keywords.keys().isdisjoint(names[: len(arguments)]):
        raise TypeError(f"{entry.name} takes {', '.join(names)}, each once, and the rest by keyword")
    return dict(zip(names, arguments, strict=False)) | keywords


def _result_of(work: Callable[[], Any]) -> Any:
    try:
        return arrays_in(work())
    except (TypeError, ValueError) as error:
        error.args = tuple(re.sub(r"\bdim\b", "axis", each) if isinstance(each, str) else each for each in error.args)
        raise


def _on_arrays(entry: Entry) -> Function:
    function, positional = getattr(trollfn, entry.name), entry.parameters[: entry.positional]

    def call(*arguments: Any, **keywords: Any) -> Any:
        given = _for_tensors(entry, _by_name(entry, positional, arguments, keywords), is_streaming())
        # By position, a repeated call is recognised.
        leading = [given.pop(name) for name in positional[: len(arguments)]]
        return _result_of(lambda: function(*leading, **given))

    call.__name__ = call.__qualname__ = entry.name
    call.__module__, call.__doc__ = "trollfn.numpy", (inspect.getdoc(function) or "").replace("tensor", "array")
    call.__signature__ = signature_of(entry.function)  # type: ignore[attr-defined]
    return call


FUNCTIONS = {name: _on_arrays(entry) for name, entry in sorted(ENTRIES.items()) if name not in _PRIMITIVES}


def stream(fn: Function, /, *chunks: Any, state: Any = None, capacity: int | None = None, **kwargs: Any) -> Any:
    """`trollfn.stream`, for a function of arrays that is made of `trollfn.numpy` calls. The state holds arrays."""
    state, name = tensors_in("stream", "state", state), getattr(fn, "__name__", "")
    if FUNCTIONS.get(name) is fn:  # Its state is then the same as that of the function of tensors.
        entry, fn = ENTRIES[name], getattr(trollfn, name)
        chunks, kwargs = (), _for_tensors(entry, with_chunks(entry, chunks, kwargs), True)
    return _result_of(lambda: trollfn.stream(fn, *chunks, state=state, capacity=capacity, **kwargs))

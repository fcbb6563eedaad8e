"""Evaluates a function of tensors on arrays. An argument's name decides how it is converted."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils import _pytree as pytree

import trollfn
from trollfn._eager.segments import numbers_of
from trollfn._eager.times import TimesOutOfOrder
from trollfn._frontend import call as table
from trollfn._frontend import checks, integers, labels
from trollfn._frontend.entry import is_streaming
from trollfn._frontend.groups import SORTS_TIMES
from trollfn._frontend.window_arguments import is_several
from trollfn._interop import columns, datetimes, keys, tables, time_values
from trollfn._interop.arguments import (
    KEYS,
    Arguments,
    Leaf,
    is_list,
    is_list_of_windows,
    mapped,
)
from trollfn._interop.signatures import reworded
from trollfn._interop.tensors import arrays_in, as_dtype, as_floats, as_tensor, tensors_in


def _number_or_tensor(function: str, argument: str, value: Any) -> Any:
    if isinstance(value, (int, float, complex, str)):
        return value
    column = value if tables.is_frame(value) else columns.read(function, argument, value)
    if isinstance(column, columns.Column) and not column.values.ndim:
        # If it is no number, the wrapped function will report what is wrong with it.
        return column.values.item() if column.values.dtype.kind in "biufc" else value
    return as_tensor(function, argument, column)


def _window(function: str, argument: str, value: Any) -> Any:
    return value if is_list_of_windows(value) else _number_or_tensor(function, argument, value)


def _on_windows(function: str, argument: str, fn: Any) -> Callable[..., Any]:
    checks.function_argument(function, argument, fn)
    return lambda *batches: tensors_in(function, "fn's result", fn(*arrays_in(batches)))


_CONVERSIONS: dict[str, Callable[[str, str, Any], Any]] = {
    **dict.fromkeys(("y", "sample_weights", "b"), as_floats),
    **dict.fromkeys(("weights", "times", "at", *KEYS), as_tensor),
    **dict.fromkeys(("alpha", "com", "span", "halflife", "initial", "a"), _number_or_tensor),
    **dict.fromkeys(("dtype", "acc_dtype"), as_dtype),
    "window": _window,
    "fn": _on_windows,
}


def _series(row: table.Function, x: Any, dtype: torch.dtype | None) -> Arguments:
    name = row.name
    if isinstance(x, tuple) and row.x_is == table.ONE_OR_SEVERAL:
        return {"x": [as_floats(name, f"x[{index}]", each) for index, each in enumerate(x)]}
    if "dtype" not in row.parameters or (row.statistic == "sum" and dtype is None):
        return {"x": as_floats(name, "x", x)}
    # These functions are exact on integers, and round only their result.
    tensor = as_tensor(name, "x", x, row.statistic in integers.LAG_DIFFERENCES)
    return {"x": tensor, "dtype": dtype if tensor.is_floating_point() else dtype or torch.float64}


def _with_exact_integers(row: table.Function, given: Arguments) -> Arguments:
    """Converts the series of a function that compares or subtracts. 64-bit integers are kept, and give float64."""

    def converted(argument: str, value: Any) -> Tensor:
        tensor = as_tensor(row.name, argument, value, must_be_exact=True)
        is_narrow_integer = not (tensor.is_floating_point() or tensor.is_complex() or integers.is_64_bit(tensor))
        return tensor.double() if is_narrow_integer else tensor

    series = {each: given[each] for each in ("x", "y") if given.get(each) is not None}
    if row.x_is != table.REGRESSORS:
        return {argument: converted(argument, value) for argument, value in series.items()}
    if not is_list(given.get("x", [])):
        raise checks.wrong_type(row.name, "x", "a frame, or a list of arrays, such as [x] or list(x)", given["x"])
    return mapped(row, series, lambda leaf: converted(leaf.name, leaf.value))


def _of_a_scan(row: table.Function, given: Arguments) -> Arguments:
    """Converts the pytrees of `scan`, whose integers and bools keep their dtypes."""

    def converted(leaf: Leaf) -> Any:
        return (as_tensor if leaf.name.startswith("xs") else _number_or_tensor)(row.name, leaf.name, leaf.value)

    trees = mapped(row, {name: given[name] for name in ("xs", "init") if name in given}, converted)
    step, xs = given.get("step"), pytree.tree_leaves(trees.get("xs", ()))
    are_narrow = [each is not None and each.itemsize < 4 and not each.is_floating_point() for each in xs]
    if callable(step) and xs and all(are_narrow):
        # Beside bools and narrow integers, floats would be float32. One more leaf makes them float64, as in NumPy.
        trees["xs"] = trees["xs"], torch.zeros((), dtype=torch.float64)
        trees["step"] = lambda carry, values: step(carry, values[0])
    return trees


def _time_axis(row: table.Function, options: Arguments) -> tuple[int, int]:
    """Returns the index of time among the dimensions that a call's tensors broadcast to, and their number."""
    ndim = max(each.ndim for each in pytree.tree_leaves(options) if isinstance(each, Tensor))
    return checks.axis(row.name, options.get("dim", -1), ndim, argument="axis"), ndim


def _for_tensors(row: table.Function, given: Arguments) -> Arguments:
    name, is_streamed = row.name, is_streaming()
    options = given | keys.as_ids(row, given, is_streamed) | datetimes.in_one_unit(name, given, is_streamed)
    exact = _with_exact_integers(row, given) if row.use or "stats" in row.parameters else {}
    for argument in [each for each in options if each in _CONVERSIONS and options[each] is not None]:
        if argument not in exact:
            options[argument] = _CONVERSIONS[argument](name, argument, options[argument])
    options |= _of_a_scan(row, given) if "xs" in row.parameters else exact
    if given.get("x") is not None and "x" not in exact:
        options |= _series(row, given["x"], options.get("dtype"))
    if "axis" in options and "dim" in row.parameters:
        options["dim"] = options.pop("axis")
    if isinstance(options.get("window"), Tensor) and datetimes.is_calendar_offset(given["window"]):
        options["window"] = labels.along_axis(options["window"], *_time_axis(row, options))  # It is laid out as times.
    return options


def _with_rows_sorted(row: table.Function, options: Arguments) -> Any:
    """Evaluates a call whose times are out of order. The sort that makes groups contiguous then orders times too."""
    times, segments, zero = options["times"], options.get("segments"), torch.zeros((), dtype=torch.int64)
    if times.is_floating_point() and not times.isfinite().all():
        raise ValueError(f"{row.name}: times must be finite. Drop those positions, or fill their times in")
    if segments is not None:  # An id that comes back starts another segment, so each segment needs an id of its own.
        axis, ndim = _time_axis(row, options)
        along = -1 if segments.ndim == 1 else axis - ndim
        ids = numbers_of(segments.movedim(along, -1)).movedim(-1, along) if segments.ndim >= -along else zero
        options = options | {"segments": None, "groups": ids}
    elif options.get("groups") is None:
        options = options | {"groups": zero} | ({} if options.get("at") is None else {"at_groups": zero})
    return row.evaluate(table.bind(row, (), options).with_options(**{SORTS_TIMES: True}))


def in_terms_of_arrays(work: Callable[[], Any]) -> Any:
    """Returns the result of `work` with arrays for tensors. Its error messages say `axis` for `dim`."""
    try:
        return arrays_in(work())
    except (TypeError, ValueError) as error:
        error.args = tuple(reworded(each) if isinstance(each, str) else each for each in error.args)
        raise


def _on_numbers(row: table.Function, given: Arguments) -> Any:
    options = _for_tensors(row, given)

    def work() -> Any:
        try:  # Most times are in order, and the tensor function checks that in a pass that it makes anyway.
            return getattr(trollfn, row.name)(**options)
        except TimesOutOfOrder:
            if is_streaming() or options.get("times") is None:
                raise
        return _with_rows_sorted(row, options)

    return in_terms_of_arrays(work)


def _at_each_window(row: table.Function, given: Arguments) -> Any:
    """Evaluates a list of windows one by one. A DateOffset becomes an array of windows, which no list can hold."""
    windows, least = given["window"], given.get("min_periods")
    leasts: Any = least if is_several(least) else [least] * len(windows)
    if len(leasts) != len(windows):
        raise checks.wrong_value(row.name, "min_periods", f"one number, or {len(windows)} as window has", least)
    pairs = zip(windows, leasts, strict=True)
    results = [evaluate(row, given | {"window": window, "min_periods": least}) for window, least in pairs]
    return pytree.tree_map(lambda *each: np.stack(each), *results)


def with_dtype_of_integers(given: Arguments, x: Sequence[columns.Column]) -> Arguments:
    """Integers with nulls become floats. A stream must still see the same call as on a chunk that has no nulls."""
    are_integers = all(each.values.dtype.kind in "biu" for each in x)
    return given | {"dtype": np.float64} if are_integers and given.get("dtype") is None else given


def evaluate(row: table.Function, given: Arguments) -> Any:
    """Evaluates a call, and returns arrays. Any Series or frame among its arguments counts only as its values."""
    window, x = given.get("window"), given.get("x")
    windows = checks.listed(row.name, "window", window) if is_list_of_windows(window) else ()
    if any(map(datetimes.is_calendar_offset, windows)):
        return _at_each_window(row, given)
    is_plain = type(x) is np.ndarray and x.dtype.kind in "biuf"
    if not is_plain and row.statistic in time_values.STATISTICS and x is not None and not tables.is_frame(x):
        column = columns.read(row.name, "x", x)
        if column.values.dtype.kind in "mM":
            return time_values.evaluate(row, column, given, functools.partial(_on_numbers, row), is_streaming())
        given = with_dtype_of_integers(given, [column]) | {"x": column}
    return _on_numbers(row, given)

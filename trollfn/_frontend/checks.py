"""Checks the arguments of the public functions.

Each check takes the function's name for its error message, and returns the value to use.
"""

import datetime
import math
import numbers
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from trollfn._eager.basics import widest

FLOATS = (torch.float32, torch.float64, torch.float16, torch.bfloat16)
# This exceeds any series' length, but a sum of a few such numbers still fits in an op's int64.
UNBOUNDED = 2**60
# The most entries in a list of windows, quantiles or the like. Each costs work and a result the size of the series.
MOST_LISTED = 100_000


def _shown(value: object) -> str:
    if isinstance(value, Tensor):
        return f"a {value.dtype} tensor of shape {tuple(value.shape)}"
    text = repr(value)
    return text if len(text) <= 60 else f"an object of type {type(value).__name__}"


def wrong_type(function: str, argument: str, allowed: str, value: object, remedy: str = "") -> TypeError:
    return TypeError(f"{function}: {argument} must be {allowed}, got {_shown(value)}{remedy and '. '}{remedy}")


def wrong_value(function: str, argument: str, allowed: str, value: object, remedy: str = "") -> ValueError:
    return ValueError(f"{function}: {argument} must be {allowed}, got {_shown(value)}{remedy and '. '}{remedy}")


def _remedy_for_a_period(argument: str, value: object) -> str:
    """Returns advice for a value that pandas would accept as a time span, and "" for any other value."""
    is_period = isinstance(value, (str, datetime.timedelta)) or type(value).__name__ == "timedelta64"
    if not is_period or argument not in ("window", "halflife"):
        return ""
    return (
        "A span of time needs times. In trollfn.numpy, pass them as datetimes. With tensors, pass them as numbers, and"
        " the span in their units: two hours of nanoseconds are 7200 * 10**9"
    )


def is_integer(value: object) -> bool:
    """Returns whether `value` is an integer.

    NumPy calls timedelta64 integral, but reading it so would drop its unit.
    """
    if isinstance(value, int):
        return not isinstance(value, bool)
    return isinstance(value, numbers.Integral) and hasattr(value, "__index__")


def integer(function: str, argument: str, value: Any, least: int | None = None) -> int:
    """Checks an integer argument. Any size is allowed, and magnitudes beyond `UNBOUNDED` are clamped to it."""
    if type(value) is not int and not isinstance(value, torch.SymInt):
        if not is_integer(value):
            allowed = "an integer" if least is None else f"an integer of at least {least}"
            raise wrong_type(function, argument, allowed, value, _remedy_for_a_period(argument, value))
        value = int(value)
    if least is not None and value < least:
        raise wrong_value(function, argument, f"at least {least}", value)
    result: Any = UNBOUNDED if value > UNBOUNDED else -UNBOUNDED if value < -UNBOUNDED else value
    return result  # type: ignore[no-any-return]


def number(function: str, argument: str, value: Any, allowed: str = "a real number") -> float:
    if isinstance(value, float):
        return value
    is_real = is_integer(value) if isinstance(value, numbers.Integral) else isinstance(value, numbers.Real)
    if not is_real and not isinstance(value, (torch.SymFloat, torch.SymInt)):
        raise wrong_type(function, argument, allowed, value, _remedy_for_a_period(argument, value))
    try:
        return float(value)
    except OverflowError:
        raise wrong_value(function, argument, "within the range of a float", value) from None


def flag(function: str, argument: str, value: Any) -> bool:
    if isinstance(value, bool):
        return value
    if type(value).__module__ != "numpy" or type(value).__name__ not in ("bool", "bool_"):
        raise wrong_type(function, argument, "True or False", value)
    return bool(value)


def choice(function: str, argument: str, value: object, allowed: Sequence[str]) -> str:
    if isinstance(value, str) and value in allowed:
        return value
    error = wrong_value if isinstance(value, str) else wrong_type
    raise error(function, argument, "one of " + ", ".join(map(repr, allowed)), value)


def is_too_long(values: Any) -> bool:
    """Returns whether there are over `MOST_LISTED` values. A range is sliced first, since `len` could overflow."""
    return len(values[: MOST_LISTED + 1] if isinstance(values, range) else values) > MOST_LISTED


def listed(function: str, argument: str, values: Any) -> Any:
    """Checks the length of a list, tuple, range or NumPy vector. Call this before anything reads the entries."""
    if is_too_long(values):
        remedy = "Split it over several calls"
        if argument == "window":
            remedy += ". For one window at each step, pass a tensor (in trollfn.numpy, an array)"
        raise ValueError(f"{function}: {argument} must list at most {MOST_LISTED:,} values, got more. {remedy}")
    return values


def function_argument(function: str, argument: str, value: object) -> None:
    if not callable(value):
        raise wrong_type(function, argument, "a function", value)


def tensor(function: str, argument: str, value: object) -> Tensor:
    if not isinstance(value, Tensor):
        remedy = "Convert it with torch.as_tensor, or use trollfn.numpy, which takes lists, arrays and Series"
        is_data = isinstance(value, (list, tuple)) or hasattr(value, "__array__")
        raise wrong_type(function, argument, "a torch.Tensor", value, remedy * is_data)
    if value.is_nested:
        remedy = "Join its series with torch.cat(x.unbind()), and pass segments, which has an id for each series"
        raise wrong_type(function, argument, "a dense tensor", "nested", remedy)
    if value.layout != torch.strided:
        raise wrong_type(function, argument, "a dense tensor", value.layout, "Call .to_dense()")
    return value


def real_tensor(function: str, argument: str, value: object) -> Tensor:
    x = tensor(function, argument, value)
    if x.dtype not in FLOATS and (x.is_floating_point() or x.is_complex() or x.is_quantized):
        raise wrong_type(function, argument, "a tensor of float16, bfloat16, float32, float64, integers or bools", x)
    return x


def times_as_given(function: str, value: object, argument: str) -> Tensor:
    given = real_tensor(function, argument, value)
    if given.dtype == torch.bool:
        raise wrong_type(function, argument, "a tensor of integers or floats", given)
    return given


def times(function: str, value: object, argument: str = "times") -> Tensor:
    """Returns the times as int64, uint64 or float64, which between them hold the values of every other dtype."""
    given = times_as_given(function, value, argument)
    if given.is_floating_point():
        return given.detach().to(widest(given.device))
    return given if given.dtype == torch.uint64 else given.long()


def segments(function: str, value: object, argument: str = "segments") -> Tensor:
    ids = tensor(function, argument, value)
    if ids.is_floating_point() or ids.is_complex() or ids.is_quantized:
        raise wrong_type(function, argument, "a tensor of integer ids", ids)
    return ids


def duration(function: str, argument: str, value: Any) -> float:
    """Checks a positive time span. An integer stays an integer, since a float would round nanoseconds."""
    is_whole = is_integer(value) or isinstance(value, torch.SymInt)
    if is_whole:
        span: Any = value if isinstance(value, (int, torch.SymInt)) else int(value)
    else:
        span = number(function, argument, value, "a number in the units of times")
    if not span > 0:
        raise wrong_value(function, argument, "above 0", value)
    if is_whole and span < 2**64:  # An op holds no greater integer, and no two integer times are further apart.
        return span  # type: ignore[no-any-return]
    return 1e308 if span > 1e308 else span * 1.0 if is_whole else span  # torch 2.11 specialises a float times 1.0.


def axis(function: str, dim: object, ndim: int, of: str = "x", argument: str = "dim") -> int:
    """Checks `dim`, and returns it as a non-negative index."""
    index = integer(function, argument, dim)
    if ndim == 0:
        raise ValueError(f"{function}: {of} must have at least one dimension, got a scalar")
    if not -ndim <= index < ndim:
        raise wrong_value(function, argument, f"in [{-ndim}, {ndim - 1}], as {of} has {ndim} dimensions", dim)
    return index % ndim


def fill(function: str, value: object, dtype: torch.dtype) -> float:
    result = number(function, "fill_value", value)
    if torch.finfo(dtype).max < abs(result) < math.inf:
        raise wrong_value(function, "fill_value", f"within the range of {dtype}", value)
    return result


def epsilon(function: str, value: object, argument: str = "eps") -> float:
    result = number(function, argument, value)
    if not 0 <= result < math.inf:
        raise wrong_value(function, argument, "finite and at least 0", value)
    return result


def accumulator(function: str, acc_dtype: object, dtype: torch.dtype) -> torch.dtype:
    """Returns the dtype to accumulate in, which is never narrower than float32 or than the data."""
    if acc_dtype is not None and acc_dtype is not torch.float32 and acc_dtype is not torch.float64:
        error = wrong_value if isinstance(acc_dtype, torch.dtype) else wrong_type
        raise error(function, "acc_dtype", "None, torch.float32 or torch.float64", acc_dtype)
    return torch.float64 if torch.float64 in (acc_dtype, dtype) else torch.float32


def _remedy_for_missing_axes(name: str, given: Tensor, series: Tensor) -> str:
    if given.ndim >= series.ndim or given.shape != series.shape[: given.ndim] or not name.isidentifier():
        return ""
    index = ", ".join([":"] * given.ndim + ["None"] * (series.ndim - given.ndim))
    return f"To give each series its own, pass {name}[{index}]"


def common_shape(function: str, tensors: dict[str, Tensor]) -> Sequence[int]:
    """Returns the shape that the tensors broadcast to, and checks that they share a device."""
    (first_name, first), *others = tensors.items()
    shape: Sequence[int] = first.shape
    for name, other in others:
        if other.device != first.device:
            raise wrong_value(function, name, f"on {first.device}, as {first_name} is", str(other.device))
        sizes = other.shape
        if len(sizes) == len(shape) and sizes == shape:  # Comparing unlike dimensions would limit a dynamic one.
            continue
        wider = [1] * (len(sizes) - len(shape)) + list(shape)
        for back in range(1, len(sizes) + 1):
            if wider[-back] == 1:
                wider[-back] = sizes[-back]
            elif sizes[-back] != 1 and sizes[-back] != wider[-back]:
                allowed = f"broadcastable against {first_name}'s shape {tuple(first.shape)}"
                raise wrong_value(function, name, allowed, other, _remedy_for_missing_axes(name, other, first))
        shape = tuple(wider)
    return shape


def broadcasts_to(shape: Sequence[int], target: Sequence[int]) -> bool:
    """Returns whether `shape` expands to `target`. To compile this, torch 2.8 needs a list and equal lengths."""
    if len(shape) > len(target):
        return False
    pairs = zip(shape, target[len(target) - len(shape) :], strict=True)
    return all([own == 1 or own == size for own, size in pairs])  # noqa: C419

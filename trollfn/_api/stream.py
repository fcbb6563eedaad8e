"""A series that arrives in pieces."""

import inspect
import numbers
from collections.abc import Callable
from typing import Any, TypeVar

from torch import Tensor

from trollfn._api import checks, own, pieces
from trollfn._api.series import float_dtype

Result = TypeVar("Result")
State = dict[str, dict[str, Tensor]]

_FORMAT = "format 1"
_FAMILIES = ("rolling_", "expanding_", "ewm_", "shift", "diff", "pct_change", "ffill", "bfill")
_NEEDS_EVERY_VALUE = ("expanding_median", "expanding_quantile", "expanding_rank", "expanding_nunique")


def _text(name: str, value: object) -> str:
    """An argument as the state records it. Tensors and functions may change from piece to piece."""
    if isinstance(value, (Tensor, own.Statistic)) or callable(value):
        return "..."
    if isinstance(value, (list, tuple, range)) or getattr(value, "ndim", 0) > 0:
        return "[" + ", ".join([_text(name, each) for each in value]) + "]"  # type: ignore[attr-defined]
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    return f"{checks.number('stream', name, value) if is_number else value}"


def _bound(
    fn: Callable[..., Any], chunks: tuple[Any, ...], given: dict[str, Any]
) -> tuple[dict[str, Tensor], pieces.Options, str]:
    """The series, every other argument, and a description of those that differ from their defaults."""
    parameters = inspect.signature(fn).parameters
    series = [name for name in parameters if name in ("x", "y")]
    if "statistic" in parameters and chunks and isinstance(chunks[0], own.Statistic) and "statistic" not in given:
        given, chunks = {**given, "statistic": chunks[0]}, chunks[1:]
    if "statistic" in parameters and len(chunks) > 1:
        chunks = (chunks,)
    if len(chunks) > len(series) or any(name in given for name in series[: len(chunks)]):
        raise TypeError(f"stream: {fn.__name__} takes {' and '.join(series)} as chunks, and the rest by keyword")
    given = {**given, **dict(zip(series, chunks, strict=False))}
    defaults = {name: each.default for name, each in parameters.items() if each.default is not inspect.Parameter.empty}
    for name in given:
        checks.choice("stream", f"each keyword for {fn.__name__}", name, list(parameters))
    options = {**defaults, **given}
    for name in parameters:
        if name not in options:
            raise TypeError(f"stream: {fn.__name__} needs the argument {name}")
    texts = {name: _text(name, options[name]) for name in sorted(given)}
    if "statistic" in parameters:
        named = own.named_series(fn.__name__, options["statistic"], options["x"])
        texts |= {
            "x": ", ".join(["..."] * len(named)),
            "statistic": own.state_text(fn.__name__, options["statistic"], named),
        }
    else:
        present = [name for name in series if name not in defaults or options[name] is not None]
        named = {name: checks.real_tensor(fn.__name__, name, options[name]) for name in present}
    changed = [
        f"{name}={text}" for name, text in texts.items() if name not in defaults or text != _text(name, defaults[name])
    ]
    return named, options, f"{_FORMAT}: {fn.__name__}({', '.join(changed)}) of {float_dtype(*named.values())}"


def _obstacle(name: str, options: pieces.Options) -> str | None:
    if name == "bfill" or checks.integer(name, "periods", options.get("periods", 0)) < 0:
        return "it looks ahead"
    if checks.flag(name, "center", options.get("center", False)):
        return "with center=True it looks ahead"
    if checks.integer(name, "step", options.get("step", 1), 1) != 1:
        return "with a step, the size of a result would depend on the earlier pieces"
    if name in _NEEDS_EVERY_VALUE:
        return "it needs every earlier value, so no state of a fixed size serves"
    if name.startswith("rolling_") and options.get("times") is not None:
        return "a window of times can hold any number of values, so no state of a fixed size serves"
    return None


def _steps_back(name: str, options: pieces.Options) -> tuple[str, int]:
    """And the argument that says so."""
    if "weights" in options:
        return "weights", max(checks.tensor(name, "weights", options["weights"]).numel(), 1)
    if "periods" in options:
        return "periods", max(checks.integer(name, "periods", options["periods"]), 1)
    argument = "window" if "window" in options else "limit"
    return argument, checks.integer(name, argument, options[argument], 1)


def _stored(state: object, key: str) -> dict[str, Tensor] | None:
    if state is None:
        return None
    if not isinstance(state, dict) or len(state) != 1 or not isinstance(next(iter(state.values())), dict):
        raise checks.wrong_type("stream", "state", "None, or a state that stream returned", state)
    if key not in state:
        raise ValueError(f"stream: state must be from the same call, {key!r}, got one from {next(iter(state))!r}")
    stored: dict[str, Tensor] = state[key]
    return stored


def stream(
    fn: Callable[..., Result], /, *chunks: Any, state: State | None = None, **kwargs: Any
) -> tuple[Result, State]:
    """`fn` over the next piece of a series: its result for this piece, and the state to pass with the next.

    `fn` is one of trollfn's functions that never look ahead: a rolling one, a lag, `ffill`, an exponential one,
    or an expanding one other than median, quantile, rank and nunique. `chunks` are the pieces of its series,
    and `kwargs` its other arguments, with `times`, `segments` and any decay per step cut as the series is.

    The results, concatenated, equal one call to rounding. A piece may have any length. The state is a pytree of
    tensors whose shapes never change; an empty piece gives the first one. Gradients flow through it.
    """
    name = getattr(fn, "__name__", "")
    if (
        not getattr(fn, "__module__", "").startswith("trollfn.")
        or not name.startswith(_FAMILIES)
        or name == "rolling_reduce"
    ):
        allowed = "one of trollfn's rolling, expanding or exponential statistics, lags or fills"
        raise checks.wrong_type("stream", "fn", allowed, name or fn)
    named, options, key = _bound(fn, chunks, kwargs)
    obstacle = _obstacle(name, options)
    if obstacle:
        raise ValueError(f"stream: {name} cannot stream, because {obstacle}")
    memory = pieces.Memory(_stored(state, key))
    result: Any
    if name.startswith("ewm_"):
        result = pieces.exponential(name, named, options, memory)
    elif name == "expanding_statistic":
        result = pieces.expanding_own(name, named, options, memory)
    elif name.startswith("expanding_") or (name == "ffill" and options["limit"] is None):
        result = pieces.expanding(name, named, options, memory)
    else:
        result = pieces.trailing(fn, named, options, memory, *_steps_back(name, options))
    return result, {key: memory.kept}

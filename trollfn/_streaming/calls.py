"""A call inside a stream: its arguments by name, whether it can stream, and which way it then goes."""

import functools
import numbers
from collections.abc import Hashable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from trollfn._api import custom, regression
from trollfn._frontend import checks, repeats, window_arguments
from trollfn._frontend.entry import Entry
from trollfn._frontend.series import default_result_dtype, one_or_several
from trollfn._streaming import matrices, running, trailing
from trollfn._streaming.history import History, Options, Way

_NEEDS_EVERY_VALUE = ("expanding_median", "expanding_quantile", "expanding_rank", "expanding_nunique")
_PRIMITIVES = {
    "affine_scan": "pass its last result as the next piece's initial, outside the stream",
    "associative_scan": "use expanding_statistic",
    "block_prefix_suffix": "use rolling_statistic",
    "rolling_reduce": "use rolling_statistic",
    "windows": "use rolling_apply",
}


class CannotStream(ValueError):
    def __init__(self, name: str, obstacle: str) -> None:
        super().__init__(f"stream: {name} cannot stream, because {obstacle}")


class Call(NamedTuple):
    """Its `description` names the arguments that differ from their defaults, and a state records that.

    If it is made of series and plain values, it has a `key` that stands for all but the series.
    """

    series: dict[str, Tensor]
    options: Options
    description: str
    way: Way
    key: Hashable = None

    def advance(self, history: History) -> Any:
        return self.way(self.series, self.options, history)

    def after(self, stored: dict[str, Tensor] | None) -> tuple[Any, dict[str, Tensor]]:
        """The result, and what to store for the next piece."""
        history = History(stored)
        inputs = [] if self.key is None or stored is None else [*self.series.values(), *stored.values()]
        if stored is None or not repeats.may_repeat(inputs):
            return self.advance(history), history.kept
        result, *kept = repeats.repeated(
            repeats.slot_for((self.key, *stored), inputs),
            inputs,
            lambda: [self.advance(history), *history.kept.values()],
            history.offers,
        )
        return result, history.kept or dict(zip(stored, kept, strict=True))  # A replay has kept nothing there.


def checked_capacity(function: str, capacity: object) -> int | None:
    return None if capacity is None else checks.integer(function, "capacity", capacity, 1)


def require_streaming(name: str) -> None:
    if name in _PRIMITIVES:
        raise CannotStream(name, f"a primitive keeps no state: {_PRIMITIVES[name]}")


def by_name(entry: Entry, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
    require_streaming(entry.name)
    if len(arguments) > entry.positional:
        raise TypeError(f"{entry.name}() takes at most {entry.positional} positional arguments, got {len(arguments)}")
    given = dict(zip(entry.parameters[: len(arguments)], arguments, strict=True))
    for name in keywords:
        if name in given:
            raise TypeError(f"{entry.name}() got multiple values for argument {name!r}")
    return {**given, **keywords}


def _text(name: str, value: object) -> str:
    """An argument as the state records it. Tensors and functions may change from piece to piece."""
    if isinstance(value, (Tensor, custom.Statistic)) or callable(value):
        return "..."
    if isinstance(value, (list, tuple, range)) or getattr(value, "ndim", 0) > 0:
        if checks.is_too_long(value):  # The check of that argument refuses it.
            return "..."
        return "[" + ", ".join([_text(name, each) for each in value]) + "]"  # type: ignore[attr-defined]
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    return f"{checks.number('stream', name, value) if is_number else value}"


def _needs_capacity(name: str, options: Options) -> bool:
    has_windows = isinstance(options.get("window"), Tensor) and name != "rolling_decay_linear"
    return has_windows or (name.startswith("rolling_") and options.get("times") is not None)


def _obstacle(name: str, options: Options, capacity: int | None) -> str | None:
    if name == "bfill" or checks.integer(name, "periods", options.get("periods", 0)) < 0:
        return "it looks ahead"
    if checks.flag(name, "center", options.get("center", False)):
        return "with center=True it looks ahead"
    if checks.integer(name, "step", options.get("step", 1), 1) != 1:
        return "with a step, the size of a result would depend on the earlier pieces"
    if name in _NEEDS_EVERY_VALUE:
        return "it needs every earlier value, so no state of a fixed size serves"
    if options.get("at") is not None or options.get("at_groups") is not None:
        return "with at, a query may ask about any time. Stream it without, and pick the outputs"
    if options["groups"] is not None:
        return "groups may come back at any time. Give each its own series, with NaN where it has no value"
    if _needs_capacity(name, options) and capacity is None:
        kind = "a tensor of windows" if options.get("times") is None else "a window of times"
        return f"{kind} can hold any number of values. Pass the most that one may hold as capacity"
    return None


def _steps_back(name: str, options: Options, capacity: int | None) -> tuple[str, int]:
    """And the argument that says so."""
    if capacity is not None and _needs_capacity(name, options):
        return "capacity", capacity + 1  # The one more shows by how much a window is overfull.
    if "weights" in options:
        return "weights", max(checks.tensor(name, "weights", options["weights"]).numel(), 1)
    if "periods" in options:
        return "periods", max(checks.integer(name, "periods", options["periods"]), 1)
    argument = "window" if "window" in options else "limit"
    given = options[argument]
    values = checks.listed(name, argument, given) if window_arguments.is_several(given) else [given]
    return argument, max([checks.integer(name, argument, each, 1) for each in values], default=1)


def _way_of_series(entry: Entry, options: Options, capacity: int | None) -> Way:
    name = entry.name
    if name.startswith("ewm_"):
        return functools.partial(running.exponential, name)
    if name == "expanding_statistic":
        return functools.partial(running.expanding_own, name)
    if name == "expanding_ols" or (name.startswith("expanding_") and options.get("sample_weights") is not None):
        return functools.partial(running.expanding_joint, name)
    if name.startswith("expanding_") or (name == "ffill" and options["limit"] is None):
        return functools.partial(running.expanding, name)
    return functools.partial(trailing.trailing, entry, *_steps_back(name, options, capacity))


def _way(entry: Entry, options: Options, capacity: int | None) -> Way:
    name = entry.name
    obstacle = _obstacle(name, options, capacity)
    if obstacle:
        raise CannotStream(name, obstacle)
    if not name.endswith("_matrix"):
        return _way_of_series(entry, options, capacity)
    return functools.partial(matrices.matrix, name, _way_of_series(matrices.with_time_last(entry), options, capacity))


def _series(entry: Entry, options: Options) -> dict[str, Tensor]:
    function, series = entry.name, {}
    for name in [name for name in entry.parameters if name in ("x", "y", "sample_weights")]:
        if name == "x" and function.endswith("_ols"):
            series.update(regression.regressors(function, options["x"]))
        elif function == "rolling_apply":
            series.update(one_or_several(function, options["x"]))
        elif name not in entry.defaults or options[name] is not None:
            series[name] = checks.real_tensor(function, name, options[name])
    return series


def _checked(entry: Entry, given: dict[str, Any], capacity: int | None) -> Call:
    function, defaults, options = entry.name, entry.defaults, {**entry.defaults, **given}
    for name in given:
        checks.choice("stream", f"each keyword for {function}", name, entry.parameters)
    for name in entry.parameters:
        if name not in options:
            raise TypeError(f"stream: {function} needs the argument {name}")
    texts = {name: _text(name, value) for name, value in given.items()}
    if "statistic" in options:
        series = custom.named_series(function, options["statistic"], options["x"])
        texts["x"] = ", ".join(["..."] * len(series))
        texts["statistic"] = custom.state_text(function, options["statistic"], series)
    else:
        series = _series(entry, options)
    if _needs_capacity(function, options):
        texts["capacity"] = _text("capacity", capacity)
    changed = [name for name in sorted(texts) if name not in defaults or texts[name] != _text(name, defaults[name])]
    arguments = ", ".join([f"{name}={texts[name]}" for name in changed])
    description = f"{function}({arguments}) of {default_result_dtype(series)}"
    return Call(series, options, description, _way(entry, options, capacity))


def checked(entry: Entry, given: dict[str, Any], capacity: int | None) -> Call:
    """A call of series and plain values is checked once."""
    if torch.compiler.is_compiling():
        return _checked(entry, given, capacity)
    series = {name: given[name] for name in ("y", "x") if type(given.get(name)) is Tensor}
    rest = {name: value for name, value in given.items() if name not in series}
    values = repeats.key_of(tuple(rest.values()))
    if values is None:
        return _checked(entry, given, capacity)
    dtypes = [(name, each.dtype) for name, each in series.items()]
    key = entry.name, values, *rest, torch.get_default_dtype(), *dtypes
    slot = repeats.remembered(key)
    if not slot:
        call = _checked(entry, given, capacity)
        slot[:] = [(list(call.series), call.description, call.way)]
    names, description, way = slot[0]
    return Call({name: series[name] for name in names}, {**entry.defaults, **given}, description, way, key)

"""`stream`: runs a function on one chunk of its series, and gives each of its calls their own part of the state."""

from collections.abc import Callable
from typing import Any, TypeVar

from torch import Tensor

from trollfn._frontend import checks, custom
from trollfn._frontend.call import CROSS, FUNCTIONS, ONE_OR_SEVERAL, Function, bind
from trollfn._frontend.entry import intercepted_by
from trollfn._ops.exporters import is_tracing, while_tracing
from trollfn._runtime.launch_cache import cached
from trollfn._streaming import calls, migration
from trollfn._streaming.history import History

Result = TypeVar("Result")
Entry = dict[str, Tensor]
State = dict[str, Entry]


def _advanced(
    name: str, given: Any, capacity: int | None, prefix: str, found: str | None, entry: Entry | None, is_migrating: bool
) -> tuple[Any, str, Entry]:
    """The call's result, and its key and entry in the next state. `found` is the key that `entry` is stored under."""
    call = bind(FUNCTIONS[name], *given)
    key = f"{prefix}: {calls.description(call, capacity)}"
    calls.require_possible(call, capacity)
    if found is not None and found != key:
        # Floats may change their dtype only after a call on integers has, since they may be that call's result.
        may_migrate = (
            entry is not None and bool(call.series) and (is_migrating or migration.has_only_integers(call.series))
        )
        entry = migration.widened(entry or {}, found, key, call.series) if may_migrate else None
        if entry is None:
            raise ValueError(f"stream: state must be from the same call, {key!r}, got one from {found!r}")
    history = History(entry)
    return calls.advance(call, capacity, history), key, history.kept


class _Tick:
    """Intercepts the calls of one chunk. A key of the state starts with a prefix that says which call it is for."""

    def __init__(self, stored: State | None, capacity: int | None) -> None:
        self._stored, self._capacity = stored, capacity
        self._unused = {f"{key}".partition(": ")[0]: key for key in stored or {}}
        self._kept: State = {}
        self._is_migrating = False

    def run(self, function: Function, arguments: tuple[Any, ...], keywords: dict[str, Any], prefix: str = "") -> Any:
        calls.require_streaming(function)
        prefix, found, entry = prefix or f"format 2, call {len(self._kept)}", None, None
        if self._stored is not None:
            is_stored = prefix in self._unused
            found = self._unused.pop(prefix) if is_stored else ["no call", *self._stored][-1]
            entry = self._stored[found] if is_stored else None
        options = self._capacity, prefix, found, entry, self._is_migrating
        result, key, kept = cached(_advanced, function.name, (arguments, keywords), *options)
        self._kept[key], self._is_migrating = kept, self._is_migrating or found not in (None, key)
        return result

    def state(self) -> State:
        for key in self._unused.values():
            raise ValueError(f"stream: state must be from the same calls, got one more, {key!r}")
        return self._kept


def with_chunks(function: Function, chunks: tuple[Any, ...], given: dict[str, Any]) -> dict[str, Any]:
    """The keyword arguments of one of trollfn's own functions, with the chunks as its series."""
    series = [name for name in function.series_names if name != "sample_weights"]
    series = series or [name for name in function.chunk_names if name not in given]
    if (
        function.statistic == "statistic"
        and "statistic" not in given
        and chunks
        and isinstance(chunks[0], custom.Statistic)
    ):
        given, chunks = {**given, "statistic": chunks[0]}, chunks[1:]
    if len(chunks) > 1 and (function.x_is == ONE_OR_SEVERAL or series == ["xs"]):
        chunks = (chunks,)
    if len(chunks) > len(series) or any(name in given for name in series[: len(chunks)]):
        names = " and ".join(function.chunk_names or series)
        raise TypeError(f"stream: {function.name} takes {names} as chunks, and the rest by keyword")
    return {**given, **dict(zip(series[: len(chunks)], chunks, strict=True))}


def stream(
    fn: Callable[..., Result], /, *chunks: Any, state: State | None = None, capacity: int | None = None, **kwargs: Any
) -> tuple[Result, State]:
    """`fn` over the next piece of a series: its result for this piece, and the state to pass with the next.

    `fn` is any function or module made of trollfn calls that never look ahead, and of operations that treat each
    position alone. It gets `chunks` and `kwargs` as they are, and must make the same calls for every piece.
    If it is one of trollfn's own, `chunks` are its series. Cut `times`, `segments` and any decay per step as the
    series is cut. A window of `times` needs a `capacity`: the most values that it may hold.

    The results, concatenated, equal one call to rounding. A piece may have any length. The state is a pytree of
    tensors whose shapes never change; an empty piece gives the first one. Gradients flow through it.
    """
    checks.function_argument("stream", "fn", fn)
    if is_tracing():
        return while_tracing("stream", lambda: _stream(fn, chunks, state, capacity, kwargs))  # type: ignore[no-any-return]
    return _stream(fn, chunks, state, capacity, kwargs)


def _stream(
    fn: Callable[..., Result],
    chunks: tuple[Any, ...],
    state: State | None,
    capacity: int | None,
    kwargs: dict[str, Any],
) -> tuple[Result, State]:
    if state is not None and not (isinstance(state, dict) and all(isinstance(each, dict) for each in state.values())):
        raise checks.wrong_type("stream", "state", "None, or a state that stream returned", state)
    tick = _Tick(state, calls.checked_capacity("stream", capacity))
    name = getattr(fn, "__name__", "")
    if name not in FUNCTIONS or getattr(fn, "__wrapped__", None) is not FUNCTIONS[name].declared:
        return intercepted_by(tick, lambda: fn(*chunks, **kwargs)), tick.state()
    function = FUNCTIONS[name]
    calls.require_streaming(function)
    keywords = with_chunks(function, chunks, kwargs)
    for keyword in keywords:
        checks.choice("stream", f"each keyword for {name}", keyword, function.parameters)
    for parameter in function.parameters:
        if parameter not in keywords and parameter not in function.defaults:
            raise TypeError(f"stream: {name} needs the argument {parameter}")
    if function.family == CROSS:
        return fn(**keywords), tick.state()
    return intercepted_by(None, lambda: tick.run(function, (), keywords, "format 1")), tick.state()

"""A series that arrives in pieces."""

from collections.abc import Callable
from typing import Any, TypeVar

from trollfn._api import custom
from trollfn._frontend import checks
from trollfn._frontend.entry import ENTRIES, Entry, taken_by
from trollfn._ops.exporters import is_tracing, while_tracing
from trollfn._streaming import calls, migration
from trollfn._streaming.migration import State as State

Result = TypeVar("Result")

_OF_ONE_CALL = "format 1: "


def _of_call(number: int) -> str:
    return f"format 2, call {number}: "


class _Tick:
    """Gives each call of one piece its own part of the state."""

    def __init__(self, stored: State | None, capacity: int | None) -> None:
        self.stored, self.capacity = stored, capacity
        self.kept: State = {}
        self.is_migrating = False

    def _migrate(self, stored: State, key: str, call: calls.Call) -> State:
        """Floats may change their dtype only after a call on integers has, since they may be that call's result."""
        if not (self.is_migrating or migration.has_only_integers(call.series)):
            return stored
        widened = migration.widened(stored, key, call.series)
        self.is_migrating = self.is_migrating or widened is not None
        return stored if widened is None else widened

    def advance(self, call: calls.Call, prefix: str) -> Any:
        key = prefix + call.description
        if self.stored is not None and key not in self.stored:
            self.stored = self._migrate(self.stored, key, call)
        if self.stored is not None and key not in self.stored:
            found = [each for each in self.stored if each.startswith(prefix)] or list(self.stored)[-1:] or ["no call"]
            raise ValueError(f"stream: state must be from the same call, {key!r}, got one from {found[0]!r}")
        result, self.kept[key] = call.after(None if self.stored is None else self.stored[key])
        return result

    def take(self, entry: Entry, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        call = calls.checked(entry, calls.by_name(entry, arguments, keywords), self.capacity)
        return self.advance(call, _of_call(len(self.kept)))

    def state(self) -> State:
        for key in self.stored or {}:
            if key not in self.kept:
                raise ValueError(f"stream: state must be from the same calls, got one more, {key!r}")
        return self.kept


def with_chunks(entry: Entry, chunks: tuple[Any, ...], given: dict[str, Any]) -> dict[str, Any]:
    series = [name for name in entry.parameters if name in ("x", "y")]
    if (
        "statistic" in entry.parameters
        and "statistic" not in given
        and chunks
        and isinstance(chunks[0], custom.Statistic)
    ):
        given, chunks = {**given, "statistic": chunks[0]}, chunks[1:]
    if len(chunks) > 1 and ("statistic" in entry.parameters or entry.name == "rolling_apply"):
        chunks = (chunks,)
    if len(chunks) > len(series) or any(name in given for name in series[: len(chunks)]):
        raise TypeError(f"stream: {entry.name} takes {' and '.join(series)} as chunks, and the rest by keyword")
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
    entry = ENTRIES.get(getattr(fn, "__name__", ""))
    if entry is None or getattr(fn, "__wrapped__", None) is not entry.function:
        return taken_by(tick, lambda: fn(*chunks, **kwargs)), tick.state()
    calls.require_streaming(entry.name)
    call = calls.checked(entry, with_chunks(entry, chunks, kwargs), tick.capacity)
    return taken_by(None, lambda: tick.advance(call, _OF_ONE_CALL)), tick.state()

"""The way into every public function that works along time. Inside `stream`, the stream takes the call."""

import functools
import threading
from collections.abc import Callable
from typing import Any, NamedTuple, ParamSpec, Protocol, TypeVar

from trollfn._frontend import repeats
from trollfn._ir.records import compilable
from trollfn._ops.exporters import is_tracing, while_tracing

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


@compilable
class Entry(NamedTuple):
    """A public function as it is written, and its parameters."""

    name: str
    function: Callable[..., Any]
    parameters: tuple[str, ...]
    positional: int
    defaults: dict[str, Any]


class Taker(Protocol):
    def take(self, entry: Entry, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any: ...


ENTRIES: dict[str, Entry] = {}
_THREAD = threading.local()  # torch.compile can follow this, and not a context variable.


def taken_by(taker: Taker | None, work: Callable[[], Result]) -> Result:
    """`work()`, with each of its calls going to `taker`."""
    outer = getattr(_THREAD, "taker", None)
    _THREAD.taker = taker
    try:
        return work()
    finally:
        _THREAD.taker = outer


def is_streaming() -> bool:
    return getattr(_THREAD, "taker", None) is not None


def _entry_of(function: Any) -> Entry:
    code, last = function.__code__, function.__defaults__ or ()
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    defaults = dict(zip(parameters[code.co_argcount - len(last) :], last, strict=False))
    return Entry(function.__name__, function, parameters, code.co_argcount, defaults | (function.__kwdefaults__ or {}))


def along_time(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    ENTRIES[function.__name__] = entry = _entry_of(function)
    series = 2 if entry.parameters[:2] == ("x", "y") else 1

    def call(*arguments: Any, **keywords: Any) -> Any:
        taker = getattr(_THREAD, "taker", None)
        if taker is not None:
            return taken_by(None, lambda: taker.take(entry, arguments, keywords))
        x = arguments[:series]
        options = repeats.key_of((*arguments[series:], *keywords.values())) if repeats.are_plain(x) else None
        if options is None and is_tracing():
            return while_tracing(entry.name, lambda: function(*arguments, **keywords))
        if options is None:
            return function(*arguments, **keywords)
        key, dim = (function, options, *keywords), keywords.get("dim", -1)
        return repeats.result_of(key, x, dim, lambda: function(*arguments, **keywords))

    # torch.compile counts its recompiles for each code object, so each function needs its own.
    call.__code__ = call.__code__.replace(co_name=function.__name__)
    return functools.wraps(function)(call)

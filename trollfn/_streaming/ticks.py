"""Runs the calls of one piece, each with its own entry of the state."""

import inspect
import traceback
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from trollfn._frontend.call import CROSS, FUNCTIONS, ROLLING, Call, Function, bind
from trollfn._frontend.entry import evaluated
from trollfn._runtime.launch_cache import cached
from trollfn._streaming import calls, groups, migration, rows
from trollfn._streaming.history import Entry, History, State
from trollfn._streaming.keys import Key, Matcher, parsed
from trollfn._streaming.lineage import Lineage
from trollfn._streaming.positions import timeline_of
from trollfn._streaming.updates import Update


class Settings(NamedTuple):
    """The checked options of `stream` that say how large a state is."""

    capacity: int | None
    group_count: int | None


class OtherCalls(BaseException):
    """Raised when a function does not repeat its calls. The function's own handlers must not catch this."""


def _with_new_rows_started(call: Call, capacity: int | None, key: Key, entry: Entry) -> Entry:
    like = [each for each in pytree.tree_leaves(call.options) if isinstance(each, Tensor) and each.ndim][-1]
    nothing, first = torch.zeros(0, dtype=torch.int64, device=like.device), History(None)
    calls.advance(timeline_of(call).at(nothing), capacity, first)
    shares_time = call.function.is_matrix and call.function.family == ROLLING  # Its pairs take only shared labels.
    return rows.started(entry, first.kept, rows.axes_of(key), shares_time)


def _advanced(
    name: str, given: Any, capacity: int | None, group_count: int | None, text: str, entry: Entry | None
) -> tuple[Any, Update]:
    call, key = bind(FUNCTIONS[name], *given), parsed(text)
    if calls.description(call, capacity) != key.description:
        raise OtherCalls
    calls.require_possible(call, capacity, group_count)
    if group_count is not None and call.options.get("groups") is not None:
        return groups.advance(call, capacity, group_count, entry)
    history = History(_with_new_rows_started(call, capacity, key, entry) if entry and rows.NEW in entry else entry)
    return calls.advance(call, capacity, history), Update(history.kept)


def advance(function: Function, given: Any, settings: Settings, key: str, entry: Entry | None) -> tuple[Any, Update]:
    """Returns a call's result and the update of its entry. It raises `OtherCalls` unless `key` describes this call."""
    return cached(_advanced, function.name, given, *settings, key, entry)


class RepeatedTick:
    """Intercepts a function that is known to make the calls of `stored`, in that order."""

    def __init__(self, stored: State, settings: Settings) -> None:
        self._entries, self._settings = list(stored.items()), settings
        self._kept: dict[str, Update] = {}

    def run(self, function: Function, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        if function.family == CROSS:
            return evaluated(function, arguments, keywords)
        if len(self._kept) == len(self._entries) or function.cannot_stream:
            raise OtherCalls
        key, entry = self._entries[len(self._kept)]
        result, self._kept[key] = advance(function, (arguments, keywords), self._settings, key, entry)
        return result

    def updates(self) -> dict[str, Update]:
        if len(self._kept) < len(self._entries):
            raise OtherCalls
        return self._kept


def _refuse_checkpointing() -> None:
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if frame.f_globals.get("__name__") == "trollfn._streaming.pieces":
            return
        if frame.f_globals.get("__name__") == "torch.utils.checkpoint":
            obstacle = "its backward pass would repeat the calls without their state. Put it around the stream instead"
            raise calls.CannotStream("a checkpoint", obstacle)


class Tick:
    """Intercepts a function, and finds each call's entry by what the call computes, and from what.

    A `lineage` knows that. Without one, or in compiled code, only a tensor that is one of the `named` arguments is
    known, and calls that are otherwise alike take their entries in order. So compiled code needs a state that
    `is_in_order`, unless that has no record of the difference either.
    """

    def __init__(
        self,
        stored: State | None,
        settings: Settings,
        is_strict: bool,
        named: dict[str, Tensor],
        lineage: Lineage | None = None,
        exacting: Sequence[Key] = (),
        is_in_order: bool = False,
    ) -> None:
        self._stored, self._settings, self._is_strict = stored, settings, is_strict
        self._named, self.lineage, self._matcher = named, lineage, Matcher(list(stored or {}), exacting)
        self._has_gradients, self._is_migrating = torch.is_grad_enabled(), False
        self._kept: dict[str, Update] = {}
        self._is_in_order = is_in_order

    def _partly_known(self, call: Call, description: str) -> Key:
        sources = []
        for tensor in [each for each in pytree.tree_leaves(call.options) if isinstance(each, Tensor)]:
            names = [name for name, each in self._named.items() if each is tensor]
            sources.append(names[0] if len(names) == 1 else None)
        return Key(description, tuple(sources))

    def _entry_for(self, call: Call, key: Key) -> tuple[str | None, Entry | None]:
        """Returns the entry, and its key if that can stay."""
        if self._stored is None:
            return None, None
        if torch.compiler.is_compiling() and not self._is_in_order and self._matcher.could_confuse(key):
            raise ValueError(
                f"stream: compiled code cannot tell which part of the state belongs to which {call.function.name}."
                " First stream one piece with this state, which may be empty, through the function uncompiled"
            )
        if (found := self._matcher.take(key)) is not None:
            return found, self._stored[found]
        for smaller in self._matcher.smaller(key):
            if (found := self._matcher.take(smaller)) is not None:
                return None, migration.with_more_steps(self._stored[found], call, smaller.capacity, key.capacity)
        # Floats may change their dtype only after a call on integers has, since they may be that call's result.
        if call.series and (self._is_migrating or migration.has_only_integers(call.series)):
            for old in [each for each in self._matcher.unused if not each.startswith("format 3")]:
                entry = migration.widened(self._stored[old], parsed(old).description, key.description, call.series)
                if entry is not None:
                    self._is_migrating = True
                    del self._matcher.unused[old]
                    return None, entry
        if self._is_strict:
            others = list(self._matcher.unused) or ["no call"]
            alike = [each for each in others if f": {call.function.name}(" in each] or others
            raise ValueError(
                f"stream: state must be from the same call, {self._text(key)!r}, got one from {alike[0]!r}."
                " To start a call that is new or has changed empty, pass strict=False"
            )
        return None, None

    def _run(self, function: Function, given: Any, lineage: Lineage | None) -> Any:
        calls.require_streaming(function)
        call = bind(function, *given)
        if function.family == CROSS:
            result, key = evaluated(function, *given), Key(calls.description(call, None))
            key = key if lineage is None else lineage.key_of(call, key.description)
        else:
            description = calls.description(call, self._settings.capacity)
            calls.require_possible(call, *self._settings)
            key = self._partly_known(call, description) if lineage is None else lineage.key_of(call, description)
            found, entry = self._entry_for(call, key)
            text = found if found is not None and lineage is None else self._text(key)
            result, self._kept[text] = advance(function, given, self._settings, text, entry)
        if lineage is not None:
            lineage.follow_call(call, key, result)
        return result

    def _text(self, key: Key) -> str:
        return key.text([*self._kept, *(self._matcher.unused if key.variant is None else ())])

    def run(self, function: Function, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        if torch.compiler.is_compiling():
            self.lineage = None  # From here on it would take a compiled call's own operations for the function's.
            return self._run(function, (arguments, keywords), None)
        if self._has_gradients and function.family != CROSS:
            _refuse_checkpointing()
        if (lineage := self.lineage) is None:
            return self._run(function, (arguments, keywords), None)
        return lineage.unwatched(lambda: self._run(function, (arguments, keywords), lineage))

    def updates(self) -> dict[str, Update]:
        for key in self._matcher.unused if self._is_strict else ():
            raise ValueError(
                f"stream: state must be from the same calls, got one more, {key!r}. To drop it, pass strict=False"
            )
        return self._kept


class OwnTick(Tick):
    """Runs one of trollfn's own functions. Its one key is of format 1, which has only the description."""

    def _text(self, key: Key) -> str:
        return f"format 1: {key.description}"

"""Runs a function on one piece of its series, and gives each of its calls their own part of the state."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from trollfn._frontend import checks, custom
from trollfn._frontend.call import FUNCTIONS, ONE_OR_SEVERAL, Function
from trollfn._frontend.entry import intercepted_by
from trollfn._ops.exporters import is_tracing, while_tracing
from trollfn._streaming import calls, watched
from trollfn._streaming.history import State
from trollfn._streaming.keys import Ambiguous, Key, has_similar_calls
from trollfn._streaming.lineage import EXPORTED, Lineage, with_paths
from trollfn._streaming.ticks import OtherCalls, OwnTick, RepeatedTick, Settings, Tick
from trollfn._streaming.updates import Update

Updates = dict[str, Update]


class Piece(NamedTuple):
    """The checked arguments of one call of `stream`."""

    chunks: tuple[Any, ...]
    kwargs: dict[str, Any]
    state: State | None
    settings: Settings
    strict: bool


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


def _of_own_function(fn: Any, piece: Piece) -> tuple[Any, Updates]:
    chunks, kwargs, state, settings, strict = piece
    function = FUNCTIONS[fn.__name__]
    calls.require_streaming(function)
    keywords = with_chunks(function, chunks, kwargs)
    for keyword in keywords:
        if keyword not in function.parameters:
            checks.choice("stream", f"each keyword for {function.name}", keyword, function.parameters)
    for parameter in function.parameters:
        if parameter not in keywords and parameter not in function.defaults:
            raise TypeError(f"stream: {function.name} needs the argument {parameter}")
    if state and not torch.compiler.is_compiling():
        try:
            repeated = RepeatedTick(state, settings)
            return intercepted_by(None, lambda: repeated.run(function, (), keywords)), repeated.updates()
        except OtherCalls:
            pass
    tick = OwnTick(state, settings, strict, {})
    return intercepted_by(None, lambda: tick.run(function, (), keywords)), tick.updates()


def _named(chunks: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Tensor]:
    """Returns the tensors among the arguments, by the names that keys give them."""
    trees = {f"chunk {at}": each for at, each in enumerate(chunks)} | kwargs
    found = [(name + path, leaf) for name, tree in trees.items() for path, leaf in with_paths(tree)]
    return {name: leaf for name, leaf in found if isinstance(leaf, Tensor)}


def _told_apart(arguments: Any) -> Any:
    """Replaces a tensor that occurs again by a view of itself, since a lineage knows a tensor by its identity."""
    tensors = [each for each in pytree.tree_leaves(arguments) if isinstance(each, Tensor)]
    if len({id(each) for each in tensors}) == len(tensors):
        return arguments
    return pytree.tree_map_only(Tensor, lambda each: each.view_as(each), arguments)


def _watched(fn: Any, piece: Piece) -> tuple[Any, Updates]:
    chunks, kwargs, state, settings, strict = piece
    chunks, kwargs = _told_apart((chunks, kwargs))
    named, exacting = _named(chunks, kwargs), list[Key]()
    while True:
        lineage = Lineage(fn, named, list(_named(chunks, {}).values())) if named else None
        tick = Tick(state, settings, strict, named, lineage, exacting)
        try:
            with lineage or contextlib.nullcontext():
                result = intercepted_by(tick, lambda: fn(*chunks, **kwargs))
        except Ambiguous as error:
            exacting.append(error.args[0])
            continue
        if isinstance(result, Iterator):
            raise calls.CannotStream("a generator", "it makes its calls after the stream has ended. Return a list")
        if tick.lineage is not None:
            tick.lineage.require_no_mixing_of_time(result)
        return result, tick.updates()


def _of_any_function(fn: Any, piece: Piece) -> tuple[Any, Updates]:
    chunks, kwargs, state, settings, strict = piece
    if isinstance(fn, torch.fx.GraphModule):
        raise calls.CannotStream("an exported module", EXPORTED)
    if torch.compiler.is_compiling() or hasattr(fn, "_torchdynamo_orig_callable"):  # Compiled code cannot be watched.
        order = watched.order_of_calls(watched.code_of(fn), *state) if state and has_similar_calls(state) else ()
        ordered = {key: state[key] for key in order} if state and order else state
        tick = Tick(ordered, settings, strict, _named(chunks, kwargs), is_in_order=bool(order))
        return intercepted_by(tick, lambda: fn(*chunks, **kwargs)), tick.updates()
    # With no tensor among the arguments, watching shows nothing, so they need no structure.
    arguments = (chunks, kwargs) if any(isinstance(each, Tensor) for each in chunks) or _named(chunks, kwargs) else None
    if strict and state and watched.has_watched(fn, arguments, tuple(state)):
        with contextlib.suppress(OtherCalls):
            repeated = RepeatedTick(state, settings)
            return intercepted_by(repeated, lambda: fn(*chunks, **kwargs)), repeated.updates()
    result, following = _watched(fn, piece)
    watched.remember(fn, arguments, tuple(following))
    return result, following


def run(fn: Any, piece: Piece) -> tuple[Any, Updates]:
    """Returns the function's result, and the update of each entry. It leaves the state as it is."""
    name = getattr(fn, "__name__", "")
    is_own = name in FUNCTIONS and getattr(fn, "__wrapped__", None) is FUNCTIONS[name].declared
    work = _of_own_function if is_own else _of_any_function
    return while_tracing("stream", lambda: work(fn, piece)) if is_tracing() else work(fn, piece)

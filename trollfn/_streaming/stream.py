"""`stream`: runs a function on one chunk of its series, and gives each of its calls their own part of the state."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from trollfn._frontend import checks, custom
from trollfn._frontend.call import FUNCTIONS, ONE_OR_SEVERAL, Function
from trollfn._frontend.entry import intercepted_by
from trollfn._ops.exporters import is_tracing, while_tracing
from trollfn._streaming import calls, familiar
from trollfn._streaming.keys import Ambiguous, Key
from trollfn._streaming.lineage import EXPORTED, Lineage, with_paths
from trollfn._streaming.ticks import OtherCalls, OwnTick, RepeatedTick, State, Tick

Result = TypeVar("Result")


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
    fn: Callable[..., Result],
    /,
    *chunks: Any,
    state: State | None = None,
    capacity: int | None = None,
    strict: bool = True,
    **kwargs: Any,
) -> tuple[Result, State]:
    """`fn` over the next piece of a series: its result for this piece, and the state to pass with the next.

    The results, concatenated, equal one call to rounding. A piece may have any length. The state is a pytree of
    tensors whose shapes never change; an empty piece gives the first one. Gradients flow through it.

    Args:
        fn: Any function or module made of trollfn calls that never look ahead, and of operations that treat each
            position alone. It must make the same calls for every piece.
        chunks: Its arguments. If `fn` is one of trollfn's own, they are its series. Cut `times`, `segments` and any
            decay per step as the series is cut.
        state: What the piece before returned, or None at the start.
        capacity: The most values that a window of `times` may hold.
        strict: With False, a call that the state cannot serve starts empty, and what no call wants is dropped.
            Otherwise either is a `ValueError`.
        kwargs: More arguments for `fn`.

    Examples:
        >>> _, state = trollfn.stream(trollfn.expanding_sum, torch.tensor([1.0, 2.0]))
        >>> trollfn.stream(trollfn.expanding_sum, torch.tensor([4.0]), state=state)[0]
        tensor([7.])
    """
    checks.function_argument("stream", "fn", fn)
    if state is not None and not (isinstance(state, dict) and all(isinstance(each, dict) for each in state.values())):
        raise checks.wrong_type("stream", "state", "None, or a state that stream returned", state)
    options = calls.checked_capacity("stream", capacity), checks.flag("stream", "strict", strict)
    name = getattr(fn, "__name__", "")
    is_own = name in FUNCTIONS and getattr(fn, "__wrapped__", None) is FUNCTIONS[name].declared
    work: Any = _of_own_function if is_own else _of_any_function
    if is_tracing():
        return while_tracing("stream", lambda: work(fn, chunks, kwargs, state, *options))  # type: ignore[no-any-return]
    return work(fn, chunks, kwargs, state, *options)  # type: ignore[no-any-return]


def _of_own_function(
    fn: Any, chunks: tuple[Any, ...], kwargs: dict[str, Any], state: State | None, capacity: int | None, strict: bool
) -> tuple[Any, State]:
    function = FUNCTIONS[fn.__name__]
    calls.require_streaming(function)
    keywords = with_chunks(function, chunks, kwargs)
    for keyword in keywords:
        checks.choice("stream", f"each keyword for {function.name}", keyword, function.parameters)
    for parameter in function.parameters:
        if parameter not in keywords and parameter not in function.defaults:
            raise TypeError(f"stream: {function.name} needs the argument {parameter}")
    if state and not torch.compiler.is_compiling():
        try:
            repeated = RepeatedTick(state, capacity)
            return intercepted_by(None, lambda: repeated.run(function, (), keywords)), repeated.state()
        except OtherCalls:
            pass
    tick = OwnTick(state, capacity, strict, {})
    return intercepted_by(None, lambda: tick.run(function, (), keywords)), tick.state()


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


def _watched(
    fn: Any, chunks: tuple[Any, ...], kwargs: dict[str, Any], state: State | None, capacity: int | None, strict: bool
) -> tuple[Any, State]:
    chunks, kwargs = _told_apart((chunks, kwargs))
    named, exacting = _named(chunks, kwargs), list[Key]()
    while True:
        lineage = Lineage(fn, named, list(_named(chunks, {}).values())) if named else None
        tick = Tick(state, capacity, strict, named, lineage, exacting)
        try:
            with lineage or contextlib.nullcontext():
                result = intercepted_by(tick, lambda: fn(*chunks, **kwargs))
        except Ambiguous as error:
            exacting.append(error.args[0])
            continue
        if isinstance(result, Iterator):
            raise calls.CannotStream("a generator", "it makes its calls after the stream has ended. Return a list")
        if tick.lineage is not None:
            tick.lineage.require_positions_apart(result)
        return result, tick.state()


def _of_any_function(
    fn: Any, chunks: tuple[Any, ...], kwargs: dict[str, Any], state: State | None, capacity: int | None, strict: bool
) -> tuple[Any, State]:
    if isinstance(fn, torch.fx.GraphModule):
        raise calls.CannotStream("an exported module", EXPORTED)
    if torch.compiler.is_compiling() or hasattr(fn, "_torchdynamo_orig_callable"):  # Compiled code cannot be watched.
        tick = Tick(state, capacity, strict, _named(chunks, kwargs))
        return intercepted_by(tick, lambda: fn(*chunks, **kwargs)), tick.state()
    # With no tensor among the arguments, watching shows nothing, so they need no structure.
    arguments = (chunks, kwargs) if any(isinstance(each, Tensor) for each in chunks) or _named(chunks, kwargs) else None
    if strict and state and familiar.is_familiar(fn, arguments, tuple(state)):
        with contextlib.suppress(OtherCalls):
            repeated = RepeatedTick(state, capacity)
            return intercepted_by(repeated, lambda: fn(*chunks, **kwargs)), repeated.state()
    result, following = _watched(fn, chunks, kwargs, state, capacity, strict)
    familiar.remember(fn, arguments, tuple(following))
    return result, following

"""`stream`: runs a function on one chunk of its series, and gives each of its calls their own part of the state."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, Protocol, TypeVar

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from trollfn._frontend import checks, custom
from trollfn._frontend.call import FUNCTIONS, ONE_OR_SEVERAL, Function
from trollfn._frontend.entry import intercepted_by
from trollfn._ops.exporters import is_tracing, while_tracing
from trollfn._streaming import calls, watched
from trollfn._streaming.history import State, checked_state
from trollfn._streaming.keys import Ambiguous, Key
from trollfn._streaming.lineage import EXPORTED, Lineage, with_paths
from trollfn._streaming.ticks import OtherCalls, OwnTick, RepeatedTick, Settings, Tick
from trollfn._streaming.updates import Update, next_state, require_no_gradient, written_in_place

Result = TypeVar("Result")
Updates = dict[str, Update]


class FastTicks(Protocol):
    """Runs some pieces of the function `fn` faster than `stream` itself does."""

    fn: Callable[..., Any]

    def tick(self, arguments: Any, state: State, settings: Settings, inplace: bool) -> tuple[Any, State] | None:
        """Returns the result and the next state, or None for a piece or a state that it cannot take."""

    def may_pack(self, arguments: Any, state: State, settings: Settings) -> bool:
        """Returns False if `tick` is known not to take such pieces."""

    def packed(self, arguments: Any, state: State, settings: Settings) -> State:
        """Returns the state that a piece has just left, in a form that `tick` takes for such pieces if it can."""


class HasFastTicks:
    """The base class of a fused function."""

    ticks: FastTicks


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
    group_count: int | None = None,
    inplace: bool = False,
    strict: bool = True,
    **kwargs: Any,
) -> tuple[Result, State]:
    """Runs `fn` on the next piece of its series, and returns its result and the state to pass with the piece after.

    The results, concatenated, equal one call on the whole, to rounding. A piece may have any length.

    Args:
        fn: Any function or module made of trollfn calls that never look ahead, and of operations that treat each
            position alone. It must make the same calls for every piece. For the fastest ticks, pass `fuse(fn)`.
        chunks: The arguments of `fn`. If that is one of trollfn's own functions, they are its series. Cut `times`,
            `segments`, `groups` and any decay for each step as the series is cut.
        state: What the piece before returned, or None at the start.
        capacity: The most values that a window of `times` may hold. It may grow from one piece to the next.
        group_count: The number of groups, if a call has `groups`. Their ids are 0 to `group_count - 1`. It may grow.
        inplace: Whether to update `state` and return it, so that a piece costs only the groups that it holds. A piece
            that fails leaves the state as it was. It takes no gradient.
        strict: With False, a call that the state cannot serve starts empty, and what no call wants is dropped.
            Otherwise either is a `ValueError`.
        kwargs: More arguments for `fn`.

    Returns:
        The result of `fn` for this piece, and the next state. A state is a pytree of tensors whose shapes do not
        depend on the pieces, and gradients flow through it.

    Examples:
        >>> _, state = trollfn.stream(trollfn.expanding_sum, torch.tensor([1.0, 2.0]))
        >>> trollfn.stream(trollfn.expanding_sum, torch.tensor([4.0]), state=state)[0]
        tensor([7.])
    """
    checks.function_argument("stream", "fn", fn)
    state = None if state is None else checked_state("stream", state)
    sizes = calls.checked_size("stream", "capacity", capacity), calls.checked_size("stream", "group_count", group_count)
    options = Settings(*sizes), checks.flag("stream", "inplace", inplace), checks.flag("stream", "strict", strict)
    if isinstance(fn, HasFastTicks) and not torch.compiler.is_compiling():
        return _of_fused(fn.ticks, chunks, kwargs, state, *options)
    return _of_plain(fn.ticks.fn if isinstance(fn, HasFastTicks) else fn, chunks, kwargs, state, *options)


def _replaced(state: State | None, following: State) -> State:
    """Gives the caller's own dict the next entries."""
    if state is None or state is following:
        return following
    state.clear()
    state.update(following)
    return state


def _of_plain(
    fn: Any,
    chunks: tuple[Any, ...],
    kwargs: dict[str, Any],
    state: State | None,
    settings: Settings,
    inplace: bool,
    strict: bool,
) -> tuple[Any, State]:
    name = getattr(fn, "__name__", "")
    is_own = name in FUNCTIONS and getattr(fn, "__wrapped__", None) is FUNCTIONS[name].declared
    work = functools.partial(
        _of_own_function if is_own else _of_any_function, fn, chunks, kwargs, state, settings, strict
    )
    result, updates = while_tracing("stream", work) if is_tracing() else work()
    return result, _replaced(state, written_in_place(state or {}, updates)) if inplace else next_state(updates)


def _of_fused(
    ticks: FastTicks,
    chunks: tuple[Any, ...],
    kwargs: dict[str, Any],
    state: State | None,
    settings: Settings,
    inplace: bool,
    strict: bool,
) -> tuple[Any, State]:
    arguments = chunks, kwargs
    if strict and state and (done := ticks.tick(arguments, state, settings, inplace)) is not None:
        return done
    if not (strict and ticks.may_pack(arguments, state or {}, settings)):
        return _of_plain(ticks.fn, chunks, kwargs, state, settings, inplace, strict)
    # Packing compiles, which may be interrupted, so the state stays as it is until that has ended.
    result, following = _of_plain(ticks.fn, chunks, kwargs, state, settings, False, strict)
    if inplace:
        require_no_gradient(following.values())
    following = ticks.packed(arguments, following, settings)
    return result, _replaced(state, following) if inplace else following


def _of_own_function(
    fn: Any, chunks: tuple[Any, ...], kwargs: dict[str, Any], state: State | None, settings: Settings, strict: bool
) -> tuple[Any, Updates]:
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


def _watched(
    fn: Any, chunks: tuple[Any, ...], kwargs: dict[str, Any], state: State | None, settings: Settings, strict: bool
) -> tuple[Any, Updates]:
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


def _of_any_function(
    fn: Any, chunks: tuple[Any, ...], kwargs: dict[str, Any], state: State | None, settings: Settings, strict: bool
) -> tuple[Any, Updates]:
    if isinstance(fn, torch.fx.GraphModule):
        raise calls.CannotStream("an exported module", EXPORTED)
    if torch.compiler.is_compiling() or hasattr(fn, "_torchdynamo_orig_callable"):  # Compiled code cannot be watched.
        order = watched.order_of_calls(watched.code_of(fn), *state) if state else ()
        ordered = {key: state[key] for key in order} if state and order else state
        tick = Tick(ordered, settings, strict, _named(chunks, kwargs), is_in_order=bool(order))
        return intercepted_by(tick, lambda: fn(*chunks, **kwargs)), tick.updates()
    # With no tensor among the arguments, watching shows nothing, so they need no structure.
    arguments = (chunks, kwargs) if any(isinstance(each, Tensor) for each in chunks) or _named(chunks, kwargs) else None
    if strict and state and watched.has_watched(fn, arguments, tuple(state)):
        with contextlib.suppress(OtherCalls):
            repeated = RepeatedTick(state, settings)
            return intercepted_by(repeated, lambda: fn(*chunks, **kwargs)), repeated.updates()
    result, following = _watched(fn, chunks, kwargs, state, settings, strict)
    watched.remember(fn, arguments, tuple(following))
    return result, following

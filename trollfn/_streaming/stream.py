"""`stream`, which chooses how a piece runs, and makes the next state."""

from collections.abc import Callable
from typing import Any, Protocol, TypeVar

import torch

from trollfn._frontend import checks
from trollfn._streaming import calls, pieces
from trollfn._streaming.history import State, checked_state
from trollfn._streaming.pieces import Piece
from trollfn._streaming.ticks import Settings
from trollfn._streaming.updates import next_state, require_no_gradient, written_in_place

Result = TypeVar("Result")


class FastTicks(Protocol):
    """Runs some pieces of the function `fn` faster than `stream` itself does, on a state that it has packed."""

    fn: Callable[..., Any]

    def tick(self, piece: Piece, inplace: bool) -> tuple[Any, State] | None:
        """Returns the result and the next state, or None for a piece or a state that it cannot take."""

    def may_pack(self, piece: Piece) -> bool:
        """Returns False if `tick` is known not to take such pieces."""

    def packed(self, piece: Piece, state: State) -> State:
        """Returns the state that the piece has left, in a form that `tick` takes for such pieces if it can."""


class HasFastTicks:
    """The base class of a fused function."""

    ticks: FastTicks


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
    piece = Piece(chunks, kwargs, state, Settings(*sizes), checks.flag("stream", "strict", strict))
    inplace = checks.flag("stream", "inplace", inplace)
    if not isinstance(fn, HasFastTicks):
        return _of_plain(fn, piece, inplace)
    if not strict or torch.compiler.is_compiling():
        return _of_plain(fn.ticks.fn, piece, inplace)
    return fn.ticks.tick(piece, inplace) or _of_fused(fn.ticks, piece, inplace)


def _replaced(state: State | None, following: State) -> State:
    """Gives the caller's own dict the next entries."""
    if state is None:
        return following
    state.clear()
    state.update(following)
    return state


def _of_plain(fn: Any, piece: Piece, inplace: bool) -> tuple[Any, State]:
    result, updates = pieces.run(fn, piece)
    if inplace:
        return result, _replaced(piece.state, written_in_place(piece.state or {}, updates))
    return result, next_state(updates)


def _of_fused(ticks: FastTicks, piece: Piece, inplace: bool) -> tuple[Any, State]:
    """Runs a piece that `tick` has not taken, and packs the state for the next."""
    if not ticks.may_pack(piece):
        return _of_plain(ticks.fn, piece, inplace)
    # Packing compiles, which may be interrupted, so the state stays as it is until that has ended.
    result, following = _of_plain(ticks.fn, piece, False)
    if inplace:
        require_no_gradient(following.values())
    following = ticks.packed(piece, following)
    return result, _replaced(piece.state, following) if inplace else following

"""`stream` and `reindex_state` for `trollfn.numpy`, whose states hold arrays."""

from typing import Any

import numpy as np
from torch.utils import _pytree as pytree

import trollfn
from trollfn._frontend import call as table
from trollfn._frontend.entry import intercepted_by
from trollfn._interop import arrays
from trollfn._interop.arguments import Arguments
from trollfn._interop.functions import FUNCTIONS, Function
from trollfn._interop.tensors import arrays_in, tensors_in
from trollfn._streaming.history import State
from trollfn._streaming.keys import PART
from trollfn._streaming.pieces import with_chunks


class _OwnFunction:
    """Streams one of trollfn's own functions, so that its state is the same as the tensor function's.

    Datetimes as values take more than one call of that function. The keys of each further call get a prefix.
    """

    def __init__(self, state: State | None, options: Arguments) -> None:
        self._stored, self._options = state, options
        self.kept: State = {}

    def _stored_under(self, prefix: str) -> Any:
        if not isinstance(self._stored, dict):  # The tensor function says what is wrong with it.
            return self._stored
        if not prefix:
            return {key: entry for key, entry in self._stored.items() if not f"{key}".startswith(PART)}
        return {key.removeprefix(prefix): entry for key, entry in self._stored.items() if key.startswith(prefix)}

    def run(self, function: table.Function, values: tuple[Any, ...], keywords: Arguments) -> Any:
        prefix, fn = f"{PART}{len(self.kept)}, " if self.kept else "", getattr(trollfn, function.name)
        result, state = trollfn.stream(fn, state=self._stored_under(prefix), **self._options, **keywords)
        self.kept |= {prefix + key: entry for key, entry in state.items()}
        return result


def _streamed(fn: Function, chunks: tuple[Any, ...], kwargs: Arguments, state: Any, options: Arguments) -> Any:
    name = getattr(fn, "__name__", "")
    if FUNCTIONS.get(name) is fn:
        chunks, kwargs = (), with_chunks(table.FUNCTIONS[name], chunks, kwargs)
        if table.FUNCTIONS[name].family != table.CROSS:
            own = _OwnFunction(state, options)
            return intercepted_by(own, lambda: fn(**kwargs)), arrays_in(own.kept)
    return arrays.in_terms_of_arrays(lambda: trollfn.stream(fn, *chunks, state=state, **options, **kwargs))


def stream(
    fn: Function,
    /,
    *chunks: Any,
    state: Any = None,
    capacity: int | None = None,
    group_count: int | None = None,
    inplace: bool = False,
    strict: bool = True,
    **kwargs: Any,
) -> Any:
    """`trollfn.stream`, for a function of arrays that is made of `trollfn.numpy` calls. The state holds arrays.

    Args:
        fn: A function of `trollfn.numpy` calls that never look ahead, and of operations that treat each position
            alone. It must make the same calls for every piece.
        chunks: Its arguments, which are the next piece of each series.
        state: What the piece before returned, or None at the start.
        capacity: The most values that a window of `times` may hold.
        group_count: The number of groups, if a call has `groups`. Those must be integers from 0 to `group_count - 1`.
        inplace: As in `trollfn.stream`.
        strict: As in `trollfn.stream`.
        kwargs: More arguments for `fn`.

    Returns:
        The result of `fn` for this piece, and the state to pass with the next.

    Examples:
        >>> _, state = tn.stream(tn.expanding_sum, np.array([1.0, 2.0]))
        >>> tn.stream(tn.expanding_sum, np.array([4.0]), state=state)[0]
        array([7.])
    """
    options = {"capacity": capacity, "group_count": group_count, "inplace": inplace, "strict": strict}
    stored = (
        pytree.tree_map_only(np.ndarray, lambda each: np.require(each, requirements="W"), state) if inplace else state
    )
    result, following = _streamed(fn, chunks, kwargs, tensors_in("stream", "state", stored), options)
    if not inplace or state is None:
        return result, following
    state.clear()
    state.update(following)
    return result, state


def reindex_state(state: Any, index: Any) -> Any:
    """`trollfn.reindex_state`, for a state that holds arrays.

    Args:
        state: What `stream` returned. It is not changed.
        index: For each series of the next piece, its place in `state`, or -1 for one that starts with that piece.

    Returns:
        A state for `len(index)` series.

    Examples:
        >>> _, state = tn.stream(tn.expanding_sum, np.array([[1.0], [10.0]]))
        >>> tn.stream(tn.expanding_sum, np.array([[2.0], [3.0]]), state=tn.reindex_state(state, [1, -1]))[0]
        array([[12.],
               [ 3.]])
    """
    return arrays_in(trollfn.reindex_state(tensors_in("reindex_state", "state", state), index))

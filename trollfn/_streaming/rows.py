"""Selects, adds and restarts the rows of a state, of which it has one for each series or group.

What a new row starts with depends on its call, as the `init` of a scan does. So a new row is only marked as `NEW`, and
the next piece fills it in.
"""

import functools
import operator
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from trollfn._frontend import checks
from trollfn._frontend.call import FUNCTIONS, REGRESSORS, ROLLING
from trollfn._stats.regression.wide_fits import MOST_FUSED
from trollfn._streaming.history import Entry, State, checked_state, values_in
from trollfn._streaming.keys import PART, Key, parsed

NEW = "new"
Axes = Callable[[str], tuple[int, ...]]  # from a tensor's name to its dimensions of series
_NAME = "reindex_state"


def before_time(name: str) -> tuple[int, ...]:
    return (-2,)


def axes_of(key: Key) -> Axes:
    """A running matrix holds a state for each pair of series, and a wide fit one for each pair of its variables."""
    function = FUNCTIONS[key.function]
    if function.family == ROLLING or key.has_groups:
        return before_time
    if function.is_matrix:
        return lambda name: (-3, -2)
    if function.x_is == REGRESSORS and key.argument("x").count("...") > MOST_FUSED:
        return lambda name: (-3,) if name.startswith(("carried", "links", "remainders")) else (-2,)
    return before_time


def _sizes(entry: Entry, axes: Axes) -> set[int]:
    """Returns the sizes of the entry's dimensions of series. A tensor that all series share adds 1, or nothing."""
    for name, each in entry.items():
        checks.tensor("stream", f"the state's {name!r}", each)
    return {each.shape[axis] for name, each in entry.items() for axis in axes(name) if each.ndim >= -axis}


def count_of_groups(entry: Entry) -> int:
    if len(sizes := _sizes(entry, before_time)) != 1:
        shapes = {name: tuple(each.shape) for name, each in entry.items()}
        raise ValueError(f"stream: the state's tensors must all have a row for each group, got shapes {shapes}")
    return max(sizes)


def with_a_row_for_each_series(entry: Entry) -> Entry:
    """Expands the tensors that say how far a stream has come, which series that started together share."""
    beside = {"current": values_in(entry), "started": entry.get("time"), "carried 0": entry.get("carried 1")}
    return entry | {
        name: entry[name].expand(*like.shape[:-1], entry[name].shape[-1] if entry[name].ndim else 1)
        for name, like in beside.items()
        if name in entry and like is not None
    }


def _along(mask: Tensor, axes: Sequence[int]) -> Tensor:
    return functools.reduce(operator.or_, [mask.reshape(-1, *[1] * (-axis - 1)) for axis in axes])


def reindexed(entry: Entry, index: Tensor, axes: Axes) -> Entry:
    count = max(_sizes(entry, axes))

    def selected(tensor: Tensor, dims: Sequence[int]) -> Tensor:
        for axis in dims:
            if tensor.ndim >= -axis and tensor.shape[axis] == count:
                padding = [0, 0] * (-axis - 1) + [1, 0]  # This puts a row of zeros where -1 points.
                tensor = torch.nn.functional.pad(tensor, padding).index_select(axis, index.to(tensor.device) + 1)
        return tensor.clone()

    result = {name: selected(each, (-1,) if name == NEW else axes(name)) for name, each in entry.items()}
    is_new = (index < 0).to(next(iter(entry.values())).device)
    return result | ({NEW: is_new | result.get(NEW, False)} if is_new.any() else {})


def started(entry: Entry, first: Entry, axes: Axes, shares_time: bool = False) -> Entry:
    """Gives each new row its part of `first`, the entry of a stream that has seen nothing."""
    is_new, entry = checks.tensor("stream", f"the state's {NEW!r}", entry[NEW]), dict(entry)
    del entry[NEW]
    if is_new.ndim != 1 or is_new.dtype != torch.bool or not _sizes(entry, axes) <= {1, len(is_new)}:
        raise checks.wrong_value("stream", f"the state's {NEW!r}", "a bool for each series", is_new)

    def restarted(name: str, tensor: Tensor) -> Tensor:
        if not all(tensor.ndim >= -axis and tensor.shape[axis] == len(is_new) for axis in axes(name)):
            return tensor
        start = first.get(name, tensor.new_zeros(()))
        if any(own not in (1, size) for own, size in zip(start.shape[::-1], tensor.shape[::-1], strict=False)):
            allowed = f"of shape {tuple(start.shape)}, to continue with this piece"
            raise checks.wrong_value("stream", f"the state's {name!r}", allowed, tensor)
        return start.to(tensor.dtype).where(_along(is_new, axes(name)), tensor).contiguous()

    entry = entry if shares_time else with_a_row_for_each_series(entry)
    return {name: restarted(name, each) for name, each in entry.items()}


def _checked_index(index: object, count: int) -> Tensor:
    allowed = "a list or a one-dimensional tensor of integers"
    try:
        rows = torch.as_tensor(index)
    except (TypeError, ValueError, RuntimeError):
        raise checks.wrong_type(_NAME, "index", allowed, index) from None
    if rows.ndim != 1 or (len(rows) and (rows.is_floating_point() or rows.is_complex() or rows.dtype == torch.bool)):
        raise checks.wrong_value(_NAME, "index", allowed, rows)
    rows = rows.long()
    if (is_wrong := (rows < -1) | (rows >= count)).any():
        allowed = f"from 0 to {count - 1} for one of the state's {count} series, or -1 for a new one"
        raise checks.wrong_value(_NAME, "each of index", allowed, int(rows[is_wrong][0]))
    return rows


def reindex_state(state: State, index: Sequence[int] | Tensor) -> State:
    """Returns the state of a `stream` for other series: some of its own in any order, and new ones.

    The series are the last dimension of the chunks apart from time. With `groups`, they are the groups. A call on what
    all series share, such as their mean, keeps its state.

    Args:
        state: What `stream` returned. It is not changed.
        index: For each series of the next piece, its place in `state`, or -1 for one that starts with that piece.

    Returns:
        A state for `len(index)` series.

    Examples:
        >>> _, state = trollfn.stream(trollfn.expanding_sum, torch.tensor([[1.0, 2.0], [10.0, 20.0]]))
        >>> state = trollfn.reindex_state(state, [1, -1])  # The first series leaves, and a new one joins.
        >>> trollfn.stream(trollfn.expanding_sum, torch.tensor([[30.0], [5.0]]), state=state)[0]
        tensor([[60.],
                [ 5.]])
    """
    keys = {
        text: parsed(text.partition(", ")[2] if f"{text}".startswith(PART) else text)
        for text in checked_state(_NAME, state)
    }
    has_groups = any(key.has_groups for key in keys.values())
    counts = {
        text: max(_sizes(state[text], axes_of(key)), default=-1)
        for text, key in keys.items()
        if key.has_groups == has_groups
    }
    if (count := max(counts.values(), default=-1)) < 0:
        raise ValueError(f"{_NAME}: state must have a dimension of series. Stream one series as a chunk of one row")
    for text, own in counts.items():
        if own not in (-1, 1, count):
            raise ValueError(f"{_NAME}: every call must have the state's {count} series, got {own} in {text!r}")
    rows = _checked_index(index, count)
    return {
        text: reindexed(entry, rows, axes_of(keys[text]))
        if counts.get(text) == count
        else {name: each.clone() for name, each in entry.items()}
        for text, entry in state.items()
    }

"""Streams a call with `groups`. Its entry has a row for each group, in the dimension before time.

A piece holds more positions of some groups than of others, and padding would count as time. So each group's count is
split into powers of two. A *round* takes that many positions from each group that has them, which makes a rectangle
that streams as any batch of series does. A piece takes at most one round for each bit of its length.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from trollfn._frontend import bad_times, checks
from trollfn._frontend.call import Call
from trollfn._frontend.groups import segments_or_groups
from trollfn._streaming import calls, rows
from trollfn._streaming.history import Entry, History
from trollfn._streaming.positions import Timeline, timeline_of
from trollfn._streaming.trailing import without_answers
from trollfn._streaming.updates import Update


class _Round(NamedTuple):
    members: Tensor | None  # which of the piece's groups take part, unless all do
    positions: Tensor  # a row for each of those
    is_invalid: Tensor | None = None  # whether its one id is out of range, where that cannot raise


def wrong_id(function: str, found: int, count: int) -> ValueError:
    return checks.wrong_value(function, "each of groups", f"from 0 to {count - 1}, as group_count is {count}", found)


def _ids(timeline: Timeline) -> Tensor:
    ids: Tensor = timeline.call.options["groups"]
    if ids.numel() != timeline.length:
        allowed, remedy = "the same for every series, in a stream", "Join the series into one, with distinct ids"
        raise checks.wrong_value(timeline.call.function.name, "groups", allowed, ids, remedy)
    return ids.flatten().long()


def _rounds(function: str, ids: Tensor, count: int) -> tuple[Tensor, list[_Round]]:
    """Returns the groups that the piece changes, and its rounds."""
    positions = torch.arange(len(ids), device=ids.device)
    if not len(ids):
        return ids.new_zeros(1), [_Round(None, positions[None])]
    if bad_times.may_not_raise(ids):  # No shape may depend on the ids, so each position is a round.
        valid = ids.clamp(0, count - 1)
        if len(ids) == 1:
            return valid, [_Round(None, positions[None], (valid != ids)[0])]
        each = [_Round(valid[at, None], positions[at, None, None], valid[at] != ids[at]) for at in range(len(ids))]
        return torch.arange(count, device=ids.device), each
    if (is_invalid := (ids < 0) | (ids >= count)).any():
        raise wrong_id(function, int(ids[is_invalid][0]), count)
    if len(ids) == 1:
        return ids, [_Round(None, positions[None])]
    ordered, order = ids.sort(stable=True)
    touched, sizes = ordered.unique_consecutive(return_counts=True)
    ends, rounds = sizes.cumsum(0), []
    for size in [2**bit for bit in reversed(range(int(sizes.max()).bit_length()))]:
        if len(members := (sizes & size).nonzero()[:, 0]):
            firsts = (ends - sizes % (2 * size))[members]
            rounds.append(_Round(members, order[firsts[:, None] + positions[:size]]))
    return touched, rounds


def _advanced(timeline: Timeline, positions: Tensor, capacity: int | None, entry: Entry | None) -> tuple[Any, Entry]:
    """Runs one rectangle. The call has its rows in front, where they leave the user's own dimensions in place."""
    history = History(entry and {name: each.movedim(-2, 0) if each.ndim else each for name, each in entry.items()})
    result = calls.advance(timeline.at(positions), capacity, history)
    kept = rows.with_a_row_for_each_series(history.kept)
    return result, {name: each.movedim(0, -2) if each.ndim else each for name, each in kept.items()}


def _without_new_positions(timeline: Timeline, capacity: int | None, count: int, entry: Entry | None) -> Entry:
    nothing = timeline.call.options["groups"].new_zeros((count, 0), dtype=torch.int64)
    kept = _advanced(timeline, nothing, capacity, entry)[1]
    return {name: each.clone(memory_format=torch.contiguous_format) for name, each in kept.items()}


def _with_every_group(timeline: Timeline, capacity: int | None, count: int, entry: Entry | None) -> Entry:
    if entry is None:
        return _without_new_positions(timeline, capacity, count, None)
    if (stored := rows.count_of_groups(entry)) > count:
        remedy = "To drop groups, use reindex_state"
        raise checks.wrong_value("stream", "group_count", f"at least the state's, {stored}", count, remedy)
    if stored < count:
        index = torch.arange(count)
        entry = rows.reindexed(entry, index.masked_fill(index >= stored, -1), rows.before_time)
    if rows.NEW in entry:
        entry = rows.started(entry, _without_new_positions(timeline, capacity, count, None), rows.before_time)
    return entry


def _selected(entry: Entry, index: Tensor) -> Entry:
    return {name: each.index_select(-2, index) if each.ndim else each for name, each in entry.items()}


def _forms(entry: Entry) -> dict[str, torch.dtype]:
    return {name: each.dtype for name, each in entry.items()}


def _along_time(timeline: Timeline, round: _Round, output: Tensor) -> tuple[Tensor, int]:
    """Joins the rows of a round's output, and returns its dimension of time too."""
    function, ndim = timeline.call.function, timeline.ndim
    first, time = (-ndim - 2, -3) if function.is_matrix else (-ndim - 1, timeline.axis - ndim)
    if output.ndim < -first or (output.shape[first], output.shape[time]) != round.positions.shape:
        raise calls.CannotStream(function.name, "with groups, its function captures a tensor that changes its shape")
    output = output.movedim(first, time - 1).flatten(time - 1, time)
    return output if round.is_invalid is None else without_answers(output, round.is_invalid), time


def _assembled(timeline: Timeline, rounds: list[_Round], results: list[Any]) -> Any:
    """Puts the outputs of the rounds back in the order of the piece."""
    places = None if timeline.length <= 1 else torch.cat([each.positions.flatten() for each in rounds]).argsort()

    def joined(*outputs: Any) -> Any:
        if outputs[0] is None:
            return None
        pieces, (time, *_) = zip(
            *[_along_time(timeline, *pair) for pair in zip(rounds, outputs, strict=True)], strict=True
        )
        return pieces[0] if places is None else torch.cat(pieces, time).index_select(time, places)

    def of_the_last_position(*carries: Tensor) -> Tensor:
        if places is None:
            return carries[0][0]
        last = torch.cat([each.positions[:, -1] for each in rounds]).argmax(0, keepdim=True)
        return torch.cat(carries).index_select(0, last)[0]

    if "init" not in timeline.call.options:
        return pytree.tree_map(joined, *results)
    carries, outputs = zip(*results, strict=True)
    return pytree.tree_map(of_the_last_position, *carries), pytree.tree_map(joined, *outputs)


def advance(call: Call, capacity: int | None, count: int, entry: Entry | None) -> tuple[Any, Update]:
    name = call.function.name
    segments_or_groups(name, call.options["segments"], call.options["groups"])  # It refuses the two together.
    timeline = timeline_of(call)
    touched, rounds = _rounds(name, _ids(timeline), count)
    entry = _with_every_group(timeline, capacity, count, entry)
    changed, results = _selected(entry, touched), []
    for members, positions, is_invalid in rounds:
        before = changed if members is None else _selected(changed, members)
        result, after = _advanced(timeline, positions, capacity, before)
        if _forms(after) != _forms(before):  # A series has changed between floats and integers, and so must every row.
            return advance(call, capacity, count, _without_new_positions(timeline, capacity, count, entry))
        if is_invalid is not None:
            after = {name: before[name].where(is_invalid, each) for name, each in after.items()}
        changed = after if members is None else Update(after, members, changed).applied()
        results.append(result)
    return _assembled(timeline, rounds, results), Update(changed, touched, entry)

"""Builds the programs that find window bounds from times, segments or a tensor of window sizes.

A *search* is a predicate on one step of the series and one query. It is true for the steps before some position, and
false from there on. The step and the query each hold a time if there are times, and then a segment number if there are
segments.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from trollfn._ir.intrinsics import is_finite
from trollfn._ir.monoids import Monoid, Place, Reduction, Values
from trollfn._ir.program import Program
from trollfn._ir.tracer import trace

EARLIEST, LATEST = -(2**63), 2**63 - 1


class Edge(NamedTuple):
    """One edge of a time window. A query's last field is the edge's offset in time, as a uint64 for integer times."""

    is_end: bool
    is_closed: bool


def _is_before(edge: Edge, time: Tensor, query: Tensor, reach: Tensor) -> Tensor:
    if not time.dtype.is_floating_point:  # Each sum wraps round at most once, and `reach` allows for an open end.
        if edge.is_end:
            return time <= torch.where(query + reach < query, LATEST, query + reach)
        return time < torch.where(query - reach > query, EARLIEST, query - reach)
    # Even if `reach` is lost to rounding, the window must still hold the query's own time.
    if edge.is_end:
        return time <= query + reach if edge.is_closed else (time < query + reach) | (time <= query)
    return time < query - reach if edge.is_closed else (time <= query - reach) & (time < query)


@functools.cache
def time_search(edge: Edge, dtypes: tuple[torch.dtype, ...]) -> Program:
    def search(step: Values, query: Values) -> list[Tensor]:
        earlier = _is_before(edge, step[0], query[0], query[-1])
        return [earlier if len(step) == 1 else (step[1] < query[1]) | ((step[1] == query[1]) & earlier)]

    return trace(search, torch.float32, step=dtypes, query=(*dtypes, dtypes[0]))


@functools.cache
def segment_search(is_end: bool, dtype: torch.dtype) -> Program:
    def search(step: Values, query: Values) -> list[Tensor]:
        return [step[0] <= query[0] if is_end else step[0] < query[0]]

    return trace(search, torch.float32, step=[dtype], query=[dtype])


@functools.cache
def disorder(dtypes: tuple[torch.dtype, ...]) -> Program:
    """Returns a program that says whether a step's time is invalid: earlier than the previous one, or not finite."""

    def check(before: Values, step: Values) -> list[Tensor]:
        falls = step[0] < before[0] if len(step) == 1 else (step[0] < before[0]) & (step[1] == before[1])
        return [falls | ~is_finite(step[0]) if dtypes[0].is_floating_point else falls]

    return trace(check, torch.float32, before=dtypes, step=dtypes)


def around(window: Any, center: bool, closed: str) -> tuple[Any, Any]:
    """Returns how far a window of `window` positions reaches back and ahead."""
    ahead = (window - 1) // 2 if center else 0
    return window - ahead - int(closed not in ("left", "both")), ahead - int(closed in ("left", "neither"))


@functools.cache
def of_positions(center: bool, closed: str, follows: bool, index: torch.dtype) -> Reduction:
    """Returns an elementwise reduction from each position's window size to its bounds.

    It gives the start, then the end if `center`, and then the least count if `follows`, which is the window size. The
    run-time scalars are the series' length and `min_periods`.
    """

    def finish(state: Tensor, place: Place) -> Sequence[Tensor]:
        length, least = (each.to(torch.int64) for each in place.numbers)
        is_empty = place.own[0] < least.clamp(min=1)
        before, after = around(place.own[0].clamp(min=1).minimum(2 * length + 2).to(index), center, closed)
        high = (place.position + after + 1).minimum(length.to(index))
        low = torch.where(is_empty, high, (place.position - before).clamp(min=0))
        own = place.own[0].clamp(min=1).minimum(length + 1).to(index)
        return [low, *[high] * center, *[own] * follows]

    unused = Monoid(lambda window: window, lambda old, new: new, commutes=True)
    return Reduction(unused, (torch.int64,), torch.float64, index, finish=finish, numbers=2)


class _Runs(NamedTuple):
    count: Tensor  # type: ignore[assignment]
    first: Tensor
    last: Tensor


def _merge_runs(old: _Runs, new: _Runs) -> _Runs:
    has_old, has_new = old.count > 0, new.count > 0
    count = old.count + new.count - (has_old & has_new & (old.last == new.first)).to(old.count.dtype)
    return _Runs(count, torch.where(has_old, old.first, new.first), torch.where(has_new, new.last, old.last))


@functools.cache
def numbering(ids: torch.dtype, index: torch.dtype) -> Reduction:
    """Returns an expanding reduction that counts how often the id has changed so far."""
    runs = Monoid(lambda id: _Runs(torch.ones_like(id, dtype=index), id, id), _merge_runs)
    return Reduction(runs, (ids,), torch.float32, index, finish=lambda state, place: [state.count - 1])

"""Defines the op that sorts interleaved groups by id. The sort is stable, so each group keeps its own order."""

from collections.abc import Sequence

import torch
from torch import Tensor

from trollfn._backends.choice import backend_of, kernels_for
from trollfn._eager.basics import is_capturing
from trollfn._ir.portable import stably_sorted
from trollfn._ops.registration import define_constant

_MOST_COUNTERS = 2**22  # So many counters fit in cache. One block per series may still need more.
_LEAST_COUNTED = 2**12  # With fewer ids, sorting them is faster than reading their range.
_SHORTEST_ROW = 256  # Each row has counters and a task of its own.
MOST_COUNTED = 2**30  # The counters are int32.


def _counted(places: Tensor, ids: Tensor, least: Tensor, kinds: int, inverts: bool) -> tuple[Tensor, Tensor]:
    """Writes the sort's permutation or its inverse. Returns where each of the `kinds` starts and stops when sorted."""
    length, engine = ids.shape[-1], kernels_for(ids, "kernels.counting")
    series = ids.numel() // length
    most = min(
        engine.STRETCHES // series, _MOST_COUNTERS // (series * kinds), length // max(kinds, _LEAST_COUNTED // 4)
    )
    stretch = -(-length // max(most, 1))
    counters = ids.new_zeros((*ids.shape[:-1], -(-length // stretch), kinds), dtype=torch.int32)
    engine.count(counters.flatten(-2), ids, least, stretch)
    totals = counters.sum(-2, keepdim=True, dtype=torch.int32)
    stops = totals.cumsum(-1, dtype=torch.int32)
    firsts = stops - totals
    starts = firsts + (counters.cumsum(-2, dtype=torch.int32) - counters)
    engine.count(starts.flatten(-2), ids, least, stretch, places, inverts)
    return firsts[..., 0, :], stops[..., 0, :]


def counting_sort(places: Tensor, ordered: Tensor, ids: Tensor, least: Tensor, kinds: int) -> None:
    """Writes each step's position after sorting, and the sorted ids. Those lie in a range of `kinds` from `least`."""
    kernels_for(ids, "kernels.counting").write_sorted(ordered, least, *_counted(places, ids, least, kinds, False))


def counted_members(ids: Tensor, least: Tensor, kinds: int) -> tuple[Tensor, Tensor]:
    """Returns `order` and `edges`: the id `least + k` is at the positions `order[edges[k] : edges[k + 1]]`."""
    order = ids.new_empty(ids.shape, dtype=torch.int64)
    return order, torch.nn.functional.pad(_counted(order, ids, least, kinds, True)[1].long(), (1, 0))


def countable_range(ids: Tensor) -> tuple[Tensor, int] | None:
    """Returns the least id and the size of the ids' range, if a counting sort suits them. This syncs the device."""
    backend, length = backend_of(ids), ids.shape[-1]
    if (
        backend == "tensor"
        or ids.numel() < _LEAST_COUNTED
        or not _SHORTEST_ROW <= length < MOST_COUNTED
        or is_capturing(ids)
    ):
        return None
    ends = torch.stack(ids.aminmax())
    least, greatest = ends.tolist()
    return (ends[0], greatest - least + 1) if greatest - least < length else None


def _by_sorting(ids: Tensor, function: str) -> tuple[Tensor, Tensor]:
    ordered, order = stably_sorted(ids)
    return order.scatter(-1, order, torch.arange(ids.shape[-1], device=ids.device).expand(ids.shape)), ordered


def _write(outputs: Sequence[Tensor], ids: Tensor, function: str) -> None:
    if (countable := countable_range(ids)) is not None:
        counting_sort(outputs[0], outputs[1], ids, *countable)
    else:
        for output, result in zip(outputs, _by_sorting(ids, function), strict=True):
            output.copy_(result)


# Takes int64 ids, and returns each step's position after sorting, and the sorted ids.
group_places_op = define_constant(
    "group_places(Tensor ids, str function) -> (Tensor, Tensor)",
    allocate=lambda ids, function: (ids.new_empty(ids.shape), ids.new_empty(ids.shape)),
    write=_write,
    composite=_by_sorting,
)

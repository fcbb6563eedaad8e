"""Handles interleaved groups. Sorting the steps by group id makes each group contiguous, so that it is a segment."""

from typing import Any

import torch
from torch import Tensor

from trollfn._backends.choice import backend_of, kernels_for
from trollfn._backends.specs import suits_the_kernels_of_runs
from trollfn._eager.basics import taken
from trollfn._eager.times import signed
from trollfn._frontend import checks
from trollfn._ops.indexing.groups import MOST_COUNTED, counting_sort, group_places_op
from trollfn._runtime import recorder
from trollfn._runtime.guards import may_be_differentiated

# The name of an option that only `trollfn.numpy` sets. The steps of each group are then sorted by their times too.
SORTS_TIMES = "sorts_times"

_LEAST_MOVED_BY_A_KERNEL = 2**16  # Fewer values are not worth compiling a kernel for.


def _are_plain_on_a_cpu(*tensors: Tensor) -> bool:
    """Returns whether code may read these tensors' values, or hand them to a kernel, with no op around it."""
    return tensors[0].is_cpu and not may_be_differentiated(tensors)


def _range_unless_in_runs(ids: Tensor, must_rise: bool) -> tuple[int, int] | None:
    """Returns the least and the greatest id, or None if the steps of each id are neighbours already."""
    least, greatest, rises, falls = kernels_for(ids, "kernels.runs").survey(ids)
    if not falls:
        return None
    runs = 1 + rises + falls
    # With more runs than ids in the range, one comes back. And checking very short runs costs more than sorting them.
    if not must_rise and runs <= min(greatest - least + 1, len(ids) // 8):
        return None if len(ids.unique_consecutive().unique()) == runs else (least, greatest)
    return least, greatest


def _sorted_long_row(function: str, ids: Tensor, has_queries: bool) -> tuple[Tensor | None, Tensor]:
    """Works like the op, for ids whose values a CPU may look at. Its results are as narrow as those values allow."""
    ends = recorder.as_one_step(_range_unless_in_runs, ids.flatten(), has_queries)
    if ends is None:
        return None, ids
    least, greatest = ends
    if not greatest - least < ids.numel() < MOST_COUNTED:
        return group_places_op(ids.long(), function)  # type: ignore[no-any-return]
    is_narrow = not has_queries and -(2**15) <= least <= greatest < 2**15
    places = ids.new_empty(ids.shape, dtype=torch.int32)
    ordered = ids.new_empty(ids.shape, dtype=torch.int16 if is_narrow else ids.dtype)
    counting_sort(places, ordered, ids, ids.new_full((), least, dtype=torch.int64), greatest - least + 1)
    return places, ordered


class Groups:
    """A call's `groups`, passed in place of its segments. The sort is cached, so several windows share it.

    With `has_queries` the sorted ids must rise, because `at_groups` are searched for among them.
    """

    def __init__(self, ids: Tensor, has_queries: bool = False, sorts_times: bool = False) -> None:
        self.ids, self._has_queries, self._sorts_times = ids, has_queries, sorts_times
        self._sorted: tuple[Tensor | None, Tensor] | None = None

    def sorted(self, function: str, aligned: Tensor, times: Tensor | None = None) -> tuple[Tensor | None, Tensor]:
        """Returns each step's position after sorting, or None if no step needs to move, and the sorted ids."""
        if self._sorted is None:
            self._sorted = self._sort(function, aligned, times)
        return self._sorted

    def _sort(self, function: str, ids: Tensor, times: Tensor | None) -> tuple[Tensor | None, Tensor]:
        if self._sorts_times and times is not None:
            by_time = signed(times).argsort(dim=-1, stable=True)
            places, ordered = group_places_op(taken(ids.long(), by_time), function)
            return put_in_order(places, by_time), ordered
        ids = ids if ids.dtype.is_signed and not self._has_queries else ids.long()
        if _are_plain_on_a_cpu(ids) and ids.numel() == ids.shape[-1] and suits_the_kernels_of_runs(ids):
            return _sorted_long_row(function, ids, self._has_queries)
        return group_places_op(ids.long(), function)  # type: ignore[no-any-return]


def segments_or_groups(
    function: str, segments: Tensor | None, groups: Tensor | None, has_queries: bool = False, sorts_times: bool = False
) -> Any:
    if groups is None:
        return segments
    if segments is not None:
        raise ValueError(f"{function}: groups take the place of segments. Pass one, or combine both in one id")
    return Groups(checks.segments(function, groups, "groups"), has_queries, sorts_times)


def _suits_a_kernel(x: Tensor, places: Tensor) -> bool:
    if not _are_plain_on_a_cpu(x, places) or x.numel() < _LEAST_MOVED_BY_A_KERNEL:
        return False
    return x.dtype in (torch.float32, torch.float64, torch.int64) and backend_of(x) == "llvm"


def _permuted(x: Tensor, places: Tensor, is_inverse: bool) -> Tensor:
    x, places = torch.broadcast_tensors(x, places)
    output = torch.empty_like(x)
    kernels_for(x, "kernels.permute").permute(output, x, places, is_inverse)
    return output


def put_in_order(x: Tensor, places: Tensor) -> Tensor:
    """Moves each step of `x` to its position in `places`. Time is last in both tensors, and they broadcast."""
    if x.dtype in (torch.uint16, torch.uint32, torch.uint64):  # Torch cannot scatter these.
        return put_in_order(x.long(), places).to(x.dtype)
    if _suits_a_kernel(x, places):
        return _permuted(x, places, False)
    x, places = torch.broadcast_tensors(x, places.long())
    return torch.empty_like(x).scatter(-1, places, x)


def put_back(x: Tensor, places: Tensor, step: int) -> Tensor:
    """Undoes `put_in_order`, and keeps every `step`-th position."""
    return _permuted(x, places, True) if step == 1 and _suits_a_kernel(x, places) else taken(x, places[..., ::step])

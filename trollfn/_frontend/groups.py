"""Handles interleaved groups. Sorting the steps by group id makes each group contiguous, so that it is a segment."""

from typing import Any

import torch
from torch import Tensor

from trollfn._frontend import checks
from trollfn._ops.indexing.groups import group_places_op


class Groups:
    """A call's `groups`, passed in place of its segments. The sort is cached, so several windows share it."""

    def __init__(self, ids: Tensor) -> None:
        self.ids = ids
        self._sorted: tuple[Tensor, Tensor] | None = None

    def sorted(self, function: str, aligned: Tensor) -> tuple[Tensor, Tensor]:
        """Returns each step's position after sorting by group, and the sorted ids."""
        if self._sorted is None:
            self._sorted = group_places_op(aligned.long(), function)
        return self._sorted


def segments_or_groups(function: str, segments: Tensor | None, groups: Tensor | None) -> Any:
    if groups is None:
        return segments
    if segments is not None:
        raise ValueError(f"{function}: groups take the place of segments. Pass one, or combine both in one id")
    return Groups(checks.segments(function, groups, "groups"))


def put_in_order(x: Tensor, places: Tensor) -> Tensor:
    """Moves each step of `x` to its position in `places`. Time is last in both tensors, and they broadcast."""
    if x.dtype in (torch.uint16, torch.uint32, torch.uint64):  # Torch cannot scatter these.
        return put_in_order(x.long(), places).to(x.dtype)
    x, places = torch.broadcast_tensors(x, places)
    return torch.empty_like(x).scatter(-1, places, x)

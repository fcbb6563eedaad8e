"""Defines the ops that compute window bounds from segment ids, or from a tensor of window sizes."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from trollfn._backends.choice import backend_of, kernels_for
from trollfn._backends.eager import reduce_differentiably
from trollfn._backends.interface import backend_for_tensor
from trollfn._backends.specs import numbered
from trollfn._eager import search as tensor_ops
from trollfn._eager.basics import unexpanded
from trollfn._eager.segments import ends_of
from trollfn._ir.monoids import index_dtype
from trollfn._ir.options import Windows
from trollfn._ir.program import Program
from trollfn._ops.registration import define_constant
from trollfn._stats import window_bounds

Tensors = Sequence[Tensor]


def search(
    output: Tensor, program: Program, steps: Tensors, queries: Tensors, check: tuple[Program, Tensor] | None = None
) -> None:
    """Writes how many `steps` lie before each query to `output`. Only the compiled backends run the `check`."""
    backend, batch = backend_of(output), output.shape[:-1]
    steps, queries = [each.expand(*batch, -1) for each in steps], [each.expand(output.shape) for each in queries]
    if backend == "tensor":
        output.copy_(tensor_ops.search(program, steps, queries))
    else:
        kernels_for(output, "kernels.search").search(output, program, steps, queries, check)


def shared_positions(like: Tensor, dtype: torch.dtype) -> Tensor:
    """Allocates one row of positions and expands it to the shape of `like`, since all series share them."""
    return like.new_empty(like.shape[-1], dtype=dtype).expand(like.shape)


def write_shared_positions(output: Tensor, first: int) -> None:
    row = unexpanded(output)
    row.copy_(torch.arange(first, first + row.shape[-1], dtype=row.dtype, device=row.device))


def _allocate_ends(segments: Tensor, first: int, step: int) -> tuple[Tensor, Tensor]:
    like = segments[..., first::step]
    return like.new_empty(like.shape, dtype=torch.int64), like.new_empty(like.shape, dtype=torch.int64)


def _write_ends(outputs: Tensors, segments: Tensor, first: int, step: int) -> None:
    numbers = numbered(segments)
    dtype = torch.promote_types(numbers.dtype, torch.int32)
    for output, is_end in zip(outputs, (False, True), strict=True):
        search(output, window_bounds.segment_search(is_end, dtype), [numbers], [numbers[..., first::step]])


def _composite_ends(segments: Tensor, first: int, step: int) -> Tensors:
    return tuple(each[..., first::step].long() for each in ends_of(segments))


def _allocate_windows(window: Tensor, center: bool, closed: str, min_periods: int | None) -> tuple[Tensor, ...]:
    def own(differs: bool) -> Tensor:
        return torch.empty_like(window, dtype=torch.int32) if differs else shared_positions(window, torch.int32)

    return own(True), own(center), own(min_periods is None)


def _write_windows(outputs: Tensors, window: Tensor, center: bool, closed: str, min_periods: Any) -> None:
    (low, high, least), length, follows = outputs, window.shape[-1], min_periods is None
    if length >= 2**31:
        raise ValueError(f"trollfn: with a tensor of windows, a series must have fewer than 2**31 steps, got {length}")
    if not center:
        write_shared_positions(high, 1 + window_bounds.around(1, center, closed)[1])
    if not follows:
        unexpanded(least).fill_(min(min_periods, length + 1))
    reduction = window_bounds.of_positions(center, closed, follows, index_dtype(2 * length))
    results = [low, *[high] * center, *[least] * follows]
    backend_for_tensor(window).reduce(results, (reduction,), [window], Windows(0, 0), [length, min_periods or 0])


def _composite_windows(window: Tensor, center: bool, closed: str, min_periods: Any) -> Tensors:
    length, follows = window.shape[-1], min_periods is None
    reduction = window_bounds.of_positions(center, closed, follows, index_dtype(2 * length))
    low, *more = reduce_differentiably([reduction], [window], Windows(0, 0), [length, min_periods or 0])
    high = (
        more[0]
        if center
        else torch.arange(length, device=window.device) + 1 + window_bounds.around(1, center, closed)[1]
    )
    least = more[-1] if follows else torch.full_like(low, min(min_periods, length + 1))
    return tuple(each.int().expand(window.shape) for each in (low, high, least))


# For every `step`-th position from `first`, returns where its segment starts and where the next segment starts.
segment_ends_op = define_constant(
    "segment_ends(Tensor segments, SymInt first, SymInt step) -> (Tensor, Tensor)",
    allocate=_allocate_ends,
    write=_write_ends,
    composite=_composite_ends,
)
# Takes int64 window sizes, and returns each output's low bound, high bound and least count (its min_periods). A window
# that is not positive, or is smaller than `min_periods`, is empty.
position_windows_op = define_constant(
    "position_windows(Tensor window, bool center, str closed, SymInt? min_periods) -> (Tensor, Tensor, Tensor)",
    allocate=_allocate_windows,
    write=_write_windows,
    composite=_composite_windows,
)

"""The ops that read times, of int64, uint64 or float64. Each refuses times out of order, in the name of `function`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from trollfn._ops.backend import backend_of
from trollfn._ops.bounds import search, shared_positions, write_shared_positions
from trollfn._ops.registration import define_constant, given
from trollfn._ops.windows import numbered
from trollfn._statistics.bounds import Edge, disorder, time_search
from trollfn._tensor import times as tensor_ops
from trollfn._tensor.basics import is_capturing, unexpanded, widest


class _Period(NamedTuple):
    window: float | Tensor
    center: bool
    closed: str

    def edge(self, is_end: bool, times: Tensor) -> tuple[Edge, Tensor]:
        """And how far off it lies."""
        is_closed = self.closed in ("right" if is_end else "left", "both")
        if is_end and not self.center:  # An open end there is where the query's own time starts.
            return Edge(is_closed, True), times.new_zeros(())
        edge = Edge(is_end, is_closed or not times.is_floating_point())
        return edge, tensor_ops.reach_of(self.window, self.center, is_closed, times)

    @property
    def ends_at_own(self) -> bool:
        """Without queries, an output sees later duplicates of its own time only if centred."""
        return not self.center and self.closed in ("right", "both")


def _write_bounds(
    outputs: Sequence[Tensor],
    clocks: Sequence[Tensor],
    asked: Sequence[Tensor],
    period: _Period,
    function: str,
    first: int,
) -> None:
    """`clocks` are the times and any segments. With `asked`, the queries' own, those are ids that never decrease."""
    times, *segments = (unexpanded(each) for each in clocks)
    if times.shape[-1] >= 2**31:
        raise ValueError(f"{function}: times must be fewer than 2**31 in a series, got {times.shape[-1]}")
    steps = [tensor_ops.signed(times), *(segments if asked else map(numbered, segments))]
    queries = [tensor_ops.signed(asked[0]), *asked[1:]] if asked else steps
    dtypes = tuple(torch.promote_types(each.dtype, torch.int32) for each in steps)
    is_fused = not (asked or backend_of(times) == "tensor" or is_capturing(times))
    flag = times.new_zeros((), dtype=torch.int32) if is_fused else None
    for output, is_end in zip(outputs, (False, True), strict=True):
        if is_end and period.ends_at_own and not asked:
            write_shared_positions(output, 1)
        elif output.numel():
            edge, reach = period.edge(is_end, steps[0])
            check = None if is_end or flag is None else (disorder(dtypes), flag)
            search(output, time_search(edge, dtypes), steps, [*queries, reach], check)
    if isinstance(period.window, Tensor):
        outputs[0].copy_(outputs[0].where(period.window > 0, outputs[1]))
    if flag is None or flag:
        tensor_ops.require_order(function, clocks[0], clocks[1] if segments else None, first)


def _allocate_windows(times: Tensor, center: bool, closed: str, are_asked: bool = False) -> tuple[Tensor, Tensor]:
    low = times.new_empty(times.shape, dtype=torch.int32)
    is_shared = _Period(0, center, closed).ends_at_own and not are_asked
    return low, shared_positions(low, torch.int32) if is_shared else torch.empty_like(low)


def _write_windows(
    outputs: Sequence[Tensor], times: Tensor, segments: Tensor | None, function: str, *period: Any
) -> None:
    _write_bounds(outputs, given(times, segments), (), _Period(*period), function, 0)


def _allocate_asked(
    times: Tensor, segments: Tensor | None, at: Tensor | None, at_ids: Tensor | None, windows: Tensor | None, *rest: Any
) -> tuple[Tensor, Tensor]:
    steps = times if at is None else times.new_empty(()).expand(*times.shape[:-1], 1)
    like = torch.broadcast_tensors(steps, *given(at, at_ids, windows))[0]
    return _allocate_windows(like, rest[-2], rest[-1], at is not None)


def _write_asked(
    outputs: Sequence[Tensor],
    times: Tensor,
    segments: Tensor | None,
    at: Tensor | None,
    at_ids: Tensor | None,
    windows: Tensor | None,
    function: str,
    first: int,
    window: float,
    center: bool,
    closed: str,
) -> None:
    period = _Period(window if windows is None else windows, center, closed)
    _write_bounds(outputs, given(times, segments), given(at, at_ids), period, function, first)


def _write_elapsed(output: Tensor, times: Tensor, segments: Tensor | None, function: str, first: int) -> None:
    output.copy_(tensor_ops.elapsed(times, segments))
    tensor_ops.require_order(function, times, segments, first)


def _write_overfull(output: Tensor, needed: Tensor, function: str, capacity: int) -> None:
    torch.gt(needed, capacity, out=output)
    if not is_capturing(needed) and output.any():
        raise ValueError(
            f"stream: capacity must be at least {needed.max()} for {function} on this piece, got {capacity}"
        )


time_windows_op = define_constant(
    "time_windows(Tensor times, Tensor? segments, str function, Scalar window, bool center, str closed)"
    " -> (Tensor, Tensor)",
    allocate=lambda times, *rest: _allocate_windows(times, *rest[-2:]),
    write=_write_windows,
)
# A number that an op takes is a constant of a compiled graph. Here the window is a tensor of one value, on the CPU.
varying_time_windows_op = define_constant(
    "varying_time_windows(Tensor times, Tensor? segments, Tensor window, str function, bool center, str closed)"
    " -> (Tensor, Tensor)",
    allocate=lambda times, *rest: _allocate_windows(times, *rest[-2:]),
    write=lambda outputs, times, segments, window, function, *rest: _write_windows(
        outputs, times, segments, function, window.flatten()[0].item(), *rest
    ),
)
# For queries `at` some times, or for `windows` that differ and take the place of `window`. Their batches broadcast.
# The first time has the position `first` in a message.
asked_windows_op = define_constant(
    "asked_time_windows(Tensor times, Tensor? segments, Tensor? at, Tensor? at_ids, Tensor? windows, str function,"
    " int first, Scalar window, bool center, str closed) -> (Tensor, Tensor)",
    allocate=_allocate_asked,
    write=_write_asked,
)
elapsed_op = define_constant(
    "elapsed(Tensor times, Tensor? segments, str function, int first) -> Tensor",
    allocate=lambda times, *rest: times.new_empty(times.shape, dtype=widest(times.device)),
    write=_write_elapsed,
)
# It raises if a window has `needed` more than the capacity, unless it is in a CUDA graph.
overfull_op = define_constant(
    "overfull_windows(Tensor needed, str function, int capacity) -> Tensor",
    allocate=lambda needed, *rest: needed.new_empty(needed.shape, dtype=torch.bool),
    write=_write_overfull,
)

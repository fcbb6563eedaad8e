"""Defines the ops that compute window bounds and elapsed times from int64, uint64 or float64 times.

They raise an error if the times are out of order. The message names the public `function`.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from trollfn._backends.choice import backend_of
from trollfn._backends.specs import numbered
from trollfn._eager import times as tensor_ops
from trollfn._eager.basics import given, is_capturing, unexpanded, widest
from trollfn._eager.search import search as tensor_search
from trollfn._eager.segments import numbers_of
from trollfn._ir.program import Program
from trollfn._ops.indexing.bounds import search, shared_positions, write_shared_positions
from trollfn._ops.registration import define_constant
from trollfn._stats.window_bounds import Edge, disorder, time_search


class _Period(NamedTuple):
    window: float | Tensor
    center: bool
    closed: str

    def edge(self, is_end: bool, times: Tensor) -> tuple[Edge, Tensor]:
        """Returns the window's edge and its offset in time."""
        is_closed = self.closed in ("right" if is_end else "left", "both")
        if is_end and not self.center:  # An open end then lies where the query's own time starts.
            return Edge(is_closed, True), times.new_zeros(())
        edge = Edge(is_end, is_closed or not times.is_floating_point())
        return edge, tensor_ops.reach_of(self.window, self.center, is_closed, times)

    @property
    def ends_at_own(self) -> bool:
        """Whether a window ends at its own position. Without queries, only a centred one sees later equal times."""
        return not self.center and self.closed in ("right", "both")


class _BoundsSearch(NamedTuple):
    """A search for the bounds of time windows.

    `clocks` are the times and any segments. `asked` holds the same for the queries, if there are any, and then the
    segments are ids that never decrease.
    """

    clocks: Sequence[Tensor]
    asked: Sequence[Tensor]
    period: _Period
    function: str
    first: int = 0  # the position that error messages give the first time

    def is_own_position(self, is_end: bool) -> bool:
        return is_end and self.period.ends_at_own and not self.asked

    def steps(self, number: Callable[[Tensor], Tensor]) -> list[Tensor]:
        times, *segments = (unexpanded(each) for each in self.clocks)
        if times.shape[-1] >= 2**31:
            raise ValueError(f"{self.function}: times must be fewer than 2**31 in a series, got {times.shape[-1]}")
        return [tensor_ops.signed(times), *(segments if self.asked else map(number, segments))]

    def search_for(self, is_end: bool, steps: list[Tensor]) -> tuple[Program, list[Tensor], list[Tensor]]:
        edge, reach = self.period.edge(is_end, steps[0])
        queries = [tensor_ops.signed(self.asked[0]), *self.asked[1:]] if self.asked else steps
        return time_search(edge, _dtypes(steps)), steps, [*queries, reach]

    def allocate(self) -> tuple[Tensor, Tensor]:
        times, window = self.clocks[0], self.period.window
        steps = times.new_empty(()).expand(*times.shape[:-1], 1) if self.asked else times
        shape = torch.broadcast_tensors(steps, *self.asked, *([window] if isinstance(window, Tensor) else []))[0].shape
        low = times.new_empty(shape, dtype=torch.int32)
        return low, shared_positions(low, torch.int32) if self.is_own_position(True) else torch.empty_like(low)

    def write(self, outputs: Sequence[Tensor]) -> None:
        times, steps, window = self.clocks[0], self.steps(numbered), self.period.window
        is_fused = not (self.asked or backend_of(times) == "tensor" or is_capturing(times))
        flag = times.new_zeros((), dtype=torch.int32) if is_fused else None
        for output, is_end in zip(outputs, (False, True), strict=True):
            if self.is_own_position(is_end):
                write_shared_positions(output, 1)
            elif output.numel():
                check = None if is_end or flag is None else (disorder(_dtypes(steps)), flag)
                search(output, *self.search_for(is_end, steps), check)
        if isinstance(window, Tensor):
            outputs[0].copy_(outputs[0].where(window > 0, outputs[1]))
        if flag is None or flag:
            tensor_ops.require_order(self.function, times, self.clocks[1] if self.clocks[1:] else None, self.first)

    def composite(self) -> tuple[Tensor, Tensor]:
        steps, shape, window = self.steps(numbers_of), self.allocate()[0].shape, self.period.window
        own = torch.arange(1, shape[-1] + 1, device=steps[0].device)
        low, high = (
            own if self.is_own_position(is_end) else tensor_search(*self.search_for(is_end, steps))
            for is_end in (False, True)
        )
        low = low.where(window > 0, high) if isinstance(window, Tensor) else low
        return low.int().expand(shape), high.int().expand(shape)


def _dtypes(steps: Sequence[Tensor]) -> tuple[torch.dtype, ...]:
    return tuple(torch.promote_types(each.dtype, torch.int32) for each in steps)


def _search(
    times: Tensor, segments: Tensor | None, at: Tensor | None, at_ids: Tensor | None, *rest: Any
) -> _BoundsSearch:
    windows, _, function, first, window, center, closed = rest
    period = _Period(window if windows is None else windows, center, closed)
    return _BoundsSearch(given(times, segments), given(at, at_ids), period, function, first)


def _write_bounds(outputs: Sequence[Tensor], *arguments: Any) -> None:
    search, host_window = _search(*arguments), arguments[5]
    if host_window is not None:  # vmap may have repeated it.
        search = search._replace(period=search.period._replace(window=host_window.flatten()[0].item()))
    search.write(outputs)


def _composite_bounds(*arguments: Any) -> tuple[Tensor, Tensor]:
    search, times, host_window = _search(*arguments), arguments[0], arguments[5]
    if host_window is not None:
        window = host_window.flatten()[0].to(times.device)[(None,) * times.ndim]
        search = search._replace(period=search.period._replace(window=window))
    return search.composite()


def _write_elapsed(output: Tensor, times: Tensor, segments: Tensor | None, function: str, first: int) -> None:
    output.copy_(tensor_ops.elapsed(times, segments))
    tensor_ops.require_order(function, times, segments, first)


def _write_overfull(output: Tensor, needed: Tensor, function: str, capacity: int) -> None:
    torch.gt(needed, capacity, out=output)
    if not is_capturing(needed) and output.any():
        raise ValueError(
            f"stream: capacity must be at least {needed.max()} for {function} on this piece, got {capacity}"
        )


# Returns each output's [low, high). The window is one of three arguments: `windows`, which broadcast against the
# outputs; `host_window`, one number on the CPU, which a compiled graph can vary; or else `window`, a constant of the
# graph.
time_bounds_op = define_constant(
    "time_bounds(Tensor times, Tensor? segments, Tensor? at, Tensor? at_ids, Tensor? windows, Tensor? host_window,"
    " str function, int first, Scalar window, bool center, str closed) -> (Tensor, Tensor)",
    allocate=lambda *arguments: _search(*arguments).allocate(),
    write=_write_bounds,
    composite=_composite_bounds,
)
elapsed_op = define_constant(
    "elapsed(Tensor times, Tensor? segments, str function, int first) -> Tensor",
    allocate=lambda times, *rest: times.new_empty(times.shape, dtype=widest(times.device)),
    write=_write_elapsed,
    composite=lambda times, segments, *rest: tensor_ops.elapsed(times, segments),
)
# Returns which windows have `needed` more than the capacity. Outside a CUDA graph, it raises if there are any.
overfull_op = define_constant(
    "overfull_windows(Tensor needed, str function, int capacity) -> Tensor",
    allocate=lambda needed, *rest: needed.new_empty(needed.shape, dtype=torch.bool),
    write=_write_overfull,
    composite=lambda needed, function, capacity: needed > capacity,
)

"""The ops that read times, of int64, uint64 or float64. Each refuses times out of order, in the name of `function`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from trollfn._ops.registration import define_constant
from trollfn._tensor import times as tensor_ops
from trollfn._tensor.basics import is_capturing, widest


def _allocate_windows(times: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    return times.new_empty(times.shape, dtype=torch.int32), times.new_empty(times.shape, dtype=torch.int32)


def _write_windows(
    outputs: Sequence[Tensor], times: Tensor, segments: Tensor | None, function: str, *window: Any
) -> None:
    if times.shape[-1] >= 2**31:
        raise ValueError(f"{function}: times must be fewer than 2**31 in a series, got {times.shape[-1]}")
    for output, bound in zip(outputs, tensor_ops.windows(times, segments, *window), strict=True):
        output.copy_(bound)
    tensor_ops.require_order(function, times, segments)


def _write_elapsed(output: Tensor, times: Tensor, segments: Tensor | None, function: str, first: int) -> None:
    output.copy_(tensor_ops.elapsed(times, segments))
    tensor_ops.require_order(function, times, segments, first)


def _write_overfull(
    output: Tensor, times: Tensor, segments: Tensor, function: str, window: float, closed: str, capacity: int
) -> None:
    tensor_ops.require_order(function, times, segments, -capacity - 1)
    low = tensor_ops.windows(times, segments, window, False, closed)[0][..., capacity + 1 :]
    position = torch.arange(capacity + 1, times.shape[-1], device=times.device)
    needed = position - low + (closed in ("right", "both"))
    torch.gt(needed, capacity, out=output)
    if not is_capturing(times) and output.any():
        raise ValueError(
            f"stream: capacity must be at least {needed.max()} for {function} on this piece, got {capacity}"
        )


time_windows_op = define_constant(
    "time_windows(Tensor times, Tensor? segments, str function, Scalar window, bool center, str closed)"
    " -> (Tensor, Tensor)",
    allocate=_allocate_windows,
    write=_write_windows,
)
# A number that an op takes is a constant of a compiled graph. Here the window is a tensor of one value, on the CPU.
varying_time_windows_op = define_constant(
    "varying_time_windows(Tensor times, Tensor? segments, Tensor window, str function, bool center, str closed)"
    " -> (Tensor, Tensor)",
    allocate=_allocate_windows,
    write=lambda outputs, times, segments, window, function, *rest: _write_windows(
        outputs, times, segments, function, window.flatten()[0].item(), *rest
    ),
)
elapsed_op = define_constant(
    "elapsed(Tensor times, Tensor? segments, str function, int first) -> Tensor",
    allocate=lambda times, *rest: times.new_empty(times.shape, dtype=widest(times.device)),
    write=_write_elapsed,
)
# For a piece after `capacity` + 1 earlier steps. It raises if any window is overfull, unless it is in a CUDA graph.
overfull_op = define_constant(
    "overfull_windows(Tensor times, Tensor segments, str function, Scalar window, str closed, int capacity) -> Tensor",
    allocate=lambda times, *rest: times.new_empty(
        (*times.shape[:-1], times.shape[-1] - rest[-1] - 1), dtype=torch.bool
    ),
    write=_write_overfull,
)

"""Small tensor helpers that the eager algorithms share. Time is always the last dimension."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

NAN, INF = math.nan, math.inf
CPU_CHUNK = 2**18  # in elements. Smaller chunks fit the cache better, and larger ones amortise Python's overhead.


def widest(device: torch.device) -> torch.dtype:
    return torch.float32 if device.type == "mps" else torch.float64


def as_number(flags: Tensor, dtype: torch.dtype) -> Tensor:
    return flags.to(torch.uint8).to(dtype)  # On a CPU these two casts vectorise, and the direct one does not.


def is_capturing(*tensors: Tensor) -> bool:
    """Returns whether a CUDA graph is being captured, during which the host cannot read tensor values."""
    return bool(tensors) and tensors[0].is_cuda and torch.cuda.is_current_stream_capturing()


def unexpanded(x: Tensor) -> Tensor:
    """Shrinks to size 1 each batch dimension that vmap or `expand` has broadcast."""
    return x[tuple(slice(1 if stride == 0 else None) for stride in x.stride()[:-1])]


def taken(x: Tensor, positions: Tensor) -> Tensor:
    """Gathers `x` at `positions` along time. The batch dimensions of the two broadcast."""
    batch = torch.broadcast_tensors(x[..., :1], positions[..., :1])[0].shape[:-1]
    return x.expand(*batch, -1).gather(-1, positions.long().expand(*batch, -1))


def padded(x: Tensor, front: int, back: int, fill: float = 0) -> Tensor:
    """Pads both ends of time, or trims them for negative counts. Unlike `pad`, it never rounds an integer fill."""
    if x.is_floating_point() or abs(fill) < 2**53:
        return torch.nn.functional.pad(x, (front, back), value=fill)
    return padded(x, front, back).where(padded(torch.ones_like(x, dtype=torch.bool), front, back), fill)


def shifted(x: Tensor, periods: int, fill: float = 0) -> Tensor:
    """Returns x[t - periods], with `fill` where that lies outside the series."""
    length = x.shape[-1]
    periods = max(-length, min(periods, length))
    return padded(x, periods, -periods, fill)


def ratio(numerator: Tensor, denominator: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the quotient and a mask of where it is defined. Its derivatives are finite everywhere.

    The denominator must not be negative.
    """
    defined = denominator > 0
    return numerator / denominator.where(defined, 1), defined


def outputs_per_chunk(budget: int, values_each: int, outputs: int) -> int:
    """Returns how many outputs fit in `budget` values.

    An export with a dynamic batch size takes all the outputs at once, because a loop over chunks would fix that size.
    """
    is_open = torch.compiler.is_exporting() and isinstance(values_each, torch.SymInt)
    return max(1, outputs if is_open else budget // max(1, values_each))


def in_chunks(tensors: Sequence[Tensor], on_cpu: int = CPU_CHUNK, on_others: int = 2**24) -> Iterator[Sequence[Tensor]]:
    """Yields batches of whole series, small enough that a formula's temporaries fit a CPU's cache or a GPU's memory.

    The first tensor has the full shape, and the others broadcast against it.
    """
    first = tensors[0]
    limit = on_cpu if first.device.type == "cpu" else on_others
    axis = next((axis for axis, size in enumerate(first.shape[:-1]) if size > 1), None)
    if axis is None or first.numel() <= limit:
        yield tensors
        return
    size = first.shape[axis]
    rows = max(1, limit * size // first.numel())
    for start in range(0, size, rows):
        count = min(rows, size - start)
        chunk = [each if each.shape[axis] == 1 else each.narrow(axis, start, count) for each in tensors]
        yield from in_chunks(chunk, on_cpu, on_others)


def given(*tensors: Tensor | None) -> list[Tensor]:
    return [each for each in tensors if each is not None]

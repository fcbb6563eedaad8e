"""The building blocks of launch plans: launches, scratch tensors, and slicing of the batch to bound scratch memory.

A *plan* is a generator of launches, which `plans.run` executes. It sees only tensors on the meta device, so it may take
views of them but cannot compute. Every tensor has time last, and all tensors of one launch have the same batch shape.
"""

import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from trollfn_kernels.layouts import Strides, cdiv, fewest_axes
from trollfn_kernels.triton.codegen.static import Tile

Group = Sequence[Tensor]
Item = TypeVar("Item")

COMPILE_OPTIONS = {
    "enable_fp_fusion": True,  # The speeds and error bounds were measured with products and sums fused.
    # No loop here is pipelined, and overflow is checked only in Triton's debug mode. Preparing for them takes time.
    "num_stages": 1,
    "sanitize_overflow": False,
}
SMALLEST_PIECE = 2**23  # elements: enough to fill a GPU


class Launch(NamedTuple):
    """One kernel launch, with `parts` programs for each tile's worth of series. The first group holds the outputs.

    The kernel's parameters are, in order: a tuple of operands for each group; the first `numbers` of the call's runtime
    scalars, unless that is None; the arguments of `tiles.locate`; `arguments`; and the tile. A thread has at most
    `registers` registers. A kernel that `watches` (range-checks) its inputs takes one more group, which holds the
    call's flag if it has one. Unless it `contracts`, a product and a sum never become one instruction.
    """

    kernel: Any
    tile: Tile
    parts: int
    groups: Sequence[Group]
    arguments: tuple[object, ...]
    numbers: int | None = None
    registers: int | None = None
    watches: bool = False
    contracts: bool = True

    @property
    def outputs(self) -> Group:
        return self.groups[0]


class Zeroed(NamedTuple):
    """This scratch tensor starts as zeros."""

    tensor: Tensor


Plan = Iterator[Launch | Zeroed]


_LOGGED: set[str] = set()


def logged(launch: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps `kernel[grid]`, so that it logs each variant of the kernel that it meets for the first time."""

    def call(*arguments: Any, **options: Any) -> Any:
        start, compiled = time.perf_counter(), launch(*arguments, **options)
        if compiled is not None and compiled.hash not in _LOGGED:  # The interpreter compiles nothing.
            _LOGGED.add(compiled.hash)
            seconds = time.perf_counter() - start
            logging.getLogger("trollfn").info("Compiled or loaded %s in %.2f s", compiled.name, seconds)
        return compiled

    return call


def next_power_of_two(number: int) -> int:
    return 1 << max(number - 1, 0).bit_length()


def coalesce(batch: tuple[int, ...], strides: tuple[Strides, ...]) -> tuple[Strides, tuple[tuple[Any, ...], ...]]:
    """The sizes of the `fewest_axes`, and for each tensor the strides of its operand, as `tiles` describes them."""
    sizes, kept = fewest_axes(batch, strides)
    return tuple(sizes or [1]), tuple(
        (each[-1:] if each[-1] else (), *([each[axis] for axis in kept] or [0])) for each in strides
    )


def scratch(shape: Sequence[int], dtype: torch.dtype, order: Sequence[int] | None = None) -> Tensor:
    """A dense tensor, whose axes lie in memory in `order`, innermost first.

    It will exist from the first launch that uses it to the last.
    """
    strides, size = [0] * len(shape), 1
    for axis in order or reversed(range(len(shape))):
        strides[axis], size = size, size * shape[axis]
    return torch.empty_strided(shape, strides, dtype=dtype, device="meta")


def scratch_like(tensor: Tensor, dtype: torch.dtype, length: int | None = None) -> Tensor:
    """Returns a scratch tensor with the shape and axis order of `tensor`, and optionally another length."""
    order = sorted(range(tensor.ndim - 1, -1, -1), key=tensor.stride().__getitem__)
    return scratch((*tensor.shape[:-1], length or tensor.shape[-1]), dtype, order)


def in_pieces(groups: Sequence[Group], scratch_ratio: float) -> Iterator[Sequence[Group]]:
    """Yields slices of `groups` along the longest batch axis, each needing scratch of about the first tensor's size.

    `scratch_ratio` is the size of the scratch that a slice needs, divided by the size of the slice.
    """
    first = groups[0][0]
    batch = first.shape[:-1]
    count = min(math.ceil(scratch_ratio), first.numel() // SMALLEST_PIECE, max(batch, default=1))
    if count <= 1:
        yield groups
        return
    axis = batch.index(max(batch))
    size = cdiv(batch[axis], count)
    size = cdiv(size, 16) * 16 if size > 64 else size  # Keeps each slice aligned as the whole is.
    for pieces in zip(*(tensor.split(size, axis) for group in groups for tensor in group), strict=True):
        yield regrouped(pieces, *groups)


def regrouped(pieces: Sequence[Item], *groups: Sequence[object]) -> list[list[Item]]:
    """Splits the flat sequence `pieces` into lists that have the lengths of `groups`."""
    remaining = iter(pieces)
    return [[next(remaining) for _ in group] for group in groups]

"""The host's side of a launch: describing tensors to a kernel, and bounding scratch memory.

Every tensor here has time last, and all tensors of one launch have the same batch shape.
"""

import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from trollfn_kernels.static import Tile

Strides = tuple[int, ...]


def cdiv(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)


def next_power_of_two(number: int) -> int:
    return 1 << max(number - 1, 0).bit_length()


def coalesce(batch: tuple[int, ...], strides: tuple[Strides, ...]) -> tuple[Strides, tuple[tuple[Any, ...], ...]]:
    """The fewest batch axes that describe all tensors, innermost first by the first tensor's layout.

    Returns their sizes, and for each tensor the strides of its operand, as `tiles` describes them.
    """
    sizes: list[int] = []
    kept: list[int] = []
    for axis in sorted((axis for axis, size in enumerate(batch) if size > 1), key=strides[0].__getitem__):
        if kept and all(each[axis] == each[kept[-1]] * sizes[-1] for each in strides):
            sizes[-1] *= batch[axis]
        else:
            sizes.append(batch[axis])
            kept.append(axis)
    return tuple(sizes or [1]), tuple(
        (each[-1:] if each[-1] else (), *([each[axis] for axis in kept] or [0])) for each in strides
    )


def launch(kernel: Any, tile: Tile, parts: int, groups: Sequence[Sequence[Tensor]], *arguments: object) -> None:
    """Run `parts` programs, each one warp, for each tile's worth of series. The first group holds the outputs.

    The kernel takes a tuple of operands for each group, the arguments of `tiles.locate`, `arguments` and the tile.
    """
    first = groups[0][0]
    device = first.get_device()
    call = (id(kernel), device, *[each for each in arguments if type(each) is not float])
    described = [tuple([(each.stride(), each.dtype, each.data_ptr() % 16) for each in group]) for group in groups]
    plan = _plan(call, tile, parts, first.shape[:-1], *described)
    # A compiled kernel takes addresses as they are, where it would ask the driver about each tensor.
    pointer = Tensor.data_ptr if plan.compiled else lambda tensor: tensor
    layout = iter(plan.layouts)
    operands = [tuple([(pointer(tensor), *next(layout)) for tensor in group]) for group in groups]
    with torch.cuda.device(device):
        if plan.compiled:
            plan.compiled(*operands, *plan.place, *arguments, tile)
        elif compiled := kernel[plan.grid](*operands, *plan.place, *arguments, tile, num_warps=1):
            plan.compiled = compiled[plan.grid]


@dataclasses.dataclass
class _Plan:
    grid: tuple[int, int, int]
    layouts: tuple[tuple[Any, ...], ...]
    place: tuple[Any, ...]
    compiled: Any = None


@functools.lru_cache(maxsize=4096)
def _plan(call: tuple[object, ...], tile: Tile, parts: int, batch: tuple[int, ...], *groups: tuple[Any, ...]) -> _Plan:
    """The arguments hold all that Triton specialises on, so that a plan can keep its compiled kernel.

    Having Triton look it up again would be a third of the time of a small call.
    """
    sizes, layouts = coalesce(batch, tuple(strides for group in groups for strides, *_ in group))
    width, outer = sizes[0], sizes[1:]
    tiles_wide = cdiv(width, tile.series)
    bands = cdiv(tiles_wide, 32) if tile.across else tiles_wide
    band = cdiv(tiles_wide, bands)
    return _Plan(
        (band * bands * parts * math.prod(outer), 1, 1), layouts, (outer, width, band if tile.across else None, parts)
    )


def empty_like(tensor: Tensor, dtype: torch.dtype, length: int | None = None) -> Tensor:
    """A dense tensor with the axes of `tensor` in the same order in memory, and perhaps another length."""
    if length is None:
        return torch.empty_like(tensor, dtype=dtype)
    order = sorted(range(tensor.ndim), key=tensor.stride().__getitem__, reverse=True)
    return torch.empty_permuted((*tensor.shape[:-1], length), order, dtype=dtype, device=tensor.device)


def in_pieces(tensors: Sequence[Tensor], scratch_ratio: float) -> Iterator[Sequence[Tensor]]:
    """Slices of `tensors` along their longest batch axis, each needing scratch of about the first tensor's size.

    `scratch_ratio` is the scratch that a slice needs, over its own size. Slices stay large enough to fill a card.
    """
    batch = tensors[0].shape[:-1]
    count = min(math.ceil(scratch_ratio), tensors[0].numel() >> 23, max(batch, default=1))
    if count <= 1:
        yield tensors
        return
    axis = batch.index(max(batch))
    size = cdiv(batch[axis], count)
    size = cdiv(size, 16) * 16 if size > 64 else size  # Keeps each slice aligned as the whole is.
    yield from zip(*(tensor.split(size, axis) for tensor in tensors), strict=True)


def regrouped(pieces: Sequence[Tensor], *groups: Sequence[Tensor]) -> list[list[Tensor]]:
    """`pieces`, in lists as long as `groups`."""
    remaining = iter(pieces)
    return [[next(remaining) for _ in group] for group in groups]

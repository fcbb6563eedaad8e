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
    tensors = [tensor for group in groups for tensor in group]
    device = first.get_device()
    plan = _plan(
        (id(kernel), device, *map(len, groups), *[each for each in arguments if type(each) is not float]),
        tuple([(tensor.dtype, tensor.data_ptr() % 16) for tensor in tensors]),
        tile,
        parts,
        first.shape[:-1],
        tuple([tensor.stride() for tensor in tensors]),
    )
    layout = iter(plan.layouts)
    everything = (
        *[tuple([(tensor, *next(layout)) for tensor in group]) for group in groups],
        *plan.place,
        *arguments,
        tile,
    )
    with torch.cuda.device(device):
        if plan.compiled is None:
            plan.compiled = kernel[plan.grid](*everything, num_warps=1)
        else:
            plan.compiled[plan.grid](*everything)


@dataclasses.dataclass
class _Plan:
    grid: tuple[int, int, int]
    layouts: tuple[tuple[Any, ...], ...]
    place: tuple[Any, ...]
    compiled: Any = None


@functools.lru_cache(maxsize=4096)
def _plan(
    call: tuple[object, ...],
    pointers: tuple[object, ...],
    tile: Tile,
    parts: int,
    batch: tuple[int, ...],
    strides: tuple[Strides, ...],
) -> _Plan:
    """`call` and `pointers` complete what Triton specialises on, so that a plan can keep its compiled kernel.

    Having Triton look it up again would be half the time of a small call.
    """
    sizes, layouts = coalesce(batch, strides)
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
    order = sorted(range(tensor.ndim), key=lambda axis: -tensor.stride(axis))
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

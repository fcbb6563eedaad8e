"""The host's side of a launch: describing tensors to a kernel, and bounding scratch memory.

Every tensor here has time last, and all tensors of one launch have the same batch shape.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
import triton
from torch import Tensor

from trollfn_kernels.static import Tile

Strides = tuple[int, ...]
Item = TypeVar("Item")

# No loop here is pipelined, and overflow is checked only in Triton's debug mode. Preparing for them takes time.
QUICK_COMPILE = {"num_stages": 1, "sanitize_overflow": False}
SMALLEST_PIECE = 2**23  # elements: enough to fill a card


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


@dataclasses.dataclass
class _Plan:
    kernel: Any
    options: dict[str, int]
    device: int
    grid: tuple[int, int, int]
    layouts: list[list[tuple[Any, ...]]]  # for each group, each operand's strides
    place: tuple[Any, ...]
    compiled: Any = None


class Launch(NamedTuple):
    """A kernel with all its arguments but the tensors' addresses."""

    plan: _Plan
    arguments: tuple[object, ...]

    def run(self, tensors: Iterable[Tensor]) -> None:
        plan, arguments = self
        # A compiled kernel takes addresses as they are, where it would ask the driver about each tensor.
        pointers = map(Tensor.data_ptr, tensors) if plan.compiled else iter(tensors)
        operands = [tuple([(next(pointers), *layout) for layout in group]) for group in plan.layouts]
        with torch.cuda.device(plan.device):
            if plan.compiled:
                plan.compiled(*operands, *plan.place, *arguments)
            elif compiled := plan.kernel[plan.grid](*operands, *plan.place, *arguments, **plan.options):
                plan.compiled = compiled[plan.grid]


def _described(tensors: Sequence[Tensor]) -> tuple[Any, ...]:
    """All that Triton specialises on."""
    return tuple([(each.stride(), each.dtype, each.data_ptr() % 16) for each in tensors])


def launch(
    kernel: Any,
    tile: Tile,
    parts: int,
    groups: Sequence[Sequence[Tensor]],
    *arguments: object,
    registers: int | None = None,
) -> Launch:
    """Run `parts` programs, each one warp, for each tile's worth of series. The first group holds the outputs.

    The kernel takes a tuple of operands for each group, the arguments of `tiles.locate`, `arguments` and the tile.
    A thread has at most `registers` registers.
    """
    first = groups[0][0]
    constants = tuple([each for each in arguments if type(each) is not float])
    plan = _plan(
        kernel, registers, constants, first.get_device(), tile, parts, first.shape[:-1], *map(_described, groups)
    )
    made = Launch(plan, (*arguments, tile))
    made.run(itertools.chain(*groups))
    return made


def _is_for_nvidia(kernel: Any) -> bool:
    return (
        isinstance(kernel, triton.JITFunction) and triton.runtime.driver.active.get_current_target().backend == "cuda"
    )


@functools.lru_cache(maxsize=4096)
def _plan(
    kernel: Any,
    registers: int | None,
    constants: Hashable,
    device: int,
    tile: Tile,
    parts: int,
    batch: tuple[int, ...],
    *groups: Any,
) -> _Plan:
    """The arguments decide the compiled kernel, so a plan can keep it. Triton's own lookup is slow."""
    sizes, layouts = coalesce(batch, tuple(strides for group in groups for strides, *_ in group))
    width, outer = sizes[0], sizes[1:]
    tiles_wide = cdiv(width, tile.series)
    bands = cdiv(tiles_wide, 32) if tile.across else tiles_wide
    band = cdiv(tiles_wide, bands)
    grid, place = (band * bands * parts * math.prod(outer), 1, 1), (outer, width, band if tile.across else None, parts)
    options = {"num_warps": 1, **QUICK_COMPILE} | (
        {"maxnreg": registers} if registers and _is_for_nvidia(kernel) else {}
    )
    return _Plan(kernel, options, device, grid, regrouped(layouts, *groups), place)


@functools.lru_cache(maxsize=4096)
def remembered(*call: Hashable) -> list[Launch]:
    """Where `replay_or` keeps a call's launch."""
    return []


def exactly(options: Any) -> Hashable:
    """Options as a key. As a float, a fill value of NaN would equal nothing, and -0.0 would equal 0.0."""
    return options[:-1], options.fill_value.hex()


def replay_or(work: Callable[[], Launch | None], tensors: Sequence[Tensor], settings: Hashable) -> None:
    """Do `work`, unless its launch is known from tensors like these. Planning it is a fifth of a small call.

    `work` returns its launch if it made only one, on exactly `tensors`. `settings` are all else that it depends on.
    """
    known = remembered(tensors[0].get_device(), tensors[0].shape, _described(tensors), settings)
    if known:
        known[0].run(tensors)
    elif made := work():
        known.append(made)


def empty_like(tensor: Tensor, dtype: torch.dtype, length: int | None = None) -> Tensor:
    """A dense tensor with the axes of `tensor` in the same order in memory, and perhaps another length."""
    if length is None:
        return torch.empty_like(tensor, dtype=dtype)
    order = sorted(range(tensor.ndim), key=tensor.stride().__getitem__, reverse=True)
    return torch.empty_permuted((*tensor.shape[:-1], length), order, dtype=dtype, device=tensor.device)


def in_pieces(tensors: Sequence[Tensor], scratch_ratio: float) -> Iterator[Sequence[Tensor]]:
    """Slices of `tensors` along their longest batch axis, each needing scratch of about the first tensor's size.

    `scratch_ratio` is the scratch that a slice needs, over its own size.
    """
    batch = tensors[0].shape[:-1]
    count = min(math.ceil(scratch_ratio), tensors[0].numel() // SMALLEST_PIECE, max(batch, default=1))
    if count <= 1:
        yield tensors
        return
    axis = batch.index(max(batch))
    size = cdiv(batch[axis], count)
    size = cdiv(size, 16) * 16 if size > 64 else size  # Keeps each slice aligned as the whole is.
    yield from zip(*(tensor.split(size, axis) for tensor in tensors), strict=True)


def regrouped(pieces: Sequence[Item], *groups: Sequence[object]) -> list[list[Item]]:
    """`pieces`, in lists as long as `groups`."""
    remaining = iter(pieces)
    return [[next(remaining) for _ in group] for group in groups]

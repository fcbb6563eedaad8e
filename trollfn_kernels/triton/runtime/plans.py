"""Executes launch plans, and caches them.

Planning a launch takes longer than many kernels run, so each kind of call is planned only once.
"""

import contextvars
import dataclasses
import functools
import math
import struct
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import torch
import triton
from torch import Tensor

from trollfn._runtime import recorder
from trollfn_kernels.layouts import cdiv
from trollfn_kernels.triton.codegen.printing import conditional
from trollfn_kernels.triton.codegen.static import Tile
from trollfn_kernels.triton.runtime.launching import (
    COMPILE_OPTIONS,
    Group,
    Launch,
    Plan,
    Zeroed,
    coalesce,
    logged,
    regrouped,
)

_ALIGNMENT = 16  # bytes: Triton specialises a kernel on it
_DRESS = 2**48 + 3
_CONDITIONAL_PROGRAMS = 2048  # enough to fill a GPU, and few enough to start in a few microseconds


class Flag(NamedTuple):
    """An int32 on the device that range checks set. With `is_condition`, kernels instead run only if it is set."""

    tensor: Tensor
    is_condition: bool


FLAG: contextvars.ContextVar[Flag | None] = contextvars.ContextVar("flag", default=None)  # used by every plan that runs


class _Operand(NamedTuple):
    """An address in one of the call's tensors or in a scratch tensor. Scratch tensors are numbered last."""

    tensor: int
    offset: int  # in bytes


@dataclasses.dataclass
class _Variant:
    """A kernel with the integer arguments that determine its compiled form. It avoids Triton's slow lookup."""

    kernel: Any
    options: dict[str, int]
    grid: tuple[int, int, int]
    layouts: Sequence[tuple[Any, ...]]  # each operand's strides
    place: tuple[Any, ...]
    compiled: Any = None


class _Step(NamedTuple):
    variant: _Variant
    groups: list[list[tuple[int, int, tuple[Any, ...]]]]  # each `_Operand`, and then its strides
    numbers: int | None
    arguments: tuple[object, ...]
    allocates: list[tuple[int, int, torch.dtype, bool]]  # each one's number, size, dtype, and whether it is zeroed
    frees: list[int]


def _is_for_nvidia(kernel: Any) -> bool:
    return (
        isinstance(kernel, triton.JITFunction) and triton.runtime.driver.active.get_current_target().backend == "cuda"
    )


@functools.lru_cache(maxsize=4096)
def _variant(
    kernel: Any,
    is_conditional: bool,
    registers: int | None,
    contracts: bool,
    constants: Hashable,
    device: int,
    tile: Tile,
    parts: int,
    batch: tuple[int, ...],
    *groups: Any,
) -> _Variant:
    sizes, layouts = coalesce(batch, tuple(strides for group in groups for strides, *_ in group))
    width, outer = sizes[0], sizes[1:]
    tiles_wide = cdiv(width, tile.series)
    bands = cdiv(tiles_wide, 32) if tile.across else tiles_wide
    band = cdiv(tiles_wide, bands)
    programs = band * bands * parts * math.prod(outer)
    place = (programs if is_conditional else None, outer, width, band if tile.across else None, parts)
    if is_conditional:
        kernel, programs = conditional(kernel, len(groups) - 1), min(programs, _CONDITIONAL_PROGRAMS)
    limit = {"maxnreg": registers} if registers and _is_for_nvidia(kernel) else {}
    options = {"num_warps": tile.warps, **COMPILE_OPTIONS, "enable_fp_fusion": contracts, **limit}
    return _Variant(kernel, options, (programs, 1, 1), layouts, place)


def _step(launch: Launch, is_conditional: bool, operands: list[_Operand], tensors: Sequence[Tensor]) -> _Step:
    """Resolves a launch into a `_Step`. Scratch tensors are assumed to be aligned."""
    views = [view for group in launch.groups for view in group]
    addresses = [(tensors[number].data_ptr() if number < len(tensors) else 0) + offset for number, offset in operands]
    described = [(view.stride(), view.dtype, at % _ALIGNMENT) for view, at in zip(views, addresses, strict=True)]
    settings = (
        is_conditional,
        launch.registers,
        launch.contracts,
        launch.arguments,
        tensors[0].get_device(),
        launch.tile,
        launch.parts,
        views[0].shape[:-1],
    )
    variant = _variant(launch.kernel, *settings, *map(tuple, regrouped(described, *launch.groups)))
    placed = [(*operand, layout) for operand, layout in zip(operands, variant.layouts, strict=True)]
    arguments = (*variant.place, *launch.arguments, launch.tile)
    return _Step(variant, regrouped(placed, *launch.groups), launch.numbers, arguments, [], [])


def _steps(
    plan: Callable[..., Plan], groups: Sequence[Group], tensors: Sequence[Tensor], is_conditional: bool
) -> list[_Step]:
    """Runs `plan` on meta tensors and returns its steps. `tensors` are the groups' tensors, and then any flag."""
    stand_ins = [torch.empty_strided(each.shape, each.stride(), dtype=each.dtype, device="meta") for each in tensors]
    numbers = {each.untyped_storage(): number for number, each in enumerate(stand_ins)}
    steps, zeroed, last_users, flags = [], set(), {}, stand_ins[sum(map(len, groups)) :]
    for item in plan(*regrouped(stand_ins, *groups)):
        if isinstance(item, Zeroed):
            zeroed.add(item.tensor.untyped_storage())
            continue
        flag = [each.expand(item.outputs[0].shape) for each in flags]
        more = [[] if is_conditional else flag] * item.watches + [flag] * is_conditional
        item = item._replace(groups=[*item.groups, *more])
        operands, allocates = [], []
        for view in (view for group in item.groups for view in group):
            if (storage := view.untyped_storage()) not in numbers:
                allocates.append((len(numbers), storage.nbytes() // view.itemsize, view.dtype, storage in zeroed))
                numbers[storage] = len(numbers)
            operands.append(_Operand(numbers[storage], int(view.storage_offset()) * view.itemsize))
            last_users[numbers[storage]] = len(steps)
        steps.append(_step(item, is_conditional, operands, tensors)._replace(allocates=allocates))
    for number, user in last_users.items():
        if number >= len(tensors):
            steps[user].frees.append(number)
    return steps


def _pointer(tensor: Tensor, offset: int) -> Tensor:
    return tensor.as_strided((), (), tensor.storage_offset() + offset // tensor.itemsize) if offset else tensor


def _launch(step: _Step, held: dict[int, Tensor], numbers: tuple[Any, ...]) -> None:
    variant, compiled = step.variant, step.variant.compiled
    if compiled:  # A compiled kernel takes raw addresses. Given tensors, it would query the driver about each.
        operands: list[Any] = [
            tuple([(held[number].data_ptr() + offset, *layout) for number, offset, layout in group])
            for group in step.groups
        ]
    else:
        operands = [
            tuple([(_pointer(held[number], offset), *layout) for number, offset, layout in group])
            for group in step.groups
        ]
    if step.numbers is not None:
        operands.append(numbers[: step.numbers])
    if compiled:
        compiled(*operands, *step.arguments)
    elif compiled := logged(variant.kernel[variant.grid])(*operands, *step.arguments, **variant.options):
        variant.compiled = compiled[variant.grid]


@functools.lru_cache(maxsize=1024)
def remembered(*call: Hashable) -> list[_Step]:
    """Returns the cached list in which `run` keeps the steps of this kind of call. It starts empty."""
    return []


@functools.lru_cache(maxsize=1024)
def _encoded(packed: bytes) -> tuple[tuple[int, int], ...]:
    """Encodes each float64 as two halves, padded so that Triton sees int64 values with nothing to specialise on.

    Triton would round a float inside a tuple to float32.
    """
    return tuple((low << 8 | _DRESS, high << 8 | _DRESS) for low, high in struct.iter_unpack("II", packed))


def _carry_out(steps: list[_Step], encoded: tuple[Any, ...], tensors: Group) -> None:
    held, first = dict(enumerate(tensors)), tensors[0]
    with torch.cuda.device(first.get_device()):
        for step in steps:
            for number, size, dtype, zeroed in step.allocates:
                held[number] = first.new_zeros(size, dtype=dtype) if zeroed else first.new_empty(size, dtype=dtype)
            _launch(step, held, encoded)
            for number in step.frees:
                del held[number]


def run(plan: Callable[..., Plan], groups: Sequence[Group], settings: Hashable, numbers: Sequence[float] = ()) -> None:
    """Launches what `plan(*groups)` yields.

    The tensors have the same shape, and `settings` must hold everything else that the plan depends on.
    """
    encoded = _encoded(struct.pack("d" * len(numbers), *numbers))
    flag = FLAG.get()
    tensors = [tensor for group in groups for tensor in group] + ([flag.tensor] if flag else [])
    is_conditional = flag is not None and flag.is_condition
    first, device = tensors[0], tensors[0].get_device()
    described = (*[(each.stride(), each.dtype) for each in tensors], *recorder.alignments(tensors))
    steps = remembered(device, first.shape, tuple(map(len, groups)), described, settings, is_conditional)
    if not steps:
        with torch.cuda.device(device):
            steps[:] = _steps(plan, groups, tensors, is_conditional)
    recorder.launch(functools.partial(_carry_out, steps, encoded), tensors)

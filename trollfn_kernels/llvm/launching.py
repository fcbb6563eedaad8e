"""Compiling kernels and running them, and the memory that they use.

How work is cut into tasks depends on shapes alone, and so no result depends on the number of threads.
"""

import contextlib
import ctypes
import functools
import math
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from trollfn._trace.reductions import Dtypes
from trollfn_kernels.layouts import Strides, fewest_axes
from trollfn_kernels.llvm import machine, threads
from trollfn_kernels.llvm.kernels import Kernel

Group = Sequence[Tensor]

TASKS = 64  # Enough to keep the cores of a large machine evenly busy.
WORTH_A_THREAD = 2**16  # elements of a cheap statistic: they take about as long as waking one does
SMALL_SCRATCH = 2**24  # bytes that a call may always have
_SIGNATURE = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 5)  # A call through it releases the GIL.


class Compiled(NamedTuple):
    call: Callable[..., None]
    scratch_bytes: int
    code: machine.Code


def compiled(*kernels: Kernel) -> list[Compiled]:
    code = machine.compiled(kernels[0].target, kernels)
    pairs = zip(code.addresses, kernels, strict=True)
    return [Compiled(_SIGNATURE(address), kernel.scratch_bytes, code) for address, kernel in pairs]


def dtypes_of(tensors: Group) -> Dtypes:
    return tuple([each.dtype for each in tensors])


def scratch(size: int, dtype: torch.dtype = torch.uint8) -> Tensor:
    """Torch starts it on a cache line, and raises if there is too little memory."""
    return torch.empty(size, dtype=dtype, device="cpu")


def scratch_like(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """Dense, with its axes in the same order in memory."""
    return scratch(tensor.numel(), dtype).as_strided(tensor.shape, torch.empty_like(tensor, device="meta").stride())


@functools.lru_cache(maxsize=1024)
def _layout(shape: Sequence[int], *described: tuple[Strides, int]) -> bytes:
    strides = [tuple(stride * itemsize for stride in each) for each, itemsize in described]
    sizes, axes = fewest_axes(shape[:-1], strides)
    words = [math.prod(sizes), shape[-1], len(sizes), *(each[-1] for each in strides)]
    for size, axis in zip(sizes, axes, strict=True):
        words += [size, *(each[axis] for each in strides)]
    return struct.pack(f"{len(words)}q", *words)


def launch(
    kernel: Compiled,
    tasks: int,
    settings: Sequence[int],
    tensors: Group,
    buffers: Group = (),
    numbers: Sequence[float] = (),
    *,
    effort: float = 1,
    spare: int = 0,
) -> None:
    """`effort` is the cost of an element, against a cheap statistic's."""
    first = tensors[0]
    layout = _layout(first.shape, *[(each.stride(), each.itemsize) for each in tensors])
    words = [tasks, *settings, *[each.data_ptr() for each in (*tensors, *buffers)]]
    call = struct.pack(f"{len(words)}q{len(numbers)}d", *words, *numbers)
    count = max(1, min(torch.get_num_threads(), tasks, int(first.numel() * effort) // WORTH_A_THREAD))
    counter = ctypes.byref(ctypes.c_int64())
    memory = [scratch(kernel.scratch_bytes + spare) for _ in range(count)]

    # A helper holds the tensors too, in case the caller is interrupted.
    def work(thread: int, held: object = (tensors, buffers)) -> None:
        address = memory[thread].data_ptr()
        kernel.call(layout, call, counter, address, address + kernel.scratch_bytes)

    if count == 1:
        work(0)
    else:
        threads.together(work, count)


def in_pieces(groups: Sequence[Group], bytes_each: float) -> Iterator[Sequence[Group]]:
    """Slices of whole series, whose scratch at `bytes_each` an element is at most half of the first tensor's size."""
    first = groups[0][0]
    budget = max(SMALL_SCRATCH, first.numel() * first.itemsize * 3 // 8)  # The rest is for the threads' own.
    return _pieces(groups, budget / bytes_each if bytes_each else math.inf)


def _pieces(groups: Sequence[Group], most: float) -> Iterator[Sequence[Group]]:
    first = groups[0][0]
    batch = first.shape[:-1]
    if first.numel() <= most or first.numel() == first.shape[-1]:
        yield groups
        return
    axis = batch.index(max(batch))
    size = max(1, int(most * batch[axis] / first.numel()))
    size -= size % 16 if size > 16 else 0  # Whole vectors of series.
    for start in range(0, batch[axis], size):
        count = min(size, batch[axis] - start)
        yield from _pieces([[each.narrow(axis, start, count) for each in group] for group in groups], most)


@contextlib.contextmanager
def adding_up(outputs: Group, real: torch.dtype) -> Iterator[Group]:
    """Zeros to add gradients up in: each output itself, if that is wide enough."""
    totals = [(each if each.itemsize >= real.itemsize else scratch_like(each, real)).zero_() for each in outputs]
    yield totals
    for output, total in zip(outputs, totals, strict=True):
        output.copy_(total)

"""Allocates scratch memory for kernels, and splits large calls to limit how much they need."""

import ctypes
import functools
import math
import mmap
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

Group = Sequence[Tensor]

SMALL_SCRATCH = 2**23  # bytes of scratch that a call may use, however small its tensors
HUGE_PAGE = 2**21


def scratch(size: int, dtype: torch.dtype = torch.uint8) -> Tensor:
    """Returns uninitialised memory. Torch aligns it to a cache line, and raises if there is too little memory."""
    return torch.empty(size, dtype=dtype, device="cpu")


def scratch_like(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """Returns dense scratch with the shape of `tensor`, and its axes in the same order in memory."""
    return scratch(tensor.numel(), dtype).as_strided(tensor.shape, torch.empty_like(tensor, device="meta").stride())


@functools.cache
def _c_library() -> ctypes.CDLL:
    return ctypes.CDLL(None)


def ask_for_huge_pages(tensor: Tensor) -> None:
    """Asks the system to back a large tensor with huge pages, which only Linux supports.

    Faulting in a fresh output 4 kB at a time takes several times as long as running a kernel.
    """
    storage = tensor.untyped_storage()
    if storage.nbytes() >= 2 * HUGE_PAGE and hasattr(mmap, "MADV_HUGEPAGE"):
        gap = -storage.data_ptr() % HUGE_PAGE
        start, size = ctypes.c_void_p(storage.data_ptr() + gap), ctypes.c_size_t(storage.nbytes() - gap)
        _c_library().madvise(start, size, mmap.MADV_HUGEPAGE)


def in_pieces(groups: Sequence[Group], bytes_each: float) -> Iterator[Sequence[Group]]:
    """Yields `groups` in slices of whole series, to keep scratch within half of the first tensor's size.

    `bytes_each` is the scratch needed per element. `SMALL_SCRATCH` bytes, and one series, are always allowed.
    """
    first = groups[0][0]
    budget = max(SMALL_SCRATCH, first.numel() * first.itemsize * 3 // 8)  # The rest is for per-thread scratch.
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

"""Sorting networks over keys that each thread holds as a list of columns.

A thread sorts its own keys by Batcher's odd-even mergesort. In a group of threads, thread c holds slots 32 c to 32 c +
31. The merges between threads are bitonic, with every comparison ascending: a merge first compares each slot with its
mirror image in the merged run, and then with the slot at half, a quarter, ... of the run's length.
"""

import dataclasses
import functools
from collections.abc import Iterable, Iterator

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language.target_info import is_hip

from trollfn._ir.tracer import trace
from trollfn_kernels.triton.codegen.printing import printed
from trollfn_kernels.triton.codegen.static import Jitted, Static, indices

RUN_BITS = tl.constexpr(5)
RUN = tl.constexpr(32)
Pairs = Iterable[tuple[int, int]]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Network(Static):
    """The sorting networks within one thread, printed unrolled because Triton compiles that far faster than loops."""

    size: int
    sort: Jitted
    sort_bitonic: Jitted

    @functools.cached_property
    def slots(self) -> tl.tuple:
        return indices(self.size)


def _odd_even(size: int) -> Iterator[tuple[int, int]]:
    for level in range((size - 1).bit_length()):
        for distance in (1 << bit for bit in range(level, -1, -1)):
            lows = [low for low in range(size - distance) if bool(low & distance) != (distance == 1 << level)]
            yield from ((low, low + distance) for low in lows if (low ^ (low + distance)) < 2 << level)


def _bitonic(size: int) -> Iterator[tuple[int, int]]:
    """Halves a bitonic sequence for as long as its parts are of even size, and then sorts each part."""
    part = size
    while part % 2 == 0:
        part //= 2
        yield from ((low, low + part) for low in range(size) if low // part % 2 == 0)
    yield from ((start + low, start + high) for start in range(0, size, part) for low, high in _odd_even(part))


def _in_order(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    if not a.dtype.is_floating_point:
        return a.clamp(max=b), a.clamp(min=b)
    swaps = b < a  # A float's minimum would spend instructions on NaN.
    return b.where(swaps, a), a.where(swaps, b)


def _printed(pairs: Pairs, size: int, dtype: torch.dtype) -> Jitted:
    def network(keys: list[Tensor]) -> list[Tensor]:
        for low, high in pairs:
            keys[low], keys[high] = _in_order(keys[low], keys[high])
        return keys

    return printed(trace(network, torch.float64, keys=[dtype] * size))


@functools.cache
def network_of(size: int, dtype: torch.dtype) -> Network:
    return Network(size, _printed(_odd_even(size), size, dtype), _printed(_bitonic(size), size, dtype))


@triton.jit
def _opaque(keys: tl.tuple) -> tl.tuple:
    """Hides the keys' origin from LLVM, which spends seconds trying to vectorise a network of loop-carried floats."""
    if keys[0].dtype.is_int():
        return keys
    else:
        REGISTER: tl.constexpr = "=v,0" if is_hip() else "=d,0"
        return [tl.inline_asm_elementwise("", REGISTER, [key], tl.float64, True, 1) for key in keys]


if triton.knobs.runtime.interpret:  # The interpreter runs no assembly.
    _opaque = list


@triton.jit
def _from_threads(keys: tl.tuple, flip: tl.tensor) -> tl.tuple:
    """Returns the keys of thread `thread ^ flip`. That costs a shuffle within a warp, and two barriers across warps."""
    THREADS: tl.constexpr = keys[0].shape[0]
    partner = tl.arange(0, THREADS) ^ flip
    if THREADS == 32 or flip >= 32:
        others = [tl.gather(key, partner, 0) for key in keys]
    else:
        lane = tl.reshape(partner & 31, THREADS // 32, 32)
        others = [tl.reshape(tl.gather(tl.reshape(key, THREADS // 32, 32), lane, 1), THREADS) for key in keys]
    return others


@triton.jit
def _kept(keys: tl.tuple, others: tl.tuple, is_lower: tl.tensor, NET: tl.constexpr) -> tl.tuple:
    if keys[0].dtype.is_int():
        return [tl.where(is_lower, tl.minimum(keys[k], others[k]), tl.maximum(keys[k], others[k])) for k in NET.slots]
    else:
        return [tl.where((others[k] < keys[k]) == is_lower, others[k], keys[k]) for k in NET.slots]


@triton.jit
def merge_threads(keys: tl.tuple, threads: tl.tensor, NET: tl.constexpr) -> tl.tuple:
    """Merge sorted runs of `threads` threads in pairs."""
    thread = tl.arange(0, keys[0].shape[0])
    keys = _kept(keys, _from_threads(keys, 2 * threads - 1)[::-1], (thread & threads) == 0, NET)
    while threads > 1:
        threads >>= 1
        keys = _kept(keys, _from_threads(keys, threads), (thread & threads) == 0, NET)
    return _opaque(NET.sort_bitonic(keys))


@triton.jit
def sort(keys: tl.tuple, threads: tl.tensor, NET: tl.constexpr) -> tl.tuple:
    """Sort each group of `threads` threads."""
    keys = _opaque(NET.sort(keys))
    merged = 1
    while merged < threads:
        keys = merge_threads(keys, merged, NET)
        merged *= 2
    return keys

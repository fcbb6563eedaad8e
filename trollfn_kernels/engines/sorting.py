"""A bitonic sorting network over keys held 32 to a thread, as a list of columns.

Thread c of a group holds slots 32 c to 32 c + 31. Every comparison is ascending: a merge first compares each slot
with its mirror image in the merged run, and then with the slot at half, a quarter, ... of the run's length.
"""

import triton
import triton.language as tl

RUN_BITS = tl.constexpr(5)
RUN = tl.constexpr(32)


@triton.jit
def _exchange(keys: tl.tuple, FLIP: tl.constexpr) -> tl.tuple:
    """Order each slot k of a thread with slot k ^ FLIP."""
    ordered = []
    for k in tl.static_range(RUN):
        swap = keys[max(k, k ^ FLIP)] < keys[min(k, k ^ FLIP)]
        ordered = ordered + [tl.where(swap, keys[k ^ FLIP], keys[k])]
    return ordered


@triton.jit
def _halve(keys: tl.tuple, BITS: tl.constexpr) -> tl.tuple:
    for bit in tl.static_range(BITS - 1, -1, -1):
        keys = _exchange(keys, 1 << bit)
    return keys


@triton.jit
def sort_in_thread(keys: tl.tuple) -> tl.tuple:
    for level in tl.static_range(RUN_BITS):
        keys = _halve(_exchange(keys, (2 << level) - 1), level)
    return keys


@triton.jit
def _exchange_threads(keys: tl.tuple, flip: tl.tensor, MIRROR: tl.constexpr) -> tl.tuple:
    thread = tl.arange(0, keys[0].shape[0])
    partner = thread ^ flip
    ordered = []
    for k in tl.static_range(RUN):
        other = tl.gather(keys[RUN - 1 - k if MIRROR else k], partner, 0)
        ordered = ordered + [tl.where((other < keys[k]) == (thread < partner), other, keys[k])]
    return ordered


@triton.jit
def merge_threads(keys: tl.tuple, threads: tl.tensor) -> tl.tuple:
    """Merge sorted runs of `threads` threads in pairs."""
    keys = _exchange_threads(keys, 2 * threads - 1, True)
    while threads > 1:
        threads //= 2
        keys = _exchange_threads(keys, threads, False)
    return _halve(keys, RUN_BITS)


@triton.jit
def sort(keys: tl.tuple, threads: tl.tensor) -> tl.tuple:
    """Sort each group of `threads` threads."""
    keys = sort_in_thread(keys)
    merged = 1
    while merged < threads:
        keys = merge_threads(keys, merged)
        merged *= 2
    return keys

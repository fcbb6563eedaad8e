"""A sorting network over keys held 32 to a thread, as a list of columns.

Thread c of a group holds slots 32 c to 32 c + 31. A thread sorts its own by Batcher's odd-even merges. Between threads
the merges are bitonic, with every comparison ascending: a merge first compares each slot with its mirror image in
the merged run, and then with the slot at half, a quarter, ... of the run's length.
"""

import dataclasses
import functools

import triton
import triton.language as tl

from trollfn_kernels.triton.static import Static, indices

RUN_BITS = tl.constexpr(5)
RUN = tl.constexpr(32)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Network(Static):
    """The comparisons among one thread's slots."""

    size: int

    @functools.cached_property
    def slots(self) -> tl.tuple:
        return indices(self.size)

    def partners(self, run: int, distance: int) -> list[int]:
        """Each slot's, in the step at `distance` of an odd-even merge of runs of `run`. One that rests is its own."""
        if distance == run:
            return [slot ^ distance for slot in range(self.size)]
        others = [slot + distance if slot & distance else slot - distance for slot in range(self.size)]
        return [other if other // (2 * run) == slot // (2 * run) else slot for slot, other in enumerate(others)]


NETWORK = Network(RUN.value)


@triton.jit
def _kept(own: tl.tensor, other: tl.tensor, LESSER: tl.constexpr) -> tl.tensor:
    if own.dtype.is_int():
        return tl.minimum(own, other) if LESSER else tl.maximum(own, other)
    else:
        # A float's minimum would spend instructions on NaN. The keys are positive, and `abs` costs nothing,
        # but it stops LLVM from searching the network for vectors, which takes seconds.
        return tl.where(tl.abs(other) < own if LESSER else tl.abs(own) < other, other, own)


@triton.jit
def _exchange(keys: tl.tuple, MERGED: tl.constexpr, DISTANCE: tl.constexpr, NET: tl.constexpr) -> tl.tuple:
    OTHER: tl.constexpr = NET.partners(MERGED, DISTANCE)
    return [keys[k] if OTHER[k] == k else _kept(keys[k], keys[OTHER[k]], k < OTHER[k]) for k in NET.slots]


@triton.jit
def sort_in_thread(keys: tl.tuple, NET: tl.constexpr) -> tl.tuple:
    for level in tl.static_range(RUN_BITS):
        for bit in tl.static_range(level, -1, -1):
            keys = _exchange(keys, 1 << level, 1 << bit, NET)
    return keys


@triton.jit
def _exchange_threads(keys: tl.tuple, flip: tl.tensor, MIRROR: tl.constexpr, NET: tl.constexpr) -> tl.tuple:
    thread = tl.arange(0, keys[0].shape[0])
    partner = thread ^ flip
    lesser = thread < partner
    others = [tl.gather(keys[RUN - 1 - k if MIRROR else k], partner, 0) for k in NET.slots]
    return [tl.where((others[k] < keys[k]) == lesser, others[k], keys[k]) for k in NET.slots]


@triton.jit
def merge_threads(keys: tl.tuple, threads: tl.tensor, NET: tl.constexpr) -> tl.tuple:
    """Merge sorted runs of `threads` threads in pairs."""
    keys = _exchange_threads(keys, 2 * threads - 1, True, NET)
    while threads > 1:
        threads //= 2
        keys = _exchange_threads(keys, threads, False, NET)
    for bit in tl.static_range(RUN_BITS - 1, -1, -1):
        keys = _exchange(keys, 1 << bit, 1 << bit, NET)
    return keys


@triton.jit
def sort(keys: tl.tuple, threads: tl.tensor, NET: tl.constexpr) -> tl.tuple:
    """Sort each group of `threads` threads."""
    keys = sort_in_thread(keys, NET)
    merged = 1
    while merged < threads:
        keys = merge_threads(keys, merged, NET)
        merged *= 2
    return keys

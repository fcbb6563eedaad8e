"""Builds the index for quantiles and ranks: a wavelet tree over the ranks of each section of a series.

A *section* is a range of positions whose length is a power of two. Neighbouring sections overlap, so that every window
lies within one. A section's values are ranked, with ties by position and missing values last. Level l of the tree lists
the ranks in nodes of 2^(l+1) neighbouring ranks, each node in order of position, and keeps bit l of each. One more
level, the *missing level*, says which positions are missing. A level is stored 32 bits to an entry, each with the count
of ones up to its end, and closes with an empty entry.

The five lowest levels are not stored. Instead, a leaf of 32 ranks has a bit set for each slot, with a bit for each rank
up to that slot. The difference of two such sets is the set of the ranks between the two slots.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from trollfn_kernels.layouts import cdiv
from trollfn_kernels.triton.codegen import registers
from trollfn_kernels.triton.kernels import sorting
from trollfn_kernels.triton.kernels.selecting import Key, address, key_of, operand_of, ordinal_of
from trollfn_kernels.triton.kernels.sorting import RUN, RUN_BITS
from trollfn_kernels.triton.runtime import tuning
from trollfn_kernels.triton.runtime.launching import COMPILE_OPTIONS, logged, next_power_of_two

_LARGEST_IN_REGISTERS = 8192


class Sections(NamedTuple):
    """Section j covers `size` positions from j * stride."""

    size: int
    stride: int
    per_series: int

    @property
    def levels(self) -> int:
        return self.size.bit_length() - 1

    @property
    def stored_levels(self) -> int:
        return self.levels + 1 - int(RUN_BITS.value)

    @property
    def bytes_per_series(self) -> int:
        """The size of a float32 series' index. Each slot has a value, a bit set, and two bits for each stored level."""
        return self.per_series * self.size * (32 + 32 + 2 * self.stored_levels) // 8


class Index(NamedTuple):
    values: Tensor  # [sections, size], sorted
    tree: Tensor  # [sections, stored levels, size / 32 + 1] entries
    leaves: Tensor  # [sections, size] sets
    offsets: Tensor | None  # where in its section each sorted value came from


def sections_for(length: int, longest: int) -> Sections:
    """Chooses the cheapest section size. Longer sections overlap less, but cost more to sort and to search."""

    def of_size(size: int) -> Sections:
        stride = size - longest + 1
        return Sections(size, stride, max(cdiv(length - size, stride), 0) + 1)

    def cost(each: Sections) -> int:
        return each.per_series * each.size * each.levels**2 * (4 if each.size > _LARGEST_IN_REGISTERS else 1)

    least = max(next_power_of_two(min(longest * 3 // 2, length)), RUN.value)
    if least > 2**30:  # A slot is an int32.
        raise ValueError(f"trollfn: a quantile or rank on a GPU needs a shorter window or series, got {length} steps")
    return min((of_size(min(least << more, 2**30)) for more in range(3)), key=cost)


@triton.jit
def popcount(word: tl.tensor) -> tl.tensor:
    """Counts the set bits. LLVM recognises this form, and emits the GPU's own instruction."""
    bits = word.to(tl.uint32)
    bits -= (bits >> 1) & 0x55555555
    bits = (bits & 0x33333333) + ((bits >> 2) & 0x33333333)
    return ((((bits + (bits >> 4)) & 0x0F0F0F0F) * 0x01010101) >> 24).to(tl.int32)


@triton.jit
def level_of(tree: tl.tensor, section: tl.tensor, levels: tl.tensor, level: tl.tensor) -> tl.tensor:
    """Where a level's entries begin. The missing level is number `levels`."""
    entries = (1 << (levels - RUN_BITS)) + 1
    return tree + (level - RUN_BITS) * entries + section.to(tl.int64) * ((levels + 1 - RUN_BITS) * entries)


@triton.jit
def ones_before(level: tl.tensor, slot: tl.tensor) -> tl.tensor:
    entry = tl.load(level + (slot >> 5))
    return (entry >> 32).to(tl.int32) - popcount(entry.to(tl.uint32) >> (slot & 31).to(tl.uint32))


@triton.jit
def _load_keys(
    x: tl.tuple, section: tl.tensor, first: tl.tensor, steps: tl.tensor, geometry: tl.tuple, KEY: tl.constexpr
) -> tl.tensor:
    """Loads a row of keys for each `section`, at the offsets `steps` from its slot `first`."""
    length, count, per_series, stride = geometry
    start = (section % per_series).to(length.dtype) * stride + first
    pointers = address(x, (section // per_series).to(tl.int64), start)[:, None] + steps[None, :]
    exists = steps[None, :] < tl.where(section < count, length - start, 0)[:, None]
    return KEY.of([registers.load(pointers, exists, float("nan"))], [])[0]


@triton.jit
def _packed(key: tl.tensor, offset: tl.tensor) -> tl.tensor:
    """Packs a key's 32 bits, 15 bits of offset and a missing bit into a float64, which compares faster than int64."""
    ordinal, tag = ordinal_of(key), 2 * offset + (key != key).to(tl.int32)
    words = (ordinal >> 16) + (1 << 30), (ordinal << 16) + tag
    return (words[0].to(tl.int64) << 32 | words[1].to(tl.uint32).to(tl.int64)).to(tl.float64, bitcast=True)


@triton.jit
def _write_level(
    tree: tl.tensor, level: tl.tensor, keys: tl.tuple, bit: tl.tensor, threads: tl.tensor, exists: tl.tensor
) -> None:
    word, to_top = tl.zeros(keys[0].shape, tl.uint32), 1 << (31 - bit)
    for k in tl.static_range(RUN - 1, -1, -1):
        word = word << 1 | (keys[k] * to_top).to(tl.uint32) >> 31
    thread = tl.arange(0, word.shape[0])
    lane = thread & (threads - 1)
    # Half the bits of each earlier section in this program are ones. That is false for the missing level, but only
    # differences of its counts are used.
    ones = (tl.cumsum(popcount(word), 0) - (thread - lane) * (RUN // 2)).to(tl.int64) << 32
    entry = tree + (level - RUN_BITS) * (threads + 1) + lane
    registers.store(entry, ones | word.to(tl.int64), exists)
    registers.store(entry + 1, ones, exists & (lane == threads - 1))


@triton.jit
def _write_slots(pointer: tl.tensor, block: tl.tensor, total: tl.tensor) -> None:
    THREADS: tl.constexpr = block.shape[0]
    thread = tl.program_id(0).to(tl.int64) * THREADS + tl.arange(0, THREADS)[:, None]
    registers.store(pointer + thread * RUN + tl.arange(0, RUN)[None, :], block, thread < total)


@triton.jit(do_not_specialize=["length", "count", "per_series", "stride", "levels"])
def sort_kernel(
    values: tl.tensor,
    offsets: tl.tensor,
    tree: tl.tensor,
    leaves: tl.tensor,
    x: tl.tuple,
    length: tl.tensor,
    count: tl.tensor,
    per_series: tl.tensor,
    stride: tl.tensor,
    levels: tl.tensor,
    KEY: tl.constexpr,
    THREADS: tl.constexpr,
    BY_VALUE: tl.constexpr,
    NET: tl.constexpr,
) -> None:
    """Sort by value to get ranks. Then merge sort the ranks back by position: each round gives a level."""
    threads = 1 << (levels - RUN_BITS)
    thread = tl.program_id(0).to(tl.int64) * THREADS + tl.arange(0, THREADS)
    section = (thread >> (levels - RUN_BITS)).to(tl.int32)
    lane = (thread & (threads - 1)).to(tl.int32)
    exists = section < count
    steps = tl.arange(0, RUN) * threads  # Any order will do, and this one reads neighbours together.
    block = _load_keys(x, section, lane, steps, [length, count, per_series, stride], KEY)
    keys = sorting.sort(registers.to_columns(_packed(block, lane[:, None] + steps[None, :])), threads, BY_VALUE)
    keys = [key.to(tl.int64, bitcast=True) for key in keys]
    total = count.to(tl.int64) * threads
    _write_slots(values, key_of(registers.from_columns([(key >> 16).to(tl.int32) for key in keys])), total)
    first = lane * RUN
    # From the top bit: position, whether missing, rank.
    ranks = [(keys[k].to(tl.int32) << 16) + (first + k) for k in NET.slots]
    if offsets is not None:
        _write_slots(offsets, (registers.from_columns(ranks) >> 17).to(tl.int16), total)
    ranks = NET.sort(ranks)
    sets = [1 << (ranks[0] & (RUN - 1))]
    for k in tl.static_range(1, RUN):
        sets = sets + [sets[k - 1] | (1 << (ranks[k] & (RUN - 1)))]
    _write_slots(leaves, registers.from_columns(sets), total)
    tree = level_of(tree, section, levels, RUN_BITS)
    level = RUN_BITS + 0 * levels
    while level < levels:
        ranks = sorting.merge_threads(ranks, 1 << (level - RUN_BITS), NET)
        _write_level(tree, level, ranks, level, threads, exists)
        level += 1
    _write_level(tree, levels, ranks, 16 + 0 * levels, threads, exists)


@triton.jit(do_not_specialize=["length", "count", "per_series", "stride", "levels"])
def keys_kernel(
    keys: tl.tensor,
    x: tl.tuple,
    length: tl.tensor,
    count: tl.tensor,
    per_series: tl.tensor,
    stride: tl.tensor,
    levels: tl.tensor,
    KEY: tl.constexpr,
    WORDS: tl.constexpr,
) -> None:
    word = tl.program_id(0).to(tl.int64) * WORDS + tl.arange(0, WORDS)
    section, steps = (word >> (levels - RUN_BITS)).to(tl.int32), tl.arange(0, RUN)
    first = (word * RUN & ((1 << levels) - 1)).to(tl.int32)
    block = _load_keys(x, section, first, steps, [length, count, per_series, stride], KEY)
    tl.store(keys + word[:, None] * RUN + steps[None, :], block, (section < count)[:, None])


@triton.jit(do_not_specialize=["words", "bit", "levels", "level"])
def pack_kernel(
    tree: tl.tensor,
    keys: tl.tensor,
    words: tl.tensor,
    bit: tl.tensor,
    levels: tl.tensor,
    level: tl.tensor,
    WORDS: tl.constexpr,
) -> None:
    """Writes one bit of each key as a level. Each entry gets the count of its own ones, not yet a running count."""
    word = tl.program_id(0).to(tl.int64) * WORDS + tl.arange(0, WORDS)
    k = tl.arange(0, RUN)[None, :]
    bits = (tl.load(keys + word[:, None] * RUN + k, word[:, None] < words, 0).to(tl.int64) >> bit) & 1
    entry = level_of(tree, word >> (levels - RUN_BITS), levels, level) + (word & ((1 << (levels - RUN_BITS)) - 1))
    tl.store(entry, tl.sum((bits << k) + (bits << 32), 1), word < words)


@triton.jit(do_not_specialize=["count"])
def leaves_kernel(leaves: tl.tensor, ranks: tl.tensor, count: tl.tensor, LEAVES: tl.constexpr) -> None:
    leaf = tl.program_id(0).to(tl.int64) * LEAVES + tl.arange(0, LEAVES)[:, None]
    at = leaf * RUN + tl.arange(0, RUN)[None, :]
    tl.store(leaves + at, tl.cumsum(1 << (tl.load(ranks + at, leaf < count, 0) & (RUN - 1)), 1), leaf < count)


@triton.jit(do_not_specialize=["levels", "level"])
def partition_kernel(
    below: tl.tensor,
    ranks: tl.tensor,
    tree: tl.tensor,
    slots: tl.tensor,
    levels: tl.tensor,
    level: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """Partitions each node's ranks stably by bit `level`, which gives their order on the level below."""
    at = tl.minimum(tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK), slots - 1)
    rank = tl.load(ranks + at)
    slot = (at & ((1 << levels) - 1)).to(tl.int32)
    entries = level_of(tree, at >> levels, levels, level)
    node = slot & -(2 << level)
    ones = ones_before(entries, slot) - node // 2
    tl.store(below + (at - slot) + tl.where(((rank >> level) & 1) == 1, node + (1 << level) + ones, slot - ones), rank)


def build(x: Tensor, sections: Sections, key: Key, with_offsets: bool) -> Index:
    """The index of a [series, time] tensor."""
    count = x.shape[0] * sections.per_series
    shape = (count, sections.stored_levels, sections.size // RUN.value + 1)
    values = x.new_empty((count, sections.size), dtype=torch.promote_types(x.dtype, torch.float32))
    x = x if x.stride(1) == 1 else x.contiguous()  # The copy costs little compared with the sort.
    source = operand_of(x), x.shape[1], count, sections.per_series, sections.stride, sections.levels, key
    if sections.size > _LARGEST_IN_REGISTERS or x.dtype == torch.float64:
        logged(keys_kernel[(cdiv(values.numel(), 32 * RUN.value),)])(values, *source, 32)
        return _build_in_memory(values, sections, with_offsets, x.new_zeros(shape, dtype=torch.int64))
    tree, leaves = x.new_empty(shape, dtype=torch.int64), torch.empty_like(values, dtype=torch.int32)
    offsets = torch.empty_like(values, dtype=torch.int16) if with_offsets else None
    threads = max(tuning.WARP, sections.size // RUN.value)
    logged(sort_kernel[(cdiv(values.numel(), threads * RUN.value),)])(
        values,
        offsets,
        tree,
        leaves,
        *source,
        threads,
        *(sorting.network_of(RUN.value, dtype) for dtype in (torch.float64, torch.int32)),
        num_warps=threads // tuning.WARP,
        **COMPILE_OPTIONS,
    )
    return Index(values, tree, leaves, offsets)


def _build_in_memory(x: Tensor, sections: Sections, with_offsets: bool, tree: Tensor) -> Index:
    """For keys or sections too large for registers: a library sort, then a stable partition for each level."""
    size, levels = sections.size, sections.levels
    values, offsets = x.sort(stable=True)
    ranks = torch.empty_like(offsets, dtype=torch.int32)
    ranks.scatter_(1, offsets, torch.arange(size, dtype=torch.int32, device=x.device).expand_as(ranks))
    below, words = torch.empty_like(ranks), ranks.numel() // RUN.value

    def write_level(keys: Tensor, bit: int, level: int) -> None:
        logged(pack_kernel[(cdiv(words, 64),)])(tree, keys, words, bit, levels, level, 64)
        counts = tree.view(torch.int32)[:, level - RUN_BITS.value, 1::2]
        counts.copy_(counts.cumsum(1))

    write_level(x.isnan().view(torch.uint8), 0, levels)
    for level in reversed(range(RUN_BITS.value, levels)):
        write_level(ranks, level, level)
        logged(partition_kernel[(cdiv(ranks.numel(), 1024),)])(below, ranks, tree, ranks.numel(), levels, level, 1024)
        ranks, below = below, ranks
    logged(leaves_kernel[(cdiv(words, 64),)])(below, ranks, words, 64)
    return Index(values, tree, below, offsets if with_offsets else None)

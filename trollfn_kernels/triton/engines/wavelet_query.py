"""Answering from the select engine's index, in one step for each level of the tree.

A window is a range of slots in the root. At each level the ones in that range are its values in the upper half
of the node's ranks, so two counts tell how many lie in each half, and where they are on the level below.
"""

import triton
import triton.language as tl

from trollfn_kernels.triton.engines import selecting
from trollfn_kernels.triton.engines.selecting import GEOMETRY, address
from trollfn_kernels.triton.engines.sorting import RUN, RUN_BITS
from trollfn_kernels.triton.engines.wavelet_build import level_of, ones_before, popcount


@triton.jit
def _halves(level: tl.tensor, path: tl.tuple) -> tl.tuple:
    """For a path [node, low, high]: the node's ones before each end, and the range's count in its lower half."""
    node, low, high = path
    ones_low, ones_high = ones_before(level, low) - (node >> 1), ones_before(level, high) - (node >> 1)
    return [ones_low, ones_high], (high - ones_high) - (low - ones_low)


@triton.jit
def _descend(path: tl.tuple, ones: tl.tuple, upper: tl.tensor, half: tl.tensor) -> tl.tuple:
    node, low, high = path
    middle = node + half
    return [
        tl.where(upper, middle, node),
        tl.where(upper, middle + ones[0], low - ones[0]),
        tl.where(upper, middle + ones[1], high - ones[1]),
    ]


@triton.jit
def _toward_kth(level: tl.tensor, search: tl.tuple, half: tl.tensor) -> tl.tuple:
    k = search[3]
    ones, lower = _halves(level, search[:3])
    return _descend(search[:3], ones, k >= lower, half) + [tl.where(k >= lower, k - lower, k)]


@triton.jit
def _members(leaves: tl.tensor, path: tl.tuple) -> tl.tensor:
    """At a leaf, the set of its ranks that are in the window."""
    node, low, high = path[0], path[1], path[2]
    return (tl.load(leaves + high - 1, high > node, 0) ^ tl.load(leaves + low - 1, low > node, 0)).to(tl.uint32)


@triton.jit
def _kth_one(members: tl.tensor, k: tl.tensor) -> tl.tensor:
    from_top = popcount(members) - k
    bit = tl.zeros_like(members)
    for level in tl.static_range(RUN_BITS - 1, -1, -1):
        bit = tl.where(popcount(members >> (bit + (1 << level))) >= from_top, bit + (1 << level), bit)
    return bit.to(tl.int32)


@triton.jit
def _kth_ranks(level: tl.tensor, leaves: tl.tensor, ends: tl.tuple, ks: tl.tuple, levels: tl.tensor) -> tl.tuple:
    """The rank in its section of the window's k-th smallest value, for each k. `level` is the missing one."""
    searches = [[ends[0] * 0, ends[0], ends[1], k.to(tl.int32)] for k in ks]
    half = 1 << (levels - 1)
    while half >= RUN:
        level -= (1 << (levels - RUN_BITS)) + 1
        searches = [_toward_kth(level, search, half) for search in searches]
        half >>= 1
    return [search[0] + _kth_one(_members(leaves, search), search[3]) for search in searches]


@triton.jit
def _toward_value(level: tl.tensor, search: tl.tuple, upper: tl.tensor, half: tl.tensor) -> tl.tuple:
    ones, lower = _halves(level, search[:3])
    return _descend(search[:3], ones, upper, half) + [search[3] + tl.where(upper, lower, 0)]


@triton.jit
def _standing(
    level: tl.tensor, leaves: tl.tensor, ends: tl.tuple, values: tl.tensor, value: tl.tensor, levels: tl.tensor
) -> tl.tuple:
    """One search ends at the first of the section's equal values, and one at the last."""
    first = [ends[0] * 0, ends[0], ends[1], ends[0] * 0]
    last = first
    half = 1 << (levels - 1)
    while half >= RUN:
        level -= (1 << (levels - RUN_BITS)) + 1
        first = _toward_value(level, first, tl.load(values + (first[0] + half - 1)) < value, half)
        last = _toward_value(level, last, tl.load(values + (last[0] + half)) <= value, half)
        half >>= 1
    lowest, highest = first[0], last[0]
    for bit in tl.static_range(RUN_BITS - 1, -1, -1):
        lowest = tl.where(tl.load(values + lowest + ((1 << bit) - 1)) < value, lowest + (1 << bit), lowest)
        highest = tl.where(tl.load(values + highest + (1 << bit)) <= value, highest + (1 << bit), highest)
    less = first[3] + first[2] - first[1] - popcount(_members(leaves, first) >> (lowest - first[0]).to(tl.uint32))
    not_more = last[3] + popcount(_members(leaves, last) << (last[0] - highest + (RUN - 1)).to(tl.uint32))
    return [less, not_more]


@triton.jit(do_not_specialize=[*GEOMETRY, "per_series", "stride", "levels", "blocks"])
def query_kernel(
    outputs: tl.tuple,
    grads: tl.tuple,
    x: tl.tuple,
    limits: tl.tuple,
    length: tl.tensor,
    skip: tl.tensor,
    count: tl.tensor,
    before: tl.tensor,
    after: tl.tensor,
    longest: tl.tensor,
    least: tl.float64,
    fill: tl.float64,
    q: tl.float64,
    SELECT: tl.constexpr,
    index: tl.tuple,
    per_series: tl.tensor,
    stride: tl.tensor,
    per_position: tl.float64,
    levels: tl.tensor,
    blocks: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """A window is looked up in the last section that starts at or before it. `per_position` is 1 / `stride`."""
    INDEX: tl.constexpr = SELECT.index
    numbers = [tl.full([], number, tl.float64) for number in (least, fill, q)]
    row = (tl.program_id(0) // blocks).to(tl.int64)
    wanted = skip + (tl.program_id(0) % blocks).to(INDEX) * BLOCK + tl.arange(0, BLOCK)
    asked = selecting.ask(limits, row, wanted, True, [length, skip, count, before, after, longest], numbers, SELECT)
    section = ((asked.low.to(tl.float64) + 0.5) * tl.full([], per_position, tl.float64)).to(INDEX)
    section = tl.minimum(section, per_series - 1)
    start = section * stride
    ends = [(end - start).to(tl.int32) for end in (asked.low, asked.high)]
    section += row * per_series
    level = level_of(index[1], section, levels, levels)
    values, leaves = index[0] + (section << levels), index[2] + (section << levels)
    missing = ones_before(level, ends[1]) - ones_before(level, ends[0])
    window = selecting.window_of(asked, ends[1] - ends[0] - missing)
    if SELECT.ends == 0:
        own = SELECT.key.of([tl.load(address(x, row, asked.ranked))], numbers)
        standing = _standing(level, leaves, ends, values, own[0], levels)
        if len(limits) > 2:  # A query may rank a value from outside the section, beyond all that the searches meet.
            less = tl.where(tl.load(values + ((1 << levels) - 1)) < own[0], standing[1], standing[0])
            standing = [less, tl.where(tl.load(values) <= own[0], standing[1], 0)]
        selecting.write(outputs[0], asked, SELECT.finish(window, standing, own, numbers)[0])
    else:
        ENDS: tl.constexpr = SELECT.ends
        ranks = _kth_ranks(level, leaves, ends, SELECT.places(window, numbers)[:ENDS], levels)
        picked = [tl.load(values + rank) for rank in ranks]
        picked = [picked[0], picked[ENDS - 1]]
        if len(grads) == 0:
            selecting.write(outputs[0], asked, SELECT.finish(window, picked, numbers)[0])
        else:
            positions = [start + tl.load(index[3] + (section << levels) + rank) for rank in ranks]
            selecting.write_shares(outputs, grads[0], asked, [window, picked], positions, numbers, SELECT)

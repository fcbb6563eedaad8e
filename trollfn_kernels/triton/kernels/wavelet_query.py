"""Answers quantiles, ranks and searches from the wavelet tree of `wavelet_build`, in one step for each level.

A window is a range of slots in the root. At each level, the one bits in that range mark the window's values in the
upper half of the node's ranks. So two counts tell how many values lie in each half, and where they are on the level
below.
"""

import triton
import triton.language as tl

from trollfn_kernels.triton.codegen.arithmetic import choose
from trollfn_kernels.triton.kernels import selecting
from trollfn_kernels.triton.kernels.selecting import GEOMETRY, address
from trollfn_kernels.triton.kernels.sorting import RUN, RUN_BITS
from trollfn_kernels.triton.kernels.wavelet_build import level_of, ones_before, popcount


@triton.jit
def _halves(level: tl.tensor, path: tl.tuple, half: tl.tensor) -> tl.tuple:
    """For a path [node, low, high]: the range's ends in the node's lower half and in its upper, one level down."""
    node, low, high = path
    shift = (node >> 1) + half  # Half the bits of the nodes before this one are ones.
    upper = [ones_before(level, low) + shift, ones_before(level, high) + shift]
    return [low + (node + half) - upper[0], high + (node + half) - upper[1]], upper


@triton.jit
def _descend(node: tl.tensor, halves: tl.tuple, is_upper: tl.tensor, half: tl.tensor) -> tl.tuple:
    return choose(is_upper, [node + half] + halves[1], [node] + halves[0])


@triton.jit
def _toward_kth(level: tl.tensor, search: tl.tuple, half: tl.tensor) -> tl.tuple:
    k, halves = search[3], _halves(level, search[:3], half)
    rest = k - (halves[0][1] - halves[0][0])
    return _descend(search[0], halves, rest >= 0, half) + [tl.where(rest >= 0, rest, k)]


@triton.jit
def _members(leaves: tl.tensor, path: tl.tuple) -> tl.tensor:
    """At a leaf, the set of its ranks that are in the window."""
    sets = [tl.load(leaves + end - 1, end > path[0], 0) for end in path[1:3]]
    return (sets[0] ^ sets[1]).to(tl.uint32)


@triton.jit
def _kth_one(members: tl.tensor, k: tl.tensor, half: tl.tensor) -> tl.tensor:
    """Returns the position of the k-th set bit of `members`.

    `half` is half a leaf's size. As a constant it would be folded into the first popcount, and spoil the form that LLVM
    recognises.
    """
    dropped = tl.full(k.shape, RUN, tl.int32)
    for level in tl.static_range(RUN_BITS):
        fewer = dropped - (half >> level)
        dropped = tl.where(popcount(members << fewer.to(tl.uint32)) <= k, fewer, dropped)
    return RUN - dropped


@triton.jit
def _kth_ranks(level: tl.tensor, leaves: tl.tensor, ends: tl.tuple, ks: tl.tuple, levels: tl.tensor) -> tl.tuple:
    """Returns the section rank of the window's k-th smallest value, for each k. `level` is the missing level."""
    searches = [[ends[0] * 0, ends[0], ends[1], k.to(tl.int32)] for k in ks]
    half = 1 << (levels - 1)
    while half >= RUN:
        level -= (1 << (levels - RUN_BITS)) + 1
        searches = [_toward_kth(level, search, half) for search in searches]
        half >>= 1
    bit = _kth_one(_members(leaves, searches[0]), searches[0][3], half)
    ranks = [searches[0][0] + bit]
    if len(ks) == 2:  # The second rank is the least of those that remain in its leaf.
        passed = tl.where(searches[1][0] == searches[0][0], bit + (ks[1] - ks[0]).to(tl.int32), 0)
        left = _members(leaves, searches[1]) >> (passed & (RUN - 1)).to(tl.uint32)
        ranks = ranks + [searches[1][0] + ((passed + popcount(left ^ (left - 1)) - 1) & (RUN - 1))]
    return ranks


@triton.jit
def _toward_value(level: tl.tensor, search: tl.tuple, upper: tl.tensor, half: tl.tensor) -> tl.tuple:
    halves = _halves(level, search[:3], half)
    return _descend(search[0], halves, upper, half) + [search[3] + tl.where(upper, halves[0][1] - halves[0][0], 0)]


@triton.jit
def _standing(
    level: tl.tensor, leaves: tl.tensor, ends: tl.tuple, values: tl.tensor, value: tl.tensor, levels: tl.tensor
) -> tl.tuple:
    """Counts the window's values that are less than `value`, and those that are not greater.

    One search ends at the first of the section's values that equal it, and the other at the last.
    """
    first = [ends[0] * 0, ends[0], ends[1], ends[0] * 0]
    last = first
    half = 1 << (levels - 1)
    while half >= RUN:
        level -= (1 << (levels - RUN_BITS)) + 1
        first = _toward_value(level, first, tl.load(values + (first[0] + half) - 1) < value, half)
        last = _toward_value(level, last, tl.load(values + (last[0] + half)) <= value, half)
        half >>= 1
    lowest, highest = first[0], last[0]
    for bit in tl.static_range(RUN_BITS - 1, -1, -1):
        lowest = tl.where(tl.load(values + lowest + ((1 << bit) - 1)) < value, lowest + (1 << bit), lowest)
        highest = tl.where(tl.load(values + highest + (1 << bit)) <= value, highest + (1 << bit), highest)
    less = first[3] + first[2] - first[1] - popcount(_members(leaves, first) >> (lowest - first[0]).to(tl.uint32))
    not_more = last[3] + popcount(_members(leaves, last) << (last[0] - highest + (RUN - 1)).to(tl.uint32))
    return [less, not_more]


@triton.jit
def _in_section(
    asked: selecting.QueryRanges,
    tree: tl.tensor,
    per_series: tl.tensor,
    stride: tl.tensor,
    per_position: tl.tensor,
    levels: tl.tensor,
    INDEX: tl.constexpr,
) -> tl.tuple:
    """Looks a window up in the last section that starts at or before it. `per_position` is 1 / `stride`.

    Returns the section's first position, the window's ends within it, its first slot in the index, its missing level,
    and the form's window arguments.
    """
    section = ((asked.low.to(tl.float64) + 0.5) * per_position).to(INDEX)
    section = tl.minimum(section, per_series - 1)
    start = section * stride
    ends = [(end - start).to(tl.int32) for end in (asked.low, asked.high)]
    section = (section + asked.row * per_series).to(tl.int32)
    level = level_of(tree, section, levels, levels)
    missing = ones_before(level, ends[1]) - ones_before(level, ends[0])
    return start, ends, section.to(tl.int64) << levels, level, selecting.window_of(asked, ends[1] - ends[0] - missing)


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
    INDEX: tl.constexpr = SELECT.index
    numbers = [tl.full([], number, tl.float64) for number in (least, fill, q)]
    row = (tl.program_id(0) // blocks).to(tl.int64)
    wanted = skip + (tl.program_id(0) % blocks).to(INDEX) * BLOCK + tl.arange(0, BLOCK)
    asked = selecting.launch_query(
        limits, row, wanted, True, [length, skip, count, before, after, longest], numbers, SELECT
    )
    per_step = tl.full([], per_position, tl.float64)
    start, ends, slots, level, window = _in_section(asked, index[1], per_series, stride, per_step, levels, INDEX)
    values, leaves = index[0] + slots, index[2] + slots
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
        if len(grads) + len(outputs) > 1:
            positions = [start + tl.load(index[3] + slots + rank) for rank in ranks]
            if len(grads) == 0:
                selecting.write_selected(outputs[1:], asked, [window, picked], positions, numbers, SELECT)
            else:
                selecting.write_shares(outputs, grads[0], asked, [window, picked], positions, numbers, SELECT)


@triton.jit(do_not_specialize=[*GEOMETRY, "per_series", "stride", "levels", "blocks", "rounds"])
def order_search_kernel(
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
    first: tl.float64,
    second: tl.float64,
    SELECT: tl.constexpr,
    index: tl.tuple,
    per_series: tl.tensor,
    stride: tl.tensor,
    per_position: tl.float64,
    levels: tl.tensor,
    blocks: tl.tensor,
    rounds: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """Runs an `OrderSearch`, whose own run-time scalars are `first` and `second`. It has no `grads`."""
    INDEX: tl.constexpr = SELECT.index
    numbers = [tl.full([], number, tl.float64) for number in (least, fill, first, second)]
    row = (tl.program_id(0) // blocks).to(tl.int64)
    wanted = skip + (tl.program_id(0) % blocks).to(INDEX) * BLOCK + tl.arange(0, BLOCK)
    asked = selecting.launch_query(
        limits, row, wanted, True, [length, skip, count, before, after, longest], numbers, SELECT
    )
    per_step = tl.full([], per_position, tl.float64)
    _, ends, slots, level, window = _in_section(asked, index[1], per_series, stride, per_step, levels, INDEX)
    values, leaves = index[0] + slots, index[2] + slots
    state = SELECT.start(window, numbers)
    for _round in range(rounds):
        places = [tl.maximum(tl.minimum(place, window[0] - 1), 0) for place in SELECT.places(window, state, numbers)]
        picked = [tl.load(values + _kth_ranks(level, leaves, ends, [place], levels)[0]) for place in places]
        state = SELECT.advance(window, state, picked, numbers)
    results = SELECT.finish(window, state, numbers)
    for each in tl.static_range(len(outputs)):
        selecting.write(outputs[each], asked, results[each])

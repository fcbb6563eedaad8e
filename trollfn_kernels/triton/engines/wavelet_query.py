"""Answering from the select engine's index, in one step for each level of the tree.

A window is a range of slots in the root. At each level the ones in that range are its values in the upper half
of the node's ranks, so two counts tell how many lie in each half, and where they are on the level below.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from trollfn_kernels.triton.arithmetic import is_finite, nan_unless
from trollfn_kernels.triton.engines.sorting import RUN, RUN_BITS
from trollfn_kernels.triton.engines.wavelet_build import level_of, ones_before, popcount

LINEAR, LOWER, HIGHER, MIDPOINT, NEAREST = (tl.constexpr(mode) for mode in range(5))
_UNSPECIALISED = ["length", "per_series", "stride", "origin", "levels", "before", "after", "min_periods"]


class Window(NamedTuple):
    row: tl.tensor
    position: tl.tensor
    is_first: tl.tensor  # of the threads with this position
    start: tl.tensor  # the position of the section's first slot
    sorted_at: tl.tensor  # where the section begins among the sorted values
    missing_level: tl.tensor
    low: tl.tensor
    high: tl.tensor
    count: tl.tensor
    present: tl.tensor
    defined: tl.tensor


@triton.jit
def _window(
    tree: tl.tensor, bounds: tl.tuple, geometry: tl.tuple, PROPAGATE: tl.constexpr, BLOCK: tl.constexpr
) -> Window:
    length, per_series, stride, origin, levels, before, after, min_periods = geometry
    blocks = tl.cdiv(length, BLOCK)
    row = (tl.program_id(0) // blocks).to(tl.int64)
    # Threads past the end repeat the last output, which spares every access a mask.
    thread = (tl.program_id(0) % blocks) * BLOCK + tl.arange(0, BLOCK)
    position = tl.minimum(thread, length - 1)
    section = position // stride
    start = section * stride + origin
    if len(bounds) > 0:
        low, high = [tl.load(bound[0] + row * bound[1] + position) for bound in bounds]
    else:
        low, high = position - tl.minimum(before, position), position + tl.minimum(after + 1, length - position)
    low = (low - start).to(tl.int32)
    high = tl.maximum((high - start).to(tl.int32), low)
    section += row * per_series
    level = level_of(tree, section, levels, levels)
    missing = ones_before(level, high) - ones_before(level, low)
    count = high - low - missing
    present = (high - low if PROPAGATE else count) >= min_periods
    defined = present & (count > 0) & (missing == 0 if PROPAGATE else True)
    return Window(row, position, thread < length, start, section << levels, level, low, high, count, present, defined)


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
def _kth_ranks(window: Window, leaves: tl.tensor, ks: tl.tuple, levels: tl.tensor) -> tl.tuple:
    """The rank in its section of the window's k-th smallest value, for each k."""
    searches = [[k * 0, window.low, window.high, k] for k in ks]
    level = window.missing_level
    half = 1 << (levels - 1)
    while half >= RUN:
        level -= (1 << (levels - RUN_BITS)) + 1
        searches = [_toward_kth(level, search, half) for search in searches]
        half >>= 1
    return [search[0] + _kth_one(_members(leaves + window.sorted_at, search), search[3]) for search in searches]


@triton.jit(do_not_specialize=[*_UNSPECIALISED, "mode"])
def quantile_kernel(
    outputs: tl.tuple,
    grad: tl.tensor,
    values: tl.tensor,
    offsets: tl.tensor,
    tree: tl.tensor,
    leaves: tl.tensor,
    bounds: tl.tuple,
    length: tl.tensor,
    per_series: tl.tensor,
    stride: tl.tensor,
    origin: tl.tensor,
    levels: tl.tensor,
    before: tl.tensor,
    after: tl.tensor,
    min_periods: tl.tensor,
    q: tl.float64,
    mode: tl.tensor,
    fill: tl.float64,
    PROPAGATE: tl.constexpr,
    BLENDS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Outputs the quantile; or, given `offsets`, each selected position (-1 for none) and its weight.

    Given a `grad` too, it adds that to the one output at those positions instead, in no fixed order.
    """
    geometry = [length, per_series, stride, origin, levels, before, after, min_periods]
    window = _window(tree, bounds, geometry, PROPAGATE, BLOCK)
    exact = tl.full([], q, tl.float64) * tl.maximum(window.count - 1, 0).to(tl.float64)
    k = exact.to(tl.int32)
    # Compared, not subtracted: a fused multiply-add would see digits that the rounded product does not have.
    between = exact > k.to(tl.float64)
    at = window.row * length + window.position
    if BLENDS:
        fraction = tl.where(mode == MIDPOINT, 0.5, exact - k.to(tl.float64)).to(values.dtype.element_ty)
        fraction = tl.where(between, fraction, 0.0)
        ranks = _kth_ranks(window, leaves, [k, k + between.to(tl.int32)], levels)
        weights = [1 - fraction, fraction]
    else:
        halfway = k.to(tl.float64) + 0.5
        nearer_above = (exact > halfway) | ((exact == halfway) & ((k & 1) == 1))
        k += tl.where(mode == NEAREST, nearer_above, between & (mode == HIGHER)).to(tl.int32)
        ranks = _kth_ranks(window, leaves, [k], levels)
        weights = [1.0]
    picked = [tl.load(values + window.sorted_at + rank) for rank in ranks]
    result = picked[0]
    if BLENDS:
        gap = picked[1] - picked[0]
        weighted = weights[0] * picked[0] + weights[1] * picked[1]
        blend = tl.where(is_finite(gap) & (fraction != 0.5), picked[0] + gap * fraction, weighted)
        result = tl.where(picked[0] == picked[1], picked[0], blend)
    if offsets is None:
        filled = tl.full([], fill, tl.float64).to(result.dtype)
        tl.store(outputs[0] + at, tl.where(window.present, nan_unless(window.defined, result), filled))
    else:
        for side in tl.static_range(len(ranks)):
            position = window.start + tl.load(offsets + window.sorted_at + ranks[side])
            used = window.defined & (result == result) & (between if side == 1 else True)
            if grad is None:
                tl.store(outputs[2 * side] + at, tl.where(used, position, -1))
                tl.store(outputs[2 * side + 1] + at, weights[side])
            else:
                amount = tl.load(grad + at).to(result.dtype) * weights[side]
                tl.atomic_add(outputs[0] + window.row * length + position, amount, used & window.is_first, "relaxed")


@triton.jit
def _toward_value(level: tl.tensor, search: tl.tuple, upper: tl.tensor, half: tl.tensor) -> tl.tuple:
    ones, lower = _halves(level, search[:3])
    return _descend(search[:3], ones, upper, half) + [search[3] + tl.where(upper, lower, 0)]


@triton.jit(do_not_specialize=[*_UNSPECIALISED, "row_stride", "ascending", "pct"])
def rank_kernel(
    output: tl.tensor,
    x: tl.tensor,
    row_stride: tl.int64,
    values: tl.tensor,
    tree: tl.tensor,
    leaves: tl.tensor,
    bounds: tl.tuple,
    length: tl.tensor,
    per_series: tl.tensor,
    stride: tl.tensor,
    origin: tl.tensor,
    levels: tl.tensor,
    before: tl.tensor,
    after: tl.tensor,
    min_periods: tl.tensor,
    among_ties: tl.float32,
    ascending: tl.tensor,
    pct: tl.tensor,
    fill: tl.float64,
    PROPAGATE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """`among_ties` runs from 0 for the least rank of equal values to 1 for the greatest."""
    geometry = [length, per_series, stride, origin, levels, before, after, min_periods]
    window = _window(tree, bounds, geometry, PROPAGATE, BLOCK)
    ranked = tl.minimum(window.position, window.start + window.high - 1)
    value = tl.load(x + window.row * row_stride + ranked, ranked >= 0, float("nan")).to(values.dtype.element_ty)
    values += window.sorted_at
    # One search ends at the first of the section's equal values, and one at the last.
    first = [window.low * 0, window.low, window.high, window.low * 0]
    last = first
    level = window.missing_level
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
    leaves += window.sorted_at
    less = first[3] + first[2] - first[1] - popcount(_members(leaves, first) >> (lowest - first[0]).to(tl.uint32))
    not_more = last[3] + popcount(_members(leaves, last) << (last[0] - highest + (RUN - 1)).to(tl.uint32))
    ahead = tl.where(ascending != 0, less, window.count - not_more)
    rank = (ahead + 1).to(value.dtype) + among_ties * (not_more - less - 1).to(value.dtype)
    if pct != 0:
        rank = (rank.to(tl.float64) / window.count.to(tl.float64)).to(value.dtype)
    rank = nan_unless(window.defined & (value == value if PROPAGATE else is_finite(value)), rank)
    filled = tl.full([], fill, tl.float64).to(rank.dtype)
    tl.store(output + window.row * length + window.position, tl.where(window.present, rank, filled))

"""The range engine's quicker way with a small state: a range's loose ends are looked up, not read.

A program works out every prefix and suffix of some blocks, a block for each thread. Its outputs gather theirs from those.
"""

import triton
import triton.language as tl

from trollfn_kernels.triton import registers, tiles
from trollfn_kernels.triton.arithmetic import choose
from trollfn_kernels.triton.engines import ends, states


@triton.jit
def _looked_up(so_far: tl.tuple, offset: tl.tensor, otherwise: tl.tuple, BLOCKS: tl.constexpr) -> tl.tuple:
    """Of the states at each step of every thread's block, that at `offset`, if it lies among them."""
    found, inside = [], tiles.within(offset, BLOCKS.span)
    for field in tl.static_range(len(otherwise)):
        found = found + [registers.gather([state[field] for state in so_far], offset & (BLOCKS.span - 1))]
    return choose(inside, found, otherwise)


@triton.jit(do_not_specialize=["width", "band", "parts"])
def lookup_kernel(
    outputs: tl.tuple,
    inputs: tl.tuple,
    sides: tl.tuple,
    bounds: tl.tuple,
    middles: tl.tuple,
    encoded: tl.tuple,
    outer_sizes: tl.tuple,
    width: tl.tensor,
    band: tl.tensor,
    parts: tl.tensor,
    length: tl.tensor,
    FORMULA: tl.constexpr,
    BITS: tl.constexpr,
    BLOCKS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    place, part = tiles.locate(outer_sizes, width, band, parts, TILE)
    numbers, position = tiles.decoded(encoded), registers.unvectorised(part * TILE.span + tiles.lane_of_thread(TILE))
    exists = position < length
    low, high = [tiles.load_one(bound, place, position, exists, TILE).to(TILE.index) for bound in bounds]
    first, last = ends.whole_blocks_of(low, high, BITS)
    is_inner = first > last  # It touches neither edge of its block.
    oldest = tl.where((low < first << BITS) & ~is_inner, low, -1)
    newest = tl.where((high > last << BITS) & ~is_inner, high - 1, -1)
    tail, head = states.empty(FORMULA, TILE), states.empty(FORMULA, TILE)
    start = _next_wanted(oldest, newest, 0, length)
    while start < length:
        start = (start >> BITS) * BLOCKS.run
        items, nothing = (
            states.items_from(inputs, place, start, length, numbers, FORMULA, BLOCKS),
            states.empty(FORMULA, BLOCKS),
        )
        suffixes = states.running(nothing, tiles.backwards(items, BLOCKS), numbers, True, FORMULA)
        tail = _looked_up(tiles.backwards(suffixes, BLOCKS), oldest - start, tail, BLOCKS)
        head = _looked_up(states.running(nothing, items, numbers, False, FORMULA), newest - start, head, BLOCKS)
        start = _next_wanted(oldest, newest, start + BLOCKS.span, length)
    head = ends.one_by_one(head, inputs, place, low, tl.where(is_inner, high, low), numbers, FORMULA, TILE)
    middle = [tiles.load_one(plane, place, first + last, exists, TILE) for plane in middles]
    own = ends.steps_from(inputs, place, position, exists.to(tl.int32), 1, FORMULA.padding, TILE)[0]
    beside = ends.steps_from(sides, place, position, exists.to(tl.int32), 1, 0.0, TILE)[0]
    results = states.finish_both(states.merge(tail, middle, numbers, FORMULA), head, own, beside, numbers, FORMULA)
    for index in tl.static_range(len(outputs)):
        tiles.store_one(outputs[index], place, position, results[index], exists, TILE)


@triton.jit
def _next_wanted(oldest: tl.tensor, newest: tl.tensor, start: tl.tensor, length: tl.tensor) -> tl.tensor:
    return tl.min(tl.where(oldest >= start, oldest, tl.where(newest >= start, newest, length)), 0)

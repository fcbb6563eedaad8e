"""The range kernels, which reduce a monoid over [low[t], high[t]) for any bounds that never decrease.

A range is a *middle* of whole blocks, plus less than a block of values at each end, which a thread reads directly.
Neighbouring outputs mostly share their middle. Since neither bound decreases, the pair (first block, last block) takes
only twice as many values as there are blocks, and its sum identifies it. So the middles are a smaller problem of the
same kind, over the blocks' totals, and an output's cost does not depend on the length of its range.
"""

from collections.abc import Generator, Iterator, Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from trollfn_kernels.layouts import cdiv
from trollfn_kernels.triton.codegen import registers, states, tiles
from trollfn_kernels.triton.codegen.static import Formula
from trollfn_kernels.triton.kernels import ends, folds, scan
from trollfn_kernels.triton.runtime import tuning
from trollfn_kernels.triton.runtime.launching import Group, Launch, Plan, Zeroed, in_pieces, scratch


@triton.jit(do_not_specialize=["width", "band", "parts", "part_length", "length"])
def range_kernel(
    outputs: tl.tuple,
    inputs: tl.tuple,
    sides: tl.tuple,
    bounds: tl.tuple,
    middles: tl.tuple,
    encoded: tl.tuple,
    program: tl.tensor,
    outer_sizes: tl.tuple,
    width: tl.tensor,
    band: tl.tensor,
    parts: tl.tensor,
    part_length: tl.tensor,
    length: tl.tensor,
    FORMULA: tl.constexpr,
    BITS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    place, part = tiles.locate(program, outer_sizes, width, band, parts, TILE)
    numbers = tiles.decoded(encoded)
    start = part * part_length
    stop = tl.minimum(start + part_length, length)
    while start < stop:
        position = registers.unvectorised(start + tiles.lane_of_thread(TILE))
        exists = position < length
        low, high = [tiles.load_one(bound, place, position, exists, TILE).to(TILE.index) for bound in bounds]
        if len(middles) > 0:
            first, last = ends.whole_blocks_of(low, high, BITS)
            state = [tiles.load_one(plane, place, first + last, exists, TILE) for plane in middles]
            state = ends.with_loose_ends(state, inputs, place, low, high, numbers, FORMULA, BITS, TILE)
        else:
            state = ends.one_by_one(states.empty(FORMULA, TILE), inputs, place, low, high, numbers, FORMULA, TILE)
        own = ends.steps_from(inputs, place, position, exists.to(tl.int32), 1, FORMULA.padding, TILE)[0]
        beside = ends.steps_from(sides, place, position, exists.to(tl.int32), 1, 0.0, TILE)[0]
        results = states.finish(state, own, beside, numbers, FORMULA)
        for index in tl.static_range(len(outputs)):
            tiles.store_one(outputs[index], place, position, results[index], exists, TILE)
        start += TILE.span


@triton.jit(do_not_specialize=["width", "band", "parts", "length"])
def coarsen_kernel(
    coarse: tl.tuple,
    bounds: tl.tuple,
    program: tl.tensor,
    outer_sizes: tl.tuple,
    width: tl.tensor,
    band: tl.tensor,
    parts: tl.tensor,
    length: tl.tensor,
    BITS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Stores each range's first and last block at index first + last. Threads that collide write equal values."""
    place, part = tiles.locate(program, outer_sizes, width, band, parts, TILE)
    position = registers.unvectorised(part * TILE.span + tiles.lane_of_thread(TILE))
    exists = position < length
    low, high = [tiles.load_one(bound, place, position, exists, TILE) for bound in bounds]
    first, last = ends.whole_blocks_of(low, high, BITS)
    tiles.store_one(coarse[0], place, first + last, first, exists, TILE)
    tiles.store_one(coarse[1], place, first + last, last, exists, TILE)


def bits_at(level: int) -> int:
    """Returns log2 of a level's block size. Merging a state costs several times as much as pushing a value."""
    return 2 if level else 3


def _launch(formula: Formula, groups: Sequence[Group], bits: int) -> Launch:
    like = groups[0][0]
    tile = tuning.ranges_tile(like, formula.words, formula.index)
    part_length, length = tuning.RANGE_WALK * tile.span, like.shape[-1]
    arguments = (part_length, length, formula, bits)
    return Launch(range_kernel, tile, cdiv(length, part_length), groups, arguments, formula.numbers)


def _coarsen(levels: list[Group], bits: int, count: int) -> Plan:
    """Appends the next level's bounds to `levels`. An index that no range maps to holds an empty range."""
    fine = levels[-1]
    *batch, length = fine[0].shape
    yield Zeroed(coarse := scratch((2, *batch, count), fine[0].dtype))
    levels.append(coarse.unbind())
    tile = tuning.tile_for(coarse[0], torch.float32, 16, 1)
    yield Launch(coarsen_kernel, tile, cdiv(length, tile.span), (levels[-1], fine), (length, bits))


def whole_blocks(
    formula: Formula, like: Tensor, inputs: Group, levels: list[Group], level: int, bits: int
) -> Generator[Launch | Zeroed, None, tuple[Group, Group]]:
    """Computes the blocks' totals and the middles. `levels` holds the bounds of each level computed so far."""
    blocks = cdiv(inputs[0].shape[-1], 1 << bits)
    totals, middles = scan.state_planes(formula, like, blocks), scan.state_planes(formula, like, 2 * blocks + 1)
    yield folds.of_runs(formula, inputs, totals, 1 << bits)
    if len(levels) == level + 1:
        yield from _coarsen(levels, bits, 2 * blocks + 1)
    yield from _reduce_level(formula.of_states, (middles, totals, ()), levels, level + 1)
    return totals, middles


def _reduce_level(formula: Formula, groups: Sequence[Group], levels: list[Group], level: int) -> Plan:
    """`groups` are the outputs, inputs and sides."""
    like, inputs = groups[0][0], groups[1]
    middles: Group = ()
    if level == 0 or inputs[0].shape[-1] > tuning.few_states(levels[0][0].shape[-1]):
        _, middles = yield from whole_blocks(formula, like, inputs, levels, level, bits_at(level))
    yield _launch(formula, (*groups, [each.expand(like.shape) for each in levels[level]], middles), bits_at(level))


def _once(bounds: Group) -> Group:
    """Returns the bounds with every broadcast batch axis reduced to size 1."""
    strides = zip(*(each.stride()[:-1] for each in bounds), strict=True)
    index = tuple(slice(1 if low == high == 0 else None) for low, high in strides)
    return [each[index] for each in bounds]


def with_levels(
    formula: Formula, groups: Sequence[Group], bounds: Group
) -> Iterator[tuple[Sequence[Group], list[Group]]]:
    """Yields each slice of `in_pieces` with a list for its levels' bounds. Slices with shared bounds share a list."""
    # A block has a total and two middles: over all levels, at most half a state for each value.
    ratio = len(formula.fields) * formula.real.itemsize / 2 / groups[1][0].element_size()
    by_start: dict[tuple[int, ...], list[Group]] = {}
    for *piece, own in in_pieces([*groups, bounds], 2 * ratio):
        yield piece, by_start.setdefault(tuple(int(each.storage_offset()) for each in own), [_once(own)])


def reduce_ranges(formula: Formula, outputs: Group, inputs: Group, sides: Group, bounds: Group) -> Plan:
    for groups, levels in with_levels(formula, [outputs, inputs, sides], bounds):
        yield from _reduce_level(formula, groups, levels, 0)

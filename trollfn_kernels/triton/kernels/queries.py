"""The query kernels, which reduce a monoid over any number of ranges, in any order, with a segment tree.

The tree's *leaves* are the totals of blocks of steps. A range consists of its loose ends (see `ends`) and at most two
nodes of each level. Only complete nodes exist. Each field of the state has one tensor that holds all levels, from the
leaves up.
"""

from collections.abc import Generator, Iterator, Sequence
from typing import NamedTuple

import triton
import triton.language as tl

from trollfn_kernels.layouts import cdiv
from trollfn_kernels.triton.codegen import registers, states, tiles
from trollfn_kernels.triton.codegen.static import Formula
from trollfn_kernels.triton.kernels import ends, folds, scan
from trollfn_kernels.triton.runtime import tuning
from trollfn_kernels.triton.runtime.launching import Group, Launch, Plan, Zeroed, in_pieces, scratch_like


@triton.jit
def asked(
    queries: tl.tuple, place: tiles.Place, query: tl.tensor, exists: tl.tensor, steps: tl.tensor, TILE: tl.constexpr
) -> tl.tuple:
    """Loads a query's bounds and its own position, clamped to the series."""
    low, high, own = [tiles.load_one(each, place, query, exists, TILE).to(TILE.index) for each in queries]
    low = tl.minimum(tl.maximum(low, 0), steps)
    return low, tl.minimum(tl.maximum(high, low), steps), tl.minimum(tl.maximum(own, 0), steps - 1)


@triton.jit
def levels_for(first: tl.tensor, last: tl.tensor, levels: tl.tensor) -> tl.tensor:
    """Returns the number of tree levels that the longest of these ranges of leaves needs."""
    longest, count = tl.max(last - first, 0), 0
    while (longest >> count > 0) & (count < levels):
        count += 1
    return count


@triton.jit
def ends_at(level: tl.tensor, first: tl.tensor, last: tl.tensor, size: tl.tensor) -> tl.tuple:
    """Returns the indices of a range's older and newer node at this level, or -1 where it has none."""
    low, high, origin = -(-first >> level), last >> level, size - (size >> level)
    older = tl.where((low < high) & (low & 1 == 1), origin + low, -1)
    return older, tl.where((low < high) & (high & 1 == 1), origin + high - 1, -1)


@triton.jit
def between(
    nodes: tl.tuple,
    place: tiles.Place,
    leaves: tl.tuple,
    lowest: tl.tensor,
    level: tl.tensor,
    numbers: tl.tuple,
    FORMULA: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tuple:
    """Merges a range's nodes from below `level` down to `lowest`. `leaves` are the last arguments of `ends_at`."""
    state = states.empty(FORMULA, TILE)
    while level > lowest:
        level -= 1
        places = ends_at(level, leaves[0], leaves[1], leaves[2])
        older, newer = [states.load(nodes, place, at, leaves[2], FORMULA, TILE) for at in places]
        state = states.merge(states.merge(older, state, numbers, FORMULA), newer, numbers, FORMULA)
    return state


@triton.jit(do_not_specialize=["width", "band", "parts", "length", "steps", "size", "levels"])
def answer_kernel(
    outputs: tl.tuple,
    inputs: tl.tuple,
    sides: tl.tuple,
    queries: tl.tuple,
    nodes: tl.tuple,
    encoded: tl.tuple,
    program: tl.tensor,
    outer_sizes: tl.tuple,
    width: tl.tensor,
    band: tl.tensor,
    parts: tl.tensor,
    length: tl.tensor,
    steps: tl.tensor,
    size: tl.tensor,
    levels: tl.tensor,
    FORMULA: tl.constexpr,
    BITS: tl.constexpr,
    WALK: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Answers `length` queries over `steps` inputs. The tree has `levels` levels, in tensors of length `size`."""
    place, part = tiles.locate(program, outer_sizes, width, band, parts, TILE)
    numbers, start = tiles.decoded(encoded), part * WALK * TILE.span
    stop = tl.minimum(start + WALK * TILE.span, length)
    while start < stop:
        query = registers.unvectorised(start + tiles.lane_of_thread(TILE))
        exists = query < length
        low, high, own = asked(queries, place, query, exists, steps, TILE)
        first, last = ends.whole_blocks_of(low, high, BITS)
        top = levels_for(first, last, levels)
        state = between(nodes, place, [first, last, size], 0, top, numbers, FORMULA, TILE)
        state = ends.with_loose_ends(state, inputs, place, low, high, numbers, FORMULA, BITS, TILE)
        here = ends.steps_from(inputs, place, own, exists.to(tl.int32), 1, FORMULA.padding, TILE)[0]
        beside = ends.steps_from(sides, place, query, exists.to(tl.int32), 1, 0.0, TILE)[0]
        results = states.finish(state, here, beside, numbers, FORMULA)
        for index in tl.static_range(len(outputs)):
            tiles.store_one(outputs[index], place, query, results[index], exists, TILE)
        start += TILE.span


@triton.jit(do_not_specialize=["width", "band", "parts", "size", "level", "levels"])
def tree_kernel(
    nodes: tl.tuple,
    inputs: tl.tuple,
    flags: tl.tuple,
    encoded: tl.tuple,
    program: tl.tensor,
    outer_sizes: tl.tuple,
    width: tl.tensor,
    band: tl.tensor,
    parts: tl.tensor,
    size: tl.tensor,
    level: tl.tensor,
    levels: tl.tensor,
    length: tl.tensor,
    FORMULA: tl.constexpr,
    WALK: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Builds a node of `level` in each thread, a leaf if there are inputs. The lanes then merge the levels above."""
    place, part = tiles.locate(program, outer_sizes, width, band, parts, TILE)
    numbers, lane, first = tiles.decoded(encoded), tiles.lane_of_thread(TILE), part * WALK * TILE.lanes
    stop = tl.minimum(first + WALK * TILE.lanes, size >> level + 1)
    while first < stop:
        if len(inputs) > 0:
            state = folds.of_each_run(inputs, flags, place, first * TILE.run, length, numbers, FORMULA, TILE)
        else:
            child = size - (size >> level - 1) + 2 * (first + lane)
            older, newer = [states.load(nodes, place, at, size, FORMULA, TILE) for at in (child, child + 1)]
            state = states.merge(older, newer, numbers, FORMULA)
        above = 0
        while (1 << above <= TILE.lanes) & (level + above < levels):
            count, node = size >> level + above + 1, first + lane >> above
            is_whole = (lane & (1 << above) - 1 == 0) & (node < count)
            for field in tl.static_range(len(nodes)):
                tiles.store_one(
                    nodes[field], place, size - (size >> level + above) + node, state[field], is_whole, TILE
                )
            state = states.merge(state, tiles.from_lane(state, lane + (1 << above), TILE), numbers, FORMULA)
            above += 1
        first += TILE.lanes


class Tree(NamedTuple):
    nodes: Group
    levels: int

    @property
    def size(self) -> int:
        return self.nodes[0].shape[-1]


def tree_over(formula: Formula, inputs: Group, bits: int, longest: int) -> Generator[Launch | Zeroed, None, Tree]:
    """Builds a tree that is high enough for a range of `longest` steps. A leaf covers 2**`bits` steps."""
    length, summary, level = inputs[0].shape[-1], formula.unfinished, 0
    leaves, levels = cdiv(length, 1 << bits), max(longest >> bits, 1).bit_length()
    tree = Tree(scan.state_planes(formula, inputs[0], 2 * leaves), levels)
    tile = tuning.tile_for(
        scratch_like(tree.nodes[0], formula.real, length), formula.real, 1 << bits, index=formula.index
    )
    while level < levels:
        arguments = (tree.size, level, levels, length, summary, tuning.RANGE_WALK)
        parts = cdiv(leaves >> level, tuning.RANGE_WALK * tile.lanes)
        yield Launch(
            tree_kernel, tile, parts, (tree.nodes, () if level else inputs), arguments, summary.numbers, watches=True
        )
        level += tile.lanes.bit_length()
    return tree


def with_trees(formula: Formula, groups: Sequence[Group], bits: int, trees: int = 1) -> Iterator[Sequence[Group]]:
    """Splits `groups` with `in_pieces` to bound the trees' memory. The first group must be the inputs."""
    return in_pieces(groups, trees * 2 * formula.words * 4 / (1 << bits) / groups[0][0].element_size())


def answer_queries(formula: Formula, longest: int, inputs: Group, outputs: Group, sides: Group, queries: Group) -> Plan:
    length, steps = outputs[0].shape[-1], inputs[0].shape[-1]
    bits = tuning.leaf_bits(formula, length, steps)
    for series, results, beside, own in with_trees(formula, [inputs, outputs, sides, queries], bits):
        tree = yield from tree_over(formula, series, bits, longest)
        tile = tuning.ranges_tile(results[0], formula.words, formula.index)
        arguments = (length, steps, tree.size, tree.levels, formula, bits, tuning.RANGE_WALK)
        groups, parts = (results, series, beside, own, tree.nodes), cdiv(length, tuning.RANGE_WALK * tile.span)
        yield Launch(answer_kernel, tile, parts, groups, arguments, formula.numbers)

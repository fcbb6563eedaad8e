"""The range engine: a mergeable state over [low[t], high[t]), for any bounds that never move back.

A range is some whole blocks, and fewer than a block of values at each end, which a thread reads for itself.
Neighbouring outputs mostly share their whole blocks. Since neither bound moves back, the first and last block
together take only twice as many values as there are blocks, and their sum tells them apart. So the whole blocks are
a smaller problem of the same kind, over the blocks' totals, and an output's cost does not depend on its range.
"""

from collections.abc import Generator, Iterator, Sequence

import triton
import triton.language as tl
from torch import Tensor

from trollfn_kernels.layouts import cdiv
from trollfn_kernels.triton import registers, tiles, tuning
from trollfn_kernels.triton.engines import scan, states
from trollfn_kernels.triton.launching import Group, Launch, Plan, Zeroed, in_pieces, scratch
from trollfn_kernels.triton.static import Formula


@triton.jit
def _whole_blocks(low: tl.tensor, high: tl.tensor, BITS: tl.constexpr) -> tl.tuple:
    return (low + ((1 << BITS) - 1)) >> BITS, high >> BITS


@triton.jit
def steps_from(
    operands: tl.tuple,
    place: tiles.Place,
    first: tl.tensor,
    count: tl.tensor,
    MOST: tl.constexpr,
    PADDING: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tuple:
    """`count` steps from `first`, filled up to MOST, as `tiles.unpack_all` gives them."""
    wanted, run = [], []
    for k in tl.static_range(MOST):
        wanted = wanted + [count > k]
    columns = [tiles.load_steps(operand, place, first, wanted, PADDING, TILE) for operand in operands]
    for k in tl.static_range(MOST):
        run = run + [[[each[k] for each in columns], wanted[k], first + k]]
    return run


@triton.jit
def pieces_of(
    inputs: tl.tuple,
    bounds: tl.tuple,
    place: tiles.Place,
    position: tl.tensor,
    exists: tl.tensor,
    PADDING: tl.constexpr,
    BITS: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tuple:
    """Where a range's middle is stored; the steps before it, newest first; and the steps after it."""
    MOST: tl.constexpr = (1 << BITS) - 1
    low, high = [tiles.load_one(bound, place, position, exists, TILE).to(TILE.index) for bound in bounds]
    first, last = _whole_blocks(low, high, BITS)
    middle = tl.minimum(first << BITS, high)
    rest = tl.maximum(last << BITS, middle)
    left, newest_first = steps_from(inputs, place, low, middle - low, MOST, PADDING, TILE), []
    for k in tl.static_range(MOST):
        newest_first = [left[k]] + newest_first
    return first + last, newest_first, steps_from(inputs, place, rest, high - rest, MOST, PADDING, TILE)


@triton.jit
def _with(
    state: tl.tuple, run: tl.tuple, numbers: tl.tuple, FRONT: tl.constexpr, FORMULA: tl.constexpr, TILE: tl.constexpr
) -> tl.tuple:
    return states.running(state, states.read(run, numbers, FORMULA, TILE), numbers, FRONT, FORMULA)[len(run) - 1]


@triton.jit
def _state_of_range(
    inputs: tl.tuple,
    bounds: tl.tuple,
    middles: tl.tuple,
    place: tiles.Place,
    position: tl.tensor,
    exists: tl.tensor,
    steps: tl.tensor,
    numbers: tl.tuple,
    FORMULA: tl.constexpr,
    BITS: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tuple:
    """With no bounds, range t is block t. With no middles, all of a range is read."""
    state = states.empty(FORMULA, TILE)
    if len(bounds) == 0:
        block = steps_from(
            inputs, place, position << BITS, steps - (position << BITS), 1 << BITS, FORMULA.padding, TILE
        )
        state = _with(state, block, numbers, False, FORMULA, TILE)
    elif len(middles) > 0:
        middle, left, right = pieces_of(inputs, bounds, place, position, exists, FORMULA.padding, BITS, TILE)
        state = [tiles.load_one(plane, place, middle, exists, TILE) for plane in middles]
        state = _with(_with(state, left, numbers, True, FORMULA, TILE), right, numbers, False, FORMULA, TILE)
    else:
        low, high = [tiles.load_one(bound, place, position, exists, TILE).to(TILE.index) for bound in bounds]
        remaining = tl.max(high - low, 0)
        while remaining > 0:
            one = steps_from(inputs, place, low, high - low, 1, FORMULA.padding, TILE)
            state = _with(state, one, numbers, False, FORMULA, TILE)
            low += 1
            remaining -= 1
    return state


@triton.jit(do_not_specialize=["width", "band", "parts", "part_length", "length", "steps"])
def range_kernel(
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
    part_length: tl.tensor,
    length: tl.tensor,
    steps: tl.tensor,
    FORMULA: tl.constexpr,
    BITS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """`length` outputs from `steps` inputs."""
    place, part = tiles.locate(outer_sizes, width, band, parts, TILE)
    numbers = tiles.decoded(encoded)
    start = part * part_length
    stop = tl.minimum(start + part_length, length)
    while start < stop:
        position = registers.unvectorised(start + tiles.lane_of_thread(TILE))
        exists = position < length
        state = _state_of_range(inputs, bounds, middles, place, position, exists, steps, numbers, FORMULA, BITS, TILE)
        own = steps_from(inputs, place, position, exists.to(tl.int32), 1, FORMULA.padding, TILE)[0]
        beside = steps_from(sides, place, position, exists.to(tl.int32), 1, 0.0, TILE)[0]
        results = states.finish(state, own, beside, numbers, FORMULA)
        for index in tl.static_range(len(outputs)):
            tiles.store_one(outputs[index], place, position, results[index], exists, TILE)
        start += TILE.span


@triton.jit(do_not_specialize=["width", "band", "parts", "length"])
def coarsen_kernel(
    coarse: tl.tuple,
    bounds: tl.tuple,
    outer_sizes: tl.tuple,
    width: tl.tensor,
    band: tl.tensor,
    parts: tl.tensor,
    length: tl.tensor,
    BITS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """List each range's whole blocks under their sum. Threads that write to one place write the same."""
    place, part = tiles.locate(outer_sizes, width, band, parts, TILE)
    position = registers.unvectorised(part * TILE.span + tiles.lane_of_thread(TILE))
    exists = position < length
    low, high = [tiles.load_one(bound, place, position, exists, TILE) for bound in bounds]
    first, last = _whole_blocks(low, high, BITS)
    tiles.store_one(coarse[0], place, first + last, first, exists, TILE)
    tiles.store_one(coarse[1], place, first + last, last, exists, TILE)


def bits_at(level: int) -> int:
    """A block's size. A state costs several times as much to take in as a value."""
    return 2 if level else 3


def _launch(formula: Formula, groups: Sequence[Group], bits: int) -> Launch:
    like, steps = groups[0][0], groups[1][0].shape[-1]
    tile = tuning.ranges_tile(like, formula.words, formula.index)
    part_length, length = tuning.RANGE_WALK * tile.span, like.shape[-1]
    arguments = (part_length, length, steps, formula, bits)
    return Launch(range_kernel, tile, cdiv(length, part_length), groups, arguments, formula.numbers)


def _coarsen(levels: list[Group], bits: int, count: int) -> Plan:
    """Add the next level's bounds. A sum that no range has is left an empty range."""
    fine = levels[-1]
    *batch, length = fine[0].shape
    yield Zeroed(coarse := scratch((2, *batch, count), fine[0].dtype))
    levels.append(coarse.unbind())
    tile = tuning.ranges_tile(coarse[0], 2)
    yield Launch(coarsen_kernel, tile, cdiv(length, tile.span), (levels[-1], fine), (length, bits))


def whole_blocks(
    formula: Formula, like: Tensor, inputs: Group, levels: list[Group], level: int
) -> Generator[Launch | Zeroed, None, tuple[Group, Group]]:
    """The totals of the blocks, and the middles. `levels` are the bounds of each level, as far as they are known."""
    bits = bits_at(level)
    blocks = cdiv(inputs[0].shape[-1], 1 << bits)
    totals, middles = scan.state_planes(formula, like, blocks), scan.state_planes(formula, like, 2 * blocks + 1)
    yield _launch(formula.unfinished, (totals, inputs, (), (), ()), bits)
    if len(levels) == level + 1:
        yield from _coarsen(levels, bits, 2 * blocks + 1)
    yield from _reduce_level(formula.of_states, (middles, totals, ()), levels, level + 1)
    return totals, middles


def _reduce_level(formula: Formula, groups: Sequence[Group], levels: list[Group], level: int) -> Plan:
    """`groups` are the outputs, inputs and sides."""
    like, inputs = groups[0][0], groups[1]
    middles: Group = ()
    if level == 0 or inputs[0].shape[-1] > tuning.few_states(levels[0][0].shape[-1]):
        _, middles = yield from whole_blocks(formula, like, inputs, levels, level)
    yield _launch(formula, (*groups, [each.expand(like.shape) for each in levels[level]], middles), bits_at(level))


def _once(bounds: Group) -> Group:
    """Without the repeats of bounds that many series share."""
    strides = zip(*(each.stride()[:-1] for each in bounds), strict=True)
    index = tuple(slice(1 if low == high == 0 else None) for low, high in strides)
    return [each[index] for each in bounds]


def with_levels(
    formula: Formula, groups: Sequence[Group], bounds: Group
) -> Iterator[tuple[Sequence[Group], list[Group]]]:
    """`in_pieces`, each with a list for the bounds of its levels. Pieces that share their bounds coarsen them once."""
    # A block has a total and two middles: over all levels, at most half a state for each value.
    ratio = len(formula.fields) * formula.real.itemsize / 2 / groups[1][0].element_size()
    by_start: dict[tuple[int, ...], list[Group]] = {}
    for *piece, own in in_pieces([*groups, bounds], 2 * ratio):
        yield piece, by_start.setdefault(tuple(int(each.storage_offset()) for each in own), [_once(own)])


def reduce_ranges(formula: Formula, outputs: Group, inputs: Group, sides: Group, bounds: Group) -> Plan:
    for groups, levels in with_levels(formula, [outputs, inputs, sides], bounds):
        yield from _reduce_level(formula, groups, levels, 0)

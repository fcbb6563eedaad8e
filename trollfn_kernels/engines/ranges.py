"""The range engine: a mergeable state over [low[t], high[t]), for any bounds that never move back.

A range is some whole blocks, and fewer than a block of values at each end, which a thread reads for itself.
Neighbouring outputs mostly share their whole blocks. Since neither bound moves back, the first and last block
together take only twice as many values as there are blocks, and their sum tells them apart. So the whole blocks are
a smaller problem of the same kind, over the blocks' totals, and an output's cost does not depend on its range.
"""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from trollfn_kernels import registers, tiles, tuning
from trollfn_kernels.engines import scan, states
from trollfn_kernels.engines.scan import Options
from trollfn_kernels.launching import Group, Launch, Plan, Zeroed, cdiv, in_pieces, scratch
from trollfn_kernels.static import Formula, Tile

_VALUE_BITS, _STATE_BITS = 3, 2  # A block's size. A state costs several times as much to take in as a value.


@triton.jit
def _whole_blocks(low: tl.tensor, high: tl.tensor, BITS: tl.constexpr) -> tl.tuple:
    return (low + ((1 << BITS) - 1)) >> BITS, high >> BITS


@triton.jit
def _steps(
    operands: tl.tuple,
    place: tiles.Place,
    first: tl.tensor,
    count: tl.tensor,
    MOST: tl.constexpr,
    PADDING: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tuple:
    """`count` steps from `first`, filled up to MOST, as `states.unpack_all` gives them."""
    wanted, run = [], []
    for k in tl.static_range(MOST):
        wanted = wanted + [count > k]
    columns = [tiles.load_steps(operand, place, first, wanted, PADDING, TILE) for operand in operands]
    for k in tl.static_range(MOST):
        run = run + [[[each[k] for each in columns], wanted[k], first + k]]
    return run


@triton.jit
def _with_steps(
    state: tl.tuple,
    inputs: tl.tuple,
    place: tiles.Place,
    first: tl.tensor,
    count: tl.tensor,
    MOST: tl.constexpr,
    FORMULA: tl.constexpr,
    PROPAGATE: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tuple:
    run = _steps(inputs, place, first, count, MOST, FORMULA.padding, TILE)
    return states.running(state, states.read(run, FORMULA, PROPAGATE, TILE), FORMULA, TILE)[MOST - 1]


@triton.jit
def _state_of_range(
    inputs: tl.tuple,
    bounds: tl.tuple,
    middles: tl.tuple,
    place: tiles.Place,
    position: tl.tensor,
    exists: tl.tensor,
    steps: tl.tensor,
    FORMULA: tl.constexpr,
    PROPAGATE: tl.constexpr,
    BITS: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tuple:
    """With no bounds, range t is block t. With no middles, all of a range is read."""
    BLOCK: tl.constexpr = 1 << BITS
    state = states.empty(FORMULA, TILE)
    if len(bounds) == 0:
        low = position << BITS
        state = _with_steps(state, inputs, place, low, steps - low, BLOCK, FORMULA, PROPAGATE, TILE)
    else:
        low = tiles.load_one(bounds[0], place, position, exists, TILE).to(TILE.index)
        high = tiles.load_one(bounds[1], place, position, exists, TILE).to(TILE.index)
        if len(middles) > 0:
            first, last = _whole_blocks(low, high, BITS)
            state = [tiles.load_one(plane, place, first + last, exists, TILE) for plane in middles]
            middle = tl.minimum(first << BITS, high)
            rest = tl.maximum(last << BITS, middle)
            state = _with_steps(state, inputs, place, low, middle - low, BLOCK - 1, FORMULA, PROPAGATE, TILE)
            state = _with_steps(state, inputs, place, rest, high - rest, BLOCK - 1, FORMULA, PROPAGATE, TILE)
        else:
            remaining = tl.max(high - low, 0)
            while remaining > 0:
                state = _with_steps(state, inputs, place, low, high - low, 1, FORMULA, PROPAGATE, TILE)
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
    outer_sizes: tl.tuple,
    width: tl.tensor,
    band: tl.tensor,
    parts: tl.tensor,
    part_length: tl.tensor,
    length: tl.tensor,
    steps: tl.tensor,
    min_periods: tl.float64,
    ddof: tl.float64,
    parameter: tl.float64,
    fill: tl.float64,
    FORMULA: tl.constexpr,
    PROPAGATE: tl.constexpr,
    BITS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """`length` outputs from `steps` inputs."""
    place, part = tiles.locate(outer_sizes, width, band, parts, TILE)
    options = states.scalars([min_periods, ddof, parameter, fill], TILE)
    start = part * part_length
    stop = tl.minimum(start + part_length, length)
    while start < stop:
        position = registers.unvectorised(start + tiles.lane_of_thread(TILE))
        exists = position < length
        state = _state_of_range(inputs, bounds, middles, place, position, exists, steps, FORMULA, PROPAGATE, BITS, TILE)
        own = _steps(inputs, place, position, exists.to(tl.int32), 1, FORMULA.padding, TILE)[0]
        beside = _steps(sides, place, position, exists.to(tl.int32), 1, 0.0, TILE)[0]
        results = states.finish(state, own, beside, options, FORMULA, PROPAGATE)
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


def _launch(formula: Formula, groups: Sequence[Group], bits: int, options: Options, index: tl.dtype) -> Launch:
    like, steps = groups[0][0], groups[1][0].shape[-1]
    tile = tuning.ranges_tile(like, options.acc_dtype, len(formula.kinds), index)
    part_length, length = tuning.RANGE_WALK * tile.span, like.shape[-1]
    arguments = (part_length, length, steps, *options.numbers, formula, options.propagate, bits)
    return Launch(range_kernel, tile, cdiv(length, part_length), groups, arguments)


def _coarsen(levels: list[Group], bits: int, count: int) -> Plan:
    """Add the next level's bounds. A sum that no range has is left an empty range."""
    fine = levels[-1]
    *batch, length = fine[0].shape
    yield Zeroed(coarse := scratch((2, *batch, count), fine[0].dtype))
    levels.append(coarse.unbind())
    tile = tuning.ranges_tile(coarse[0], torch.float32, 2)
    yield Launch(coarsen_kernel, tile, cdiv(length, tile.span), (levels[-1], fine), (length, bits))


def _reduce_level(
    formula: Formula, groups: Sequence[Group], levels: list[Group], level: int, options: Options, whole: Tile
) -> Plan:
    """`groups` are the outputs, inputs and sides. `levels` are the bounds of each level, as far as they are known."""
    like, steps = groups[0][0], groups[1][0].shape[-1]
    bits = _STATE_BITS if level else _VALUE_BITS
    middles: list[Tensor] = []
    if level == 0 or steps > tuning.few_states(levels[0][0].shape[-1]):
        blocks = cdiv(steps, 1 << bits)
        totals = scan.state_planes(formula.kinds, like, whole, blocks)
        yield _launch(scan.summary(formula), (totals, groups[1], (), (), ()), bits, options, whole.index)
        if len(levels) == level + 1:
            yield from _coarsen(levels, bits, 2 * blocks + 1)
        middles = scan.state_planes(formula.kinds, like, whole, 2 * blocks + 1)
        plain = Options(options.acc_dtype)
        yield from _reduce_level(scan.of_states(formula), (middles, totals, ()), levels, level + 1, plain, whole)
    bounds = [each.expand(like.shape) for each in levels[level]]
    yield _launch(formula, (*groups, bounds, middles), bits, options, whole.index)


def _once(bounds: Group) -> Group:
    """Without the repeats of bounds that many series share."""
    strides = zip(*(each.stride()[:-1] for each in bounds), strict=True)
    index = tuple(slice(1 if low == high == 0 else None) for low, high in strides)
    return [each[index] for each in bounds]


def reduce_ranges(
    formula: Formula, outputs: Group, inputs: Group, sides: Group, bounds: Group, options: Options
) -> Plan:
    whole = tuning.ranges_tile(outputs[0], options.acc_dtype, len(formula.kinds))
    # A block has a total and two middles: over all levels, at most half a state for each value.
    ratio = len(formula.kinds) * options.acc_dtype.itemsize / 2 / inputs[0].element_size()
    by_start: dict[tuple[int, ...], list[Group]] = {}  # Pieces that share their bounds coarsen them once.
    for *groups, own in in_pieces([outputs, inputs, sides, bounds], 2 * ratio):
        levels = by_start.setdefault(tuple(int(each.storage_offset()) for each in own), [_once(own)])
        yield from _reduce_level(formula, groups, levels, 0, options, whole)

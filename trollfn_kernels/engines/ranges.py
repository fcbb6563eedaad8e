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
from trollfn_kernels.launching import cdiv, in_pieces, launch, regrouped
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


def _coarsened(bounds: Sequence[Tensor], bits: int, count: int) -> Sequence[Tensor]:
    """A sum that no range has is left an empty range."""
    coarse = bounds[0].new_zeros((2, *bounds[0].shape[:-1], count)).unbind()
    tile, length = tuning.ranges_tile(coarse[0], torch.float32, 2), bounds[0].shape[-1]
    launch(coarsen_kernel, tile, cdiv(length, tile.span), (coarse, bounds), length, bits)
    return coarse


def _launch(formula: Formula, groups: Sequence[Sequence[Tensor]], bits: int, options: Options, index: tl.dtype) -> None:
    like, steps = groups[0][0], groups[1][0].shape[-1]
    tile = tuning.ranges_tile(like, options.acc_dtype, len(formula.kinds), index)
    part_length, length = tuning.RANGE_WALK * tile.span, like.shape[-1]
    arguments = (part_length, length, steps, *options.numbers, formula, options.propagate, bits)
    launch(range_kernel, tile, cdiv(length, part_length), groups, *arguments)


def _reduce_level(
    formula: Formula,
    groups: Sequence[Sequence[Tensor]],
    bounds: list[Sequence[Tensor]],
    level: int,
    options: Options,
    whole: Tile,
    few: int,
) -> None:
    """`groups` are the outputs, inputs and sides. `bounds` has each level's, and gains those that it lacks."""
    like, steps = groups[0][0], groups[1][0].shape[-1]
    bits = _STATE_BITS if level else _VALUE_BITS
    middles: list[Tensor] = []
    if level == 0 or steps > few:
        blocks = cdiv(steps, 1 << bits)
        totals = scan.state_planes(formula.kinds, like, whole, blocks)
        _launch(scan.summary(formula), (totals, groups[1], (), (), ()), bits, options, whole.index)
        middles = scan.state_planes(formula.kinds, like, whole, 2 * blocks + 1)
        if len(bounds) == level + 1:
            bounds.append(_coarsened(bounds[level], bits, 2 * blocks + 1))
        above = (middles, totals, ())
        _reduce_level(scan.of_states(formula), above, bounds, level + 1, Options(options.acc_dtype), whole, few)
    expanded = [each.expand(like.shape) for each in bounds[level]]
    _launch(formula, (*groups, expanded, middles), bits, options, whole.index)


def _once(bounds: Sequence[Tensor]) -> list[Tensor]:
    """Without the repeats of bounds that many series share."""
    strides = zip(*(each.stride()[:-1] for each in bounds), strict=True)
    index = tuple(slice(1 if low == high == 0 else None) for low, high in strides)
    return [each[index] for each in bounds]


def reduce_ranges(
    formula: Formula,
    outputs: Sequence[Tensor],
    inputs: Sequence[Tensor],
    sides: Sequence[Tensor],
    bounds: Sequence[Tensor],
    options: Options,
) -> None:
    whole = tuning.ranges_tile(outputs[0], options.acc_dtype, len(formula.kinds))
    few = tuning.few_states(outputs[0].shape[-1])
    # A block has a total and two middles: over all levels, at most half a state for each value.
    scratch = len(formula.kinds) * options.acc_dtype.itemsize / 2 / inputs[0].element_size()
    levels: list[Sequence[Tensor]] = []
    for pieces in in_pieces([*outputs, *inputs, *sides, *bounds], 2 * scratch):
        *groups, own = regrouped(pieces, outputs, inputs, sides, bounds)
        if not levels or any(a.data_ptr() != b.data_ptr() for a, b in zip(own, levels[0], strict=True)):
            levels = [_once(own)]
        _reduce_level(formula, groups, levels, 0, options, whole, few)

"""The window engine: a mergeable state over a sliding window, at a cost that does not depend on its size.

Take a block of consecutive outputs, no longer than the window. Each of their windows is three pieces:

    a suffix of the *tail* (the block one window back) + a *middle* that all share + a prefix of the *head*

A thread takes one run of the head and of the tail in registers, and only one state per run crosses between
threads. The middle is a remainder shorter than a block, read directly, and whole blocks. Those come from
this same engine, run over the blocks' totals. Nothing is ever subtracted, so a value outside a window
cannot change one bit of its result.
"""

import functools
from collections.abc import Generator

import triton
import triton.language as tl
from torch import Tensor

from trollfn_kernels import tiles, tuning
from trollfn_kernels.arithmetic import choose
from trollfn_kernels.engines import scan, states
from trollfn_kernels.engines.scan import Options
from trollfn_kernels.launching import Group, Launch, Plan, Zeroed, cdiv, in_pieces
from trollfn_kernels.static import Formula, Formulas, Tile


@triton.jit
def _shared_by_run(
    head: tl.tuple, tail: tl.tuple, rest: tl.tuple, lanes: tl.tensor, FORMULA: tl.constexpr, TILE: tl.constexpr
) -> tl.tuple:
    """From each run's totals: the later runs of the tail, all of the remainder, and the earlier runs of the head.

    Merging does not depend on order here, so each lane's remainder rides along with its head and its tail.
    Lanes work in pairs, so that one scan does for both: even lanes scan the pairs' heads, and odd lanes their tails.
    """
    lane = tiles.lane_of_thread(TILE)
    odd, partner = (lane & 1) == 1, lane ^ 1
    kept = states.merge(choose(odd, tail, head), rest, FORMULA, TILE)
    given = states.merge(choose(odd, head, tail), rest, FORMULA, TILE)
    pair = states.merge(kept, tiles.from_lane(given, partner, TILE), FORMULA, TILE)
    near = states.merge(rest, tiles.from_lane(kept, partner, TILE), FORMULA, TILE)
    away = tl.where(odd, 1, -1)
    far = states.neighbour(pair, 2 * away, lanes, FORMULA, TILE)
    distance = 2
    while distance < lanes - 2:
        far = states.merge(far, states.neighbour(far, distance * away, lanes, FORMULA, TILE), FORMULA, TILE)
        distance *= 2
    return states.merge(near, states.merge(far, tiles.from_lane(far, partner, TILE), FORMULA, TILE), FORMULA, TILE)


@triton.jit
def _window_states(
    runs: tl.tuple,
    whole_blocks: tl.tuple,
    lanes: tl.tensor,
    FORMULA: tl.constexpr,
    PROPAGATE: tl.constexpr,
    AHEAD: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tuple:
    head = states.read(runs[0], FORMULA, PROPAGATE, TILE)
    tail = states.read(states.backwards(runs[1], TILE), FORMULA, PROPAGATE, TILE)
    middle = states.fold(states.read(runs[2], FORMULA, PROPAGATE, TILE), FORMULA, TILE)
    # Segment numbers fall away from the output's own position, which is the window's first with AHEAD.
    prefixes = states.running_along(states.empty(FORMULA, TILE), head, AHEAD, FORMULA, TILE)
    if lanes is not None:
        middle = _shared_by_run(prefixes[TILE.run - 1], states.fold(tail, FORMULA, TILE), middle, lanes, FORMULA, TILE)
    if whole_blocks is not None:
        middle = states.merge(middle, whole_blocks, FORMULA, TILE)
    elif lanes is None and TILE.run > 8:
        middle = states.merge(middle, states.empty(FORMULA, TILE), FORMULA, TILE)  # Moves the anchor to the mean.
    suffixes = [middle] + states.running_along(middle, tail, not AHEAD, FORMULA, TILE)
    if AHEAD:
        suffixes, prefixes = suffixes[1:], [states.empty(FORMULA, TILE)] + prefixes
    return [states.join(suffixes[TILE.run - 1 - k], prefixes[k], FORMULA, TILE) for k in TILE.steps]


@triton.jit
def _answer(
    runs: tl.tuple,
    operands: tl.tuple,
    place: tiles.Place,
    part: tl.tensor,
    parts: tl.tensor,
    lanes: tl.tensor,
    length: tl.tensor,
    options: tl.tuple,
    FORMULAS: tl.constexpr,
    INDEX: tl.constexpr,
    PROPAGATE: tl.constexpr,
    AHEAD: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    FORMULA: tl.constexpr = FORMULAS.each[INDEX]
    outputs, middles = operands
    whole_blocks = None
    if len(middles) > 0:
        planes = middles[FORMULAS.field_edges[INDEX] : FORMULAS.field_edges[INDEX + 1]]
        whole_blocks = scan.load_state(planes, place, part + tiles.lane_of_thread(TILE) * 0, parts, FORMULA, TILE)
    windows = _window_states(runs, whole_blocks, lanes, FORMULA, PROPAGATE, AHEAD, TILE)
    own = outputs[FORMULAS.output_edges[INDEX] : FORMULAS.output_edges[INDEX + 1]]
    states.finish_and_store(
        windows, runs[3], runs[4], own, place, part * TILE.span, length, options, FORMULA, PROPAGATE, TILE
    )


@triton.jit(do_not_specialize=["width", "band", "parts", "lead", "window", "lanes"])
def window_kernel(
    outputs: tl.tuple,
    inputs: tl.tuple,
    sides: tl.tuple,
    middles: tl.tuple,
    outer_sizes: tl.tuple,
    width: tl.tensor,
    band: tl.tensor,
    parts: tl.tensor,
    lead: tl.tensor,
    window: tl.tensor,
    lanes: tl.tensor,
    length: tl.tensor,
    min_periods: tl.float64,
    ddof: tl.float64,
    parameter: tl.float64,
    fill: tl.float64,
    FORMULAS: tl.constexpr,
    PROPAGATE: tl.constexpr,
    AHEAD: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Output t covers the `window` positions that end at t + lead. A block is `lanes` runs. None is 0 or 1.

    With AHEAD it covers those that start at t, as a gradient's do. The same windows with a lead would leave
    every read but the outputs' unaligned.
    """
    PADDING: tl.constexpr = FORMULAS.each[0].padding
    place, part = tiles.locate(outer_sizes, width, band, parts, TILE)
    start = part * TILE.span
    window = window.to(TILE.index)
    block = TILE.run if lanes is None else TILE.run * lanes
    in_block = (tiles.lane_of_thread(TILE) * TILE.run) & (block - 1)
    if AHEAD:
        # The remainder is the start of the block after the tail.
        tail, head, rest = start, start + window, start + block
        wanted = [(window & (block - 1)) - in_block > k for k in TILE.steps]
    else:
        # The remainder is the end of the block that holds the tail's first position.
        head = start if lead is None else start + lead.to(TILE.index)
        tail, rest = head - window, head - (window & -block) // TILE.run * TILE.run
        wanted = [block - (window & (block - 1)) - in_block <= k for k in TILE.steps]
    # Every read is under way before the first is waited for. The compiler drops those that no formula looks at.
    heads = states.fetch_all(inputs, place, head, length, PADDING, TILE)
    tails = states.fetch_all(inputs, place, tail, length, PADDING, TILE)
    rests = states.fetch_all(inputs, place, rest, length, PADDING, TILE)
    own = tails if AHEAD else heads if lead is None else states.fetch_all(inputs, place, start, length, PADDING, TILE)
    beside = states.fetch_all(sides, place, start, length, 0.0, TILE)
    runs = [
        states.unpack_all(heads, inputs, head, length, None, PADDING, TILE),
        states.unpack_all(tails, inputs, tail, length, None, PADDING, TILE),
        states.unpack_all(rests, inputs, rest, length, wanted, PADDING, TILE),
        states.unpack_all(own, inputs, start, length, None, PADDING, TILE),
        states.unpack_all(beside, sides, start, length, None, 0.0, TILE),
    ]
    operands = [outputs, middles]
    options = states.scalars([min_periods, ddof, parameter, fill], TILE)
    for index in tl.static_range(len(FORMULAS.each)):
        _answer(runs, operands, place, part, parts, lanes, length, options, FORMULAS, index, PROPAGATE, AHEAD, TILE)


@functools.cache
def together(*formulas: Formula) -> Formulas:
    return Formulas(formulas)


def reduce_windows(
    formulas: Formulas,
    outputs: Group,
    inputs: Group,
    sides: Group,
    before: int,
    after: int,
    options: Options,
    index: tl.dtype | None = None,
) -> Plan:
    """Write the formulas' outputs over the windows [t - before, t + after], cut off at the series' ends."""
    like = outputs[0]
    length = like.shape[-1]
    before, after = min(before, length), min(after, length)
    if before + after < 0:
        before, after = length, -length  # An empty window is one that lies wholly before the series.
    if len(formulas.each) == 1 and min(before, after) == 0 and max(before, after) == length:
        yield from scan.scan(formulas.each[0], outputs, inputs, sides, options, before == 0, index)
        return
    window = before + after + 1
    ahead = before == 0 and after > 0
    block = 1 << (window.bit_length() - 1)
    engine = "window gradient" if not formulas.each[0].counted else "window coefficients" if sides else "window"
    run = min(tuning.run_length(engine, formula, options.acc_dtype) for formula in formulas.each)
    tile = tuning.tile_for(like, options.acc_dtype, run, block, index)
    registers = tuning.most_registers(formulas, options.acc_dtype)
    lanes = min(block, tile.span) // tile.run if min(block, tile.span) > tile.run else None
    lead = None if ahead else after or None
    arguments = (lead, window, lanes, length, *options.numbers, formulas, options.propagate, ahead)
    parts = cdiv(length, tile.span)
    if block <= tile.span:
        yield Launch(window_kernel, tile, parts, (outputs, inputs, sides, ()), arguments, registers)
        return
    # Each block has a total and a middle, and so do the levels above. Keep them under half the input.
    scratch = 2.5 * formulas.field_edges[-1] * options.acc_dtype.itemsize / tile.span / inputs[0].element_size()
    for groups in in_pieces([outputs, inputs, sides], 2 * scratch):
        middles: list[Tensor] = []
        for formula in formulas.each:
            middles += yield from _middles(formula, groups[1], groups[0][0], tile, window, after + ahead, options)
        yield Launch(window_kernel, tile, parts, (*groups, middles), arguments, registers)


def _middles(
    formula: Formula, inputs: Group, like: Tensor, tile: Tile, window: int, lead: int, options: Options
) -> Generator[Launch | Zeroed, None, list[Tensor]]:
    """For each tile of outputs, the state of the whole blocks between its tail and its head, `lead` steps ahead."""
    # The blocks line up with the heads, and reach back to cover the first values.
    origin = -(-lead % tile.span)
    head = (lead - origin) // tile.span
    yield (totals := scan.totals(formula, inputs, like, tile, 1, origin, options))
    middles = scan.state_planes(formula.kinds, like, tile, totals.parts)
    above, before = together(scan.of_states(formula)), window // tile.span - 1 - head
    yield from reduce_windows(
        above, middles, totals.outputs, (), before, head - 1, Options(options.acc_dtype), tile.index
    )
    return middles

"""The sliding-window kernel, which reduces a monoid over each window at a cost that does not depend on its size.

Take a block of consecutive outputs, the *head*, no longer than the window. Each of their windows has three pieces:

    a suffix of the *tail* (the block one window back) + a *middle* that all share + a prefix of the head

A thread holds one run of the head and one of the tail in registers, and only one state for each run passes between
threads. The middle is a remainder shorter than a block, which is read directly, plus whole blocks. The state of those
comes from the same kernel, run over the blocks' totals. Nothing is ever subtracted, so a value outside a window cannot
change one bit of its result.
"""

from collections.abc import Generator

import triton
import triton.language as tl
from torch import Tensor

from trollfn_kernels.layouts import cdiv
from trollfn_kernels.triton.codegen import states, tiles
from trollfn_kernels.triton.codegen.arithmetic import choose
from trollfn_kernels.triton.codegen.range_check import watch_run
from trollfn_kernels.triton.codegen.static import Formula, Formulas, Tile, together
from trollfn_kernels.triton.kernels import scan
from trollfn_kernels.triton.runtime import tuning
from trollfn_kernels.triton.runtime.launching import Group, Launch, Plan, Zeroed, in_pieces


@triton.jit
def _shared_in_any_order(
    totals: tl.tuple, lanes: tl.tensor, numbers: tl.tuple, FORMULA: tl.constexpr, TILE: tl.constexpr
) -> tl.tuple:
    """Returns both results of `_shared_in_order` as one state, for a commutative merge.

    Each lane's remainder is merged into its head and its tail. Lanes work in pairs, so that one scan serves both: even
    lanes scan the pairs' heads, and odd lanes scan their tails.
    """
    tail, rest, head = totals
    lane = tiles.lane_of_thread(TILE)
    odd, partner = (lane & 1) == 1, lane ^ 1
    kept = states.merge(choose(odd, tail, head), rest, numbers, FORMULA)
    given = states.merge(choose(odd, head, tail), rest, numbers, FORMULA)
    pair = states.merge(kept, tiles.from_lane(given, partner, TILE), numbers, FORMULA)
    near = states.merge(rest, tiles.from_lane(kept, partner, TILE), numbers, FORMULA)
    away = tl.where(odd, 1, -1)
    far = states.neighbour(pair, 2 * away, lanes, FORMULA, TILE)
    distance = 2
    while distance < lanes - 2:
        far = states.merge(far, states.neighbour(far, distance * away, lanes, FORMULA, TILE), numbers, FORMULA)
        distance *= 2
    return states.merge(
        near, states.merge(far, tiles.from_lane(far, partner, TILE), numbers, FORMULA), numbers, FORMULA
    )


@triton.jit
def _shared_in_order(
    totals: tl.tuple, lanes: tl.tensor, numbers: tl.tuple, FORMULA: tl.constexpr, TILE: tl.constexpr
) -> tl.tuple:
    """Returns two states: the tail's later runs plus the remainder, and the head's earlier runs."""
    lane = tiles.lane_of_thread(TILE)
    tail, rest = states.neighbour(totals[0], 1, lanes, FORMULA, TILE), totals[1]
    head = states.neighbour(totals[2], -1, lanes, FORMULA, TILE)
    distance = 1
    while distance < lanes:
        tail = states.merge(tail, states.neighbour(tail, distance, lanes, FORMULA, TILE), numbers, FORMULA)
        rest = states.merge(rest, tiles.from_lane(rest, lane + distance, TILE), numbers, FORMULA)  # for the first lane
        head = states.merge(states.neighbour(head, -distance, lanes, FORMULA, TILE), head, numbers, FORMULA)
        distance *= 2
    return states.merge(tail, tiles.from_lane(rest, lane & -lanes, TILE), numbers, FORMULA), head


@triton.jit
def _results(
    runs: tl.tuple,
    whole_blocks: tl.tuple,
    lanes: tl.tensor,
    numbers: tl.tuple,
    FORMULA: tl.constexpr,
    AHEAD: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tuple:
    heads, tails, rests, own, beside = runs
    head = states.read(heads, numbers, FORMULA, TILE)
    tail = states.read(tiles.backwards(tails, TILE), numbers, FORMULA, TILE)
    middle = states.fold(states.read(rests, numbers, FORMULA, TILE), numbers, False, FORMULA)
    # Segment numbers fall away from the output's own position, which is the window's first with AHEAD.
    prefixes = states.running_along(states.empty(FORMULA, TILE), head, numbers, False, AHEAD, FORMULA)
    if lanes is not None:
        totals = [states.fold(tail, numbers, True, FORMULA), middle, prefixes[TILE.run - 1]]
        if FORMULA.commutes:
            middle = _shared_in_any_order(totals, lanes, numbers, FORMULA, TILE)
        else:
            middle, earlier_heads = _shared_in_order(totals, lanes, numbers, FORMULA, TILE)
    if whole_blocks is not None:
        middle = states.merge(middle, whole_blocks, numbers, FORMULA)
    elif lanes is None and TILE.run > 8 and FORMULA.start is not None:
        middle = states.merge(middle, states.empty(FORMULA, TILE), numbers, FORMULA)  # Moves the anchor to the mean.
    if lanes is not None and not FORMULA.commutes:
        middle = states.merge(middle, earlier_heads, numbers, FORMULA)
    suffixes = [middle] + states.running_along(middle, tail, numbers, True, not AHEAD, FORMULA)
    if AHEAD:
        suffixes, prefixes = suffixes[1:], [states.empty(FORMULA, TILE)] + prefixes
    return [
        states.finish_both(suffixes[TILE.run - 1 - k], prefixes[k], own[k], beside[k], numbers, FORMULA)
        for k in TILE.steps
    ]


@triton.jit
def _watch(flags: tl.tuple, run: tl.tuple, FORMULAS: tl.constexpr, INDEX: tl.constexpr) -> None:
    FORMULA: tl.constexpr = FORMULAS.each[INDEX]
    watch_run(flags, run, FORMULA)


@triton.jit
def _answer(
    runs: tl.tuple,
    operands: tl.tuple,
    place: tiles.Place,
    part: tl.tensor,
    parts: tl.tensor,
    lanes: tl.tensor,
    length: tl.tensor,
    numbers: tl.tuple,
    FORMULAS: tl.constexpr,
    INDEX: tl.constexpr,
    AHEAD: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    FORMULA: tl.constexpr = FORMULAS.each[INDEX]
    outputs, middles = operands
    whole_blocks = None
    if len(middles) > 0:
        planes = middles[FORMULAS.field_edges[INDEX] : FORMULAS.field_edges[INDEX + 1]]
        whole_blocks = states.load(planes, place, part + tiles.lane_of_thread(TILE) * 0, parts, FORMULA, TILE)
    results = _results(runs, whole_blocks, lanes, numbers, FORMULA, AHEAD, TILE)
    own = outputs[FORMULAS.output_edges[INDEX] : FORMULAS.output_edges[INDEX + 1]]
    tiles.store_all(own, place, part * TILE.span, length, results, TILE)


@triton.jit(do_not_specialize=["width", "band", "parts", "skipped", "lead", "window", "lanes", "later", "further"])
def window_kernel(
    outputs: tl.tuple,
    inputs: tl.tuple,
    sides: tl.tuple,
    middles: tl.tuple,
    flags: tl.tuple,
    encoded: tl.tuple,
    program: tl.tensor,
    outer_sizes: tl.tuple,
    width: tl.tensor,
    band: tl.tensor,
    parts: tl.tensor,
    skipped: tl.tensor,
    lead: tl.tensor,
    window: tl.tensor,
    lanes: tl.tensor,
    length: tl.tensor,
    later: tl.tensor,
    further: tl.tensor,
    FORMULAS: tl.constexpr,
    AHEAD: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Computes output t over the `window` positions that end at t + lead. A block is `lanes` runs.

    An argument of None stands for 0, or for 1 in the case of `lanes`. The first `skipped` tiles are not computed.

    With AHEAD, output t covers the positions that start at t, as a gradient's windows do. Expressing those windows with
    a lead would leave every read unaligned except at the outputs' own positions.

    Too few of these programs fit on a GPU to hide memory latency. So each may prefetch the tile that lies `later`
    series and `further` steps ahead.
    """
    PADDING: tl.constexpr = FORMULAS.each[0].padding
    place, part = tiles.locate(program, outer_sizes, width, band, parts, TILE)
    if skipped is not None:
        part, parts = part + skipped, parts + skipped
    start, numbers = part * TILE.span, tiles.decoded(encoded)
    if later is not None:
        tiles.prefetch(inputs, place, later, start + further, width, length, TILE)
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
    # All loads are issued before the first is waited for. The compiler drops those that no formula uses.
    heads = tiles.fetch_all(inputs, place, head, length, PADDING, TILE)
    tails = tiles.fetch_all(inputs, place, tail, length, PADDING, TILE)
    rests = tiles.fetch_all(inputs, place, rest, length, PADDING, TILE)
    own = tails if AHEAD else heads if lead is None else tiles.fetch_all(inputs, place, start, length, PADDING, TILE)
    beside = tiles.fetch_all(sides, place, start, length, 0.0, TILE)
    runs = [
        tiles.unpack_all(heads, inputs, head, length, None, PADDING, TILE),
        tiles.unpack_all(tails, inputs, tail, length, None, PADDING, TILE),
        tiles.unpack_all(rests, inputs, rest, length, wanted, PADDING, TILE),
        tiles.unpack_all(own, inputs, start, length, None, PADDING, TILE),
        tiles.unpack_all(beside, sides, start, length, None, 0.0, TILE),
    ]
    # The range check must see every step. The outputs' own steps cover them all, unless tiles are skipped.
    every_step = runs[3] if skipped is None else runs[0] + runs[1] + runs[2]
    for index in tl.static_range(len(FORMULAS.each)):
        _watch(flags, every_step, FORMULAS, index)
        _answer(runs, [outputs, middles], place, part, parts, lanes, length, numbers, FORMULAS, index, AHEAD, TILE)


def clipped(before: int, after: int, length: int) -> tuple[int, int]:
    """Clips `before` and `after` to the series' length. An empty window is moved wholly before the series."""
    before, after = min(before, length), min(after, length)
    return (before, after) if before + after >= 0 else (length, -length)


def _tiling(formulas: Formulas, like: Tensor, inputs: int, has_sides: bool, window: int) -> tuple[Tile, int | None]:
    """Returns the tile, and the number of its runs in a block, or None for one."""
    first, block = formulas.each[0], 1 << (window.bit_length() - 1)
    engine = "window gradient" if first.role == "gradient" else "window coefficients" if has_sides else "window"
    held = inputs - first.segmented if engine == "window" else 0
    run = min(tuning.run_length(engine, formula, held) for formula in formulas.each)
    tile = tuning.window_tile(like, first, run, block)
    return tile, min(block, tile.span) // tile.run if min(block, tile.span) > tile.run else None


def reduce_windows(
    formulas: Formulas, outputs: Group, inputs: Group, sides: Group, before: int, after: int, skip: int = 0
) -> Plan:
    """Write the formulas' outputs over the windows [t - before, t + after], cut off at the series' ends."""
    like, first = outputs[0], formulas.each[0]
    length = like.shape[-1]
    before, after = clipped(before, after, length)
    if len(formulas.each) == 1 and min(before, after) == 0 and max(before, after) == length:
        yield from scan.scan(first, outputs, inputs, sides, before == 0)
        return
    window = before + after + 1
    ahead = before == 0 and after > 0
    tile, lanes = _tiling(formulas, like, len(inputs), bool(sides), window)
    skipped = skip // tile.span
    later = (None, None) if sides else tuning.prefetched(tile, length)  # With sides, bandwidth is the limit.
    arguments = (skipped or None, None if ahead else after or None, window, lanes, length, *later, formulas, ahead)

    def launch(*groups: Group) -> Launch:
        parts = cdiv(length, tile.span) - skipped
        registers = tuning.most_registers(formulas, len(inputs), lanes is not None)
        return Launch(window_kernel, tile, parts, groups, arguments, formulas.numbers, registers, watches=True)

    if window < 2 * tile.span:
        yield launch(outputs, inputs, sides, ())
        return
    # Each block has a total and a middle, and so do the levels above. Keep them under half the input.
    scratch = 2.5 * formulas.field_edges[-1] * first.real.itemsize / tile.span / inputs[0].element_size()
    for groups in in_pieces([outputs, inputs, sides], 2 * scratch):
        middles: list[Tensor] = []
        for formula in formulas.each:
            middles += yield from _middles(formula, groups[1], groups[0][0], tile, window, after + ahead)
        yield launch(*groups, middles)


def _middles(
    formula: Formula, inputs: Group, like: Tensor, tile: Tile, window: int, lead: int
) -> Generator[Launch | Zeroed, None, list[Tensor]]:
    """For each tile of outputs, the state of the whole blocks between its tail and its head, `lead` steps ahead."""
    # The blocks line up with the heads, and reach back to cover the first values.
    origin = -(-lead % tile.span)
    head = (lead - origin) // tile.span
    yield (totals := scan.totals(formula, inputs, like, tile, 1, origin))
    middles, before = scan.state_planes(formula, like, totals.parts), window // tile.span - 1 - head
    yield from reduce_windows(together(formula.of_states), middles, totals.outputs, (), before, head - 1)
    return middles

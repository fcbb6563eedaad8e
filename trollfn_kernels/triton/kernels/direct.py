"""The direct kernel, for statistics that cannot be built by merging states.

A statistic is a sequence of *passes*. Each loops over the *slots* (positions) of a window and keeps its totals in
registers. For sliding windows a thread computes a run of outputs, and each item that it reads serves them all. For
windows with explicit limits a thread computes one output.
"""

import dataclasses
import functools
from collections.abc import Sequence

import torch
import triton
import triton.language as tl

from trollfn._ir.direct import DirectForm, Operands, Pass, Use
from trollfn._ir.windows import WindowSpec
from trollfn_kernels.layouts import cdiv
from trollfn_kernels.triton.codegen import tiles
from trollfn_kernels.triton.codegen.printing import printed
from trollfn_kernels.triton.codegen.static import DTYPES, Jitted, Static, indices
from trollfn_kernels.triton.kernels.window import clipped
from trollfn_kernels.triton.runtime import plans, tuning
from trollfn_kernels.triton.runtime.launching import Group, Launch, Plan, scratch_like

WALK = 4  # tiles that a program takes
LONG = 64  # From this window on, a longer run saves more reads than its registers cost.


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class PrintedPass(Static):
    """A `Pass` whose programs are printed as Triton functions."""

    use: str
    lift: Jitted
    prepare: Jitted
    terms: Jitted
    dtypes: tuple[tl.dtype, ...]
    counted: int | None  # the field of an item that a count adds up
    padding: float
    block: int = 64  # Blocks of this many slots are summed separately, so that a long sum loses few digits.

    @functools.cached_property
    def fields(self) -> tl.tuple:
        return indices(len(self.dtypes))


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class PrintedPasses(Static):
    each: tuple[PrintedPass, ...]
    finish: Jitted


@triton.jit
def _zero(FIELD: tl.constexpr, PASS: tl.constexpr, TILE: tl.constexpr) -> tl.tensor:
    DTYPE: tl.constexpr = PASS.dtypes[FIELD]
    return tiles.filled(0, DTYPE, TILE)


@triton.jit
def _zeros(PASS: tl.constexpr, TILE: tl.constexpr) -> tl.tuple:
    return [_zero(field, PASS, TILE) for field in PASS.fields]


@triton.jit
def _merged(a: tl.tuple, b: tl.tuple, PASS: tl.constexpr) -> tl.tuple:
    if PASS.use == "GREATEST":
        return [tl.maximum(a[0], b[0])]
    else:
        return [a[field] + b[field] for field in PASS.fields]


@triton.jit
def _add_to_weight(
    by_weights: tl.tuple, place: tiles.Place, slot: tl.tensor, term: tl.tensor, TILE: tl.constexpr
) -> None:
    """Adds to a weight's gradient. Only one thread of this program adds to these totals, so the order is fixed."""
    lane = tiles.lane_of_thread(TILE)
    for level in tl.static_range(TILE.lanes.bit_length() - 1):
        term += tiles.from_lane([term], lane ^ (1 << level), TILE)[0]
    tiles.add_one(by_weights[0], place, slot, term, lane == 0, TILE)


@triton.jit
def _by_step(
    operands: tl.tuple,
    place: tiles.Place,
    first: tl.tensor,
    wanted: tl.tuple,
    PADDING: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tuple:
    """For each of some consecutive steps, the value of every operand."""
    columns, steps = [tiles.load_steps(operand, place, first, wanted, PADDING, TILE) for operand in operands], []
    for k in tl.static_range(len(wanted)):
        steps = steps + [[column[k] for column in columns]]
    return steps


@triton.jit
def _items(
    values: tl.tuple, place: tiles.Place, start: tl.tensor, length: tl.tensor, PASS: tl.constexpr, TILE: tl.constexpr
) -> tl.tuple:
    PADDING: tl.constexpr = PASS.padding
    fetched = tiles.fetch_all(values, place, start, length, PADDING, TILE)
    run = tiles.unpack_all(fetched, values, start, length, None, PADDING, TILE)
    return [PASS.lift(step[0], [step[2]]) for step in run]


@triton.jit
def _with_slot(
    totals: tl.tuple,
    items: tl.tuple,
    weight: tl.tuple,
    known: tl.tuple,
    by_weights: tl.tuple,
    place: tiles.Place,
    slot: tl.tensor,
    PASS: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tuple:
    """Adds one slot's terms to the totals of each output of a run. `items[k]` is output k's item in that slot."""
    terms = [PASS.terms(items[k], weight, known[k]) for k in TILE.steps]
    if PASS.use == "TO_WEIGHTS":
        term = terms[0][0]
        for step in tl.static_range(1, len(terms)):
            term += terms[step][0]
        _add_to_weight(by_weights, place, slot, term, TILE)
        return totals
    else:
        return [_merged(totals[k], terms[k], PASS) for k in TILE.steps]


@triton.jit
def _with_run(
    totals: tl.tuple,
    items: tl.tuple,
    known: tl.tuple,
    operands: tl.tuple,
    place: tiles.Place,
    first: tl.tensor,
    slots: tl.tensor,
    PASS: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tuple:
    """Adds the terms of a run of slots that starts at `first`, skipping any outside the window's `slots`."""
    RUN: tl.constexpr = TILE.run
    _, weights, by_weights, shares = operands
    wanted = [tiles.within(first + k, slots) for k in TILE.steps]
    read = _by_step(weights, place, first, wanted, 0.0, TILE)
    for step in tl.static_range(RUN):
        if wanted[step]:
            slot = shares + first + step
            totals = _with_slot(
                totals, items[step : step + RUN], read[step], known, by_weights, place, slot, PASS, TILE
            )
    return totals


@triton.jit
def _slide(
    operands: tl.tuple,
    place: tiles.Place,
    start: tl.tensor,
    ends: tl.tuple,
    known: tl.tuple,
    PASS: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tuple:
    """Returns one pass's totals over sliding windows.

    Each iteration takes the run of offsets after `edge`, which is a multiple of the run length so that reads align.
    """
    RUN: tl.constexpr = TILE.run
    before, after, length = ends
    values = operands[0]
    edge, stop = tl.maximum((-before - 1) & -RUN, -start - TILE.span), tl.minimum(after, length - start)
    older = _items(values, place, tl.multiple_of(start + edge, RUN), length, PASS, TILE)
    totals = [_zeros(PASS, TILE) for _ in TILE.steps]
    while edge < stop:
        block, end = [_zeros(PASS, TILE) for _ in TILE.steps], tl.minimum(edge + PASS.block, stop)
        while edge < end:
            newer = _items(values, place, tl.multiple_of(start + edge + RUN, RUN), length, PASS, TILE)
            items = (older + newer)[1:]
            block = _with_run(block, items, known, operands, place, edge + before + 1, before + after + 1, PASS, TILE)
            older = newer
            edge += RUN
        totals = [_merged(totals[k], block[k], PASS) for k in TILE.steps]
    if PASS.counted is not None:  # A count is exact, so each output's follows from the one before.
        leaving = _items(values, place, start - before, length, PASS, TILE)
        entering = _items(values, place, start + after + 1, length, PASS, TILE)
        count, counted = totals[0][0], []
        for step in tl.static_range(RUN):
            counted = counted + [[count] + totals[step][1:]]
            count += entering[step][PASS.counted] - leaving[step][PASS.counted]
        totals = counted
    return totals


@triton.jit
def _with_four(
    totals: tl.tuple,
    known: tl.tuple,
    operands: tl.tuple,
    by_values: tl.tuple,
    place: tiles.Place,
    slot: tl.tensor,
    ends: tl.tuple,
    PASS: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tuple:
    """Adds the terms of four slots of one output. Taking four at once lets their loads overlap."""
    PADDING: tl.constexpr = PASS.padding
    values, weights, by_weights, shares = operands
    origin, low, high, slots = ends
    first = origin + slot
    inside = [(first + k >= low) & (first + k < high) for k in (0, 1, 2, 3)]
    columns = _by_step(values, place, first, inside, PADDING, TILE)
    read = _by_step(weights, place, slot, [slot + k < slots for k in (0, 1, 2, 3)], 0.0, TILE)
    for step in tl.static_range(4):
        item = PASS.lift(columns[step], [first + step])
        if PASS.use == "TO_VALUES":
            (term,) = PASS.terms(item, read[step], known[0])
            tiles.add_one(by_values[0], place, first + step, term, inside[step] & (term != 0), TILE)
        elif PASS.use != "TO_WEIGHTS" or slot + step < slots:
            totals = _with_slot(totals, [item], read[step], known, by_weights, place, shares + slot + step, PASS, TILE)
    return totals


@triton.jit
def _between(
    operands: tl.tuple,
    by_values: tl.tuple,
    place: tiles.Place,
    ends: tl.tuple,
    known: tl.tuple,
    PASS: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tuple:
    """Returns one pass's totals between limits. Slot s is position `origin` + s, if that lies in [low, high)."""
    origin, low, high, slots = ends
    stop = tl.minimum(tl.max(tl.where(low < high, high - origin, 0)), slots)
    slot = tl.maximum(tl.min(tl.where(low < high, low - origin, stop)), 0) & -4
    totals = [_zeros(PASS, TILE)]
    while slot < stop:
        # Blocks begin at the same slots for every output, so that its rounding does not depend on its neighbours.
        block, end = [_zeros(PASS, TILE)], tl.minimum((slot & -PASS.block) + PASS.block, stop)
        while slot < end:
            block = _with_four(block, known, operands, by_values, place, slot, ends, PASS, TILE)
            slot += 4
        totals = [_merged(totals[0], block[0], PASS)]
    return totals


@triton.jit
def _with_pass(
    totals: tl.tuple,
    operands: tl.tuple,
    by_values: tl.tuple,
    place: tiles.Place,
    start: tl.tensor,
    ends: tl.tuple,
    given: tl.tuple,
    PASSES: tl.constexpr,
    INDEX: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tuple:
    """Runs pass INDEX, and returns each output's `totals` with that pass's totals appended."""
    PASS: tl.constexpr = PASSES.each[INDEX]
    windows, beside, numbers = given
    known = [PASS.prepare(windows[step], beside[step], totals[step], numbers) for step in TILE.steps]
    if len(ends) == 3:
        more = _slide(operands, place, start, ends, known, PASS, TILE)
    else:
        more = _between(operands, by_values, place, ends, known, PASS, TILE)
    if PASS.use == "TO_VALUES" or PASS.use == "TO_WEIGHTS":
        return totals
    else:
        return [totals[step] + more[step] for step in TILE.steps]


@triton.jit
def _storable(value: tl.tensor, operand: tl.tuple) -> tl.tensor:
    """Casts a value to float32 if it is bound for a 16-bit tensor, since only float32 converts to those."""
    return value.to(tl.float32) if operand[0].dtype.element_ty.primitive_bitwidth == 16 else value


@triton.jit(do_not_specialize=["width", "band", "parts", "part_tiles", "skipped", "before", "after", "slots"])
def passes_kernel(
    outputs: tl.tuple,
    by_values: tl.tuple,
    by_weights: tl.tuple,
    values: tl.tuple,
    sides: tl.tuple,
    weights: tl.tuple,
    limits: tl.tuple,
    encoded: tl.tuple,
    program: tl.tensor,
    outer_sizes: tl.tuple,
    width: tl.tensor,
    band: tl.tensor,
    parts: tl.tensor,
    part_tiles: tl.tensor,
    skipped: tl.tensor,
    before: tl.tensor,
    after: tl.tensor,
    slots: tl.tensor,
    length: tl.tensor,
    count: tl.tensor,
    PASSES: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Computes `count` outputs for each series. Each part has its own `slots` steps of `by_weights`."""
    place, part = tiles.locate(program, outer_sizes, width, band, parts, TILE)
    numbers, operands = tiles.decoded(encoded), (values, weights, by_weights, part * slots)
    before, after, slots = before.to(TILE.index), after.to(TILE.index), slots.to(TILE.index)
    tile = skipped + part * part_tiles
    stop = tl.minimum(tile + part_tiles, tl.cdiv(count, TILE.span))
    while tile < stop:
        start = tile * TILE.span
        run = tiles.unpack_all(
            tiles.fetch_all(sides, place, start, count, 0.0, TILE), sides, start, count, None, 0.0, TILE
        )
        if len(limits) == 0:
            lows = [tl.maximum(step[2] - before, 0) for step in run]
            windows = [
                [lows[k], tl.maximum(tl.minimum(run[k][2] + after + 1, length) - lows[k], 0)] for k in TILE.steps
            ]
            ends = [before, after, length]
        else:
            given = [tiles.load_one(each, place, run[0][2], run[0][1], TILE).to(TILE.index) for each in limits]
            low, high = tl.maximum(given[0], 0), tl.minimum(given[1], length)
            origin = low if len(weights) == 0 else (given[2] if len(limits) > 2 else run[0][2]) - before
            windows, ends = [[low, tl.maximum(high - low, 0)] + given[3:]], [origin, low, high, slots]
        beside, totals = [step[0] for step in run], [[] for _ in TILE.steps]
        for index in tl.static_range(len(PASSES.each)):
            totals = _with_pass(
                totals, operands, by_values, place, start, ends, (windows, beside, numbers), PASSES, index, TILE
            )
        results = [PASSES.finish(windows[k], beside[k], totals[k], numbers) for k in TILE.steps]
        for index in tl.static_range(len(outputs)):
            columns = [_storable(each[index], outputs[index]) for each in results]
            tiles.store(outputs[index], place, start, count, columns, TILE)
        tile += 1


def _printed(each: Pass, padding: float) -> PrintedPass:
    use, lift, prepare, terms = each
    counted = terms.steps[terms.results[0]].detail[1] if use is Use.COUNT else None
    dtypes = tuple(DTYPES[dtype] for dtype in terms.dtypes)
    return PrintedPass(use.name, printed(lift), printed(prepare), printed(terms), dtypes, counted, padding)


@functools.cache
def _printed_passes(form: DirectForm) -> PrintedPasses:
    return PrintedPasses(tuple(_printed(each, form.padding) for each in form.each), printed(form.finish))


def _run_length(form: DirectForm, spec: WindowSpec) -> int:
    if spec.limits:
        return 1
    fields = max(2 * len(each.lift.results) + len(each.prepare.results) + len(each.terms.results) for each in form.each)
    most = 16 if spec.longest >= LONG and len(form.each) == 1 else 8
    return min(most, tuning.run_for("window", fields * form.real.itemsize // 4))


def run(form: DirectForm, outputs: Group, operands: Operands, spec: WindowSpec, numbers: Sequence[float]) -> None:
    values, sides, weights, by_weights, by_values = operands
    x, length, count = values[0], values[0].shape[-1], (outputs or sides)[0].shape[-1]
    slots = weights[0].shape[-1] if weights else length
    tile = tuning.tile_for((outputs or by_values)[0], form.real, _run_length(form, spec), index=form.index)
    part_tiles, skipped = max(WALK, cdiv(8 * slots * len(by_weights), tile.span)), spec.skip // tile.span
    parts = cdiv(cdiv(count, tile.span) - skipped, part_tiles)
    partial = [torch.zeros_like(scratch_like(x, form.real, parts * slots), device=x.device) for _ in by_weights]

    def plan(*groups: Group) -> Plan:
        ends = (spec.before, spec.after) if weights else clipped(spec.before, spec.after, length)
        arguments = part_tiles, skipped, *ends, slots, length, count, _printed_passes(form)
        yield Launch(passes_kernel, tile, parts, groups, arguments, len(numbers))

    groups = outputs, by_values, partial, values, sides, weights, spec.limits
    plans.run(plan, groups, (form, spec.numbers, length, count, slots), numbers)
    for total, each in zip(by_weights, partial, strict=True):
        total += each.unflatten(-1, (parts, slots)).sum(-2)

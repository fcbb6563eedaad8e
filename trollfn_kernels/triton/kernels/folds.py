"""The fold kernels, which reduce each of some evenly spaced *stretches* (chunks of a series) to a single state."""

import triton
import triton.language as tl

from trollfn._ir.windows import Folds
from trollfn_kernels.layouts import cdiv
from trollfn_kernels.triton.codegen import states, tiles
from trollfn_kernels.triton.codegen.range_check import watch_run
from trollfn_kernels.triton.codegen.static import Formula
from trollfn_kernels.triton.runtime import tuning
from trollfn_kernels.triton.runtime.launching import Group, Launch, Plan, scratch_like


@triton.jit
def of_each_run(
    inputs: tl.tuple,
    flags: tl.tuple,
    place: tiles.Place,
    start: tl.tensor,
    stop: tl.tensor,
    numbers: tl.tuple,
    FORMULA: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tuple:
    fetched = tiles.fetch_all(inputs, place, start, stop, FORMULA.padding, TILE)
    run = tiles.unpack_all(fetched, inputs, start, stop, None, FORMULA.padding, TILE)
    watch_run(flags, run, FORMULA)
    return states.fold(states.read(run, numbers, FORMULA, TILE), numbers, False, FORMULA)


@triton.jit(do_not_specialize=["width", "band", "parts", "origin", "stride", "size", "length"])
def fold_kernel(
    planes: tl.tuple,
    inputs: tl.tuple,
    flags: tl.tuple,
    encoded: tl.tuple,
    program: tl.tensor,
    outer_sizes: tl.tuple,
    width: tl.tensor,
    band: tl.tensor,
    parts: tl.tensor,
    origin: tl.tensor,
    stride: tl.tensor,
    size: tl.tensor,
    length: tl.tensor,
    FORMULA: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Folds one stretch in each program. Only the last lane ends up with the state of the whole stretch."""
    place, part = tiles.locate(program, outer_sizes, width, band, parts, TILE)
    numbers, lane = tiles.decoded(encoded), tiles.lane_of_thread(TILE)
    first = origin.to(TILE.index) + part * stride.to(TILE.index)
    start, stop = tl.maximum(first, 0), tl.minimum(first + size.to(TILE.index), length.to(TILE.index))
    state = states.empty(FORMULA, TILE)
    while start < stop:
        total = of_each_run(inputs, flags, place, start, stop, numbers, FORMULA, TILE)
        if TILE.lanes > 1:
            distance = 1
            while distance < TILE.lanes:
                total = states.merge(tiles.from_lane(total, lane - distance, TILE), total, numbers, FORMULA)
                distance *= 2
        state = states.merge(state, total, numbers, FORMULA)
        start += TILE.span
    for field in tl.static_range(len(planes)):
        tiles.store_one(planes[field], place, part + lane * 0, state[field], lane == TILE.lanes - 1, TILE)


@triton.jit(do_not_specialize=["width", "band", "parts"])
def runs_kernel(
    planes: tl.tuple,
    inputs: tl.tuple,
    flags: tl.tuple,
    encoded: tl.tuple,
    program: tl.tensor,
    outer_sizes: tl.tuple,
    width: tl.tensor,
    band: tl.tensor,
    parts: tl.tensor,
    length: tl.tensor,
    FORMULA: tl.constexpr,
    WALK: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    place, part = tiles.locate(program, outer_sizes, width, band, parts, TILE)
    first = part * WALK * TILE.lanes
    stop = tl.minimum(first + WALK * TILE.lanes, tl.cdiv(length, TILE.run))
    while first < stop:
        total = of_each_run(inputs, flags, place, first * TILE.run, length, tiles.decoded(encoded), FORMULA, TILE)
        number = first + tiles.lane_of_thread(TILE)
        for field in tl.static_range(len(planes)):
            tiles.store_one(planes[field], place, number, total[field], number < stop, TILE)
        first += TILE.lanes


def of_runs(formula: Formula, inputs: Group, planes: Group, size: int) -> Launch:
    """Returns the launch that folds adjacent stretches of `size` steps, so short that one thread takes each."""
    length, summary = inputs[0].shape[-1], formula.unfinished
    steps = max(size, 8 if formula.role == "states" else tuning.run_length("scan", formula))
    tile = tuning.tile_for(scratch_like(planes[0], formula.real, length), formula.real, steps, size, formula.index)
    parts, arguments = cdiv(length, tuning.RANGE_WALK * tile.span), (length, summary, tuning.RANGE_WALK)
    return Launch(runs_kernel, tile, parts, (planes, inputs), arguments, summary.numbers, watches=True)


def fold_stretches(formula: Formula, folds: Folds, inputs: Group, planes: Group) -> Plan:
    stretch, summary = scratch_like(planes[0], formula.real, max(folds.size, 2)), formula.unfinished
    tile = tuning.fold_tile(stretch, formula)
    arguments = *folds, inputs[0].shape[-1], summary
    yield Launch(fold_kernel, tile, planes[0].shape[-1], (planes, inputs), arguments, summary.numbers, watches=True)

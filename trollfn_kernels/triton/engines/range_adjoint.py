"""The derived gradient of the range engine.

A thread builds its output's state again, and adds the gradients by its loose values and by its middle atomically.
The middles are ranges over the blocks' totals, so theirs go on by this same engine, and from there to the values.
"""

import triton
import triton.language as tl

from trollfn_kernels.layouts import cdiv
from trollfn_kernels.triton import registers, tiles, tuning
from trollfn_kernels.triton.engines import adjoints, ranges, states
from trollfn_kernels.triton.launching import Group, Launch, Plan, Zeroed, scratch_like
from trollfn_kernels.triton.static import Adjoint


@triton.jit
def _add_gradients(
    totals: tl.tuple, place: tiles.Place, run: tl.tuple, gradients: tl.tuple, exists: tl.tensor, TILE: tl.constexpr
) -> None:
    for k in tl.static_range(len(run)):
        for index in tl.static_range(len(totals)):
            gradient = gradients[k][index].to(totals[index][0].dtype.element_ty)
            tiles.add_one(totals[index], place, run[k][2], gradient, exists & run[k][1] & (gradient != 0), TILE)


@triton.jit(do_not_specialize=["width", "band", "parts", "length", "steps"])
def pull_range_kernel(
    grads: tl.tuple,
    totals: tl.tuple,
    by_middles: tl.tuple,
    inputs: tl.tuple,
    bounds: tl.tuple,
    middles: tl.tuple,
    encoded: tl.tuple,
    outer_sizes: tl.tuple,
    width: tl.tensor,
    band: tl.tensor,
    parts: tl.tensor,
    length: tl.tensor,
    steps: tl.tensor,
    ADJOINT: tl.constexpr,
    BITS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """With no bounds, range t is block t, and `grads` are its state's. With no middles, no range holds a block."""
    FORMULA: tl.constexpr = ADJOINT.formula
    BLOCK: tl.constexpr = 1 << BITS
    place, part = tiles.locate(outer_sizes, width, band, parts, TILE)
    numbers, position = tiles.decoded(encoded), registers.unvectorised(part * TILE.span + tiles.lane_of_thread(TILE))
    exists, state = position < length, states.empty(FORMULA, TILE)
    cotangent = [tiles.load_one(grad, place, position, exists, TILE) for grad in grads]
    if len(bounds) == 0:
        run = ranges.steps_from(
            inputs, place, position << BITS, steps - (position << BITS), BLOCK, FORMULA.padding, TILE
        )
        items = states.read(run, numbers, FORMULA, TILE)
        so_far = adjoints.running(state, items, numbers, False, ADJOINT)
        _add_gradients(
            totals,
            place,
            run,
            adjoints.pull_running(so_far, items, cotangent, numbers, False, ADJOINT)[1],
            exists,
            TILE,
        )
    else:
        middle, left, right = ranges.pieces_of(inputs, bounds, place, position, exists, FORMULA.padding, BITS, TILE)
        if len(middles) > 0:
            state = [tiles.load_one(plane, place, middle, exists, TILE) for plane in middles]
        older, newer = states.read(left, numbers, FORMULA, TILE), states.read(right, numbers, FORMULA, TILE)
        fronts = adjoints.running(state, older, numbers, True, ADJOINT)
        backs = adjoints.running(fronts[BLOCK - 1], newer, numbers, False, ADJOINT)
        by_state = ADJOINT.pull_finish(backs[BLOCK - 1], cotangent, numbers)
        by_state, by_newer = adjoints.pull_running(backs, newer, by_state, numbers, False, ADJOINT)
        by_state, by_older = adjoints.pull_running(fronts, older, by_state, numbers, True, ADJOINT)
        _add_gradients(totals, place, left + right, by_older + by_newer, exists, TILE)
        _add_gradients(by_middles, place, [[exists, exists, middle]], [by_state], exists, TILE)


def _pull(adjoint: Adjoint, outputs: Group, grads: Group, inputs: Group, levels: list[Group], level: int) -> Plan:
    """Add to `outputs`."""
    formula, bits, steps = adjoint.formula, ranges.bits_at(level), inputs[0].shape[-1]

    def launch(cotangents: Group, by_middles: Group, bounds: Group, middles: Group) -> Launch:
        length = cotangents[0].shape[-1]
        tile = tuning.tile_for(outputs[0], formula.real, 1, 1, formula.index)
        groups = (cotangents, outputs, by_middles, inputs, bounds, middles)
        return Launch(
            pull_range_kernel, tile, cdiv(length, tile.span), groups, (length, steps, adjoint, bits), formula.numbers
        )

    bounds = [each.expand(grads[0].shape) for each in levels[level]]
    if steps < 1 << bits:
        yield launch(grads, (), bounds, ())
        return
    totals, middles = yield from ranges.whole_blocks(formula, outputs[0], inputs, levels, level)
    by_totals = [scratch_like(totals[0], dtype) for dtype in adjoint.moving]
    by_middles = [scratch_like(middles[0], dtype) for dtype in adjoint.moving]
    yield from map(Zeroed, by_totals + by_middles)
    yield launch(grads, by_middles, bounds, middles)
    yield from _pull(adjoint.of_states, by_totals, by_middles, totals, levels, level + 1)
    yield launch(by_totals, (), (), ())


def pull_ranges(adjoint: Adjoint, outputs: Group, grads: Group, inputs: Group, bounds: Group) -> Plan:
    for (results, cotangents, series), levels in ranges.with_levels(adjoint.formula, [outputs, grads, inputs], bounds):
        yield from _pull(adjoint, results, cotangents, series, levels, 0)

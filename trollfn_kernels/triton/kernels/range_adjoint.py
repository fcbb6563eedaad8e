"""The derived gradient of the kernels in `ranges`.

A thread recomputes its output's state, and atomically adds the gradients of its loose values and of its middle. The
middles are themselves ranges over the blocks' totals, so the same algorithm takes their cotangents back to the totals,
and from there to the values.
"""

from collections.abc import Sequence

import triton
import triton.language as tl

from trollfn_kernels.layouts import cdiv
from trollfn_kernels.triton.codegen import registers, states, tiles
from trollfn_kernels.triton.codegen.static import Adjoint
from trollfn_kernels.triton.kernels import adjoints, ends, ranges
from trollfn_kernels.triton.runtime import tuning
from trollfn_kernels.triton.runtime.launching import Group, Launch, Plan, Zeroed, scratch_like


@triton.jit
def add_gradients(
    totals: tl.tuple, place: tiles.Place, run: tl.tuple, gradients: tl.tuple, exists: tl.tensor, TILE: tl.constexpr
) -> None:
    for k in tl.static_range(len(run)):
        for index in tl.static_range(len(totals)):
            gradient = gradients[k][index].to(totals[index][0].dtype.element_ty)
            tiles.add_one(totals[index], place, run[k][2], gradient, exists & run[k][1] & (gradient != 0), TILE)


@triton.jit
def taking_loose_ends(
    middle: tl.tuple,
    inputs: tl.tuple,
    place: tiles.Place,
    low: tl.tensor,
    high: tl.tensor,
    numbers: tl.tuple,
    ADJOINT: tl.constexpr,
    BITS: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tuple:
    """A range's state, and the tape for `pull_loose_ends`."""
    FORMULA: tl.constexpr = ADJOINT.formula
    left, right = ends.loose_ends(inputs, place, low, high, FORMULA.padding, BITS, TILE)
    older, newer = states.read(left, numbers, FORMULA, TILE), states.read(right, numbers, FORMULA, TILE)
    fronts = adjoints.running(middle, older, numbers, True, ADJOINT)
    backs = adjoints.running(fronts[len(older)], newer, numbers, False, ADJOINT)
    return backs[len(newer)], [left + right, older, newer, fronts, backs]


@triton.jit
def pull_loose_ends(
    tape: tl.tuple,
    by_state: tl.tuple,
    totals: tl.tuple,
    place: tiles.Place,
    exists: tl.tensor,
    numbers: tl.tuple,
    ADJOINT: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tuple:
    """Adds the loose ends' gradients to `totals`, and returns the cotangent of the middle."""
    steps, older, newer, fronts, backs = tape
    by_state, by_newer = adjoints.pull_running(backs, newer, by_state, numbers, False, ADJOINT)
    by_state, by_older = adjoints.pull_running(fronts, older, by_state, numbers, True, ADJOINT)
    add_gradients(totals, place, steps, by_older + by_newer, exists, TILE)
    return by_state


@triton.jit(do_not_specialize=["width", "band", "parts", "length", "steps"])
def pull_range_kernel(
    grads: tl.tuple,
    totals: tl.tuple,
    by_middles: tl.tuple,
    inputs: tl.tuple,
    bounds: tl.tuple,
    middles: tl.tuple,
    encoded: tl.tuple,
    program: tl.tensor,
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
    """Adds the gradients of each range.

    Without `bounds`, range t is block t, and `grads` is the cotangent of its state. Without `middles`, no range
    contains a whole block.
    """
    FORMULA: tl.constexpr = ADJOINT.formula
    place, part = tiles.locate(program, outer_sizes, width, band, parts, TILE)
    numbers, position = tiles.decoded(encoded), registers.unvectorised(part * TILE.span + tiles.lane_of_thread(TILE))
    exists, state = position < length, states.empty(FORMULA, TILE)
    cotangent = [tiles.load_one(grad, place, position, exists, TILE) for grad in grads]
    if len(bounds) == 0:
        start = position << BITS
        run = ends.steps_from(inputs, place, start, steps - start, 1 << BITS, FORMULA.padding, TILE)
        items = states.read(run, numbers, FORMULA, TILE)
        so_far = adjoints.running(state, items, numbers, False, ADJOINT)
        gradients = adjoints.pull_running(so_far, items, cotangent, numbers, False, ADJOINT)[1]
        add_gradients(totals, place, run, gradients, exists, TILE)
    else:
        low, high = [tiles.load_one(bound, place, position, exists, TILE).to(TILE.index) for bound in bounds]
        first, last = ends.whole_blocks_of(low, high, BITS)
        if len(middles) > 0:
            state = [tiles.load_one(plane, place, first + last, exists, TILE) for plane in middles]
        state, tape = taking_loose_ends(state, inputs, place, low, high, numbers, ADJOINT, BITS, TILE)
        by_state = ADJOINT.pull_finish(state, cotangent, numbers)
        by_state = pull_loose_ends(tape, by_state, totals, place, exists, numbers, ADJOINT, TILE)
        add_gradients(by_middles, place, [[exists, exists, first + last]], [by_state], exists, TILE)


def _launch(adjoint: Adjoint, groups: Sequence[Group], bits: int) -> Launch:
    formula, (grads, totals, _, inputs, *_) = adjoint.formula, groups
    tile, length = tuning.tile_for(totals[0], formula.real, 1, 1, formula.index), grads[0].shape[-1]
    arguments = (length, inputs[0].shape[-1], adjoint, bits)
    return Launch(pull_range_kernel, tile, cdiv(length, tile.span), groups, arguments, formula.numbers)


def handing_down(adjoint: Adjoint, totals: Group, by_blocks: Group, inputs: Group, bits: int) -> Launch:
    """Returns the launch that pulls the cotangents of the blocks' totals back to the inputs, adding to `totals`."""
    return _launch(adjoint, (by_blocks, totals, (), inputs, (), ()), bits)


def _pull(adjoint: Adjoint, outputs: Group, grads: Group, inputs: Group, levels: list[Group], level: int) -> Plan:
    """Adds the gradients of this level's inputs to `outputs`."""
    bits, bounds = ranges.bits_at(level), [each.expand(grads[0].shape) for each in levels[level]]
    if inputs[0].shape[-1] < 1 << bits:
        yield _launch(adjoint, (grads, outputs, (), inputs, bounds, ()), bits)
        return
    totals, middles = yield from ranges.whole_blocks(adjoint.formula, outputs[0], inputs, levels, level, bits)
    by_totals = [scratch_like(totals[0], dtype) for dtype in adjoint.moving]
    by_middles = [scratch_like(middles[0], dtype) for dtype in adjoint.moving]
    yield from map(Zeroed, by_totals + by_middles)
    yield _launch(adjoint, (grads, outputs, by_middles, inputs, bounds, middles), bits)
    yield from _pull(adjoint.of_states, by_totals, by_middles, totals, levels, level + 1)
    yield handing_down(adjoint, outputs, by_totals, inputs, bits)


def pull_ranges(adjoint: Adjoint, outputs: Group, grads: Group, inputs: Group, bounds: Group) -> Plan:
    for (results, cotangents, series), levels in ranges.with_levels(adjoint.formula, [outputs, grads, inputs], bounds):
        yield from _pull(adjoint, results, cotangents, series, levels, 0)

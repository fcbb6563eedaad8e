"""The group kernel, which merges the members of each group into one state, and then finishes it for each member.

A thread takes one group of one row. It reads the members where they lie, so nothing is sorted by group. Neighbouring
threads take neighbouring rows, which read neighbouring addresses if the rows share their groups.
"""

from collections.abc import Sequence

import triton
import triton.language as tl

from trollfn._ir.monoids import Reduction
from trollfn_kernels.layouts import cdiv
from trollfn_kernels.triton.codegen import states, tiles
from trollfn_kernels.triton.codegen.formulas import formula_of
from trollfn_kernels.triton.codegen.range_check import watch_run
from trollfn_kernels.triton.runtime import plans, tuning
from trollfn_kernels.triton.runtime.launching import Group, Launch, Plan

BLOCK = 512  # This many members are merged before they join the total, which bounds its rounding error.


@triton.jit
def _read(
    operands: tl.tuple,
    place: tiles.Place,
    positions: tl.tuple,
    exist: tl.tuple,
    FORMULA: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tuple:
    """Returns a run of members, in the format of `tiles.unpack_all`."""
    run = []
    for k in tl.static_range(len(TILE.steps)):
        values = [
            tiles.load_steps(each, place, positions[k], [exist[k]], FORMULA.padding, TILE)[0] for each in operands
        ]
        run = run + [[values, exist[k], positions[k]]]
    return run


@triton.jit
def _members(order: tl.tuple, place: tiles.Place, first: tl.tensor, stop: tl.tensor, TILE: tl.constexpr) -> tl.tuple:
    """Returns the positions in a run of slots of `order`, and which of those slots lie before `stop`."""
    exist = [first + k < stop for k in TILE.steps]
    return [each.to(TILE.index) for each in tiles.load_steps(order, place, first, exist, 0, TILE)], exist


@triton.jit(do_not_specialize=["width", "band", "parts", "count"])
def groups_kernel(
    outputs: tl.tuple,
    inputs: tl.tuple,
    sides: tl.tuple,
    members: tl.tuple,
    flags: tl.tuple,
    encoded: tl.tuple,
    program: tl.tensor,
    outer_sizes: tl.tuple,
    width: tl.tensor,
    band: tl.tensor,
    parts: tl.tensor,
    count: tl.tensor,
    BLOCK: tl.constexpr,
    FORMULA: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    place, part = tiles.locate(program, outer_sizes, width, band, parts, TILE)
    numbers, group = tiles.decoded(encoded), part * TILE.lanes + tiles.lane_of_thread(TILE)
    low = tiles.load_one(members[1], place, group, group < count, TILE).to(TILE.index)
    high = tiles.load_one(members[1], place, group + 1, group < count, TILE).to(TILE.index)
    largest = tl.max(high - low)
    total, offset = states.empty(FORMULA, TILE), largest * 0
    while offset < largest:
        block, stop = states.empty(FORMULA, TILE), tl.minimum(offset + BLOCK, largest)
        while offset < stop:
            positions, exist = _members(members[0], place, low + offset, high, TILE)
            run = _read(inputs, place, positions, exist, FORMULA, TILE)
            watch_run(flags, run, FORMULA)
            of_run = states.fold(states.read(run, numbers, FORMULA, TILE), numbers, False, FORMULA)
            block = states.merge(block, of_run, numbers, FORMULA)
            offset += TILE.run
        total = states.merge(total, block, numbers, FORMULA)
    offset = largest * 0
    while offset < largest:
        positions, exist = _members(members[0], place, low + offset, high, TILE)
        own = _read(inputs, place, positions, exist, FORMULA, TILE)
        beside = _read(sides, place, positions, exist, FORMULA, TILE)
        for k in tl.static_range(len(TILE.steps)):
            results = states.finish(total, own[k], beside[k], numbers, FORMULA)
            for index in tl.static_range(len(outputs)):
                tiles.store_one(outputs[index], place, positions[k], results[index], exist[k], TILE)
        offset += TILE.run


def write(
    outputs: Group, reduction: Reduction, inputs: Group, sides: Group, members: Group, numbers: Sequence[float]
) -> None:
    """`members` are `order` and `edges`: group g holds the positions `order[edges[g] : edges[g + 1]]`."""
    count = members[1].shape[-1] - 1

    def plan(*groups: Group) -> Plan:
        formula = formula_of(reduction)
        tile = tuning.groups_tile(groups[0][0], groups[3][0], formula)
        arguments = count, BLOCK, formula
        yield Launch(groups_kernel, tile, cdiv(count, tile.lanes), groups, arguments, formula.numbers, watches=True)

    plans.run(plan, (outputs, inputs, sides, members), (groups_kernel, reduction, count), numbers)

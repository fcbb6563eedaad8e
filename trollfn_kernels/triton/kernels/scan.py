"""The scan kernel, which reduces a monoid over everything up to each position.

A program moves along its series a tile at a time and carries one state. Series are split in time into parts when they
are too few to fill the GPU, or so long that the carry's rounding would add up. A first launch then totals each part,
the same kernel scans the totals, and each part starts from the total of those before it.
"""

import triton
import triton.language as tl
from torch import Tensor

from trollfn_kernels.layouts import cdiv
from trollfn_kernels.triton.codegen import states, tiles
from trollfn_kernels.triton.codegen.range_check import watch_run
from trollfn_kernels.triton.codegen.static import Formula, Tile
from trollfn_kernels.triton.runtime import tuning
from trollfn_kernels.triton.runtime.launching import Group, Launch, Plan, scratch_like

_LONGEST_CARRY = 64  # in tiles


@triton.jit(do_not_specialize=["width", "band", "parts", "part_tiles", "origin"])
def scan_kernel(
    outputs: tl.tuple,
    inputs: tl.tuple,
    sides: tl.tuple,
    carries: tl.tuple,
    flags: tl.tuple,
    encoded: tl.tuple,
    program: tl.tensor,
    outer_sizes: tl.tuple,
    width: tl.tensor,
    band: tl.tensor,
    parts: tl.tensor,
    part_tiles: tl.tensor,
    origin: tl.tensor,
    length: tl.tensor,
    FORMULA: tl.constexpr,
    REVERSE: tl.constexpr,
    TOTALS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """With TOTALS, the outputs are each part's final state, and the parts begin at `origin` unless it is None."""
    BACK: tl.constexpr = 1 if REVERSE else -1
    place, part = tiles.locate(program, outer_sizes, width, band, parts, TILE)
    numbers = tiles.decoded(encoded)
    lane = tiles.lane_of_thread(TILE)
    part_of_lane = part + lane * 0
    carry = states.load(carries, place, part_of_lane + BACK, parts, FORMULA, TILE)
    begin = part * part_tiles * TILE.span
    if origin is not None:
        begin += origin.to(TILE.index)
    count = tl.minimum(part_tiles, tl.cdiv(length - begin, TILE.span)).to(tl.int32)
    done = 0
    while done < count:
        start = begin + (count - 1 - done if REVERSE else done) * TILE.span
        fetched = tiles.fetch_all(inputs, place, start, length, FORMULA.padding, TILE)
        fetched_sides = tiles.fetch_all(sides, place, start, length, 0.0, TILE)
        run = tiles.unpack_all(fetched, inputs, start, length, None, FORMULA.padding, TILE)
        watch_run(flags, run, FORMULA)
        items = states.read(tiles.backwards(run, TILE) if REVERSE else run, numbers, FORMULA, TILE)
        scanned = states.fold(items, numbers, REVERSE, FORMULA)
        before = carry
        if TILE.lanes > 1:
            distance = 1
            while distance < TILE.lanes:
                earlier = states.neighbour(scanned, BACK * distance, TILE.lanes, FORMULA, TILE)
                scanned = states.merge_on(earlier, scanned, numbers, REVERSE, FORMULA)
                distance *= 2
            earlier = states.neighbour(scanned, BACK, TILE.lanes, FORMULA, TILE)
            before = states.merge_on(carry, earlier, numbers, REVERSE, FORMULA)
            scanned = tiles.from_lane(scanned, lane * 0 + (0 if REVERSE else -1), TILE)
        carry = states.merge_on(carry, scanned, numbers, REVERSE, FORMULA)
        if not TOTALS:
            so_far = states.running(before, items, numbers, REVERSE, FORMULA)
            so_far = tiles.backwards(so_far, TILE) if REVERSE else so_far
            beside = tiles.unpack_all(fetched_sides, sides, start, length, None, 0.0, TILE)
            results = [states.finish(so_far[k], run[k], beside[k], numbers, FORMULA) for k in TILE.steps]
            tiles.store_all(outputs, place, start, length, results, TILE)
        done += 1
    if TOTALS:
        for field in tl.static_range(len(outputs)):
            tiles.store_one(outputs[field], place, part_of_lane, carry[field], lane == 0, TILE)


def state_planes(formula: Formula, like: Tensor, length: int) -> list[Tensor]:
    """Returns the *planes* that store `length` states: one scratch tensor for each field of the state."""
    return [scratch_like(like, dtype, length) for dtype in formula.dtypes]


def totals(formula: Formula, inputs: Group, like: Tensor, tile: Tile, part_tiles: int, origin: int) -> Launch:
    """Returns the launch that totals each chunk of `part_tiles` tiles from `origin` on, in the layout of `like`."""
    length, summary = like.shape[-1], formula.unfinished
    parts = cdiv(length - origin, part_tiles * tile.span)
    arguments = (part_tiles, origin or None, length, summary, False, True)
    return Launch(
        scan_kernel,
        tile,
        parts,
        (state_planes(formula, like, parts), inputs, (), ()),
        arguments,
        summary.numbers,
        watches=True,
    )


def tiles_per_part(like: Tensor, tile: Tile, longest: int) -> int:
    count = cdiv(like.shape[-1], tile.span)
    programs = cdiv(like.numel() // like.shape[-1], tile.series)
    if count <= tuning.SHORT_WALK or (programs >= tuning.PROGRAMS // 4 and count <= longest):
        return count
    return max(tuning.SHORT_WALK // 4, 1, min(longest, count * programs // (4 * tuning.PROGRAMS)))


def scan(formula: Formula, outputs: Group, inputs: Group, sides: Group, reverse: bool) -> Plan:
    like = outputs[0]
    tile = tuning.tile_for(like, formula.real, tuning.run_length("scan", formula), index=formula.index)
    length = like.shape[-1]
    part_tiles = tiles_per_part(like, tile, _LONGEST_CARRY)
    parts = cdiv(length, part_tiles * tile.span)
    carries: list[Tensor] = []
    if parts > 1:
        yield (first := totals(formula, inputs, like, tile, part_tiles, 0))
        carries = state_planes(formula, like, parts)
        yield from scan(formula.of_states, carries, first.outputs, (), reverse)
    arguments = (part_tiles, None, length, formula, reverse, False)
    is_plain = formula.role == "values" and not (sides or formula.segmented)
    registers = tuning.walking_registers("scan", formula.words) if is_plain else None
    yield Launch(
        scan_kernel, tile, parts, (outputs, inputs, sides, carries), arguments, formula.numbers, registers, watches=True
    )

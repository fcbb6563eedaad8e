"""The scan engine: a mergeable state over everything up to each position.

A program walks along its series a tile at a time and carries one state. When there are too few series to fill
the card, or they are long enough for the carry's rounding to add up, they are cut into parts: a first launch
totals each part, this same engine scans the totals, and each part starts from the total of those before it.
"""

import functools
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from trollfn_kernels import tiles, tuning
from trollfn_kernels.arithmetic import choose
from trollfn_kernels.engines import states
from trollfn_kernels.launching import Group, Launch, Plan, cdiv, scratch_like
from trollfn_kernels.static import Formula, Jitted, State, Tile

_LONGEST_CARRY = 64  # in tiles


class Options(NamedTuple):
    """The run-time arguments of a formula."""

    acc_dtype: torch.dtype
    propagate: bool = False
    min_periods: int = 0
    ddof: int = 0
    parameter: float = 0.0
    fill_value: float = 0.0

    @property
    def numbers(self) -> tuple[float, ...]:
        return float(self.min_periods), float(self.ddof), self.parameter, self.fill_value


@triton.jit
def load_state(
    planes: tl.tuple, place: tiles.Place, at: tl.tensor, count: tl.tensor, FORMULA: tl.constexpr, TILE: tl.constexpr
) -> tl.tuple:
    """The stored state number `at`, or the empty one if there is none."""
    if len(planes) == 0:
        return states.empty(FORMULA, TILE)
    else:
        exists = tiles.within(at, count)
        stored = [tiles.load_one(plane, place, at, exists, TILE) for plane in planes]
        return choose(exists, stored, states.empty(FORMULA, TILE))


@triton.jit(do_not_specialize=["width", "band", "parts", "part_tiles", "origin"])
def scan_kernel(
    outputs: tl.tuple,
    inputs: tl.tuple,
    sides: tl.tuple,
    carries: tl.tuple,
    outer_sizes: tl.tuple,
    width: tl.tensor,
    band: tl.tensor,
    parts: tl.tensor,
    part_tiles: tl.tensor,
    origin: tl.tensor,
    length: tl.tensor,
    min_periods: tl.float64,
    ddof: tl.float64,
    parameter: tl.float64,
    fill: tl.float64,
    FORMULA: tl.constexpr,
    PROPAGATE: tl.constexpr,
    REVERSE: tl.constexpr,
    TOTALS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """With TOTALS, the outputs are each part's final state, and the parts begin at `origin` unless it is None."""
    BACK: tl.constexpr = 1 if REVERSE else -1
    place, part = tiles.locate(outer_sizes, width, band, parts, TILE)
    options = states.scalars([min_periods, ddof, parameter, fill], TILE)
    lane = tiles.lane_of_thread(TILE)
    part_of_lane = part + lane * 0
    carry = load_state(carries, place, part_of_lane + BACK, parts, FORMULA, TILE)
    begin = part * part_tiles * TILE.span
    if origin is not None:
        begin += origin.to(TILE.index)
    count = tl.minimum(part_tiles, tl.cdiv(length - begin, TILE.span)).to(tl.int32)
    done = 0
    while done < count:
        start = begin + (count - 1 - done if REVERSE else done) * TILE.span
        fetched = states.fetch_all(inputs, place, start, length, FORMULA.padding, TILE)
        fetched_sides = states.fetch_all(sides, place, start, length, 0.0, TILE)
        run = states.unpack_all(fetched, inputs, start, length, None, FORMULA.padding, TILE)
        items = states.read(states.backwards(run, TILE) if REVERSE else run, FORMULA, PROPAGATE, TILE)
        scanned = states.fold(items, FORMULA, TILE)
        before = carry
        if TILE.lanes > 1:
            distance = 1
            while distance < TILE.lanes:
                earlier = states.neighbour(scanned, BACK * distance, TILE.lanes, FORMULA, TILE)
                scanned = states.merge(earlier, scanned, FORMULA, TILE)
                distance *= 2
            before = states.merge(carry, states.neighbour(scanned, BACK, TILE.lanes, FORMULA, TILE), FORMULA, TILE)
            scanned = tiles.from_lane(scanned, lane * 0 + (0 if REVERSE else -1), TILE)
        carry = states.merge(carry, scanned, FORMULA, TILE)
        if not TOTALS:
            so_far = states.running(before, items, FORMULA, TILE)
            so_far = states.backwards(so_far, TILE) if REVERSE else so_far
            beside = states.unpack_all(fetched_sides, sides, start, length, None, 0.0, TILE)
            states.finish_and_store(
                so_far, run, beside, outputs, place, start, length, options, FORMULA, PROPAGATE, TILE
            )
        done += 1
    if TOTALS:
        for field in tl.static_range(len(outputs)):
            tiles.store_one(outputs[field], place, part_of_lane, carry[field], lane == 0, TILE)


@functools.cache
def _unfinished(read: Jitted | None, state: State, padding: float, segmented: bool) -> Formula:
    return Formula(read, state, None, padding=padding, segmented=segmented)


def summary(formula: Formula) -> Formula:
    """The formula whose outputs are planes of this one's state."""
    return _unfinished(formula.read, formula.state, formula.padding, formula.segmented)


def of_states(formula: Formula) -> Formula:
    """The formula whose inputs are such planes too."""
    return _unfinished(None, formula.state, 0.0, formula.segmented)


def state_planes(kinds: str, like: Tensor, tile: Tile, length: int | None = None) -> list[Tensor]:
    """A scratch tensor for each field of a state."""
    dtypes = {
        "f": torch.float64 if tile.acc == tl.float64 else torch.float32,
        "i": torch.int64 if tile.index == tl.int64 else torch.int32,
    }
    return [scratch_like(like, dtypes[kind], length) for kind in kinds]


def totals(
    formula: Formula, inputs: Group, like: Tensor, tile: Tile, part_tiles: int, origin: int, options: Options
) -> Launch:
    """It outputs the state of each stretch of `part_tiles` tiles from `origin` on, laid out as `like` is."""
    length = like.shape[-1]
    parts = cdiv(length - origin, part_tiles * tile.span)
    planes = state_planes(formula.kinds, like, tile, parts)
    arguments = (part_tiles, origin or None, length, *options.numbers, summary(formula), options.propagate, False, True)
    return Launch(scan_kernel, tile, parts, (planes, inputs, (), ()), arguments)


def tiles_per_part(like: Tensor, tile: Tile, longest: int) -> int:
    count = cdiv(like.shape[-1], tile.span)
    programs = cdiv(like.numel() // like.shape[-1], tile.series)
    if count <= tuning.SHORT_WALK or (programs >= tuning.PROGRAMS // 4 and count <= longest):
        return count
    return max(tuning.SHORT_WALK // 4, 1, min(longest, count * programs // (4 * tuning.PROGRAMS)))


def scan(
    formula: Formula,
    outputs: Group,
    inputs: Group,
    sides: Group,
    options: Options,
    reverse: bool = False,
    index: tl.dtype | None = None,
) -> Plan:
    like = outputs[0]
    tile = tuning.tile_for(like, options.acc_dtype, tuning.run_length("scan", formula, options.acc_dtype), index=index)
    length = like.shape[-1]
    part_tiles = tiles_per_part(like, tile, _LONGEST_CARRY)
    parts = cdiv(length, part_tiles * tile.span)
    carries: list[Tensor] = []
    if parts > 1:
        yield (first := totals(formula, inputs, like, tile, part_tiles, 0, options))
        carries = state_planes(formula.kinds, like, tile, parts)
        yield from scan(of_states(formula), carries, first.outputs, (), Options(options.acc_dtype), reverse, tile.index)
    arguments = (part_tiles, None, length, *options.numbers, formula, options.propagate, reverse, False)
    yield Launch(scan_kernel, tile, parts, (outputs, inputs, sides, carries), arguments)

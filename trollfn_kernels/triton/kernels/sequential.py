"""The sequential scan kernel. Each thread runs a step program along one series, with the carry in registers.

A thread cannot start on a position before it has finished the last, so nothing hides the wait for memory but reading
ahead. The kernel therefore fetches the next tile while it works on this one, and prefetches a later one into the cache.
The few positions that do not fill a tile are read one by one.
"""

import dataclasses
import functools
from collections.abc import Sequence

import triton
import triton.language as tl

from trollfn._ir.program import Program
from trollfn_kernels.triton.codegen import tiles
from trollfn_kernels.triton.codegen.printing import printed
from trollfn_kernels.triton.codegen.static import Jitted, Static
from trollfn_kernels.triton.runtime import plans, tuning
from trollfn_kernels.triton.runtime.launching import Group, Launch, Plan


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Scan(Static):
    """`width` is the number of carried values in each tensor of the starts and the ends.

    The tile that is prefetched lies `ahead` tiles on.
    """

    step: Jitted
    width: int
    reverse: bool
    ahead: int


@triton.jit
def _storable(value: tl.tensor, operand: tl.tuple) -> tl.tensor:
    """Casts a value to float32 if it is bound for a 16-bit tensor, since only float32 converts to those."""
    return value.to(tl.float32) if operand[0].dtype.element_ty.primitive_bitwidth == 16 else value


@triton.jit
def _one_by_one(
    outputs: tl.tuple,
    inputs: tl.tuple,
    carried: tl.tuple,
    numbers: tl.tuple,
    place: tiles.Place,
    start: tl.tensor,
    stop: tl.tensor,
    SCAN: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tuple:
    """Scans the positions from `start` up to `stop`, and returns the carry."""
    zero = tiles.filled(0, TILE.index, TILE)
    always, left = zero == 0, stop - start
    while left > 0:
        position = zero + (start + left - 1 if SCAN.reverse else stop - left)
        values = [tiles.load_one(each, place, position, always, TILE) for each in inputs]
        results = SCAN.step(values, carried, numbers)
        for output in tl.static_range(len(outputs)):
            value = _storable(results[output], outputs[output])
            tiles.store_one(outputs[output], place, position, value, always, TILE)
        carried = results[len(outputs) :]
        left -= 1
    return carried


@triton.jit
def _prefetch(operand: tl.tuple, place: tiles.Place, start: tl.tensor, length: tl.tensor, TILE: tl.constexpr) -> None:
    """Neighbouring threads ask for positions along a diagonal, which meets each 32-byte sector in either layout."""
    SECTOR: tl.constexpr = 256 // max(operand[0].dtype.element_ty.primitive_bitwidth, 8)
    if len(operand[1]) > 0:
        first = tl.maximum(start, 0) + tl.arange(0, TILE.threads) % SECTOR
        for k in tl.static_range(0, len(TILE.steps), SECTOR):
            tiles.prefetch([operand], place, 0, first + k, place.first + place.remaining, length, TILE)


@triton.jit
def _in_tiles(
    outputs: tl.tuple,
    inputs: tl.tuple,
    carried: tl.tuple,
    numbers: tl.tuple,
    place: tiles.Place,
    count: tl.tensor,
    SCAN: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tuple:
    """Scans the first `count` tiles, and returns the carry."""
    ONWARD: tl.constexpr = -1 if SCAN.reverse else 1
    length, tile = count * TILE.run, count - 1 if SCAN.reverse else count * 0
    fetched = tiles.fetch_all(inputs, place, tile * TILE.run, length, 0.0, TILE)
    while tiles.within(tile, count):
        columns = []
        for index in tl.static_range(len(inputs)):
            columns = columns + [tiles.columns_of(fetched[index], inputs[index], TILE)]
        fetched = tiles.fetch_all(inputs, place, (tile + ONWARD) * TILE.run, length, 0.0, TILE)
        if SCAN.ahead:
            for index in tl.static_range(len(inputs)):
                _prefetch(inputs[index], place, (tile + ONWARD * SCAN.ahead) * TILE.run, length, TILE)
        rows = []
        for k in tl.static_range(len(TILE.steps)):
            results = SCAN.step([each[TILE.run - 1 - k if SCAN.reverse else k] for each in columns], carried, numbers)
            rows = [results] + rows if SCAN.reverse else rows + [results]
            carried = results[len(outputs) :]
        for index in tl.static_range(len(outputs)):
            stored = [_storable(row[index], outputs[index]) for row in rows]
            tiles.store(outputs[index], place, tile * TILE.run, length, stored, TILE)
        tile += ONWARD
    return carried


@triton.jit(do_not_specialize=["width", "band", "parts", "length"])
def sequential_kernel(
    outputs: tl.tuple,
    inputs: tl.tuple,
    ends: tl.tuple,
    starts: tl.tuple,
    encoded: tl.tuple,
    program: tl.tensor,
    outer_sizes: tl.tuple,
    width: tl.tensor,
    band: tl.tensor,
    parts: tl.tensor,
    length: tl.tensor,
    SCAN: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    WIDTH: tl.constexpr = SCAN.width
    place, _ = tiles.locate(program, outer_sizes, width, band, parts, TILE)
    numbers, first = tiles.decoded(encoded), tiles.filled(0, tl.int32, TILE)
    always, carried = first == 0, []
    for index in tl.static_range(len(starts) * WIDTH):
        carried = carried + [tiles.load_one(starts[index // WIDTH], place, first + index % WIDTH, always, TILE)]
    count = length // TILE.run if TILE.run > 1 else length * 0
    if TILE.run > 1 and not SCAN.reverse:
        carried = _in_tiles(outputs, inputs, carried, numbers, place, count, SCAN, TILE)
    carried = _one_by_one(outputs, inputs, carried, numbers, place, count * TILE.run, length, SCAN, TILE)
    if TILE.run > 1 and SCAN.reverse:
        carried = _in_tiles(outputs, inputs, carried, numbers, place, count, SCAN, TILE)
    for index in tl.static_range(len(ends) * WIDTH):
        tiles.store_one(ends[index // WIDTH], place, first + index % WIDTH, carried[index], always, TILE)


@functools.lru_cache(maxsize=1024)
def _scan_of(step: Program, width: int, reverse: bool, ahead: int) -> Scan:
    return Scan(printed(step, exact=True), width, reverse, ahead)


def _words(tensors: Group) -> int:
    return sum(max(each.itemsize // 4, 1) for each in tensors if each.stride(-1))


def scan(
    step: Program, outputs: Group, inputs: Group, ends: Group, starts: Group, numbers: Sequence[float], reverse: bool
) -> None:
    """See `Backend.scan`."""

    def plan(*groups: Group) -> Plan:
        length = inputs[0].shape[-1]
        tile = tuning.sequential_tile(length, 2 * _words(inputs) + _words(outputs), len(step.steps))
        arguments = length, _scan_of(step, starts[0].shape[-1] if starts else 1, reverse, tuning.SEQUENTIAL_AHEAD)
        yield Launch(sequential_kernel, tile, 1, groups, arguments, len(numbers))

    plans.run(plan, (outputs, inputs, ends, starts), (step, reverse), numbers)

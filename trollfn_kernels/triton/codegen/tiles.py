"""Loads and stores tiles, for tensors of any strides.

In registers a tile is a list of *columns*: column k holds the k-th step of every thread's run. A kernel receives each
tensor as an *operand*: (pointer, (time stride,), series stride, outer strides...). The time stride is in a tuple of its
own, which is empty if the operand does not vary in time.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from trollfn_kernels.triton.codegen import registers


class Place(NamedTuple):
    """The series that a program works on."""

    outer: tl.tuple  # an index for each batch axis but the innermost
    first: tl.tensor  # the first index on the innermost axis
    remaining: tl.tensor  # how many series there are from `first` on


@triton.jit
def locate(
    program: tl.tensor, outer_sizes: tl.tuple, width: tl.tensor, band: tl.tensor, parts: tl.tensor, TILE: tl.constexpr
) -> tl.tuple:
    """Returns this program's series, and the index of its part, where time is split into `parts` parts.

    Programs are numbered so that those which run together are close in memory: first over a `band` of neighbouring
    series, then over time. A `band` of None is one tile wide. A `program` of None means the running program.
    """
    band = 1 if band is None else band
    rest = tl.program_id(0) if program is None else program
    group = rest % band
    rest = rest // band
    part = rest % parts
    rest = rest // parts
    outer = []
    if len(outer_sizes) > 0:
        bands = tl.cdiv(width, band * TILE.series)
        above = rest // bands
        rest = rest % bands
        for axis in tl.static_range(len(outer_sizes)):
            outer = outer + [(above % outer_sizes[axis]).to(tl.int64)]
            above = above // outer_sizes[axis]
    first = (rest * band + group).to(tl.int64) * TILE.series
    remaining = tl.minimum(width - first, TILE.series).to(tl.int32)
    return Place(outer, first, remaining), part.to(TILE.index)


@triton.jit
def decoded(numbers: tl.tuple) -> tl.tuple:
    """Decodes a call's runtime scalars to float64, from the encoding that `runtime.plans` gives them."""
    halves = [[(half >> 8).to(tl.uint32).to(tl.uint64) for half in number] for number in numbers]
    return [(each[0] | each[1] << 32).to(tl.float64, bitcast=True) for each in halves]


@triton.jit
def filled(value: tl.tensor, DTYPE: tl.constexpr, TILE: tl.constexpr) -> tl.tensor:
    """The same value in every thread."""
    THREADS: tl.constexpr = TILE.threads
    return tl.full([THREADS], value, DTYPE)


@triton.jit
def lane_of_thread(TILE: tl.constexpr) -> tl.tensor:
    thread = tl.arange(0, TILE.threads)
    return thread // TILE.series if TILE.across else thread % TILE.lanes


@triton.jit
def _series_of_thread(TILE: tl.constexpr) -> tl.tensor:
    thread = tl.arange(0, TILE.threads)
    return thread % TILE.series if TILE.across else thread // TILE.lanes


@triton.jit
def from_lane(fields: tl.tuple, lane: tl.tensor, TILE: tl.constexpr) -> tl.tuple:
    """Each thread's copy of the `fields` that `lane` of its series holds. Lanes wrap round."""
    lane = lane & (TILE.lanes - 1)
    series = _series_of_thread(TILE)
    thread = lane * TILE.series + series if TILE.across else series * TILE.lanes + lane
    return [tl.gather(field, thread, 0) for field in fields]


@triton.jit
def positions_of(start: tl.tensor, TILE: tl.constexpr) -> tl.tuple:
    first = start + lane_of_thread(TILE) * TILE.run
    return [first + k for k in TILE.steps]


@triton.jit
def within(position: tl.tensor, length: tl.tensor) -> tl.tensor:
    """0 <= position < length, in one comparison."""
    UNSIGNED: tl.constexpr = tl.uint64 if position.dtype == tl.int64 else tl.uint32
    return position.to(UNSIGNED) < tl.cast(length, UNSIGNED)


@triton.jit
def _address(operand: tl.tuple, place: Place, series: tl.tensor, position: tl.tensor) -> tl.tensor:
    pointer = operand[0] + place.first * operand[2]
    for axis in tl.static_range(len(place.outer)):
        pointer += place.outer[axis] * operand[3 + axis]
    if len(operand[1]) > 0:
        pointer += position.to(tl.int64) * operand[1][0]
    return pointer + series.to(tl.int64) * operand[2]


@triton.jit
def in_first_series(operand: tl.tuple, place: Place, positions: tl.tensor) -> tl.tensor:
    """The addresses of some positions of the program's first series."""
    return _address(operand, place, tl.zeros(positions.shape, tl.int32), positions)


@triton.jit
def _exists(series: tl.tensor, place: Place, TILE: tl.constexpr) -> tl.tensor:
    return series < (1 if TILE.series == 1 and not TILE.across else place.remaining)


@triton.jit
def has_series(place: Place, TILE: tl.constexpr) -> tl.tensor:
    return _exists(_series_of_thread(TILE), place, TILE)


@triton.jit
def load_one(operand: tl.tuple, place: Place, position: tl.tensor, mask: tl.tensor, TILE: tl.constexpr) -> tl.tensor:
    """One value for each thread, in its stored dtype; 0 where masked."""
    series = _series_of_thread(TILE)
    return registers.load(_address(operand, place, series, position), mask & _exists(series, place, TILE), 0)


@triton.jit
def _widened(column: tl.tensor) -> tl.tensor:
    return column.to(tl.float32) if column.dtype.is_fp16() or column.dtype.is_bf16() else column


@triton.jit
def load_steps(
    operand: tl.tuple,
    place: Place,
    first: tl.tensor,
    wanted: tl.tuple,
    PADDING: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tuple:
    """Loads consecutive steps from each thread's own `first`. It pads unwanted steps and widens halves to float32."""
    OTHER: tl.constexpr = PADDING if operand[0].dtype.element_ty.is_floating() else 0
    series = _series_of_thread(TILE)
    pointers, columns = _address(operand, place, series, first), []
    for k in tl.static_range(len(wanted)):
        column = registers.load(pointers, wanted[k] & _exists(series, place, TILE), OTHER)
        columns = columns + [_widened(column)]
        if len(operand[1]) > 0:
            pointers += operand[1][0]
    return columns


@triton.jit
def store_one(
    operand: tl.tuple, place: Place, position: tl.tensor, value: tl.tensor, mask: tl.tensor, TILE: tl.constexpr
) -> None:
    series = _series_of_thread(TILE)
    registers.store(_address(operand, place, series, position), value, mask & _exists(series, place, TILE))


@triton.jit
def add_one(
    operand: tl.tuple, place: Place, position: tl.tensor, value: tl.tensor, mask: tl.tensor, TILE: tl.constexpr
) -> None:
    series = _series_of_thread(TILE)
    registers.add(_address(operand, place, series, position), value, mask & _exists(series, place, TILE))


@triton.jit
def _block(operand: tl.tuple, place: Place, start: tl.tensor, length: tl.tensor, TILE: tl.constexpr) -> tl.tuple:
    """The tile's [threads, run] addresses, which of them exist, and whether they all do."""
    series = _series_of_thread(TILE)[:, None]
    steps = lane_of_thread(TILE)[:, None] * TILE.run + tl.arange(0, TILE.run)[None, :]
    pointers = _address(operand, place, series, start) + steps.to(tl.int64) * operand[1][0]
    whole = (start >= 0) & (start + TILE.span <= length) & _exists(TILE.series - 1, place, TILE)
    return pointers, within(start + steps, length) & _exists(series, place, TILE), whole


@triton.jit
def fetch(
    operand: tl.tuple, place: Place, start: tl.tensor, length: tl.tensor, PADDING: tl.constexpr, TILE: tl.constexpr
) -> tl.tensor:
    """Start reading the tile at `start`. Only `unpack` waits for the result."""
    OTHER: tl.constexpr = PADDING if operand[0].dtype.element_ty.is_floating() else 0
    if len(operand[1]) == 0:
        fetched = load_one(operand, place, start, True, TILE)
    else:
        pointers, exists, whole = _block(operand, place, start, length, TILE)
        if whole:
            fetched = registers.load(pointers, None, OTHER)
        else:
            fetched = registers.load(pointers, exists, OTHER)
    return fetched


@triton.jit
def prefetch(
    operands: tl.tuple,
    place: Place,
    later_series: tl.tensor,
    start: tl.tensor,
    width: tl.tensor,
    length: tl.tensor,
    TILE: tl.constexpr,
) -> None:
    """Prefetches another program's tile into the cache, or the nearest tile that exists."""
    series = tl.minimum(_series_of_thread(TILE), place.remaining - 1)
    series += tl.minimum(later_series, width - place.first - place.remaining).to(tl.int32)
    position = tl.minimum(start + lane_of_thread(TILE) * TILE.run, length - 1)
    for index in tl.static_range(len(operands)):
        registers.prefetch(_address(operands[index], place, series, position))


@triton.jit
def columns_of(fetched: tl.tensor, operand: tl.tuple, TILE: tl.constexpr) -> tl.tuple:
    """Returns a fetched tile's columns, with halves widened to float32. An operand constant in time is not padded."""
    if len(operand[1]) == 0:
        return [_widened(fetched) for _ in TILE.steps]
    else:
        return [_widened(column) for column in registers.to_columns(fetched)]


@triton.jit
def pad(columns: tl.tuple, kept: tl.tuple, PADDING: tl.constexpr, TILE: tl.constexpr) -> tl.tuple:
    OTHER: tl.constexpr = PADDING if columns[0].dtype.is_floating() else 0
    return [tl.where(kept[k], columns[k], OTHER) for k in TILE.steps]


@triton.jit
def unpack(
    fetched: tl.tensor, operand: tl.tuple, inside: tl.tuple, PADDING: tl.constexpr, TILE: tl.constexpr
) -> tl.tuple:
    """Returns `columns_of` the tile, padded even if the operand is constant in time."""
    columns = columns_of(fetched, operand, TILE)
    return pad(columns, inside, PADDING, TILE) if len(operand[1]) == 0 else columns


@triton.jit
def inside_of(start: tl.tensor, length: tl.tensor, TILE: tl.constexpr) -> tl.tuple:
    return [within(position, length) for position in positions_of(start, TILE)]


@triton.jit
def store(
    operand: tl.tuple, place: Place, start: tl.tensor, length: tl.tensor, columns: tl.tuple, TILE: tl.constexpr
) -> None:
    block = registers.from_columns([column.to(operand[0].dtype.element_ty) for column in columns])
    pointers, exists, whole = _block(operand, place, start, length, TILE)
    if whole:
        registers.store(pointers, block, None)
    else:
        registers.store(pointers, block, exists)


@triton.jit
def fetch_all(
    operands: tl.tuple,
    place: Place,
    start: tl.tensor,
    length: tl.tensor,
    PADDING: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tuple:
    return [fetch(operand, place, start, length, PADDING, TILE) for operand in operands]


@triton.jit
def unpack_all(
    fetched: tl.tuple,
    operands: tl.tuple,
    start: tl.tensor,
    length: tl.tensor,
    wanted: tl.tuple,
    PADDING: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tuple:
    """For each step of a run: the operands' values, whether they exist, and the position.

    Steps that are not `wanted`, unless that is None, are treated as lying outside the series.
    """
    inside = inside_of(start, length, TILE)
    unpacked = []
    for index in tl.static_range(len(operands)):
        unpacked = unpacked + [unpack(fetched[index], operands[index], inside, PADDING, TILE)]
    if wanted is not None:
        inside = [inside[k] & wanted[k] for k in TILE.steps]
        unpacked = [pad(columns, wanted, PADDING, TILE) for columns in unpacked]
    positions = positions_of(start, TILE)
    return [[[columns[k] for columns in unpacked], inside[k], positions[k]] for k in TILE.steps]


@triton.jit
def store_all(
    operands: tl.tuple, place: Place, start: tl.tensor, length: tl.tensor, results: tl.tuple, TILE: tl.constexpr
) -> None:
    """Stores a tile of every operand. `results[k]` holds one value for each operand at step k of the run."""
    for index in tl.static_range(len(operands)):
        store(operands[index], place, start, length, [result[index] for result in results], TILE)


@triton.jit
def backwards(columns: tl.tuple, TILE: tl.constexpr) -> tl.tuple:
    return [columns[TILE.run - 1 - k] for k in TILE.steps]

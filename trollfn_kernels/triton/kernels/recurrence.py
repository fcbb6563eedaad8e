"""The kernel for linear recurrences y[t] = a[t] * y[t-1] + b[t].

Each such recurrence is a *link*, and its a and b may depend on earlier links. A *cut* is a segment boundary, at which
every link restarts.

A program moves along its series a tile at a time and carries one value for each link. A thread steps through its run in
the accumulator's dtype. Between threads, tiles and parts everything is float64, which costs little at one value for
each run, so rounding does not grow with the length of the recurrence's memory.

When there are too few series to fill the GPU, they are split in time into *parts*. A *dry run* then computes each
part's affine map for every link, and a scan of the maps gives each part's starting values. A link's map is right only
once the links that it depends on start from the right values. So there is one dry run for each level of dependency,
unless the recurrence provides a shortcut.

A gradient's first pass stores only checkpoints, called *marks*: each link's value at the first step of each run of the
second pass.
"""

import math
from collections.abc import Callable, Generator, Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from trollfn_kernels.layouts import cdiv
from trollfn_kernels.triton.codegen import tiles
from trollfn_kernels.triton.codegen.range_check import watch
from trollfn_kernels.triton.codegen.static import Recurrence, Tile
from trollfn_kernels.triton.kernels.scan import tiles_per_part
from trollfn_kernels.triton.runtime import tuning
from trollfn_kernels.triton.runtime.launching import Group, Launch, Plan, Zeroed, scratch

_EVERY_LEVEL = -1


@triton.jit
def _earlier(values: tl.tuple, distance: tl.constexpr, SELF: tl.constexpr, TILE: tl.constexpr) -> tl.tuple:
    """`values` from the lane that comes `distance` earlier, and whether there is one."""
    lane = tiles.lane_of_thread(TILE) + (distance if SELF.reverse else -distance)
    return tiles.from_lane(values, lane, TILE), tiles.within(lane, TILE.lanes)


@triton.jit
def unless(cut: tl.tensor, value: tl.tensor, SELF: tl.constexpr) -> tl.tensor:
    """Returns `value`, or 0 at a cut. Multiplying by 0 instead would let NaN and infinity through."""
    return tl.where(cut, 0.0, value) if SELF.segmented else value


@triton.jit
def advance(
    a: tl.tuple, rest: tl.tuple, b: tl.tuple, carry: tl.tuple, SELF: tl.constexpr, TILE: tl.constexpr
) -> tl.tuple:
    """Advances one link over a tile. Returns y before and after each step of the run, and the new carry.

    `rest` is 1 - a. It is passed separately because an `a` close to 1 has lost the digits that matter. `a` and `rest`
    are None for a cumulative sum. A carry is [y, the factor and offset of the part's map so far, this run's cuts].
    """
    cuts = carry[3]
    offset = b[0]
    if a is None:
        for k in tl.static_range(1, len(TILE.steps)):
            offset = unless(cuts[k], offset, SELF) + b[k]
        factor = tiles.filled(1, tl.float64, TILE)
    else:
        factor, lost = a[0], rest[0]
        for k in tl.static_range(1, len(TILE.steps)):
            factor, lost, offset = a[k] * factor, a[k] * lost + rest[k], a[k] * unless(cuts[k], offset, SELF) + b[k]
        factor = tl.where(tl.abs(factor - 1) < 0.25, 1 - lost.to(tl.float64), factor.to(tl.float64))
    # From here on a factor of 0 stands for a cut.
    factor = unless(cuts[len(TILE.steps)], factor, SELF)
    offset = offset.to(tl.float64)
    y = carry[0]
    if TILE.lanes > 1:
        for level in tl.static_range(TILE.lanes.bit_length() - 1):
            other, exists = _earlier([factor, offset], 1 << level, SELF, TILE)
            offset = tl.where(exists & (factor != 0) if SELF.segmented else exists, factor * other[1] + offset, offset)
            if a is not None or SELF.segmented:
                factor = tl.where(exists, factor * other[0], factor)
        ends = factor * unless(factor == 0, y, SELF) + offset
        other, exists = _earlier([ends], 1, SELF, TILE)
        y = tl.where(exists, other[0], y)
        last = tiles.filled(0 if SELF.reverse else -1, tl.int32, TILE)
        end, factor, offset = tiles.from_lane([ends, factor, offset], last, TILE)
    else:
        end = factor * unless(factor == 0, y, SELF) + offset
    y, before, after = y.to(b[0].dtype), [], []
    for k in tl.static_range(len(TILE.steps)):
        before = before + [unless(cuts[k], y, SELF)]
        y = (before[k] if a is None else a[k] * before[k]) + b[k]
        after = after + [y]
    return before, after, [end, factor * carry[1], factor * unless(factor == 0, carry[2], SELF) + offset]


@triton.jit
def cuts_among(flags: tl.tuple, TILE: tl.constexpr) -> tl.tuple:
    """Whether each step of the run has a cut, and then whether any has."""
    cuts = [flag != 0 for flag in flags]
    anywhere = cuts[0]
    for k in tl.static_range(1, len(TILE.steps)):
        anywhere |= cuts[k]
    return cuts + [anywhere]


@triton.jit
def _in_order(columns: tl.tuple, SELF: tl.constexpr, TILE: tl.constexpr) -> tl.tuple:
    return tiles.backwards(columns, TILE) if SELF.reverse else columns


@triton.jit
def _fetch(
    inputs: tl.tuple, place: tiles.Place, start: tl.tensor, length: tl.tensor, SELF: tl.constexpr, TILE: tl.constexpr
) -> tl.tuple:
    fetched = []
    for index in tl.static_range(len(inputs)):
        begin = start - SELF.lag(index, len(inputs))
        fetched = fetched + [tiles.fetch(inputs[index], place, begin, length, SELF.padding, TILE)]
    return fetched


@triton.jit
def _unpack(
    fetched: tl.tuple,
    inputs: tl.tuple,
    start: tl.tensor,
    length: tl.tensor,
    SELF: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tuple:
    unpacked = []
    for index in tl.static_range(len(inputs)):
        if SELF.details is None:
            inside = tiles.inside_of(start - SELF.lag(index, len(inputs)), length, TILE)
            columns = tiles.unpack(fetched[index], inputs[index], inside, SELF.padding, TILE)
            columns = [each.to(TILE.acc) for each in columns]
        else:
            columns = tiles.columns_of(fetched[index], inputs[index], TILE)
        unpacked = unpacked + [_in_order(columns, SELF, TILE)]
    return unpacked


@triton.jit
def _fetch_marks(
    marks: tl.tuple, place: tiles.Place, start: tl.tensor, length: tl.tensor, TILE: tl.constexpr
) -> tl.tuple:
    first = tiles.positions_of(start, TILE)[0]
    run = start // TILE.run + tiles.lane_of_thread(TILE)
    return [tiles.load_one(each, place, run, tiles.within(first, length), TILE) for each in marks]


@triton.jit
def _store_marks(
    marks: tl.tuple,
    place: tiles.Place,
    start: tl.tensor,
    length: tl.tensor,
    results: tl.tuple,
    APART: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    positions = tiles.positions_of(start, TILE)
    first = start // APART + tiles.lane_of_thread(TILE) * (TILE.run // APART)
    for index in tl.static_range(len(marks)):
        for k in tl.static_range(0, len(positions), APART):
            tiles.store_one(marks[index], place, first + k // APART, results[index][k], positions[k] < length, TILE)


@triton.jit(do_not_specialize=["width", "band", "parts", "part_tiles"])
def recurrence_kernel(
    outputs: tl.tuple,
    inputs: tl.tuple,
    starts: tl.tuple,
    marks: tl.tuple,
    flags: tl.tuple,
    encoded: tl.tuple,
    program: tl.tensor,
    outer_sizes: tl.tuple,
    width: tl.tensor,
    band: tl.tensor,
    parts: tl.tensor,
    part_tiles: tl.tensor,
    length: tl.tensor,
    SELF: tl.constexpr,
    DRY: tl.constexpr,
    APART: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Runs the recurrence over one part. `starts` holds each link's value at the end of each part.

    If DRY is not None, this is a dry run, which outputs the maps of the links of level DRY. A dry run without `starts`
    has a negative level. It starts as `LinearRecurrence.over_parts` describes, and outputs all maps.

    The body receives the `marks` of its run. Unless APART is None, the outputs are marks, APART steps apart.
    """
    place, part = tiles.locate(program, outer_sizes, width, band, parts, TILE)
    numbers = tiles.decoded(encoded)
    lane = tiles.lane_of_thread(TILE)
    zero = tiles.filled(0, tl.float64, TILE)
    carries = []
    for link in tl.static_range(tl.constexpr(SELF.links)):
        y = zero
        if len(starts) > 0:
            previous = part + lane * 0 + (1 if SELF.reverse else -1)
            y = tiles.load_one(starts[link], place, previous, tiles.within(previous, parts), TILE)
        elif DRY is not None:
            y += 0 if SELF.details.tallies[link] else 1
        carries = carries + [[y, zero + 1, zero]]
    begin = part * part_tiles * TILE.span
    count = tl.minimum(part_tiles, tl.cdiv(length - begin, TILE.span)).to(tl.int32)
    ONWARD: tl.constexpr = -1 if SELF.reverse else 1
    tile = part * part_tiles + (count - 1 if SELF.reverse else 0)
    fetched = _fetch(inputs, place, tile * TILE.span, length, SELF, TILE)
    coming = _fetch_marks(marks, place, tile * TILE.span, length, TILE)
    while count > 0:
        start = tile * TILE.span
        columns, marked = _unpack(fetched, inputs, start, length, SELF, TILE), coming
        # The next tile arrives while this one is worked on.
        following, limit = start + ONWARD * TILE.span, tl.where(count > 1, length, 0)
        fetched = _fetch(inputs, place, following, limit, SELF, TILE)
        coming = _fetch_marks(marks, place, following, limit, TILE)
        positions = _in_order(tiles.positions_of(start, TILE), SELF, TILE)
        cuts = cuts_among(columns[-1], TILE)  # Unless the recurrence is segmented, nothing looks at them.
        columns = columns[:-1] if SELF.segmented else columns
        carried = [carry + [cuts] for carry in carries]
        results, carries = SELF.body(columns, [positions, length, marked], carried, numbers, SELF, TILE)
        if APART is not None:
            _store_marks(outputs, place, start, length, results, APART, TILE)
        elif DRY is None:
            for index in tl.static_range(len(outputs)):
                tiles.store(outputs[index], place, start, length, _in_order(results[index], SELF, TILE), TILE)
            if len(flags) > 0 and len(results) > len(outputs):
                sizes = []
                for index in tl.static_range(len(outputs), len(results)):
                    sizes = sizes + results[index]
                LIMITS: tl.constexpr = SELF.watched
                watch(flags, sizes, LIMITS, False)
        tile += ONWARD
        count -= 1
    if DRY is not None:
        for link in tl.static_range(tl.constexpr(SELF.links)):
            if DRY < 0 or SELF.levels[link] == DRY:  # The compiler drops code that only other links need.
                tiles.store_one(outputs[link], place, part + lane * 0, carries[link][1], lane == 0, TILE)
                tiles.store_one(outputs[SELF.links + link], place, part + lane * 0, carries[link][2], lane == 0, TILE)


@triton.jit
def _plain(
    inputs: tl.tuple, where: tl.tuple, carries: tl.tuple, numbers: tl.tuple, SELF: tl.constexpr, TILE: tl.constexpr
) -> tl.tuple:
    """The inputs are a, b and perhaps the value before the first step."""
    a, b = inputs[0], inputs[1]
    positions, length, _ = where
    first = length - 1 if SELF.reverse else 0
    if len(inputs) > 2:
        b = [tl.where(positions[k] == first, a[k] * inputs[2][k] + b[k], b[k]) for k in TILE.steps]
    a = [tl.where(positions[k] == first, 0.0, a[k]) for k in TILE.steps]
    _, y, carry = advance(a, [1 - each for each in a], b, carries[0], SELF, TILE)
    return [y], [carry]


@triton.jit
def _cut_at_zeros(
    inputs: tl.tuple, where: tl.tuple, carries: tl.tuple, numbers: tl.tuple, SELF: tl.constexpr, TILE: tl.constexpr
) -> tl.tuple:
    """The body that scans a segmented recurrence's maps, in which a factor of 0 stands for a cut."""
    return _plain(
        inputs, where, [carries[0][:3] + [cuts_among([a == 0 for a in inputs[0]], TILE)]], numbers, SELF, TILE
    )


PLAIN = {reverse: Recurrence(_plain, reverse=reverse) for reverse in (False, True)}
_CUT = {reverse: Recurrence(_cut_at_zeros, reverse=reverse, segmented=True) for reverse in (False, True)}


def _scan_maps(recurrence: Recurrence, factors: Tensor, offsets: Tensor, ends: Tensor) -> Plan:
    if recurrence.segmented:  # The last input is only a placeholder for the cuts.
        return recur(_CUT[recurrence.reverse], [ends], [factors, offsets, factors], torch.float64)
    return recur(PLAIN[recurrence.reverse], [ends], [factors, offsets], torch.float64)


def _ends_in_one_run(
    recurrence: Recurrence, over_parts: Recurrence, launch: Callable[..., Launch], shape: Sequence[int]
) -> Generator[Launch | Zeroed, None, Group]:
    maps, ends = (scratch((count * recurrence.links, *shape), torch.float64).unbind() for count in (2, 1))
    yield launch(recurrence, maps, (), _EVERY_LEVEL)
    yield from recur(over_parts, ends, [*maps, maps[0]], torch.float64)  # The last input is a placeholder for the cuts.
    return ends


def _ends_of_parts(
    recurrence: Recurrence, launch: Callable[..., Launch], shape: Sequence[int]
) -> Generator[Launch | Zeroed, None, Group]:
    """Each link's value at the end of each part."""
    by_parts = None if recurrence.segmented or recurrence.by_parts is None else recurrence.by_parts()
    names = list(dict.fromkeys(recurrence.names + (by_parts.summary.names if by_parts else ())))
    yield Zeroed(planes := scratch((3, len(names), *shape), torch.float64))
    factors, offsets, ends = (dict(zip(names, each.unbind(), strict=True)) for each in planes)

    def dry_run(which: Recurrence, level: int) -> Launch:
        maps = [each[name] for each in (factors, offsets) for name in which.names]
        return launch(which, maps, [ends[name] for name in which.names], level)

    for level in range(1 if by_parts else max(recurrence.levels) + 1):
        yield dry_run(recurrence, level)
        yield from _scan_maps(recurrence, *planes[:, : recurrence.links])
    if by_parts:
        yield dry_run(by_parts.summary, 1)
        kinds = {"factor": factors, "offset": offsets, "end": ends, "start": ends}  # A start is an end with a lag.
        given = [kinds[kind][name] for name, kind in by_parts.given]
        yield from recur(by_parts.combination, [ends[name] for name in by_parts.ends], given, torch.float64)
    return [ends[name] for name in recurrence.names]


def recur(
    recurrence: Recurrence,
    outputs: Group,
    inputs: Group,
    acc_dtype: torch.dtype,
    over_parts: Recurrence | None = None,
) -> Plan:
    words = (len(inputs) + len(outputs) + recurrence.links) * acc_dtype.itemsize // 4
    tile, registers = tuning.recurrence_tile(outputs[0], acc_dtype, words, len(inputs) == len(outputs) == 1)
    return walk(recurrence, outputs, inputs, tile, registers, over_parts=over_parts)


def walk(
    recurrence: Recurrence,
    outputs: Group,
    inputs: Group,
    tile: Tile,
    registers: int | None = None,
    *,
    over_parts: Recurrence | None = None,
    marks: Group = (),
    apart: int | None = None,
) -> Plan:
    """Plans a recurrence with a given tile.

    `LinearRecurrence` describes `over_parts`, and `recurrence_kernel` describes `marks` and `apart`.
    """
    *batch, length = inputs[0].shape
    # With an `across` tile and long runs, even half the usual number of programs is faster than adding a dry run.
    is_whole = tile.across and tile.run >= 16 and math.prod(batch) >= tile.series * tuning.PROGRAMS // 8
    part_tiles = cdiv(length, tile.span) if is_whole else tiles_per_part(inputs[0], tile, 2**30)
    parts = cdiv(length, part_tiles * tile.span)

    def launch(which: Recurrence, results: Group, starts: Group, dry: int | None) -> Launch:
        arguments = (part_tiles, length, which, dry, apart if dry is None else None)
        groups, limit = (results, inputs, starts, marks), registers if dry is None else None
        return Launch(recurrence_kernel, tile, parts, groups, arguments, which.numbers, limit, watches=True)

    ends: Group = ()
    if parts > 1 and over_parts:
        ends = yield from _ends_in_one_run(recurrence, over_parts, launch, (*batch, parts))
    elif parts > 1:
        ends = yield from _ends_of_parts(recurrence, launch, (*batch, parts))
    yield launch(recurrence, outputs, ends, None)

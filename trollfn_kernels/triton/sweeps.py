"""Several windows in one launch. Neighbouring programs take one tile at each of them, so memory is read once."""

import dataclasses
import functools
from collections.abc import Sequence

import triton
import triton.language as tl
from torch import Tensor

from trollfn._trace.covers import Cover
from trollfn._trace.reductions import Reduction
from trollfn_kernels.layouts import cdiv
from trollfn_kernels.triton import plans, tiles
from trollfn_kernels.triton.arithmetic import choose
from trollfn_kernels.triton.engines import window
from trollfn_kernels.triton.formulas import formula_of
from trollfn_kernels.triton.launching import Group, Launch, Plan
from trollfn_kernels.triton.static import Static, Tile, together

_MOST_WORDS = 2  # A larger state waits for arithmetic, not for memory.
_MOST_WINDOWS = 8  # A program picks its own from all, and each number of them is another kernel.


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Kinds(Static):
    """The ways that a launch's windows take a tile. Each window has `size` numbers, and last its kind and extent."""

    tiles: tuple[Tile, ...]
    have_lanes: tuple[bool, ...]
    has_lead: bool
    size: int


_kinds = functools.cache(Kinds)


@triton.jit(do_not_specialize=["width", "band", "parts"])
def sweep_kernel(
    outputs: tl.tuple,
    inputs: tl.tuple,
    encoded: tl.tuple,
    outer_sizes: tl.tuple,
    width: tl.tensor,
    band: tl.tensor,
    parts: tl.tensor,
    pitch: tl.tensor,
    length: tl.tensor,
    FORMULAS: tl.constexpr,
    KINDS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Each window's outputs lie `pitch` elements after the last one's."""
    SIZE: tl.constexpr = KINDS.size
    COUNT: tl.constexpr = len(encoded) // SIZE
    place, part = tiles.locate(outer_sizes, width, band, parts, TILE)
    index, part, every = part % COUNT, part // COUNT, tiles.decoded(encoded)
    numbers = every[:SIZE]
    for other in tl.static_range(1, COUNT):
        numbers = choose(index == other, every[other * SIZE : (other + 1) * SIZE], numbers)
    packed = numbers[SIZE - 1].to(tl.int64)
    kind, lanes, lead, size = [(packed >> shift).to(tl.int32) & 4095 for shift in (36, 24, 12, 0)]
    operands = [[tiles.moved(outputs[0], index.to(tl.int64) * pitch)], inputs, [], []]
    for each in tl.static_range(len(KINDS.tiles)):
        if kind == each:
            _write(operands, place, part, [lead - 1, size, lanes], length, numbers, FORMULAS, KINDS, each)


@triton.jit
def _write(
    operands: tl.tuple,
    place: tiles.Place,
    part: tl.tensor,
    extent: tl.tuple,
    length: tl.tensor,
    numbers: tl.tuple,
    FORMULAS: tl.constexpr,
    KINDS: tl.constexpr,
    KIND: tl.constexpr,
) -> None:
    TILE: tl.constexpr = KINDS.tiles[KIND]
    lead, lanes = extent[0] if KINDS.has_lead else None, extent[2] if KINDS.have_lanes[KIND] else None
    window.write_tile(operands, place, part, 0, lead, extent[1], lanes, length, numbers, FORMULAS, False, TILE)


def write(
    output: Tensor, reduction: Reduction, inputs: Group, covers: Sequence[Cover], numbers: Sequence[Sequence[float]]
) -> bool:
    """If that is quicker than one launch for each window. `output` has them along a last dimension."""
    formula, like, length = formula_of(reduction), output[..., 0], inputs[0].shape[-1]
    sizes = [each.before + each.after + 1 for each in covers]
    if formula.words > _MOST_WORDS or min(sizes) < 1 or max(sizes) > length:
        return False
    tilings = [window.tiling(together(formula), like, len(inputs), False, size) for size in sizes]
    if any(size >= 2 * tile.span for size, (tile, _) in zip(sizes, tilings, strict=True)):
        return False
    ways = sorted({(tile, lanes is not None) for tile, lanes in tilings}, key=lambda way: (way[0].run, way[1]))
    kinds = _kinds(*zip(*ways, strict=True), any(each.after for each in covers), formula.numbers + 1)
    rows = [
        [
            *own[: formula.numbers],
            ways.index((tile, lanes is not None)) << 36 | (lanes or 0) << 24 | cover.after + 1 << 12 | size,
        ]
        for own, cover, size, (tile, lanes) in zip(numbers, covers, sizes, tilings, strict=True)
    ]

    def plan(count: int, *groups: Group) -> Plan:
        tile, arguments = kinds.tiles[0], (output.stride(-1), length, together(formula), kinds)
        yield Launch(sweep_kernel, tile, count * cdiv(length, tile.span), groups, arguments, count * kinds.size)

    for first in range(0, len(rows), _MOST_WINDOWS):
        some = rows[first : first + _MOST_WINDOWS]
        settings = (reduction, kinds, len(some), output.stride(-1))
        plans.run(
            functools.partial(plan, len(some)),
            ([output[..., first]], inputs),
            settings,
            [each for row in some for each in row],
        )
    return True

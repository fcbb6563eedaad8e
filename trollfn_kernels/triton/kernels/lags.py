"""The lag kernel, which evaluates an elementwise program of the inputs at t, t - periods and t + periods."""

import dataclasses
import functools
from collections.abc import Sequence

import triton
import triton.language as tl
from torch import Tensor

from trollfn._ir.program import Program
from trollfn_kernels.layouts import cdiv
from trollfn_kernels.triton.codegen import registers, tiles
from trollfn_kernels.triton.codegen.printing import printed
from trollfn_kernels.triton.codegen.static import Jitted, Static
from trollfn_kernels.triton.runtime import plans, tuning
from trollfn_kernels.triton.runtime.launching import Group, Launch, Plan

STEPS = 8  # steps that a thread takes in each tile


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Lag(Static):
    program: Jitted


@triton.jit
def _read(inputs: tl.tuple, place: tiles.Place, position: tl.tensor, exists: tl.tensor, TILE: tl.constexpr) -> tl.tuple:
    return [tiles.load_one(each, place, position, exists, TILE) for each in inputs]


@triton.jit(do_not_specialize=["width", "band", "parts", "part_length", "periods", "length"])
def lag_kernel(
    outputs: tl.tuple,
    inputs: tl.tuple,
    encoded: tl.tuple,
    program: tl.tensor,
    outer_sizes: tl.tuple,
    width: tl.tensor,
    band: tl.tensor,
    parts: tl.tensor,
    part_length: tl.tensor,
    periods: tl.tensor,
    length: tl.tensor,
    LAG: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """The compiler drops the reads that the program ignores."""
    place, part = tiles.locate(program, outer_sizes, width, band, parts, TILE)
    numbers, start = tiles.decoded(encoded), part * part_length
    stop = tl.minimum(start + part_length, length)
    while start < stop:
        position = registers.unvectorised(start + tiles.lane_of_thread(TILE))
        exist = [tiles.within(position - periods, length), tiles.within(position + periods, length)]
        now = _read(inputs, place, position, position < length, TILE)
        earlier = _read(inputs, place, position - periods, exist[0], TILE)
        later = _read(inputs, place, position + periods, exist[1], TILE)
        (result,) = LAG.program(now, earlier, later, exist, numbers)
        tiles.store_one(outputs[0], place, position, result, position < length, TILE)
        start += TILE.span


@functools.cache
def _lag_of(program: Program) -> Lag:
    return Lag(printed(program, exact=True))


def write(output: Tensor, program: Program, inputs: Group, periods: int, numbers: Sequence[float]) -> None:
    def plan(*groups: Group) -> Plan:
        tile, length = tuning.tile_for(groups[0][0], program.dtypes[0], STEPS, 1), output.shape[-1]
        part_length = tuning.RANGE_WALK * tile.span
        arguments = part_length, periods, length, _lag_of(program)
        yield Launch(lag_kernel, tile, cdiv(length, part_length), groups, arguments, len(numbers))

    plans.run(plan, ([output], inputs), (program, periods), numbers)

"""The sequential scan kernel. Each thread runs a step program along one series, with the carry in registers."""

import dataclasses
import functools
from collections.abc import Sequence

import triton
import triton.language as tl

from trollfn._ir.program import Program
from trollfn_kernels.triton.codegen import tiles
from trollfn_kernels.triton.codegen.printing import printed
from trollfn_kernels.triton.codegen.static import Jitted, Static, Tile
from trollfn_kernels.triton.runtime import plans, tuning
from trollfn_kernels.triton.runtime.launching import Group, Launch, Plan

_TILE = Tile(tuning.WARP, 1, 1, True, tl.float64, tl.int32)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Walk(Static):
    step: Jitted
    width: int


@triton.jit
def _storable(value: tl.tensor, operand: tl.tuple) -> tl.tensor:
    """Casts a value to float32 if it is bound for a 16-bit tensor, since only float32 converts to those."""
    return value.to(tl.float32) if operand[0].dtype.element_ty.primitive_bitwidth == 16 else value


@triton.jit(do_not_specialize=["width", "band", "parts", "length"])
def walk_kernel(
    outputs: tl.tuple,
    ends: tl.tuple,
    inputs: tl.tuple,
    starts: tl.tuple,
    encoded: tl.tuple,
    program: tl.tensor,
    outer_sizes: tl.tuple,
    width: tl.tensor,
    band: tl.tensor,
    parts: tl.tensor,
    length: tl.tensor,
    WALK: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    WIDTH: tl.constexpr = WALK.width
    place, _ = tiles.locate(program, outer_sizes, width, band, parts, TILE)
    numbers, first = tiles.decoded(encoded), tiles.filled(0, tl.int32, TILE)
    always, carried = first == 0, []
    for index in tl.static_range(len(starts) * WIDTH):
        carried = carried + [tiles.load_one(starts[index // WIDTH], place, first + index % WIDTH, always, TILE)]
    done = 0
    while done < length:
        values = [tiles.load_one(each, place, first + done, always, TILE) for each in inputs]
        results = WALK.step(carried, values, numbers)
        for output in tl.static_range(len(outputs)):
            value = _storable(results[output], outputs[output])
            tiles.store_one(outputs[output], place, first + done, value, always, TILE)
        carried = results[len(outputs) :]
        done += 1
    for index in tl.static_range(len(ends) * WIDTH):
        tiles.store_one(ends[index // WIDTH], place, first + index % WIDTH, carried[index], always, TILE)


@functools.lru_cache(maxsize=1024)
def _walk_of(step: Program, width: int) -> Walk:
    return Walk(printed(step, exact=True), width)


def walk(step: Program, outputs: Group, ends: Group, inputs: Group, starts: Group, numbers: Sequence[float]) -> None:
    """Runs `step` along each series.

    The carry is split evenly among the tensors of `starts`, and likewise of `ends`. Their last axis holds the carried
    values in place of time.
    """

    def plan(*groups: Group) -> Plan:
        arguments = outputs[0].shape[-1], _walk_of(step, starts[0].shape[-1])
        yield Launch(walk_kernel, _TILE, 1, groups, arguments, len(numbers))

    plans.run(plan, (outputs, ends, inputs, starts), step, numbers)

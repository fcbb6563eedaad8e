"""The elementwise kernel. A program takes a block of consecutive elements of one row."""

import dataclasses
import functools
from collections.abc import Sequence

import triton
import triton.language as tl

from trollfn._ir.monoids import index_dtype
from trollfn._ir.program import Program
from trollfn_kernels.layouts import as_rows, cdiv
from trollfn_kernels.triton.codegen import registers, tiles
from trollfn_kernels.triton.codegen.printing import printed
from trollfn_kernels.triton.codegen.static import Jitted, Static
from trollfn_kernels.triton.runtime import plans, tuning
from trollfn_kernels.triton.runtime.launching import Group, Launch, Plan, regrouped


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Map(Static):
    formula: Jitted


@triton.jit
def _block(
    outputs: tl.tuple,
    inputs: tl.tuple,
    numbers: tl.tuple,
    place: tiles.Place,
    positions: tl.tensor,
    mask: tl.tensor,
    MAP: tl.constexpr,
) -> None:
    values = [tl.load(tiles.in_first_series(each, place, positions), mask) for each in inputs]
    results = MAP.formula(values, numbers)
    for index in tl.static_range(len(outputs)):
        pointers = tiles.in_first_series(outputs[index], place, positions)
        tl.store(pointers, results[index].to(pointers.dtype.element_ty), mask)


@triton.jit(do_not_specialize=["width", "band", "parts", "length"])
def elementwise_kernel(
    outputs: tl.tuple,
    inputs: tl.tuple,
    encoded: tl.tuple,
    program: tl.tensor,
    outer_sizes: tl.tuple,
    width: tl.tensor,
    band: tl.tensor,
    parts: tl.tensor,
    length: tl.tensor,
    MAP: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    place, part = tiles.locate(program, outer_sizes, width, band, parts, TILE)
    SPAN: tl.constexpr = TILE.span
    numbers, positions = tiles.decoded(encoded), part * SPAN + tl.arange(0, SPAN)
    if TILE.run == 1:  # It has so many operands that plain loads and stores would take minutes to compile.
        positions = registers.unvectorised(positions)
        values = [tiles.load_one(each, place, positions, positions < length, TILE) for each in inputs]
        results = MAP.formula(values, numbers)
        for index in tl.static_range(len(outputs)):
            result = results[index].to(outputs[index][0].dtype.element_ty)
            tiles.store_one(outputs[index], place, positions, result, positions < length, TILE)
    elif (part + 1) * SPAN <= length:  # With no mask, the loads and stores are vectors.
        _block(outputs, inputs, numbers, place, positions, None, MAP)
    else:
        _block(outputs, inputs, numbers, place, positions, positions < length, MAP)


@functools.lru_cache(maxsize=1024)
def _map_of(program: Program) -> Map:
    return Map(printed(program, exact=True))


def _plan(program: Program, numbers: int, outputs: Group, inputs: Group) -> Plan:
    tensors = [*outputs, *inputs]
    shape, strides = as_rows([(each.shape, each.stride()) for each in tensors])
    views = [each.as_strided(shape, own) for each, own in zip(tensors, strides, strict=True)]
    tile = tuning.elementwise_tile(sum(max(each.itemsize // 4, 1) for each in inputs), index_dtype(shape[-1]))
    arguments, parts = (shape[-1], _map_of(program)), cdiv(shape[-1], tile.span)
    # Products and sums round apart, as they do in torch's own kernels, so that `a * b - a * b` is 0.
    yield Launch(
        elementwise_kernel, tile, parts, regrouped(views, outputs, inputs), arguments, numbers, contracts=False
    )


def write(outputs: Group, program: Program, inputs: Group, numbers: Sequence[float]) -> None:
    settings = program, *[each.shape for each in inputs]
    plans.run(functools.partial(_plan, program, len(numbers)), (outputs, inputs), settings, numbers)

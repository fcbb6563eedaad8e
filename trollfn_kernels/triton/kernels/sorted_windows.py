"""The whole-window kernel. Each thread holds every value of a short window in registers and runs a program on them."""

import dataclasses
import functools
import math
from collections.abc import Sequence

import triton
import triton.language as tl
from torch import Tensor

from trollfn._ir.selections import WholeWindows
from trollfn._ir.totals import adding_up
from trollfn._ir.windows import WindowSpec
from trollfn_kernels.layouts import cdiv
from trollfn_kernels.triton.codegen import registers, tiles
from trollfn_kernels.triton.codegen.printing import printed
from trollfn_kernels.triton.codegen.static import Jitted, Static
from trollfn_kernels.triton.kernels.window import clipped
from trollfn_kernels.triton.runtime import plans, tuning
from trollfn_kernels.triton.runtime.launching import Group, Launch, Plan


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Whole(Static):
    program: Jitted
    slots: int
    padding: float = math.nan


@triton.jit(do_not_specialize=["width", "band", "parts", "part_length", "skip", "before", "after", "length", "count"])
def whole_kernel(
    outputs: tl.tuple,
    inputs: tl.tuple,
    grads: tl.tuple,
    limits: tl.tuple,
    encoded: tl.tuple,
    program: tl.tensor,
    outer_sizes: tl.tuple,
    width: tl.tensor,
    band: tl.tensor,
    parts: tl.tensor,
    part_length: tl.tensor,
    skip: tl.tensor,
    before: tl.tensor,
    after: tl.tensor,
    length: tl.tensor,
    count: tl.tensor,
    WHOLE: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Computes `count` outputs for each series. Given `grads`, it adds the input's gradient to the output instead."""
    SLOTS: tl.constexpr = WHOLE.slots
    PADDING: tl.constexpr = WHOLE.padding
    place, part = tiles.locate(program, outer_sizes, width, band, parts, TILE)
    numbers = tiles.decoded(encoded)
    start = skip + part * part_length
    stop = tl.minimum(start + part_length, count)
    while start < stop:
        position = registers.unvectorised(start + tiles.lane_of_thread(TILE))
        exists = position < count
        given = [tiles.load_one(limit, place, position, exists, TILE).to(TILE.index) for limit in limits]
        low, high = given[:2] if len(limits) > 0 else [position - before, position + after + 1]
        low, high = tl.maximum(low, 0), tl.minimum(high, length)
        size = tl.where(exists & (high > low), high - low, 0)
        wanted, values = [], []
        for slot in tl.static_range(SLOTS):
            wanted = wanted + [size > slot]
        for index in tl.static_range(len(inputs)):
            values = values + tiles.load_steps(inputs[index], place, low, wanted, PADDING, TILE)
        cotangents = [tiles.load_one(grad, place, position, exists, TILE) for grad in grads]
        results = WHOLE.program(values, [size] + given[3:], cotangents, numbers)
        if len(grads) == 0:
            tiles.store_one(outputs[0], place, position, results[0], exists, TILE)
        else:
            for slot in tl.static_range(SLOTS):
                tiles.add_one(outputs[0], place, low + slot, results[slot], wanted[slot] & (results[slot] != 0), TILE)
        start += TILE.span


@functools.cache
def _whole_of(form: WholeWindows) -> Whole:
    return Whole(printed(form.program), form.slots)


def _run(
    form: WholeWindows, output: Tensor, inputs: Group, grads: Group, spec: WindowSpec, numbers: Sequence[float]
) -> None:
    length, count = inputs[0].shape[-1], (grads or [output])[0].shape[-1]

    def plan(*groups: Group) -> Plan:
        tile = tuning.ranges_tile(groups[0][0], form.slots + 4, form.index)
        part_length = 2 * tuning.RANGE_WALK * tile.span
        arguments = part_length, spec.skip, *clipped(spec.before, spec.after, length), length, count, _whole_of(form)
        most = None if grads else tuning.whole_registers(len(inputs) * form.slots * form.real.itemsize // 4)
        yield Launch(whole_kernel, tile, cdiv(count - spec.skip, part_length), groups, arguments, len(numbers), most)

    plans.run(plan, ([output], inputs, grads, spec.limits), (form, spec.numbers, length, count), numbers)


def write(output: Tensor, form: WholeWindows, inputs: Group, spec: WindowSpec, numbers: Sequence[float]) -> None:
    _run(form, output, inputs, (), spec, numbers)


def write_gradient(
    output: Tensor, form: WholeWindows, grad: Tensor, x: Tensor, spec: WindowSpec, numbers: Sequence[float]
) -> None:
    with adding_up([output], form.real) as (total,):
        _run(form, total, [x], [grad], spec, numbers)

"""The sequential scan kernel, which runs a step program along each series, with the carry in registers.

Each lane of a vector has a series to itself. With too few series to fill the lanes, or too few positions to fill a
tile, the kernel is scalar code instead.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from trollfn._ir.monoids import Dtypes
from trollfn._ir.program import Program
from trollfn_kernels.layouts import cdiv
from trollfn_kernels.llvm.codegen import formats
from trollfn_kernels.llvm.codegen.builder import Kernel, Operand, Row
from trollfn_kernels.llvm.codegen.functions import Array, Variables
from trollfn_kernels.llvm.codegen.instructions import written
from trollfn_kernels.llvm.codegen.lanes import Lanes
from trollfn_kernels.llvm.codegen.values import Value
from trollfn_kernels.llvm.runtime import machine
from trollfn_kernels.llvm.runtime.launching import Compiled, compiled, dtypes_of, launch
from trollfn_kernels.llvm.runtime.memory import Group

FEWEST_SERIES, SHORTEST = 3, 16  # for vectors to pay
_SCALAR_TASK = 64  # short series in a task
_TILE_STEPS = 512  # for all operands together, so that their tiles fit in the first cache


class _Settings(NamedTuple):
    series_each: int  # in a task of the scalar kernel


class _Form(NamedTuple):
    """What a kernel is compiled for. `varies` says of each input whether it changes with time."""

    step: Program
    reverse: bool
    width: int  # the carried values in each tensor of the starts and the ends
    numbers: int
    varies: tuple[bool, ...]


def _fields(code: Kernel, rows: Sequence[Row], width: int) -> list[tuple[Row, Value]]:
    """Returns where each carried value lies."""
    return [(row, code.constant(place)) for row in rows for place in range(width)]


def _in_order(indices: Iterator[Value], count: Value, reverse: bool) -> Iterator[Value]:
    return (count - 1 - each if reverse else each for each in indices)


def _in_scalars(code: Kernel, form: _Form) -> None:
    each = code.settings.series_each
    for task in code.tasks():
        for series in code.range(task * each, ((task + 1) * each).at_most(code.series)):
            outputs, inputs, ends, starts = code.rows(series)
            carried = Variables(code, [row.load(place) for row, place in _fields(code, starts, form.width)])
            constant = {at: row.load(code.constant(0)) for at, row in enumerate(inputs) if not form.varies[at]}
            for position in _in_order(code.range_in_strips(0, code.length), code.length, form.reverse):
                values = constant | {at: row.load(position) for at, row in enumerate(inputs) if form.varies[at]}
                results = written(code, form.step, values, carried.values, code.numbers)
                carried.values = results[len(outputs) :]
                for row, result in zip(outputs, results, strict=False):
                    row.store(position, result)
            for (row, place), value in zip(_fields(code, ends, form.width), carried.values, strict=True):
                row.store(place, value)


def _slots(code: Kernel, operands: Sequence[Operand], width: int) -> list[Array]:
    """Returns scratch in which each value of each operand has a scalar for each lane."""
    return [code.array(code.lanes, formats.held(each.dtype)) for each in operands for _ in range(width)]


def _first_values(code: Kernel, form: _Form, first: Value) -> tuple[list[Value], dict[int, Value]]:
    """Returns the first carry and the constant inputs, from series `first` on. Spare lanes repeat the last series."""
    constant = [at for at, varies in enumerate(form.varies) if not varies]
    slots = _slots(code, code.groups[3], form.width) + _slots(code, [code.groups[1][at] for at in constant], 1)
    for lane in code.range(0, code.lanes):
        _, inputs, _, starts = code.rows((first + lane).at_most(code.series - 1))
        fields = _fields(code, starts, form.width) + _fields(code, [inputs[at] for at in constant], 1)
        for slot, (row, place) in zip(slots, fields, strict=True):
            slot[lane] = row.load(place)
    values, count = [code.load(each.address, each.dtype, code.lanes) for each in slots], len(slots) - len(constant)
    return values[:count], dict(zip(constant, values[count:], strict=True))


def _store_ends(code: Kernel, form: _Form, first: Value, carried: Sequence[Value]) -> None:
    slots = _slots(code, code.groups[2], form.width)
    for slot, value in zip(slots, carried, strict=True):
        code.store(slot.address, value)
    for lane in code.range(0, (code.series - first).at_most(code.lanes)):
        for slot, (row, place) in zip(slots, _fields(code, code.rows(first + lane)[2], form.width), strict=True):
            row.store(place, slot[lane])


def _in_vectors(code: Kernel, form: _Form) -> None:
    outputs, inputs = code.groups[:2]
    varying = {at: each for at, each in enumerate(inputs) if form.varies[at]}
    sources = list(varying.values())
    steps = code.lanes * min(cdiv(_TILE_STEPS // code.lanes, max(len(outputs) + len(sources), 1)), 128 // code.lanes)
    chunks = (code.length - 1) // steps + 1
    for task in code.tasks():
        lanes, (starts, constant) = Lanes(code, task, code.length), _first_values(code, form, task * code.lanes)
        carried, stored = Variables(code, starts), [lanes.tile(each, steps) for each in outputs]
        for chunk in _in_order(code.long_range(0, chunks), chunks, form.reverse):
            offset = chunk * steps
            count = (code.length - offset).at_most(steps)
            tiles = lanes.load(sources, steps, offset, count, 1.0)
            for row in _in_order(code.range(0, count), count, form.reverse):
                lanes.prefetch(outputs, offset + row)
                lanes.prefetch(sources, offset + row + (-steps if form.reverse else steps))
                values = constant | {at: tile[row] for at, tile in zip(varying, tiles, strict=True)}
                results = written(code, form.step, values, carried.values, code.numbers)
                carried.values = results[len(outputs) :]
                for tile, result in zip(stored, results, strict=False):
                    tile[row] = result
            lanes.store(outputs, stored, offset, count)
        _store_ends(code, form, task * code.lanes, carried.values)


@functools.lru_cache(maxsize=1024)
def _kernel(target: machine.Target, form: _Form, is_scalar: bool, *groups: Dtypes) -> Compiled:
    code = Kernel(target, _Settings, groups, numbers=form.numbers)
    (_in_scalars if is_scalar else _in_vectors)(code, form)
    return compiled(code)[0]


def scan(
    step: Program, outputs: Group, inputs: Group, ends: Group, starts: Group, numbers: Sequence[float], reverse: bool
) -> None:
    """See `Backend.scan`."""
    target, groups, length = machine.host(), (outputs, inputs, ends, starts), inputs[0].shape[-1]
    series, varies = inputs[0].numel() // length, tuple([length < SHORTEST or each.stride(-1) != 0 for each in inputs])
    form = _Form(step, reverse, starts[0].shape[-1] if starts else 1, len(numbers), varies)
    is_scalar = series < FEWEST_SERIES or length < SHORTEST
    each = target.lanes if not is_scalar else _SCALAR_TASK if length < SHORTEST else 1
    kernel, tensors = _kernel(target, form, is_scalar, *map(dtypes_of, groups)), [*outputs, *inputs, *ends, *starts]
    effort = cdiv(len(step.steps), 32) * (8 if is_scalar else 1)
    launch(kernel, cdiv(series, each), _Settings(each), tensors, (), numbers, effort=effort)

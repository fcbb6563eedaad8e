"""The kernel for programs that read all the values of a short window at once.

Lanes are consecutive outputs, and each lane holds its whole window.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from trollfn._ir.monoids import Dtypes
from trollfn._ir.selections import WholeWindows
from trollfn._ir.totals import adding_up
from trollfn._ir.windows import WindowSpec
from trollfn_kernels.layouts import cdiv
from trollfn_kernels.llvm.codegen.builder import Kernel, Row
from trollfn_kernels.llvm.codegen.functions import Array
from trollfn_kernels.llvm.codegen.instructions import written
from trollfn_kernels.llvm.codegen.values import Value, where
from trollfn_kernels.llvm.kernels import red_black
from trollfn_kernels.llvm.runtime import machine
from trollfn_kernels.llvm.runtime.launching import Compiled, compiled, dtypes_of, launch
from trollfn_kernels.llvm.runtime.memory import Group

STRETCH = 4096  # outputs in a task


class _Settings(NamedTuple):
    parts: int
    stretch: int
    turn: int
    before: int
    after: int
    skip: int
    length: int
    outputs: int


def _held(code: Kernel, form: WholeWindows, row: Row, low: Value, size: Value, slides: bool) -> list[Value]:
    """Returns every slot of the windows. They pass through scratch, so that the load is emitted only once."""
    slots = code.array(form.slots, form.real, code.lanes)
    for slot in code.range(0, form.slots):
        position = (low + slot).clamp(0, code.settings.length - 1)
        slots[slot] = where(slot < size, row.load_run(position) if slides else row.load(position), math.nan)
    return [slots[slot] for slot in range(form.slots)]


def _add(code: Kernel, form: WholeWindows, total: Row, gradients: list[Value], low: Value, size: Value) -> None:
    """Adds the slots' gradients to `total`, one value at a time since the lanes' windows overlap."""
    slots, ends = code.array(form.slots, form.real, code.lanes), code.table(1, [low.dtype] * 2)
    for index, gradient in enumerate(gradients):
        slots[index] = gradient
    ends[0] = [low, size]
    shares, numbers = Array(code, slots.address, form.real), Array(code, ends.address, low.dtype)
    for lane in code.range(0, code.lanes):
        first = numbers[lane]
        for slot in code.range(0, numbers[code.lanes + lane].at_most(form.slots)):
            total.add(first + slot, shares[slot * code.lanes + lane])


@functools.cache
def _kernel(target: machine.Target, form: WholeWindows, numbers: int, *groups: Dtypes) -> Compiled:
    code = Kernel(target, _Settings, groups, numbers=numbers)
    settings = code.settings
    for series, part in red_black.tasks_of(code):
        (output,), inputs, grads, limits = code.rows(series)
        stop = ((part + 1) * settings.stretch).at_most(settings.outputs)
        for first in code.long_range((part * settings.stretch).at_least(settings.skip), stop, code.lanes):
            positions = (first + code.iota()).at_most(stop - 1)
            given = [each.load_run(positions).to(positions.dtype) for each in limits]
            low, high = (
                each.clamp(0, settings.length)
                for each in given[:2] or (positions - settings.before, positions + settings.after + 1)
            )
            size = (high - low).at_least(0)
            values = [value for row in inputs for value in _held(code, form, row, low, size, not limits)]
            results = written(
                code, form.program, values, [size, *given[3:]], [row.load_run(positions) for row in grads], code.numbers
            )
            if grads:
                _add(code, form, output, results, low, where(first + code.iota() < stop, size, 0))
            else:
                output.store_run(positions, results[0])
    return compiled(code)[0]


def _run(
    form: WholeWindows, output: Tensor, inputs: Group, grads: Group, spec: WindowSpec, numbers: Sequence[float]
) -> None:
    groups, length, count = (
        ([output], inputs, grads, spec.limits),
        inputs[0].shape[-1],
        (grads or [output])[0].shape[-1],
    )
    kernel = _kernel(machine.host(), form, len(numbers), *map(dtypes_of, groups))
    if spec.has_queries:  # Any two queries may overlap, so one task adds up a whole series' gradient.
        stretch = count if grads else STRETCH
    else:
        stretch = red_black.stretch_for(length, WindowSpec(spec.before, spec.after), STRETCH)
    parts, tensors = cdiv(count, stretch), [each for group in groups for each in group]
    for turn, tasks in red_black.turns(output.shape[:-1].numel(), parts):
        settings = _Settings(parts, stretch, turn, spec.before, spec.after, spec.skip, length, count)
        launch(kernel, tasks, settings, tensors, (), numbers, effort=form.slots * count / output.shape[-1])


def write(output: Tensor, form: WholeWindows, inputs: Group, spec: WindowSpec, numbers: Sequence[float]) -> None:
    _run(form, output, inputs, (), spec, numbers)


def write_gradient(
    output: Tensor, form: WholeWindows, grad: Tensor, x: Tensor, spec: WindowSpec, numbers: Sequence[float]
) -> None:
    with adding_up([output], form.real) as (total,):
        _run(form, total, [x], [grad], spec, numbers)

"""The sequential scan kernel, which runs a step program along one series at a time, with the carry in registers."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from trollfn._ir.monoids import Dtypes
from trollfn._ir.program import Program
from trollfn_kernels.layouts import cdiv
from trollfn_kernels.llvm.codegen.builder import Kernel
from trollfn_kernels.llvm.codegen.functions import Variables
from trollfn_kernels.llvm.codegen.instructions import written
from trollfn_kernels.llvm.runtime import machine
from trollfn_kernels.llvm.runtime.launching import Compiled, compiled, dtypes_of, launch
from trollfn_kernels.llvm.runtime.memory import Group

_TASK = 64  # series in a task


class _Settings(NamedTuple):
    pass


@functools.lru_cache(maxsize=1024)
def _kernel(target: machine.Target, step: Program, width: int, numbers: int, *groups: Dtypes) -> Compiled:
    code = Kernel(target, _Settings, groups, numbers=numbers)
    places = [code.constant(each) for each in range(width)]
    for task in code.tasks():
        for series in code.range(task * _TASK, ((task + 1) * _TASK).at_most(code.series)):
            outputs, ends, inputs, starts = code.rows(series)
            carried = Variables(code, [row.load(place) for row in starts for place in places])
            for position in code.range(0, code.length):
                results = written(code, step, carried.values, [row.load(position) for row in inputs], code.numbers)
                carried.values = results[len(outputs) :]
                for row, result in zip(outputs, results, strict=False):
                    row.store(position, result)
            for (row, place), value in zip([(a, b) for a in ends for b in places], carried.values, strict=True):
                row.store(place, value)
    return compiled(code)[0]


def walk(step: Program, outputs: Group, ends: Group, inputs: Group, starts: Group, numbers: Sequence[float]) -> None:
    """Scans `step` along time.

    `starts` and `ends` hold the initial and final carry. In place of a time axis, each of their tensors has a last axis
    with an equal share of the carried values.
    """
    groups, x = (outputs, ends, inputs, starts), inputs[0]
    kernel = _kernel(machine.host(), step, starts[0].shape[-1], len(numbers), *map(dtypes_of, groups))
    launch(
        kernel, cdiv(x.numel() // x.shape[-1], _TASK), (), [*outputs, *ends, *inputs, *starts], (), numbers, effort=8
    )

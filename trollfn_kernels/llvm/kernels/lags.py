"""The lag kernel, which evaluates a program on each series at a step, `periods` earlier and `periods` later.

Lanes are consecutive outputs.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from trollfn._ir.monoids import Dtypes
from trollfn._ir.program import Program
from trollfn_kernels.layouts import cdiv
from trollfn_kernels.llvm.codegen.builder import Kernel
from trollfn_kernels.llvm.codegen.instructions import written
from trollfn_kernels.llvm.runtime import machine
from trollfn_kernels.llvm.runtime.launching import Compiled, compiled, dtypes_of, launch
from trollfn_kernels.llvm.runtime.memory import Group

STRETCH = 16384  # outputs in a task


class _Settings(NamedTuple):
    parts: int
    periods: int


@functools.cache
def _kernel(target: machine.Target, program: Program, numbers: int, *groups: Dtypes) -> Compiled:
    code = Kernel(target, _Settings, groups, numbers=numbers)
    parts, periods = code.settings
    for task in code.tasks():
        ((output,), inputs), start = code.rows(task // parts), task % parts * STRETCH
        stop = (start + STRETCH).at_most(code.length)
        for first in code.range(start, stop, code.lanes):
            now = (first + code.iota()).at_most(stop - 1)
            steps = {"now": now, "earlier": now - periods, "later": now + periods}
            read = [
                {index: inputs[index].load_run(at.clamp(0, code.length - 1)) for index in program.reads(group)}
                for group, at in steps.items()
            ]
            exist = [steps[group].indexes(code.length) for group in ("earlier", "later")]
            output.store_run(now, *written(code, program, *read, exist, code.numbers))
    return compiled(code)[0]


def write(output: Tensor, program: Program, inputs: Group, periods: int, numbers: Sequence[float]) -> None:
    kernel, parts = (
        _kernel(machine.host(), program, len(numbers), (output.dtype,), dtypes_of(inputs)),
        cdiv(output.shape[-1], STRETCH),
    )
    launch(kernel, output.shape[:-1].numel() * parts, _Settings(parts, periods), [output, *inputs], (), numbers)

"""The search kernel, a `searchsorted` whose comparison is a program. It counts the steps that precede each query.

Neighbouring queries mostly have neighbouring answers. So a task widens a bracket around its previous answer until the
bracket contains the next answer, and then bisects it.
"""

import functools
from typing import NamedTuple

from torch import Tensor

from trollfn._ir.monoids import Dtypes
from trollfn._ir.program import Program
from trollfn_kernels.layouts import cdiv
from trollfn_kernels.llvm.codegen.builder import Kernel, Row
from trollfn_kernels.llvm.codegen.functions import Variable
from trollfn_kernels.llvm.codegen.instructions import written
from trollfn_kernels.llvm.codegen.values import Value, where
from trollfn_kernels.llvm.runtime import machine
from trollfn_kernels.llvm.runtime.launching import Compiled, compiled, dtypes_of, launch
from trollfn_kernels.llvm.runtime.memory import Group

_STRETCH = 4096  # queries in a task


class _Settings(NamedTuple):
    parts: int
    steps: int


def _last_before(code: Kernel, program: Program, steps: list[Row], query: list[Value], guess: Value) -> Value:
    last: Value = code.settings.steps - 1

    def precedes(position: Value) -> Value:
        return written(code, program, [each.load(position.clamp(0, last)) for each in steps], query)[0]

    def misses() -> Value:
        low, high = guess - reach.value, guess + reach.value
        return ~precedes(low) & (low >= 0) | precedes(high) & (high <= last)

    reach = Variable(code, code.constant(4))
    with code.as_long_as(misses):
        reach.value *= 4
    found = Variable(code, (guess - reach.value).at_least(-1))
    with code.as_long_as(lambda: reach.value > 0):
        further = (found.value + reach.value).at_most(last)
        found.value = where(precedes(further), further, found.value)
        reach.value >>= 1
    return found.value


@functools.cache
def _kernel(target: machine.Target, program: Program, faulty: Program | None, *groups: Dtypes) -> Compiled:
    code = Kernel(target, _Settings, groups)
    for task in code.tasks():
        (output,), steps, queries, flags = code.rows(task // code.settings.parts)
        start = task % code.settings.parts * _STRETCH
        guess = Variable(code, start.at_most(code.settings.steps))
        for position in code.range(start, (start + _STRETCH).at_most(code.length)):
            query = [each.load(position) for each in queries]
            if faulty is not None:
                before = [each.load((position - 1).at_least(0)) for each in steps]
                with code.when(written(code, faulty, before, query)[0]):
                    flags[0].store(position, code.constant(1))
            guess.value = _last_before(code, program, steps, query, guess.value) + 1
            output.store(position, guess.value)
    return compiled(code)[0]


def search(
    output: Tensor, program: Program, steps: Group, queries: Group, check: tuple[Program, Tensor] | None = None
) -> None:
    """Writes to `output` how many of `steps` precede each query.

    `check` is a program and a flag. With it, each query must start with the values of its own step, and the flag is set
    if the program holds for any query and the step before it.
    """
    groups = [output], steps, queries, [check[1].expand(output.shape)] if check else []
    kernel = _kernel(machine.host(), program, check and check[0], *map(dtypes_of, groups))
    parts, tensors = cdiv(output.shape[-1], _STRETCH), [each for group in groups for each in group]
    launch(kernel, output.numel() // output.shape[-1] * parts, _Settings(parts, steps[0].shape[-1]), tensors, effort=4)

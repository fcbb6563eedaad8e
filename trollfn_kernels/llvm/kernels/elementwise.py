"""The elementwise kernel. Lanes are consecutive elements of a row.

Its inner loop takes whole vectors from consecutive addresses. Any other operand, and the end of a row, is copied
through scratch memory, so that one kernel serves every shape and every layout.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import torch

from trollfn._ir.monoids import Dtypes
from trollfn._ir.program import Program
from trollfn_kernels.layouts import as_rows, cdiv
from trollfn_kernels.llvm.codegen import formats
from trollfn_kernels.llvm.codegen.builder import Kernel, Row
from trollfn_kernels.llvm.codegen.functions import Function, Variable
from trollfn_kernels.llvm.codegen.instructions import written
from trollfn_kernels.llvm.codegen.values import Value, where
from trollfn_kernels.llvm.runtime import machine
from trollfn_kernels.llvm.runtime.launching import Compiled, compiled, dtypes_of, launch
from trollfn_kernels.llvm.runtime.memory import Group

CHUNK = 1024  # elements that scratch holds of each operand
TASK = 16 * CHUNK


class _Settings(NamedTuple):
    parts: int


@functools.cache
def _copier(target: machine.Target, dtype: torch.dtype) -> str:
    """Returns the symbol of a function that copies `count` elements between any strides. Kernels share it."""
    code = Function(5, target.lanes)
    destination, destination_stride, source, source_stride, count = code.arguments
    for k in code.range(0, count):
        code.store(destination + k * destination_stride, code.load(source + k * source_stride, dtype))
    return machine.shared(target, code)


class _Chunk:
    """Some consecutive elements of a row, where the inner loop can take them as vectors."""

    def __init__(self, code: Kernel, row: Row, start: Value, count: Value, is_input: bool) -> None:
        self._code, self._row, self._count, size = code, row, count, row.dtype.itemsize
        self._in_tensor, self._scratch = row.address + start * row.stride, code.reserve(CHUNK * size)
        self._is_staged = row.stride.ne(size) | (count < code.lanes)
        self._address = where(self._is_staged, self._scratch, self._in_tensor)
        is_constant = row.stride.eq(0) & is_input  # One vector of it then serves the whole chunk.
        self._step = where(is_constant, 0, code.constant(size))
        if is_input:
            self._copy(self._scratch, size, self._in_tensor, row.stride, where(is_constant, code.lanes, count))

    def _copy(self, *arguments: Value | int) -> None:
        with self._code.when(self._is_staged):
            self._code.call_shared(_copier(self._code.target, formats.raw(self._row.dtype)), *arguments)

    def load(self, k: Value) -> Value:
        stored = self._code.load(self._address + k * self._step, formats.raw(self._row.dtype), self._code.lanes)
        return formats.decoded(stored, self._row.dtype)

    def store(self, k: Value, value: Value) -> None:
        self._code.store(
            self._address + k * self._step, formats.encoded(value.spread(self._code.lanes), self._row.dtype)
        )

    def flush(self) -> None:
        self._copy(self._in_tensor, self._row.stride, self._scratch, self._row.dtype.itemsize, self._count)


@functools.lru_cache(maxsize=1024)
def _kernel(target: machine.Target, program: Program, numbers: int, *groups: Dtypes) -> Compiled:
    code = Kernel(target, _Settings, groups, numbers=numbers)
    for task in code.tasks():
        outputs, inputs = code.rows(task // code.settings.parts)
        start = Variable(code, task % code.settings.parts * TASK)
        stop = (start.value + TASK).at_most(code.length)
        with code.as_long_as(lambda start=start, stop=stop: start.value < stop):  # type: ignore[misc]
            left = (stop - start.value).at_most(CHUNK)
            count = where(left < code.lanes, left, left & -code.lanes)
            sources = [_Chunk(code, row, start.value, count, True) for row in inputs]
            targets = [_Chunk(code, row, start.value, count, False) for row in outputs]
            for k in code.range(0, count, code.lanes):
                results = written(code, program, [each.load(k) for each in sources], code.numbers)
                for each, result in zip(targets, results, strict=True):
                    each.store(k, result)
            for each in targets:
                each.flush()
            start.value += count
    return compiled(code)[0]


def write(outputs: Group, program: Program, inputs: Group, numbers: Sequence[float]) -> None:
    kernel = _kernel(machine.host(), program, len(numbers), dtypes_of(outputs), dtypes_of(inputs))
    tensors = [*outputs, *inputs]
    shape, strides = as_rows([(each.shape, each.stride()) for each in tensors])
    parts = cdiv(shape[-1], TASK)
    tasks, effort = outputs[0].numel() // shape[-1] * parts, len(tensors) / 8 + len(program.steps) / 64
    launch(kernel, tasks, _Settings(parts), tensors, (), numbers, effort=effort, viewed_as=(shape, strides))

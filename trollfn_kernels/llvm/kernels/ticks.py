"""The tick kernel, which runs a program of `_ir/ticks.py`. Each lane of a vector has a series to itself.

It runs on the caller's thread alone. A helper thread that lost its core would hold a tick up for milliseconds.
"""

import array
import ctypes
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from trollfn._ir.program import Step
from trollfn._ir.ticks import Cell, Copy, Loop, TickProgram
from trollfn_kernels.llvm.codegen.functions import Array, Function, Variables
from trollfn_kernels.llvm.codegen.instructions import written
from trollfn_kernels.llvm.codegen.values import Like, Value
from trollfn_kernels.llvm.runtime import machine
from trollfn_kernels.llvm.runtime.memory import Group

_SIGNATURE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)


class _Series:
    """Writes the steps that touch memory, for `lanes` series from `first` on. With 0 lanes it writes scalar code."""

    def __init__(self, code: Function, tick: TickProgram, first: Value, lanes: int) -> None:
        self._code, self._operands, self._first, self._lanes = code, tick.operands, first, lanes
        self._addresses, self._count = Array(code, code.arguments[0], torch.int64), code.arguments[1]

    def _address(self, cell: Cell, later: Like) -> Value:
        (dtype, is_shared), slot = self._operands[cell.operand], self._code.constant(cell.slot) + later
        return (
            self._addresses[cell.operand] + (slot if is_shared else slot * self._count + self._first) * dtype.itemsize
        )

    def _load(self, cell: Cell, later: Like = 0) -> Value:
        dtype, is_shared = self._operands[cell.operand]
        return self._code.load(self._address(cell, later), dtype, 0 if is_shared else self._lanes)

    def _store(self, cell: Cell, value: Value, later: Like = 0) -> None:
        is_shared = self._operands[cell.operand].is_shared
        value = value.spread(self._lanes) if not is_shared else value.lane(0) if value.lanes else value
        self._code.store(self._address(cell, later), value)

    def _loop(self, loop: Loop, operands: tuple[Value, ...]) -> list[Value]:
        code, count = self._code, len(loop.body.results)
        carried = Variables(code, [each.spread(self._lanes) for each in operands[:count]])
        for age in code.range(loop.ages.start, loop.ages.stop):
            values = [self._load(cell, age * -stride) for cell, stride in loop.sources]
            carried.values = written(code, loop.body, values, [age], carried.values, operands[count:])
        return carried.values

    def _copy(self, copy: Copy) -> None:
        for slot in self._code.range(0, copy.slots):
            self._store(copy.target, self._load(copy.source, slot), slot)

    def write(self, step: Step, *operands: Any) -> Any:
        match step.operation:
            case "load":
                return self._load(step.detail)
            case "store":
                return self._store(step.detail, operands[0])
            case "copy slots":
                return self._copy(step.detail)
            case "loop":
                return self._loop(step.detail, operands)
        return operands[0][step.detail]


def function_of(target: machine.Target, tick: TickProgram, is_scalar: bool) -> Function:
    """If the series do not fill the last vector, it overlaps the one before."""
    code, lanes = Function(2, target.lanes), 0 if is_scalar else target.lanes
    count, step = code.arguments[1], max(lanes, 1)
    for first in code.range(0, count, step):
        written(code, tick.program, other=_Series(code, tick, first.at_most(count - step), lanes).write)
    return code


@functools.lru_cache(maxsize=256)
def _compiled(target: machine.Target, tick: TickProgram, is_scalar: bool) -> machine.Code:
    return machine.compiled(target, [function_of(target, tick, is_scalar)])


def may_overwrite(series: int) -> bool:
    """Returns whether a program's next state may be its old one. Several series may share slots, or a vector."""
    return series == 1


def launcher(tick: TickProgram, series: int) -> Callable[[Group], None]:
    """Returns a function that runs the program on its operands."""
    code = _compiled(machine.host(), tick, series < machine.host().lanes)
    call = _SIGNATURE(code.addresses[0])

    def launch(operands: Group, held: machine.Code = code) -> None:
        addresses = array.array("q", map(Tensor.data_ptr, operands))
        call(addresses.buffer_info()[0], series)

    return launch


def copy(targets: Group, sources: Group) -> None:
    """Copies dense tensors. Torch would share the work with its helper threads."""
    for target, source in zip(targets, sources, strict=True):
        ctypes.memmove(target.data_ptr(), source.data_ptr(), source.nbytes)

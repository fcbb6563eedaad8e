"""The tick kernel, which runs a program of `_ir/ticks.py`. Each thread has a series to itself.

The whole kernel is printed from the program, with a parameter for each operand.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from trollfn._ir.program import Program, Step
from trollfn._ir.simplify import simplified
from trollfn._ir.ticks import Cell, Copy, Loop, TickProgram
from trollfn_kernels.layouts import cdiv
from trollfn_kernels.triton.codegen import printing, registers
from trollfn_kernels.triton.runtime.launching import COMPILE_OPTIONS, Group, logged
from trollfn_kernels.triton.runtime.tuning import WARP

_BLOCK = 32
# Products and sums round apart, as they do in torch's own kernels.
OPTIONS = {**COMPILE_OPTIONS, "num_warps": 1, "enable_fp_fusion": False}
_HEAD = f"""
    count = series.to(tl.int64)
    own = tl.program_id(0).to(tl.int64) * {WARP} + tl.arange(0, {WARP})
    exists, place, nowhere = own < count, tl.minimum(own, count - 1), own * 0
    zero = (count < 0).to(tl.int32)
"""  # A loop starts from `zero`, which the compiler does not know, so that it is not unrolled.


class _Source:
    def __init__(self, tick: TickProgram) -> None:
        self._operands, self._indent = tick.operands, "    "
        self.lines: list[str] = []

    def _line(self, text: str) -> None:
        self.lines.append(f"{self._indent}{text}\n")

    def _named(self, text: str) -> str:
        self._line(f"v{len(self.lines)} = {text}")
        return f"v{len(self.lines) - 1}"

    def _pointers(self, cell: Cell, later: str = "") -> str:
        slot = f"({cell.slot}{later})"
        return f"p{cell.operand} + " + (
            f"(nowhere + {slot})" if self._operands[cell.operand].is_shared else f"(count * {slot} + place)"
        )

    @contextlib.contextmanager
    def _counting(self, start: int, stop: int, step: int = 1) -> Iterator[str]:
        counter = self._named(f"zero + {start}")
        self._line(f"while {counter} < {stop}:")
        self._indent += "    "
        yield counter
        self._line(f"{counter} += {step}")
        self._indent = self._indent[4:]

    def _loop(self, loop: Loop, operands: list[str]) -> list[str]:
        count = len(loop.body.results)
        carried = [self._named(each) for each in operands[:count]]
        with self._counting(loop.ages.start, loop.ages.stop) as age:
            pointers = [self._pointers(cell, f" - {age} * {stride}") for cell, stride in loop.sources]
            values = [self._named(f"load({each}, None, 0)") for each in pointers]
            groups = values, [self._named(f"nowhere + {age}")], carried, operands[count:]
            results = self.walk(simplified(loop.body, differentiable=False), *groups)
            self._line(f"{', '.join(carried)} = {', '.join(results)}")
        return carried

    def _copy(self, copy: Copy) -> None:
        """Copies a block of slots at a time, since a thread would wait for memory at each single one."""
        with self._counting(0, copy.slots, _BLOCK) as first:
            slots = self._named(f"{first} + tl.arange(0, {_BLOCK})[:, None]")
            target, source = (self._pointers(each, f" + {slots}") for each in (copy.target, copy.source))
            values = self._named(f"load({source}, {slots} < {copy.slots}, 0)")
            self._line(f"store({target}, {values}, exists & ({slots} < {copy.slots}))")

    def walk(self, program: Program, *groups: list[str]) -> list[str]:
        given = dict(zip(program.groups, groups, strict=True))

        def visit(step: Step, operands: list[Any]) -> Any:
            match step.operation:
                case "argument":
                    cast = step._replace(operation="cast")
                    return self._named(printing.expression(cast, [given[step.detail[0]][step.detail[1]]], "", True))
                case "load":
                    return self._named(f"load({self._pointers(step.detail)}, None, 0)")
                case "store":
                    return self._line(f"store({self._pointers(step.detail)}, {operands[0]}, exists)")
                case "copy slots":
                    return self._copy(step.detail)
                case "loop":
                    return self._loop(step.detail, operands)
                case "carried":
                    return operands[0][step.detail]
            return self._named(printing.expression(step, operands, f"[{WARP}]", True))

        return program.walk(visit)


@functools.lru_cache(maxsize=256)
def kernel_of(tick: TickProgram) -> Any:
    source, names = _Source(tick), [*[f"p{at}" for at in range(len(tick.operands))], "series"]
    source.walk(tick.program)
    text = f"({', '.join(names)}):{_HEAD}{''.join(source.lines)}"
    helpers = {"load": registers.load, "store": registers.store}
    return printing.jitted("tick_kernel", text, helpers, do_not_specialize=names)


def may_overwrite(series: int) -> bool:
    """Returns whether a program's next state may be its old one. The threads of a block copy in no order."""
    return False


def launcher(tick: TickProgram, series: int) -> Callable[[Group], None]:
    """Returns a function that runs the program on its operands, which must be on the current device."""
    kernel, grid, compiled = kernel_of(tick), (cdiv(series, WARP), 1, 1), None

    def launch(operands: Group) -> None:
        nonlocal compiled
        if compiled:
            compiled(*map(Tensor.data_ptr, operands), series)
        elif first := logged(kernel[grid])(*operands, series, **OPTIONS):
            compiled = first[grid]

    return launch


@torch.inference_mode()  # The targets may have been made in that mode.
def copy(targets: Group, sources: Group) -> None:
    for target, source in zip(targets, sources, strict=True):
        target.copy_(source)

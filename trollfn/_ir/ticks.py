"""Defines the program of a stream's tick, which reads and writes memory, and may loop over a window.

Its operands are dense tensors of [slots, series]. A *shared* operand has one value in each slot, for all series. Every
series runs the whole program alone. Besides the elementwise steps, it has these:

load: `detail` is a `Cell`.
store: writes its one operand to the `Cell` in `detail`.
copy slots: `detail` is a `Copy`.
loop: `detail` is a `Loop`. The operands are the first carry, and then the values that stay fixed.
carried: one value of the last carry of its operand, which is a loop. `detail` is its index.

The program's results are its stores and copies, which run in their order.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from trollfn._cached import cached_property
from trollfn._ir.program import Program
from trollfn._ir.simplify import simplified
from trollfn._ir.tracer import Tape


class Cell(NamedTuple):
    operand: int
    slot: int


class Copy(NamedTuple):
    target: Cell
    source: Cell
    slots: int


class Loop(NamedTuple):
    """Runs `body` for each of `ages`. It takes the groups "values", "age", "carried" and "fixed", and gives the carry.

    Each of the `sources` is a cell and a stride. At a given age, its value lies that many strides before the cell.
    """

    body: Program
    sources: tuple[tuple[Cell, int], ...]
    ages: range


class Operand(NamedTuple):
    dtype: torch.dtype
    is_shared: bool


@dataclasses.dataclass(frozen=True, eq=False)
class TickProgram:
    """Equal programs compare equal, so that a function's kernel serves any number of series."""

    program: Program
    operands: tuple[Operand, ...]

    @cached_property
    def _text(self) -> str:
        return repr((self.program, self.operands))  # As text, NaN equals itself.

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TickProgram) and self._text == other._text

    def __hash__(self) -> int:
        return hash(self._text)


class TickTape(Tape):
    """Records a tick's program. An operand is named by any hashable object, and `names` lists those in their order."""

    def __init__(self) -> None:
        super().__init__(torch.float32)
        self._operands: dict[Any, Operand] = {}
        self._numbers: dict[Any, int] = {}
        self._effects: list[Any] = []

    @property
    def names(self) -> list[Any]:
        return list(self._operands)

    def cell(self, name: Any, operand: Operand, slot: int) -> Cell:
        self._operands[name] = operand
        return Cell(self._numbers.setdefault(name, len(self._numbers)), slot)

    def dtype_at(self, cell: Cell) -> torch.dtype:
        return self._operands[self.names[cell.operand]].dtype

    def load(self, cell: Cell) -> Any:
        return self.record("load", self.dtype_at(cell), detail=cell)

    def store(self, cell: Cell, value: Any) -> None:
        dtype = self.dtype_at(cell)
        self._effects.append(self.record("store", dtype, [self.symbol(value, dtype)], cell))

    def copy(self, copy: Copy) -> None:
        self._effects.append(self.record("copy slots", self.dtype_at(copy.target), detail=copy))

    def loop(self, loop: Loop, carried: Sequence[Any], fixed: Sequence[Any]) -> list[Any]:
        whole = self.record("loop", torch.bool, [*carried, *fixed], loop)
        return [self.record("carried", each.dtype, [whole], at) for at, each in enumerate(carried)]

    def finished(self) -> TickProgram:
        program = simplified(self.program((), self._effects), differentiable=False)
        return TickProgram(program, tuple(self._operands.values()))


def inlined(tape: Tape, program: Program, *groups: Sequence[Any]) -> list[Any]:
    """Records `program` on `tape`. Its arguments may be symbols or numbers."""
    given = dict(zip(program.groups, groups, strict=True))
    return tape.replay(program, lambda step: given[step.detail[0]][step.detail[1]])

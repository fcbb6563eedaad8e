"""Interprets a program by running each step as one operation on whole tensors."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from trollfn._eager.basics import as_number, widest
from trollfn._ir.autodiff import guarded
from trollfn._ir.intrinsics import MEANINGS
from trollfn._ir.portable import reinterpreted, where
from trollfn._ir.program import TORCH_OPERATIONS, Program, Step
from trollfn._ir.simplify import simplified


def _unless_minus_one(divisor: Tensor) -> Tensor:
    """Replaces -1 by 1. In older versions of torch, dividing the least integer by -1 kills the process."""
    return divisor.where(divisor != -1, 1)


def _floor_divide(a: Tensor, b: Tensor) -> Tensor:
    if not a.is_floating_point():
        a, b = a.where(b != -1, -a), _unless_minus_one(b)
    return torch.floor_divide(a, b)


def _remainder(a: Tensor, b: Tensor) -> Tensor:
    """Computes `torch.remainder` safely for large quotients.

    For floats, torch's version gives NaN on a CPU if the quotient overflows, and in ONNX it rounds the quotient.
    Removing large multiples of `b` first is exact, and keeps every quotient in range.
    """
    if not a.is_floating_point():
        return torch.remainder(a, _unless_minus_one(b))
    scale = 2.0 ** (100 if a.dtype == torch.float32 else 900)
    rest = a.fmod(b * scale * scale).fmod(b * scale).fmod(b)
    return torch.where((rest != 0) & ((rest < 0) != (b < 0)), rest + b, rest)


_TABLE: dict[str, Callable[..., Tensor]] = {
    **{name: getattr(torch, name) for name in TORCH_OPERATIONS},
    **MEANINGS,
    "where": where,
    "floor_divide": _floor_divide,
    "remainder": _remainder,
    "detach": Tensor.detach,
    "rsqrt": lambda x: x.sqrt().reciprocal(),  # Autograd cubes the result of `rsqrt`, which can overflow.
}


@functools.lru_cache(maxsize=4096)
def _prepared(program: Program, differentiable: bool) -> tuple[Program, list[list[int]]]:
    """Returns the program to run and, for each step, the values that can be freed after it."""
    # In float64 a link has no use for its `rest`.
    steps = [step._replace(operands=step.operands[::2]) if step.operation == "link" else step for step in program.steps]
    program = dataclasses.replace(program, steps=tuple(steps))
    program = guarded(program) if differentiable else simplified(program, differentiable=False)
    last_users = {operand: index for index, step in enumerate(program.steps) for operand in step.operands}
    spent: list[list[int]] = [[] for _ in program.steps]
    for operand in last_users.keys() - set(program.results):
        spent[last_users[operand]].append(operand)
    return program, spent


def _cast(x: Tensor, dtype: torch.dtype) -> Tensor:
    return x if x.dtype == dtype else as_number(x, dtype) if x.dtype == torch.bool else x.to(dtype)


class Interpreter:
    """Runs the programs of one call and holds its run-time scalars. Results broadcast against the arguments.

    If it is `differentiable`, autograd gets every derivative right, at a few times the cost.
    """

    def __init__(self, device: torch.device, numbers: Sequence[float], differentiable: bool) -> None:
        self.device, self.numbers, self.differentiable = device, numbers, differentiable
        self._scalars: dict[tuple[Any, ...], Tensor] = {}

    def number(self, index: int, dtype: torch.dtype) -> Tensor:
        if ("number", index, dtype) not in self._scalars:
            wide = torch.full((), self.numbers[index], dtype=widest(self.device), device=self.device)
            self._scalars["number", index, dtype] = wide.to(dtype)
        return self._scalars["number", index, dtype]

    def constant(self, value: float, dtype: torch.dtype) -> Tensor:
        if (value, dtype) not in self._scalars:
            self._scalars[value, dtype] = torch.full((), value, dtype=dtype, device=self.device)
        return self._scalars[value, dtype]

    def recurrence(self, step: Step, *operands: Tensor) -> Tensor:
        raise NotImplementedError(step.operation)

    def __call__(self, program: Program, *groups: Sequence[Tensor]) -> list[Tensor]:
        """Runs `program`. `groups` holds all its argument groups except the run-time scalars."""
        program, spent = _prepared(program, self.differentiable)
        given = dict(zip(program.groups, groups, strict=False))
        values: list[Any] = []
        for step, unused in zip(program.steps, spent, strict=True):
            operands = [values[index] for index in step.operands]
            function = _TABLE.get(step.operation)
            values.append(function(*operands) if function else self._special(step, operands, given))
            for index in unused:
                values[index] = None
        return [values[index] for index in program.results]

    def _special(self, step: Step, operands: list[Tensor], given: dict[str, Sequence[Tensor]]) -> Tensor:
        match step.operation:
            case "argument":
                group, index = step.detail
                return self.number(index, step.dtype) if group == "numbers" else _cast(given[group][index], step.dtype)
            case "constant" | "zero":
                return self.constant(step.detail or 0, step.dtype)
            case "cast":
                return _cast(operands[0], step.dtype)
            case "reinterpret":
                return reinterpreted(operands[0], step.dtype)
        return self.recurrence(step, *operands)

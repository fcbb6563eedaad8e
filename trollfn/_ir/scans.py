"""The step of a sequential scan, and the steps that are derived from it.

A step is a program with the argument groups "inputs", "carried" and "numbers". It takes one position of each input and
the carry, and gives that position's outputs and then the next carry.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from trollfn._ir.autodiff import vjp
from trollfn._ir.program import Program
from trollfn._ir.serialize import StoredStep
from trollfn._ir.simplify import simplified
from trollfn._ir.tracer import Tape, tracing

GROUPS = ("inputs", "carried", "numbers")


@functools.lru_cache(maxsize=1024)
def without_unread_inputs(step: Program) -> tuple[Program, tuple[int, ...]]:
    """Returns the step with only the inputs that it reads, and their old indices. It keeps at least one."""
    read = sorted(step.reads("inputs")) or [0]
    steps = [
        each._replace(detail=("inputs", read.index(each.detail[1])))
        if each.operation == "argument" and each.detail[0] == "inputs"
        else each
        for each in step.steps
    ]
    return dataclasses.replace(step, steps=tuple(steps)), tuple(read)


def _called(tape: Tape, step: Program, inputs: Sequence[Any], carried: Sequence[Any]) -> list[Any]:
    def argument(each: Any) -> Any:
        group, index = each.detail
        if group == "numbers":
            return tape.record("argument", each.dtype, detail=each.detail)
        return (inputs if group == "inputs" else carried)[index]

    return tape.replay(step, argument)


class ScanGradient(NamedTuple):
    """The three steps that a scan's gradient takes.

    advance: the scan with no outputs.
    record: the scan whose outputs are the fields `recorded` of the carry, as each position finds it.
    backward: runs the other way. Its inputs are the scan's, then the carry's fields, and then the outputs' cotangents.
        Its outputs are the gradients by the inputs that vary in time. It carries the cotangent of each float field,
        and then the gradient so far by each input that does not vary.
    """

    advance: Program
    record: Program
    recorded: tuple[int, ...]
    backward: Program


def _backward(
    step: StoredStep, given: Sequence[int], varying: Sequence[int], constant: Sequence[int], total: torch.dtype
) -> Program:
    tape, count = Tape(total), len(step.inputs)
    floats = [at for at, dtype in enumerate(step.carried) if dtype.is_floating_point]
    inputs = tape.arguments("inputs", [*step.inputs, *step.carried, *[step.program.dtypes[at] for at in given]])
    carried = tape.arguments("carried", [*[step.carried[at] for at in floats], *[total] * len(constant)])
    values, before, cotangents = (
        inputs[:count],
        inputs[count:][: len(step.carried)],
        inputs[count + len(step.carried) :],
    )

    def formula(learned: dict[int, Any], before: Sequence[Any]) -> list[Any]:
        results = _called(tape, step.program, [learned.get(at, each) for at, each in enumerate(values)], before)
        return [*[results[at] for at in given], *[results[at - len(before)] for at in floats]]

    learned = {at: values[at] for at in (*varying, *constant)}
    by_results = [*cotangents, *carried[: len(floats)]]
    by_inputs, by_before = vjp(formula, [learned, before], by_results, guard="unused")[1]
    totals = [so_far + by_inputs[at] for so_far, at in zip(carried[len(floats) :], constant, strict=True)]
    results = [*[by_inputs[at] for at in varying], *[by_before[at] for at in floats], *totals]
    return simplified(tape.program(GROUPS, results), differentiable=False)


@functools.lru_cache(maxsize=1024)
def gradient_of(
    step: StoredStep, given: tuple[int, ...], varying: tuple[int, ...], constant: tuple[int, ...], total: torch.dtype
) -> ScanGradient:
    """Derives the gradient by the inputs `varying` and `constant`, from the cotangents of the outputs `given`.

    The gradient by a constant input is a sum over all positions, which is kept in the dtype `total`.
    """
    with tracing():
        backward = _backward(step, given, varying, constant, total)
    read = backward.reads("inputs")
    recorded = tuple(at for at in range(len(step.carried)) if len(step.inputs) + at in read)
    tape = Tape(total)
    inputs, before = tape.arguments("inputs", step.inputs), tape.arguments("carried", step.carried)
    after = _called(tape, step.program, inputs, before)[len(step.program.results) - len(before) :]
    advance, record = (
        simplified(tape.program(GROUPS, [*outputs, *after])) for outputs in ([], [before[at] for at in recorded])
    )
    return ScanGradient(advance, record, recorded, backward)

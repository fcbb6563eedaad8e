"""Derives the gradient of a linear recurrence.

One pass saves every link, and a second runs their transposes in reverse. A kernel may instead save the links only at
checkpoints, and recompute the time steps between them.
"""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from trollfn._ir.autodiff import vjp
from trollfn._ir.program import Program, Step
from trollfn._ir.recurrences import LINKS, LinearRecurrence, RecurrenceGradient, after_step, levels
from trollfn._ir.simplify import simplified
from trollfn._ir.tracer import Tape


def _rewritten(program: Program, tape: Tape, notes: dict[str, Any]) -> list[Any]:
    """Replays `program` on `tape` and returns its results.

    A link becomes elementwise if `notes` holds its value before each time step.
    """
    befores: dict[int, Any] = {}

    def visit(step: Step, operands: list[Any]) -> Any:
        if step.operation == "before" and operands[0].index in befores:
            return befores[operands[0].index]
        if step.operation not in LINKS or step.detail not in notes:
            return tape.record(step.operation, step.dtype, operands, step.detail)
        before = notes[step.detail]
        after = after_step(step, before, operands)
        befores[after.index] = before
        return after

    return program.walk(visit)


def _links_of(program: Program) -> dict[int, Step]:
    return {index: step for index, step in enumerate(program.steps) if step.operation in LINKS}


def _links_before(program: Program, *first: Step) -> Program:
    """Returns a program whose results are the `first` steps and then each link's value before the time step."""
    more = [*first, *(Step("before", step.dtype, (index,)) for index, step in _links_of(program).items())]
    results = tuple(range(len(program.steps), len(program.steps) + len(more)))
    return simplified(Program(program.groups, (*program.steps, *more), results))


@functools.cache
def resumable(chain: LinearRecurrence, real: torch.dtype) -> tuple[LinearRecurrence, Program]:
    """Returns a recurrence that outputs each link's value before each time step, and a program that resumes from those.

    The program is elementwise and takes those values as an extra group, "links". It returns the results of `chain`,
    followed by the links' values after the time step.
    """
    program, links, tape = chain.program, _links_of(chain.program), Tape(real)
    befores = dict(zip(levels(program), tape.arguments("links", [each.dtype for each in links.values()]), strict=True))
    results = _rewritten(Program(program.groups, program.steps, (*program.results, *links)), tape, befores)
    marking = LinearRecurrence(_links_before(program), padding=chain.padding, in_parts=chain.in_parts)
    return marking, simplified(tape.program((*program.groups, "links"), results))


def derived(
    chain: LinearRecurrence, inputs: Sequence[torch.dtype], count: int, wanted: Sequence[int], real: torch.dtype
) -> RecurrenceGradient:
    """Derives the gradient of `chain` with respect to the `wanted` inputs. Both recurrences take all of `inputs` first.

    The first `count` results of `chain` are its outputs. Any others are range-checked against `WATCHED`, and are also
    returned after the gradients.
    """
    program, tape = chain.program, Tape(real)
    notes = _links_before(program, Step("constant", torch.int32, detail=1))  # The 1 tells a step from the padding.
    dtypes = [*inputs, *notes.dtypes, *program.dtypes[:count]]
    given, edge = tape.arguments("inputs", dtypes), len(inputs) + len(notes.results)

    watched: list[Any] = []

    def outputs(*moving: Any) -> list[Any]:
        values = dict(enumerate(given)) | dict(zip(wanted, moving, strict=True))

        def argument(step: Step) -> Any:
            group, index = step.detail
            return values[index] if group == "inputs" else tape.record("argument", step.dtype, detail=step.detail)

        results = tape.replay(program, argument)
        watched.extend(results[count:])
        return results[:count]

    cotangents = [each.where(given[len(inputs)] != 0, 0) for each in given[edge:]]
    gradients = vjp(outputs, [given[index] for index in wanted], cotangents)[1]
    both_ways, backward = tape.program(program.groups, [*gradients, *watched]), Tape(real)
    noted = dict(zip(levels(program), backward.arguments("inputs", dtypes)[len(inputs) + 1 : edge], strict=True))
    second = simplified(backward.program(program.groups, _rewritten(both_ways, backward, noted)))
    return RecurrenceGradient(
        LinearRecurrence(notes), LinearRecurrence(second, reverse=True, padding=0.0), cotangent_is_early=False
    )

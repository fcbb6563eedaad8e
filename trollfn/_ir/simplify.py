"""Simplifies programs. The results do not change, except possibly in the sign of a zero."""

from collections.abc import Sequence

import torch

from trollfn._ir.program import Program, Step, as_constant, needed

_SYMMETRIC = ("add", "mul", "bitwise_and", "bitwise_or")
_NEUTRAL = {"add": 0, "sub": 0, "mul": 1, "bitwise_or": False}  # as the second operand
_KEEPS_ZERO = ("neg", "abs", "mul", "div", "divide_by", "divide_finite_by", "cast", "detach")  # as the first


def _constant(step: Step) -> float | None:
    return 0 if step.operation == "zero" else step.detail if step.operation == "constant" else None


def _shorter(step: Step, steps: Sequence[Step], differentiable: bool) -> Step | int:
    """Returns a simpler step with the same value, or the index of an earlier step that has that value."""
    name, operands = step.operation, step.operands
    if not operands:
        return step
    if name in _SYMMETRIC and _constant(steps[operands[0]]) is not None and steps[operands[1]].operation != "zero":
        operands = operands[::-1]
    first, last = steps[operands[0]], steps[operands[-1]]
    if (first.operation == "zero" and name in _KEEPS_ZERO) or (name == "mul" and last.operation == "zero"):
        return Step("zero", step.dtype)
    if name in _NEUTRAL and _constant(last) == _NEUTRAL[name]:
        return operands[0]
    if name in ("add", "sub") and first.operation == "zero":
        return operands[1] if name == "add" else Step("neg", step.dtype, operands[1:])
    if step.dtype == torch.bool and _constant(last) is not None:
        if name == "bitwise_not":
            return Step("constant", torch.bool, detail=not last.detail)
        if name in ("bitwise_and", "bitwise_or"):
            return operands[0] if last.detail == (name == "bitwise_and") else operands[1]
    if name == "where" and (_constant(first) is not None or operands[1] == operands[2]):
        return operands[1] if first.detail else operands[2]
    if name == "cast" and first.operation == "constant" and not first.dtype.is_floating_point:
        return Step("constant", step.dtype, detail=as_constant(first.detail, step.dtype))
    if name == "copy" or (name in ("detach", "tidied") and not differentiable):
        return operands[-1]
    return step._replace(operands=operands)


def simplified(program: Program, differentiable: bool = True) -> Program:
    """Applies constant folding, common subexpression elimination and dead code elimination.

    If `differentiable` is false, it also removes the steps that affect only derivatives.
    """
    steps: list[Step] = []
    known: dict[str, int] = {}

    def visit(step: Step, operands: list[int]) -> int:
        shorter = _shorter(step._replace(operands=tuple(operands)), steps, differentiable)
        if isinstance(shorter, int):
            return shorter
        index = known.setdefault(repr(shorter), len(steps))  # As text, NaN equals itself.
        if index == len(steps):
            steps.append(shorter)
        return index

    results = program.walk(visit)
    places = {old: new for new, old in enumerate(needed(steps, results))}
    kept = [steps[old]._replace(operands=tuple(places[each] for each in steps[old].operands)) for old in places]
    return Program(program.groups, tuple(kept), tuple(places[each] for each in results))

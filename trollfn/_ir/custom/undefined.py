"""Handles undefined integers: a quotient or a remainder by 0, and a cast of a float that does not fit.

A kernel cannot raise an error, and an integer has no NaN. So a user's programs are rewritten to carry a flag beside
each such integer, which spreads as NaN does: to whatever is computed from it, but not through a `where` that chooses
the other side. A float that is computed from a flagged value is NaN.

A state has no room for flags, because streams save its fields. A field that may be flagged is an int64 instead, in
which one reserved number means "undefined".
"""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from trollfn._ir.program import Program, Step
from trollfn._ir.serialize import StoredStatistic, StoredStep
from trollfn._ir.tracer import Tape

DIVISIONS = ("floor_divide", "remainder")
RESERVED = -0x7FF8_5EED_0BAD_0D1F  # It is far from the extremes, which formulas do use.
_STATES = ("old", "new", "state", "carried")


class _Flagged(NamedTuple):
    value: Any
    is_undefined: Any = None  # None stands for False, and costs no step.


def _either(*flags: Any) -> Any:
    present = [each for each in flags if each is not None]
    return functools.reduce(operator.or_, present) if present else None


def _may_fail(step: Step, steps: Sequence[Step]) -> bool:
    if step.dtype.is_floating_point or step.operation not in (*DIVISIONS, "cast"):
        return False
    source = steps[step.operands[0]]
    # An integer constant travels as run-time numbers, which are cast to integers and always fit.
    is_digit = source.operation == "argument" and source.detail[0] == "numbers"
    return step.operation in DIVISIONS or (source.dtype.is_floating_point and not is_digit)


def _fault(tape: Tape, step: Step, values: list[Any]) -> tuple[Any, list[Any]]:
    """Returns a mask of where the step fails, and replacement operands that are safe everywhere."""
    if step.operation in DIVISIONS:
        is_zero = values[1] == 0
        return is_zero, [values[0], tape.where(is_zero, 1, values[1])]
    limit = -float(torch.iinfo(step.dtype).min)
    fits = (values[0] + limit > -1) & (values[0] < limit)  # A cast rounds toward 0, so -limit - 0.5 fits too.
    return ~fits, [tape.where(fits, values[0], 0)]


def _rewritten(program: Program, fields: frozenset[int]) -> tuple[Tape, list[_Flagged]]:
    """Replays `program` with a flag beside each value. `fields` lists the state's fields that may be undefined."""
    tape = Tape(torch.float64)

    def visit(step: Step, operands: list[_Flagged]) -> _Flagged:
        if step.operation == "argument" and step.detail[0] in _STATES and step.detail[1] in fields:
            stored = tape.record("argument", torch.int64, detail=step.detail)
            return _Flagged(stored.to(step.dtype), stored == RESERVED)
        fault, values, flags = None, [each.value for each in operands], [each.is_undefined for each in operands]
        if _may_fail(step, program.steps):
            fault, values = _fault(tape, step, values)
        value = tape.record(step.operation, step.dtype, values, step.detail)
        if step.operation == "where" and _either(*flags[1:]) is not None:
            flags = [flags[0], tape.where(values[0], *[False if each is None else each for each in flags[1:]])]
        flag = _either(fault, *flags)
        if flag is not None and step.dtype.is_floating_point:
            return _Flagged(tape.where(flag, math.nan, value))
        return _Flagged(value, flag)

    return tape, program.walk(visit)


def _flagged_results(program: Program, fields: frozenset[int]) -> frozenset[int]:
    return frozenset(at for at, each in enumerate(_rewritten(program, fields)[1]) if each.is_undefined is not None)


def _giving_states(program: Program, fields: frozenset[int]) -> Program:
    tape, results = _rewritten(program, fields)
    values = [each.value.long() if at in fields else each.value for at, each in enumerate(results)]
    pairs = zip(values, [each.is_undefined for each in results], strict=True)
    return tape.program(program.groups, [a if flag is None else tape.where(flag, RESERVED, a) for a, flag in pairs])


def with_undefined_as_nan(formulas: StoredStatistic) -> StoredStatistic:
    """Rewrites a statistic, whose results are floats, so that results that use an undefined integer are NaN."""
    fields = _flagged_results(formulas.lift, frozenset())
    while not (more := _flagged_results(formulas.merge, fields)) <= fields:
        fields |= more
    tape, results = _rewritten(formulas.finish, fields)
    return formulas._replace(
        # Merging two empty states may divide by a count of 0. Without the hint, no kernel does that.
        empty=None if any(_may_fail(step, formulas.merge.steps) for step in formulas.merge.steps) else formulas.empty,
        lift=_giving_states(formulas.lift, fields),
        merge=_giving_states(formulas.merge, fields),
        finish=tape.program(formulas.finish.groups, [each.value for each in results]),
    )


def least_of(dtype: torch.dtype) -> int:
    """What a scan's caller sees in place of an undefined integer or bool."""
    return False if dtype == torch.bool else torch.iinfo(dtype).min


def with_undefined_marked(step: StoredStep) -> Program:
    """Rewrites a scan's step, so that an undefined integer stays so in the carry, and is `least_of` in an output."""
    count, fields = len(step.program.results) - len(step.carried), frozenset[int]()
    while not (more := {at - count for at in _flagged_results(step.program, fields) if at >= count}) <= fields:
        fields |= more
    tape, results = _rewritten(step.program, fields)
    marks = [least_of(each.value.dtype) if each.is_undefined is not None else 0 for each in results[:count]]
    pairs = zip(results, marks + [RESERVED] * len(step.carried), strict=True)
    return tape.program(step.program.groups, [a if flag is None else tape.where(flag, b, a) for (a, flag), b in pairs])

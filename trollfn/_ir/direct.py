"""Traces direct statistics, which sum terms over each window one or more times instead of merging states.

The formula is ordinary code that takes a `Window`. Each method call on the window is one *pass* over its positions, and
each pass is split into programs.
"""

import dataclasses
import enum
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from trollfn._ir.monoids import Dtypes, Values
from trollfn._ir.program import Program, Step
from trollfn._ir.simplify import simplified
from trollfn._ir.tracer import Tape, tracing

_OF_A_POSITION = ("values", "position")
_OF_AN_OUTPUT = ("window", "sides", "totals", "numbers")


class Use(enum.Enum):
    """How the terms of a pass are reduced or accumulated."""

    SUM = enum.auto()
    COUNT = enum.auto()  # a sum, whose first term is 0 or 1 and depends only on the values
    GREATEST = enum.auto()
    TO_VALUES = enum.auto()
    TO_WEIGHTS = enum.auto()


class Window(NamedTuple):
    """The argument of a direct formula. The first three fields vary along the window, and the rest are per output.

    A kernel may also read positions outside the window. They hold padding, for which every term must be 0.
    """

    values: Values
    position: Tensor
    weight: Tensor
    sides: Values  # series with one value per output, which read as 0 past the last output
    low: Tensor
    size: Tensor
    min_periods: Tensor
    fill_value: Tensor
    run: Callable[[Use, Values], Values]

    def totals(self, *terms: Tensor) -> Values:
        return self.run(Use.SUM, terms)

    def count_and_totals(self, flag: Tensor, *terms: Tensor) -> Values:
        return self.run(Use.COUNT, [flag, *terms])

    def greatest(self, term: Tensor) -> Tensor:
        """Returns the maximum of `term` over the window, which is never negative."""
        return self.run(Use.GREATEST, [term])[0]

    def add_to_values(self, term: Tensor) -> None:
        """Adds each term to a total for its position, which sums over all the windows that cover that position."""
        self.run(Use.TO_VALUES, [term])

    def add_to_weights(self, term: Tensor) -> None:
        """Adds each term to a total for the weight that its position uses."""
        self.run(Use.TO_WEIGHTS, [term])


Formula = Callable[[Window], Values]


class Operands(NamedTuple):
    """The tensors behind a `Window`, and the totals that it adds to.

    The last three fields hold at most one tensor each. The first weight applies to the position that lies `before`
    steps earlier than the output.
    """

    values: Values
    sides: Values = ()
    weights: Values = ()
    by_weights: Values = ()
    by_values: Values = ()


class Pass(NamedTuple):
    """One pass as three programs, so that work needed only once per position or per output is out of the inner loop.

    lift(values, [position]): returns the per-position values, called the item.
    prepare([low, size, any least], sides, the totals of earlier passes, numbers): returns the per-output values.
    terms(item, any weight, per-output values): returns the terms to reduce.
    """

    use: Use
    lift: Program
    prepare: Program
    terms: Program


@dataclasses.dataclass(frozen=True, eq=False)
class DirectForm:
    """A traced direct statistic. `finish` takes the same arguments as `Pass.prepare` and returns the outputs.

    Float inputs are padded with `padding`, and integer inputs with 0.
    """

    real: torch.dtype
    index: torch.dtype
    padding: float
    each: tuple[Pass, ...]
    finish: Program


def _hoisted(program: Program, groups: tuple[str, ...], name: str) -> tuple[Program, Program]:
    """Splits `program` into the part that depends only on `groups`, and the rest, which reads it as group `name`."""
    sources: list[set[str]] = []
    for step in program.steps:
        own = {step.detail[0]} if step.operation == "argument" else set()
        sources.append(own.union(*(sources[each] for each in step.operands)))
    inside = {index for index, each in enumerate(sources) if each and each <= {*groups}}
    used = {each for index, step in enumerate(program.steps) if index not in inside for each in step.operands}
    handed, steps = sorted(inside & {*used, *program.results}), list(program.steps)
    for place, index in enumerate(handed):
        steps[index] = Step("argument", steps[index].dtype, detail=(name, place))
    rest = dataclasses.replace(program, steps=tuple(steps))
    return simplified(Program(groups, program.steps, tuple(handed))), simplified(rest)


def _pass_of(use: Use, tape: Tape, terms: Values) -> Pass:
    whole = simplified(tape.program(("item", "weight", "known"), terms), differentiable=False)
    lift, rest = _hoisted(whole, _OF_A_POSITION, "item")
    return Pass(use, lift, *_hoisted(rest, _OF_AN_OUTPUT, "known"))


def passes_of(
    formula: Formula,
    real: torch.dtype,
    index: torch.dtype,
    values: Dtypes,
    sides: Dtypes,
    has_least: bool,
    padding: float = math.nan,
) -> DirectForm:
    tape, passes, numbering = Tape(real), [], itertools.count()

    def run(use: Use, terms: Values) -> list[Any]:
        passes.append(_pass_of(use, tape, terms))
        totals = () if use in (Use.TO_VALUES, Use.TO_WEIGHTS) else terms
        return [tape.record("argument", each.dtype, detail=("totals", next(numbering))) for each in totals]

    (low, size, least), (min_periods, fill) = (
        tape.arguments("window", [index, real, real]),
        tape.arguments("numbers", [real] * 2),
    )
    along = (
        tape.arguments("values", values),
        tape.arguments("position", [index])[0],
        tape.arguments("weight", [real])[0],
    )
    with tracing():
        results = formula(
            Window(*along, tape.arguments("sides", sides), low, size, least if has_least else min_periods, fill, run)
        )
    return DirectForm(real, index, padding, tuple(passes), simplified(tape.program(_OF_AN_OUTPUT, results)))

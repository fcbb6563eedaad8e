"""Defines what the recurrence kernels compute: elementwise code around first-order linear recurrences along time.

A *link* is one recurrence y = a y + b, and a *tally* is a cumulative sum, which counts as a link too. Every link starts
from 0 and has a name, under which a stream saves its last value. In a program that runs in reverse, "before" a time
step means later in time.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from trollfn._ir.program import Program, SafeRange, Step, needed

LINKS = ("link", "tally")
# A recurrence may have more results than the call has outputs. A float32 kernel sets the call's flag if one of the
# extra results is neither 0 nor in this range.
WATCHED = SafeRange(2.0**-43, 2.0**125)


class Link(NamedTuple):
    """The values of a link before and after each time step."""

    before: Tensor
    after: Tensor


def _recorded(operation: str, name: str, *operands: Any) -> Link:
    tape, dtype = operands[-1].tape, operands[-1].dtype
    after = tape.record(operation, dtype, [tape.symbol(each, dtype) for each in operands], name)
    return Link(tape.record("before", dtype, [after]), after)


def link(name: str, a: Tensor, rest: Tensor, b: Tensor) -> Link:
    """Records y = a y + b. `rest` is 1 - a, passed separately because an `a` near 1 has lost the digits that matter."""
    return _recorded("link", name, a, rest, b)


def tally(name: str, b: Tensor) -> Link:
    """Records the cumulative sum y = y + b, which has no derivative."""
    return _recorded("tally", name, b)


def after_step(step: Step, before: Any, operands: Sequence[Any]) -> Any:
    """Returns the next value of a link or a tally, for code that advances one time step at a time."""
    return (before if step.operation == "tally" else operands[0] * before) + operands[-1]


def is_always(flag: Any) -> bool:
    """Whether this symbol is the constant True."""
    step: Step = flag.tape.steps[flag.index]
    return step.operation == "constant" and bool(step.detail)


def levels(program: Program) -> dict[str, int]:
    """Maps each link's name, in order, to its level: the length of the longest path of links that it depends on."""
    found: dict[str, int] = {}

    def depth(step: Step, operands: list[int]) -> int:
        below = max(operands, default=0)
        if step.operation not in LINKS:
            return below
        found[step.detail] = below
        return below + 1

    program.walk(depth)
    return found


def staged(program: Program) -> list[Program]:
    """Splits `program` into elementwise stages, one before each link and one after the last.

    Each stage takes the groups "known" and "numbers". For the first stage, "known" holds the inputs. Every stage but
    the last returns its link's a, rest and b, followed by the values that later stages need. For the next stage,
    "known" holds that link's values before and after the time step, followed by those same values.
    """
    steps, stages = program.steps, []
    links = [index for index, step in enumerate(steps) if step.operation in LINKS]
    befores = {step.operands[0]: index for index, step in enumerate(steps) if step.operation == "before"}
    known = {
        index: step.detail[1]
        for index, step in enumerate(steps)
        if step.operation == "argument" and step.detail[0] == "inputs"
    }
    varying = set(known) | set(links)
    for index, step in enumerate(steps):
        if varying.intersection(step.operands):
            varying.add(index)

    def reading(known: dict[int, int]) -> tuple[Step, ...]:
        read = {index: Step("argument", steps[index].dtype, detail=("known", at)) for index, at in known.items()}
        return tuple(read.get(index, step) for index, step in enumerate(steps))

    for link in links:
        read = reading(known)
        terms = (steps[link].operands * 3)[:3]  # A tally has only b.
        ready = (set(needed(read, terms)) & varying) | set(known)
        later = [
            step._replace(operands=()) if index in ready or index == link else step for index, step in enumerate(steps)
        ]
        kept = [index for index in needed(later, program.results) if index in ready]
        stages.append(Program(("known", "numbers"), read, (*terms, *kept)))
        known = {befores.get(link, link): 0} | {index: at for at, index in enumerate([link, *kept], 1)}
    return [*stages, Program(("known", "numbers"), reading(known), program.results)]


@dataclasses.dataclass(frozen=True, eq=False)
class InParts:
    """Recurrences that find the initial state of each part of a long series in two passes, for any number of levels.

    The first pass handles the links of level 0. The second summarises each part as if nothing came before it.

    steps: a recurrence over the time steps, with the same inputs as the original.
    fold(run): a program from the concatenated results of `steps` over `run` time steps to the inputs of `runs`.
    runs: a recurrence over those runs. It has the remaining links, and one more.
    combination: a recurrence over the parts, whose results are the final values of its links.
    given: names each input of `combination` by a link and one of "factor" or "offset" (over the part), "end" or
        "start".
    """

    steps: Program
    fold: Callable[[int], Program]
    runs: Program
    combination: Program
    given: tuple[tuple[str, str], ...]


@dataclasses.dataclass(frozen=True, eq=False)
class LinearRecurrence:
    """A program with links, over the groups "inputs" and "numbers". Outside the series, float inputs hold `padding`.

    `over_parts` finds the initial state of each part of a long series after a single pass, in which tallies start at 0
    and other links at 1. It takes each link's factor over a part, then each link's offset, and returns each link's true
    final value. The first link is a tally, so its factor is 0 exactly where the part contains a segment boundary.
    """

    program: Program
    reverse: bool = False
    padding: float = float("nan")
    in_parts: InParts | None = None
    over_parts: "LinearRecurrence | None" = None


class RecurrenceGradient(NamedTuple):
    """A gradient as two recurrences. `second` takes the outputs of `first` in place of the series.

    Integer outputs of `first` fit in a byte. The cotangents are the last inputs of `first` if `cotangent_is_early`, and
    otherwise of `second`.
    """

    first: LinearRecurrence
    second: LinearRecurrence
    cotangent_is_early: bool

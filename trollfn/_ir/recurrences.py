"""What the recurrence engine computes: elementwise code around *links*, each a recurrence along time.

Every link starts from 0 and has a name, by which a stream carries its last value. In a program that runs in
reverse, "before" a step means later in time.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from trollfn._ir.program import Program, SafeRange, Step, needed

LINKS = ("link", "tally")
# A chain may have more results than a call has outputs. An engine that works in float32 raises the call's flag if one
# of those is neither 0 nor in this range.
WATCHED = SafeRange(2.0**-43, 2.0**125)


class Link(NamedTuple):
    """The values before and after each step."""

    before: Tensor
    after: Tensor


def _recorded(operation: str, name: str, *operands: Any) -> Link:
    tape, dtype = operands[-1].tape, operands[-1].dtype
    after = tape.record(operation, dtype, [tape.symbol(each, dtype) for each in operands], name)
    return Link(tape.record("before", dtype, [after]), after)


def link(name: str, a: Tensor, rest: Tensor, b: Tensor) -> Link:
    """y = a y + b. `rest` is 1 - a, given apart because an `a` close to 1 has lost the digits that matter."""
    return _recorded("link", name, a, rest, b)


def tally(name: str, b: Tensor) -> Link:
    """y = y + b, which has no derivative."""
    return _recorded("tally", name, b)


def after_step(step: Step, before: Any, operands: Sequence[Any]) -> Any:
    """A link's or a tally's next value, for code that takes one step at a time."""
    return (before if step.operation == "tally" else operands[0] * before) + operands[-1]


def is_always(flag: Any) -> bool:
    """Whether this symbol is the constant True."""
    step: Step = flag.tape.steps[flag.index]
    return step.operation == "constant" and bool(step.detail)


def levels(program: Program) -> dict[str, int]:
    """For each link, in order: how long a chain of other links it needs the results of."""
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
    """The elementwise code before each link and after the last, as programs of the groups "known" and "numbers".

    The first knows the inputs. Each but the last gives its link's a, rest and b, and then what later stages need.
    The next knows the link's values before and after the step, and then the same.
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
    """A way to find where each part of a long series starts in two passes, however many levels its chain has.

    The first pass serves the links of level 0. The second summarises each part, as if nothing came before it:
    steps: a chain over the steps, with the chain's inputs.
    fold(run): from all the results of `steps` in a run of that length, end to end, to the inputs of `runs`.
    runs: a chain over the runs. It has the remaining links, and one more.

    combination: a chain over the parts, whose results are where its links end. `given` names each of its inputs:
        a link, and its "factor" or "offset" over the part, or its "end", or its "start".
    """

    steps: Program
    fold: Callable[[int], Program]
    runs: Program
    combination: Program
    given: tuple[tuple[str, str], ...]


@dataclasses.dataclass(frozen=True, eq=False)
class LinearRecurrence:
    """A program of the groups "inputs" and "numbers". Off the ends of the series, float inputs hold `padding`.

    over_parts: a way to find where each part of a long series starts in one pass, in which tallies start at 0 and
        other links at 1. It takes each link's factor over a part, and then each one's offset, and gives where each
        really ends. The first link is a tally, and so its factor is 0 just where the part has a cut.
    """

    program: Program
    reverse: bool = False
    padding: float = float("nan")
    in_parts: InParts | None = None
    over_parts: "LinearRecurrence | None" = None


class RecurrenceGradient(NamedTuple):
    """A gradient. `second` takes the outputs of `first` in place of the series. Those that are integers fit a byte.

    The cotangents are the last inputs of one of the two.
    """

    first: LinearRecurrence
    second: LinearRecurrence
    cotangent_is_early: bool

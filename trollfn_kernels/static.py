"""Compile-time descriptions that the engines' kernels are specialised on."""

import dataclasses
import functools
import hashlib
import itertools
from collections.abc import Callable
from typing import Any, TypeVar

import triton.language as tl

Jitted = Callable[..., Any]


def indices(count: int) -> tl.tuple:
    """0 .. count - 1, in the one form that a comprehension in Triton can iterate over."""
    return tl.tuple([tl.constexpr(index) for index in range(count)])


def _describe(value: object) -> str:
    if isinstance(value, tuple):
        return str([_describe(part) for part in value])
    return getattr(value, "cache_key", None) or repr(value)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Static:
    """A `tl.constexpr` argument with several parts. Make each once: launches look it up by identity."""

    @functools.cached_property
    def _digest(self) -> str:
        parts = tuple(getattr(self, field.name) for field in dataclasses.fields(self))
        return hashlib.sha256(_describe(parts).encode()).hexdigest()[:16]

    def __repr__(self) -> str:
        # Triton keys its disk cache on this text, so it has to change with the functions' source.
        return f"{type(self).__name__}_{self._digest}"


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Tile(Static):
    """What one program holds at a time: `series` series, each as `lanes` runs of `run` consecutive steps.

    A thread keeps a whole run in registers. Neighbouring threads hold neighbouring runs of one series,
    or, with `across`, the same run of neighbouring series: whichever lies closer in memory.
    """

    series: int
    lanes: int
    run: int
    across: bool
    acc: tl.dtype
    index: tl.dtype

    @property
    def threads(self) -> int:
        return self.series * self.lanes

    @property
    def span(self) -> int:
        return self.lanes * self.run

    @functools.cached_property
    def steps(self) -> tl.tuple:
        return indices(self.run)

    @functools.cached_property
    def of_runs(self) -> "Tile":
        """The same threads, with each run as one step."""
        return dataclasses.replace(self, run=1)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class State(Static):
    """A mergeable summary of some values, as a list of tensors.

    kinds: a letter per field, f for the accumulator's dtype and i for a position.
    empty(zero, index_zero): the summary of nothing.
    push(state, item): adds one value. An item is [valid, ...].
    join(a, b): merges cheaply, for the finishing formulas alone. Accurate only if `b` holds no more than a run.
    merge(a, b): merges accurately at any sizes. None of the three may depend on order, beyond rounding.
    anchors: fields 1 .. anchors are points that the sums are taken about. Before it pushes a run into an
        empty state, the engine sets them to the same fields of the run's first valid item.
    push_centred(state, item): a push that moves the anchors to the mean, if that cannot wait for the run's end.
    fold(items): the summary of a whole run, if there is a better way than to push each item.
    """

    kinds: str
    empty: Jitted
    push: Jitted
    join: Jitted
    merge: Jitted
    anchors: int = 0
    push_centred: Jitted | None = None
    fold: Jitted | None = None

    def push_at(self, step: int) -> Jitted:
        """Every other push is centred, since after a gap any step may hold the first value."""
        return self.push_centred if self.push_centred and step > 0 and (step == 1 or step % 2 == 0) else self.push


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Formula(Static):
    """What the window and scan engines compute.

    read(values, inside, position, PROPAGATE): the item at one position. None if the inputs are states already.
    finishes: functions (state, here) -> a list of outputs. None to output the state itself.
    counted: field 0 counts values, and an output with too few of them is replaced by the fill value.
    padding: what the inputs hold outside the series.
    segmented: the last input numbers the segments, and a state's last field is the greatest number that it has
        met. The state holds that segment's values alone, whatever the order in which they came.
    """

    read: Jitted | None
    state: State
    finishes: tuple[Jitted, ...] | None
    counted: bool = True
    padding: float = float("nan")
    segmented: bool = False

    @property
    def kinds(self) -> str:
        return self.state.kinds + "i" * self.segmented

    @functools.cached_property
    def unsegmented(self) -> "Formula":
        return dataclasses.replace(self, segmented=False)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Formulas(Static):
    """Formulas that share one reading of the inputs."""

    each: tuple[Formula, ...]

    @functools.cached_property
    def field_edges(self) -> list[int]:
        """Where each formula's fields begin and end in a list of all their fields."""
        return list(itertools.accumulate((len(formula.kinds) for formula in self.each), initial=0))

    @functools.cached_property
    def output_edges(self) -> list[int | None]:
        """The same for outputs. Only the last formula may have finishes with several."""
        return [*itertools.accumulate((len(formula.finishes or ()) for formula in self.each[:-1]), initial=0), None]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Recurrence(Static):
    """What the recurrence engine computes: a chain of affine recurrences, each fed by earlier ones.

    body(inputs, [positions, length], carries, options, SELF, TILE): the outputs' columns and the new carries.
    levels: for each recurrence that the body advances, how long a chain of others it needs the results of.
    has_rate: whether the first input is a rate, which keeps its float64 so that 1 - rate is taken before rounding.
    lags: for each input, how many steps back it is read. Empty for none.
    details: constants that only the body looks at.
    segmented: one more input, which the body does not get, is nonzero where a segment starts. No link crosses there.
    by_parts: a way to do the work of all dry runs after the first in one.
    """

    body: Jitted
    levels: tuple[int, ...]
    reverse: bool = False
    padding: float = float("nan")
    has_rate: bool = False
    lags: tuple[int, ...] = ()
    details: Static | None = None
    segmented: bool = False
    by_parts: "ByParts | None" = None

    @property
    def links(self) -> int:
        return len(self.levels)

    def lag(self, index: int, inputs: int) -> int:
        if self.segmented and index == inputs - 1:
            return -self.reverse  # Going back, a link restarts at the step before a segment's first.
        return self.lags[index] if self.lags else 0


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class ByParts(Static):
    """For a recurrence whose links of level 0 come first.

    summary: has the same links and one more. Its maps of level 1 summarise a part.
    combination: runs over the parts, and outputs the ends of the links above level 0. Its inputs are the added
        link's factor and offset, the other maps' offsets, and the ends of the links that it `reads`.
    """

    summary: Recurrence
    combination: Recurrence
    reads: tuple[int, ...]


Described = TypeVar("Described", Formula, Recurrence)


@functools.cache
def in_segments(described: Described) -> Described:
    return dataclasses.replace(described, segmented=True)

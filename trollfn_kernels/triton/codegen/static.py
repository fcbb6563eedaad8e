"""The compile-time arguments that specialise the kernels: tile shapes, and formulas printed as Triton functions."""

import dataclasses
import functools
import hashlib
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import torch
import triton.language as tl

from trollfn._ir.monoids import is_centred
from trollfn._ir.recurrences import WATCHED

Jitted = Callable[..., Any]
DTYPES = {
    torch.bool: tl.int1,
    torch.int32: tl.int32,
    torch.int64: tl.int64,
    torch.float32: tl.float32,
    torch.float64: tl.float64,
}


def indices(count: int) -> tl.tuple:
    """0 .. count - 1, in the one form that a comprehension in Triton can iterate over."""
    return tl.tuple([tl.constexpr(index) for index in range(count)])


def _describe(value: object) -> str:
    if isinstance(value, tuple):
        return str([_describe(part) for part in value])
    return getattr(value, "cache_key", None) or repr(value)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Static:
    """A `tl.constexpr` argument with several fields. Create each only once, since launches look it up by identity.

    A field with `compare=False` follows from the others, and is left out of the digest.
    """

    @functools.cached_property
    def _digest(self) -> str:
        parts = tuple(getattr(self, field.name) for field in dataclasses.fields(self) if field.compare)
        return hashlib.sha256(_describe(parts).encode()).hexdigest()[:16]

    def __repr__(self) -> str:
        # Triton keys its disk cache on this text, so it has to change with the functions' source.
        return f"{type(self).__name__}_{self._digest}"


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Tile(Static):
    """The data that one program holds at a time: `series` series, each as `lanes` runs of `run` consecutive steps.

    A *run* is the steps that one thread keeps in registers, and a *lane* is a run's index within its series.
    Neighbouring threads hold neighbouring runs of one series or, with `across`, the same run of neighbouring series,
    whichever lie closer in memory.
    """

    series: int
    lanes: int
    run: int
    across: bool
    acc: tl.dtype
    index: tl.dtype
    warps: int = 1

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
        """Returns a tile with the same threads, in which each run counts as one step."""
        return dataclasses.replace(self, run=1)


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Formula(Static):
    """A `Reduction` whose programs are printed as Triton functions. Without a `finish`, it outputs the state's fields.

    role: whether its inputs are "values", a "gradient", or stored "states".
    watched: the `doubled_bits` of the range that its inputs are checked against, or None for no check.
    numbers: how many of the call's runtime scalars it reads.
    segmented: the last input holds segment numbers, and a state's last field is the greatest number that it has
        seen. The state holds only that segment's values, in whatever order they came.
    """

    read: Jitted
    empty: Jitted
    merge: Jitted
    push: Jitted
    push_front: Jitted
    push_centred: Jitted | None = None
    start: Jitted | None = None
    fold_of_two: Jitted | None  # It stands for `fold` in the digest.
    finish: Jitted | None = None
    finish_both: Jitted | None = None
    fields: tuple[torch.dtype, ...]
    real: torch.dtype
    index: torch.dtype
    commutes: bool
    padding: float
    role: str
    outputs: int
    watched: tuple[int, int] | None
    numbers: int
    numbers_unfinished: int
    segmented: bool = False
    fold: Callable[[int], Jitted] = dataclasses.field(compare=False)
    above: Callable[[], "Formula"] = dataclasses.field(compare=False)

    def push_at(self, step: int, front: bool) -> Jitted:
        return self.push_centred if self.push_centred and is_centred(step) else self.push_front if front else self.push

    @property
    def dtypes(self) -> tuple[torch.dtype, ...]:
        """The dtypes of a stored state's fields."""
        return self.fields + (self.index,) * self.segmented

    @property
    def words(self) -> int:
        """About how many registers a state takes."""
        return sum(max(dtype.itemsize, self.real.itemsize) for dtype in self.dtypes) // 4

    @functools.cached_property
    def unsegmented(self) -> "Formula":
        return dataclasses.replace(self, segmented=False)

    @functools.cached_property
    def unfinished(self) -> "Formula":
        numbers, outputs = self.numbers_unfinished, len(self.fields)
        return dataclasses.replace(self, finish=None, finish_both=None, numbers=numbers, outputs=outputs)

    @property
    def of_states(self) -> "Formula":
        """The formula whose inputs and outputs are this one's stored states."""
        return in_segments(self.above()) if self.segmented else self.above()


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Formulas(Static):
    """Formulas that share one reading of the inputs."""

    each: tuple[Formula, ...]

    @functools.cached_property
    def field_edges(self) -> list[int]:
        """Where each formula's fields begin and end in a list of all their fields."""
        return list(itertools.accumulate((len(formula.dtypes) for formula in self.each), initial=0))

    @functools.cached_property
    def output_edges(self) -> list[int | None]:
        """Where each formula's outputs begin and end in a list of all their outputs."""
        return [*itertools.accumulate((formula.outputs for formula in self.each[:-1]), initial=0), None]

    @property
    def numbers(self) -> int:
        return max(formula.numbers for formula in self.each)


@functools.lru_cache(maxsize=1024)
def together(*formulas: Formula) -> Formulas:
    return Formulas(formulas)


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Adjoint(Static):
    """The printed derivatives of a `Reduction`. `moving` holds the dtypes of the state's differentiable fields."""

    formula: Formula
    alone: Jitted
    pull_alone: Jitted
    pull_merge: Jitted
    pull_finish: Jitted | None = None
    moving: tuple[torch.dtype, ...]
    above: Callable[[], "Adjoint"] = dataclasses.field(compare=False)

    @functools.cached_property
    def in_segments(self) -> "Adjoint":
        return dataclasses.replace(self, formula=in_segments(self.formula))

    @property
    def of_states(self) -> "Adjoint":
        return self.above().in_segments if self.formula.segmented else self.above()


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Stages(Static):
    """A linear recurrence as `staged` splits it. `tallies` says which of its links are cumulative sums."""

    functions: tuple[Jitted, ...]
    tallies: tuple[bool, ...]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Runs(Static):
    """The printed `steps`, `fold` and `runs` programs of an `InParts`."""

    steps: Stages
    fold_of_two: Jitted
    runs: Stages
    fold: Callable[[int], Jitted] = dataclasses.field(compare=False)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Recurrence(Static):
    """What the recurrence kernel computes: a sequence of affine recurrences (*links*), each fed by earlier ones.

    body(inputs, [positions, length, marks], carries, numbers, SELF, TILE): returns output columns and new carries.
    names, levels: each link's name, and the length of the chain of other links that it depends on.
    lags: how many steps back each input is read. It is empty if no input lags.
    details: the printed stages. Without them, the body gets its inputs padded, and in the accumulator's dtype.
    segmented: an extra input, hidden from the body, is nonzero where a segment starts. Every link restarts there.
    watched: the range that any results after the outputs are checked against.
    by_parts(): returns a way to replace all dry runs after the first by a single one.
    """

    body: Jitted
    names: tuple[str, ...] = ("y",)
    levels: tuple[int, ...] = (0,)
    reverse: bool = False
    padding: float = 0.0
    lags: tuple[int, ...] = ()
    numbers: int = 0
    details: Stages | Runs | None = None
    segmented: bool = False
    watched: tuple[int, int] = WATCHED.doubled_bits
    by_parts: Callable[[], "ByParts"] | None = dataclasses.field(default=None, compare=False)

    @property
    def links(self) -> int:
        return len(self.levels)

    def lag(self, index: int, inputs: int) -> int:
        if self.segmented and index == inputs - 1:
            return -self.reverse  # Going back, a link restarts at the step before a segment's first.
        return self.lags[index] if self.lags else 0


class ByParts(NamedTuple):
    """A printed `InParts`. The level-1 maps of `summary` summarise a part, and `combination` outputs the `ends`."""

    summary: Recurrence
    combination: Recurrence
    given: tuple[tuple[str, str], ...]
    ends: tuple[str, ...]


Described = TypeVar("Described", Formula, Recurrence)


@functools.lru_cache(maxsize=1024)
def in_segments(described: Described) -> Described:
    return dataclasses.replace(described, segmented=True)

"""What the window, range and scan engines compute: a mergeable summary, and how it becomes outputs."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from trollfn._ir.autodiff import vjp
from trollfn._ir.program import Program, SafeRange, as_constant
from trollfn._ir.records import compilable
from trollfn._ir.tracer import Tape, trace, tracing

Values = Sequence[Tensor]
Dtypes = tuple[torch.dtype, ...]


@compilable
class Monoid(NamedTuple):
    """A summary of consecutive values. Its *state* is a pytree of tensors, usually a named tuple.

    lift(*values): the state of one position, from a value of each series.
    merge(old, new): the state of two neighbouring stretches. It is associative.
    empty: the state of nothing, in numbers. Without it, `_statistics.counted` keeps empty states from `merge`.
    commutes: the order of a merge matters only to rounding.
    placed: the position is one more series, after the others.
    exact: its divisions and roots are rounded as IEEE says, though a backend may have quicker ones.
    view(state): what finishing formulas get in place of the state.

    The rest are hints, which buy speed or accuracy. A *run* is a few values that go into a state one by one.

    push(state, valid, *values): merges in one newer position, if it is valid. `push_front` does so with an older.
    start(state, *values): readies a state for a run. It gets the run's first valid values, or else zeros.
    push_centred: a dearer push, which every other step of a run uses.
    fold(items): the state of a whole run, from its (valid, *values).
    view_of_both(old, new): the view of their merge, where `new` holds no more than a run.
    """

    lift: Callable[..., Any]
    merge: Callable[[Any, Any], Any]
    empty: Any = None
    commutes: bool = False
    placed: bool = False
    exact: bool = False
    view: Callable[[Any], Any] | None = None
    push: Callable[..., Any] | None = None
    push_front: Callable[..., Any] | None = None
    start: Callable[..., Any] | None = None
    push_centred: Callable[..., Any] | None = None
    fold: Callable[[Sequence[Values]], Any] | None = None
    view_of_both: Callable[[Any, Any], Any] | None = None


class Place(NamedTuple):
    """What a finish knows beside the view."""

    own: Values  # the series at the output's position, and the position too if the summary is placed
    sides: Values  # further operands there, which no state takes in
    position: Tensor
    numbers: Values


def choose(condition: Tensor, a: Any, b: Any) -> Any:
    """`torch.where` on pytrees."""
    return pytree.tree_map(lambda left, right: torch.where(condition, left, right), a, b)


def index_dtype(length: int) -> torch.dtype:
    """For positions, with room to add a window to them. A symbolic length may be any."""
    return torch.int32 if type(length) is int and length < 2**29 else torch.int64


def is_centred(step: int) -> bool:
    """Which steps of a run use `push_centred`. Every other one does, as after a gap any may hold the first value."""
    return step > 0 and (step == 1 or step % 2 == 0)


class Reduction:
    """A summary of inputs of given dtypes, as formulas on flat lists. They take tensors, or become programs.

    An *item* is what one position gives a state: whether it is valid, and then its values. Every formula's last
    argument is the call's run-time numbers, of dtype `real`.

    admits(inside, values): whether a position is valid. Outside the series its floats hold `padding`.
    finish(view, place): the outputs. If None, they are the state's fields.
    watched: an engine raises the call's flag if it reads a finite, nonzero input outside this range.
    fallback: what has to run if it has. Its sides are this reduction's outputs, which it rewrites.
    still: how many of the first fields have no derivative.
    sample: any state, for its structure and dtypes. By default `lift` is traced for one.
    """

    def __init__(
        self,
        monoid: Monoid,
        inputs: Dtypes,
        real: torch.dtype,
        index: torch.dtype,
        admits: Callable[[Tensor, Values], Tensor] = lambda inside, values: inside,
        finish: Callable[[Any, Place], Values] | None = None,
        *,
        sides: Dtypes = (),
        numbers: int = 0,
        padding: float = float("nan"),
        still: int = 0,
        sample: Any = None,
        watched: SafeRange | None = None,
        fallback: "Reduction | None" = None,
    ) -> None:
        self.monoid, self.inputs, self.real, self.index = monoid, inputs, real, index
        self.sides, self.numbers, self.padding, self.still = sides, numbers, padding, still
        self.keeps_state, self.is_traced = finish is None, sample is None
        self.watched, self.fallback = watched, fallback
        self._admits, self._finish = admits, finish
        self._values = (*inputs, index) if monoid.placed else inputs
        if sample is None:
            with tracing():
                sample = monoid.lift(*Tape(real).arguments("values", self._values))
        leaves, self._structure = pytree.tree_flatten(sample)
        self.fields: Dtypes = tuple([each.dtype for each in leaves])
        empty = [0] * len(leaves) if monoid.empty is None else pytree.tree_leaves(monoid.empty)
        self.empty = [as_constant(value, dtype) for value, dtype in zip(empty, self.fields, strict=True)]
        self._programs: dict[tuple[str, int], Program] = {}
        self._of_states: Reduction | None = None

    def has(self, hint: str) -> bool:
        return getattr(self.monoid, hint) is not None

    @property
    def outputs(self) -> Dtypes:
        return self.program("finish").dtypes

    @property
    def moving_fields(self) -> list[int]:
        """Those that have a derivative."""
        return [at for at, dtype in enumerate(self.fields) if at >= self.still and dtype.is_floating_point]

    @property
    def moving_inputs(self) -> list[int]:
        still = self.still if self._of_states is self else 0
        return [at for at, dtype in enumerate(self.inputs) if at >= still and dtype.is_floating_point]

    @property
    def of_states(self) -> "Reduction":
        """The same merge, from stored states to stored states."""
        if self._of_states is None:
            own = self.monoid
            monoid = Monoid(lambda *fields: self.tree(fields), own.merge, own.empty, own.commutes, exact=own.exact)
            above = Reduction(monoid, self.fields, self.real, self.index, numbers=self.numbers, still=self.still)
            self._of_states = above._of_states = above
        return self._of_states

    def of_folds(self, has_older: bool) -> "Reduction":
        """The same outputs from stored states.

        Its sides are any one older state, the series, the position, and then this reduction's own.
        """
        older = self.fields * has_older
        edge = len(older) + len(self.inputs)

        def finish(state: Any, place: Place) -> Values:
            fields, own, (position, *rest) = self._flat(state), place.sides[len(older) : edge], place.sides[edge:]
            fields = self.merge(place.sides[: len(older)], fields, place.numbers) if older else fields
            return self.finish(fields, own, rest, [position], place.numbers)

        monoid, sides = self.of_states.monoid, (*older, *self.inputs, self.index, *self.sides)
        more: dict[str, Any] = {"sides": sides, "numbers": self.numbers, "still": self.still}
        return Reduction(monoid, self.fields, self.real, self.index, finish=finish, **more)

    def with_least_beside(self) -> "Reduction":
        """With one more side in front, which takes the place of the first number."""

        def finish(view: Any, place: Place) -> Values:
            assert self._finish is not None
            return self._finish(
                view, place._replace(sides=place.sides[1:], numbers=[place.sides[0], *place.numbers[1:]])
            )

        other = copy.copy(self)
        other.sides, other._finish, other._programs = (self.real, *self.sides), finish, {}
        return other

    @property
    def finishes_state_alone(self) -> bool:
        return not any(self.program("finish").reads(group) for group in ("own", "sides", "where"))

    def tree(self, fields: Values) -> Any:
        held = [each.detach() if at < self.still else each for at, each in enumerate(fields)]
        return pytree.tree_unflatten(held, self._structure)

    def _flat(self, state: Any) -> list[Tensor]:
        return [each.to(dtype) for each, dtype in zip(pytree.tree_leaves(state), self.fields, strict=True)]

    def read(self, values: Values, where: Values, numbers: Values) -> list[Tensor]:
        """The item. `where` is whether the position lies inside the series, and the position."""
        inside, position = where
        return [self._admits(inside, values), *values, *([position] if self.monoid.placed else [])]

    def alone(self, item: Values, numbers: Values) -> list[Tensor]:
        valid, *values = item
        lifted = self._flat(self.monoid.lift(*values))
        return [torch.where(valid, each, nothing) for each, nothing in zip(lifted, self.empty, strict=True)]

    def merge(self, old: Values, new: Values, numbers: Values) -> list[Tensor]:
        return self._flat(self.monoid.merge(self.tree(old), self.tree(new)))

    def push(self, state: Values, item: Values, numbers: Values) -> list[Tensor]:
        if self.monoid.push is None:
            return self.merge(state, self.alone(item, numbers), numbers)
        return self._flat(self.monoid.push(self.tree(state), *item))

    def push_front(self, state: Values, item: Values, numbers: Values) -> list[Tensor]:
        if self.monoid.push_front is not None:
            return self._flat(self.monoid.push_front(self.tree(state), *item))
        if self.monoid.commutes:
            return self.push(state, item, numbers)
        return self.merge(self.alone(item, numbers), state, numbers)

    def push_centred(self, state: Values, item: Values, numbers: Values) -> list[Tensor]:
        assert self.monoid.push_centred is not None
        return self._flat(self.monoid.push_centred(self.tree(state), *item))

    def start(self, state: Values, item: Values, numbers: Values) -> list[Tensor]:
        """The item's validity is not looked at."""
        assert self.monoid.start is not None
        return self._flat(self.monoid.start(self.tree(state), *item[1:]))

    def fold(self, items: Values, numbers: Values) -> list[Tensor]:
        """Of a run's items, end to end."""
        assert self.monoid.fold is not None
        size = 1 + len(self._values)
        return self._flat(self.monoid.fold([items[at : at + size] for at in range(0, len(items), size)]))

    def _outputs(self, view: Any, own: Values, sides: Values, position: Tensor, numbers: Values) -> list[Tensor]:
        assert self._finish is not None
        own = [*own, position] if self.monoid.placed else own
        return list(self._finish(view, Place(own, sides, position, numbers)))

    def finish(self, state: Values, own: Values, sides: Values, where: Values, numbers: Values) -> list[Tensor]:
        """`where` holds the output's position."""
        if self._finish is None:
            return list(state)
        view = self.tree(state) if self.monoid.view is None else self.monoid.view(self.tree(state))
        return self._outputs(view, own, sides, where[0], numbers)

    def finish_both(
        self, old: Values, new: Values, own: Values, sides: Values, where: Values, numbers: Values
    ) -> list[Tensor]:
        """`finish` of their merge, where `new` holds no more than a run."""
        if self._finish is None or self.monoid.view_of_both is None:
            return self.finish(self.merge(old, new, numbers), own, sides, where, numbers)
        view = self.monoid.view_of_both(self.tree(old), self.tree(new))
        return self._outputs(view, own, sides, where[0], numbers)

    # The derivatives take and give the cotangents of the moving fields and inputs, and of the float outputs.

    def _moving(self, fields: Values) -> list[Tensor]:
        return [fields[at] for at in self.moving_fields]

    def pull_alone(self, item: Values, cotangents: Values, numbers: Values) -> list[Tensor]:
        by_item = vjp(lambda each: self._moving(self.alone(each, numbers)), [item], cotangents)[1][0]
        return [by_item[1 + at] for at in self.moving_inputs]

    def pull_merge(self, old: Values, new: Values, cotangents: Values, numbers: Values) -> list[Tensor]:
        """Those of `old`, and then those of `new`."""
        by_old, by_new = vjp(lambda a, b: self._moving(self.merge(a, b, numbers)), [old, new], cotangents)[1]
        return self._moving(by_old) + self._moving(by_new)

    def pull_finish(self, state: Values, cotangents: Values, numbers: Values) -> list[Tensor]:
        """For a finish that looks at the state alone."""
        if self._finish is None:
            return list(cotangents)

        def floats(fields: Values) -> list[Tensor]:
            view = self.tree(fields) if self.monoid.view is None else self.monoid.view(self.tree(fields))
            outputs = self._finish(view, Place((), (), None, numbers))  # type: ignore[arg-type, misc]
            return [each for each in outputs if each.dtype.is_floating_point]

        return self._moving(vjp(floats, [state], cotangents)[1][0])

    def pull_outputs(
        self, state: Values, own: Values, sides: Values, where: Values, cotangents: Values, numbers: Values
    ) -> list[Tensor]:
        """For any finish: those of the state, and then those of the output's own values."""

        def floats(fields: Values, values: Values) -> list[Tensor]:
            outputs = self.finish(fields, values, sides, where, numbers)
            return [each for each in outputs if each.dtype.is_floating_point]

        by_state, by_own = vjp(floats, [state, own], cotangents)[1]
        return self._moving(by_state) + [by_own[at] for at in self.moving_inputs]

    def program(self, formula: str, run: int = 0) -> Program:
        """One of the formulas above, traced. `run` is how many items `fold` gets."""
        if (formula, run) not in self._programs:
            groups = self._groups(formula, run) | {"numbers": [self.real] * self.numbers}
            self._programs[formula, run] = trace(getattr(self, formula), self.real, **groups)
        return self._programs[formula, run]

    def _groups(self, formula: str, run: int) -> dict[str, Sequence[torch.dtype]]:
        item, cotangents = (torch.bool, *self._values), [self.fields[at] for at in self.moving_fields]
        place = {"own": self.inputs, "sides": self.sides, "where": [self.index]}
        if formula in ("pull_finish", "pull_outputs") and self._finish is not None:
            cotangents = [dtype for dtype in self.program("finish").dtypes if dtype.is_floating_point]
        by_formula: dict[str, dict[str, Any]] = {
            "read": {"values": self.inputs, "where": (torch.bool, self.index)},
            "alone": {"item": item},
            "merge": {"old": self.fields, "new": self.fields},
            "fold": {"items": item * run},
            "finish": {"state": self.fields, **place},
            "finish_both": {"old": self.fields, "new": self.fields, **place},
            "pull_alone": {"item": item, "cotangents": cotangents},
            "pull_merge": {"old": self.fields, "new": self.fields, "cotangents": cotangents},
            "pull_finish": {"state": self.fields, "cotangents": cotangents},
            "pull_outputs": {"state": self.fields, **place, "cotangents": cotangents},
        }
        return by_formula.get(formula, {"state": self.fields, "item": item})


class Derived(NamedTuple):
    """The engines differentiate the statistic's own reduction."""

    reduction: Reduction


class Scattered(NamedTuple):
    """Each cotangent goes to the position that `positions` outputs, unless that is negative."""

    positions: Reduction


class TwoPasses(NamedTuple):
    """`first` runs over the windows, and `second` over each position's holders: the outputs that cover it.

    `first` has the cotangent as its side. Its outputs are the inputs of `second`, and any more of them follow the
    series as the sides of that. If it gives `divisors` instead, it has no side and one output of halves and whole
    numbers, none larger than its count, and the inputs of `second` are the cotangent and those.
    """

    first: Reduction
    second: Reduction
    divisors: bool = False


Backward = Derived | Scattered | TwoPasses

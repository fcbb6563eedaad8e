"""Defines what the window, range and scan kernels compute: a monoid, and the reduction that turns it into outputs."""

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
    """An associative summary of consecutive values. Its *state* is a pytree of tensors, usually a named tuple.

    lift(*values): returns the state of one position, given one value of each series.
    merge(old, new): combines the states of two adjacent ranges. It must be associative.
    empty: the identity of `merge`, as Python scalars. Without it, `_stats.counted` keeps empty states out of `merge`.
    commutes: whether swapping the arguments of `merge` changes only the rounding.
    placed: whether the position is passed as an extra series, after the others.
    exact: whether divisions and roots must round as IEEE specifies, even if a backend has faster ones.
    view(state): returns what the finishing formulas receive in place of the state.

    The other fields are optional hints that improve speed or accuracy. A *run* is a few consecutive values that are
    added to a state one at a time.

    push(state, valid, *values): adds one newer position, if it is valid. `push_front` adds an older one.
    start(state, *values): prepares a state for a run. It receives the run's first valid values, or else zeros.
    push_centred: a more expensive `push`, used at every other step of a run.
    fold(items): returns the state of a whole run, given (valid, *values) for each position.
    view_of_both(old, new): returns the view of `merge(old, new)`, where `new` covers at most one run.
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
    """The arguments that a `finish` function receives in addition to the view of the state."""

    own: Values  # the series at the output's position, and the position too if the monoid is `placed`
    sides: Values  # side inputs: extra operands at that position, which do not enter the state
    position: Tensor
    numbers: Values


def choose(condition: Tensor, a: Any, b: Any) -> Any:
    """`torch.where` on pytrees."""
    return pytree.tree_map(lambda left, right: torch.where(condition, left, right), a, b)


def index_dtype(length: int) -> torch.dtype:
    """Returns a dtype for positions, with room to add a window size. A symbolic length always gets int64."""
    return torch.int32 if type(length) is int and length < 2**29 else torch.int64


def position_dtype(length: int) -> torch.dtype:
    """Returns the narrowest dtype that stores the positions of a series."""
    return torch.int16 if length < 2**15 else index_dtype(length)


def is_centred(step: int) -> bool:
    """Returns whether this step of a run uses `push_centred`.

    Every other step does, because after a gap the first valid value may come at any step.
    """
    return step > 0 and (step == 1 or step % 2 == 0)


class Reduction:
    """A monoid specialised to input dtypes, as formulas on flat lists that run on tensors or trace into programs.

    An *item* is what one position contributes to a state: a validity flag followed by its values. The last argument of
    every formula is `numbers`, the call's run-time scalars, of dtype `real`.

    admits(inside, values): returns whether a position is valid. Outside the series, float values equal `padding`.
    finish(view, place): returns the outputs. If it is None, the outputs are the state's fields.
    watched: a kernel sets the call's flag if it reads a finite, nonzero input outside this range.
    fallback: the reduction to run if that flag is set. It takes this one's outputs as side inputs and rewrites them.
    still: the number of leading fields that have no derivative. The other float fields are called *moving*.
    sample: an example state, which gives the structure and dtypes. By default it comes from tracing `lift`.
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
        """The indices of the fields that have a derivative."""
        return [at for at, dtype in enumerate(self.fields) if at >= self.still and dtype.is_floating_point]

    @property
    def moving_inputs(self) -> list[int]:
        still = self.still if self._of_states is self else 0
        return [at for at, dtype in enumerate(self.inputs) if at >= still and dtype.is_floating_point]

    @property
    def of_states(self) -> "Reduction":
        """A reduction with the same merge, whose inputs and outputs are both stored states."""
        if self._of_states is None:
            own = self.monoid
            monoid = Monoid(lambda *fields: self.tree(fields), own.merge, own.empty, own.commutes, exact=own.exact)
            above = Reduction(monoid, self.fields, self.real, self.index, numbers=self.numbers, still=self.still)
            self._of_states = above._of_states = above
        return self._of_states

    def of_folds(self, has_older: bool) -> "Reduction":
        """Returns a reduction that computes the same outputs from stored states.

        Its side inputs are one older state if `has_older`, the series, the position, and then this reduction's side
        inputs.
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
        """Returns a copy in which a new first side input, a per-query `min_periods`, replaces the first scalar."""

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
        """Returns a position's item. `where` holds whether the position is inside the series, and the position."""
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
        """Applies the monoid's `start` hint, ignoring the item's validity flag."""
        assert self.monoid.start is not None
        return self._flat(self.monoid.start(self.tree(state), *item[1:]))

    def fold(self, items: Values, numbers: Values) -> list[Tensor]:
        """Returns the state of a run, given its items concatenated into one list."""
        assert self.monoid.fold is not None
        size = 1 + len(self._values)
        return self._flat(self.monoid.fold([items[at : at + size] for at in range(0, len(items), size)]))

    def outputs_for(self, view: Any, place: Place) -> list[Tensor]:
        assert self._finish is not None
        return list(self._finish(view, place))

    def _outputs(self, view: Any, own: Values, sides: Values, position: Tensor, numbers: Values) -> list[Tensor]:
        own = [*own, position] if self.monoid.placed else own
        return self.outputs_for(view, Place(own, sides, position, numbers))

    def finish(self, state: Values, own: Values, sides: Values, where: Values, numbers: Values) -> list[Tensor]:
        """Returns the outputs for a state. `where` holds the output's position."""
        if self._finish is None:
            return list(state)
        view = self.tree(state) if self.monoid.view is None else self.monoid.view(self.tree(state))
        return self._outputs(view, own, sides, where[0], numbers)

    def finish_both(
        self, old: Values, new: Values, own: Values, sides: Values, where: Values, numbers: Values
    ) -> list[Tensor]:
        """Returns `finish` of the merge of `old` and `new`, where `new` covers at most one run."""
        if self._finish is None or self.monoid.view_of_both is None:
            return self.finish(self.merge(old, new, numbers), own, sides, where, numbers)
        view = self.monoid.view_of_both(self.tree(old), self.tree(new))
        return self._outputs(view, own, sides, where[0], numbers)

    # The `pull_` methods are VJPs. Only the moving fields and inputs, and the float outputs, have cotangents.

    def _moving(self, fields: Values) -> list[Tensor]:
        return [fields[at] for at in self.moving_fields]

    def pull_alone(self, item: Values, cotangents: Values, numbers: Values) -> list[Tensor]:
        by_item = vjp(lambda each: self._moving(self.alone(each, numbers)), [item], cotangents)[1][0]
        return [by_item[1 + at] for at in self.moving_inputs]

    def pull_merge(self, old: Values, new: Values, cotangents: Values, numbers: Values) -> list[Tensor]:
        """Returns the cotangents of `old`, followed by those of `new`."""
        by_old, by_new = vjp(lambda a, b: self._moving(self.merge(a, b, numbers)), [old, new], cotangents)[1]
        return self._moving(by_old) + self._moving(by_new)

    def pull_finish(self, state: Values, cotangents: Values, numbers: Values) -> list[Tensor]:
        """Returns the cotangents of the state, for a `finish` that reads only the state."""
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
        """Returns the cotangents of the state and then those of `own`. It works for any `finish`."""

        def floats(fields: Values, values: Values) -> list[Tensor]:
            outputs = self.finish(fields, values, sides, where, numbers)
            return [each for each in outputs if each.dtype.is_floating_point]

        by_state, by_own = vjp(floats, [state, own], cotangents)[1]
        return self._moving(by_state) + [by_own[at] for at in self.moving_inputs]

    def program(self, formula: str, run: int = 0) -> Program:
        """Traces and caches the method named `formula`. `run` is the number of items that `fold` receives."""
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
    """A backward rule in which the kernels differentiate the statistic's forward reduction."""

    reduction: Reduction


class Scattered(NamedTuple):
    """A backward rule that adds each cotangent at the position that `positions` outputs, unless that is negative."""

    positions: Reduction


class TwoPasses(NamedTuple):
    """A backward rule made of two reductions: `first` over the windows, and `second` over the transposed windows.

    The transposed window of a position is the set of outputs whose windows cover it. `first` has the cotangent as its
    side input. Its leading outputs are the inputs of `second`, whose side inputs are the series and then any remaining
    outputs.

    If `divisors` is set, `first` has no side input and one output, whose values are multiples of 1/2 no larger than its
    count. The inputs of `second` are then the cotangent and that output.

    If `mends` is set, the last side inputs of `second` are an earlier gradient, which it overwrites.
    """

    first: Reduction
    second: Reduction
    divisors: bool = False
    mends: bool = False


Backward = Derived | Scattered | TwoPasses

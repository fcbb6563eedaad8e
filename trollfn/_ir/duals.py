"""Forward mode, as a transformation to *dual numbers*: each value is computed beside its tangent.

The dual of a monoid is a monoid, that of a linear recurrence is a linear recurrence, and that of a scan's step is a
step. So they run on the kernels that the originals run on, and keep their locality.

A transformed function takes all the original's inputs, and then the tangents of those inputs that are `moving`.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from trollfn._ir.autodiff import Dual, jvp, moving_results
from trollfn._ir.monoids import Derived, Dtypes, Monoid, Place, Reduction, TwoPasses, Values
from trollfn._ir.program import Program, Step
from trollfn._ir.recurrences import LinearRecurrence
from trollfn._ir.scans import GROUPS
from trollfn._ir.serialize import StoredStep
from trollfn._ir.simplify import simplified
from trollfn._ir.tracer import Tape, tracing

Flags = tuple[bool, ...]


class Slot(NamedTuple):
    """One operand or result of a transformed function: the original's value at `index`, or the tangent of that."""

    index: int  # type: ignore[assignment]
    is_tangent: bool


def are_floats(dtypes: Dtypes) -> Flags:
    return tuple([each.is_floating_point for each in dtypes])


def tangent_slots(moving: Sequence[bool], first: int = 0) -> list[Slot]:
    return [Slot(index, True) for index, flag in enumerate(moving, first) if flag]


def dual_slots(moving: Sequence[bool], first: int = 0) -> list[Slot]:
    """All the values, and then the tangents. The indices count from `first`."""
    return [Slot(index, False) for index in range(first, first + len(moving))] + tangent_slots(moving, first)


def _dtypes(slots: Sequence[Slot], original: Dtypes) -> Dtypes:
    return tuple([original[slot.index] for slot in slots])


def _paired(slots: Sequence[Slot], operands: Values) -> list[Dual]:
    """A value may be left out if no tangent depends on it. Its own tangent then stands in for it."""
    given = dict(zip(slots, operands, strict=False))  # The operands may end with a position.
    indices = sorted({slot.index for slot in given})
    tangents = [given.get(Slot(index, True)) for index in indices]
    return [Dual(given.get(Slot(index, False), each), each) for index, each in zip(indices, tangents, strict=True)]


def _picked(slots: Sequence[Slot], duals: Sequence[Dual]) -> list[Any]:
    def pick(dual: Dual, is_tangent: bool) -> Any:
        return dual.value if not is_tangent else dual.value.zeros_like() if dual.tangent is None else dual.tangent

    return [pick(duals[index], is_tangent) for index, is_tangent in slots]


def _pushed(tape: Tape, program: Program, groups: Mapping[str, Sequence[Dual]], numbers: Values = ()) -> list[Dual]:
    """Replays `program` on dual numbers. A run-time scalar comes from `numbers` if that has it in the right dtype."""

    def argument(step: Step) -> Dual:
        group, index = step.detail
        if group != "numbers":
            dual: Dual = groups[group][index]
            return dual
        is_given = index < len(numbers) and numbers[index].dtype == step.dtype
        return Dual(numbers[index] if is_given else tape.record("argument", step.dtype, detail=step.detail))

    return jvp(tape, program, argument)


def _constants(values: Values) -> list[Dual]:
    return [Dual(each) for each in values]


def _moving_fields(base: Reduction, moving: Flags) -> Flags:
    """Returns which fields of the state can get a tangent."""
    item = [False, *moving, False]
    hints = [name for name in ("push", "push_front", "push_centred", "start") if base.has(name)]
    programs = [base.program(name) for name in ("alone", "merge", *hints)]
    fields, earlier = (False,) * len(base.fields), None
    while fields != earlier:
        found = [moving_results(each, item=item, state=fields, old=fields, new=fields) for each in programs]
        earlier, fields = fields, tuple([any(each) for each in zip(fields, *found, strict=True)])
    return tuple([flag and at >= base.still for at, flag in enumerate(fields)])


class _Both(NamedTuple):
    """The view of two dual states. The original's `finish_both` merges them."""

    old: Values
    new: Values


class _DualFormulas:
    """The formulas of a reduction's dual. Its state is the original's fields, and then their tangents."""

    def __init__(self, base: Reduction, moving: Flags) -> None:
        self.base, self.inputs, self.fields = base, dual_slots(moving), dual_slots(_moving_fields(base, moving))

    def _item(self, valid: Any, values: Values) -> list[Dual]:
        return [Dual(valid), *_paired(self.inputs, values), *_constants(values[len(self.inputs) :])]

    def _state(self, like: Any, program: Program, **groups: Sequence[Dual]) -> list[Any]:
        return _picked(self.fields, _pushed(like.tape, program, groups))

    def lift(self, *values: Any) -> list[Any]:
        item = self._item(values[0].ones_like(dtype=torch.bool), values)
        return self._state(values[0], self.base.program("alone"), item=item)

    def merge(self, old: Values, new: Values) -> list[Any]:
        sides = {"old": _paired(self.fields, old), "new": _paired(self.fields, new)}
        return self._state(old[0], self.base.program("merge"), **sides)

    def push(self, hint: str, state: Values, valid: Any, *values: Any) -> list[Any]:
        groups = {"state": _paired(self.fields, state), "item": self._item(valid, values)}
        return self._state(valid, self.base.program(hint), **groups)

    def start(self, state: Values, *values: Any) -> list[Any]:
        """An anchor may come from outside the window, so like its value its tangent has to be finite."""
        count, edge = len(self.base.inputs), len(self.inputs)
        finite = [each.where(each.isfinite(), 0) for each in values[count:edge]]
        return self.push(
            "start", state, values[0].ones_like(dtype=torch.bool), *values[:count], *finite, *values[edge:]
        )

    def fold(self, items: Sequence[Values]) -> list[Any]:
        joined = [dual for valid, *values in items for dual in self._item(valid, values)]
        return self._state(items[0][0], self.base.program("fold", len(items)), items=joined)

    def monoid(self) -> Monoid:
        base = self.base
        hints: dict[str, Any] = {"start": self.start, "fold": self.fold, "view_of_both": _Both}
        hints |= {name: functools.partial(self.push, name) for name in ("push", "push_front", "push_centred")}
        empty = [*base.empty, *[0] * (len(self.fields) - len(base.fields))]
        flags = base.monoid.commutes, base.monoid.placed, base.monoid.exact
        return Monoid(self.lift, self.merge, empty, *flags, **{name: hints[name] for name in hints if base.has(name)})

    def admits(self, inside: Any, values: Values) -> Any:
        return self.base.read(values[: len(self.base.inputs)], [inside, inside], ())[0]

    def finish(self, view: Any, place: Place, sides: Sequence[Slot]) -> list[Dual]:
        formula, states = ("finish_both", view._asdict()) if isinstance(view, _Both) else ("finish", {"state": view})
        groups = {name: _paired(self.fields, fields) for name, fields in states.items()}
        groups |= {"own": _paired(self.inputs, place.own), "sides": _paired(sides, place.sides)}
        tape = next(iter(groups.values()))[0].value.tape
        return _pushed(tape, self.base.program(formula), groups | {"where": [Dual(place.position)]}, place.numbers)


def of_reduction(
    base: Reduction,
    moving: Flags,
    outputs: Sequence[Slot],
    sides: Sequence[Slot] = (),
    fallback: Reduction | None = None,
) -> Reduction:
    """Returns the dual of a reduction, with the given `outputs` and side inputs."""
    formulas = _DualFormulas(base, moving)
    return Reduction(
        formulas.monoid(),
        _dtypes(formulas.inputs, base.inputs),
        base.real,
        base.index,
        formulas.admits,
        lambda view, place: _picked(outputs, formulas.finish(view, place, sides)),
        sides=_dtypes(sides, base.sides),
        numbers=base.numbers,
        padding=base.padding,
        still=base.still,
        watched=base.watched,
        fallback=fallback,
    )


def _tangents_then_values(moving: Flags, first: int = 0) -> list[Slot]:
    """Results for a *Hessian-vector product*. Give them the cotangents g and then g's tangents.

    The gradient of that by the original inputs is the tangent of the original's gradient.
    """
    tangents = tangent_slots(moving, first)
    return tangents + [slot._replace(is_tangent=False) for slot in tangents]


def of_gradient(form: Derived | TwoPasses, moving: Flags) -> Derived | TwoPasses:
    """Returns a form for the tangent of a gradient. It takes the cotangents, and then their tangents.

    A `Derived` one also gives gradients by the inputs' tangents, which come last and are of no use.
    """
    if isinstance(form, Derived):
        base = form.reduction
        return Derived(of_reduction(base, moving, _tangents_then_values(are_floats(base.outputs))))
    first, second, planes = form.first, form.second, are_floats(form.first.outputs)
    summed, direct = planes[: len(second.inputs)], planes[len(second.inputs) :]
    earlier = tangent_slots(are_floats(second.sides[len(moving) + len(direct) :]), len(moving) + len(direct))
    sides = dual_slots(moving) + dual_slots(direct, len(moving)) + earlier
    return form._replace(
        first=of_reduction(
            first, moving, dual_slots(summed) + dual_slots(direct, len(summed)), dual_slots(are_floats(first.sides))
        ),
        second=of_reduction(second, summed, tangent_slots(are_floats(second.outputs)), sides),
    )


def _results(moving: Flags, with_values: bool) -> Callable[[Sequence[Dual]], list[Any]]:
    return functools.partial(_picked, (_tangents_then_values if with_values else tangent_slots)(moving))


def of_recurrence(chain: LinearRecurrence, inputs: Dtypes, moving: Flags, with_values: bool) -> LinearRecurrence:
    """Returns the dual of a recurrence. Its results are the tangents, and `with_values` then the original's results."""
    tape, slots, program = Tape(torch.float64), dual_slots(moving), chain.program
    with tracing():
        duals = _pushed(tape, program, {"inputs": _paired(slots, tape.arguments("inputs", _dtypes(slots, inputs)))})
        results = _results(are_floats(program.dtypes), with_values)(duals)
    return LinearRecurrence(simplified(tape.program(program.groups, results)), chain.reverse, chain.padding)


def of_step(step: StoredStep, moving: Flags, with_values: bool) -> StoredStep:
    """Returns the dual of a scan's step. It carries the original's fields, and then the tangent of each float one.

    Its outputs are the tangent of each float output, and `with_values` then those outputs.
    """
    tape, count = Tape(torch.float64), len(step.program.results) - len(step.carried)
    inputs, carried = dual_slots(moving), dual_slots(are_floats(step.carried))
    dtypes = _dtypes(inputs, step.inputs), _dtypes(carried, step.carried)
    with tracing():
        groups = {"inputs": _paired(inputs, tape.arguments("inputs", dtypes[0]))}
        groups["carried"] = _paired(carried, tape.arguments("carried", dtypes[1]))
        duals = _pushed(tape, step.program, groups)
        outputs = _results(are_floats(step.program.dtypes[:count]), with_values)(duals)
        return StoredStep(*dtypes, simplified(tape.program(GROUPS, [*outputs, *_picked(carried, duals[count:])])))

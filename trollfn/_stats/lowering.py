"""Lowers a statistic's `Definition` to the `Reduction` programs that kernels run.

This module applies the rules that all statistics share: which positions count, which outputs are *absent* (they have
fewer than `min_periods` values, and get the fill value), and which are *undefined* (they get NaN).
"""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from trollfn._ir.intrinsics import one_over
from trollfn._ir.monoids import Backward, Derived, Dtypes, Monoid, Place, Reduction, Scattered, TwoPasses, Values
from trollfn._ir.options import Windows
from trollfn._ir.program import Program, SafeRange, Step
from trollfn._stats.arithmetic import added, all_finite, zero_unless
from trollfn._stats.counted import counted
from trollfn._stats.definitions import Definition, Divided, Gradient, Here, Numbers, Polynomial
from trollfn._stats.float32_range import ALARM, BELOW_ALARM, CUBES_FIT, Fallback, any_outside, peaks
from trollfn._stats.paired import Pair, paired

NUMBERS = len(Numbers._fields)


class ReduceConfig(NamedTuple):
    """The settings that a call's programs depend on, apart from its statistic.

    `fallback` says when a statistic that can leave float32's range uses float64. It is None if that is never needed.
    """

    inputs: Dtypes
    real: torch.dtype
    index: torch.dtype  # type: ignore[assignment]
    propagate: bool
    numbers: int = NUMBERS  # A user's own run-time scalars come after `Numbers`.
    fallback: Fallback | None = None

    @property
    def in_float64(self) -> "ReduceConfig":
        inputs = tuple([torch.float64 if each.is_floating_point else each for each in self.inputs])
        return self._replace(inputs=inputs, real=torch.float64, fallback=None)


def _fallback_of(definition: Definition, setting: ReduceConfig) -> Fallback | None:
    return None if definition.float32_range is None else setting.fallback


def inputs_of(series: Sequence[Tensor], real: torch.dtype) -> Dtypes:
    return (real if series[0].is_floating_point() else series[0].dtype,) * len(series)


def numbers_of(windows: Windows) -> Numbers:
    return Numbers(windows.min_periods, windows.fill_value, windows.ddof, windows.eps, windows.before + 1)


def _counts_nans(definition: Definition, setting: ReduceConfig) -> bool:
    return setting.propagate and not definition.is_ieee


def monoid_of(definition: Definition, setting: ReduceConfig) -> Monoid:
    """Returns the definition's monoid, with a count as the first field of its state."""
    monoid = definition.monoid
    if len(setting.inputs) < definition.series:
        monoid = monoid._replace(placed=True)
    if definition.counts:
        return monoid
    if not _counts_nans(definition, setting):
        return counted(monoid, setting.real)

    def holds_nan(values: Values) -> Tensor:
        return functools.reduce(operator.or_, [each != each for each in values[: definition.series]])

    return counted(monoid._replace(empty=None), setting.real, holds_nan)


class _Window(NamedTuple):
    """One output's window, as a finish sees it."""

    view: Any
    here: Here
    present: Tensor
    sound: Tensor | None  # whether it has the values that the statistic needs, and no NaN; None for always


def _opened(definition: Definition, view: Any, place: Place) -> _Window:
    count, numbers = pytree.tree_leaves(view)[0], Numbers(*place.numbers[:NUMBERS])
    conditions = [] if definition.takes_nothing else [count > 0]
    if not definition.counts:
        view, conditions = view.inner, conditions + [nans == 0 for nans in view.nans]
    sound = functools.reduce(operator.and_, conditions) if conditions else None
    return _Window(view, Here(count, place.own, place.position, numbers), count >= numbers.min_periods, sound)


def _answer(value: Tensor, window: _Window, nan_is_a_value: bool) -> Tensor:
    """Sets undefined outputs to NaN, and absent ones to the fill value. Neither passes a gradient back."""
    numbers = window.here.numbers
    if not value.dtype.is_floating_point:
        return value.where(window.present, numbers.fill_value.to(value.dtype) + numbers.eps.to(value.dtype))
    value = value if nan_is_a_value else value.where(value == value, value.detach())
    value = value if window.sound is None else value.where(window.sound, math.nan)
    return value.where(window.present, numbers.fill_value.to(value.dtype))


def _reduction(
    definition: Definition, setting: ReduceConfig, outputs: Callable[[_Window, Place], Values], **more: Any
) -> Reduction:
    def finish(view: Any, place: Place) -> Values:
        return outputs(_opened(definition, view, place), place)

    watched = definition.float32_range if setting.fallback else None
    return _finished(monoid_of(definition, setting), definition, setting, finish, watched=watched, **more)


def _finished(
    monoid: Monoid, definition: Definition, setting: ReduceConfig, finish: Callable[[Any, Place], Values], **more: Any
) -> Reduction:
    def admits(inside: Tensor, values: Values) -> Tensor:
        if setting.propagate or definition.usable is None:
            return inside
        usable = definition.usable(values[: definition.series])
        return usable if setting.inputs[0].is_floating_point else inside  # Floats are NaN outside the series.

    still, dtypes = 1 + _counts_nans(definition, setting), (setting.inputs, setting.real, setting.index)
    return Reduction(monoid, *dtypes, admits, finish, numbers=setting.numbers, still=still, **more)


def _fallback(
    definition: Definition, setting: ReduceConfig, outputs: Callable[[_Window, Place], Values], count: int
) -> Reduction:
    """Returns a reduction that recomputes the `count` outputs in float64 for the windows that are out of range.

    It takes the float32 outputs as side inputs, and returns them unchanged for the other windows.
    """
    wide, safe = setting.in_float64, definition.float32_range
    assert safe is not None

    def finish(view: Pair, place: Place) -> Values:
        pairs = zip(outputs(_opened(definition, view.main, place), place), place.sides, strict=True)
        return [new.float().where(any_outside(view.extra, safe), old) for new, old in pairs]

    monoid = paired(monoid_of(definition, wide), peaks(len(wide.inputs)))
    return _finished(monoid, definition, wide, finish, sides=(setting.real,) * count)


def _through(epilogue: Program, answer: Any, series: Values) -> Any:
    def argument(step: Step) -> Any:
        group, index = step.detail
        if group == "numbers":
            return answer.tape.record("argument", step.dtype, detail=step.detail)
        return [answer, *series][index]

    return answer.tape.replay(epilogue, argument)[0]


def of_values(definitions: Sequence[Definition], setting: ReduceConfig, sample: Any = None) -> Reduction:
    """Returns one reduction for the outputs of definitions that differ only in their finish."""
    first, fallback = definitions[0], _fallback_of(definitions[0], setting)

    def outputs(window: _Window, place: Place) -> Values:
        values = pytree.tree_leaves([each.finish(window.view, window.here) for each in definitions])
        answers = [_answer(value, window, first.usable is None) for value in values]
        for at, each in enumerate(definitions):
            if each.epilogue is not None:
                answers[at] = _through(each.epilogue, answers[at], place.own)
        return answers

    if fallback is not Fallback.IF_FLAGGED:
        return _reduction(first, setting.in_float64 if fallback else setting, outputs, sample=sample)
    again = _fallback(first, setting, outputs, sum(each.outputs for each in definitions))
    return _reduction(first, setting, outputs, fallback=again)


def grouped(definitions: Sequence[Definition], setting: ReduceConfig) -> tuple[tuple[Reduction, ...], list[int]]:
    """Returns one reduction for each monoid that the definitions need, and the order in which they give the outputs."""
    groups: dict[Definition, list[int]] = {}
    for index, each in enumerate(definitions):
        groups.setdefault(each._replace(finish=None, gradient=None, quicker=None, epilogue=None), []).append(index)  # type: ignore[arg-type]
    reductions = tuple(of_values([definitions[index] for index in group], setting) for group in groups.values())
    starts = list(itertools.accumulate([each.outputs for each in definitions], initial=0))
    return reductions, [at for group in groups.values() for index in group for at in range(*starts[index : index + 2])]


def _passes(window: _Window) -> Tensor:
    return window.present if window.sound is None else window.present & window.sound


def _selected_position(window: _Window) -> Tensor:
    return window.view.position.where(_passes(window), -1)  # type: ignore[no-any-return]


def with_positions(definition: Definition, setting: ReduceConfig) -> Reduction:
    """Returns a reduction that gives a selection's value and then its position, or -1 if no gradient passes."""

    def outputs(window: _Window, place: Place) -> Values:
        value = definition.finish(window.view, window.here)
        return [_answer(value, window, definition.usable is None), _selected_position(window)]

    return _reduction(definition, setting, outputs)


def _over_transposed(
    sums: Monoid, inputs: Dtypes, setting: ReduceConfig, finish: Any, sides: Dtypes, **more: Any
) -> Reduction:
    def admits(inside: Tensor, values: Values) -> Tensor:
        return torch.ones_like(inside)  # Zeros add nothing.

    dtypes = inputs, setting.real, setting.index
    return Reduction(sums, *dtypes, admits, finish, sides=sides, numbers=setting.numbers, padding=0.0, **more)


def _unless_missing(gradients: Values, series: Values, takes_infinity: bool) -> Values:
    """Zeroes the gradient of missing values.

    If NaN propagates, no window that holds a NaN has passed a gradient back.
    """
    return gradients if takes_infinity else zero_unless(all_finite(series), list(gradients))


def _divided(definition: Definition, form: Divided, setting: ReduceConfig) -> TwoPasses:
    """Lowers a `Divided` gradient.

    The first pass negates the divisor where the output's own value is missing, so the second need not read that value.
    """

    def divisor(window: _Window, place: Place) -> Values:
        size = form.divisor(window.view, window.here).where(_passes(window), 0).clamp(min=0.5)
        return [size if setting.propagate else size.where(all_finite(place.own), -size)]

    def share(grad: Tensor, divisor: Tensor) -> Tensor:
        return torch.where(divisor.abs() >= 1, grad * one_over(divisor.abs()), 0)

    def finish(total: Tensor, place: Place) -> Values:
        return [total.where(place.own[1] > 0, 0)]

    definition = definition._replace(monoid=form.monoid, counts=False, float32_range=None)
    sums = Monoid(share, added, commutes=True)
    second = _over_transposed(sums, (setting.real,) * 2, setting, finish, setting.inputs)
    return TwoPasses(_reduction(definition, setting, divisor), second, divisors=True)


def _polynomial(definition: Definition, form: Polynomial, setting: ReduceConfig, mends: bool) -> TwoPasses:
    """With `mends` this is a fallback. It replaces an earlier gradient only at the inputs of windows out of range."""
    count, sizes, safe = len(setting.inputs), [], definition.float32_range
    # A position's spread is never extreme.
    variances = form.variances if (setting.fallback or mends) and count == definition.series else None

    def terms(window: _Window, place: Place) -> Values:
        polynomial, direct = form.terms(definition.finish, window.view, window.here, *place.sides)
        sizes.append(len(pytree.tree_leaves(polynomial)))
        first, *others = zero_unless(_passes(window), pytree.tree_leaves([polynomial, direct]))
        if variances is not None and not mends:
            first = torch.where(any_outside(variances(window.view), CUBES_FIT), ALARM, first)
        return [first, *others]

    def finish(polynomial: Any, place: Place) -> Values:
        series, direct = place.sides[:count], place.sides[count:]
        gradients = list(form.at(polynomial, *series, *[place.position] * first.monoid.placed))[:count]
        gradients = added(gradients, list(direct)) if direct else gradients
        return _unless_missing(gradients, series, setting.propagate and form.takes_infinity)

    def marked_terms(view: Pair, place: Place) -> Values:
        assert safe is not None
        window, is_outside = _opened(definition, view.main, place), any_outside(view.extra, safe)
        if variances is not None:  # The margin takes in every window that has set the alarm in float32.
            is_outside |= any_outside(variances(window.view), SafeRange(CUBES_FIT.least * 1.01, CUBES_FIT.most / 1.01))
        return [is_outside.to(setting.real), *terms(window, place)]

    def mended(sums: Pair, place: Place) -> Values:
        gradients, earlier = finish(sums.main, place._replace(sides=place.sides[:-count])), place.sides[-count:]
        return [new.where(sums.extra > 0, old) for new, old in zip(gradients, earlier, strict=True)]

    definition, cotangents = (
        definition._replace(monoid=form.monoid or definition.monoid),
        (setting.real,) * definition.outputs,
    )
    if not mends:
        first = _reduction(definition, setting, terms, sides=cotangents)
        planes, watched = first.outputs, variances and BELOW_ALARM
        sides = setting.inputs + planes[sizes[0] :]
        return TwoPasses(
            first, _over_transposed(form.sums, planes[: sizes[0]], setting, finish, sides, watched=watched)
        )
    first = _finished(
        paired(monoid_of(definition, setting), peaks(count)), definition, setting, marked_terms, sides=cotangents
    )
    planes, marks = first.outputs, Monoid(lambda mark, *fields: mark, torch.add, 0, commutes=True)
    sums = paired(form.sums._replace(lift=lambda mark, *fields: form.sums.lift(*fields)), marks)
    sides = setting.inputs + planes[1 + sizes[0] :] + setting.inputs
    return TwoPasses(first, _over_transposed(sums, planes[: 1 + sizes[0]], setting, mended, sides), mends=True)


def gradients_of(definition: Definition, setting: ReduceConfig, of_queries: bool = False) -> tuple[Backward, ...]:
    """Returns the gradient's programs, and then any fallback, which mends the gradient if the flag is raised."""
    fallback = _fallback_of(definition, setting)
    # Queries cannot raise the flag where only their gradient's own terms leave the range, so they start in float64.
    if fallback is not Fallback.IF_FLAGGED or of_queries:
        return (_gradient_of(definition, setting.in_float64 if fallback else setting, of_queries),)
    form = definition.gradient
    assert isinstance(form, Polynomial)
    return _polynomial(definition, form, setting, False), _polynomial(definition, form, setting.in_float64, True)


def _gradient_of(definition: Definition, setting: ReduceConfig, of_queries: bool) -> Backward:
    """Lowers one gradient. The queries that read a position are not a range, so they cannot use a two-pass form."""
    form = definition.gradient
    if of_queries and form is not Gradient.SELECTED:
        return Derived(of_values([definition], setting))
    if isinstance(form, Divided):
        return _divided(definition, form, setting)
    if isinstance(form, Polynomial):
        return _polynomial(definition, form, setting, False)
    if form is Gradient.SELECTED:
        return Scattered(_reduction(definition, setting, lambda window, _: [_selected_position(window)]))
    reduction = of_values([definition], setting)
    if form is not Gradient.DERIVED or not reduction.finishes_state_alone:
        raise NotImplementedError("trollfn: no gradient can be derived for a finish that looks at its own position")
    return Derived(reduction)

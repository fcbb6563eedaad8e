"""Lowers an exponentially weighted statistic to the `LinearRecurrence` programs that kernels run."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from trollfn._eager.basics import widest
from trollfn._ir import duals
from trollfn._ir.monoids import Dtypes, Values
from trollfn._ir.options import Decay
from trollfn._ir.program import Program, SafeRange
from trollfn._ir.recurrence_autodiff import derived
from trollfn._ir.recurrences import WATCHED, InParts, LinearRecurrence, RecurrenceGradient, link, tally
from trollfn._ir.tracer import trace
from trollfn._stats.ewm import chunked as parts
from trollfn._stats.ewm.formulas import Rules, Steps, Weighted
from trollfn._stats.ewm.gradients import gradients_of, notes_of
from trollfn._stats.ewm.registry import count_of_outputs, named
from trollfn._stats.float32_range import any_outside


class EwmConfig(NamedTuple):
    """The settings that a call's recurrences depend on. Their first input is alpha, unless alpha is a scalar."""

    name: str
    series: int
    real: torch.dtype  # the dtype of the arithmetic
    acc_dtype: torch.dtype  # the dtype that a gradient has to fit in
    alpha: torch.dtype | None  # None if alpha is a run-time scalar
    uneven: bool  # See `Steps`.
    flags: tuple[bool | None, ...] = (None,) * 3  # adjust, ignore_na and bias, or None to read one at run time
    is_watched: bool = False  # whether `Steps.sizes` follow the outputs, for a kernel's range check
    has_float64: bool = True  # whether the device supports float64
    mends: bool = False  # whether a gradient takes an earlier one, and replaces only the segments out of range
    moving: tuple[bool, ...] = ()  # In forward mode, which inputs have a tangent. The tangents follow the inputs.

    @property
    def statistic(self) -> Weighted:
        return named(self.name, self.series, self.acc_dtype)


def in_the_widest_float(series: Values, alpha: Tensor | None, name: str, decay: Decay) -> EwmConfig:
    """Returns a config that computes in the device's widest float.

    Rounding a decay close to 1 to float32 changes it noticeably, so only GPU kernels use a narrower float.
    """
    real, flags = widest(series[0].device), (decay.adjust, decay.ignore_na, decay.bias)
    # With a decay for each step, the newest value can weigh far less than the one before.
    is_uneven = not decay.adjust and alpha is not None and bool(alpha.shape[-1] > 1)
    dtype = None if alpha is None else real
    return EwmConfig(name, len(series), real, decay.acc_dtype, dtype, is_uneven, flags, False, real == torch.float64)


def numbers_of(decay: Decay) -> Rules:
    return Rules(decay.adjust, decay.ignore_na, decay.bias, decay.min_periods, decay.eps, decay.fill_value, decay.rate)


def _traced(setting: EwmConfig, formula: Callable[..., Values], dtypes: Sequence[torch.dtype]) -> Program:
    """Traces `formula`, which takes alpha, the other inputs and the rules."""

    def flat(inputs: Values, numbers: Values) -> Values:
        rules = Rules(*numbers)
        flags = [rules.adjust != 0, rules.ignore_na != 0, rules.bias != 0]
        pairs = zip(flags, setting.flags, strict=True)
        flags = [flag if known is None else torch.full_like(flag, known) for flag, known in pairs]
        rules = rules._replace(adjust=flags[0], ignore_na=flags[1], bias=flags[2])
        return formula(None, inputs, rules) if setting.alpha is None else formula(inputs[0], inputs[1:], rules)

    wide = torch.float64 if None in setting.flags else setting.real
    numbers = Rules(*[setting.real] * len(Rules._fields))._replace(alpha=wide)
    return trace(flat, setting.real, inputs=[*([setting.alpha] if setting.alpha else []), *dtypes], numbers=numbers)


def _forward(setting: EwmConfig, formula: Callable[[Steps, Values], Values], more: int = 0) -> Program:
    count = setting.statistic.series

    def of_inputs(alpha: Any, inputs: Values, rules: Rules) -> Values:
        steps = Steps(setting.statistic, inputs, alpha, rules, setting.uneven, setting.acc_dtype, setting.has_float64)
        return formula(steps, inputs[count:])

    return _traced(setting, of_inputs, [setting.real] * (count + more))


@functools.cache
def _in_parts(setting: EwmConfig) -> InParts | None:
    statistic, real = setting.statistic, setting.real
    if not statistic.products or statistic.answers or statistic.more or setting.uneven:
        return None
    steps, given = _forward(setting, lambda steps, _: parts.of_step(steps)), parts.given_to_parts(statistic)
    size = len(steps.results)

    def of_run(inputs: Values) -> Values:
        return parts.of_run(statistic, [inputs[at : at + size] for at in range(0, len(inputs), size)])

    def fold(run: int) -> Program:
        return trace(of_run, real, inputs=steps.dtypes * run)

    runs = trace(lambda inputs, _: parts.over_runs(statistic, inputs), real, inputs=fold(1).dtypes, numbers=())
    wide = [torch.float64] * len(given)
    combination = trace(lambda inputs, _: parts.over_parts(statistic, inputs), torch.float64, inputs=wide, numbers=())
    return InParts(steps, fold, runs, combination, given)


def _over_parts(setting: EwmConfig) -> LinearRecurrence | None:
    if setting.name != "mean" or not setting.flags[0]:
        return None
    maps = [torch.float64] * (10 if setting.acc_dtype == torch.float64 else 6)
    return LinearRecurrence(
        trace(lambda inputs, _: parts.mean_over_parts(inputs), torch.float64, inputs=maps, numbers=())
    )


def _inputs_of(setting: EwmConfig) -> Dtypes:
    alpha, statistic = [setting.alpha] if setting.alpha else [], setting.statistic
    return (*alpha, *[setting.real] * (statistic.series + statistic.more))


def _dual_of(setting: EwmConfig, with_values: bool) -> LinearRecurrence:
    assert not setting.is_watched
    return duals.of_recurrence(of_values(setting._replace(moving=())), _inputs_of(setting), setting.moving, with_values)


@functools.cache
def of_values(setting: EwmConfig) -> LinearRecurrence:
    """Returns the forward recurrence. Its inputs are the series, and then any extra inputs of the statistic.

    In forward mode its results are the tangents.
    """
    if setting.moving:
        return _dual_of(setting, with_values=False)

    def formula(steps: Steps, more: Values) -> Values:
        return [*steps.answer(more), *(steps.sizes if setting.is_watched else [])]

    program = _forward(setting, formula, setting.statistic.more)
    return LinearRecurrence(program, in_parts=_in_parts(setting), over_parts=_over_parts(setting))


def in_float64(setting: EwmConfig) -> EwmConfig:
    return setting._replace(real=torch.float64, alpha=setting.alpha and torch.float64, is_watched=False)


def _lost_so_far(steps: Steps) -> Tensor:
    """Counts the steps so far that are out of float32's range."""
    is_outside = any_outside(steps.sizes, SafeRange(WATCHED.least / 4, WATCHED.most * 4))
    return tally("out of range", is_outside.to(steps.real)).after


@functools.cache
def fallback_of(setting: EwmConfig, outputs: int) -> LinearRecurrence:
    """Returns the float64 recurrence that replaces the outputs from the first out-of-range step onward.

    It takes the `outputs` of `of_values` as extra inputs. Its margin is wider than any rounding error, so a step that
    it finds out of range has certainly raised the flag.
    """

    def formula(steps: Steps, earlier: Values) -> Values:
        is_lost = _lost_so_far(steps) > 0
        return [new.float().where(is_lost, old.float()) for new, old in zip(steps.answer(()), earlier, strict=True)]

    return LinearRecurrence(_forward(in_float64(setting), formula, outputs))


@functools.cache
def derived_gradient_of(setting: EwmConfig, learns: bool) -> RecurrenceGradient:
    """Derives the gradient with respect to each input of `of_values`. Alpha is included only with `learns`.

    In forward mode it derives the gradient's tangent, from the cotangents and then their tangents.
    """
    inputs, outputs = _inputs_of(setting), count_of_outputs(setting.name, setting.series)
    wanted = range(0 if learns or not setting.alpha else 1, len(inputs))
    if not setting.moving:
        return derived(of_values(setting), inputs, outputs, wanted, setting.real)
    inputs += tuple(itertools.compress(inputs, setting.moving))
    return derived(_dual_of(setting, with_values=True), inputs, 2 * outputs, wanted, setting.real)


@functools.cache
def gradient_of(setting: EwmConfig, learns: bool) -> RecurrenceGradient:
    """Returns the hand-written gradient's two passes.

    The outputs are each series' gradient, then with `learns` alpha's gradient at each step, and last any `Steps.sizes`.
    """
    early, structures = bool(setting.statistic.products), []

    def first(steps: Steps, more: Values) -> Values:
        leaves, structure = pytree.tree_flatten(notes_of(steps, more[0] if early else None, learns))
        structures.append(structure)
        if setting.mends:
            return [*leaves, _lost_so_far(steps), *more[1:]]
        return [*leaves, *(steps.sizes if setting.is_watched else [])]

    def second(alpha: Any, inputs: Values, rules: Rules) -> Values:
        count = structures[0].num_leaves
        notes, sizes, grad = inputs[:count], inputs[count:] if early else [], None if early else inputs[-1]
        gradients = gradients_of(
            setting.statistic, pytree.tree_unflatten(notes, structures[0]), alpha, grad, rules, learns
        )
        if early and setting.real != setting.acc_dtype:  # Over a flat stretch a spread decays without end.
            gradients = [each.where(each.abs() <= torch.finfo(setting.acc_dtype).max, 0) for each in gradients]
        if setting.mends:  # A step out of range reaches the gradients both before it and after it.
            is_lost = tally("reached", sizes[0].clamp(max=1)).after > 0
            return [new.where(is_lost, old) for new, old in zip(gradients, sizes[1:], strict=True)]
        return [*gradients, *sizes]

    notes = _forward(setting, first, early + setting.mends * (setting.series + learns))
    backward = _traced(setting, second, [*notes.dtypes, *[setting.real] * (not early)])
    return RecurrenceGradient(
        LinearRecurrence(notes, in_parts=None if setting.mends else _in_parts(setting)),
        LinearRecurrence(backward, reverse=True, padding=0.0),
        early,
    )


@functools.cache
def affine(reverse: bool, has_initial: bool) -> LinearRecurrence:
    """Returns the recurrence y = a y + b. Its inputs are a first-step flag, a, b, and optionally the initial value."""

    def formula(inputs: Values, numbers: Values) -> Values:
        is_first, a, b, *initial = inputs
        b = torch.where(is_first, a * initial[0] + b, b) if initial else b
        a = torch.where(is_first, 0, a)
        return [link("y", a, 1 - a, b).after]

    inputs = [torch.bool, *[torch.float64] * (2 + has_initial)]
    return LinearRecurrence(trace(formula, torch.float64, inputs=inputs, numbers=()), reverse, padding=0.0)

"""The ops behind `stream`'s expanding and exponential statistics. Each gives its results, and then what it carries.

Position 0 of a piece holds a missing value, and stands for everything before it.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from trollfn._eager.basics import widest
from trollfn._eager.interpreter import Interpreter
from trollfn._eager.reduce import ReductionRunner
from trollfn._eager.segments import cuts_of
from trollfn._eager.windows import extent_of
from trollfn._ir import serialize
from trollfn._ir.monoids import Dtypes, Reduction
from trollfn._ir.options import Decay, Windows
from trollfn._ir.program import Program
from trollfn._ir.tracer import trace
from trollfn._ops.dispatch_guards import may_be_differentiated
from trollfn._ops.ewm import RULES, recurrences, wide_setting
from trollfn._ops.programs import loaded_for, program_op
from trollfn._ops.registration import define_composite, given
from trollfn._ops.windows import JOINT, WINDOWS
from trollfn._stats.definitions import Definition
from trollfn._stats.ewm import lowering
from trollfn._stats.lowering import NUMBERS, ReduceConfig, inputs_of, numbers_of, of_values
from trollfn._stats.registry import STATISTICS, joint_named
from trollfn._stats.stream_format import Saving, links_of, resumed_links, saved_links

Tensors = Sequence[Tensor]


class RunningReduction(NamedTuple):
    """An expanding statistic, and a user's own run-time numbers."""

    reduction: Reduction
    saving: Saving
    numbers: Sequence[float] = ()


@functools.lru_cache(maxsize=1024)
def _prepared(name: str | None, definitions: tuple[Definition, ...], setting: ReduceConfig) -> tuple[Reduction, Saving]:
    reduction = of_values(definitions, setting)
    return reduction, Saving(name, definitions[0], reduction, setting.propagate)


@functools.lru_cache(maxsize=1024)
def _program(conversion: Callable[[Tensors], Tensors], real: torch.dtype, dtypes: Dtypes) -> Program:
    return trace(conversion, real, fields=dtypes)


@functools.lru_cache(maxsize=1024)
def _as_combine(reduction: Reduction) -> str:
    fields, real = reduction.fields, reduction.real
    lift, finish = trace(list, real, series=fields), trace(list, real, state=fields)
    return serialize.write(
        serialize.StoredStatistic(real, fields, (), False, False, None, lift, reduction.program("merge"), finish)
    )


def so_far(formulas: ReductionRunner, states: Tensors, windows: Windows, numbers: Sequence[float]) -> Tensors:
    reduction = formulas.reduction
    if not (torch.compiler.is_compiling() and reduction.is_traced):
        return extent_of(windows).reduce(formulas.merge, states, reduction.empty)
    # As an op, the scan does not tie a graph to one length.
    plain = Windows(windows.before, windows.after, segments=windows.segments)
    return program_op(list(states), _as_combine(reduction), [0.0] * NUMBERS + [*numbers], reduction.real, plain)  # type: ignore[no-any-return]


def formulas_of(running: RunningReduction, tensors: Tensors, windows: Windows) -> ReductionRunner:
    differentiable = may_be_differentiated(tensors)
    numbers = [*numbers_of(windows), *running.numbers]
    return ReductionRunner(running.reduction, Interpreter(tensors[0].device, numbers, differentiable))


def carry_on(running: RunningReduction, inputs: Tensors, carried: Tensors, windows: Windows) -> list[Tensor]:
    """What is carried is the steps so far, and then what `saving` gives. At first it is empty."""
    x, (reduction, saving, numbers) = inputs[0], running
    formulas = formulas_of(running, [*inputs, *carried], windows)

    def converted(conversion: Callable[[Tensors], Tensors], fields: Tensors) -> Tensors:
        if reduction.is_traced:
            program = _program(conversion, reduction.real, tuple(each.dtype for each in fields))
            conversion = functools.partial(formulas.interpreter, program)
        return [each.expand(*x.shape[:-1], 1) for each in conversion(fields)]

    offsets = torch.arange(x.shape[-1], device=x.device)
    position = offsets + carried[0] if carried else offsets
    states = formulas.states(formulas.item(inputs, offsets > 0, position), x)
    if carried:
        earlier = converted(saving.resume, carried[1:])
        states = [torch.cat([first, each[..., 1:]], -1) for first, each in zip(earlier, states, strict=True)]
    states = so_far(formulas, states, windows, numbers)
    results = [each.expand_as(x) for each in formulas("finish", states, inputs, (), [position])]
    ends = [position[-1], *converted(saving.save, [each[..., -1:] for each in states])]
    # A view would keep the piece.
    return results + [each.clone(memory_format=torch.contiguous_format) for each in ends]


def running_of(series: Tensors, names: Sequence[str], windows: Windows) -> RunningReduction:
    real = widest(series[0].device)
    return _summing_of(tuple(names), ReduceConfig(inputs_of(series, real), real, torch.int64, windows.propagate))


@functools.cache
def _summing_of(names: tuple[str, ...], setting: ReduceConfig) -> RunningReduction:
    return RunningReduction(*_prepared(names[0], tuple(STATISTICS[name] for name in names), setting))


def running_of_program(inputs: Tensors, program: str, numbers: Sequence[float], windows: Windows) -> RunningReduction:
    loaded = loaded_for(inputs, program, numbers)
    return RunningReduction(
        *_prepared(None, (loaded.definition,), loaded.setting(torch.int64, windows.propagate)), numbers
    )


def running_of_joint(inputs: Tensors, name: str, has_weights: bool, windows: Windows) -> RunningReduction:
    real, definition = widest(inputs[0].device), joint_named(name, len(inputs), has_weights, windows.acc_dtype)
    setting = ReduceConfig((real,) * len(inputs), real, torch.int64, windows.propagate)
    return RunningReduction(*_prepared(f"{name} with weights" if has_weights else name, (definition,), setting))


def _expanding(x: Tensor, y: Tensor | None, carried: Tensors, names: Sequence[str], windows: Windows) -> list[Tensor]:
    return carry_on(running_of(given(x, y), names, windows), given(x, y), carried, windows)


def _own(inputs: Tensors, carried: Tensors, program: str, numbers: Sequence[float], windows: Windows) -> list[Tensor]:
    return carry_on(running_of_program(inputs, program, numbers, windows), inputs, carried, windows)


def _joint(inputs: Tensors, carried: Tensors, name: str, has_weights: bool, windows: Windows) -> list[Tensor]:
    return carry_on(running_of_joint(inputs, name, has_weights, windows), inputs, carried, windows)


def carry_links_on(series: Tensors, alpha: Tensor | None, carried: Tensor, name: str, decay: Decay) -> list[Tensor]:
    x, inputs, setting = series[0], given(alpha, *series), wide_setting(series, alpha, name, decay)
    links = resumed_links(links_of(name, len(series)), carried.split(1, -1))
    differentiable = may_be_differentiated([*inputs, carried])
    engine = recurrences(x, decay, differentiable, None if decay.segments is None else cuts_of(decay.segments), links)
    results = [each.expand_as(x) for each in engine.outputs(lowering.of_values(setting), inputs)]
    return [*results, torch.cat(saved_links(links), -1)]


continue_expanding_op = define_composite(
    "continue_expanding(Tensor x, Tensor? y, Tensor? segments, Tensor[] carried, str[] names, SymInt ddof, float eps,"
    f" {WINDOWS}) -> Tensor[]",
    _expanding,
    Windows,
)
continue_program_op = define_composite(
    f"continue_program(Tensor[] inputs, Tensor? segments, Tensor[] carried, str program, float[] numbers, {WINDOWS})"
    " -> Tensor[]",
    _own,
    Windows,
)
continue_joint_op = define_composite(
    f"continue_joint(Tensor[] inputs, Tensor? segments, Tensor[] carried, {JOINT}) -> Tensor[]", _joint, Windows
)
continue_links_op = define_composite(
    "continue_links(Tensor[] series, Tensor alpha, Tensor? segments, Tensor carried, str name, ScalarType acc_dtype,"
    f" {RULES}) -> Tensor[]",
    carry_links_on,
    Decay,
)
define_composite(  # Programs exported by the first release have this form of it.
    f"continue_ewm(Tensor x, Tensor? y, Tensor alpha, Tensor? segments, Tensor carried, str name, {RULES})"
    " -> (Tensor, Tensor)",
    lambda x, y, *rest: tuple(carry_links_on(given(x, y), *rest)),
    Decay,
)

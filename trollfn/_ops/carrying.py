"""Carries an expanding or exponential statistic on from a saved state. Each call gives its results and the new state.

Position 0 of a chunk holds a missing value, and stands for everything before it.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from trollfn._eager.basics import given, widest
from trollfn._eager.interpreter import Interpreter
from trollfn._eager.recurrence import Recurrences
from trollfn._eager.reduce import ReductionRunner
from trollfn._eager.segments import cuts_of
from trollfn._eager.windows import extent_of
from trollfn._ir.monoids import Dtypes, Reduction
from trollfn._ir.options import Decay, Windows
from trollfn._ir.program import Program
from trollfn._ir.tracer import trace
from trollfn._ops import links, monoids
from trollfn._ops.affine import affine
from trollfn._ops.algebras import Names, Tensors
from trollfn._runtime.guards import may_be_differentiated
from trollfn._stats.definitions import Definition
from trollfn._stats.ewm import lowering
from trollfn._stats.lowering import ReduceConfig, inputs_of, numbers_of, of_values
from trollfn._stats.stream_format import Saving, links_of, resumed_links, saved_links


class RunningReduction(NamedTuple):
    """An expanding statistic, and a user's own run-time numbers."""

    reduction: Reduction
    saving: Saving
    numbers: Sequence[float] = ()

    def count_carried(self) -> int:
        """Returns how many tensors its state has. The first is the number of steps."""
        return 1 + len(_program(self.saving.save, self.reduction.real, self.reduction.fields).results)


@functools.lru_cache(maxsize=1024)
def _prepared(name: str | None, definitions: tuple[Definition, ...], setting: ReduceConfig) -> tuple[Reduction, Saving]:
    reduction = of_values(definitions, setting)
    return reduction, Saving(name, definitions[0], reduction, setting.propagate)


@functools.lru_cache(maxsize=1024)
def _program(conversion: Callable[[Tensors], Tensors], real: torch.dtype, dtypes: Dtypes) -> Program:
    return trace(conversion, real, fields=dtypes)


def so_far(runner: ReductionRunner, states: Tensors, windows: Windows, numbers: Sequence[float]) -> Tensors:
    """Merges each position's state with all before it."""
    return extent_of(windows).reduce(runner.merge, states, runner.reduction.empty)


def formulas_of(running: RunningReduction, tensors: Tensors, windows: Windows) -> ReductionRunner:
    differentiable = may_be_differentiated(tensors)
    numbers = [*numbers_of(windows), *running.numbers]
    return ReductionRunner(running.reduction, Interpreter(tensors[0].device, numbers, differentiable))


def carry_on(
    running: RunningReduction,
    inputs: Tensors,
    carried: Tensors,
    windows: Windows,
    scan: Callable[..., Tensors] = so_far,
) -> list[Tensor]:
    """What is carried is the steps so far, of all series or of each, and what `saving` gives. At first it is empty."""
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
    states = scan(formulas, states, windows, numbers)
    results = [each.expand_as(x) for each in formulas("finish", states, inputs, (), [position])]
    steps = position[-1] if position.ndim == 1 else position[..., -1:]
    ends = [steps, *converted(saving.save, [each[..., -1:] for each in states])]
    # A view would keep the piece.
    return results + [each.clone(memory_format=torch.contiguous_format) for each in ends]


def running_of(inputs: Tensors, names: Names, windows: Windows) -> RunningReduction:
    """The arguments are those of the op `reduce`. A stream keeps a built-in statistic's state in the widest float."""
    definitions, real = monoids.definitions_for(inputs, names, windows), widest(inputs[0].device)
    if names[0] == monoids.CUSTOM:
        config = monoids.config_for(inputs, names, windows)._replace(index=torch.int64)
        return RunningReduction(*_prepared(None, definitions, config), windows.parameters)
    config = ReduceConfig(inputs_of(inputs, real), real, torch.int64, windows.propagate)
    return RunningReduction(*_prepared(names[0] + " with weights" * windows.has_weights, definitions, config))


def carry_links_on(inputs: Tensors, names: Names, decay: Decay, carried: Tensors) -> list[Tensor]:
    """The arguments are those of the op `recurrence`. One tensor is carried, with each link's last value."""
    (series, alpha), x = links.split(inputs, decay), inputs[0]
    values = resumed_links(links_of(names[0], len(series)), carried[0].split(1, -1))
    cuts, differentiable = (
        None if decay.segments is None else cuts_of(decay.segments),
        may_be_differentiated([*inputs, *carried]),
    )
    runner = Recurrences(x.device, lowering.numbers_of(decay), differentiable, affine, cuts, values)
    chain = lowering.of_values(lowering.in_the_widest_float(series, alpha, names[0], decay))
    results = [each.expand_as(x) for each in runner.outputs(chain, given(alpha, *series))]
    return [*results, torch.cat(saved_links(values), -1)]

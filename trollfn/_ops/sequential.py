"""Runs a short piece of a stream as one sequential scan. Requires that no autograd or transform is active."""

from collections.abc import Sequence

import torch
from torch import Tensor

from trollfn._backends.choice import backend_of
from trollfn._backends.interface import backend_for_tensor
from trollfn._ir.options import Decay, Windows
from trollfn._ir.program import Program
from trollfn._ops.carrying import RunningReduction
from trollfn._ops.links import split
from trollfn._runtime.guards import may_be_differentiated
from trollfn._stats import lowering as reduce_lowering
from trollfn._stats import sequential
from trollfn._stats.ewm import lowering
from trollfn._stats.stream_format import links_of

Tensors = Sequence[Tensor]
LONGEST = 256  # steps. A longer piece is worth a scan, which also rounds less.


def suits(inputs: Tensors, others: Tensors) -> bool:
    if torch.compiler.is_compiling() or inputs[0].shape[-1] > LONGEST or not inputs[0].numel():
        return False
    return not may_be_differentiated([*inputs, *others]) and backend_of(inputs[0]) != "tensor"


def _cuts(segments: Tensor | None, x: Tensor) -> list[Tensor]:
    """The ids start with that of the step before."""
    return [] if segments is None else [(segments[..., 1:] != segments[..., :-1]).expand(x.shape)]


def expanding(
    running: RunningReduction, inputs: Tensors, carried: Tensors, windows: Windows, dtype: torch.dtype
) -> list[Tensor] | None:
    """The results, and what is carried. None for a statistic with no program, or a state of other dtypes."""
    x, dtypes = inputs[0], tuple([each.dtype for each in carried])
    shape = (*x.shape[:-1], 1)
    if not running.reduction.is_traced:
        return None
    step = sequential.of_reduction(running.reduction, running.saving, dtypes, windows.segments is not None)
    if step.dtypes[-len(dtypes) :] != dtypes:
        return None
    results = [torch.empty_like(x, dtype=dtype) for _ in step.results[len(dtypes) :]]
    ends = [torch.empty_like(each) for each in carried]
    # Series may share their count of steps, and then each writes it.
    starts, written = ([each[0].expand(shape), *each[1:]] for each in (carried, ends))
    numbers = [*reduce_lowering.numbers_of(windows), *running.numbers]
    backend_for_tensor(x).scan(step, results, [*inputs, *_cuts(windows.segments, x)], written, starts, numbers)
    return results + ends


def step_of_links(given: Tensors, name: str, decay: Decay) -> tuple[Program, Sequence[float]]:
    """Returns a recurrence's step and its numbers. `given` are the inputs of its op. The step takes any alpha first."""
    (series, alpha), numbers = split(given, decay), lowering.numbers_of(decay)
    setting = lowering.in_the_widest_float(series, alpha, name, decay)
    chain = lowering.of_values(setting._replace(uneven=alpha is not None and not decay.adjust))
    has_cuts = decay.segments is not None
    return sequential.of_chain(chain, links_of(name, len(series)), len(given), len(numbers), has_cuts), numbers


def exponential(given: Tensors, name: str, decay: Decay, links: Tensor) -> list[Tensor]:
    """The results, and then the links. `given` are the inputs of the op `recurrence`."""
    (series, alpha), x, (step, numbers) = split(given, decay), given[0], step_of_links(given, name, decay)
    inputs = series if alpha is None else [alpha.expand(x.shape), *series]
    results = [torch.empty_like(x) for _ in step.results[links.shape[-1] :]]
    ends = torch.empty_like(links, memory_format=torch.contiguous_format)
    backend_for_tensor(x).scan(step, results, [*inputs, *_cuts(decay.segments, x)], [ends], [links], numbers)
    return [*results, ends]

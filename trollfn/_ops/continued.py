"""The ops `continue_reduce` and `continue_recurrence`, which a stream calls in place of `reduce` and `recurrence`."""

import functools
from collections.abc import Sequence

import torch

from trollfn._eager.reduce import ReductionRunner
from trollfn._ir import serialize
from trollfn._ir.monoids import Reduction
from trollfn._ir.options import Decay, Windows
from trollfn._ir.tracer import trace
from trollfn._ops.algebras import Names, Tensors
from trollfn._ops.carrying import carry_links_on, carry_on, running_of, so_far
from trollfn._ops.monoids import CUSTOM
from trollfn._ops.reduce import reduce_op
from trollfn._ops.registration import define_composite
from trollfn._ops.schemas import RecordSchema
from trollfn._stats.lowering import NUMBERS


@functools.lru_cache(maxsize=1024)
def _as_combine(reduction: Reduction) -> str:
    fields, real = reduction.fields, reduction.real
    lift, finish = trace(list, real, series=fields), trace(list, real, state=fields)
    return serialize.write(
        serialize.StoredStatistic(real, fields, (), False, False, None, lift, reduction.program("merge"), finish)
    )


def _scan(runner: ReductionRunner, states: Tensors, windows: Windows, numbers: Sequence[float]) -> Tensors:
    """As an op, the scan does not tie a compiled graph to one length."""
    if not torch.compiler.is_compiling():
        return so_far(runner, states, windows, numbers)
    plain = Windows(windows.before, windows.after, segments=windows.segments, parameters=[0.0] * NUMBERS + [*numbers])
    return reduce_op(list(states), [CUSTOM, _as_combine(runner.reduction)], plain)


def _continue_reduce(inputs: Tensors, names: Names, windows: Windows, carried: Tensors) -> Tensors:
    return carry_on(running_of(inputs, names, windows), inputs, carried, windows, _scan)


continue_reduce_op = define_composite(RecordSchema("continue_reduce", Windows, ", Tensor[] carried"), _continue_reduce)
continue_recurrence_op = define_composite(
    RecordSchema("continue_recurrence", Decay, ", Tensor[] carried"), carry_links_on
)

"""Entry points for linear recurrences, the affine scan, and their gradients. All tensors have the same shape.

`cuts` holds at most one tensor, of bytes that are nonzero where a segment starts.
"""

import dataclasses
import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from trollfn._ir.recurrence_autodiff import resumable
from trollfn._ir.recurrences import LinearRecurrence, RecurrenceGradient
from trollfn_kernels.layouts import cdiv
from trollfn_kernels.triton.codegen.formulas import recurrence_of
from trollfn_kernels.triton.codegen.printing import printed
from trollfn_kernels.triton.codegen.static import Jitted, Recurrence, Stages, in_segments
from trollfn_kernels.triton.kernels import affine, stages
from trollfn_kernels.triton.kernels.recurrence import PLAIN, recur, walk
from trollfn_kernels.triton.runtime import plans, tuning
from trollfn_kernels.triton.runtime.launching import Group, Plan, in_pieces, scratch_like


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class _Both(Stages):
    """The stages of a `RecurrenceGradient`'s second recurrence, with one step of its `first`.

    `shared` counts the inputs that both recurrences read, and `cotangents` those that are cotangents.
    """

    first: Jitted
    shared: int
    cotangents: int


@functools.cache
def _back_from_marks(both: RecurrenceGradient, acc_dtype: torch.dtype, shared: int, cotangents: int) -> Recurrence:
    step, second = resumable(both.first, acc_dtype)[1], recurrence_of(both.second)
    assert isinstance(second.details, Stages)
    return dataclasses.replace(
        second,
        body=stages.back_from_marks,
        padding=both.first.padding,
        numbers=max(second.numbers, max(step.reads("numbers"), default=-1) + 1),
        details=_Both(second.details.functions, second.details.tallies, printed(step), shared, cotangents),
    )


@functools.cache
def _over_parts(chain: LinearRecurrence) -> Recurrence:
    return dataclasses.replace(recurrence_of(chain), body=stages.over_parts, padding=0.0, segmented=True)


def _cut_by(cuts: Group, recurrence: Recurrence) -> Recurrence:
    return in_segments(recurrence) if cuts else recurrence


def _plan(chain: LinearRecurrence, acc_dtype: torch.dtype, outputs: Group, inputs: Group, cuts: Group) -> Plan:
    over_parts = None if chain.over_parts is None else _over_parts(chain.over_parts)
    return recur(_cut_by(cuts, recurrence_of(chain)), outputs, [*inputs, *cuts], acc_dtype, over_parts)


def _plan_gradients(both: RecurrenceGradient, acc_dtype: torch.dtype, *groups: Group) -> Plan:
    """Plans both recurrences. The first one's results are far larger than the series, so only marks are stored."""
    cotangents, shared, series, outputs, cuts = groups
    first = _cut_by(cuts, recurrence_of(resumable(both.first, acc_dtype)[0]))
    second = _cut_by(cuts, _back_from_marks(both, acc_dtype, len(shared), len(cotangents)))
    words = (len(shared) + len(series) + first.links) * acc_dtype.itemsize // 4
    run = tuning.run_for("recurrence gradient", words)
    runs = max(run, tuning.run_for("recurrence", (words + 1) // 2)), run
    ratio = first.links * acc_dtype.itemsize / run / cotangents[0].element_size()
    for cotangents, shared, series, outputs, cuts in in_pieces(groups, ratio):
        like, inputs = outputs[0], [*shared, *series]
        early, late = (tuning.tile_for(like, acc_dtype, each, walks=True) for each in runs)
        marks = [scratch_like(like, acc_dtype, cdiv(like.shape[-1], late.run)) for _ in range(first.links)]
        yield from walk(first, marks, [*inputs, *cuts], early, apart=late.run)
        yield from walk(second, outputs, [*inputs, *cotangents, *cuts], late, marks=marks)


def write(
    outputs: Group, chain: LinearRecurrence, inputs: Group, cuts: Group, real: torch.dtype, numbers: Sequence[float]
) -> None:
    plans.run(functools.partial(_plan, chain, real), (outputs, inputs, cuts), chain, numbers)


def write_gradients(
    outputs: Group,
    both: RecurrenceGradient,
    cotangents: Group,
    shared: Group,
    series: Group,
    cuts: Group,
    acc_dtype: torch.dtype,
    numbers: Sequence[float],
) -> None:
    """Writes the gradients of a linear recurrence. The inputs of both of its recurrences start with `shared`."""
    plan = functools.partial(_plan_gradients, both, acc_dtype)
    plans.run(plan, (cotangents, shared, series, outputs, cuts), both, numbers)


def _run(recurrence: Recurrence, outputs: Group, inputs: Group, acc_dtype: torch.dtype) -> None:
    plans.run(functools.partial(recur, recurrence, acc_dtype=acc_dtype), (outputs, inputs), (recurrence, acc_dtype))


def affine_scan(output: Tensor, inputs: Group, reverse: bool, acc_dtype: torch.dtype) -> None:
    """`inputs` are a, b, and perhaps the initial value, repeated in time."""
    _run(PLAIN[reverse], [output], inputs, acc_dtype)


def affine_gradients(outputs: Group, inputs: Group, reverse: bool, acc_dtype: torch.dtype) -> None:
    """Writes the gradients of b and optionally a. `inputs` are the cotangent, a, the result and any initial value."""
    _run(affine.GRADIENT[reverse], outputs, inputs, acc_dtype)

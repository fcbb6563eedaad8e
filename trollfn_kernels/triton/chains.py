"""Running chains and the affine scan, and their gradients. All tensors have one shape.

`cuts` holds at most one tensor, of bytes that are nonzero where a segment starts.
"""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from trollfn._trace.chains import Chain, TwoChains
from trollfn_kernels.triton import plans
from trollfn_kernels.triton.engines import affine
from trollfn_kernels.triton.engines.recurrence import PLAIN, recur
from trollfn_kernels.triton.formulas import recurrence_of
from trollfn_kernels.triton.launching import Group, Plan, in_pieces, scratch_like
from trollfn_kernels.triton.static import Recurrence, in_segments


def _plan(chain: Chain, acc_dtype: torch.dtype, outputs: Group, inputs: Group, cuts: Group) -> Plan:
    recurrence = recurrence_of(chain)
    return recur(in_segments(recurrence) if cuts else recurrence, outputs, [*inputs, *cuts], acc_dtype)


def write(
    outputs: Group, chain: Chain, inputs: Group, cuts: Group, acc_dtype: torch.dtype, numbers: Sequence[float]
) -> None:
    plans.run(functools.partial(_plan, chain, acc_dtype), (outputs, inputs, cuts), chain, numbers)


def write_gradients(
    outputs: Group,
    both: TwoChains,
    cotangents: Group,
    shared: Group,
    series: Group,
    cuts: Group,
    acc_dtype: torch.dtype,
    numbers: Sequence[float],
) -> None:
    """The inputs of both chains start with those that are `shared`."""

    def plan(*groups: Group) -> Plan:
        dtypes = [dtype if dtype.is_floating_point else torch.uint8 for dtype in both.first.program.dtypes]
        ratio = sum(dtype.itemsize for dtype in dtypes if dtype.is_floating_point) / cotangents[0].element_size() / 2
        for grads, first, given, results, their_cuts in in_pieces(groups, ratio):
            planes = [scratch_like(results[0], dtype) for dtype in dtypes]
            early, late = (grads, ()) if both.cotangent_is_early else ((), grads)
            yield from _plan(both.first, acc_dtype, planes, [*first, *given, *early], their_cuts)
            yield from _plan(both.second, acc_dtype, results, [*first, *planes, *late], their_cuts)

    plans.run(plan, (cotangents, shared, series, outputs, cuts), both, numbers)


def _run(recurrence: Recurrence, outputs: Group, inputs: Group, acc_dtype: torch.dtype) -> None:
    plans.run(functools.partial(recur, recurrence, acc_dtype=acc_dtype), (outputs, inputs), (recurrence, acc_dtype))


def affine_scan(output: Tensor, inputs: Group, reverse: bool, acc_dtype: torch.dtype) -> None:
    """`inputs` are a, b, and perhaps the initial value, repeated in time."""
    _run(PLAIN[reverse], [output], inputs, acc_dtype)


def affine_gradients(outputs: Group, inputs: Group, reverse: bool, acc_dtype: torch.dtype) -> None:
    """From the cotangent, a, the result and perhaps the initial value: the gradients by b, and perhaps by a."""
    _run(affine.GRADIENT[reverse], outputs, inputs, acc_dtype)

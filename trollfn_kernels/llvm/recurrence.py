"""The CPU entry points for linear recurrences and their gradients. All tensors have the same shape."""

from collections.abc import Sequence

import torch

from trollfn._ir.recurrences import LinearRecurrence, RecurrenceGradient
from trollfn_kernels.llvm.kernels.recurrence import recur
from trollfn_kernels.llvm.runtime.memory import Group, in_pieces, scratch_like


def write(
    outputs: Group, chain: LinearRecurrence, inputs: Group, cuts: Group, real: torch.dtype, numbers: Sequence[float]
) -> None:
    recur(chain, outputs, inputs, cuts, real, numbers)


def write_gradients(
    outputs: Group,
    both: RecurrenceGradient,
    cotangents: Group,
    shared: Group,
    series: Group,
    cuts: Group,
    real: torch.dtype,
    numbers: Sequence[float],
) -> None:
    """Writes the gradients by running the two recurrences of `both`. The inputs of each start with `shared`."""
    dtypes = [dtype if dtype.is_floating_point else torch.uint8 for dtype in both.first.program.dtypes]
    groups = outputs, cotangents, shared, series, cuts
    for results, grads, first, given, their_cuts in in_pieces(groups, sum(each.itemsize for each in dtypes)):
        planes = [scratch_like(results[0], dtype) for dtype in dtypes]
        early, late = (grads, ()) if both.cotangent_is_early else ((), grads)
        recur(both.first, planes, [*first, *given, *early], their_cuts, real, numbers)
        recur(both.second, results, [*first, *planes, *late], their_cuts, real, numbers)
        del planes  # before the next piece's are made

"""The op behind the weighted sum and mean. Its weights are [..., window], with the batch dimensions of x or ones."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from trollfn._ir.monoids import Reduction, index_dtype
from trollfn._ir.options import Windows
from trollfn._ops import direct_loops, reducing
from trollfn._ops.registration import Call, Op, vjp
from trollfn._ops.windows import LIMITS, WINDOWS, define_twins, new_output
from trollfn._stats.direct import weighted
from trollfn._stats.means import common_value


def _wide_enough(x: Tensor, weights: Tensor, windows: Windows) -> Windows:
    """The schema has no `acc_dtype`, so the weights' dtype stands for it."""
    return windows._replace(acc_dtype=torch.float64 if torch.float64 in (x.dtype, weights.dtype) else torch.float32)


def _common_value(x: Tensor) -> tuple[Reduction]:
    return (common_value(torch.promote_types(x.dtype, torch.float32), index_dtype(x.shape[-1])),)


def _composite(x: Tensor, weights: Tensor, normalise: bool, windows: Windows) -> Tensor:
    sides = reducing.composite(_common_value(x), [x.detach()], windows, ()) if normalise else ()
    return direct_loops.composite(weighted(windows.propagate, normalise).value, x, [weights], windows, sides).to(
        x.dtype
    )


def _write(output: Tensor, x: Tensor, weights: Tensor, normalise: bool, windows: Windows) -> None:
    if normalise:
        reducing.write([output], _common_value(x), [x], windows, ())
    formula, sides = weighted(windows.propagate, normalise).value, [output] if normalise else []
    direct_loops.write(output, formula, x, [weights], _wide_enough(x, weights, windows), sides)


def _allocate_gradient(grad: Tensor, x: Tensor, weights: Tensor, *options: Any) -> tuple[Tensor, Tensor]:
    return torch.empty_like(x), weights.new_empty(weights.shape)


def _write_gradient(
    outputs: Sequence[Tensor], grad: Tensor, x: Tensor, weights: Tensor, normalise: bool, windows: Windows
) -> None:
    statistic = weighted(windows.propagate, normalise, len(outputs) > 1)
    direct_loops.write_gradients(outputs, statistic, grad, x, [weights], _wide_enough(x, weights, windows))


def _backward(grads: Sequence[Tensor | None], call: Call) -> Sequence[Tensor]:
    arguments = *grads, *call.arguments
    return _gradient_op(*arguments) if call.needs_grad[1] else [_fixed_gradient_op(*arguments)]


weighted_op = define_twins(
    f"window_weighted(Tensor x, Tensor weights, {LIMITS}, bool normalise, {WINDOWS}) -> Tensor",
    allocate=lambda x, weights, normalise, windows: new_output(x, windows),
    write=_write,
    composite=_composite,
    backward=_backward,
)
_gradient_op: Op = define_twins(
    f"window_weighted_backward(Tensor grad, Tensor x, Tensor weights, {LIMITS}, bool normalise, {WINDOWS})"
    " -> (Tensor, Tensor)",
    allocate=_allocate_gradient,
    write=_write_gradient,
    composite=lambda grad, *arguments: tuple(vjp(_composite, [grad], arguments)[:2]),
)
# Weights that need no gradient spare most of the work.
_fixed_gradient_op: Op = define_twins(
    f"window_weighted_fixed_backward(Tensor grad, Tensor x, Tensor weights, {LIMITS}, bool normalise, {WINDOWS})"
    " -> Tensor",
    allocate=lambda grad, x, *rest: torch.empty_like(x),
    write=lambda output, *arguments: _write_gradient([output], *arguments),
    composite=lambda grad, *arguments: vjp(_composite, [grad], arguments)[0],
)

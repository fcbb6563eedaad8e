"""The op behind the weighted sum and mean. Its weights are [..., window], with the batch dimensions of x or ones."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from trollfn._ops.registration import Op, define, pulled_back
from trollfn._ops.windows import LIMITS, WINDOWS, with_extents
from trollfn._options import Windows
from trollfn._tensor import weighted as tensor_ops
from trollfn._tensor.extents import extent_of


def _composite(x: Tensor, weights: Tensor, normalise: bool, windows: Windows) -> Tensor:
    return tensor_ops.evaluate(x, weights, normalise, windows, extent_of(windows)).to(x.dtype)


def _write(output: Tensor, x: Tensor, weights: Tensor, normalise: bool, windows: Windows) -> None:
    for (chunk, series, their_weights), extent in with_extents([output, x, weights], windows):
        chunk.copy_(tensor_ops.evaluate(series, their_weights, normalise, windows, extent))


def _allocate_gradient(grad: Tensor, x: Tensor, weights: Tensor, *options: Any) -> tuple[Tensor, Tensor]:
    return torch.empty_like(x), weights.new_empty(weights.shape)


def _write_gradient(
    outputs: Sequence[Tensor], grad: Tensor, x: Tensor, weights: Tensor, normalise: bool, windows: Windows
) -> None:
    total = torch.zeros_like(outputs[1], dtype=torch.promote_types(weights.dtype, torch.float32))
    tensors = [outputs[0], total, grad, x, weights]
    for (by_x, by_weights, grad_chunk, series, their_weights), extent in with_extents(tensors, windows):
        results = tensor_ops.pull_back(grad_chunk, series, their_weights, normalise, windows, extent)
        by_x.copy_(results[0])
        by_weights.add_(results[1].sum_to_size(by_weights.shape))
    outputs[1].copy_(total)


weighted_op = define(
    f"window_weighted(Tensor x, Tensor weights, {LIMITS}, bool normalise, {WINDOWS}) -> Tensor",
    record=Windows,
    allocate=lambda x, *rest: torch.empty_like(x),
    write=_write,
    composite=_composite,
    backward=lambda grads, call: _gradient_op(*grads, *call.arguments),
)
_gradient_op: Op = define(
    f"window_weighted_backward(Tensor grad, Tensor x, Tensor weights, {LIMITS}, bool normalise, {WINDOWS})"
    " -> (Tensor, Tensor)",
    record=Windows,
    allocate=_allocate_gradient,
    write=_write_gradient,
    composite=lambda grad, *arguments: tuple(pulled_back(_composite, [grad], arguments)[:2]),
)

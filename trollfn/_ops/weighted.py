"""The op behind the weighted sum and mean. Its weights are [..., window], with the batch dimensions of x or ones."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from trollfn._ops.registration import Op, define, pulled_back
from trollfn._ops.windows import LIMITS, WINDOWS, windows_of, with_windows
from trollfn._tensor import weighted as tensor_ops


def _composite(x: Tensor, weights: Tensor, *arguments: Any) -> Tensor:
    limits, (normalise, *window) = arguments[:3], arguments[3:]
    return tensor_ops.evaluate(x, weights, normalise, windows_of(limits, *window)).to(x.dtype)


def _write(output: Tensor, x: Tensor, weights: Tensor, *arguments: Any) -> None:
    limits, (normalise, *window) = arguments[:3], arguments[3:]
    for (chunk, series, their_weights), windows in with_windows([output, x, weights], limits, *window):
        chunk.copy_(tensor_ops.evaluate(series, their_weights, normalise, windows))


def _allocate_gradient(grad: Tensor, x: Tensor, weights: Tensor, *options: Any) -> tuple[Tensor, Tensor]:
    return torch.empty_like(x), weights.new_empty(weights.shape)


def _write_gradient(outputs: Sequence[Tensor], grad: Tensor, x: Tensor, weights: Tensor, *arguments: Any) -> None:
    limits, (normalise, *window) = arguments[:3], arguments[3:]
    total = torch.zeros_like(outputs[1], dtype=torch.promote_types(weights.dtype, torch.float32))
    tensors = [outputs[0], total, grad, x, weights]
    for (by_x, by_weights, grad_chunk, series, their_weights), windows in with_windows(tensors, limits, *window):
        results = tensor_ops.pull_back(grad_chunk, series, their_weights, normalise, windows)
        by_x.copy_(results[0])
        by_weights.add_(results[1].sum_to_size(by_weights.shape))
    outputs[1].copy_(total)


weighted_op = define(
    f"window_weighted(Tensor x, Tensor weights, {LIMITS}, bool normalise, {WINDOWS}) -> Tensor",
    allocate=lambda x, *rest: torch.empty_like(x),
    write=_write,
    composite=_composite,
    backward=lambda grads, call: _gradient_op(*grads, *call.arguments),
)
_gradient_op: Op = define(
    f"window_weighted_backward(Tensor grad, Tensor x, Tensor weights, {LIMITS}, bool normalise, {WINDOWS})"
    " -> (Tensor, Tensor)",
    allocate=_allocate_gradient,
    write=_write_gradient,
    composite=lambda grad, *arguments: tuple(pulled_back(_composite, [grad], arguments)[:2]),
)

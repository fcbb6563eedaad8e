"""The op behind the weighted sum and mean. Its weights are [..., window], with the batch dimensions of x or ones."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from trollfn._ops.registration import Op, define, pulled_back
from trollfn._ops.window import WINDOWS
from trollfn._tensor import weighted as tensor_ops
from trollfn._tensor.basics import in_chunks
from trollfn._tensor.sample import Windows


def _composite(x: Tensor, weights: Tensor, normalise: bool, *window: Any) -> Tensor:
    return tensor_ops.evaluate(x, weights, normalise, Windows(*window)).to(x.dtype)


def _write(output: Tensor, x: Tensor, weights: Tensor, *options: Any) -> None:
    for chunk, series, their_weights in in_chunks([output, x, weights]):
        chunk.copy_(_composite(series, their_weights, *options))


def _allocate_gradient(grad: Tensor, x: Tensor, weights: Tensor, *options: Any) -> tuple[Tensor, Tensor]:
    return torch.empty_like(x), weights.new_empty(weights.shape)


def _write_gradient(
    outputs: Sequence[Tensor], grad: Tensor, x: Tensor, weights: Tensor, normalise: bool, *window: Any
) -> None:
    total = torch.zeros_like(outputs[1], dtype=torch.promote_types(weights.dtype, torch.float32))
    for by_x, by_weights, grad_chunk, series, their_weights in in_chunks([outputs[0], total, grad, x, weights]):
        results = tensor_ops.pull_back(grad_chunk, series, their_weights, normalise, Windows(*window))
        by_x.copy_(results[0])
        by_weights.add_(results[1].sum_to_size(by_weights.shape))
    outputs[1].copy_(total)


weighted_op = define(
    f"window_weighted(Tensor x, Tensor weights, bool normalise, {WINDOWS}) -> Tensor",
    allocate=lambda x, *rest: torch.empty_like(x),
    write=_write,
    composite=_composite,
    backward=lambda grads, call: _gradient_op(*grads, *call.arguments),
)
_gradient_op: Op = define(
    f"window_weighted_backward(Tensor grad, Tensor x, Tensor weights, bool normalise, {WINDOWS}) -> (Tensor, Tensor)",
    allocate=_allocate_gradient,
    write=_write_gradient,
    composite=lambda grad, *arguments: tuple(pulled_back(_composite, [grad], arguments)[:2]),
)

"""The ops behind the rolling and expanding quantiles and ranks."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from trollfn._ops.backend import uses_triton
from trollfn._ops.registration import Op, define, pulled_back
from trollfn._ops.window import WINDOWS
from trollfn._tensor import order as tensor_ops
from trollfn._tensor.basics import in_chunks
from trollfn._tensor.sample import Windows


def _rows(x: Tensor) -> Tensor:
    """[series, time] with time contiguous. A copy, where one is needed, costs little beside a sort."""
    rows = x.reshape(-1, x.shape[-1])
    return rows if rows.stride(1) == 1 else rows.contiguous()


def _counting_dtype(x: Tensor) -> torch.dtype:
    return torch.promote_types(x.dtype, torch.float32)


def _allocate_quantiles(x: Tensor, qs: Sequence[float], *options: Any) -> Tensor:
    """The q's are along a last dimension, where vmap leaves them alone, but they are outermost in memory."""
    return x.new_empty((len(qs), *x.shape)).movedim(0, -1)


def _write_quantiles(output: Tensor, x: Tensor, qs: Sequence[float], interpolation: str, *window: Any) -> None:
    outputs = output.unbind(-1)
    if uses_triton(x):
        from trollfn_kernels import order_statistics as kernels

        kernels.quantiles([_rows(each) for each in outputs], _rows(x), qs, interpolation, kernels.Options(*window))
        return
    for series, *chunks in in_chunks([x, *outputs]):
        for chunk, result in zip(
            chunks, tensor_ops.quantiles(series, qs, interpolation, Windows(*window)), strict=True
        ):
            chunk.copy_(result)


def _composite_quantiles(x: Tensor, qs: Sequence[float], interpolation: str, *window: Any) -> Tensor:
    return torch.stack(tensor_ops.quantiles(x, qs, interpolation, Windows(*window)), -1).to(x.dtype)


def _write_gradient(
    output: Tensor, grad: Tensor, x: Tensor, qs: Sequence[float], interpolation: str, *window: Any
) -> None:
    grads = grad.unbind(-1)
    if uses_triton(x):
        from trollfn_kernels import order_statistics as kernels

        total = output.zero_() if output.dtype == _counting_dtype(x) else torch.zeros_like(output, dtype=torch.float32)
        rows = [each.reshape(-1, x.shape[-1]) for each in grads]
        kernels.quantile_gradient(_rows(total), rows, _rows(x), qs, interpolation, kernels.Options(*window))
        output.copy_(total)
        return
    for chunk, series, *grad_chunks in in_chunks([output, x, *grads]):
        chunk.copy_(tensor_ops.quantile_gradient(grad_chunks, series, qs, interpolation, Windows(*window)))


def _write_ranks(output: Tensor, x: Tensor, method: str, ascending: bool, pct: bool, *window: Any) -> None:
    if uses_triton(x):
        from trollfn_kernels import order_statistics as kernels

        kernels.ranks(_rows(output), _rows(x), method, ascending, pct, kernels.Options(*window))
        return
    for chunk, series in in_chunks([output, x]):
        chunk.copy_(tensor_ops.ranks(series, method, ascending, pct, Windows(*window)))


quantile_op = define(
    f"window_quantiles(Tensor x, float[] qs, str interpolation, {WINDOWS}) -> Tensor",
    allocate=_allocate_quantiles,
    write=_write_quantiles,
    composite=_composite_quantiles,
    backward=lambda grads, call: [_gradient_op(*grads, *call.arguments)],
)
_gradient_op: Op = define(
    f"window_quantiles_backward(Tensor grad, Tensor x, float[] qs, str interpolation, {WINDOWS}) -> Tensor",
    allocate=lambda grad, x, *options: x.new_empty(x.shape),
    write=_write_gradient,
    composite=lambda grad, *arguments: pulled_back(_composite_quantiles, [grad], arguments)[0],
)
rank_op = define(
    f"window_rank(Tensor x, str method, bool ascending, bool pct, {WINDOWS}) -> Tensor",
    allocate=lambda x, *options: x.new_empty(x.shape, dtype=_counting_dtype(x)),
    write=_write_ranks,
    composite=lambda x, method, ascending, pct, *window: tensor_ops.ranks(x, method, ascending, pct, Windows(*window)),
    backward=lambda grads, call: [torch.zeros_like(call.arguments[0])],
)

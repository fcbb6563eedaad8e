"""The ops behind the rolling and expanding quantiles and ranks."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from trollfn._ops.backend import uses_triton
from trollfn._ops.registration import Op, define, pulled_back
from trollfn._ops.windows import LIMITS, WINDOWS, Limit, Limits, compact, windows_of, with_windows
from trollfn._tensor import order as tensor_ops
from trollfn._tensor.extents import Ranges, extent_of
from trollfn._tensor.sample import Windows


def _in_chunks(tensors: Sequence[Tensor], limits: Limits, *window: Any) -> Iterator[tuple[Sequence[Tensor], Windows]]:
    """Small for each CPU thread: a walk down the tree keeps many temporaries, each larger than its input."""
    return with_windows(tensors, limits, *window, on_cpu=2**15 * torch.get_num_threads())


def _rows(x: Tensor) -> Tensor:
    """[series, time] with time contiguous. A copy, where one is needed, costs little beside a sort."""
    rows = x.reshape(-1, x.shape[-1])
    return rows if rows.stride(1) == 1 else rows.contiguous()


def _counting_dtype(x: Tensor) -> torch.dtype:
    return torch.promote_types(x.dtype, torch.float32)


def _kernel_options(x: Tensor, limits: Limits, before: int, after: int, *rules: Any) -> Any:
    from trollfn_kernels.order_statistics import Options

    extent = extent_of(before, after, *compact(limits))
    bounds = [_rows(end.expand(x.shape)) for end in (extent.low, extent.high)] if isinstance(extent, Ranges) else []
    return Options(extent.before, extent.after, bounds, *rules)


def _allocate_quantiles(x: Tensor, segments: Limit, low: Limit, high: Limit, qs: Sequence[float], *rest: Any) -> Tensor:
    """The q's are along a last dimension, where vmap leaves them alone, but they are outermost in memory."""
    return x.new_empty((len(qs), *x.shape)).movedim(0, -1)


def _write_quantiles(output: Tensor, x: Tensor, *arguments: Any) -> None:
    limits, (qs, interpolation, *window) = arguments[:3], arguments[3:]
    outputs = output.unbind(-1)
    if uses_triton(x):
        from trollfn_kernels.order_statistics import quantiles

        quantiles([_rows(each) for each in outputs], _rows(x), qs, interpolation, _kernel_options(x, limits, *window))
        return
    for (series, *chunks), windows in _in_chunks([x, *outputs], limits, *window):
        for chunk, result in zip(chunks, tensor_ops.quantiles(series, qs, interpolation, windows), strict=True):
            chunk.copy_(result)


def _composite_quantiles(x: Tensor, *arguments: Any) -> Tensor:
    limits, (qs, interpolation, *window) = arguments[:3], arguments[3:]
    return torch.stack(tensor_ops.quantiles(x, qs, interpolation, windows_of(limits, *window)), -1).to(x.dtype)


def _write_gradient(output: Tensor, grad: Tensor, x: Tensor, *arguments: Any) -> None:
    limits, (qs, interpolation, *window) = arguments[:3], arguments[3:]
    grads = grad.unbind(-1)
    if uses_triton(x):
        from trollfn_kernels.order_statistics import quantile_gradient

        total = output.zero_() if output.dtype == _counting_dtype(x) else torch.zeros_like(output, dtype=torch.float32)
        rows = [each.reshape(-1, x.shape[-1]) for each in grads]
        quantile_gradient(_rows(total), rows, _rows(x), qs, interpolation, _kernel_options(x, limits, *window))
        output.copy_(total)
        return
    for (chunk, series, *grad_chunks), windows in _in_chunks([output, x, *grads], limits, *window):
        chunk.copy_(tensor_ops.quantile_gradient(grad_chunks, series, qs, interpolation, windows))


def _write_ranks(output: Tensor, x: Tensor, *arguments: Any) -> None:
    limits, (method, ascending, pct, *window) = arguments[:3], arguments[3:]
    if uses_triton(x):
        from trollfn_kernels.order_statistics import ranks

        ranks(_rows(output), _rows(x), method, ascending, pct, _kernel_options(x, limits, *window))
        return
    for (chunk, series), windows in _in_chunks([output, x], limits, *window):
        chunk.copy_(tensor_ops.ranks(series, method, ascending, pct, windows))


def _composite_ranks(x: Tensor, *arguments: Any) -> Tensor:
    limits, (method, ascending, pct, *window) = arguments[:3], arguments[3:]
    return tensor_ops.ranks(x, method, ascending, pct, windows_of(limits, *window))


quantile_op = define(
    f"window_quantiles(Tensor x, {LIMITS}, float[] qs, str interpolation, {WINDOWS}) -> Tensor",
    allocate=_allocate_quantiles,
    write=_write_quantiles,
    composite=_composite_quantiles,
    backward=lambda grads, call: [_gradient_op(*grads, *call.arguments)],
    shortcut=True,
)
_gradient_op: Op = define(
    f"window_quantiles_backward(Tensor grad, Tensor x, {LIMITS}, float[] qs, str interpolation, {WINDOWS}) -> Tensor",
    allocate=lambda grad, x, *options: x.new_empty(x.shape),
    write=_write_gradient,
    composite=lambda grad, *arguments: pulled_back(_composite_quantiles, [grad], arguments)[0],
)
rank_op = define(
    f"window_rank(Tensor x, {LIMITS}, str method, bool ascending, bool pct, {WINDOWS}) -> Tensor",
    allocate=lambda x, *options: x.new_empty(x.shape, dtype=_counting_dtype(x)),
    write=_write_ranks,
    composite=_composite_ranks,
    backward=lambda grads, call: [torch.zeros_like(call.arguments[0])],
    shortcut=True,
)

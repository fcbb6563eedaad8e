"""The ops behind the rolling and expanding quantiles and ranks."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from trollfn._ops.backend import backend_of, engines
from trollfn._ops.registration import Op, define, pulled_back
from trollfn._ops.windows import LIMITS, WINDOWS, compact, tight_cover, with_extents
from trollfn._options import Windows
from trollfn._statistics.order import Setting, quantiles_of, ranks_of
from trollfn._tensor import order as tensor_ops
from trollfn._tensor.basics import widest
from trollfn._tensor.extents import Extent, Ranges, extent_of
from trollfn._trace.reductions import index_dtype


def _in_chunks(tensors: Sequence[Tensor], windows: Windows) -> Iterator[tuple[Sequence[Tensor], Extent]]:
    """Small for each CPU thread: a walk down the tree keeps many temporaries, each larger than its input."""
    return with_extents(tensors, windows, on_cpu=2**15 * torch.get_num_threads())


def _rows(x: Tensor) -> Tensor:
    """[series, time] with time contiguous. A copy, where one is needed, costs little beside a sort."""
    rows = x.reshape(-1, x.shape[-1])
    return rows if rows.stride(1) == 1 else rows.contiguous()


def _counting_dtype(x: Tensor) -> torch.dtype:
    return torch.promote_types(x.dtype, torch.float32)


def _for_triton(x: Tensor, windows: Windows) -> Windows:
    """With segments as bounds, which are rows as well."""
    extent = extent_of(compact(windows))
    if not isinstance(extent, Ranges):
        return windows
    low, high = (_rows(end.expand(x.shape)) for end in (extent.low, extent.high))
    return windows._replace(before=extent.before, after=extent.after, segments=None, low=low, high=high)


def _setting(x: Tensor, windows: Windows) -> Setting:
    return Setting(windows.propagate, _counting_dtype(x), index_dtype(x.shape[-1]), widest(x.device))


def _numbers(windows: Windows) -> tuple[float, float]:
    return windows.min_periods, windows.fill_value


def _allocate_quantiles(x: Tensor, qs: Sequence[float], interpolation: str, windows: Windows) -> Tensor:
    """The q's are along a last dimension, where vmap leaves them alone, but they are outermost in memory."""
    # Not as a view, which autograd would not let anyone change in place.
    return torch.empty_permuted((*x.shape, len(qs)), (x.ndim, *range(x.ndim)), dtype=x.dtype, device=x.device)


def _write_quantiles(output: Tensor, x: Tensor, qs: Sequence[float], interpolation: str, windows: Windows) -> None:
    backend, numbers = backend_of(x), _numbers(windows)
    if backend == "triton":
        rows = [_rows(each) for each in output.unbind(-1)]
        engines(backend, "order_statistics").quantiles(rows, _rows(x), qs, interpolation, _for_triton(x, windows))
        return
    form = quantiles_of(interpolation, _setting(x, windows))
    if backend == "llvm":
        engines(backend, "order_statistics").quantiles(output, form, x, tight_cover(x, windows), numbers, qs)
        return
    for (series, *chunks), extent in _in_chunks([x, *output.unbind(-1)], windows):
        for chunk, result in zip(chunks, tensor_ops.quantiles(form, series, extent, numbers, qs, False), strict=True):
            chunk.copy_(result)


def _composite_quantiles(x: Tensor, qs: Sequence[float], interpolation: str, windows: Windows) -> Tensor:
    form = quantiles_of(interpolation, _setting(x, windows))
    return torch.stack(tensor_ops.quantiles(form, x, extent_of(windows), _numbers(windows), qs, True), -1).to(x.dtype)


def _write_gradient(
    output: Tensor, grad: Tensor, x: Tensor, qs: Sequence[float], interpolation: str, windows: Windows
) -> None:
    backend, numbers = backend_of(x), _numbers(windows)
    if backend == "triton":
        total = output.zero_() if output.dtype == _counting_dtype(x) else torch.zeros_like(output, dtype=torch.float32)
        rows = [each.reshape(-1, x.shape[-1]) for each in grad.unbind(-1)]
        kernels = engines(backend, "order_statistics")
        kernels.quantile_gradient(_rows(total), rows, _rows(x), qs, interpolation, _for_triton(x, windows))
        output.copy_(total)
        return
    form = quantiles_of(interpolation, _setting(x, windows))
    if backend == "llvm":
        kernels = engines(backend, "order_statistics")
        kernels.quantile_gradient(output, form, grad, x, tight_cover(x, windows), numbers, qs)
        return
    for (chunk, series, *grads), extent in _in_chunks([output, x, *grad.unbind(-1)], windows):
        chunk.copy_(tensor_ops.quantile_gradient(form, grads, series, extent, numbers, qs))


def _write_ranks(output: Tensor, x: Tensor, method: str, ascending: bool, pct: bool, windows: Windows) -> None:
    backend = backend_of(x)
    if backend == "triton":
        kernels = engines(backend, "order_statistics")
        kernels.ranks(_rows(output), _rows(x), method, ascending, pct, _for_triton(x, windows))
        return
    form = ranks_of((method, ascending, pct), _setting(x, windows))
    if backend == "llvm":
        engines(backend, "order_statistics").ranks(output, form, x, tight_cover(x, windows), _numbers(windows))
        return
    for (chunk, series), extent in _in_chunks([output, x], windows):
        chunk.copy_(tensor_ops.ranks(form, series, extent, _numbers(windows)))


def _composite_ranks(x: Tensor, method: str, ascending: bool, pct: bool, windows: Windows) -> Tensor:
    form = ranks_of((method, ascending, pct), _setting(x, windows))
    return tensor_ops.ranks(form, x, extent_of(windows), _numbers(windows))


quantile_op = define(
    f"window_quantiles(Tensor x, {LIMITS}, float[] qs, str interpolation, {WINDOWS}) -> Tensor",
    record=Windows,
    allocate=_allocate_quantiles,
    write=_write_quantiles,
    composite=_composite_quantiles,
    backward=lambda grads, call: [_gradient_op(*grads, *call.arguments)],
    shortcut=True,
)
_gradient_op: Op = define(
    f"window_quantiles_backward(Tensor grad, Tensor x, {LIMITS}, float[] qs, str interpolation, {WINDOWS}) -> Tensor",
    record=Windows,
    allocate=lambda grad, x, *options: x.new_empty(x.shape),
    write=_write_gradient,
    composite=lambda grad, *arguments: pulled_back(_composite_quantiles, [grad], arguments)[0],
)
rank_op = define(
    f"window_rank(Tensor x, {LIMITS}, str method, bool ascending, bool pct, {WINDOWS}) -> Tensor",
    record=Windows,
    allocate=lambda x, *options: x.new_empty(x.shape, dtype=_counting_dtype(x)),
    write=_write_ranks,
    composite=_composite_ranks,
    backward=lambda grads, call: [torch.zeros_like(call.arguments[0])],
    shortcut=True,
)

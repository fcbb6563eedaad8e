"""The ops behind the rolling and expanding quantiles and ranks."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from trollfn._eager import select as tensor_ops
from trollfn._eager.basics import widest
from trollfn._eager.select import Covered
from trollfn._eager.windows import extent_of, query_ranges_of
from trollfn._ir.monoids import index_dtype
from trollfn._ir.options import Windows
from trollfn._ir.windows import Queries, WindowSpec
from trollfn._ops.backend import Backend, backend_of, engines
from trollfn._ops.registration import Op, vjp
from trollfn._ops.windows import (
    LIMITS,
    WINDOWS,
    bounded_cover,
    compact,
    define_twins,
    queries_of,
    tight_cover,
    with_extents,
    with_queries,
)
from trollfn._stats.quantiles import SelectConfig, quantiles_of, ranks_of


def _in_chunks(tensors: Sequence[Tensor], windows: Windows) -> Iterator[tuple[Sequence[Tensor], Covered]]:
    """Small for each CPU thread: a walk down the tree keeps many temporaries, each larger than its input."""
    chunks = with_extents if windows.own is None else with_queries
    return chunks(tensors, windows, on_cpu=2**15 * torch.get_num_threads())


def _covered(x: Tensor, windows: Windows) -> Covered:
    return extent_of(windows) if windows.own is None else query_ranges_of(x, windows).tightened()


def _cover(x: Tensor, windows: Windows, backend: Backend) -> WindowSpec | Queries:
    """With segments as bounds. Only a CPU looks for the longest segment."""
    if windows.own is not None:
        return queries_of(x, windows, is_tight=True)
    return tight_cover(x, windows) if backend == "llvm" else bounded_cover(x, extent_of(compact(windows)), windows.skip)


def _counting_dtype(x: Tensor) -> torch.dtype:
    return torch.promote_types(x.dtype, torch.float32)


def _setting(x: Tensor, windows: Windows) -> SelectConfig:
    return SelectConfig(windows.propagate, _counting_dtype(x), index_dtype(x.shape[-1]), widest(x.device))


def _numbers(x: Tensor, windows: Windows) -> tuple[float, float]:
    return torch.sym_min(windows.min_periods, x.shape[-1] + 1), windows.fill_value


def _output_shape(x: Tensor, windows: Windows) -> tuple[int, ...]:
    return *x.shape[:-1], (x if windows.own is None else windows.own).shape[-1]


def _allocate_quantiles(x: Tensor, qs: Sequence[float], interpolation: str, windows: Windows) -> Tensor:
    """The q's are along a last dimension, where vmap leaves them alone, but they are outermost in memory."""
    # Not as a view, which autograd would not let anyone change in place.
    shape = (*_output_shape(x, windows), len(qs))
    return torch.empty_permuted(shape, (x.ndim, *range(x.ndim)), dtype=x.dtype, device=x.device)


def _write_quantiles(output: Tensor, x: Tensor, qs: Sequence[float], interpolation: str, windows: Windows) -> None:
    backend, form, numbers = backend_of(x), quantiles_of(interpolation, _setting(x, windows)), _numbers(x, windows)
    if backend != "tensor":
        engines(backend, "select").quantiles(output, form, x, _cover(x, windows, backend), numbers, qs)
        return
    for (series, *chunks), extent in _in_chunks([x, *output.unbind(-1)], windows):
        for chunk, result in zip(chunks, tensor_ops.quantiles(form, series, extent, numbers, qs, False), strict=True):
            chunk.copy_(result)


def _composite_quantiles(x: Tensor, qs: Sequence[float], interpolation: str, windows: Windows) -> Tensor:
    form, numbers = quantiles_of(interpolation, _setting(x, windows)), _numbers(x, windows)
    return torch.stack(tensor_ops.quantiles(form, x, _covered(x, windows), numbers, qs, True), -1).to(x.dtype)


def _write_gradient(
    output: Tensor, grad: Tensor, x: Tensor, qs: Sequence[float], interpolation: str, windows: Windows
) -> None:
    backend, form, numbers = backend_of(x), quantiles_of(interpolation, _setting(x, windows)), _numbers(x, windows)
    if backend != "tensor":
        kernels = engines(backend, "select")
        kernels.quantile_gradient(output, form, grad, x, _cover(x, windows, backend), numbers, qs)
        return
    for (chunk, series, *grads), extent in _in_chunks([output, x, *grad.unbind(-1)], windows):
        chunk.copy_(tensor_ops.quantile_gradient(form, grads, series, extent, numbers, qs))


def _write_ranks(output: Tensor, x: Tensor, method: str, ascending: bool, pct: bool, windows: Windows) -> None:
    backend, numbers = backend_of(x), _numbers(x, windows)
    form = ranks_of((method, ascending, pct), _setting(x, windows))
    if backend != "tensor":
        engines(backend, "select").ranks(output, form, x, _cover(x, windows, backend), numbers)
        return
    for (series, chunk), extent in _in_chunks([x, output], windows):
        chunk.copy_(tensor_ops.ranks(form, series, extent, numbers))


def _composite_ranks(x: Tensor, method: str, ascending: bool, pct: bool, windows: Windows) -> Tensor:
    form = ranks_of((method, ascending, pct), _setting(x, windows))
    return tensor_ops.ranks(form, x, _covered(x, windows), _numbers(x, windows))


quantile_op = define_twins(
    f"window_quantiles(Tensor x, {LIMITS}, float[] qs, str interpolation, {WINDOWS}) -> Tensor",
    allocate=_allocate_quantiles,
    write=_write_quantiles,
    composite=_composite_quantiles,
    backward=lambda grads, call: [_gradient_op(*grads, *call.arguments)],
    shortcut=True,
)
_gradient_op: Op = define_twins(
    f"window_quantiles_backward(Tensor grad, Tensor x, {LIMITS}, float[] qs, str interpolation, {WINDOWS}) -> Tensor",
    allocate=lambda grad, x, *options: x.new_empty(x.shape),
    write=_write_gradient,
    composite=lambda grad, *arguments: vjp(_composite_quantiles, [grad], arguments)[0],
)
rank_op = define_twins(
    f"window_rank(Tensor x, {LIMITS}, str method, bool ascending, bool pct, {WINDOWS}) -> Tensor",
    allocate=lambda x, *options: x.new_empty(_output_shape(x, options[-1]), dtype=_counting_dtype(x)),
    write=_write_ranks,
    composite=_composite_ranks,
    backward=lambda grads, call: [torch.zeros_like(call.arguments[0])],
    shortcut=True,
)

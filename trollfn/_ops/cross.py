"""The op `cross`: the statistics whose window is the whole of the last dimension, or a whole group along it.

That dimension holds the series here, and time is one of the batch dimensions. The names and options are those of
`reduce` and `select`, and there is also `["spearman"]`. The `segments` are group ids, which may interleave.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from trollfn._backends.choice import backend_of, kernels_for
from trollfn._backends.cross import LARGEST_GROUP, WholeGroups
from trollfn._backends.eager import by_autograd
from trollfn._eager.basics import given, in_chunks, is_capturing, unexpanded
from trollfn._ir.options import Windows
from trollfn._ops import monoids, select
from trollfn._ops.algebras import (
    Implementation,
    Names,
    Optionals,
    Tensors,
    define_algebra,
    or_scratch,
    or_zeros,
    write_zeros,
)
from trollfn._ops.cross_composite import results_of, varying_output
from trollfn._ops.indexing.grouping import Grouping, OneGroup, as_int16, members_of
from trollfn._ops.wide_fits import is_worth_a_kernel
from trollfn._stats.definitions import Divided, Polynomial
from trollfn._stats.moments.large_integers import EXACT
from trollfn._stats.regression.wide_fits import is_wide

_CPU_CHUNK, _GPU_CHUNK = 2**21, 2**25  # values of all a wide fit's series together


def _output_dtypes(inputs: Tensors, names: Names, windows: Windows) -> list[torch.dtype]:
    if names[0] == "rank":
        return [torch.promote_types(inputs[0].dtype, torch.float32)]
    return [inputs[0].dtype] if names[0] in ("quantile", "spearman") else monoids.output_dtypes(inputs, names, windows)


def _allocate(inputs: Tensors, names: Names, windows: Windows) -> Tensors:
    """An output that all the series share is stored once, and expanded."""
    x, varying, outputs = inputs[windows.has_weights], varying_output(inputs, names, windows), []
    for index, dtype in enumerate(_output_dtypes(inputs, names, windows)):
        if windows.segments is None and index != varying:
            outputs.append(torch.empty_like(x[..., :1], dtype=dtype).expand(x.shape))
        else:
            outputs.append(torch.empty_like(x, dtype=dtype))
    if names[0] != "quantile":
        return outputs
    # As in `select`, the quantiles lie along a last dimension, and are outermost in memory.
    one, stored = outputs[0], (x[..., :1] if windows.segments is None else x).numel()
    return [one.new_empty_strided((*one.shape, len(windows.parameters)), (*one.stride(), stored))]


def _copy(outputs: Tensors, results: Tensors, axis: int) -> None:
    """Copies only what each output stores, since one may be expanded along `axis`."""
    for output, result in zip(outputs, results, strict=True):
        count = output.shape[axis] if output.stride(axis) else 1
        output.narrow(axis, 0, count).copy_(result.narrow(axis, 0, count))


def _grouping(windows: Windows) -> Grouping | None:
    return None if windows.segments is None else Grouping(unexpanded(windows.segments))


def _composite(inputs: Tensors, names: Names, windows: Windows) -> Tensors:
    return results_of(inputs, names, windows, None if windows.segments is None else Grouping(windows.segments))


def _write_by_composite(outputs: Tensors, inputs: Tensors, names: Names, windows: Windows) -> None:
    _copy(outputs, results_of(inputs, names, windows, _grouping(windows)), inputs[0].ndim - 1)


def _write_by_autograd(gradients: Optionals, grads: Optionals, inputs: Tensors, names: Names, windows: Windows) -> None:
    found = by_autograd(lambda each: results_of(each, names, windows, _grouping(windows)), or_zeros(grads), inputs)
    for gradient, result in zip(gradients, found, strict=True):
        if gradient is not None:
            gradient.copy_(result)


def _kernels(x: Tensor, windows: Windows, outputs_vary: bool) -> WholeGroups | None:
    """Returns the kernels that reduce whole groups, if they serve this call."""
    if backend_of(x) == "tensor":
        return None
    if windows.segments is not None:
        order, edges = members_of(unexpanded(windows.segments))
        fits = order.shape[-1] <= LARGEST_GROUP or (not is_capturing(x) and int(edges.diff().max()) <= LARGEST_GROUP)
        return WholeGroups(order, edges) if fits else None
    # A CPU's group kernel takes a state's roots and quotients only once. That pays if neighbouring rows fill its lanes.
    if backend_of(x) == "llvm" and outputs_vary and x.stride(-1) >= 8 and x.shape[-1] <= LARGEST_GROUP:
        everything = OneGroup(x)
        return WholeGroups(everything.order, everything.edges)
    return WholeGroups()


def _write_reduced(outputs: Tensors, inputs: Tensors, names: Names, windows: Windows) -> None:
    outputs_vary = varying_output(inputs, names, windows) is not None
    if (kernels := _kernels(inputs[0], windows, outputs_vary)) is not None:
        monoids.write(outputs, inputs, names, windows, kernels)
    else:
        _write_by_composite(outputs, inputs, names, windows)


def _write_gradient(gradients: Optionals, grads: Optionals, inputs: Tensors, names: Names, windows: Windows) -> None:
    form = monoids.definitions_for(inputs, names, windows)[0].gradient
    has_two_passes = isinstance(form, (Divided, Polynomial)) and not names[0].startswith(EXACT)
    if has_two_passes and (kernels := _kernels(inputs[0], windows, outputs_vary=True)) is not None:
        monoids.write_gradient(gradients, grads, inputs, names, windows, kernels)
    else:
        _write_by_autograd(gradients, grads, inputs, names, windows)


def _write_ranks(outputs: Tensors, inputs: Tensors, names: Names, windows: Windows) -> None:
    (x,) = inputs
    form = select.ranks_for(x, names, windows)
    if backend_of(x) != "tensor" and (kernel := kernels_for(x, "kernels.row_ranks")).suits(form, x.shape[-1]):
        ids = [as_int16(unexpanded(each)).expand(x.shape) for each in given(windows.segments)]
        kernel.write(outputs[0], form, x, ids, [*select.numbers_for(x, windows), 0.0])
    else:
        _write_by_composite(outputs, inputs, names, windows)


def _in_chunks(inputs: Tensors, others: Tensors, windows: Windows) -> Iterator[tuple[Tensors, Tensors, Windows]]:
    """Yields a few rows at a time, which bounds the memory of a wide fit."""
    count, edge = len(inputs), len(inputs) + len(others)
    for chunk in in_chunks([*inputs, *others, *given(windows.segments)], _CPU_CHUNK // count, _GPU_CHUNK // count):
        yield chunk[:count], chunk[count:edge], windows._replace(segments=chunk[edge] if chunk[edge:] else None)


def _write_wide_fit(outputs: Tensors, inputs: Tensors, names: Names, windows: Windows) -> None:
    x, regressors = inputs[0], len(inputs) - windows.has_weights - 1
    is_worth_it = backend_of(x) == "llvm" and is_worth_a_kernel(names[0], regressors, x)
    if is_worth_it and (kernels := _kernels(x, windows, outputs_vary=True)) is not None:
        monoids.write(outputs, inputs, names, windows, kernels)
        return
    for series, targets, options in _in_chunks(inputs, outputs, windows):
        _write_by_composite(targets, series, names, options)


def _write_wide_gradient(
    gradients: Optionals, grads: Optionals, inputs: Tensors, names: Names, windows: Windows
) -> None:
    for series, others, options in _in_chunks(inputs, [*or_scratch(gradients, inputs), *or_zeros(grads)], windows):
        _write_by_autograd(others[: len(inputs)], others[len(inputs) :], series, names, options)


def _spearman(inputs: Tensors, names: Names, windows: Windows) -> Tensors:
    """Correlates the ranks. Each side is ranked among the series where the other is valid too."""
    x, y = [each.detach() for each in inputs]
    if not windows.propagate:
        x, y = x + 0 * y, y + 0 * x  # Each becomes NaN where the other is not finite.
    ranking = windows._replace(min_periods=0, sizes=[1, 0])
    ranks = [cross_op([each], ["rank", "average"], ranking)[0].to(windows.acc_dtype) for each in (x, y)]
    (result,) = cross_op(ranks, ["corr"], windows)
    return [result if result.dtype == x.dtype else result.to(x.dtype)]


def _write_spearman(outputs: Tensors, inputs: Tensors, names: Names, windows: Windows) -> None:
    _copy(outputs, _spearman(inputs, names, windows), -1)


_REDUCED = Implementation(_allocate, _write_reduced, _composite, _write_gradient)
_WIDE_FIT = Implementation(_allocate, _write_wide_fit, _composite, _write_wide_gradient)
_BY_FIRST_NAME = {
    "quantile": Implementation(_allocate, _write_by_composite, _composite, _write_by_autograd),
    "rank": Implementation(_allocate, _write_ranks, _composite, write_zeros),
    "spearman": Implementation(_allocate, _write_spearman, _spearman, write_zeros),
}


def _choose(inputs: Tensors, names: Names, windows: Windows) -> Implementation:
    return _WIDE_FIT if is_wide(names[0], len(inputs) - windows.has_weights) else _BY_FIRST_NAME.get(names[0], _REDUCED)


cross_op = define_algebra("cross", Windows, _choose)

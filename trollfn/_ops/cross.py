"""The op `cross`: the statistics whose window is the whole of the last dimension, or a whole group along it.

That dimension holds the series here, and time is one of the batch dimensions. The names and options are those of
`reduce` and `select`, and there is also `["spearman"]`. The `segments` are group ids, which may interleave.
"""

import math

import torch

from trollfn._backends.choice import backend_of, kernels_for
from trollfn._backends.cross import LARGEST_GROUP, WholeGroups
from trollfn._backends.eager import by_autograd
from trollfn._eager.basics import given, unexpanded
from trollfn._ir.intrinsics import is_finite
from trollfn._ir.options import Windows
from trollfn._ops import monoids, select
from trollfn._ops.algebras import Implementation, Names, Optionals, Tensors, define_algebra, or_zeros, write_zeros
from trollfn._ops.cross_general import results_of, varying_output
from trollfn._ops.indexing.grouping import Grouping, as_int16
from trollfn._stats.definitions import Divided, Polynomial
from trollfn._stats.moments.large_integers import EXACT
from trollfn._stats.regression.wide_fits import is_wide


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


def _kernels(inputs: Tensors, names: Names, windows: Windows, grouping: Grouping | None) -> WholeGroups | None:
    """Returns the kernels that reduce whole groups, if they serve this call."""
    if (
        backend_of(inputs[0]) == "tensor"
        or names[0] == "quantile"
        or is_wide(names[0], len(inputs) - windows.has_weights)
    ):
        return None
    if grouping is None:
        return WholeGroups()
    return WholeGroups(grouping.order, grouping.edges) if grouping.are_within(LARGEST_GROUP) else None


def _has_closed_form(inputs: Tensors, names: Names, windows: Windows) -> bool:
    gradient = monoids.definitions_for(inputs, names, windows)[0].gradient
    return isinstance(gradient, (Divided, Polynomial)) and not names[0].startswith(EXACT)


def _write(outputs: Tensors, inputs: Tensors, names: Names, windows: Windows) -> None:
    grouping = _grouping(windows)
    if (kernels := _kernels(inputs, names, windows, grouping)) is not None:
        monoids.write(outputs, inputs, names, windows, kernels)
    else:
        _copy(outputs, results_of(inputs, names, windows, grouping), inputs[0].ndim - 1)


def _write_gradient(gradients: Optionals, grads: Optionals, inputs: Tensors, names: Names, windows: Windows) -> None:
    grouping = _grouping(windows)
    kernels = _kernels(inputs, names, windows, grouping)
    if kernels is not None and _has_closed_form(inputs, names, windows):
        monoids.write_gradient(gradients, grads, inputs, names, windows, kernels)
        return
    dtypes = _output_dtypes(inputs, names, windows)
    cotangents = [each for each, dtype in zip(or_zeros(grads), dtypes, strict=True) if dtype.is_floating_point]
    found = by_autograd(lambda each: results_of(each, names, windows, grouping), cotangents, inputs)
    of_floats = [gradient for gradient, x in zip(gradients, inputs, strict=True) if x.is_floating_point()]
    for gradient, result in zip(of_floats, found, strict=True):
        if gradient is not None:
            gradient.copy_(result)


def _write_ranks(outputs: Tensors, inputs: Tensors, names: Names, windows: Windows) -> None:
    (x,) = inputs
    form, kernel = (
        select.ranks_for(x, names, windows),
        backend_of(x) != "tensor" and kernels_for(x, "kernels.row_ranks"),
    )
    if kernel and kernel.suits(form, x.shape[-1]):
        ids = [as_int16(unexpanded(each)).expand(x.shape) for each in given(windows.segments)]
        kernel.write(outputs[0], form, x, ids, [*select.numbers_for(x, windows), 0.0])
    else:
        _copy(outputs, results_of(inputs, names, windows, _grouping(windows)), -1)


def _spearman(inputs: Tensors, names: Names, windows: Windows) -> Tensors:
    """Correlates the ranks. Each side is ranked among the series where the other is valid too."""
    x, y = [each.detach() for each in inputs]
    if not windows.propagate:
        x, y = x.where(is_finite(y), math.nan), y.where(is_finite(x), math.nan)
    ranking = windows._replace(min_periods=0, sizes=[1, 0])
    ranks = [cross_op([each], ["rank", "average"], ranking)[0].to(windows.acc_dtype) for each in (x, y)]
    (result,) = cross_op(ranks, ["corr"], windows)
    return [result if result.dtype == x.dtype else result.to(x.dtype)]


def _write_spearman(outputs: Tensors, inputs: Tensors, names: Names, windows: Windows) -> None:
    _copy(outputs, _spearman(inputs, names, windows), -1)


_GENERAL = Implementation(_allocate, _write, _composite, _write_gradient)
_BY_FIRST_NAME = {
    "rank": Implementation(_allocate, _write_ranks, _composite, write_zeros),
    "spearman": Implementation(_allocate, _write_spearman, _spearman, write_zeros),
}
cross_op = define_algebra("cross", Windows, lambda inputs, names, windows: _BY_FIRST_NAME.get(names[0], _GENERAL))

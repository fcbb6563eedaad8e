"""The op `direct`: the statistics that have no mergeable state, and so read every value of each window.

A weighted sum or mean takes its weights as a second input, of shape [..., window].
"""

import torch
from torch import Tensor

from trollfn._backends import compiled, eager, specs
from trollfn._backends.interface import backend_for_tensor
from trollfn._backends.passes import launch_direct
from trollfn._eager.basics import given, in_chunks, widest
from trollfn._eager.direct import in_pieces
from trollfn._eager.nunique import after_last_equal, count_distinct
from trollfn._eager.sorted_windows import in_turn
from trollfn._eager.windows import Ranges, Sliding, covered_by, with_covered
from trollfn._ir.direct import Formula, Operands
from trollfn._ir.intrinsics import is_finite
from trollfn._ir.monoids import Reduction, index_dtype
from trollfn._ir.options import Windows
from trollfn._ir.windows import WindowSpec
from trollfn._ops.algebras import (
    Implementation,
    Names,
    Optionals,
    Tensors,
    define_algebra,
    new_output,
    or_scratch,
    write_zeros,
)
from trollfn._stats import robust
from trollfn._stats.direct import Differentiable, Status, mad, nunique, weighted
from trollfn._stats.means import common_value
from trollfn._stats.registry import COUNTS

MOST_COMPARED = 512  # Beyond this window, sorting a series finds its repeats sooner than comparing them does.


def _allocate(inputs: Tensors, names: Names, windows: Windows) -> Tensors:
    x = inputs[0]
    return [new_output(x, windows, torch.promote_types(x.dtype, torch.float32) if names[0] in COUNTS else x.dtype)]


def _looped(formula: Formula, operands: Operands, windows: Windows) -> Tensor:
    """The formula in differentiable tensor operations."""
    x = operands.values[0]
    pieces = in_pieces(formula, operands, covered_by(x, windows), windows, widest(x.device))
    return torch.cat([value for _, (value,) in pieces], -1)


def _sums(name: str, windows: Windows, learns: bool = False) -> Differentiable:
    return mad(windows.propagate) if name == "mad" else weighted(windows.propagate, name == "weighted_mean", learns)


def _common_value(x: Tensor) -> tuple[Reduction]:
    """A weighted mean needs this to be exact for equal values."""
    return (common_value(torch.promote_types(x.dtype, torch.float32), index_dtype(x.shape[-1])),)


def _write_sums(outputs: Tensors, inputs: Tensors, names: Names, windows: Windows) -> None:
    (x, *weights), backend, sides = (
        inputs,
        backend_for_tensor(inputs[0]),
        outputs if names[0] == "weighted_mean" else (),
    )
    if sides:
        backend.reduce(sides, _common_value(x), [x], windows, ())
    backend.direct(outputs[0], _sums(names[0], windows).value, x, weights, windows, sides)


def _composite_sums(inputs: Tensors, names: Names, windows: Windows) -> Tensors:
    x, *weights = inputs
    is_mean = names[0] == "weighted_mean"
    sides = eager.reduce_differentiably(_common_value(x), [x.detach()], windows, ()) if is_mean else ()
    return [_looped(_sums(names[0], windows).value, Operands([x], sides, weights), windows).to(x.dtype)]


def _write_sums_gradient(gradients: Optionals, grads: Tensors, inputs: Tensors, names: Names, windows: Windows) -> None:
    (x, *weights), outputs = inputs, [*or_scratch(gradients[:1], inputs[:1]), *given(*gradients[1:])]
    statistic = _sums(
        names[0], windows, learns=len(outputs) > 1
    )  # Weights that need no gradient spare most of the work.
    backend_for_tensor(x).direct_gradient(outputs, statistic, grads[0], x, weights, windows)


def _marks(x: Tensor, windows: Windows) -> Tensor:
    """For each value, where the last equal one lies, in the form that `nunique`'s formula reads."""
    x = x.detach().to(windows.acc_dtype)
    return nunique(windows.propagate).mark(x, after_last_equal(x))


def _nunique_by_sorting(x: Tensor, windows: Windows, extent: object) -> Tensor:
    assert isinstance(extent, (Sliding, Ranges))
    marks = _marks(x, windows)
    count, size = extent.tally(marks > 0), extent.tally(torch.ones(x.shape[-1], dtype=torch.bool, device=x.device))
    status = Status.of(count, size, min(windows.min_periods, torch.iinfo(count.dtype).max), windows.propagate)
    return status.answer(count_distinct(marks, extent).to(windows.acc_dtype), windows.fill_value)


def _write_nunique(outputs: Tensors, inputs: Tensors, names: Names, windows: Windows) -> None:
    (x,), (output,), backend = inputs, outputs, backend_for_tensor(inputs[0])
    statistic, index = nunique(windows.propagate), index_dtype(x.shape[-1])
    if backend is compiled and (whole := specs.for_whole_windows(x, windows)).longest <= MOST_COMPARED:
        earlier = WindowSpec(whole.longest - 1, -1, (), max(whole.skip - whole.before, 0), whole.longest)
        for (series, chunk), spec in specs.in_chunks_with([x, output], whole, x.numel()):
            marks = torch.empty_like(series, dtype=index)
            launch_direct(statistic.marks, [marks], Operands([series], [series]), earlier, windows)
            launch_direct(statistic.value, [chunk], Operands([marks]), spec, windows)
    elif windows.own is None:
        for (chunk, series), extent in with_covered([output, x], windows):
            chunk.copy_(_nunique_by_sorting(series, windows, extent))
    else:
        marks = torch.empty_like(x, dtype=index)
        for chunk, series in in_chunks([marks, x]):
            chunk.copy_(_marks(series, windows))
        backend.direct(output, statistic.value, marks, (), windows)


def _composite_nunique(inputs: Tensors, names: Names, windows: Windows) -> Tensors:
    (x,), dtype = inputs, torch.promote_types(inputs[0].dtype, torch.float32)
    if windows.own is None:
        return [_nunique_by_sorting(x, windows, covered_by(x, windows)).to(dtype)]
    return [_looped(nunique(windows.propagate).value, Operands([_marks(x, windows)]), windows).to(dtype)]


def _write_sorted(outputs: Tensors, inputs: Tensors, names: Names, windows: Windows) -> None:
    backend_for_tensor(inputs[0]).sorted_windows(outputs[0], names[0], inputs, windows)


def _composite_sorted(inputs: Tensors, names: Names, windows: Windows) -> Tensors:
    """Each of these statistics is linear between ties, so its slopes are all the derivatives that it has."""
    (name,), config, scalars = names, robust.config_for(inputs[0], windows), robust.scalars_for(inputs[0], windows)
    series, pieces = [each.to(config.real) for each in inputs], []
    moving = (series[0] - series[0].detach()).where(is_finite(series[0]), 0)
    for held in in_turn(series[0], covered_by(inputs[0], windows)):
        values, numbers = [held.of(each.detach()) for each in series], held.with_least(scalars)
        (value,) = robust.value_of(name, config, values, held.sizes, numbers)
        if robust.STATISTICS[name].slopes is not None:
            slopes = robust.gradient_of(name, config, values[0], held.sizes, torch.ones_like(value), numbers)
            value = value + (slopes * held.of(moving, 0)).where(slopes != 0, 0).sum(0)
        pieces.append(value)
    return [torch.cat(pieces, -1).to(inputs[0].dtype)]


def _write_sorted_gradient(gradients: Tensors, grads: Tensors, inputs: Tensors, names: Names, windows: Windows) -> None:
    backend_for_tensor(inputs[0]).sorted_windows_gradient(gradients[0], names[0], grads[0], inputs[0], windows)


_SUMS = Implementation(_allocate, _write_sums, _composite_sums, _write_sums_gradient)
_SORTED = Implementation(_allocate, _write_sorted, _composite_sorted, _write_sorted_gradient)
IMPLEMENTATIONS = {
    **dict.fromkeys(("mad", "weighted_sum", "weighted_mean"), _SUMS),
    **dict.fromkeys(("trimmed_mean", "median_abs_deviation"), _SORTED),
    "spearman": _SORTED._replace(write_gradient=write_zeros),
    "nunique": Implementation(_allocate, _write_nunique, _composite_nunique, write_zeros),
}
direct_op = define_algebra("direct", Windows, lambda inputs, names, windows: IMPLEMENTATIONS[names[0]])

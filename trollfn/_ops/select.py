"""The op `select`: quantiles and ranks.

The names are `["quantile", interpolation]`, with the quantiles as the `parameters`, or `["rank", method]`, with
`ascending` and `pct` as the `sizes`.
"""

import math
from typing import Any

import torch
from torch import Tensor

from trollfn._backends import selected
from trollfn._backends.interface import backend_for_tensor
from trollfn._eager import select
from trollfn._eager.basics import given, widest
from trollfn._eager.interpreter import Interpreter
from trollfn._eager.windows import covered_by
from trollfn._ir.monoids import index_dtype
from trollfn._ir.options import Windows
from trollfn._ir.selections import Quantiles, Ranks
from trollfn._ops import monoids
from trollfn._ops.algebras import Implementation, Names, Optionals, Tensors, define_algebra, write_zeros
from trollfn._stats.quantiles import SelectConfig, quantiles_of, ranks_of


def _config(x: Tensor, windows: Windows) -> SelectConfig:
    real = torch.promote_types(x.dtype, torch.float32)
    return SelectConfig(windows.propagate, real, index_dtype(x.shape[-1]), widest(x.device))


def numbers_for(x: Tensor, windows: Windows) -> tuple[float, float]:
    return torch.sym_min(windows.min_periods, x.shape[-1] + 1), windows.fill_value


def _output_shape(x: Tensor, windows: Windows) -> tuple[int, ...]:
    return *x.shape[:-1], (x if windows.own is None else windows.own).shape[-1]


def _quantiles(x: Tensor, names: Names, windows: Windows) -> Quantiles:
    return quantiles_of(names[1], _config(x, windows))


def _allocate_quantiles(inputs: Tensors, names: Names, windows: Windows) -> Tensors:
    """The quantiles lie along a last dimension, where vmap leaves them alone, but they are outermost in memory."""
    (x,) = inputs
    shape = (*_output_shape(x, windows), len(windows.parameters))
    # Autograd would not let anyone change a permuted view in place.
    return [torch.empty_permuted(shape, (x.ndim, *range(x.ndim)), dtype=x.dtype, device=x.device)]


def _write_quantiles(outputs: Tensors, inputs: Tensors, names: Names, windows: Windows) -> None:
    (x,) = inputs
    backend_for_tensor(x).quantiles(outputs[0], _quantiles(x, names, windows), x, windows, numbers_for(x, windows))


def _write_selected(outputs: Tensors, inputs: Tensors, names: Names, windows: Windows) -> Tensors:
    (x,) = inputs
    if not selected.are_saved(x):
        return ()
    return selected.write_quantiles(outputs[0], _quantiles(x, names, windows), x, windows, numbers_for(x, windows))


def _composite_quantiles(inputs: Tensors, names: Names, windows: Windows) -> Tensors:
    (x,) = inputs
    form, covered = _quantiles(x, names, windows), covered_by(x, windows)
    return [
        torch.stack(select.quantiles(form, x, covered, numbers_for(x, windows), windows.parameters, True), -1).to(
            x.dtype
        )
    ]


def _write_gradient(gradients: Optionals, grads: Tensors, inputs: Tensors, names: Names, windows: Windows) -> None:
    (x,), (gradient,) = inputs, given(*gradients)
    dense = gradient if gradient.is_contiguous() else x.new_empty(x.shape)  # A GPU's kernels write whole rows.
    form, numbers = _quantiles(x, names, windows), numbers_for(x, windows)
    backend_for_tensor(x).quantile_gradient(dense, form, grads[0], x, windows, numbers)
    gradient.copy_(dense)


def _write_tangent(outputs: Tensors, tangents: Tensors, inputs: Tensors, names: Names, windows: Windows) -> None:
    """A selection kernel gives values and no positions. So it runs on the values' ranks, which tell their positions."""
    (x,), (output,), form = inputs, outputs, _quantiles(inputs[0], names, windows)
    values, order = Interpreter(x.device, (), False)(form.key, [x])[0].sort(stable=True)
    exact = torch.float32 if x.shape[-1] <= 2**24 else widest(x.device)
    ranks = torch.arange(x.shape[-1], dtype=exact, device=x.device).where(values == values, math.nan)
    ranks, changes = torch.empty_like(ranks).scatter_(-1, order, ranks), tangents[0].gather(-1, order)
    windows, chosen = windows._replace(fill_value=math.nan, acc_dtype=exact), list[Tensor]()
    for interpolation in ("lower", "higher") if form.ends == 2 else names[1:]:
        chosen += _allocate_quantiles([ranks], names, windows)
        _write_quantiles(chosen[-1:], [ranks], [names[0], interpolation], windows)
    count = ranks.new_empty(output.shape[:-1])
    monoids.write([count], [ranks], ["count"], windows._replace(min_periods=0, least=None, propagate=False))
    for index, q in enumerate(windows.parameters):
        ends = [each[..., index].nan_to_num(0).long() for each in (chosen[0], chosen[-1])]
        has_answer = chosen[0][..., index] >= 0
        run = Interpreter(x.device, [0, 0, q], differentiable=False)
        shares = run(form.pull, [count, count, count], [values.gather(-1, each) for each in ends], [has_answer])
        terms = [
            (share * changes.gather(-1, end)).where(share != 0, 0) for share, end in zip(shares, ends, strict=True)
        ]
        output[..., index] = terms[0] + terms[1]


def _write_gradient_tangent(
    gradients: Optionals, grads: Optionals, grad_tangents: Optionals, tangents: Optionals, *call: Any
) -> None:
    """A quantile is linear between ties."""
    changes = given(*grad_tangents)
    (_write_gradient if changes else write_zeros)(gradients, changes, *call)


def ranks_for(x: Tensor, names: Names, windows: Windows) -> Ranks:
    ascending, pct = windows.sizes
    return ranks_of((names[1], bool(ascending), bool(pct)), _config(x, windows))


def _allocate_ranks(inputs: Tensors, names: Names, windows: Windows) -> Tensors:
    (x,) = inputs
    return [x.new_empty(_output_shape(x, windows), dtype=torch.promote_types(x.dtype, torch.float32))]


def _write_ranks(outputs: Tensors, inputs: Tensors, names: Names, windows: Windows) -> None:
    (x,) = inputs
    backend_for_tensor(x).ranks(outputs[0], ranks_for(x, names, windows), x, windows, numbers_for(x, windows))


def _composite_ranks(inputs: Tensors, names: Names, windows: Windows) -> Tensors:
    (x,) = inputs
    return [select.ranks(ranks_for(x, names, windows), x, covered_by(x, windows), numbers_for(x, windows))]


_IMPLEMENTATIONS = {
    "quantile": Implementation(
        _allocate_quantiles,
        _write_quantiles,
        _composite_quantiles,
        _write_gradient,
        _write_tangent,
        _write_gradient_tangent,
        _write_selected,
    ),
    "rank": Implementation(_allocate_ranks, _write_ranks, _composite_ranks, write_zeros),
}
select_op = define_algebra("select", Windows, lambda inputs, names, windows: _IMPLEMENTATIONS[names[0]])

"""Saves where a selection's values came from, so that its gradient is only a scatter.

What is saved has the output's shape. For a maximum that is the positions. For a quantile that lies between two values,
it is the positions of both, and the fraction of the way to the second. A position of -1 gets no gradient.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from trollfn._backends import specs
from trollfn._backends.choice import backend_of, kernels_for
from trollfn._ir.monoids import position_dtype
from trollfn._ir.options import Windows
from trollfn._ir.selections import Quantiles
from trollfn._ir.totals import adding_up

Tensors = Sequence[Tensor]


def are_saved(x: Tensor) -> bool:
    """Returns whether positions are saved for `x`. Only a GPU's kernels can write them."""
    return backend_of(x) == "triton"


def new_positions(output: Tensor, x: Tensor) -> Tensor:
    return torch.empty_like(output, dtype=position_dtype(x.shape[-1]))


def write_quantiles(output: Tensor, form: Quantiles, x: Tensor, windows: Windows, numbers: Sequence[float]) -> Tensors:
    """Writes the quantiles and returns what to save. If their quickest kernel finds no positions, it does neither."""
    kernels, spec = kernels_for(x, "select"), specs.for_selection(x, windows)
    if not kernels.finds_positions(form, x, spec):
        return ()
    saved = [new_positions(output, x) for _ in range(form.ends)]
    saved += [torch.empty_like(output, dtype=form.real) for _ in range(form.ends - 1)]
    kernels.quantiles(output, form, x, spec, numbers, windows.parameters, saved)
    return saved


def gradient(grad: Tensor, saved: Tensors, x: Tensor) -> Tensor:
    """Returns the gradient by `x`. For quantiles, `grad` and `saved` have one more dimension, of the quantiles."""
    output, tensors = torch.empty_like(x), [grad, *saved]
    groups = [tensors] if grad.ndim == x.ndim else zip(*(each.unbind(-1) for each in tensors), strict=True)
    with adding_up([output], torch.promote_types(x.dtype, torch.float32)) as (total,):
        for group in groups:
            kernels_for(x, "kernels.scatter").scatter_add(total, *group)
    return output

"""Launches the direct kernel, which makes passes over each window, for a statistic or for its gradient."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from trollfn._backends import specs
from trollfn._backends.choice import kernels_for
from trollfn._ir.direct import Formula, Operands, passes_of
from trollfn._ir.monoids import index_dtype
from trollfn._ir.options import Windows
from trollfn._ir.windows import WindowSpec
from trollfn._stats.direct import Differentiable

Tensors = Sequence[Tensor]
_traced = functools.cache(passes_of)


def _direct_form(formula: Formula, operands: Operands, spec: WindowSpec, real: torch.dtype, padding: float) -> Any:
    values = tuple([real if each.is_floating_point() else each.dtype for each in operands.values])
    index = index_dtype(max(each.shape[-1] for each in (*operands.values, *operands.weights, *spec.limits)))
    return _traced(formula, real, index, values, (real,) * len(operands.sides), spec.has_least, padding)


def launch_direct(
    formula: Formula,
    outputs: Tensors,
    operands: Operands,
    spec: WindowSpec,
    windows: Windows,
    padding: float = math.nan,
) -> None:
    x, form = operands.values[0], _direct_form(formula, operands, spec, windows.acc_dtype, padding)
    operands = operands._replace(weights=[each.to(form.real).expand(*x.shape[:-1], -1) for each in operands.weights])
    kernels_for(x, "kernels.direct").run(form, outputs, operands, spec, (windows.min_periods, windows.fill_value))


def _gather(output: Tensor, statistic: Differentiable, operands: Operands, spec: WindowSpec, windows: Windows) -> None:
    """One launch leaves coefficients at each output, and another adds up those of the windows that hold an input."""
    (x,), real = operands.values, windows.acc_dtype
    count = len(_direct_form(statistic.coefficients, operands, spec, real, math.nan).finish.results)
    planes = [torch.empty_like(x, dtype=real) for _ in range(count)]
    launch_direct(statistic.coefficients, planes, operands, spec, windows)
    transposed = Operands(planes, [x], [each.flip(-1) for each in operands.weights])
    launch_direct(statistic.gathered, [output], transposed, specs.transposed_of(spec), windows, padding=0.0)


def add_up_gradient(
    output: Tensor, statistic: Differentiable, operands: Operands, spec: WindowSpec, windows: Windows
) -> None:
    """Writes the gradient by the values. The first side input is the cotangent. Queries add theirs atomically."""
    if not spec.has_queries:
        _gather(output, statistic, operands, spec, windows)
        return
    real = windows.acc_dtype
    total = output.zero_() if output.dtype == real else torch.zeros_like(output, dtype=real)
    launch_direct(statistic.scattered, [], operands._replace(by_values=[total]), spec, windows)
    output.copy_(total)

"""Running a formula of passes, and its gradient, on any backend. Tensor operations work in float64."""

import functools
import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from trollfn._eager.basics import in_chunks, widest
from trollfn._eager.direct import in_pieces
from trollfn._ir.direct import DirectForm, Formula, Operands, passes_of
from trollfn._ir.monoids import Values, index_dtype
from trollfn._ir.options import Windows
from trollfn._ir.reach import Reach
from trollfn._ops.backend import backend_of, engines
from trollfn._ops.reach import backend_adding_at_values, covered_by, reach_of, transposed_of, with_covered
from trollfn._stats.direct import Differentiable

_CPU_CHUNK = 2**20  # elements: enough for many threads

_traced = functools.cache(passes_of)


def _form(
    formula: Formula, operands: Operands, reach: Reach, real: torch.dtype, padding: float = math.nan
) -> DirectForm:
    values = tuple([real if each.is_floating_point() else each.dtype for each in operands.values])
    index = index_dtype(max(each.shape[-1] for each in (*operands.values, *operands.weights, *reach.limits)))
    return _traced(formula, real, index, values, (real,) * len(operands.sides), reach.has_least, padding)


def launch(
    formula: Formula, outputs: Values, operands: Operands, reach: Reach, windows: Windows, padding: float = math.nan
) -> None:
    x, form = operands.values[0], _form(formula, operands, reach, windows.acc_dtype, padding)
    weights = [each.to(form.real).expand(*x.shape[:-1], -1) for each in operands.weights]
    numbers = windows.min_periods, windows.fill_value
    engines(backend_of(x), "kernels.direct").run(form, outputs, operands._replace(weights=weights), reach, numbers)


def with_reach(tensors: Values, reach: Reach) -> Iterator[tuple[Values, Reach]]:
    """In chunks that bound the scratch between two launches, on a CPU."""
    for chunk in in_chunks([*tensors, *reach.limits], _CPU_CHUNK, tensors[0].numel()):
        yield chunk[: len(tensors)], reach._replace(limits=chunk[len(tensors) :])


def write(output: Tensor, formula: Formula, x: Tensor, weights: Values, windows: Windows, sides: Values = ()) -> None:
    if backend_of(x) != "tensor":
        launch(formula, [output], Operands([x], sides, weights), reach_of(x, windows), windows)
        return
    for (series, chunk, *rest), covered in with_covered([x, output, *sides, *weights], windows):
        operands = Operands([series], rest[: len(sides)], rest[len(sides) :])
        for outputs, (value,) in in_pieces(formula, operands, covered, windows, widest(x.device)):
            chunk[..., outputs] = value


def composite(formula: Formula, x: Tensor, weights: Values, windows: Windows, sides: Values = ()) -> Tensor:
    pieces = in_pieces(formula, Operands([x], sides, weights), covered_by(x, windows), windows, widest(x.device))
    return torch.cat([value for _, (value,) in pieces], -1)


def _gather(gradient: Tensor, statistic: Differentiable, operands: Operands, reach: Reach, windows: Windows) -> None:
    (x,), real = operands.values, windows.acc_dtype
    planes = [
        torch.empty_like(x, dtype=real) for _ in _form(statistic.coefficients, operands, reach, real).finish.results
    ]
    launch(statistic.coefficients, planes, operands, reach, windows)
    transposed = Operands(planes, [x], [each.flip(-1) for each in operands.weights])
    launch(statistic.gathered, [gradient], transposed, transposed_of(reach), windows, padding=0.0)


def write_gradients(
    outputs: Sequence[Tensor], statistic: Differentiable, grad: Tensor, x: Tensor, weights: Values, windows: Windows
) -> None:
    """By x, and by the weights if there is an output for them."""
    backend = backend_of(x) if windows.own is None else backend_adding_at_values(x)
    real = widest(x.device) if backend == "tensor" else windows.acc_dtype
    by_weights = [x.new_zeros((*x.shape[:-1], each.shape[-1]), dtype=real) for each in outputs[1:]]
    tensors, count = [outputs[0], x, grad, *weights, *by_weights], len(weights)
    if backend == "tensor":
        for (gradient, series, cotangent, *rest), covered in with_covered(tensors, windows):
            total = torch.zeros_like(gradient, dtype=real)
            operands = Operands([series], [cotangent], rest[:count], rest[count:], [total])
            list(in_pieces(statistic.scattered, operands, covered, windows, real))
            gradient.copy_(total)
    else:
        for (gradient, series, cotangent, *rest), reach in with_reach(tensors, reach_of(x, windows)):
            operands = Operands([series], [cotangent], rest[:count], rest[count:])
            if reach.has_queries:
                total = gradient.zero_() if gradient.dtype == real else torch.zeros_like(gradient, dtype=real)
                launch(statistic.scattered, [], operands._replace(by_values=[total]), reach, windows)
                gradient.copy_(total)
            else:
                _gather(gradient, statistic, operands, reach, windows)
    for output, total in zip(outputs[1:], by_weights, strict=True):
        output.copy_(total.sum_to_size(output.shape))

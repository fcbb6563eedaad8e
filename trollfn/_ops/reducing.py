"""Writing a reduction's outputs and gradients, on any backend."""

from collections.abc import Sequence

import torch
from torch import Tensor

from trollfn._ops.backend import backend_of, engines
from trollfn._ops.registration import recording_gradients
from trollfn._ops.windows import kernel_cover, tight_cover, with_extents
from trollfn._options import Windows
from trollfn._tensor.extents import Extent
from trollfn._tensor.programs import Interpreter
from trollfn._tensor.reductions import Formulas, gradients_of, outputs_of
from trollfn._trace.reductions import Backward, Derived, Reduction, TwoPasses

Tensors = Sequence[Tensor]
_CPU_CHUNK = 2**20  # Most operations take one step of each run, which has to be worth sharing among threads.


def composite(
    reductions: Sequence[Reduction], inputs: Tensors, extent: Extent, numbers: Sequence[float]
) -> list[Tensor]:
    interpreter = Interpreter(inputs[0].device, numbers, differentiable=True)
    return [output for each in reductions for output in outputs_of(Formulas(each, interpreter), inputs, (), extent)]


def write(
    outputs: Tensors, reductions: tuple[Reduction, ...], inputs: Tensors, windows: Windows, numbers: Sequence[float]
) -> None:
    if (backend := backend_of(inputs[0])) != "tensor":
        engines(backend, "reductions").write(outputs, reductions, inputs, kernel_cover(inputs[0], windows), numbers)
        return
    interpreter = Interpreter(inputs[0].device, numbers, differentiable=False)
    for chunk, extent in with_extents([*inputs, *outputs], windows, _CPU_CHUNK):
        remaining = iter(chunk[len(inputs) :])
        for reduction in reductions:
            for result in outputs_of(Formulas(reduction, interpreter), chunk[: len(inputs)], (), extent):
                next(remaining).copy_(result)


def _by_autograd(
    reduction: Reduction, grads: Tensors, inputs: Tensors, extent: Extent, numbers: Sequence[float]
) -> Tensors:
    with recording_gradients():
        inputs = [each.detach().requires_grad_(each.is_floating_point()) for each in inputs]
        floats = [each for each in composite([reduction], inputs, extent, numbers) if each.is_floating_point()]
        pairs = [
            (output, grad.to(output.dtype)) for output, grad in zip(floats, grads, strict=True) if output.requires_grad
        ]
        wanted = [each for each in inputs if each.requires_grad]
        if not pairs:
            return [torch.zeros_like(each) for each in wanted]
        outputs, cotangents = zip(*pairs, strict=True)
        return torch.autograd.grad(outputs, wanted, cotangents, allow_unused=True, materialize_grads=True)


def write_gradients(
    outputs: Tensors, form: Backward, grads: Tensors, inputs: Tensors, windows: Windows, numbers: Sequence[float]
) -> None:
    """By each float input, from the cotangent of each float output."""
    x, is_derived = inputs[0], isinstance(form, Derived)
    if (backend := backend_of(x)) != "tensor":
        cover = tight_cover(x, windows) if is_derived and backend == "llvm" else kernel_cover(x, windows)
        is_atomic = is_derived and backend == "triton" and cover.has_bounds
        if not (is_atomic and torch.are_deterministic_algorithms_enabled()):
            holders = kernel_cover(x, windows, holders=True) if isinstance(form, TwoPasses) else cover
            engines(backend, "reductions").write_gradients(outputs, form, grads, inputs, cover, holders, numbers)
            return
    interpreter, edge = Interpreter(x.device, numbers, differentiable=False), len(inputs) + len(grads)
    for chunk, extent in with_extents([*inputs, *grads, *outputs], windows, _CPU_CHUNK):
        series, cotangents = chunk[: len(inputs)], chunk[len(inputs) : edge]
        if isinstance(form, Derived):
            results = _by_autograd(form.reduction, cotangents, series, extent, numbers)
        else:
            results = gradients_of(form, interpreter, cotangents, series, extent)
        for output, result in zip(chunk[edge:], results, strict=True):
            output.copy_(result)

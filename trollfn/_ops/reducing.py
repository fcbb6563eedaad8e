"""Writing a reduction's outputs and gradients, on any backend."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from trollfn._ops import queries
from trollfn._ops.backend import backend_of, engines
from trollfn._ops.registration import recording_gradients
from trollfn._ops.windows import kernel_cover, tight_cover, with_extents, with_queries
from trollfn._options import Windows
from trollfn._tensor.extents import Asked, Extent, asked_of, extent_of
from trollfn._tensor.programs import Interpreter
from trollfn._tensor.reductions import Formulas, gradients_of, outputs_of
from trollfn._trace.reductions import Backward, Derived, Reduction, TwoPasses

Tensors = Sequence[Tensor]
_CPU_CHUNK = 2**20  # Most operations take one step of each run, which has to be worth sharing among threads.


def _composite(
    reductions: Sequence[Reduction], inputs: Tensors, extent: Extent | Asked, numbers: Sequence[float]
) -> list[Tensor]:
    interpreter = Interpreter(inputs[0].device, numbers, differentiable=True)
    return [output for each in reductions for output in outputs_of(Formulas(each, interpreter), inputs, (), extent)]


def composite(
    reductions: Sequence[Reduction], inputs: Tensors, windows: Windows, numbers: Sequence[float]
) -> list[Tensor]:
    extent = extent_of(windows) if windows.own is None else asked_of(inputs[0], windows).tightened()
    return _composite([queries.suited(each, windows) for each in reductions], inputs, extent, numbers)


def _in_chunks(tensors: Tensors, windows: Windows) -> Iterator[tuple[Tensors, Extent | Asked]]:
    return (with_extents if windows.own is None else with_queries)(tensors, windows, _CPU_CHUNK)


def write(
    outputs: Tensors, reductions: tuple[Reduction, ...], inputs: Tensors, windows: Windows, numbers: Sequence[float]
) -> None:
    backend = backend_of(inputs[0])
    if backend != "tensor" and windows.own is not None:
        queries.write(outputs, reductions, inputs, windows, numbers)
        return
    if backend != "tensor":
        engines(backend, "reductions").write(outputs, reductions, inputs, kernel_cover(inputs[0], windows), numbers)
        return
    interpreter = Interpreter(inputs[0].device, numbers, differentiable=False)
    for chunk, extent in _in_chunks([*inputs, *outputs], windows):
        remaining = iter(chunk[len(inputs) :])
        for reduction in reductions:
            formulas = Formulas(queries.suited(reduction, windows), interpreter)
            for result in outputs_of(formulas, chunk[: len(inputs)], (), extent):
                next(remaining).copy_(result)


def _by_autograd(
    reduction: Reduction, grads: Tensors, inputs: Tensors, extent: Extent | Asked, numbers: Sequence[float]
) -> Tensors:
    with recording_gradients():
        inputs = [each.detach().requires_grad_(each.is_floating_point()) for each in inputs]
        floats = [each for each in _composite([reduction], inputs, extent, numbers) if each.is_floating_point()]
        pairs = [
            (output, grad.to(output.dtype)) for output, grad in zip(floats, grads, strict=True) if output.requires_grad
        ]
        wanted = [each for each in inputs if each.requires_grad]
        if not pairs:
            return [torch.zeros_like(each) for each in wanted]
        outputs, cotangents = zip(*pairs, strict=True)
        return torch.autograd.grad(outputs, wanted, cotangents, allow_unused=True, materialize_grads=True)


def are_scattered(windows: Windows) -> bool:
    """Whether a gradient needs its form for queries."""
    return windows.own is not None and not windows.stride


def write_gradients(
    outputs: Tensors, form: Backward, grads: Tensors, inputs: Tensors, windows: Windows, numbers: Sequence[float]
) -> None:
    """By each float input, from the cotangent of each float output."""
    x, is_derived, backend = inputs[0], isinstance(form, Derived), backend_of(inputs[0])
    if windows.stride:
        grads, windows = queries.spread_out(grads, x, windows.stride), queries.unqueried(windows)
    avoids_atomics = is_derived and backend == "triton" and torch.are_deterministic_algorithms_enabled()
    if backend != "tensor" and windows.own is not None:
        if not avoids_atomics:
            queries.write_gradients(outputs, form, grads, inputs, windows, numbers)
            return
    elif backend != "tensor":
        cover = tight_cover(x, windows) if is_derived and backend == "llvm" else kernel_cover(x, windows)
        if not (avoids_atomics and cover.has_bounds):
            holders = kernel_cover(x, windows, holders=True) if isinstance(form, TwoPasses) else cover
            engines(backend, "reductions").write_gradients(outputs, form, grads, inputs, cover, holders, numbers)
            return
    interpreter, edge = Interpreter(x.device, numbers, differentiable=False), len(inputs) + len(grads)
    form = queries.suited_gradient(form, windows)
    for chunk, extent in _in_chunks([*inputs, *grads, *outputs], windows):
        series, cotangents = chunk[: len(inputs)], chunk[len(inputs) : edge]
        if isinstance(form, Derived):
            results = _by_autograd(form.reduction, cotangents, series, extent, numbers)
        else:
            results = gradients_of(form, interpreter, cotangents, series, extent)
        for output, result in zip(chunk[edge:], results, strict=True):
            output.copy_(result)

"""Writing a reduction's outputs and gradients, on any backend."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from trollfn._eager.interpreter import Interpreter
from trollfn._eager.reduce import ReductionRunner, gradients_of, outputs_of
from trollfn._eager.windows import Extent, QueryRanges, extent_of, query_ranges_of
from trollfn._ir.monoids import Backward, Derived, Reduction, TwoPasses
from trollfn._ir.options import Windows
from trollfn._ops import fallback, queries
from trollfn._ops.backend import backend_of, engines
from trollfn._ops.registration import recording_gradients
from trollfn._ops.windows import kernel_cover, tight_cover, with_extents, with_queries

Tensors = Sequence[Tensor]
_CPU_CHUNK = 2**20  # Most operations take one step of each run, which has to be worth sharing among threads.


def _composite(
    reductions: Sequence[Reduction], inputs: Tensors, extent: Extent | QueryRanges, numbers: Sequence[float]
) -> list[Tensor]:
    interpreter = Interpreter(inputs[0].device, numbers, differentiable=True)
    return [
        output for each in reductions for output in outputs_of(ReductionRunner(each, interpreter), inputs, (), extent)
    ]


def composite(
    reductions: Sequence[Reduction], inputs: Tensors, windows: Windows, numbers: Sequence[float]
) -> list[Tensor]:
    extent = extent_of(windows) if windows.own is None else query_ranges_of(inputs[0], windows).tightened()
    return _composite([queries.suited(each, windows) for each in reductions], inputs, extent, numbers)


def _in_chunks(tensors: Tensors, windows: Windows) -> Iterator[tuple[Tensors, Extent | QueryRanges]]:
    return (with_extents if windows.own is None else with_queries)(tensors, windows, _CPU_CHUNK)


def _has_times(windows: Windows) -> bool:
    """Such a call has synced the device already, to check its times."""
    return windows.low is not None and windows.own is None


def _launcher(x: Tensor, windows: Windows, numbers: Sequence[float]) -> fallback.Launch:
    if windows.own is not None:
        return queries.launcher(x, windows, numbers)
    kernels, spec = engines(backend_of(x), "reduce"), kernel_cover(x, windows)
    return lambda outputs, reductions, inputs, sides: kernels.write(outputs, reductions, inputs, spec, numbers, sides)


def write(
    outputs: Tensors, reductions: tuple[Reduction, ...], inputs: Tensors, windows: Windows, numbers: Sequence[float]
) -> None:
    backend = backend_of(inputs[0])
    if backend != "tensor":
        fallback.write(_launcher(inputs[0], windows, numbers), outputs, reductions, inputs, _has_times(windows))
        return
    interpreter = Interpreter(inputs[0].device, numbers, differentiable=False)
    for chunk, extent in _in_chunks([*inputs, *outputs], windows):
        remaining = iter(chunk[len(inputs) :])
        for reduction in reductions:
            formulas = ReductionRunner(queries.suited(reduction, windows), interpreter)
            for result in outputs_of(formulas, chunk[: len(inputs)], (), extent):
                next(remaining).copy_(result)


def _by_autograd(
    reduction: Reduction, grads: Tensors, inputs: Tensors, extent: Extent | QueryRanges, numbers: Sequence[float]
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


def write_by_autograd(
    outputs: Tensors, reduction: Reduction, grads: Tensors, inputs: Tensors, windows: Windows, numbers: Sequence[float]
) -> None:
    """The gradient of any reduction, with tensor operations."""
    edge, reduction = len(inputs) + len(grads), queries.suited(reduction, windows)
    for chunk, extent in _in_chunks([*inputs, *grads, *outputs], windows):
        results = _by_autograd(reduction, chunk[len(inputs) : edge], chunk[: len(inputs)], extent, numbers)
        for output, result in zip(chunk[edge:], results, strict=True):
            output.copy_(result)


def are_scattered(windows: Windows) -> bool:
    """Whether a gradient needs its form for queries."""
    return windows.own is not None and not windows.stride


def _gradient_launcher(
    x: Tensor, form: Backward, windows: Windows, numbers: Sequence[float]
) -> Callable[..., None] | None:
    """A function of the outputs, a form like this one, the cotangents and the inputs. None for tensor operations."""
    backend, is_derived = backend_of(x), isinstance(form, Derived)
    avoids_atomics = is_derived and backend == "triton" and torch.are_deterministic_algorithms_enabled()
    if backend == "tensor":
        return None
    if windows.own is not None:
        return None if avoids_atomics else queries.gradient_launcher(x, windows, numbers)
    spec = tight_cover(x, windows) if is_derived and backend == "llvm" else kernel_cover(x, windows)
    if avoids_atomics and spec.has_bounds:
        return None
    transposed = kernel_cover(x, windows, transposed=True) if isinstance(form, TwoPasses) else spec
    return lambda *groups: engines(backend, "reduce").write_gradients(*groups, spec, transposed, numbers)


def write_gradients(
    outputs: Tensors,
    forms: Sequence[Backward],
    grads: Tensors,
    inputs: Tensors,
    windows: Windows,
    numbers: Sequence[float],
) -> None:
    """By each float input, from the cotangent of each float output. A second form is the fallback of the first."""
    x, form = inputs[0], forms[-1]
    if windows.stride:
        grads, windows = queries.spread_out(grads, x, windows.stride), queries.unqueried(windows)
    if launch := _gradient_launcher(x, form, windows, numbers):
        # The gradient of queries has no way to raise the flag where only its own terms leave the range.
        if len(forms) == 1 or windows.own is not None:
            launch(outputs, form, grads, inputs)
            return

        def work(form: Backward, tensors: Tensors) -> None:
            launch(tensors[: len(outputs)], form, tensors[len(outputs) : -len(inputs)], tensors[-len(inputs) :])

        first, again = (functools.partial(work, each) for each in forms)
        fallback.run(first, again, [*outputs, *grads, *inputs], _has_times(windows))
        return
    if isinstance(form, Derived):
        write_by_autograd(outputs, form.reduction, grads, inputs, windows, numbers)
        return
    interpreter, edge = Interpreter(x.device, numbers, differentiable=False), len(inputs) + len(grads)
    suited: Any = queries.suited_gradient(form, windows)
    for chunk, extent in _in_chunks([*inputs, *grads, *outputs], windows):
        results = gradients_of(suited, interpreter, chunk[len(inputs) : edge], chunk[: len(inputs)], extent)
        for output, result in zip(chunk[edge:], results, strict=True):
            output.copy_(result)

"""Answers queries with a reduction, and works out the gradient of that."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from trollfn._backends import specs, strided
from trollfn._backends.choice import kernels_for
from trollfn._backends.fallback import Launch
from trollfn._ir.monoids import Reduction, Scattered
from trollfn._ir.options import Windows
from trollfn._ir.totals import adding_up
from trollfn._ir.windows import WindowSpec

Tensors = Sequence[Tensor]
_LEAST_FOLDED_STEP = 64  # A GPU's program takes one fold of a few series, so shorter ones leave it idle.
_with_least_beside = functools.lru_cache(maxsize=1024)(Reduction.with_least_beside)


def suited(reduction: Reduction, windows: Windows) -> Reduction:
    """If each query has its own `min_periods`, the reduction reads that from a side."""
    if windows.least is None:
        return reduction
    return _with_least_beside(reduction) if reduction.is_traced else reduction.with_least_beside()


def suited_gradient(form: Any, windows: Windows) -> Any:
    """`suited`, for the one reduction of a `Derived` or a `Scattered`."""
    return form if windows.least is None else type(form)(suited(form[0], windows))


def _without_queries(windows: Windows) -> Windows:
    """The call that a step takes its outputs from."""
    return windows._replace(low=None, high=None, own=None, stride=0)


def without_a_stride(grads: Tensors, x: Tensor, windows: Windows) -> tuple[Tensors, Windows]:
    """The gradient of every so many outputs is that of all outputs, with cotangents of 0 for the rest."""
    if not windows.stride:
        return grads, windows
    wholes = [torch.zeros_like(x, dtype=each.dtype) for each in grads]
    for whole, grad in zip(wholes, grads, strict=True):
        whole[..., :: windows.stride] = grad
    return wholes, _without_queries(windows)


def is_folded(x: Tensor, windows: Windows) -> bool:
    """Whether `strided` works out these queries."""
    step = windows.stride
    suits = step > 0 and (x.is_cpu or (step >= _LEAST_FOLDED_STEP and x.stride(-1) == 1))
    return suits and strided.stride_for(x, _without_queries(windows), 0, step) == step


def launcher(inputs: Tensors, windows: Windows, numbers: Sequence[float]) -> Launch:
    x = inputs[0]
    spec = None if is_folded(x, windows) else specs.of_queries(x, windows)

    def launch(outputs: Tensors, reductions: tuple[Reduction, ...], sides: Tensors) -> None:
        for reduction in reductions:
            own, outputs = outputs[: len(reduction.outputs)], outputs[len(reduction.outputs) :]
            if spec is None:
                strided.write(own, reduction, inputs, sides, _without_queries(windows), numbers, 0, windows.stride)
            else:
                kernels_for(x, "reduce").answer(own, suited(reduction, windows), inputs, spec, numbers, sides)

    return launch


def write_gradient(
    outputs: Tensors, form: Any, grads: Tensors, inputs: Tensors, spec: WindowSpec, numbers: Sequence[float]
) -> None:
    """`form` is a `Derived` or a `Scattered`."""
    with adding_up(outputs, form[0].real) as totals:
        if grads and (isinstance(form, Scattered) or form.reduction.moving_fields):
            kernels_for(inputs[0], "reduce").add_answers_gradients(totals, form, grads, inputs, spec, numbers)

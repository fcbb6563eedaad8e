"""Answering queries with a reduction, and the gradient of that, on any backend."""

import functools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from trollfn._ir.monoids import Backward, Derived, Reduction, Scattered
from trollfn._ir.options import Windows
from trollfn._ir.totals import adding_up
from trollfn._ops import strided
from trollfn._ops.backend import backend_of, engines
from trollfn._ops.fallback import Launch
from trollfn._ops.windows import queries_of

Tensors = Sequence[Tensor]
_LEAST_FOLDED_STEP = 64  # A GPU's program takes one fold of a few series, so shorter ones leave it idle.
_with_least_beside = functools.lru_cache(maxsize=1024)(Reduction.with_least_beside)


def suited(reduction: Reduction, windows: Windows) -> Reduction:
    if windows.least is None:
        return reduction
    return _with_least_beside(reduction) if reduction.is_traced else reduction.with_least_beside()


def suited_gradient(form: Backward, windows: Windows) -> Backward:
    return form if windows.least is None else type(form)(suited(form[0], windows))  # type: ignore[call-arg]


def unqueried(windows: Windows) -> Windows:
    """The call that a step takes its outputs from."""
    return windows._replace(low=None, high=None, own=None, stride=0)


def spread_out(grads: Tensors, x: Tensor, step: int) -> list[Tensor]:
    """Cotangents for that call."""
    wholes = [torch.zeros_like(x, dtype=each.dtype) for each in grads]
    for whole, grad in zip(wholes, grads, strict=True):
        whole[..., ::step] = grad
    return wholes


def is_folded(x: Tensor, windows: Windows) -> bool:
    step = windows.stride
    suits = step > 0 and (x.is_cpu or (step >= _LEAST_FOLDED_STEP and x.stride(-1) == 1))
    return suits and strided.stride_for(x, unqueried(windows), 0, step) == step


def launcher(x: Tensor, windows: Windows, numbers: Sequence[float]) -> Launch:
    """For a compiled backend."""
    kernels, whole, step = engines(backend_of(x), "reduce"), unqueried(windows), windows.stride
    asked = None if is_folded(x, windows) else queries_of(x, windows)

    def launch(outputs: Tensors, reductions: tuple[Reduction, ...], inputs: Tensors, sides: Tensors) -> None:
        for reduction in reductions:
            count = len(reduction.outputs)
            if asked is None:
                strided.write(outputs[:count], reduction, inputs, sides, whole, numbers, 0, step)
            else:
                kernels.answer(outputs[:count], suited(reduction, windows), inputs, asked, numbers, sides)
            outputs = outputs[count:]

    return launch


def gradient_launcher(x: Tensor, windows: Windows, numbers: Sequence[float]) -> Callable[..., None]:
    """For a compiled backend."""
    kernels, asked = engines(backend_of(x), "reduce"), queries_of(x, windows)

    def launch(outputs: Tensors, form: Backward, grads: Tensors, inputs: Tensors) -> None:
        assert isinstance(form, (Derived, Scattered))
        with adding_up(outputs, form[0].real) as totals:
            if grads and (isinstance(form, Scattered) or form.reduction.moving_fields):
                kernels.add_answers_gradients(totals, suited_gradient(form, windows), grads, inputs, asked, numbers)

    return launch

"""The op behind the rolling and expanding statistics, other than quantiles, ranks and weighted windows."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from trollfn._ops.backend import uses_triton
from trollfn._ops.registration import Call, define, given, pulled_back, unused
from trollfn._tensor import window_statistics as tensor_ops
from trollfn._tensor.basics import in_chunks
from trollfn._tensor.sample import Windows
from trollfn._tensor.window_values import Parameters

WINDOWS = "SymInt before, SymInt after, SymInt min_periods, bool propagate, float fill_value"
_OPTIONS = f"ScalarType acc_dtype, SymInt ddof, float eps, {WINDOWS}"
_WITHOUT_KERNEL = {"mad", "nunique"}


def is_count(name: str) -> bool:
    """Whether a statistic is a count or a position: at least float32, with a gradient of zero."""
    return tensor_ops.STATISTICS[name].gradient is None


def _dtype(name: str, x: Tensor) -> torch.dtype:
    return torch.promote_types(x.dtype, torch.float32) if is_count(name) else x.dtype


def _kernel_options(name: str, acc_dtype: torch.dtype, ddof: int, eps: float, *window: Any) -> tuple[int, int, Any]:
    from trollfn_kernels.engines.scan import Options

    before, after, min_periods, propagate, fill_value = window
    parameter = float(before + 1) if name == "decay_linear" else eps
    return before, after, Options(acc_dtype, propagate, min_periods, ddof, parameter, fill_value)


def _allocate(x: Tensor, y: Tensor | None, names: Sequence[str], *options: Any) -> list[Tensor]:
    return [torch.empty_like(x, dtype=_dtype(name, x)) for name in names]


def _write(outputs: list[Tensor], x: Tensor, y: Tensor | None, names: Sequence[str], *options: Any) -> None:
    if uses_triton(x) and _WITHOUT_KERNEL.isdisjoint(names):
        from trollfn_kernels.window_statistics import window_statistics

        window_statistics(names, outputs, given(x, y), *_kernel_options(names[0], *options))
        return
    acc_dtype, ddof, eps, *window = options
    for chunk in in_chunks([*outputs, *given(x, y)]):
        series = list(chunk[len(names) :])
        results = tensor_ops.evaluate(names, series, Windows(*window), Parameters(ddof, eps), acc_dtype, False)
        for output, result in zip(chunk, results, strict=False):
            output.copy_(result)


def _composite(x: Tensor, y: Tensor | None, names: Sequence[str], *options: Any) -> list[Tensor]:
    acc_dtype, ddof, eps, *window = options
    results = tensor_ops.evaluate(names, given(x, y), Windows(*window), Parameters(ddof, eps), acc_dtype, True)
    return [result.to(_dtype(name, x)) for name, result in zip(names, results, strict=True)]


def _backward(grads: Sequence[Tensor | None], call: Call) -> list[Tensor | None]:
    x, y, names, *options = call.arguments
    parts = [
        _gradient_op(grad, x, y, name, *options)
        for grad, name in zip(grads, names, strict=True)
        if grad is not None and not is_count(name)
    ]
    if not parts:
        return [torch.zeros_like(x)]
    return [sum(each[1:], each[0]) for each in zip(*parts, strict=True)]


def _allocate_gradient(grad: Tensor, x: Tensor, y: Tensor | None, *options: Any) -> tuple[Tensor, Tensor]:
    return torch.empty_like(x), unused(x) if y is None else torch.empty_like(y)


def _write_gradient(
    outputs: Sequence[Tensor], grad: Tensor, x: Tensor, y: Tensor | None, name: str, *options: Any
) -> None:
    series = given(x, y)
    outputs = outputs[: len(series)]
    if uses_triton(x) and name not in _WITHOUT_KERNEL:
        from trollfn_kernels.window_statistics import window_gradients

        window_gradients(name, outputs, grad, series, *_kernel_options(name, *options))
        return
    acc_dtype, ddof, eps, *window = options
    for grad_chunk, *chunk in in_chunks([grad, *series, *outputs]):
        results = tensor_ops.pull_back(
            name, grad_chunk, chunk[: len(series)], Windows(*window), Parameters(ddof, eps), acc_dtype
        )
        for output, result in zip(chunk[len(series) :], results, strict=True):
            output.copy_(result)


def _composite_gradient(grad: Tensor, x: Tensor, y: Tensor | None, name: str, *options: Any) -> tuple[Any, Any]:
    by_x, by_y, *_ = pulled_back(_composite, [grad], [x, y, [name], *options])
    return by_x, unused(x) if y is None else by_y


window_op = define(
    f"window_statistics(Tensor x, Tensor? y, str[] names, {_OPTIONS}) -> Tensor[]",
    allocate=_allocate,
    write=_write,
    composite=_composite,
    backward=_backward,
)
_gradient_op = define(
    f"window_statistic_backward(Tensor grad, Tensor x, Tensor? y, str name, {_OPTIONS}) -> (Tensor, Tensor)",
    allocate=_allocate_gradient,
    write=_write_gradient,
    composite=_composite_gradient,
)

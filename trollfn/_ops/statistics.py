"""The op behind the rolling and expanding statistics, other than quantiles, ranks and weighted windows."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from trollfn._ops.backend import uses_triton
from trollfn._ops.registration import Call, define, given, pulled_back, unused
from trollfn._ops.windows import LIMITS, WINDOWS, Limit, Limits, compact, windows_of, with_windows
from trollfn._tensor import window_statistics as tensor_ops
from trollfn._tensor.extents import Ranges, within_segments
from trollfn._tensor.segments import numbers_of
from trollfn._tensor.window_values import Parameters

_OPTIONS = f"ScalarType acc_dtype, SymInt ddof, float eps, {WINDOWS}"
_WITHOUT_KERNEL = {"mad", "nunique"}


def is_count(name: str) -> bool:
    """Whether a statistic is a count or a position: at least float32, with a gradient of zero."""
    return tensor_ops.STATISTICS[name].gradient is None


def _dtype(name: str, x: Tensor) -> torch.dtype:
    return torch.promote_types(x.dtype, torch.float32) if is_count(name) else x.dtype


def _kernel_options(name: str, acc_dtype: torch.dtype, ddof: int, eps: float, before: int, _: int, *rules: Any) -> Any:
    from trollfn_kernels.engines.scan import Options

    min_periods, propagate, fill_value = rules
    parameter = float(before + 1) if name == "decay_linear" else eps
    return Options(acc_dtype, propagate, min_periods, ddof, parameter, fill_value)


def _kernel_cover(x: Tensor, limits: Limits, before: int, after: int, holders: bool = False) -> Any:
    """What each output covers, or with `holders`, which outputs cover each input."""
    from trollfn_kernels.covers import Cover

    segments, low, high = compact(limits)
    if low is not None and high is not None:
        ranges = Ranges(before, after, low, high)
    elif segments is not None and (min(before, after) != 0):
        ranges = within_segments(before, after, segments)
    else:
        before, after = (after, before) if holders else (before, after)
        if segments is None:
            return Cover(before, after)
        # A window that ends at its own position can find its segment as the one with the greatest number.
        numbers = numbers_of(segments)
        return Cover(before, after, [(numbers if after == 0 else numbers[..., -1:] - numbers).expand(x.shape)])
    before, after, *bounds = ranges.holders() if holders else ranges
    return Cover(before, after, [each.expand(x.shape) for each in bounds])


def _allocate(
    x: Tensor, y: Tensor | None, segments: Limit, low: Limit, high: Limit, names: Sequence[str], *options: Any
) -> list[Tensor]:
    return [torch.empty_like(x, dtype=_dtype(name, x)) for name in names]


def _write(outputs: list[Tensor], x: Tensor, y: Tensor | None, *arguments: Any) -> None:
    limits, (names, *options) = arguments[:3], arguments[3:]
    acc_dtype, ddof, eps, *window = options
    if uses_triton(x) and _WITHOUT_KERNEL.isdisjoint(names):
        from trollfn_kernels.window_statistics import window_statistics

        cover = _kernel_cover(x, limits, *window[:2])
        window_statistics(names, outputs, given(x, y), cover, _kernel_options(names[0], *options))
        return
    for chunk, windows in with_windows([*outputs, *given(x, y)], limits, *window):
        series = list(chunk[len(names) :])
        results = tensor_ops.evaluate(names, series, windows, Parameters(ddof, eps), acc_dtype, False)
        for output, result in zip(chunk, results, strict=False):
            output.copy_(result)


def _composite(x: Tensor, y: Tensor | None, *arguments: Any) -> list[Tensor]:
    limits, (names, acc_dtype, ddof, eps, *window) = arguments[:3], arguments[3:]
    windows = windows_of(limits, *window)
    results = tensor_ops.evaluate(names, given(x, y), windows, Parameters(ddof, eps), acc_dtype, True)
    return [result.to(_dtype(name, x)) for name, result in zip(names, results, strict=True)]


def _backward(grads: Sequence[Tensor | None], call: Call) -> list[Tensor | None]:
    tensors, (names, *options) = call.arguments[:5], call.arguments[5:]
    parts = [
        _gradient_op(grad, *tensors, name, *options)
        for grad, name in zip(grads, names, strict=True)
        if grad is not None and not is_count(name)
    ]
    if not parts:
        return [torch.zeros_like(tensors[0])]
    return [sum(each[1:], each[0]) for each in zip(*parts, strict=True)]


def _allocate_gradient(grad: Tensor, x: Tensor, y: Tensor | None, *options: Any) -> tuple[Tensor, Tensor]:
    return torch.empty_like(x), unused(x) if y is None else torch.empty_like(y)


def _write_gradient(outputs: Sequence[Tensor], grad: Tensor, x: Tensor, y: Tensor | None, *arguments: Any) -> None:
    limits, (name, *options) = arguments[:3], arguments[3:]
    acc_dtype, ddof, eps, *window = options
    series = given(x, y)
    outputs = outputs[: len(series)]
    if uses_triton(x) and name not in _WITHOUT_KERNEL:
        from trollfn_kernels.window_statistics import window_gradients

        covers = [_kernel_cover(x, limits, window[0], window[1], holders) for holders in (False, True)]
        window_gradients(name, outputs, grad, series, covers, _kernel_options(name, *options))
        return
    for (grad_chunk, *chunk), windows in with_windows([grad, *series, *outputs], limits, *window):
        results = tensor_ops.pull_back(
            name, grad_chunk, chunk[: len(series)], windows, Parameters(ddof, eps), acc_dtype
        )
        for output, result in zip(chunk[len(series) :], results, strict=True):
            output.copy_(result)


def _composite_gradient(grad: Tensor, x: Tensor, y: Tensor | None, *arguments: Any) -> tuple[Any, Any]:
    limits, (name, *options) = arguments[:3], arguments[3:]
    by_x, by_y, *_ = pulled_back(_composite, [grad], [x, y, *limits, [name], *options])
    return by_x, unused(x) if y is None else by_y


window_op = define(
    f"window_statistics(Tensor x, Tensor? y, {LIMITS}, str[] names, {_OPTIONS}) -> Tensor[]",
    allocate=_allocate,
    write=_write,
    composite=_composite,
    backward=_backward,
    shortcut=True,
)
_gradient_op = define(
    f"window_statistic_backward(Tensor grad, Tensor x, Tensor? y, {LIMITS}, str name, {_OPTIONS}) -> (Tensor, Tensor)",
    allocate=_allocate_gradient,
    write=_write_gradient,
    composite=_composite_gradient,
    shortcut=True,
)

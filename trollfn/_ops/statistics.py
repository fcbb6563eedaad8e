"""The op behind the built-in rolling and expanding statistics, other than quantiles, ranks and weighted windows."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from trollfn._ops import reducing, unmerged
from trollfn._ops.registration import Call, given, pulled_back, unused
from trollfn._ops.windows import LIMITS, WINDOWS, define_twins, new_output
from trollfn._options import Windows
from trollfn._statistics.definitions import Gradient
from trollfn._statistics.reducing import Setting, gradient_of, grouped, inputs_of, numbers_of
from trollfn._statistics.registry import STATISTICS
from trollfn._trace.reductions import Backward, Reduction, index_dtype

OPTIONS = f"ScalarType acc_dtype, SymInt ddof, float eps, {WINDOWS}"
_COUNTS = {"nunique", *(name for name, each in STATISTICS.items() if each.gradient is Gradient.ZERO)}


def is_count(name: str) -> bool:
    """Whether a statistic is a count or a position: at least float32, with a gradient of zero."""
    return name in _COUNTS


def dtype_of(name: str, x: Tensor) -> torch.dtype:
    return torch.promote_types(x.dtype, torch.float32) if name in _COUNTS else x.dtype


def _setting(series: Sequence[Tensor], windows: Windows) -> Setting:
    x, real = series[0], windows.acc_dtype
    return Setting(inputs_of(series, real), real, index_dtype(x.shape[-1]), windows.propagate)


@functools.cache
def _reductions(names: tuple[str, ...], setting: Setting, quickest: bool) -> tuple[tuple[Reduction, ...], list[int]]:
    definitions = [STATISTICS[name] for name in names]
    return grouped([each.quicker or each for each in definitions] if quickest else definitions, setting)


def reduction_of(series: Sequence[Tensor], name: str, windows: Windows) -> Reduction:
    return _reductions((name,), _setting(series, windows), True)[0][0]


@functools.cache
def _gradient(name: str, setting: Setting, of_queries: bool) -> Backward:
    return gradient_of(STATISTICS[name], setting, of_queries)


def _allocate(x: Tensor, y: Tensor | None, names: Sequence[str], windows: Windows) -> list[Tensor]:
    return [new_output(x, windows, dtype_of(name, x)) for name in names]


def write(outputs: list[Tensor], x: Tensor, y: Tensor | None, names: Sequence[str], windows: Windows) -> None:
    if names[0] in unmerged.NAMES:
        unmerged.write(outputs[0], x, names[0], windows)
        return
    series = given(x, y)
    reductions, order = _reductions(tuple(names), _setting(series, windows), True)
    reducing.write([outputs[index] for index in order], reductions, series, windows, numbers_of(windows))


def composite(x: Tensor, y: Tensor | None, names: Sequence[str], windows: Windows) -> list[Tensor]:
    if names[0] in unmerged.NAMES:
        return [unmerged.composite(x, names[0], windows).to(dtype_of(names[0], x))]
    series = given(x, y)
    reductions, order = _reductions(tuple(names), _setting(series, windows), False)
    results = dict(zip(order, reducing.composite(reductions, series, windows, numbers_of(windows)), strict=True))
    return [results[index].to(dtype_of(name, x)) for index, name in enumerate(names)]


def backward(grads: Sequence[Tensor | None], call: Call) -> list[Any]:
    x, y, names, windows = call.arguments
    parts = [
        gradient_op(grad, x, y, name, windows)
        for grad, name in zip(grads, names, strict=True)
        if grad is not None and not is_count(name)
    ]
    if not parts:
        return [torch.zeros_like(x)]
    return [sum(each[1:], each[0]) for each in zip(*parts, strict=True)]


def _allocate_gradient(grad: Tensor, x: Tensor, y: Tensor | None, name: str, windows: Windows) -> tuple[Tensor, Tensor]:
    return torch.empty_like(x), unused(x) if y is None else torch.empty_like(y)


def _write_gradient(
    outputs: Sequence[Tensor], grad: Tensor, x: Tensor, y: Tensor | None, name: str, windows: Windows
) -> None:
    if name == "mad":
        unmerged.write_mad_gradient(outputs[0], grad, x, windows)
        return
    series = given(x, y)
    form = _gradient(name, _setting(series, windows), reducing.are_scattered(windows))
    reducing.write_gradients(outputs[: len(series)], form, [grad], series, windows, numbers_of(windows))


def _composite_gradient(grad: Tensor, x: Tensor, y: Tensor | None, name: str, windows: Windows) -> tuple[Any, Any]:
    by_x, by_y, *_ = pulled_back(composite, [grad], [x, y, [name], windows])
    return by_x, unused(x) if y is None else by_y


window_op = define_twins(
    f"window_statistics(Tensor x, Tensor? y, {LIMITS}, str[] names, {OPTIONS}) -> Tensor[]",
    allocate=_allocate,
    write=write,
    composite=composite,
    backward=backward,
    shortcut=True,
)
gradient_op = define_twins(
    f"window_statistic_backward(Tensor grad, Tensor x, Tensor? y, {LIMITS}, str name, {OPTIONS}) -> (Tensor, Tensor)",
    allocate=_allocate_gradient,
    write=_write_gradient,
    composite=_composite_gradient,
    shortcut=True,
)

"""The op behind the built-in rolling and expanding statistics, other than quantiles, ranks and weighted windows."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from trollfn import _replays as replays
from trollfn._ir.monoids import Backward, Reduction, index_dtype
from trollfn._ir.options import Windows
from trollfn._ops import direct_statistics, drawdown, queries, reducing
from trollfn._ops.fallback import fallback_for
from trollfn._ops.registration import Call, given, recording_gradients, unused, vjp
from trollfn._ops.windows import LIMITS, WINDOWS, define_twins, new_output
from trollfn._stats.definitions import Definition, Gradient
from trollfn._stats.lowering import ReduceConfig, gradients_of, grouped, inputs_of, numbers_of
from trollfn._stats.means import SHORT_MEAN, longest_split
from trollfn._stats.registry import STATISTICS

OPTIONS = f"ScalarType acc_dtype, SymInt ddof, float eps, {WINDOWS}"
_COUNTS = {"nunique", *(name for name, each in STATISTICS.items() if each.gradient is Gradient.ZERO)}


def is_count(name: str) -> bool:
    """Whether a statistic is a count or a position: at least float32, with a gradient of zero."""
    return name in _COUNTS


def dtype_of(name: str, x: Tensor) -> torch.dtype:
    return torch.promote_types(x.dtype, torch.float32) if name in _COUNTS else x.dtype


def _setting(series: Sequence[Tensor], windows: Windows, is_composite: bool = False) -> ReduceConfig:
    x, real = series[0], windows.acc_dtype
    fallback = fallback_for(x, real, is_composite, queries.is_folded(x, windows))
    return ReduceConfig(inputs_of(series, real), real, index_dtype(x.shape[-1]), windows.propagate, fallback=fallback)


@functools.cache
def _reductions(definitions: tuple[Definition, ...], setting: ReduceConfig) -> tuple[tuple[Reduction, ...], list[int]]:
    return grouped(definitions, setting)


def _quickest(name: str, x: Tensor, windows: Windows) -> Definition:
    """For a call that wants no derivative."""
    is_short = min(windows.before + windows.after + 1, x.shape[-1]) <= longest_split(windows.acc_dtype)
    return SHORT_MEAN if name == "mean" and is_short else STATISTICS[name].quicker or STATISTICS[name]


def reduction_of(series: Sequence[Tensor], name: str, windows: Windows) -> Reduction:
    return _reductions((STATISTICS[name],), _setting(series, windows))[0][0]


@functools.cache
def _gradient(name: str, setting: ReduceConfig, of_queries: bool) -> tuple[Backward, ...]:
    return gradients_of(STATISTICS[name], setting, of_queries)


def _allocate(x: Tensor, y: Tensor | None, names: Sequence[str], windows: Windows) -> list[Tensor]:
    return [new_output(x, windows, dtype_of(name, x)) for name in names]


def write(outputs: list[Tensor], x: Tensor, y: Tensor | None, names: Sequence[str], windows: Windows) -> None:
    if names[0] in direct_statistics.NAMES:
        direct_statistics.write(outputs[0], x, names[0], windows)
        return
    series = given(x, y)
    reductions, order = _reductions(tuple([_quickest(name, x, windows) for name in names]), _setting(series, windows))
    reducing.write([outputs[index] for index in order], reductions, series, windows, numbers_of(windows))
    if names[0] == drawdown.NAME:
        replays.forbid()  # What comes next depends on the values.
        if drawdown.needs_running_peaks(x, False):
            (exact,) = composite(x, y, names, windows)
            outputs[0].copy_(exact.where(exact > 1, outputs[0]))


def composite(x: Tensor, y: Tensor | None, names: Sequence[str], windows: Windows) -> list[Tensor]:
    if names[0] in direct_statistics.NAMES:
        return [direct_statistics.composite(x, names[0], windows).to(dtype_of(names[0], x))]
    if names[0] == drawdown.NAME:
        exact = drawdown.relative_drawdown(x, windows, lambda x, y, name, windows: _merged(x, y, [name], windows)[0])
        return [exact.to(x.dtype)]
    return _merged(x, y, names, windows)


def _merged(x: Tensor, y: Tensor | None, names: Sequence[str], windows: Windows) -> list[Tensor]:
    series = given(x, y)
    reductions, order = _reductions(tuple([STATISTICS[name] for name in names]), _setting(series, windows, True))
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
        direct_statistics.write_mad_gradient(outputs[0], grad, x, windows)
        return
    if name == drawdown.NAME and drawdown.needs_running_peaks(x, True):
        with recording_gradients():
            x = x.detach().requires_grad_()
            outputs[0].copy_(torch.autograd.grad(composite(x, y, [name], windows), x, grad)[0])
        return
    series = given(x, y)
    form = _gradient(name, _setting(series, windows), reducing.are_scattered(windows))
    reducing.write_gradients(outputs[: len(series)], form, [grad], series, windows, numbers_of(windows))


def _composite_gradient(grad: Tensor, x: Tensor, y: Tensor | None, name: str, windows: Windows) -> tuple[Any, Any]:
    by_x, by_y, *_ = vjp(composite, [grad], [x, y, [name], windows])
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

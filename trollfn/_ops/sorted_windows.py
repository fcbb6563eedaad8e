"""The op behind the statistics that read a whole window. Kernels take short ones, and tensor operations the rest."""

from typing import Any

import torch
from torch import Tensor

from trollfn._eager.basics import widest
from trollfn._eager.sorted_windows import Covered, in_turn
from trollfn._ir.intrinsics import is_finite
from trollfn._ir.monoids import index_dtype
from trollfn._ir.options import Windows
from trollfn._ops.backend import backend_of, engines
from trollfn._ops.lists import Optionals, Tensors, define_of_lists
from trollfn._ops.reach import backend_adding_at_values, covered_by, reach_of, with_covered
from trollfn._ops.registration import given
from trollfn._ops.windows import LIMITS, WINDOWS, define_twins, new_output
from trollfn._stats.quantiles import Numbers, SelectConfig
from trollfn._stats.robust import STATISTICS, for_kernels, gradient_of, value_of

MOST_SLOTS = 64  # A kernel's code grows faster than its window does.


def _setting(x: Tensor, windows: Windows) -> SelectConfig:
    return SelectConfig(windows.propagate, windows.acc_dtype, index_dtype(x.shape[-1]), widest(x.device))


def _numbers(proportion: float, windows: Windows) -> Numbers:
    return Numbers(windows.min_periods, windows.fill_value, proportion)


def _as_tensors(numbers: Numbers, x: Tensor) -> list[Tensor]:
    return [torch.full((), each, dtype=widest(x.device), device=x.device) for each in numbers]


def _for_kernels(inputs: Tensors, name: str, windows: Windows, pulls: bool) -> tuple[Any, ...] | None:
    """The engine, its form and its reach, if one serves."""
    x, backend = inputs[0], (backend_adding_at_values if pulls else backend_of)(inputs[0])
    if backend == "tensor":
        return None
    reach = reach_of(x, windows)
    slots = max(reach.longest, 1)
    slots += -slots % (4 if slots <= 32 else 8)  # Windows of about one size share a kernel.
    if slots > MOST_SLOTS:
        return None
    form = for_kernels(name, _setting(x, windows), slots, pulls, reach.has_least)
    return engines(backend, "kernels.sorted_windows"), form, reach


def _write(outputs: Tensors, inputs: Tensors, name: str, proportion: float, windows: Windows) -> None:
    numbers, setting = _numbers(proportion, windows), _setting(inputs[0], windows)
    if found := _for_kernels(inputs, name, windows, False):
        engine, form, reach = found
        engine.write(outputs[0], form, inputs, reach, numbers)
        return
    scalars = _as_tensors(numbers, inputs[0])
    for (*chunk, output), covered in with_covered([*inputs, *outputs], windows):
        for held in in_turn(chunk[0], covered, windows.skip):
            series = [held.of(each).to(setting.real) for each in chunk]
            output[..., held.outputs] = value_of(name, setting, series, held.sizes, held.with_least(scalars))[0]


def _write_gradient(
    gradients: Optionals, grads: Tensors, inputs: Tensors, name: str, proportion: float, windows: Windows
) -> None:
    (x, *_), (gradient, *_), numbers = inputs, gradients, _numbers(proportion, windows)
    if STATISTICS[name].slopes is None or gradient is None:
        for each in given(*gradients):
            each.zero_()
    elif found := _for_kernels(inputs, name, windows, True):
        engine, form, reach = found
        engine.write_gradient(gradient, form, grads[0], x, reach, numbers)
    else:
        setting, scalars = _setting(x, windows), _as_tensors(numbers, x)
        for (output, grad, chunk), covered in with_covered([gradient, *grads, x], windows):
            total = torch.zeros_like(output, dtype=setting.real)
            for held in in_turn(output, covered):
                values, cotangent = held.of(chunk).to(setting.real), grad[..., held.outputs]
                held.add_to(total, gradient_of(name, setting, values, held.sizes, cotangent, held.with_least(scalars)))
            output.copy_(total)


def _with_slopes(inputs: Tensors, name: str, setting: SelectConfig, covered: Covered, scalars: Tensors) -> Tensor:
    """Each of these statistics is linear between ties, so its slopes are all the derivatives that it has."""
    x, pieces = inputs[0], []
    moving = (x - x.detach()).where(is_finite(x), 0)
    for held in in_turn(x, covered):
        series, numbers = [held.of(each.detach()) for each in inputs], held.with_least(scalars)
        (value,) = value_of(name, setting, series, held.sizes, numbers)
        if STATISTICS[name].slopes is not None:
            slopes = gradient_of(name, setting, series[0], held.sizes, torch.ones_like(value), numbers)
            value = value + (slopes * held.of(moving, 0)).where(slopes != 0, 0).sum(0)
        pieces.append(value)
    return torch.cat(pieces, -1)


def _composite(inputs: Tensors, name: str, proportion: float, windows: Windows) -> Tensors:
    x, setting = inputs[0], _setting(inputs[0], windows)
    series, numbers = [each.to(setting.real) for each in inputs], _as_tensors(_numbers(proportion, windows), x)
    return [_with_slopes(series, name, setting, covered_by(x, windows), numbers).to(x.dtype)]


whole_op = define_of_lists(
    "whole_windows",
    f"{LIMITS}, str name, float proportion, ScalarType acc_dtype, {WINDOWS}",
    record=Windows,
    allocate=lambda inputs, name, proportion, windows: [new_output(inputs[0], windows)],
    write=_write,
    composite=_composite,
    write_gradient=_write_gradient,
    define=define_twins,
)

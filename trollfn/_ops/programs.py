"""The op behind a user's own statistic or combine, whose formulas come as the text of `_trace.text`.

Its inputs have one shape: the series, and then the captured tensors. `numbers` are those that the formulas mention,
and `dtype` is that of the float outputs.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import torch

from trollfn._ir import serialize
from trollfn._ir.custom.undefined import with_undefined_as_nan
from trollfn._ir.monoids import Derived, Reduction, index_dtype
from trollfn._ir.options import Windows
from trollfn._ops import reducing
from trollfn._ops.lists import Optionals, Tensors, define_of_lists, or_scratch
from trollfn._ops.windows import LIMITS, WINDOWS, define_twins, new_output
from trollfn._stats.custom import definition_of, numbers_in
from trollfn._stats.definitions import Definition
from trollfn._stats.lowering import NUMBERS, ReduceConfig, numbers_of, of_values

_OPTIONS = f"{LIMITS}, str program, float[] numbers, ScalarType dtype, {WINDOWS}"


class Loaded(NamedTuple):
    formulas: serialize.StoredStatistic
    definition: Definition
    numbers: int

    def setting(self, index: torch.dtype, propagate: bool) -> ReduceConfig:
        inputs = self.formulas.series + self.formulas.captured
        return ReduceConfig(inputs, self.formulas.real, index, propagate, NUMBERS + self.numbers)


@functools.lru_cache(maxsize=1024)
def _loaded(program: str) -> Loaded:
    formulas = serialize.read(program)
    if formulas.skips_missing:  # A combine's integer results have no NaN, so one that divides them is never fused.
        formulas = with_undefined_as_nan(formulas)
    return Loaded(formulas, definition_of(formulas), numbers_in(formulas))


def loaded_for(inputs: Tensors, program: str, numbers: Sequence[float]) -> Loaded:
    """The program, once it is known to fit the other arguments. All three may come from a file."""
    loaded = _loaded(program)
    floats = [dtype.is_floating_point for dtype in loaded.formulas.series + loaded.formulas.captured]
    if floats != [each.is_floating_point() for each in inputs] or len(numbers) < loaded.numbers:
        raise ValueError("trollfn: the program of a statistic is malformed: it does not fit its inputs and numbers")
    if any(each.shape != inputs[0].shape for each in inputs[1:]):
        raise ValueError("trollfn: the inputs of a statistic's program must have one shape")
    return loaded


@functools.lru_cache(maxsize=1024)
def _reduction(program: str, index: torch.dtype, propagate: bool) -> Reduction:
    loaded = _loaded(program)
    return of_values([loaded.definition], loaded.setting(index, propagate))


def _prepared(
    inputs: Tensors, program: str, numbers: Sequence[float], windows: Windows
) -> tuple[Reduction, list[float]]:
    reduction = _reduction(program, index_dtype(inputs[0].shape[-1]), windows.propagate)
    return reduction, [*numbers_of(windows), *numbers][: reduction.numbers]


def _dtypes(inputs: Tensors, program: str, numbers: Sequence[float], dtype: torch.dtype) -> list[torch.dtype]:
    return [
        dtype if each.is_floating_point else each
        for each in loaded_for(inputs, program, numbers).formulas.finish.dtypes
    ]


def _allocate(inputs: Tensors, program: str, numbers: Sequence[float], dtype: torch.dtype, windows: Windows) -> Tensors:
    return [new_output(inputs[0], windows, each) for each in _dtypes(inputs, program, numbers, dtype)]


def _write(
    outputs: Tensors, inputs: Tensors, program: str, numbers: Sequence[float], dtype: torch.dtype, windows: Windows
) -> None:
    reduction, numbers = _prepared(inputs, program, numbers, windows)
    reducing.write(outputs, (reduction,), inputs, windows, numbers)


def _composite(
    inputs: Tensors, program: str, numbers: Sequence[float], dtype: torch.dtype, windows: Windows
) -> Tensors:
    dtypes = _dtypes(inputs, program, numbers, dtype)
    reduction, numbers = _prepared(inputs, program, numbers, windows)
    results = reducing.composite([reduction], inputs, windows, numbers)
    return [result.to(each) for result, each in zip(results, dtypes, strict=True)]


def _write_gradient(
    gradients: Optionals,
    grads: Optionals,
    inputs: Tensors,
    program: str,
    numbers: Sequence[float],
    dtype: torch.dtype,
    windows: Windows,
) -> None:
    dtypes = _dtypes(inputs, program, numbers, dtype)
    cotangents = [
        new_output(inputs[0], windows, dtype).zero_() if grad is None else grad
        for grad, each in zip(grads, dtypes, strict=True)
        if each.is_floating_point
    ]
    reduction, numbers = _prepared(inputs, program, numbers, windows)
    reducing.write_gradients(or_scratch(gradients, inputs), [Derived(reduction)], cotangents, inputs, windows, numbers)


program_op = define_of_lists(
    "window_program",
    _OPTIONS,
    record=Windows,
    define=define_twins,
    allocate=_allocate,
    write=_write,
    composite=_composite,
    write_gradient=_write_gradient,
)

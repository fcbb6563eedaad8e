"""The op behind a built-in statistic at several windows. They lie along a last dimension, outermost in memory.

Each is a launch of its own. One kernel for all would read the input once, but arithmetic makes it the slower.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from trollfn._ir.options import Windows
from trollfn._ops import statistics
from trollfn._ops.registration import Call, Op, define

SWEPT = ("before", "after", "min_periods")  # the fields of `Windows` that have a list


def _each(*arguments: Any) -> list[Windows]:
    *lists, common = arguments
    return [common._replace(**dict(zip(SWEPT, values, strict=True))) for values in zip(*lists, strict=True)]


def _allocate(x: Tensor, y: Tensor | None, names: Sequence[str], *rest: Any) -> list[Tensor]:
    order = (x.ndim, *sorted(range(x.ndim), key=lambda axis: -(x.stride()[axis] or x.numel())))
    shape, dtypes = (*x.shape, len(rest[0])), [statistics.dtype_of(name, x) for name in names]
    return [torch.empty_permuted(shape, order, dtype=dtype, device=x.device) for dtype in dtypes]


def _write(outputs: list[Tensor], x: Tensor, y: Tensor | None, names: Sequence[str], *rest: Any) -> None:
    for index, windows in enumerate(_each(*rest)):
        statistics.write([each[..., index] for each in outputs], x, y, names, windows)


def _composite(x: Tensor, y: Tensor | None, names: Sequence[str], *rest: Any) -> list[Tensor]:
    results = [statistics.composite(x, y, names, windows) for windows in _each(*rest)]
    return [torch.stack(each, -1) for each in zip(*results, strict=True)]


def _backward(grads: Sequence[Tensor | None], call: Call) -> list[Any]:
    x, y, names, *rest = call.arguments
    totals: list[Any] = []
    for index, windows in enumerate(_each(*rest)):
        own = [None if each is None else each[..., index] for each in grads]
        parts = statistics.backward(own, call._replace(arguments=(x, y, names, windows)))
        totals = [a + b for a, b in zip(totals, parts, strict=True)] if totals else parts
    return totals


sweep_op: Op = define(
    "window_sweep(Tensor x, Tensor? y, Tensor? segments, str[] names, SymInt[] befores, SymInt[] afters,"
    f" SymInt[] leasts, {statistics.OPTIONS}) -> Tensor[]",
    record=Windows,
    allocate=_allocate,
    write=_write,
    composite=_composite,
    backward=_backward,
    shortcut=True,
)

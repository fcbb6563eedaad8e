"""The ops behind shift, diff and pct_change. `kind` is one of those, or "clamp" for a shift that repeats the edge."""

import functools

import torch
from torch import Tensor

from trollfn._eager import lags
from trollfn._eager.basics import taken, unexpanded
from trollfn._eager.lags import widened
from trollfn._eager.segments import numbers_of
from trollfn._ops.backend import backend_of, engines
from trollfn._ops.registration import Op, define, define_constant, vjp
from trollfn._stats import lags as formulas
from trollfn._stats.lags import Formula, compared, for_kernels, passes


def _composite(x: Tensor, segments: Tensor | None, kind: str, periods: int, fill_value: float) -> Tensor:
    """With derivatives that never meet a NaN."""
    (source, present), now, name = lags.sources(x, segments, periods), widened(x), kind.replace("clamp", "shift")
    then = taken(now, source)
    sound = passes(name, now, then, torch.finfo(x.dtype).max)
    value = compared(name, now.where(sound, 1), then.where(sound, 1)).where(sound, compared(name, now, then).detach())
    return (value if kind == "clamp" else value.where(present, fill_value)).to(x.dtype)


def _has_kernel(x: Tensor) -> bool:
    """A CPU's lanes lie along time, and torch's own operations suit any other layout better."""
    return (not x.is_cpu or x.stride(-1) <= 1 or backend_of(x) == "triton") and backend_of(x) != "tensor"


def _write_formula(
    output: Tensor,
    formula: Formula,
    kind: str,
    series: list[Tensor],
    segments: Tensor | None,
    periods: int,
    number: float,
) -> None:
    x, real = series[0], torch.promote_types(output.dtype, torch.float32)
    labels = [] if segments is None else [numbers_of(unexpanded(segments))]
    if not _has_kernel(x):
        output.copy_(lags.lagged(functools.partial(formula, kind), series + labels, periods, number))
        return
    program = for_kernels(formula, kind, (*[real] * len(series), *(each.dtype for each in labels)))
    inputs, periods = series + [each.expand(x.shape) for each in labels], max(-x.shape[-1], min(periods, x.shape[-1]))
    engines(backend_of(x), "kernels.lags").write(output, program, inputs, periods, [number])


def _write_by_views(output: Tensor, x: Tensor, kind: str, periods: int, fill_value: float) -> None:
    now, then, absent, edge = lags.slices(x.shape[-1], periods)
    if kind == "diff":
        torch.sub(x[..., now], x[..., then], out=output[..., now])
    else:
        output[..., now] = compared(kind, widened(x[..., now]), x[..., then]) if kind == "pct_change" else x[..., then]
    output[..., absent] = x[..., edge] if kind == "clamp" else fill_value


def _write(output: Tensor, x: Tensor, segments: Tensor | None, kind: str, periods: int, fill_value: float) -> None:
    is_one_operation = x.is_cpu and kind != "pct_change"  # which is as quick as a kernel, and loads no compiler
    if segments is None and (kind == "clamp" or is_one_operation or not _has_kernel(x)):
        _write_by_views(output, x, kind, periods, fill_value)
    elif kind == "clamp":
        output.copy_(taken(x, lags.sources(x, segments, periods)[0]))
    else:
        _write_formula(output, formulas.value, kind, [x], segments, periods, fill_value)


def _write_gradient(output: Tensor, grad: Tensor, x: Tensor, segments: Tensor | None, kind: str, periods: int) -> None:
    if kind == "clamp" and segments is not None:
        output.copy_(lags.pull_back_to_edges(grad, x, segments, periods))
        return
    name, largest = kind.replace("clamp", "shift"), torch.finfo(x.dtype).max
    _write_formula(output, formulas.gradient, name, [x, grad], segments, periods, largest)
    if kind == "clamp":
        lags.add_to_edge(output, grad, x, periods)


lag_op = define(
    "lag(Tensor x, Tensor? segments, str kind, SymInt periods, float fill_value) -> Tensor",
    allocate=lambda x, *options: torch.empty_like(x),
    write=_write,
    composite=_composite,
    backward=lambda grads, call: [_gradient_op(*grads, *call.arguments[:4])],
)
_gradient_op: Op = define(
    "lag_backward(Tensor grad, Tensor x, Tensor? segments, str kind, SymInt periods) -> Tensor",
    allocate=lambda grad, x, *options: torch.empty_like(x),
    write=_write_gradient,
    composite=lambda grad, *arguments: vjp(_composite, [grad], [*arguments, 0.0])[0],
)
integer_lag_op = define_constant(
    "integer_lag(Tensor x, Tensor? segments, str kind, SymInt periods, Scalar fill_value, ScalarType dtype) -> Tensor",
    allocate=lambda x, segments, kind, periods, fill_value, dtype: x.new_empty(x.shape, dtype=dtype),
    write=lambda output, *arguments: output.copy_(lags.of_integers(*arguments)),
    composite=lambda *arguments: lags.of_integers(*arguments).to(arguments[-1]),
)

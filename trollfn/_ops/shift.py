"""The op `shift`, behind the lags.

The name that it takes is "shift", "diff", "pct_change", or "clamp" for a shift that repeats the edge.
"""

import functools

import torch
from torch import Tensor

from trollfn._backends.choice import backend_of, kernels_for
from trollfn._backends.specs import numbered
from trollfn._eager import lags
from trollfn._eager.basics import taken, unexpanded
from trollfn._eager.lags import widened
from trollfn._eager.segments import numbers_of
from trollfn._ir.options import Lag
from trollfn._ops.algebras import Implementation, Names, Tensors, define_algebra, write_zeros
from trollfn._stats import lags as formulas
from trollfn._stats.lags import Formula, compared, for_kernels, passes


def _composite(inputs: Tensors, names: Names, lag: Lag) -> Tensors:
    """Its derivatives never meet a NaN."""
    (x,), (kind,), segments, periods, fill_value = inputs, names, lag.segments, lag.periods, lag.fill_value
    (source, present), now, name = lags.sources(x, segments, periods), widened(x), kind.replace("clamp", "shift")
    then = taken(now, source)
    sound = passes(name, now, then, torch.finfo(x.dtype).max)
    value = compared(name, now.where(sound, 1), then.where(sound, 1)).where(sound, compared(name, now, then).detach())
    return [(value if kind == "clamp" else value.where(present, fill_value)).to(x.dtype)]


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
    labels = [] if segments is None else [(numbered if x.is_cpu else numbers_of)(unexpanded(segments))]
    if not _has_kernel(x):
        output.copy_(lags.lagged(functools.partial(formula, kind), series + labels, periods, number))
        return
    indices = [torch.promote_types(each.dtype, torch.int32) for each in labels]
    program = for_kernels(formula, kind, (*[real] * len(series), *indices))
    inputs, periods = series + [each.expand(x.shape) for each in labels], max(-x.shape[-1], min(periods, x.shape[-1]))
    kernels_for(x, "kernels.lags").write(output, program, inputs, periods, [number])


def _write_by_views(output: Tensor, x: Tensor, kind: str, periods: int, fill_value: float) -> None:
    now, then, absent, edge = lags.slices(x.shape[-1], periods)
    if kind == "diff":
        torch.sub(x[..., now], x[..., then], out=output[..., now])
    else:
        output[..., now] = compared(kind, widened(x[..., now]), x[..., then]) if kind == "pct_change" else x[..., then]
    output[..., absent] = x[..., edge] if kind == "clamp" else fill_value


def _write(outputs: Tensors, inputs: Tensors, names: Names, lag: Lag) -> None:
    (output,), (x,), (kind,), segments, periods, fill_value = (
        outputs,
        inputs,
        names,
        lag.segments,
        lag.periods,
        lag.fill_value,
    )
    is_one_operation = x.is_cpu and kind != "pct_change"  # which is as quick as a kernel, and loads no compiler
    if segments is None and (kind == "clamp" or is_one_operation or not _has_kernel(x)):
        _write_by_views(output, x, kind, periods, fill_value)
    elif kind == "clamp":
        output.copy_(taken(x, lags.sources(x, segments, periods)[0]))
    else:
        _write_formula(output, formulas.value, kind, [x], segments, periods, fill_value)


def _write_gradient(gradients: Tensors, grads: Tensors, inputs: Tensors, names: Names, lag: Lag) -> None:
    (output,), (grad,), (x,), (kind,), segments, periods = gradients, grads, inputs, names, lag.segments, lag.periods
    if kind == "clamp" and segments is not None:
        output.copy_(lags.pull_back_to_edges(grad, x, segments, periods))
        return
    name, largest = kind.replace("clamp", "shift"), torch.finfo(x.dtype).max
    _write_formula(output, formulas.gradient, name, [x, grad], segments, periods, largest)
    if kind == "clamp":
        lags.add_to_edge(output, grad, x, periods)


def _of_integers(inputs: Tensors, names: Names, lag: Lag) -> Tensors:
    fill = lag.fill_value if lag.dtype.is_floating_point else int(lag.fill_value) + int(lag.eps)
    return [lags.of_integers(inputs[0], lag.segments, names[0], lag.periods, fill, lag.dtype).to(lag.dtype)]


def _write_integers(outputs: Tensors, inputs: Tensors, names: Names, lag: Lag) -> None:
    outputs[0].copy_(_of_integers(inputs, names, lag)[0])


def _allocate(inputs: Tensors, names: Names, lag: Lag) -> Tensors:
    return [torch.empty_like(inputs[0], dtype=lag.dtype)]


_OF_FLOATS = Implementation(_allocate, _write, _composite, _write_gradient)
_OF_INTEGERS = Implementation(_allocate, _write_integers, _of_integers, write_zeros)
shift_op = define_algebra(
    "shift", Lag, lambda inputs, *_: _OF_FLOATS if inputs[0].is_floating_point() else _OF_INTEGERS
)

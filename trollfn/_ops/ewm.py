"""The op behind the exponentially weighted statistics. Its alpha broadcasts against x, or is None for `rate`."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from trollfn._eager.basics import in_chunks, unexpanded, widest
from trollfn._eager.recurrence import Recurrences
from trollfn._eager.segments import cuts_of
from trollfn._ir.options import Decay
from trollfn._ir.recurrences import RecurrenceGradient
from trollfn._ops import fallback
from trollfn._ops.backend import Backend, backend_of, engines
from trollfn._ops.primitives import affine_op
from trollfn._ops.registration import Call, define, given, unused, vjp
from trollfn._stats.ewm.lowering import EwmConfig, fallback_of, gradient_of, in_float64, numbers_of, of_values
from trollfn._stats.float32_range import Fallback

Tensors = Sequence[Tensor]
_TENSORS = "Tensor x, Tensor? y, Tensor? alpha, Tensor? segments"
RULES = "SymInt min_periods, bool adjust, bool ignore_na, bool bias, float eps, float fill_value"
_OPTIONS = f"str name, float rate, ScalarType acc_dtype, {RULES}"


def _is_uneven(alpha: Tensor | None, decay: Decay) -> bool:
    """Whether the newest value can weigh far less than the one before."""
    return not decay.adjust and alpha is not None and bool(alpha.shape[-1] > 1)


def wide_setting(series: Tensors, alpha: Tensor | None, name: str, decay: Decay) -> EwmConfig:
    """In the widest float, because a float32 decay close to 1 is a noticeably different decay."""
    real, flags = widest(series[0].device), (decay.adjust, decay.ignore_na, decay.bias)
    dtype = None if alpha is None else real
    return EwmConfig(
        name,
        len(series),
        real,
        decay.acc_dtype,
        dtype,
        _is_uneven(alpha, decay),
        flags,
        has_float64=real == torch.float64,
    )


def setting_for(backend: Backend, series: Tensors, alpha: Tensor | None, name: str, decay: Decay) -> EwmConfig:
    if backend != "triton":
        return wide_setting(series, alpha, name, decay)
    real = decay.acc_dtype
    dtype = None if alpha is None else torch.promote_types(alpha.dtype, real)
    # The usual rules have kernels of their own, with a fifth less to do. All others share theirs.
    flags = (True, False, None) if decay.adjust and not decay.ignore_na else (None,) * 3
    setting = EwmConfig(name, len(series), real, real, dtype, _is_uneven(alpha, decay), flags)
    way = fallback.fallback_for(series[0], real) if setting.statistic.products else None
    return in_float64(setting) if way is Fallback.ALWAYS else setting._replace(is_watched=way is not None)


def affine(a: Tensor, b: Tensor) -> Any:
    return affine_op(b, a, None, False)


def recurrences(
    x: Tensor, decay: Decay, differentiable: bool, cuts: Tensor | None, carried: dict[str, Tensor] | None = None
) -> Recurrences:
    return Recurrences(x.device, numbers_of(decay), differentiable, affine, cuts, carried)


def _in_chunks(tensors: Sequence[Tensor], decay: Decay) -> Iterator[tuple[Sequence[Tensor], Recurrences]]:
    cuts = [cuts_of(unexpanded(each)) for each in given(decay.segments)]
    for chunk in in_chunks([*tensors, *cuts]):
        yield chunk[: len(tensors)], recurrences(chunk[0], decay, False, chunk[-1] if cuts else None)


def _kernel_cuts(x: Tensor, decay: Decay) -> list[Tensor]:
    if decay.segments is None:
        return []
    segments = unexpanded(decay.segments)
    if backend_of(x) != "triton":
        return [cuts_of(segments).view(torch.uint8).expand(x.shape)]
    cuts = torch.empty_like(segments, dtype=torch.uint8)
    engines("triton", "kernels.neighbours").write_cuts(cuts, segments)
    return [cuts.expand(x.shape)]


def composite_of_all(series: Tensors, alpha: Tensor | None, name: str, decay: Decay) -> Tensors:
    engine = recurrences(series[0], decay, True, None if decay.segments is None else cuts_of(decay.segments))
    results = engine.outputs(of_values(wide_setting(series, alpha, name, decay)), given(alpha, *series))
    return [each.expand(series[0].shape).to(series[0].dtype) for each in results]


def write_all(outputs: Tensors, series: Tensors, alpha: Tensor | None, name: str, decay: Decay) -> None:
    x, backend = series[0], backend_of(series[0])
    setting = setting_for(backend, series, alpha, name, decay)
    chain = of_values(setting)
    if backend != "tensor":
        inputs = series if alpha is None else [alpha.expand(x.shape), *series]
        launch = functools.partial(
            engines(backend, "recurrence").write, cuts=_kernel_cuts(x, decay), numbers=numbers_of(decay)
        )
        if not setting.is_watched:
            launch(outputs, chain, inputs, real=setting.real)
            return
        count, again = len(outputs), fallback_of(setting, len(outputs))
        fallback.run(
            lambda each: launch(each[:count], chain, each[count:], real=setting.real),
            lambda each: launch(each[:count], again, [*each[count:], *each[:count]], real=torch.float64),
            [*outputs, *inputs],
        )
        return
    for chunk, engine in _in_chunks(given(*outputs, alpha, *series), decay):
        for output, result in zip(chunk, engine.outputs(chain, chunk[len(outputs) :]), strict=False):
            output.copy_(result)


def write_gradients(
    outputs: Tensors,
    form: Callable[[EwmConfig], RecurrenceGradient],
    setting: EwmConfig,
    grads: Tensors,
    shared: Tensors,
    series: Tensors,
    decay: Decay,
) -> None:
    """The inputs of both chains of the `form` start with those that are `shared`, which broadcast."""
    like, backend, both = outputs[0], backend_of(outputs[0]), form(setting)
    if backend != "tensor":
        groups, cuts = (outputs, grads, [each.expand(like.shape) for each in shared], series), _kernel_cuts(like, decay)

        def launch(setting: EwmConfig, tensors: Tensors) -> None:
            remaining, write = iter(tensors), engines(backend, "recurrence").write_gradients
            results, *given = ([next(remaining) for _ in group] for group in groups)
            write(results, form(setting), *given, cuts, setting.real, numbers_of(decay))

        tensors = [each for group in groups for each in group]
        if setting.is_watched:
            fallback.run(functools.partial(launch, setting), functools.partial(launch, in_float64(setting)), tensors)
        else:
            launch(setting, tensors)
        return
    for chunk, engine in _in_chunks([*outputs, *shared, *series, *grads], decay):
        remaining = iter(chunk)
        targets, *parts = ([next(remaining) for _ in group] for group in (outputs, shared, series, grads))
        for target, result in zip(targets, engine.gradients(both, *parts), strict=True):
            target.copy_(result)


def _composite(x: Tensor, y: Tensor | None, alpha: Tensor | None, name: str, decay: Decay) -> Tensor:
    return composite_of_all(given(x, y), alpha, name, decay)[0]


def _backward(grads: Sequence[Tensor | None], call: Call) -> Sequence[Tensor | None]:
    x, y, alpha, name, decay = call.arguments
    results: Sequence[Tensor] = gradient_op(*grads, x, y, alpha, name, call.needs_grad[2], decay)
    return results  # Autograd sums the gradient by alpha over the dimensions that it was broadcast along.


def _allocate_gradient(
    grad: Tensor, x: Tensor, y: Tensor | None, alpha: Tensor | None, name: str, learns: bool, decay: Decay
) -> tuple[Tensor, Tensor, Tensor]:
    by_alpha = torch.empty_like(x, dtype=decay.acc_dtype) if learns else unused(x)
    return torch.empty_like(x), unused(x) if y is None else torch.empty_like(y), by_alpha


def _write_gradient(
    outputs: Sequence[Tensor],
    grad: Tensor,
    x: Tensor,
    y: Tensor | None,
    alpha: Tensor | None,
    name: str,
    learns: bool,
    decay: Decay,
) -> None:
    outputs, series = [output for output in outputs if output.numel()], given(x, y)
    setting = setting_for(backend_of(x), series, alpha, name, decay)
    write_gradients(outputs, lambda each: gradient_of(each, learns), setting, [grad], given(alpha), series, decay)


def _composite_gradient(
    grad: Tensor, x: Tensor, y: Tensor | None, alpha: Tensor | None, name: str, learns: bool, decay: Decay
) -> tuple[Any, ...]:
    alpha = alpha.expand(x.shape) if alpha is not None and learns else alpha
    by_x, by_y, by_alpha, *_ = vjp(_composite, [grad], [x, y, alpha, name, decay])
    return (
        by_x,
        unused(x) if y is None else by_y,
        by_alpha.to(decay.acc_dtype) if by_alpha is not None and learns else unused(x),
    )


ewm_op = define(
    f"ewm_statistic({_TENSORS}, {_OPTIONS}) -> Tensor",
    record=Decay,
    allocate=lambda x, *rest: torch.empty_like(x),
    write=lambda output, x, y, *rest: write_all([output], given(x, y), *rest),
    composite=_composite,
    backward=_backward,
    shortcut=True,
)
gradient_op = define(
    f"ewm_statistic_backward(Tensor grad, {_TENSORS}, {_OPTIONS}, bool learns) -> (Tensor, Tensor, Tensor)",
    record=Decay,
    allocate=_allocate_gradient,
    write=_write_gradient,
    composite=_composite_gradient,
    shortcut=True,
)

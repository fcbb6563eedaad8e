"""The op behind the exponentially weighted statistics. Its alpha broadcasts against x, or is None for `rate`."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from trollfn._ops.backend import Backend, backend_of, engines
from trollfn._ops.primitives import affine_op
from trollfn._ops.registration import Call, define, given, pulled_back, unused
from trollfn._options import Decay
from trollfn._statistics.chaining import Setting, gradient_of, numbers_of, of_values
from trollfn._tensor.basics import in_chunks, unexpanded, widest
from trollfn._tensor.chains import Recurrences
from trollfn._tensor.segments import cuts_of

_TENSORS = "Tensor x, Tensor? y, Tensor? alpha, Tensor? segments"
RULES = "SymInt min_periods, bool adjust, bool ignore_na, bool bias, float eps, float fill_value"
_OPTIONS = f"str name, float rate, ScalarType acc_dtype, {RULES}"


def _is_uneven(alpha: Tensor | None, decay: Decay) -> bool:
    """Whether the newest value can weigh far less than the one before."""
    return not decay.adjust and alpha is not None and bool(alpha.shape[-1] > 1)


def wide_setting(x: Tensor, alpha: Tensor | None, name: str, decay: Decay) -> Setting:
    """In the widest float, because a float32 decay close to 1 is a noticeably different decay."""
    real, flags = widest(x.device), (decay.adjust, decay.ignore_na, decay.bias)
    return Setting(name, real, decay.acc_dtype, None if alpha is None else real, _is_uneven(alpha, decay), flags)


def _setting(backend: Backend, x: Tensor, alpha: Tensor | None, name: str, decay: Decay) -> Setting:
    if backend != "triton":
        return wide_setting(x, alpha, name, decay)
    real = decay.acc_dtype
    dtype = None if alpha is None else torch.promote_types(alpha.dtype, real)
    return Setting(name, real, real, dtype, _is_uneven(alpha, decay))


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


def _kernel_operands(x: Tensor, alpha: Tensor | None, decay: Decay) -> tuple[list[Tensor], list[Tensor]]:
    """Alpha and the cuts, as far as there are any."""
    cuts = [] if decay.segments is None else [cuts_of(unexpanded(decay.segments)).view(torch.uint8).expand(x.shape)]
    return [] if alpha is None else [alpha.expand(x.shape)], cuts


def _composite(x: Tensor, y: Tensor | None, alpha: Tensor | None, name: str, decay: Decay) -> Tensor:
    engine = recurrences(x, decay, True, None if decay.segments is None else cuts_of(decay.segments))
    return engine.outputs(of_values(wide_setting(x, alpha, name, decay)), given(alpha, x, y))[0].to(x.dtype)


def _write(output: Tensor, x: Tensor, y: Tensor | None, alpha: Tensor | None, name: str, decay: Decay) -> None:
    backend = backend_of(x)
    setting = _setting(backend, x, alpha, name, decay)
    chain = of_values(setting)
    if backend != "tensor":
        alphas, cuts = _kernel_operands(x, alpha, decay)
        engines(backend, "chains").write(output, chain, alphas + given(x, y), cuts, setting.real, numbers_of(decay))
        return
    for (chunk, *inputs), engine in _in_chunks(given(output, alpha, x, y), decay):
        chunk.copy_(engine.outputs(chain, inputs)[0])


def _backward(grads: Sequence[Tensor | None], call: Call) -> Sequence[Tensor | None]:
    x, y, alpha, name, decay = call.arguments
    results: Sequence[Tensor] = _gradient_op(*grads, x, y, alpha, name, call.needs_grad[2], decay)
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
    backend = backend_of(x)
    setting = _setting(backend, x, alpha, name, decay)
    both, count = gradient_of(setting, learns), len(outputs)
    if backend != "tensor":
        alphas, cuts = _kernel_operands(x, alpha, decay)
        kernels = engines(backend, "chains")
        kernels.write_gradients(outputs, both, grad, alphas, series, cuts, setting.real, numbers_of(decay))
        return
    for (grad_chunk, *chunk), engine in _in_chunks(given(grad, *outputs, *series, alpha), decay):
        inputs = chunk[count:]
        results = engine.gradients(both, inputs[len(series) :], inputs[: len(series)], grad_chunk)
        for output, result in zip(chunk[:count], results, strict=True):
            output.copy_(result)


def _composite_gradient(
    grad: Tensor, x: Tensor, y: Tensor | None, alpha: Tensor | None, name: str, learns: bool, decay: Decay
) -> tuple[Any, ...]:
    alpha = alpha.expand(x.shape) if alpha is not None and learns else alpha
    by_x, by_y, by_alpha, *_ = pulled_back(_composite, [grad], [x, y, alpha, name, decay])
    return (
        by_x,
        unused(x) if y is None else by_y,
        by_alpha.to(decay.acc_dtype) if by_alpha is not None and learns else unused(x),
    )


ewm_op = define(
    f"ewm_statistic({_TENSORS}, {_OPTIONS}) -> Tensor",
    record=Decay,
    allocate=lambda x, *rest: torch.empty_like(x),
    write=_write,
    composite=_composite,
    backward=_backward,
    shortcut=True,
)
_gradient_op = define(
    f"ewm_statistic_backward(Tensor grad, {_TENSORS}, {_OPTIONS}, bool learns) -> (Tensor, Tensor, Tensor)",
    record=Decay,
    allocate=_allocate_gradient,
    write=_write_gradient,
    composite=_composite_gradient,
    shortcut=True,
)

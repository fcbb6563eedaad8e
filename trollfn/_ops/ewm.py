"""The op behind the exponentially weighted statistics. Its alpha broadcasts against x, or is None for `rate`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from trollfn._ops.backend import uses_triton
from trollfn._ops.primitives import affine_op
from trollfn._ops.registration import Call, define, given, pulled_back, unused
from trollfn._tensor.basics import in_chunks, widest
from trollfn._tensor.ewm import Chain, Options

_OPTIONS = (
    "str name, float rate, ScalarType acc_dtype, SymInt min_periods, bool adjust, bool ignore_na, bool bias,"
    " float eps, float fill_value"
)


def _as_tensor(alpha: Tensor | None, rate: float, x: Tensor) -> Tensor:
    return torch.full((1,) * x.ndim, rate, dtype=widest(x.device), device=x.device) if alpha is None else alpha


def _chain(name: str, series: Sequence[Tensor], alpha: Tensor, acc_dtype: torch.dtype, *options: Any) -> Chain:
    return Chain(name, list(series), alpha, Options(*options), lambda a, b, reverse: affine_op(b, a, None, reverse))


def _for_kernels(
    x: Tensor, y: Tensor | None, alpha: Tensor | None, rate: float, *options: Any
) -> tuple[list[Tensor], Any]:
    from trollfn_kernels.decay_statistics import Options

    if alpha is None:
        return given(x, y), Options(rate, *options)
    return given(alpha.expand(x.shape), x, y), Options(None, *options)


def _composite(x: Tensor, y: Tensor | None, alpha: Tensor | None, name: str, rate: float, *options: Any) -> Tensor:
    return _chain(name, given(x, y), _as_tensor(alpha, rate, x), *options).result().to(x.dtype)


def _write(
    output: Tensor, x: Tensor, y: Tensor | None, alpha: Tensor | None, name: str, rate: float, *options: Any
) -> None:
    if uses_triton(x):
        from trollfn_kernels.decay_statistics import ewm_statistic

        ewm_statistic(name, output, *_for_kernels(x, y, alpha, rate, *options))
        return
    for chunk, alpha_chunk, *series in in_chunks([output, _as_tensor(alpha, rate, x), *given(x, y)]):
        chunk.copy_(_chain(name, series, alpha_chunk, *options).result())


def _backward(grads: Sequence[Tensor | None], call: Call) -> Sequence[Tensor | None]:
    x, y, alpha, *options = call.arguments
    results: Sequence[Tensor] = _gradient_op(*grads, x, y, alpha, call.needs_grad[2], *options)
    return results  # Autograd sums the gradient by alpha over the dimensions that it was broadcast along.


def _allocate_gradient(
    grad: Tensor,
    x: Tensor,
    y: Tensor | None,
    alpha: Tensor | None,
    learns: bool,
    name: str,
    rate: float,
    acc_dtype: torch.dtype,
    *options: Any,
) -> tuple[Tensor, Tensor, Tensor]:
    by_alpha = torch.empty_like(x, dtype=acc_dtype) if learns else unused(x)
    return torch.empty_like(x), unused(x) if y is None else torch.empty_like(y), by_alpha


def _write_gradient(
    outputs: Sequence[Tensor],
    grad: Tensor,
    x: Tensor,
    y: Tensor | None,
    alpha: Tensor | None,
    learns: bool,
    name: str,
    rate: float,
    *options: Any,
) -> None:
    series = given(x, y)
    outputs = [output for output in outputs if output.numel()]
    if uses_triton(x):
        from trollfn_kernels.decay_statistics import ewm_gradients_of

        ewm_gradients_of(name, outputs, grad, *_for_kernels(x, y, alpha, rate, *options))
        return
    for grad_chunk, alpha_chunk, *chunk in in_chunks([grad, _as_tensor(alpha, rate, x), *series, *outputs]):
        results = _chain(name, chunk[: len(series)], alpha_chunk, *options).pull_back(grad_chunk, learns, options[0])
        for output, result in zip(chunk[len(series) :], results, strict=True):
            output.copy_(result)


def _composite_gradient(
    grad: Tensor,
    x: Tensor,
    y: Tensor | None,
    alpha: Tensor | None,
    learns: bool,
    name: str,
    rate: float,
    acc_dtype: torch.dtype,
    *options: Any,
) -> tuple[Any, Any, Any]:
    alpha = alpha.expand(x.shape) if alpha is not None and learns else alpha
    by_x, by_y, by_alpha, *_ = pulled_back(_composite, [grad], [x, y, alpha, name, rate, acc_dtype, *options])
    return (
        by_x,
        unused(x) if y is None else by_y,
        by_alpha.to(acc_dtype) if by_alpha is not None and learns else unused(x),
    )


ewm_op = define(
    f"ewm_statistic(Tensor x, Tensor? y, Tensor? alpha, {_OPTIONS}) -> Tensor",
    allocate=lambda x, *rest: torch.empty_like(x),
    write=_write,
    composite=_composite,
    backward=_backward,
)
_gradient_op = define(
    f"ewm_statistic_backward(Tensor grad, Tensor x, Tensor? y, Tensor? alpha, bool learns, {_OPTIONS})"
    " -> (Tensor, Tensor, Tensor)",
    allocate=_allocate_gradient,
    write=_write_gradient,
    composite=_composite_gradient,
)

"""The op behind the exponentially weighted statistics. Its alpha broadcasts against x, or is None for `rate`."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from trollfn._ops.backend import uses_triton
from trollfn._ops.primitives import affine_op
from trollfn._ops.registration import Call, define, given, pulled_back, unused
from trollfn._tensor.basics import in_chunks, unexpanded, widest
from trollfn._tensor.ewm import Chain, Options
from trollfn._tensor.links import CutLinks, Links
from trollfn._tensor.segments import cuts_of

_TENSORS = "Tensor x, Tensor? y, Tensor? alpha, Tensor? segments"
_OPTIONS = (
    "str name, float rate, ScalarType acc_dtype, SymInt min_periods, bool adjust, bool ignore_na, bool bias,"
    " float eps, float fill_value"
)


def _as_tensor(alpha: Tensor | None, rate: float, x: Tensor) -> Tensor:
    return torch.full((1,) * x.ndim, rate, dtype=widest(x.device), device=x.device) if alpha is None else alpha


def links_for(cuts: Tensor | None = None) -> Links:
    return Links(lambda a, b, reverse: affine_op(b, a, None, reverse)) if cuts is None else CutLinks(cuts)


def _chains(
    tensors: Sequence[Tensor], x: Tensor, y: Tensor | None, alpha: Tensor | None, segments: Tensor | None, *options: Any
) -> Iterator[tuple[Chain, Sequence[Tensor]]]:
    """A chain for each chunk of the series, and that chunk of `tensors`."""
    name, rate, _, *rules = options
    series, cuts = given(x, y), [] if segments is None else [cuts_of(unexpanded(segments))]
    for chunk in in_chunks([*tensors, *series, _as_tensor(alpha, rate, x), *cuts]):
        inputs = list(chunk[len(tensors) :])
        links = links_for(inputs.pop() if cuts else None)
        yield Chain(name, inputs[:-1], inputs[-1], Options(*rules), links), chunk[: len(tensors)]


def _for_kernels(
    x: Tensor, y: Tensor | None, alpha: Tensor | None, segments: Tensor | None, name: str, rate: float, *options: Any
) -> tuple[str, list[Tensor], list[Tensor], Any]:
    from trollfn_kernels.decay_statistics import Options

    cuts = [cuts_of(unexpanded(each)).view(torch.uint8).expand(x.shape) for each in given(segments)]
    if alpha is None:
        return name, given(x, y), cuts, Options(rate, *options)
    return name, given(alpha.expand(x.shape), x, y), cuts, Options(None, *options)


def _composite(x: Tensor, y: Tensor | None, alpha: Tensor | None, segments: Tensor | None, *options: Any) -> Tensor:
    name, rate, _, *rules = options
    links = links_for(None if segments is None else cuts_of(segments))
    return Chain(name, given(x, y), _as_tensor(alpha, rate, x), Options(*rules), links).result().to(x.dtype)


def _write(output: Tensor, *arguments: Any) -> None:
    if uses_triton(output):
        from trollfn_kernels.decay_statistics import ewm_statistic

        ewm_statistic(output, *_for_kernels(*arguments))
        return
    for chain, (chunk,) in _chains([output], *arguments):
        chunk.copy_(chain.result())


def _backward(grads: Sequence[Tensor | None], call: Call) -> Sequence[Tensor | None]:
    results: Sequence[Tensor] = _gradient_op(*grads, *call.arguments, call.needs_grad[2])
    return results  # Autograd sums the gradient by alpha over the dimensions that it was broadcast along.


def _acc_dtype(arguments: Sequence[Any]) -> torch.dtype:
    return next(each for each in arguments if isinstance(each, torch.dtype))


def _allocate_gradient(grad: Tensor, x: Tensor, y: Tensor | None, *rest: Any) -> tuple[Tensor, Tensor, Tensor]:
    learns = rest[-1]
    by_alpha = torch.empty_like(x, dtype=_acc_dtype(rest)) if learns else unused(x)
    return torch.empty_like(x), unused(x) if y is None else torch.empty_like(y), by_alpha


def _write_gradient(outputs: Sequence[Tensor], grad: Tensor, *rest: Any) -> None:
    *arguments, learns = rest
    outputs = [output for output in outputs if output.numel()]
    if uses_triton(grad):
        from trollfn_kernels.decay_statistics import ewm_gradients_of

        ewm_gradients_of(outputs, grad, *_for_kernels(*arguments))
        return
    for chain, (grad_chunk, *chunks) in _chains([grad, *outputs], *arguments):
        for chunk, result in zip(chunks, chain.pull_back(grad_chunk, learns, _acc_dtype(rest)), strict=True):
            chunk.copy_(result)


def _composite_gradient(grad: Tensor, x: Tensor, y: Tensor | None, alpha: Tensor | None, *rest: Any) -> tuple[Any, ...]:
    *others, learns = rest
    alpha = alpha.expand(x.shape) if alpha is not None and learns else alpha
    by_x, by_y, by_alpha, *_ = pulled_back(_composite, [grad], [x, y, alpha, *others])
    return (
        by_x,
        unused(x) if y is None else by_y,
        by_alpha.to(_acc_dtype(rest)) if by_alpha is not None and learns else unused(x),
    )


ewm_op = define(
    f"ewm_statistic({_TENSORS}, {_OPTIONS}) -> Tensor",
    allocate=lambda x, *rest: torch.empty_like(x),
    write=_write,
    composite=_composite,
    backward=_backward,
    shortcut=True,
)
_gradient_op = define(
    f"ewm_statistic_backward(Tensor grad, {_TENSORS}, {_OPTIONS}, bool learns) -> (Tensor, Tensor, Tensor)",
    allocate=_allocate_gradient,
    write=_write_gradient,
    composite=_composite_gradient,
    shortcut=True,
)

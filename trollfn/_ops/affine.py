"""The op `affine_scan`: y[t] = a[t] * y[t-1] + b[t].

b has the result's shape and dtype. a broadcasts against it, and so does `initial`, which has length 1. If b is
complex, all three are.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from trollfn._backends.choice import backend_of, kernels_for
from trollfn._eager import scans
from trollfn._eager.basics import given, in_chunks, padded, shifted, widest
from trollfn._ops import complex_affine
from trollfn._ops.registration import Arguments, define
from trollfn._ops.schemas import Schema
from trollfn._stats.ewm import lowering


def _expanded(like: Tensor, *tensors: Tensor | None) -> list[Tensor]:
    return [each.expand(like.shape) for each in given(*tensors)]


def _acc_dtype(x: Tensor) -> torch.dtype:
    return torch.promote_types(x.dtype, torch.float32)


def _is_first(like: Tensor, reverse: bool) -> Tensor:
    first = torch.ones(1, dtype=torch.bool, device=like.device)
    return padded(first, like.shape[-1] - 1, 0) if reverse else padded(first, 0, like.shape[-1] - 1)


def _forward_form(b: Tensor, a: Tensor, initial: Tensor | None, reverse: bool) -> tuple[Tensor, Tensor]:
    """The a and b of a recurrence that runs forward from nothing, in the widest float."""
    wide = torch.promote_types(widest(b.device), b.dtype)
    a, b = a.to(wide), b.to(wide)
    if initial is not None:
        b = (a * initial + b).where(_is_first(b, reverse), b)
    return (a.flip(-1), b.flip(-1)) if reverse else (a, b)


def _composite(b: Tensor, a: Tensor, initial: Tensor | None, reverse: bool) -> Tensor:
    y = scans.affine(*_forward_form(b, a, initial, reverse)).to(b.dtype)
    return y.flip(-1) if reverse else y


def _write(output: Tensor, b: Tensor, a: Tensor, initial: Tensor | None, reverse: bool) -> None:
    backend = backend_of(b)
    if b.is_complex() and backend != "tensor":
        complex_affine.write(output, b, a, initial, reverse)
        return
    if backend == "triton":
        kernels_for(b, "recurrence").affine_scan(output, _expanded(b, a, b, initial), reverse, _acc_dtype(b))
        return
    if backend == "llvm":
        inputs = _expanded(b, _is_first(b, reverse), a, b, initial)
        kernels_for(b, "recurrence").write(
            [output], lowering.affine(reverse, initial is not None), inputs, (), torch.float64, ()
        )
        return
    for chunk, *inputs in in_chunks(given(output, b, a, initial)):
        factors, y = _forward_form(inputs[0], inputs[1], None if initial is None else inputs[2], reverse)
        y = chunk.copy_(y) if y is inputs[0] else y
        scans.affine_in_place(factors.expand(*factors.shape[:-1], y.shape[-1]), y)
        chunk.copy_(y.flip(-1) if reverse else y)


def _backward(grads: Sequence[Tensor | None], arguments: Arguments, wanted: Sequence[bool]) -> list[Tensor | None]:
    b, a, initial, reverse = arguments
    y = affine_op(b, a, initial, reverse) if wanted[1] else b  # Only the gradient by a reads its values.
    by_b, *by_a = _gradient_op(*grads, a, y, initial, reverse, wanted[1])
    if initial is None or not wanted[2]:
        return [by_b, *by_a]
    first = slice(-1, None) if reverse else slice(1)
    by_initial = a.expand_as(by_b)[..., first].conj() * by_b[..., first]
    return [by_b, by_a[0] if by_a else None, by_initial.sum(-1, keepdim=True)]


def _previous(y: Tensor, initial: Tensor | None, reverse: bool) -> Tensor:
    """The value of y before each step."""
    previous = shifted(y.to(_acc_dtype(y)), -1 if reverse else 1)
    return previous if initial is None else initial.to(previous.dtype).where(_is_first(y, reverse), previous)


def _forward(tangents: Sequence[Tensor | None], arguments: Arguments) -> list[Tensor]:
    """The tangent is a recurrence with the same factors."""
    (b, a, initial, reverse), (by_b, by_a, *by_initial) = arguments, tangents
    offsets = torch.zeros_like(b) if by_b is None else by_b
    if by_a is not None:
        y = affine_op(b.to(_acc_dtype(b)), a, initial, reverse)
        offsets = offsets + by_a.to(y.dtype) * _previous(y, initial, reverse)
    return [affine_op(offsets, a, by_initial[0] if by_initial else None, reverse).to(b.dtype)]


def _allocate_gradient(
    grad: Tensor, a: Tensor, y: Tensor, initial: Tensor | None, reverse: bool, by_a: bool
) -> list[Tensor]:
    return [torch.empty_like(y, dtype=each) for each in [y.dtype, _acc_dtype(y)][: 1 + by_a]]


def _factors_of_the_transpose(a: Tensor, reverse: bool) -> Tensor:
    return (a if a.shape[-1] == 1 else shifted(a, 1 if reverse else -1)).conj().resolve_conj()


def _composite_gradient(
    grad: Tensor, a: Tensor, y: Tensor, initial: Tensor | None, reverse: bool, by_a: bool
) -> list[Tensor]:
    """The same recurrence, running the other way."""
    by_b = affine_op(grad, _factors_of_the_transpose(a, reverse), None, not reverse)
    return [by_b, by_b * _previous(y, initial, reverse).conj()] if by_a else [by_b]


def _write_gradient(
    outputs: Sequence[Tensor], grad: Tensor, a: Tensor, y: Tensor, initial: Tensor | None, reverse: bool, by_a: bool
) -> None:
    if backend_of(y) == "triton" and not y.is_complex():
        kernels_for(y, "recurrence").affine_gradients(
            outputs, _expanded(y, grad, a, y, initial), reverse, _acc_dtype(y)
        )
        return
    _write(outputs[0], grad, _factors_of_the_transpose(a, reverse), None, not reverse)
    if by_a:  # This is `_composite_gradient` in place, which spares two tensors of the series' size.
        first, rest, earlier = (-1, slice(-1), slice(1, None)) if reverse else (0, slice(1, None), slice(-1))
        outputs[1][..., first] = 0 if initial is None else initial[..., 0].conj()
        outputs[1][..., rest] = y[..., earlier].conj()
        outputs[1].mul_(outputs[0])


affine_op = define(
    Schema("affine_scan(Tensor b, Tensor a, Tensor? initial, bool reverse) -> Tensor"),
    allocate=lambda b, *rest: torch.empty_like(b),
    write=_write,
    composite=_composite,
    backward=_backward,
    forward=_forward,
)
_gradient_op = define(
    Schema(
        "affine_scan_backward(Tensor grad, Tensor a, Tensor y, Tensor? initial, bool reverse, bool by_a) -> Tensor[]"
    ),
    allocate=_allocate_gradient,
    write=_write_gradient,
    composite=_composite_gradient,
)


def affine(a: Tensor, b: Tensor) -> Tensor:
    """The scan forward from nothing, which is how the composites work out a link."""
    return affine_op(b, a, None, False)  # type: ignore[no-any-return]

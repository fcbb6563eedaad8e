"""Evaluates `affine_scan`, on real or complex numbers."""

import numbers
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from trollfn._frontend import checks
from trollfn._frontend.call import Call, Past
from trollfn._frontend.series import Series, as_tensor, float_dtype, one_step, time_last
from trollfn._ops.affine import affine_op

NAME = "affine_scan"
_PARTS = {torch.complex64: torch.float32, torch.complex128: torch.float64}


def _is_complex(value: Any) -> bool:
    if isinstance(value, Tensor):
        return value.dtype in _PARTS
    return isinstance(value, (complex, numbers.Complex)) and not isinstance(value, (int, float, numbers.Real))


def _real_like(argument: str, value: object) -> Tensor:
    """Checks a tensor. In place of a complex one, it returns an empty tensor of the dtype of its parts."""
    tensor = checks.tensor(NAME, argument, value)
    return (
        tensor.new_empty(0, dtype=_PARTS[tensor.dtype])
        if _is_complex(tensor)
        else checks.real_tensor(NAME, argument, tensor)
    )


def _operand(argument: str, value: Any, b: Tensor, acc_dtype: torch.dtype) -> Tensor:
    if not acc_dtype.is_complex:
        return as_tensor(NAME, argument, value, b, acc_dtype)
    if not _is_complex(value):
        value = as_tensor(NAME, argument, value, b, _PARTS[acc_dtype])
    elif not isinstance(value, Tensor):
        value = b.new_full((), complex(value), dtype=acc_dtype)
    tensor = checks.tensor(NAME, argument, value)
    return tensor.to(tensor.device if tensor.ndim else b.device, torch.promote_types(tensor.dtype, torch.complex64))


def _continued(series: Series, a: Tensor, initial: Tensor | None, past: Past) -> Tensor:
    """The carry is whether there is a y before the piece, and that y. A complex y is kept as its two parts."""
    b, dtype = series.x, series.acc_dtype

    def as_fields(y: Tensor) -> list[Tensor]:
        return list(torch.view_as_real(y.to(dtype).resolve_conj()).unbind(-1)) if dtype.is_complex else [y.to(dtype)]

    def run(starts: Sequence[Tensor]) -> list[Tensor]:
        started, *fields = starts
        before, factors = torch.complex(*fields) if dtype.is_complex else fields[0], a
        if initial is None:  # The very first factor does not count, even if it is NaN.
            factors = a.where((started != 0) | (torch.arange(b.shape[-1], device=b.device) > 0), 0)
        y = affine_op(b, factors, before, False)
        last = torch.cat([before.expand(*b.shape[:-1], 1), y[..., -1:].to(dtype)], -1)[..., -1:]
        return [y, torch.ones_like(started) if b.shape[-1] else started, *as_fields(last)]

    zero = b.new_zeros((1,) * b.ndim, dtype=dtype)
    starts = [b.new_zeros(zero.shape, dtype=torch.int64), *as_fields(zero if initial is None else initial)]
    return past.scan(series, starts, run)[0]


def affine_scan(call: Call) -> Tensor:
    a, b, initial, reverse = (call.options[name] for name in ("a", "b", "initial", "reverse"))
    likes = [_real_like("b", b), *([_real_like("a", a)] if isinstance(a, Tensor) and a.ndim else [])]
    reverse, dtype = checks.flag(NAME, "reverse", reverse), float_dtype(*likes)
    if _is_complex(a) or _is_complex(b) or _is_complex(initial):
        dtype = torch.promote_types(dtype, torch.complex64)
    acc_dtype = torch.promote_types(dtype, torch.float32)
    a = _operand("a", a, b, acc_dtype)
    shape = checks.common_shape(NAME, {"b": b, "a": a})
    axis = checks.axis(NAME, call.options["dim"], len(shape), "b")
    series = Series([time_last(b.to(dtype).expand(shape), axis)], axis, dtype, acc_dtype)
    if initial is not None:
        initial = one_step(NAME, "initial", _operand("initial", initial, b, acc_dtype), series)
    a = series.aligned(a)
    y = affine_op(series.x, a, initial, reverse) if call.past is None else _continued(series, a, initial, call.past)
    return y if axis == y.ndim - 1 else y.movedim(-1, axis)

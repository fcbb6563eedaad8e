"""Turning a call's tensors into an op's, and the op's result back."""

from typing import NamedTuple

import torch
from torch import Tensor

from trollfn._api import checks


class Series(NamedTuple):
    """A call's series: of one float dtype and one shape, with time last. Nothing is copied but to cast."""

    tensors: list[Tensor]
    axis: int  # where time was
    dtype: torch.dtype  # of a result
    acc_dtype: torch.dtype

    @property
    def x(self) -> Tensor:
        return self.tensors[0]

    @property
    def y(self) -> Tensor | None:
        return self.tensors[1] if len(self.tensors) > 1 else None

    def aligned(self, parameter: Tensor) -> Tensor:
        """A tensor that broadcast against the series, still doing so."""
        return time_last(parameter[(None,) * (self.x.ndim - parameter.ndim)], self.axis)

    def restored(self, result: Tensor, step: int = 1, is_count: bool = False) -> Tensor:
        if step != 1:
            result = result[..., ::step].clone()  # A view would keep every skipped output alive.
        if self.x.dtype != self.dtype:
            result = result.to(torch.promote_types(self.dtype, torch.float32) if is_count else self.dtype)
        axis = self.axis - self.x.ndim
        return result if axis == -1 else result.movedim(-1, axis)


def time_last(x: Tensor, axis: int) -> Tensor:
    return x if axis == x.ndim - 1 else x.movedim(axis, -1)


def float_dtype(*tensors: Tensor) -> torch.dtype:
    dtype = tensors[0].dtype
    for other in tensors[1:]:
        dtype = torch.promote_types(dtype, other.dtype)
    return dtype if dtype.is_floating_point else torch.get_default_dtype()


def prepare(
    function: str,
    named: dict[str, Tensor],
    dim: int,
    acc_dtype: torch.dtype | None = None,
    parameters: dict[str, Tensor] | None = None,
) -> Series:
    """`parameters` take part in broadcasting only."""
    tensors = [checks.real_tensor(function, name, value) for name, value in named.items()]
    dtype = float_dtype(*tensors)
    acc_dtype = checks.accumulator(function, acc_dtype, dtype)
    if len(named) > 1 or parameters:
        shape = checks.common_shape(function, {**named, **(parameters or {})})
        axis = checks.axis(function, dim, len(shape), next(iter(named)))
    else:
        shape, axis = None, checks.axis(function, dim, tensors[0].ndim, next(iter(named)))
    # Integers reach a wider accumulator whole.
    working = dtype if all(each.is_floating_point() for each in tensors) else torch.promote_types(dtype, acc_dtype)
    tensors = [each if each.dtype == working else each.to(working) for each in tensors]
    if shape is not None:
        tensors = [each if list(each.shape) == shape else each.expand(shape) for each in tensors]
    return Series([time_last(each, axis) for each in tensors], axis, dtype, acc_dtype)

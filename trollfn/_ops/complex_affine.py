"""The complex `affine_scan` on a compiled backend, as sequential scans of real and imaginary parts in float64."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from trollfn._backends.interface import backend_for_tensor
from trollfn._ir.intrinsics import reinterpreted, shifted_bits
from trollfn._ir.program import Program
from trollfn._ir.tracer import trace

Tensors = Sequence[Tensor]

# With fewer series than this, most of a GPU or of a CPU's vector is idle. Long ones are then cut into parts.
ENOUGH_SERIES = {"cuda": 4096, "cpu": 4}
SHORTEST_SPLIT = 4096


class _Complex(NamedTuple):
    real: Any
    imag: Any

    def times(self, other: "_Complex") -> "_Complex":
        return _Complex(
            self.real * other.real - self.imag * other.imag, self.real * other.imag + self.imag * other.real
        )


def _operands(z: Tensor) -> list[Tensor]:
    """Returns views that a kernel can take. A complex64 is one int64, so that reading it leaves no gaps."""
    return [z.view(torch.int64)] if z.dtype == torch.complex64 else list(torch.view_as_real(z).unbind(-1))


def _read(values: list[Any]) -> _Complex:
    """Takes the next number from `values`, in the form that `_operands` gives it."""
    first = values.pop(0)
    if first.is_floating_point():
        return _Complex(first, values.pop(0))
    return _Complex(*[reinterpreted(half.int(), torch.float32).double() for half in (first, shifted_bits(first, -32))])


def _written(z: _Complex, dtype: torch.dtype) -> list[Any]:
    if dtype == torch.complex128:
        return list(z)
    low, high = (reinterpreted(each.float(), torch.int32).long() for each in z)
    return [(low & 0xFFFFFFFF) | shifted_bits(high, 32)]


@functools.cache
def _step(inputs: tuple[torch.dtype, ...], output: torch.dtype | None) -> Program:
    """The inputs are a and b. The carry is whether the next factor counts, and y.

    With no `output`, the product of the factors so far is carried too.
    """

    def step(inputs: Sequence[Any], carried: Sequence[Any], numbers: Sequence[Any]) -> list[Any]:
        values, (counts, *fields) = list(inputs), carried
        a, b = _Complex(*[each.where(counts != 0, 0) for each in _read(values)]), _read(values)
        scaled = a.times(_Complex(*fields[:2]))
        y = _Complex(scaled.real + b.real, scaled.imag + b.imag)
        carry = [torch.ones_like(counts), *y]
        return [*carry, *a.times(_Complex(*fields[2:]))] if output is None else [*_written(y, output), *carry]

    carried = [torch.int32] + [torch.float64] * (2 if output else 4)
    return trace(step, torch.float64, inputs=inputs, carried=carried, numbers=[])


def _scan(output: Tensor | None, b: Tensor, a: Tensor, counts: Tensor, starts: Tensors, reverse: bool) -> list[Tensor]:
    """Runs `_step` from the complex128 `starts`, and returns their last values."""
    shape = (*b.shape[:-1], 1)
    ends = [each.new_empty(shape) for each in starts]
    inputs, outputs = [*_operands(a), *_operands(b)], [] if output is None else _operands(output)
    step = _step(tuple([each.dtype for each in inputs]), None if output is None else output.dtype)
    last, first = ([part for each in group for part in _operands(each.expand(shape))] for group in (ends, starts))
    last, first = [counts.new_empty(shape), *last], [counts.expand(shape), *first]
    backend_for_tensor(b).scan(step, outputs, inputs, last, first, (), reverse)
    return ends


def _in_parts(output: Tensor, b: Tensor, a: Tensor, counts: Tensor, start: Tensor, reverse: bool) -> Tensor:
    """Scans series whose last two dimensions are the parts and their positions. Returns the last y.

    A first pass finds each part's affine map, and a scan of those maps gives the y before each part.
    """
    parts = b.shape[-2]
    is_later = torch.arange(parts, device=b.device) != (parts - 1 if reverse else 0)
    counts = (counts | is_later)[..., None]
    offsets, factors = _scan(None, b, a, counts, [start.new_zeros(()), start.new_ones(())], reverse)
    ends = torch.empty_like(offsets[..., 0])
    write(ends, offsets[..., 0], factors[..., 0], start, reverse)
    start = start.expand(*ends.shape[:-1], 1)
    befores = torch.cat([ends[..., 1:], start] if reverse else [start, ends[..., :-1]], -1)
    _scan(output, b, a, counts, [befores[..., None]], reverse)
    return ends[..., :1] if reverse else ends[..., -1:]


def write(output: Tensor, b: Tensor, a: Tensor, initial: Tensor | None, reverse: bool) -> None:
    """The arguments are those of the op."""
    start = b.new_zeros(1, dtype=torch.complex128) if initial is None else initial.to(torch.complex128)
    counts = b.new_full((1,), initial is not None, dtype=torch.int32)
    tensors, length = (output, b, a.expand(b.shape)), b.shape[-1]
    if length >= SHORTEST_SPLIT and b.numel() < length * ENOUGH_SERIES[b.device.type]:
        size = -(-math.isqrt(length) // 32) * 32  # Parts of this size are as well aligned as their series.
        left = length % size
        whole, rest = (
            (slice(left, None), slice(left)) if reverse else (slice(length - left), slice(length - left, None))
        )
        parts = [each[..., whole].unflatten(-1, (-1, size)) for each in tensors]
        start, counts = _in_parts(parts[0], parts[1], parts[2], counts, start, reverse), torch.ones_like(counts)
        tensors = tensors[0][..., rest], tensors[1][..., rest], tensors[2][..., rest]
    if tensors[0].shape[-1]:
        _scan(*tensors, counts, [start], reverse)

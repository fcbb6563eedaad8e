"""Operations that ONNX lacks. Each calls torch's version, except in an export, where it uses simpler operations."""

import math

import torch
from torch import Tensor

from trollfn._ir.program import LAYOUTS


def where(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    if a.dtype == torch.bool and torch.compiler.is_exporting():
        return (condition & a) | (~condition & b)
    return torch.where(condition, a, b)


def stably_sorted(x: Tensor) -> tuple[Tensor, Tensor]:
    """Sorts `x` stably along time. Returns the sorted values and their original positions."""
    if not torch.compiler.is_exporting():
        return x.sort(stable=True, dim=-1)
    keys, order = (x.where(x == x, math.inf) if x.is_floating_point() else x).sort(-1)  # ONNX cannot order NaN.
    level = torch.nn.functional.pad((keys[..., 1:] != keys[..., :-1]).long(), (1, 0)).cumsum(-1)
    level = 2 * level + (x != x).long().gather(-1, order)
    order = order.gather(-1, (level * x.shape[-1] + order).sort(-1).indices)
    return x.gather(-1, order), order


def searchsorted(ordered: Tensor, values: Tensor, right: bool, out_int32: bool) -> Tensor:
    if not torch.compiler.is_exporting():
        return torch.searchsorted(ordered, values, right=right, out_int32=out_int32)
    count, length = torch.zeros_like(values, dtype=torch.int64), int(ordered.shape[-1])
    for bit in reversed(range(length.bit_length())):
        more = (count + (1 << bit)).clamp(max=length)
        last = ordered.gather(-1, more - 1)
        count = more.where(last <= values if right else last < values, count)
    return count.int() if out_int32 else count


def reinterpreted(x: Tensor, dtype: torch.dtype) -> Tensor:
    """Views a float's bits as an integer, or the reverse.

    An export keeps only the exponent bits, because no formula reads the others.
    """
    x = x.detach()
    if not torch.compiler.is_exporting():
        return x.view(dtype)
    _, mantissa, bias = LAYOUTS[x.dtype if x.is_floating_point() else dtype]
    two = torch.full((), 2, dtype=torch.float64, device=x.device)
    if not x.is_floating_point():
        biased = (x.double() / 2.0**mantissa).floor()
        return (two.pow((biased % (2 * bias + 2)) - bias).where(biased != 0, 0) * biased.sign()).to(dtype)
    size = x.double().abs()
    nearest = size.log2().round().clamp(-bias, bias + 1)
    exponent = (nearest - (size < two.pow(nearest)).double()).clamp(min=-bias).where(size == size, bias + 1)
    return ((exponent + bias) * 2.0**mantissa).to(dtype)

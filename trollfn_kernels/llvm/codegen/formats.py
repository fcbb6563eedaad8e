"""Conversions between the dtype of an element in memory (`raw`) and the dtype that a kernel computes in (`held`).

float16 and bfloat16 are converted by bit operations, since not every processor has instructions for them.
"""

import torch

from trollfn_kernels.llvm.codegen.values import Value, where

_HALVES = (torch.float16, torch.bfloat16)
_REBIAS = (127 - 15) << 23  # from float16's exponent to float32's


def raw(dtype: torch.dtype) -> torch.dtype:
    return torch.int16 if dtype in _HALVES else torch.uint8 if dtype == torch.bool else dtype


def held(dtype: torch.dtype) -> torch.dtype:
    return dtype if dtype.itemsize >= 4 else torch.float32 if dtype.is_floating_point else torch.int32


def decoded(stored: Value, dtype: torch.dtype) -> Value:
    if dtype not in _HALVES:
        return stored.to(held(dtype))
    bits = stored.to(torch.int32)
    if dtype == torch.bfloat16:
        return (bits << 16).view(torch.float32)
    size = bits & 0x7FFF
    normal = where(size >= 0x7C00, (size << 13) | 0x7F800000, (size << 13) + _REBIAS).view(torch.float32)
    magnitude = where(size < 0x400, size.to(torch.float32) * 2.0**-24, normal)
    return where(bits < 0, -magnitude, magnitude)


def _rounded_off(bits: Value, places: int) -> Value:
    """Drops the lowest `places` bits, rounding to nearest with ties to even."""
    return (bits + ((1 << places - 1) - 1) + ((bits >> places) & 1)) >> places


def encoded(value: Value, dtype: torch.dtype) -> Value:
    if dtype not in _HALVES:
        return value.to(dtype).to(raw(dtype))
    value = value.to(torch.float32)
    if dtype == torch.bfloat16:
        return where(value.ne(value), 0x7FC0, _rounded_off(value.view(torch.int32), 16)).to(torch.int16)
    normal = _rounded_off(abs(value).view(torch.int32) - _REBIAS, 13).at_most(0x7C00)
    subnormal = (abs(value) + 0.5).view(torch.int32) & 0x7FF  # The sum's last place is float16's least step.
    size = where(value.ne(value), 0x7E00, where(abs(value) < 2.0**-14, subnormal, normal))
    return (size | ((value.view(torch.int32) >> 16) & 0x8000)).to(torch.int16)

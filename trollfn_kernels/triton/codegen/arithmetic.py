"""Elementwise helpers that the kernels share."""

import triton
import triton.language as tl


@triton.jit
def is_finite(x: tl.tensor) -> tl.tensor:
    return tl.abs(x) < float("inf")


@triton.jit
def nan_unless(defined: tl.tensor, value: tl.tensor) -> tl.tensor:
    return tl.where(defined, value, float("nan"))


@triton.jit
def zero_unless(defined: tl.tensor, values: tl.tuple) -> tl.tuple:
    return [tl.where(defined, value, 0) for value in values]


@triton.jit
def choose(condition: tl.tensor, a: tl.tuple, b: tl.tuple) -> tl.tuple:
    chosen = []
    for field in tl.static_range(len(a)):
        chosen = chosen + [tl.where(condition, a[field], b[field])]
    return chosen

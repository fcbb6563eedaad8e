"""Sets a call's flag if a kernel reads a float32 that is neither 0 nor within a `SafeRange`.

The magnitudes of floats are ordered as their bits are. Doubling the bits drops the sign, and adding a constant then
wraps the exempt values round to the far end. So checking a value costs only a shift, a minimum and a maximum.
"""

import triton
import triton.language as tl

from trollfn_kernels.triton.codegen import registers


@triton.jit
def watch(flags: tl.tuple, columns: tl.tuple, LIMITS: tl.constexpr, FINITE_ONLY: tl.constexpr) -> None:
    """Sets the flag if a value lies outside LIMITS, the range's `doubled_bits`. FINITE_ONLY exempts inf and NaN."""
    WRAP: tl.constexpr = 1 << 24 if FINITE_ONLY else 0
    least = tl.full(columns[0].shape, 0xFFFFFFFF, tl.uint32)
    most = tl.zeros_like(least)
    for k in tl.static_range(len(columns)):
        bits = columns[k].to(tl.uint32, bitcast=True) << 1
        least, most = tl.minimum(least, bits - 1), tl.maximum(most, bits + WRAP)
    is_outside = most > LIMITS[1] + WRAP
    if LIMITS[0] > 0:
        is_outside |= least < LIMITS[0] - 1
    registers.store(flags[0][0] + tl.zeros(least.shape, tl.int32), 1, is_outside)


@triton.jit
def watch_run(flags: tl.tuple, run: tl.tuple, FORMULA: tl.constexpr) -> None:
    """Checks the input values of a run, which is in the format that `tiles.unpack_all` returns."""
    if len(flags) > 0 and FORMULA.watched is not None:
        columns = []
        for k in tl.static_range(len(run)):
            columns = columns + (run[k][0][:-1] if FORMULA.segmented else run[k][0])
        LIMITS: tl.constexpr = FORMULA.watched
        watch(flags, columns, LIMITS, True)

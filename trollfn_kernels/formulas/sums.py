"""Statistics that add or multiply: count, sum, mean, prod and decay_linear."""

import triton
import triton.language as tl

from trollfn_kernels.arithmetic import beyond, divide_by, is_finite, is_summable, zero_unless
from trollfn_kernels.engines.states import Here
from trollfn_kernels.static import State


@triton.jit
def add(a: tl.tuple, b: tl.tuple) -> tl.tuple:
    sums = []
    for field in tl.static_range(len(a)):
        sums = sums + [a[field] + b[field]]
    return sums


@triton.jit
def _total_empty(zero: tl.tensor, index_zero: tl.tensor) -> tl.tuple:
    return [zero, zero]


@triton.jit
def _total_push(state: tl.tuple, item: tl.tuple) -> tl.tuple:
    valid, x = item
    return [state[0] + valid.to(x.dtype), state[1] + tl.where(valid, x, 0.0)]


# count, sum
TOTAL = State("ff", _total_empty, _total_push, add, add)


@triton.jit
def total(state: tl.tuple, here: Here) -> tl.tuple:
    return [state[1]]


@triton.jit
def mean(state: tl.tuple, here: Here) -> tl.tuple:
    count, total = state
    return [tl.where(is_finite(total), divide_by(total, count), total)]


@triton.jit
def total_divisor(state: tl.tuple, here: Here) -> tl.tuple:
    """What the cotangent is divided by, or 0 where nothing is passed back."""
    return [(state[1] == state[1]).to(state[0].dtype)]


@triton.jit
def mean_divisor(state: tl.tuple, here: Here) -> tl.tuple:
    return [tl.where(state[1] == state[1], state[0], 0.0)]


@triton.jit
def _product_empty(zero: tl.tensor, index_zero: tl.tensor) -> tl.tuple:
    return [zero, zero, zero + 1]


@triton.jit
def _product_merge(a: tl.tuple, b: tl.tuple) -> tl.tuple:
    return [a[0] + b[0], a[1] + b[1], a[2] * b[2]]


@triton.jit
def _product_push(state: tl.tuple, item: tl.tuple) -> tl.tuple:
    valid, x = item
    return _product_merge(
        state, [valid.to(x.dtype), (valid & (x == 0)).to(x.dtype), tl.where(valid & (x != 0), x, 1.0)]
    )


# count, how many are zero, the product of the others
PRODUCT = State("fff", _product_empty, _product_push, _product_merge, _product_merge)


@triton.jit
def product(state: tl.tuple, here: Here) -> tl.tuple:
    _, zeros, others = state
    # Finite values whose product overflowed still give 0 with a zero. A true infinity gives NaN.
    return [tl.where(zeros > 0, tl.where(here.propagate, others * 0, 0.0), others)]


@triton.jit
def product_shares(state: tl.tuple, here: Here) -> tl.tuple:
    """What a nonzero value gets, times itself; and what a lone zero gets."""
    _, zeros, others = state
    share = here.sides[0] * others
    return zero_unless(is_summable(others), [tl.where(zeros == 0, share, 0.0), tl.where(zeros == 1, share, 0.0)])


@triton.jit
def _ramp_empty(zero: tl.tensor, index_zero: tl.tensor) -> tl.tuple:
    return [zero, beyond(index_zero), zero, zero, zero]


@triton.jit
def _rebased(state: tl.tuple, oldest: tl.tensor) -> tl.tuple:
    rise = (state[1] - oldest).to(state[0].dtype)
    return [state[3] + rise * state[0], state[4] + rise * state[2]]


@triton.jit
def _ramp_merge(a: tl.tuple, b: tl.tuple) -> tl.tuple:
    oldest = tl.minimum(a[1], b[1])
    return [a[0] + b[0], oldest, a[2] + b[2]] + add(_rebased(a, oldest), _rebased(b, oldest))


@triton.jit
def _ramp_push(state: tl.tuple, item: tl.tuple) -> tl.tuple:
    valid, x, position = item
    taken, x = valid.to(x.dtype), tl.where(valid, x, 0.0)
    oldest = tl.where(valid, tl.minimum(state[1], position), state[1])
    rises, risen = _rebased(state, oldest)
    rise = (position - oldest).to(x.dtype)
    return [state[0] + taken, oldest, state[2] + x, rises + rise * taken, risen + rise * x]


# count, the oldest position p, Σ x, Σ (i - p), Σ (i - p) x. No weight is negative, so nothing cancels.
RAMP = State("fifff", _ramp_empty, _ramp_push, _ramp_merge, _ramp_merge)


@triton.jit
def _ramp_sums(state: tl.tuple, here: Here) -> tl.tuple:
    """Σ weight and Σ weight x, where the weight at the output's own position is `here.parameter`."""
    count, oldest, total, rises, risen = state
    least = here.parameter + (oldest - here.position).to(count.dtype)
    return least * count + rises, least * total + risen


@triton.jit
def ramp_mean(state: tl.tuple, here: Here) -> tl.tuple:
    weight, weighted = _ramp_sums(state, here)
    return [tl.where(is_finite(state[2]), weighted * tl.rsqrt(weight) * tl.rsqrt(weight), state[2])]


@triton.jit
def ramp_line(state: tl.tuple, here: Here) -> tl.tuple:
    slope = here.sides[0] / _ramp_sums(state, here)[0]
    return zero_unless((state[0] > 0) & (state[2] == state[2]), [here.position, slope * here.parameter, slope])

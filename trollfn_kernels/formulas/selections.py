"""Statistics that pick one value: min, max, their positions, first, last and the fills."""

import triton
import triton.language as tl

from trollfn_kernels.arithmetic import beyond, greater_of, nan_unless
from trollfn_kernels.engines.states import Here
from trollfn_kernels.static import State


@triton.jit
def _greatest_empty(zero: tl.tensor, index_zero: tl.tensor) -> tl.tuple:
    return [zero, zero - float("inf")]


@triton.jit
def _greatest_merge(a: tl.tuple, b: tl.tuple) -> tl.tuple:
    return [a[0] + b[0], greater_of(a[1], b[1])]


@triton.jit
def _greatest_push(state: tl.tuple, item: tl.tuple) -> tl.tuple:
    valid, x = item
    return _greatest_merge(state, [valid.to(x.dtype), tl.where(valid, x, -float("inf"))])


# count, maximum
GREATEST = State("ff", _greatest_empty, _greatest_push, _greatest_merge, _greatest_merge)


@triton.jit
def maximum(state: tl.tuple, here: Here) -> tl.tuple:
    return [nan_unless(state[0] > 0, state[1])]


@triton.jit
def minimum(state: tl.tuple, here: Here) -> tl.tuple:
    return [nan_unless(state[0] > 0, -state[1])]


@triton.jit
def _contest_empty(zero: tl.tensor, index_zero: tl.tensor) -> tl.tuple:
    return [zero, zero - float("inf"), beyond(index_zero), zero]


@triton.jit
def _challenge(a: tl.tuple, b: tl.tuple, allowed: tl.tensor) -> tl.tuple:
    wins = allowed & ((b[1] > a[1]) | ((b[1] == a[1]) & (b[2] < a[2])))
    return [a[0] + b[0], greater_of(a[1], b[1]), tl.where(wins, b[2], a[2]), tl.where(wins, b[3], a[3])]


@triton.jit
def _contest_merge(a: tl.tuple, b: tl.tuple) -> tl.tuple:
    return _challenge(a, b, True)


@triton.jit
def _contest_push(state: tl.tuple, item: tl.tuple) -> tl.tuple:
    valid, key, order, x = item
    return _challenge(state, [valid.to(x.dtype), tl.where(valid, key, -float("inf")), order, x], valid)


# count, and the winner's key (NaN if any key was), order and value. The order is a position or its negative.
CONTEST = State("ffif", _contest_empty, _contest_push, _contest_merge, _contest_merge)


@triton.jit
def _has_winner(state: tl.tuple) -> tl.tensor:
    return (state[0] > 0) & (state[1] == state[1])


@triton.jit
def winner(state: tl.tuple, here: Here) -> tl.tuple:
    return [nan_unless(_has_winner(state), state[3])]


@triton.jit
def steps_back(state: tl.tuple, here: Here) -> tl.tuple:
    return [nan_unless(_has_winner(state), (here.position - tl.abs(state[2])).to(state[0].dtype))]


@triton.jit
def winner_position(state: tl.tuple, here: Here) -> tl.tuple:
    return [tl.where(_has_winner(state), tl.abs(state[2]), -1)]

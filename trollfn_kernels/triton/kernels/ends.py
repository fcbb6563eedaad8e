"""Reads a range's *loose ends*: the steps before and after its whole blocks, which each thread loads directly."""

import triton
import triton.language as tl

from trollfn_kernels.triton.codegen import states, tiles


@triton.jit
def whole_blocks_of(low: tl.tensor, high: tl.tensor, BITS: tl.constexpr) -> tl.tuple:
    return (low + ((1 << BITS) - 1)) >> BITS, high >> BITS


@triton.jit
def steps_from(
    operands: tl.tuple,
    place: tiles.Place,
    first: tl.tensor,
    count: tl.tensor,
    MOST: tl.constexpr,
    PADDING: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tuple:
    """Loads `count` steps from `first`, padded to MOST steps, in the format of `tiles.unpack_all`."""
    wanted, run = [], []
    for k in tl.static_range(MOST):
        wanted = wanted + [count > k]
    columns = [tiles.load_steps(operand, place, first, wanted, PADDING, TILE) for operand in operands]
    for k in tl.static_range(MOST):
        run = run + [[[each[k] for each in columns], wanted[k], first + k]]
    return run


@triton.jit
def loose_ends(
    inputs: tl.tuple,
    place: tiles.Place,
    low: tl.tensor,
    high: tl.tensor,
    PADDING: tl.constexpr,
    BITS: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tuple:
    """The steps before a range's whole blocks, newest first, and the steps after them."""
    MOST: tl.constexpr = (1 << BITS) - 1
    first, last = whole_blocks_of(low, high, BITS)
    middle = tl.minimum(first << BITS, high)
    rest = tl.maximum(last << BITS, middle)
    left, newest_first = steps_from(inputs, place, low, middle - low, MOST, PADDING, TILE), []
    for k in tl.static_range(MOST):
        newest_first = [left[k]] + newest_first
    return newest_first, steps_from(inputs, place, rest, high - rest, MOST, PADDING, TILE)


@triton.jit
def _with(
    state: tl.tuple, run: tl.tuple, numbers: tl.tuple, FRONT: tl.constexpr, FORMULA: tl.constexpr, TILE: tl.constexpr
) -> tl.tuple:
    return states.running(state, states.read(run, numbers, FORMULA, TILE), numbers, FRONT, FORMULA)[len(run) - 1]


@triton.jit
def with_loose_ends(
    middle: tl.tuple,
    inputs: tl.tuple,
    place: tiles.Place,
    low: tl.tensor,
    high: tl.tensor,
    numbers: tl.tuple,
    FORMULA: tl.constexpr,
    BITS: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tuple:
    left, right = loose_ends(inputs, place, low, high, FORMULA.padding, BITS, TILE)
    return _with(_with(middle, left, numbers, True, FORMULA, TILE), right, numbers, False, FORMULA, TILE)


@triton.jit
def one_by_one(
    state: tl.tuple,
    inputs: tl.tuple,
    place: tiles.Place,
    low: tl.tensor,
    high: tl.tensor,
    numbers: tl.tuple,
    FORMULA: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tuple:
    """Returns `state` after pushing every step of [low, high) onto it, one at a time."""
    remaining = tl.max(high - low, 0)
    while remaining > 0:
        state = _with(
            state, steps_from(inputs, place, low, high - low, 1, FORMULA.padding, TILE), numbers, False, FORMULA, TILE
        )
        low += 1
        remaining -= 1
    return state

"""How the inputs at one position become an item, [valid, ...], for a state to take in."""

import triton
import triton.language as tl

from trollfn_kernels.arithmetic import is_finite


@triton.jit
def value(values: tl.tuple, inside: tl.tensor, position: tl.tensor, PROPAGATE: tl.constexpr) -> tl.tuple:
    return [inside if PROPAGATE else is_finite(values[0]), values[0]]


@triton.jit
def negated(values: tl.tuple, inside: tl.tensor, position: tl.tensor, PROPAGATE: tl.constexpr) -> tl.tuple:
    return value([-values[0]], inside, position, PROPAGATE)


@triton.jit
def tally(values: tl.tuple, inside: tl.tensor, position: tl.tensor, PROPAGATE: tl.constexpr) -> tl.tuple:
    """Every position is valid, and is worth 1 unless it holds NaN."""
    x = values[0]
    return [inside, tl.where(x == x, 1.0, x if PROPAGATE else tl.zeros_like(x))]


@triton.jit
def pair(values: tl.tuple, inside: tl.tensor, position: tl.tensor, PROPAGATE: tl.constexpr) -> tl.tuple:
    return [inside if PROPAGATE else is_finite(values[0]) & is_finite(values[1]), values[0], values[1]]


@triton.jit
def placed(values: tl.tuple, inside: tl.tensor, position: tl.tensor, PROPAGATE: tl.constexpr) -> tl.tuple:
    return value(values, inside, position, PROPAGATE) + [position]


# The items of a contest are [valid, key, order, value]: the greatest key wins, and then the least order.


@triton.jit
def greatest_oldest(values: tl.tuple, inside: tl.tensor, position: tl.tensor, PROPAGATE: tl.constexpr) -> tl.tuple:
    return value(values, inside, position, PROPAGATE) + [position, values[0]]


@triton.jit
def greatest_newest(values: tl.tuple, inside: tl.tensor, position: tl.tensor, PROPAGATE: tl.constexpr) -> tl.tuple:
    return greatest_oldest(values, inside, -position, PROPAGATE)


@triton.jit
def least_oldest(values: tl.tuple, inside: tl.tensor, position: tl.tensor, PROPAGATE: tl.constexpr) -> tl.tuple:
    return greatest_oldest([-values[0]], inside, position, PROPAGATE)


@triton.jit
def least_newest(values: tl.tuple, inside: tl.tensor, position: tl.tensor, PROPAGATE: tl.constexpr) -> tl.tuple:
    return greatest_oldest([-values[0]], inside, -position, PROPAGATE)


@triton.jit
def oldest(values: tl.tuple, inside: tl.tensor, position: tl.tensor, PROPAGATE: tl.constexpr) -> tl.tuple:
    valid, x = value(values, inside, position, PROPAGATE)
    return [valid, tl.where(x == x, 0.0, x) if PROPAGATE else tl.zeros_like(x), position, x]


@triton.jit
def newest(values: tl.tuple, inside: tl.tensor, position: tl.tensor, PROPAGATE: tl.constexpr) -> tl.tuple:
    return oldest(values, inside, -position, PROPAGATE)


@triton.jit
def oldest_not_nan(values: tl.tuple, inside: tl.tensor, position: tl.tensor, PROPAGATE: tl.constexpr) -> tl.tuple:
    x = values[0]
    return [x == x, tl.zeros_like(x), position, x]


@triton.jit
def newest_not_nan(values: tl.tuple, inside: tl.tensor, position: tl.tensor, PROPAGATE: tl.constexpr) -> tl.tuple:
    return oldest_not_nan(values, inside, -position, PROPAGATE)

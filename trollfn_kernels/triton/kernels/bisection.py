"""Computes quantiles and ranks for few outputs, without an index. A program holds whole windows in registers.

A rank is a count of comparisons. A quantile is found bit by bit from the top, with one count for each bit. Each window
has a group of threads, and its *slots* (the positions within it) are dealt to them in turn, as a list of columns.
"""

import triton
import triton.language as tl

from trollfn_kernels.layouts import cdiv
from trollfn_kernels.triton.codegen import registers
from trollfn_kernels.triton.kernels import selecting
from trollfn_kernels.triton.kernels.selecting import GEOMETRY, address, key_of, ordinal_of
from trollfn_kernels.triton.kernels.sorting import RUN
from trollfn_kernels.triton.runtime.launching import next_power_of_two

LONGEST = 16384  # the longest window that this kernel takes
FEW = 4  # An index does not pay while all windows together have at most this many slots for each position.


def threads_for(longest: int) -> int:
    """Returns the number of threads in the group that holds one window."""
    return next_power_of_two(cdiv(longest, RUN.value))


def suits(windows: int, longest: int, length: int) -> bool:
    """Returns whether bisection is the better algorithm for `windows` windows in each series."""
    return longest <= LONGEST and windows * threads_for(longest) <= FEW * cdiv(length, RUN.value)


@triton.jit
def _by_group(each: tl.tensor, GROUP: tl.constexpr) -> tl.tensor:
    return tl.reshape(each, each.shape[0] // GROUP, GROUP)


@triton.jit
def _by_thread(each: tl.tensor, GROUP: tl.constexpr) -> tl.tensor:
    return tl.reshape(tl.broadcast_to(each[:, None], each.shape[0], GROUP), each.shape[0] * GROUP)


@triton.jit
def how_many(flags: tl.tuple, GROUP: tl.constexpr) -> tl.tensor:
    total = tl.zeros(flags[0].shape, tl.float32)  # A GPU can add floats in parallel with its comparisons.
    for k in tl.static_range(len(flags)):
        total = tl.where(flags[k], total + 1, total)
    return _by_thread(tl.sum(_by_group(total, GROUP), 1), GROUP).to(tl.int32)


@triton.jit
def _kth(numbers: tl.tuple, k: tl.tensor, LOWEST: tl.constexpr, BITS: tl.constexpr, GROUP: tl.constexpr) -> tl.tensor:
    found = tl.full(k.shape, LOWEST, numbers[0].dtype)
    for turn in range(BITS):
        tried = found ^ (tl.full([], 1, found.dtype) << (BITS - 1 - turn))
        found = tl.where(how_many([each < tried for each in numbers], GROUP) <= k, tried, found)
    return found


@triton.jit
def _ordinals_at(ordinals: tl.tuple, places: tl.tuple, GROUP: tl.constexpr) -> tl.tuple:
    BITS: tl.constexpr = ordinals[0].dtype.primitive_bitwidth
    found = [_kth(ordinals, places[0], -(1 << (BITS - 1)), BITS, GROUP)]
    if len(places) == 2:
        above = tl.full(found[0].shape, (1 << (BITS - 1)) - 1, found[0].dtype)
        for k in tl.static_range(len(ordinals)):
            above = tl.where(ordinals[k] > found[0], tl.minimum(above, ordinals[k]), above)
        is_same = how_many([each <= found[0] for each in ordinals], GROUP) > places[1]
        found = found + [tl.where(is_same, found[0], _by_thread(tl.min(_by_group(above, GROUP), 1), GROUP))]
    return found


@triton.jit
def _slot_of(
    ordinals: tl.tuple, lane: tl.tensor, found: tl.tensor, k: tl.tensor, GROUP: tl.constexpr, NET: tl.constexpr
) -> tl.tensor:
    """Returns the slot of the k-th smallest value, whose ordinal is `found`. Equal values rank by position."""
    BITS: tl.constexpr = (NET.size * GROUP - 1).bit_length()
    ties = [tl.where(ordinals[each] == found, each * GROUP + lane, 1 << BITS) for each in NET.slots]
    return _kth(ties, k - how_many([each < found for each in ordinals], GROUP), 0, BITS, GROUP)


@triton.jit(do_not_specialize=[*GEOMETRY, "total"])
def bisection_kernel(
    outputs: tl.tuple,
    grads: tl.tuple,
    x: tl.tuple,
    limits: tl.tuple,
    length: tl.tensor,
    skip: tl.tensor,
    count: tl.tensor,
    before: tl.tensor,
    after: tl.tensor,
    longest: tl.tensor,
    least: tl.float64,
    fill: tl.float64,
    q: tl.float64,
    SELECT: tl.constexpr,
    total: tl.int64,
    THREADS: tl.constexpr,
    GROUP: tl.constexpr,
    NET: tl.constexpr,
) -> None:
    """`total` is the number of windows in all series."""
    INDEX: tl.constexpr = SELECT.index
    ENDS: tl.constexpr = SELECT.ends
    numbers = [tl.full([], number, tl.float64) for number in (least, fill, q)]
    thread = tl.arange(0, THREADS)
    number, lane = tl.program_id(0).to(tl.int64) * (THREADS // GROUP) + thread // GROUP, thread % GROUP
    row = tl.minimum(number, total - 1) // (count - skip)
    wanted = skip + (number - row * (count - skip)).to(INDEX)
    asked = selecting.launch_query(
        limits, row, wanted, lane == 0, [length, skip, count, before, after, longest], numbers, SELECT
    )
    first, left = address(x, row, asked.low + lane), asked.high - asked.low - lane
    keys = [
        registers.load(first + k * GROUP * tl.cast(x[2], tl.int64), left > k * GROUP, float("nan")) for k in NET.slots
    ]
    keys = [SELECT.key.of([each], [])[0] for each in keys]
    window = selecting.window_of(asked, how_many([key == key for key in keys], GROUP))
    if ENDS == 0:
        own = SELECT.key.of([tl.load(address(x, row, asked.ranked))], [])
        standing = [how_many([key < own[0] for key in keys], GROUP), how_many([key <= own[0] for key in keys], GROUP)]
        selecting.write(outputs[0], asked, SELECT.finish(window, standing, own, numbers)[0])
    else:
        ordinals, places = [ordinal_of(key) for key in keys], SELECT.places(window, numbers)[:ENDS]
        found = _ordinals_at(ordinals, places, GROUP)
        picked = [key_of(found[0]), key_of(found[ENDS - 1])]
        if len(grads) == 0:
            selecting.write(outputs[0], asked, SELECT.finish(window, picked, numbers)[0])
        else:
            positions = []
            for end in tl.static_range(ENDS):
                positions = positions + [asked.low + _slot_of(ordinals, lane, found[end], places[end], GROUP, NET)]
            selecting.write_shares(outputs, grads[0], asked, [window, picked], positions, numbers, SELECT)

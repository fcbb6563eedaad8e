"""Ranks every value of a float32 row within that row, or within its group there. A row is sorted in registers.

A value's group, its ordinal and its position are packed into one float64, which sorts by them in that order. After the
sort, each lane holds a run of consecutive slots, and a rank follows from how many neighbouring slots have equal labels.
"""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from trollfn._ir.selections import Ranks
from trollfn_kernels.triton.codegen import registers, tiles
from trollfn_kernels.triton.kernels import bisection, sorting
from trollfn_kernels.triton.kernels.selecting import key_of, ordinal_of, select_of
from trollfn_kernels.triton.runtime import plans, tuning
from trollfn_kernels.triton.runtime.launching import Group, Launch, Plan

LONGEST = 2**13  # A position has 13 bits.


def suits(form: Ranks, length: int) -> bool:
    return length <= LONGEST and form.real == torch.float32


@triton.jit
def _packed(group: tl.tensor, key: tl.tensor, position: tl.tensor) -> tl.tensor:
    """From the top: a bit that makes it a normal float, 16 bits of group, 32 of ordinal and 13 of position."""
    ordinal = ordinal_of(key + 0.0).to(tl.int64) + 2**31  # Adding 0 makes -0 tie with 0.
    return (((group | 0x10000).to(tl.int64) << 45) | (ordinal << 13) | position).to(tl.float64, bitcast=True)


@triton.jit
def _equal_before(labels: tl.tuple, STEP: tl.constexpr, TILE: tl.constexpr) -> tl.tuple:
    """Counts the earlier slots that have each slot's label. With a STEP of -1, the slots come in reverse order."""
    lane = tiles.lane_of_thread(TILE)
    turn = lane if STEP == 1 else TILE.lanes - 1 - lane
    previous = tiles.from_lane([labels[TILE.run - 1]], lane - STEP, TILE)[0]
    rises = [(labels[0] != previous) | (turn == 0)]
    for k in tl.static_range(1, len(TILE.steps)):
        rises = rises + [labels[k] != labels[k - 1]]
    latest = turn * 0  # This becomes the last slot, in this lane or an earlier one, at which the label changes.
    for k in tl.static_range(len(TILE.steps)):
        latest = tl.where(rises[k], turn * TILE.run + k, latest)
    if TILE.lanes > 1:
        distance = 1
        while distance < TILE.lanes:
            earlier = tiles.from_lane([latest], lane - STEP * distance, TILE)[0]
            latest = tl.where(turn >= distance, tl.maximum(latest, earlier), latest)
            distance *= 2
    count, counts = turn * TILE.run - 1 - tiles.from_lane([latest], lane - STEP, TILE)[0], []
    for k in tl.static_range(len(TILE.steps)):
        count = tl.where(rises[k], 0, count + 1)
        counts = counts + [count]
    return counts


@triton.jit
def _equal_after(labels: tl.tuple, TILE: tl.constexpr) -> tl.tuple:
    return tiles.backwards(_equal_before(tiles.backwards(labels, TILE), -1, TILE), TILE)


@triton.jit(do_not_specialize=["width", "band", "parts", "length"])
def row_ranks_kernel(
    outputs: tl.tuple,
    inputs: tl.tuple,
    encoded: tl.tuple,
    program: tl.tensor,
    outer_sizes: tl.tuple,
    width: tl.tensor,
    band: tl.tensor,
    parts: tl.tensor,
    length: tl.tensor,
    SELECT: tl.constexpr,
    NET: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Positions beyond the row are missing values of the greatest group, so they sort last."""
    place, _ = tiles.locate(program, outer_sizes, width, band, parts, TILE)
    numbers, lane, entries = tiles.decoded(encoded), registers.unvectorised(tiles.lane_of_thread(TILE)), []
    for k in tl.static_range(len(TILE.steps)):
        position, group = lane + k * TILE.lanes, lane * 0
        value = tiles.load_steps(inputs[0], place, position, [position < length], float("nan"), TILE)
        if len(inputs) > 1:
            ids = tiles.load_one(inputs[1], place, position, position < length, TILE)
            group = tl.where(position < length, ids.to(tl.int32) & 0xFFFF, 0xFFFF)
        entries = entries + [_packed(group, SELECT.key.of(value, [])[0], position)]
    entries = [each.to(tl.int64, bitcast=True) for each in sorting.sort(entries, TILE.lanes, NET)]
    keys = [key_of(((each >> 13) - 2**31).to(tl.int32)) for each in entries]
    ties, slots = [each >> 13 for each in entries], tiles.positions_of(0, TILE)
    tied_before, tied_after = _equal_before(ties, 1, TILE), _equal_after(ties, TILE)
    if len(inputs) > 1:
        groups = [(each >> 45).to(tl.int32) for each in entries]
        before, after = _equal_before(groups, 1, TILE), _equal_after(groups, TILE)
        valid_after = _equal_after([tl.where(keys[k] == keys[k], groups[k], 0) for k in TILE.steps], TILE)
        sizes = [before[k] + tl.minimum(after[k] + 1, length - slots[k]) for k in TILE.steps]
        counts = [before[k] + tl.where(keys[k] == keys[k], valid_after[k] + 1, -tied_before[k]) for k in TILE.steps]
    else:
        count = bisection.how_many([each == each for each in keys], TILE.lanes)
        before, sizes, counts = slots, [lane * 0 + length for _ in TILE.steps], [count for _ in TILE.steps]
    least = tiles.filled(numbers[0], TILE.index, TILE)
    for k in tl.static_range(len(TILE.steps)):
        standing = [before[k] - tied_before[k], before[k] + tied_after[k] + 1]
        rank = SELECT.finish([counts[k], sizes[k], least], standing, [keys[k]], numbers)[0]
        tiles.store_one(outputs[0], place, entries[k].to(tl.int32) & 0x1FFF, rank, slots[k] < length, TILE)


def write(output: Tensor, form: Ranks, x: Tensor, ids: Group, numbers: Sequence[float]) -> None:
    """`ids` is empty, or holds the group of each value as an int16."""
    length = x.shape[-1]

    def plan(*groups: Group) -> Plan:
        tile = tuning.sorting_tile(length, sorting.RUN.value)
        arguments = length, select_of(form), sorting.network_of(tile.run, torch.float64)
        yield Launch(row_ranks_kernel, tile, 1, groups, arguments, len(numbers), tuning.SORTING_REGISTERS)

    plans.run(plan, ([output], [x, *ids]), (row_ranks_kernel, form), numbers)

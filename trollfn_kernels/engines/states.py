"""The steps that the window and scan engines both take with a formula's state."""

from typing import NamedTuple

import triton
import triton.language as tl

from trollfn_kernels import tiles
from trollfn_kernels.arithmetic import choose, first_valid, zero_unless


class Here(NamedTuple):
    """What a finishing formula knows of the position that it answers for."""

    own: tl.tuple  # the inputs there
    sides: tl.tuple  # further operands, which no state takes in
    position: tl.tensor
    ddof: tl.tensor
    parameter: tl.tensor  # the statistic's own number, if it has one
    propagate: tl.tensor


@triton.jit
def empty(FORMULA: tl.constexpr, TILE: tl.constexpr) -> tl.tuple:
    index_zero = tiles.filled(0, TILE.index, TILE)
    state = FORMULA.state.empty(tiles.filled(0, TILE.acc, TILE), index_zero)
    return state + [index_zero] if FORMULA.segmented else state


@triton.jit
def fetch_all(
    operands: tl.tuple,
    place: tiles.Place,
    start: tl.tensor,
    length: tl.tensor,
    PADDING: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tuple:
    return [tiles.fetch(operand, place, start, length, PADDING, TILE) for operand in operands]


@triton.jit
def unpack_all(
    fetched: tl.tuple,
    operands: tl.tuple,
    start: tl.tensor,
    length: tl.tensor,
    wanted: tl.tuple,
    PADDING: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tuple:
    """For each step of a run: the operands' values, whether they exist, and the position.

    Steps that are not `wanted`, unless that is None, are treated as lying outside the series.
    """
    inside = tiles.inside_of(start, length, TILE)
    unpacked = []
    for index in tl.static_range(len(operands)):
        unpacked = unpacked + [tiles.unpack(fetched[index], operands[index], inside, PADDING, TILE)]
    if wanted is not None:
        inside = [inside[k] & wanted[k] for k in TILE.steps]
        unpacked = [tiles.pad(columns, wanted, PADDING, TILE) for columns in unpacked]
    positions = tiles.positions_of(start, TILE)
    return [[[columns[k] for columns in unpacked], inside[k], positions[k]] for k in TILE.steps]


@triton.jit
def read(run: tl.tuple, FORMULA: tl.constexpr, PROPAGATE: tl.constexpr, TILE: tl.constexpr) -> tl.tuple:
    if FORMULA.read is None:
        return [choose(step[1], step[0], empty(FORMULA, TILE)) for step in run]
    elif FORMULA.segmented:
        return [FORMULA.read(step[0][:-1], step[1], step[2], PROPAGATE) + [step[0][-1].to(TILE.index)] for step in run]
    else:
        return [FORMULA.read(step[0], step[1], step[2], PROPAGATE) for step in run]


@triton.jit
def _if_current(state: tl.tuple, number: tl.tensor, FORMULA: tl.constexpr, TILE: tl.constexpr) -> tl.tuple:
    """A segmented state without its number, and emptied unless that is at least `number`."""
    return choose(state[-1] >= number, state[:-1], empty(FORMULA, TILE))


@triton.jit
def _combine(a: tl.tuple, b: tl.tuple, HOW: tl.constexpr, FORMULA: tl.constexpr, TILE: tl.constexpr) -> tl.tuple:
    if FORMULA.segmented:
        return HOW(_if_current(a, b[-1], FORMULA, TILE), _if_current(b, a[-1], FORMULA, TILE)) + [
            tl.maximum(a[-1], b[-1])
        ]
    else:
        return HOW(a, b)


@triton.jit
def merge(a: tl.tuple, b: tl.tuple, FORMULA: tl.constexpr, TILE: tl.constexpr) -> tl.tuple:
    return _combine(a, b, FORMULA.state.merge, FORMULA, TILE)


@triton.jit
def join(a: tl.tuple, b: tl.tuple, FORMULA: tl.constexpr, TILE: tl.constexpr) -> tl.tuple:
    return _combine(a, b, FORMULA.state.merge if FORMULA.read is None else FORMULA.state.join, FORMULA, TILE)


@triton.jit
def _anchored(state: tl.tuple, anchors: tl.tuple) -> tl.tuple:
    """`state`, with these anchors if it is empty."""
    return state[:1] + choose(state[0] > 0, state[1 : 1 + len(anchors)], anchors) + state[1 + len(anchors) :]


@triton.jit
def _push(state: tl.tuple, item: tl.tuple, PUSH: tl.constexpr, FORMULA: tl.constexpr, TILE: tl.constexpr) -> tl.tuple:
    STATE: tl.constexpr = FORMULA.state
    if FORMULA.read is None:
        return merge(state, item, FORMULA, TILE)
    elif not FORMULA.segmented:
        return PUSH(state, item)
    elif item[0].dtype != tl.int1:  # An item with no flag is a state already.
        return _combine(state, item, PUSH, FORMULA, TILE)
    else:
        kept = _if_current(state, item[-1], FORMULA, TILE)
        if STATE.anchors > 0:  # Any item may be its segment's first.
            kept = _anchored(kept, zero_unless(item[0], item[1 : 1 + STATE.anchors]))
        return PUSH(kept, [item[0] & (item[-1] >= state[-1])] + item[1:-1]) + [tl.maximum(state[-1], item[-1])]


@triton.jit
def running(state: tl.tuple, items: tl.tuple, FORMULA: tl.constexpr, TILE: tl.constexpr) -> tl.tuple:
    """`state` after each of `items` in turn."""
    ANCHORS: tl.constexpr = 0 if FORMULA.read is None or FORMULA.segmented else FORMULA.state.anchors
    if ANCHORS > 0:
        state = _anchored(state, first_valid(items, ANCHORS))
    states = []
    for k in tl.static_range(len(items)):
        state = _push(state, items[k], FORMULA.state.push_at(k), FORMULA, TILE)
        states = states + [state]
    return states


@triton.jit
def _of_greatest(items: tl.tuple, number: tl.tensor, FORMULA: tl.constexpr, TILE: tl.constexpr) -> tl.tuple:
    """The greatest of `number` and the items' own, and the items without numbers, voided unless they have it."""
    for k in tl.static_range(len(items)):
        number = tl.maximum(number, items[k][-1])
    if items[0][0].dtype == tl.int1:
        return number, [[item[0] & (item[-1] >= number)] + item[1:-1] for item in items]
    else:
        return number, [_if_current(item, number, FORMULA, TILE) for item in items]


@triton.jit
def running_along(
    state: tl.tuple, items: tl.tuple, FALLING: tl.constexpr, FORMULA: tl.constexpr, TILE: tl.constexpr
) -> tl.tuple:
    """`running`. If the items' segment numbers are FALLING, no push has to empty the state."""
    if FALLING and FORMULA.segmented and FORMULA.read is not None:
        number, items = _of_greatest(items, state[-1], FORMULA, TILE)
        PLAIN: tl.constexpr = FORMULA.unsegmented
        plain = running(_if_current(state, number, FORMULA, TILE), items, PLAIN, TILE)
        return [each + [number] for each in plain]
    else:
        return running(state, items, FORMULA, TILE)


@triton.jit
def fold(items: tl.tuple, FORMULA: tl.constexpr, TILE: tl.constexpr) -> tl.tuple:
    if FORMULA.segmented and FORMULA.read is not None:
        number, items = _of_greatest(items, items[0][-1], FORMULA, TILE)
        PLAIN: tl.constexpr = FORMULA.unsegmented
        return fold(items, PLAIN, TILE) + [number]
    elif FORMULA.read is None or FORMULA.state.fold is None:
        return running(empty(FORMULA, TILE), items, FORMULA, TILE)[len(items) - 1]
    else:
        return FORMULA.state.fold(items)


@triton.jit
def backwards(columns: tl.tuple, TILE: tl.constexpr) -> tl.tuple:
    return [columns[TILE.run - 1 - k] for k in TILE.steps]


@triton.jit
def neighbour(
    state: tl.tuple, distance: tl.tensor, lanes: tl.tensor, FORMULA: tl.constexpr, TILE: tl.constexpr
) -> tl.tuple:
    """The state `distance` lanes on, or the empty one past the edge of this group of `lanes` lanes."""
    lane = tiles.lane_of_thread(TILE)
    inside = tiles.within((lane & (lanes - 1)) + distance, lanes)
    return choose(inside, tiles.from_lane(state, lane + distance, TILE), empty(FORMULA, TILE))


@triton.jit
def finish(
    state: tl.tuple, own: tl.tuple, beside: tl.tuple, options: tl.tuple, FORMULA: tl.constexpr, PROPAGATE: tl.constexpr
) -> tl.tuple:
    """A state's outputs. `own` and `beside` are the steps of the inputs and the sides at its position."""
    if FORMULA.finishes is None:
        return state
    else:
        min_periods, ddof, parameter, fill = options
        here = Here(own[0], beside[0], own[2], ddof, parameter, tl.full([], PROPAGATE, tl.int1))
        state = state[:-1] if FORMULA.segmented else state
        results = []
        for index in tl.static_range(len(FORMULA.finishes)):
            results = results + FORMULA.finishes[index](state, here)
        if FORMULA.counted:
            results = [tl.where(state[0] >= min_periods, result, fill.to(result.dtype)) for result in results]
        return results


@triton.jit
def finish_and_store(
    states: tl.tuple,
    own: tl.tuple,
    beside: tl.tuple,
    outputs: tl.tuple,
    place: tiles.Place,
    start: tl.tensor,
    length: tl.tensor,
    options: tl.tuple,
    FORMULA: tl.constexpr,
    PROPAGATE: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    results = [finish(states[k], own[k], beside[k], options, FORMULA, PROPAGATE) for k in TILE.steps]
    for index in tl.static_range(len(outputs)):
        tiles.store(outputs[index], place, start, length, [result[index] for result in results], TILE)


@triton.jit
def scalars(numbers: tl.tuple, TILE: tl.constexpr) -> tl.tuple:
    return [tl.full([], number, tl.float64).to(TILE.acc) for number in numbers]

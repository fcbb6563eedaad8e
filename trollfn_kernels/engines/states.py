"""The steps that the window and scan engines both take with a formula's state."""

from typing import NamedTuple

import triton
import triton.language as tl

from trollfn_kernels import tiles
from trollfn_kernels.arithmetic import choose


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
    return FORMULA.state.empty(tiles.filled(0, TILE.acc, TILE), tiles.filled(0, TILE.index, TILE))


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
    else:
        return [FORMULA.read(step[0], step[1], step[2], PROPAGATE) for step in run]


@triton.jit
def push(state: tl.tuple, item: tl.tuple, FORMULA: tl.constexpr) -> tl.tuple:
    return FORMULA.state.merge(state, item) if FORMULA.read is None else FORMULA.state.push(state, item)


@triton.jit
def join(a: tl.tuple, b: tl.tuple, FORMULA: tl.constexpr) -> tl.tuple:
    return FORMULA.state.merge(a, b) if FORMULA.read is None else FORMULA.state.join(a, b)


@triton.jit
def running(state: tl.tuple, items: tl.tuple, FORMULA: tl.constexpr) -> tl.tuple:
    """`state` after each of `items` in turn."""
    ANCHORS: tl.constexpr = 0 if FORMULA.read is None else FORMULA.state.anchors
    if ANCHORS > 0:
        anchors = [tl.zeros_like(anchor) for anchor in state[1 : 1 + ANCHORS]]
        for k in tl.static_range(len(items) - 1, -1, -1):
            anchors = choose(items[k][0], items[k][1 : 1 + ANCHORS], anchors)
        state = state[:1] + choose(state[0] > 0, state[1 : 1 + ANCHORS], anchors) + state[1 + ANCHORS :]
    states = []
    for k in tl.static_range(len(items)):
        state = push(state, items[k], FORMULA)
        states = states + [state]
    return states


@triton.jit
def fold(items: tl.tuple, FORMULA: tl.constexpr, TILE: tl.constexpr) -> tl.tuple:
    return running(empty(FORMULA, TILE), items, FORMULA)[len(items) - 1]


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
def _finish(state: tl.tuple, here: Here, min_periods: tl.tensor, fill: tl.tensor, FORMULA: tl.constexpr) -> tl.tuple:
    if FORMULA.finishes is None:
        return state
    else:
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
    """Turn a tile of states into outputs. `own` and `beside` are the inputs and the sides at their positions."""
    min_periods, ddof, parameter, fill = options
    propagate = tl.full([], PROPAGATE, tl.int1)
    results = [
        _finish(
            states[k], Here(own[k][0], beside[k][0], own[k][2], ddof, parameter, propagate), min_periods, fill, FORMULA
        )
        for k in TILE.steps
    ]
    for index in tl.static_range(len(outputs)):
        tiles.store(outputs[index], place, start, length, [result[index] for result in results], TILE)


@triton.jit
def scalars(numbers: tl.tuple, TILE: tl.constexpr) -> tl.tuple:
    return [tl.full([], number, tl.float64).to(TILE.acc) for number in numbers]

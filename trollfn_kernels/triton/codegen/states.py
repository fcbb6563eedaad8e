"""The steps that the window, scan and range engines all take with a formula's state.

A *step* is [the inputs' values, whether they exist, the position], and an *item* is [valid, values...]. If a formula
is segmented, its states and items end with a segment's number.
"""

import triton
import triton.language as tl

from trollfn_kernels.triton.codegen import tiles
from trollfn_kernels.triton.codegen.arithmetic import choose, zero_unless


@triton.jit
def empty(FORMULA: tl.constexpr, TILE: tl.constexpr) -> tl.tuple:
    index_zero = tiles.filled(0, TILE.index, TILE)
    state = FORMULA.empty([index_zero])
    return state + [index_zero] if FORMULA.segmented else state


@triton.jit
def read(run: tl.tuple, numbers: tl.tuple, FORMULA: tl.constexpr, TILE: tl.constexpr) -> tl.tuple:
    if FORMULA.segmented:
        return [FORMULA.read(step[0], step[1:], numbers) + [step[0][-1].to(TILE.index)] for step in run]
    else:
        return [FORMULA.read(step[0], step[1:], numbers) for step in run]


@triton.jit
def if_current(state: tl.tuple, number: tl.tensor, FORMULA: tl.constexpr) -> tl.tuple:
    """A segmented state without its number, and emptied unless that is at least `number`."""
    return choose(state[-1] >= number, state[:-1], FORMULA.empty(state))


@triton.jit
def merge(old: tl.tuple, new: tl.tuple, numbers: tl.tuple, FORMULA: tl.constexpr) -> tl.tuple:
    if FORMULA.segmented:
        both = FORMULA.merge(if_current(old, new[-1], FORMULA), if_current(new, old[-1], FORMULA), numbers)
        return both + [tl.maximum(old[-1], new[-1])]
    else:
        return FORMULA.merge(old, new, numbers)


@triton.jit
def merge_on(
    state: tl.tuple, more: tl.tuple, numbers: tl.tuple, FRONT: tl.constexpr, FORMULA: tl.constexpr
) -> tl.tuple:
    """With FRONT, `more` is the older."""
    if FRONT and not FORMULA.commutes:
        return merge(more, state, numbers, FORMULA)
    else:
        return merge(state, more, numbers, FORMULA)


@triton.jit
def _first_valid(items: tl.tuple) -> tl.tuple:
    """Or else zeros."""
    found = [tl.zeros_like(field) for field in items[0]]
    for k in tl.static_range(len(items) - 1, -1, -1):
        found = choose(items[k][0], items[k], found)
    return found


@triton.jit
def _push(state: tl.tuple, item: tl.tuple, numbers: tl.tuple, PUSH: tl.constexpr, FORMULA: tl.constexpr) -> tl.tuple:
    if FORMULA.segmented:
        kept = if_current(state, item[-1], FORMULA)
        if FORMULA.start is not None:  # Any item may be its segment's first.
            kept = FORMULA.start(kept, item[:1] + zero_unless(item[0], item[1:-1]), numbers)
        pushed = PUSH(kept, [item[0] & (item[-1] >= state[-1])] + item[1:-1], numbers)
        return pushed + [tl.maximum(state[-1], item[-1])]
    else:
        return PUSH(state, item, numbers)


@triton.jit
def running(
    state: tl.tuple, items: tl.tuple, numbers: tl.tuple, FRONT: tl.constexpr, FORMULA: tl.constexpr
) -> tl.tuple:
    """`state` after each of `items` in turn. With FRONT, each is older than all before it."""
    if FORMULA.start is not None and not FORMULA.segmented:
        state = FORMULA.start(state, _first_valid(items), numbers)
    states = []
    for k in tl.static_range(len(items)):
        state = _push(state, items[k], numbers, FORMULA.push_at(k, FRONT), FORMULA)
        states = states + [state]
    return states


@triton.jit
def _of_greatest(items: tl.tuple, number: tl.tensor) -> tl.tuple:
    """The greatest of `number` and the items' own, and the items without numbers, voided unless they have it."""
    for k in tl.static_range(len(items)):
        number = tl.maximum(number, items[k][-1])
    return number, [[item[0] & (item[-1] >= number)] + item[1:-1] for item in items]


@triton.jit
def running_along(
    state: tl.tuple,
    items: tl.tuple,
    numbers: tl.tuple,
    FRONT: tl.constexpr,
    FALLING: tl.constexpr,
    FORMULA: tl.constexpr,
) -> tl.tuple:
    """`running`. If the items' segment numbers are FALLING, no push has to empty the state."""
    if FALLING and FORMULA.segmented and FORMULA.role != "states":  # Those need not hold the output's own position.
        number, items = _of_greatest(items, state[-1])
        PLAIN: tl.constexpr = FORMULA.unsegmented
        return [each + [number] for each in running(if_current(state, number, FORMULA), items, numbers, FRONT, PLAIN)]
    else:
        return running(state, items, numbers, FRONT, FORMULA)


@triton.jit
def fold(items: tl.tuple, numbers: tl.tuple, FRONT: tl.constexpr, FORMULA: tl.constexpr) -> tl.tuple:
    """The state of a whole run. With FRONT, the newest item comes first."""
    if FORMULA.segmented:
        number, items = _of_greatest(items, items[0][-1])
        PLAIN: tl.constexpr = FORMULA.unsegmented
        return fold(items, numbers, FRONT, PLAIN) + [number]
    elif FORMULA.fold_of_two is None:
        return running(FORMULA.empty(items[0]), items, numbers, FRONT, FORMULA)[len(items) - 1]
    else:
        joined = []
        for k in tl.static_range(len(items)):
            joined = items[k] + joined if FRONT else joined + items[k]
        return FORMULA.fold(len(items))(joined, numbers)


@triton.jit
def neighbour(
    state: tl.tuple, distance: tl.tensor, lanes: tl.tensor, FORMULA: tl.constexpr, TILE: tl.constexpr
) -> tl.tuple:
    """The state `distance` lanes on, or the empty one past the edge of this group of `lanes` lanes."""
    lane = tiles.lane_of_thread(TILE)
    inside = tiles.within((lane & (lanes - 1)) + distance, lanes)
    return choose(inside, tiles.from_lane(state, lane + distance, TILE), empty(FORMULA, TILE))


@triton.jit
def load(
    planes: tl.tuple, place: tiles.Place, at: tl.tensor, count: tl.tensor, FORMULA: tl.constexpr, TILE: tl.constexpr
) -> tl.tuple:
    """The stored state number `at`, or the empty one if there is none."""
    if len(planes) == 0:
        return empty(FORMULA, TILE)
    else:
        exists = tiles.within(at, count)
        stored = [tiles.load_one(plane, place, at, exists, TILE) for plane in planes]
        return choose(exists, stored, empty(FORMULA, TILE))


@triton.jit
def finish(state: tl.tuple, own: tl.tuple, beside: tl.tuple, numbers: tl.tuple, FORMULA: tl.constexpr) -> tl.tuple:
    """A state's outputs. `own` and `beside` are the steps of the inputs and the sides at its position."""
    return state if FORMULA.finish is None else FORMULA.finish(state, own[0], beside[0], own[2:], numbers)


@triton.jit
def finish_both(
    old: tl.tuple, new: tl.tuple, own: tl.tuple, beside: tl.tuple, numbers: tl.tuple, FORMULA: tl.constexpr
) -> tl.tuple:
    """`finish` of their merge, where `new` holds no more than a run."""
    if FORMULA.finish is None:
        return merge(old, new, numbers, FORMULA)
    else:
        if FORMULA.segmented:
            old, new = if_current(old, new[-1], FORMULA), if_current(new, old[-1], FORMULA)
        return FORMULA.finish_both(old, new, own[0], beside[0], own[2:], numbers)

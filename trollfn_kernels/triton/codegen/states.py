"""Operations on a monoid's state that the window, scan and range kernels share.

A *step* is one time position: [the inputs' values, whether they exist, the position]. A formula's `read` turns it into
an *item*, [valid, values...], which can be pushed onto a state. If a formula is segmented, its states and items end
with a segment number. `numbers` are the call's runtime scalars, and `sides` are extra inputs that only `finish` reads.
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
    """Returns a segmented state without its segment number, or the empty state if that is below `number`."""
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
    """Merges `more` into `state` as the newer part, or with FRONT as the older part."""
    if FRONT and not FORMULA.commutes:
        return merge(more, state, numbers, FORMULA)
    else:
        return merge(state, more, numbers, FORMULA)


@triton.jit
def _first_valid(items: tl.tuple) -> tl.tuple:
    """Returns the first valid item, or zeros if there is none."""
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
    """Returns the state after each of `items` is pushed in turn. With FRONT, each is older than those before it."""
    if FORMULA.start is not None and not FORMULA.segmented:
        state = FORMULA.start(state, _first_valid(items), numbers)
    states = []
    for k in tl.static_range(len(items)):
        state = _push(state, items[k], numbers, FORMULA.push_at(k, FRONT), FORMULA)
        states = states + [state]
    return states


@triton.jit
def _of_greatest(items: tl.tuple, number: tl.tensor) -> tl.tuple:
    """Returns the greatest segment number among `number` and the items, and the items without their numbers.

    Items of any other segment are marked invalid.
    """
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
    """Does what `running` does. If the items' segment numbers are FALLING, no push has to empty the state."""
    # Stored states need not include the output's own position.
    if FALLING and FORMULA.segmented and FORMULA.role != "states":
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
    """Returns the state `distance` lanes further on, or the empty state beyond this group of `lanes` lanes."""
    lane = tiles.lane_of_thread(TILE)
    inside = tiles.within((lane & (lanes - 1)) + distance, lanes)
    return choose(inside, tiles.from_lane(state, lane + distance, TILE), empty(FORMULA, TILE))


@triton.jit
def load(
    planes: tl.tuple, place: tiles.Place, at: tl.tensor, count: tl.tensor, FORMULA: tl.constexpr, TILE: tl.constexpr
) -> tl.tuple:
    """Loads state `at`, or the empty state if there is none. `planes` has one tensor for each field of the state."""
    if len(planes) == 0:
        return empty(FORMULA, TILE)
    else:
        exists = tiles.within(at, count)
        stored = [tiles.load_one(plane, place, at, exists, TILE) for plane in planes]
        return choose(exists, stored, empty(FORMULA, TILE))


@triton.jit
def finish(state: tl.tuple, own: tl.tuple, beside: tl.tuple, numbers: tl.tuple, FORMULA: tl.constexpr) -> tl.tuple:
    """Returns a state's outputs. `own` and `beside` are the steps of the inputs and sides at the output position."""
    return state if FORMULA.finish is None else FORMULA.finish(state, own[0], beside[0], own[2:], numbers)


@triton.jit
def finish_both(
    old: tl.tuple, new: tl.tuple, own: tl.tuple, beside: tl.tuple, numbers: tl.tuple, FORMULA: tl.constexpr
) -> tl.tuple:
    """Returns `finish` of the merge of `old` and `new`, where `new` covers at most one run."""
    if FORMULA.finish is None:
        return merge(old, new, numbers, FORMULA)
    else:
        if FORMULA.segmented:
            old, new = if_current(old, new[-1], FORMULA), if_current(new, old[-1], FORMULA)
        return FORMULA.finish_both(old, new, own[0], beside[0], own[2:], numbers)

"""The derived gradient of the kernels in `queries`.

A thread recomputes its query's state, and atomically adds the gradients of its loose values and of its tree nodes. Then
each level of the tree passes its cotangents down. A loop cannot keep a tape, so the state of the nodes above each level
is recomputed for that level.
"""

import triton
import triton.language as tl

from trollfn_kernels.layouts import cdiv
from trollfn_kernels.triton.codegen import registers, states, tiles
from trollfn_kernels.triton.codegen.static import Adjoint, Jitted
from trollfn_kernels.triton.kernels import adjoints, ends, queries, range_adjoint
from trollfn_kernels.triton.runtime import tuning
from trollfn_kernels.triton.runtime.launching import Group, Launch, Plan, Zeroed, scratch_like

_BITS = 2  # Each loose value costs an atomic addition.


@triton.jit(do_not_specialize=["width", "band", "parts", "length", "steps", "size", "levels"])
def pull_query_kernel(
    grads: tl.tuple,
    totals: tl.tuple,
    by_nodes: tl.tuple,
    inputs: tl.tuple,
    sides: tl.tuple,
    asked: tl.tuple,
    nodes: tl.tuple,
    encoded: tl.tuple,
    program: tl.tensor,
    outer_sizes: tl.tuple,
    width: tl.tensor,
    band: tl.tensor,
    parts: tl.tensor,
    length: tl.tensor,
    steps: tl.tensor,
    size: tl.tensor,
    levels: tl.tensor,
    ADJOINT: tl.constexpr,
    PULL_OUTPUTS: tl.constexpr,
    BITS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    FORMULA: tl.constexpr = ADJOINT.formula
    place, part = tiles.locate(program, outer_sizes, width, band, parts, TILE)
    numbers, query = tiles.decoded(encoded), registers.unvectorised(part * TILE.span + tiles.lane_of_thread(TILE))
    exists = query < length
    low, high, own = queries.asked(asked, place, query, exists, steps, TILE)
    first, last = ends.whole_blocks_of(low, high, BITS)
    leaves, top = [first, last, size], queries.levels_for(first, last, levels)
    middle = queries.between(nodes, place, leaves, 0, top, numbers, FORMULA, TILE)
    whole, tape = range_adjoint.taking_loose_ends(middle, inputs, place, low, high, numbers, ADJOINT, BITS, TILE)

    here = ends.steps_from(inputs, place, own, exists.to(tl.int32), 1, FORMULA.padding, TILE)
    beside = ends.steps_from(sides, place, query, exists.to(tl.int32), 1, 0.0, TILE)[0]
    cotangents = [tiles.load_one(grad, place, query, exists, TILE) for grad in grads]
    pulled = PULL_OUTPUTS(whole, here[0][0], beside[0], [own], cotangents, numbers)
    range_adjoint.add_gradients(totals, place, here, [pulled[len(by_nodes) :]], exists, TILE)
    by_state = range_adjoint.pull_loose_ends(
        tape, pulled[: len(by_nodes)], totals, place, exists, numbers, ADJOINT, TILE
    )

    level = 0
    while level < top:
        places = queries.ends_at(level, first, last, size)
        older, newer = [states.load(nodes, place, at, size, FORMULA, TILE) for at in places]
        inner = queries.between(nodes, place, leaves, level + 1, top, numbers, FORMULA, TILE)
        both = states.merge(older, inner, numbers, FORMULA)
        by_both, by_newer = adjoints.pull_merge(both, newer, by_state, numbers, ADJOINT)
        by_older, by_state = adjoints.pull_merge(older, inner, by_both, numbers, ADJOINT)
        range_adjoint.add_gradients(
            by_nodes, place, [[at, at >= 0, at] for at in places], [by_older, by_newer], exists, TILE
        )
        level += 1


@triton.jit(do_not_specialize=["width", "band", "parts", "size", "level"])
def pull_level_kernel(
    by_nodes: tl.tuple,
    nodes: tl.tuple,
    encoded: tl.tuple,
    program: tl.tensor,
    outer_sizes: tl.tuple,
    width: tl.tensor,
    band: tl.tensor,
    parts: tl.tensor,
    size: tl.tensor,
    level: tl.tensor,
    ADJOINT: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    FORMULA: tl.constexpr = ADJOINT.formula
    place, part = tiles.locate(program, outer_sizes, width, band, parts, TILE)
    node = registers.unvectorised(part * TILE.span + tiles.lane_of_thread(TILE))
    exists, child = node < size >> level + 1, size - (size >> level - 1) + 2 * node
    by_node = [tiles.load_one(each, place, size - (size >> level) + node, exists, TILE) for each in by_nodes]
    older, newer = [states.load(nodes, place, at, size, FORMULA, TILE) for at in (child, child + 1)]
    pulled = adjoints.pull_merge(older, newer, by_node, tiles.decoded(encoded), ADJOINT)
    range_adjoint.add_gradients(by_nodes, place, [[at, exists, at] for at in (child, child + 1)], pulled, exists, TILE)


def pull_queries(adjoint: Adjoint, pull_outputs: Jitted, longest: int, inputs: Group, *others: Group) -> Plan:
    """`others` are the totals to add to, the cotangents, the sides and the queries."""
    formula, steps = adjoint.formula, inputs[0].shape[-1]
    for series, totals, grads, sides, asked in queries.with_trees(formula, [inputs, *others], _BITS, trees=2):
        tree = yield from queries.tree_over(formula, series, _BITS, longest)
        by_nodes = [scratch_like(tree.nodes[0], dtype) for dtype in adjoint.moving]
        yield from map(Zeroed, by_nodes)
        length = grads[0].shape[-1]
        tile = tuning.tile_for(scratch_like(totals[0], formula.real, length), formula.real, 1, 1, formula.index)
        groups = (grads, totals, by_nodes, series, sides, asked, tree.nodes)
        arguments = (length, steps, tree.size, tree.levels, adjoint, pull_outputs, _BITS)
        yield Launch(pull_query_kernel, tile, cdiv(length, tile.span), groups, arguments, formula.numbers)
        for level in reversed(range(1, tree.levels)):
            parts, of_level = cdiv(tree.size >> level + 1, tile.span), (tree.size, level, adjoint)
            yield Launch(pull_level_kernel, tile, parts, (by_nodes, tree.nodes), of_level, formula.numbers)
        by_leaves = [each[..., : tree.size // 2] for each in by_nodes]
        yield range_adjoint.handing_down(adjoint, totals, by_leaves, series, _BITS)

"""The search kernel: like `searchsorted`, it counts the steps that precede each query, by a traced comparison.

Neighbouring queries mostly have neighbouring answers. So a thread makes a guess from its previous answer, widens a
bracket around the guess until it contains the answer, and then bisects the bracket.
"""

import triton
import triton.language as tl
from torch import Tensor

from trollfn._ir.monoids import index_dtype
from trollfn._ir.program import Program
from trollfn_kernels.layouts import cdiv
from trollfn_kernels.triton.codegen import registers, tiles
from trollfn_kernels.triton.codegen.printing import printed
from trollfn_kernels.triton.runtime import plans, tuning
from trollfn_kernels.triton.runtime.launching import Group, Launch, Plan


@triton.jit
def _step_at(steps: tl.tuple, place: tiles.Place, position: tl.tensor, last: tl.tensor, TILE: tl.constexpr) -> tl.tuple:
    """Loads the step at `position`, clamped to the series."""
    return [tiles.load_one(each, place, tl.minimum(tl.maximum(position, 0), last), True, TILE) for each in steps]


@triton.jit(do_not_specialize=["width", "band", "parts", "count", "length"])
def search_kernel(
    outputs: tl.tuple,
    steps: tl.tuple,
    queries: tl.tuple,
    flags: tl.tuple,
    program: tl.tensor,
    outer_sizes: tl.tuple,
    width: tl.tensor,
    band: tl.tensor,
    parts: tl.tensor,
    count: tl.tensor,
    length: tl.tensor,
    PRECEDES: tl.constexpr,
    FAULTY: tl.constexpr,
    WALK: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    place, part = tiles.locate(program, outer_sizes, width, band, parts, TILE)
    start, last = part * WALK * TILE.span, length.to(TILE.index) - 1
    stop, guess = tl.minimum(start + WALK * TILE.span, count), start + tiles.lane_of_thread(TILE)
    while start < stop:
        position = registers.unvectorised(start + tiles.lane_of_thread(TILE))
        query, guess = _step_at(queries, place, position, count - 1, TILE), tl.minimum(guess, last)
        if FAULTY is not None:
            (is_faulty,) = FAULTY(_step_at(steps, place, position - 1, last, TILE), query[: len(steps)])
            tiles.store_one(flags[0], place, position, 1, is_faulty & (position < count), TILE)
        reach, misses = tl.full([], 8, TILE.index), 1
        while misses > 0:
            reach *= 4
            (starts_early,) = PRECEDES(_step_at(steps, place, guess - reach, last, TILE), query)
            (ends_early,) = PRECEDES(_step_at(steps, place, guess + reach, last, TILE), query)
            missed = (~starts_early & (guess - reach >= 0)) | (ends_early & (guess + reach <= last))
            misses = tl.max((missed & tiles.has_series(place, TILE)).to(tl.int32), 0)
        found = tl.maximum(guess - reach, -1)  # the last step that is known to precede
        while reach > 0:
            (precedes,) = PRECEDES(_step_at(steps, place, found + reach, last, TILE), query)
            found = tl.where(precedes, tl.minimum(found + reach, last), found)
            reach >>= 1
        tiles.store_one(outputs[0], place, position, found + 1, position < count, TILE)
        start, guess = start + TILE.span, found + 1 + TILE.span


def search(
    output: Tensor, program: Program, steps: Group, queries: Group, check: tuple[Program, Tensor] | None = None
) -> None:
    """Writes how many `steps` precede each query, according to `program`.

    `check` is a program and a flag. With it, each query must begin with the values of its own step, and the flag is set
    if the program holds for any step and its predecessor.
    """
    count, length = output.shape[-1], steps[0].shape[-1]

    def plan(*groups: Group) -> Plan:
        tile, walk = tuning.ranges_tile(groups[0][0], 2, index_dtype(2 * max(count, length))), tuning.SEARCH_WALK
        arguments = (count, length, printed(program), check and printed(check[0]), walk)
        yield Launch(search_kernel, tile, cdiv(count, walk * tile.span), groups, arguments)

    flags = [check[1].expand(output.shape)] if check else []
    plans.run(plan, ([output], steps, queries, flags), (program, check and check[0], length))

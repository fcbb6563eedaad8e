"""Compares each step's segment id and time with those of the step before, in one pass.

A *cut* is a step at which the segment id changes. All tensors have the same shape.
"""

import functools
from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from trollfn._ir.program import Program
from trollfn_kernels.layouts import cdiv
from trollfn_kernels.triton.codegen import registers, tiles
from trollfn_kernels.triton.codegen.arithmetic import is_finite
from trollfn_kernels.triton.codegen.printing import printed
from trollfn_kernels.triton.codegen.static import Jitted
from trollfn_kernels.triton.runtime import plans, tuning
from trollfn_kernels.triton.runtime.launching import Group, Launch, Plan


@triton.jit
def _pair(operand: tl.tuple, place: tiles.Place, at: tl.tensor, inside: tl.tensor, TILE: tl.constexpr) -> tl.tuple:
    """Loads the previous value and the current one. The first step counts as its own predecessor."""
    return [tiles.load_one(operand, place, each, inside, TILE) for each in [tl.maximum(at - 1, 0), at]]


@triton.jit(do_not_specialize=["width", "band", "parts"])
def neighbours_kernel(
    outputs: tl.tuple,
    times: tl.tuple,
    segments: tl.tuple,
    encoded: tl.tuple,
    program: tl.tensor,
    outer_sizes: tl.tuple,
    width: tl.tensor,
    band: tl.tensor,
    parts: tl.tensor,
    length: tl.tensor,
    OF_GAP: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Writes the cuts or, given times, OF_GAP of each time gap. A time out of order sets the second output."""
    place, part = tiles.locate(program, outer_sizes, width, band, parts, TILE)
    at = registers.unvectorised(tiles.positions_of(part * TILE.span, TILE)[0])
    inside, is_cut = at < length, tiles.filled(0, tl.int1, TILE)
    if len(segments) > 0:
        earlier_id, own_id = _pair(segments[0], place, at, inside, TILE)
        is_cut = earlier_id != own_id
    if len(times) == 0:
        tiles.store_one(outputs[0], place, at, is_cut.to(tl.uint8), inside, TILE)
    else:
        earlier, own = _pair(times[0], place, at, inside, TILE)
        is_wrong, gap = (own < earlier) & ~is_cut, own - earlier
        if own.dtype.is_floating():
            is_wrong |= ~is_finite(own)
        else:
            gap = gap.to(tl.uint64).to(tl.float64)  # A difference of integers can wrap round.
        result = OF_GAP([tl.where(is_cut, 0.0, gap)], tiles.decoded(encoded))[0]
        tiles.store_one(outputs[0], place, at, result, inside, TILE)
        if tl.max(is_wrong.to(tl.int32)) > 0:
            tiles.store_one(outputs[1], place, at, is_wrong.to(tl.uint8), is_wrong, TILE)


def _plan(of_gap: Jitted | None, numbers: int, outputs: Group, times: Group, segments: Group) -> Plan:
    length = outputs[0].shape[-1]
    tile = tuning.tile_for(outputs[0], torch.float64, tuning.run_for("neighbours", 2 * len(times) + len(segments)), 1)
    yield Launch(
        neighbours_kernel, tile, cdiv(length, tile.span), (outputs, times, segments), (length, of_gap), numbers
    )


def write_cuts(cuts: Tensor, segments: Tensor) -> None:
    """Writes a byte for each step, which says whether its segment id differs from the one before."""
    plans.run(functools.partial(_plan, None, 0), ([cuts], (), [segments]), write_cuts)


def write_of_gaps(output: Tensor, formula: Program, times: Tensor, segments: Group, numbers: Sequence[float]) -> Tensor:
    """Writes `formula` of the time since the previous step, 0 at a cut. Returns whether any time is out of order."""
    is_wrong = times.new_zeros((), dtype=torch.uint8)

    def plan(*groups: Group) -> Plan:
        return _plan(printed(formula), len(numbers), *groups)

    plans.run(plan, ([output, is_wrong.expand(output.shape)], [times], segments), formula, numbers)
    return is_wrong

"""The gradient of a selection: each cotangent is added at the position that was selected."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from trollfn_kernels.layouts import cdiv
from trollfn_kernels.triton.codegen import tiles
from trollfn_kernels.triton.runtime import plans, tuning
from trollfn_kernels.triton.runtime.launching import Group, Launch, Plan


@triton.jit(do_not_specialize=["width", "band", "parts"])
def scatter_kernel(
    totals: tl.tuple,
    inputs: tl.tuple,
    program: tl.tensor,
    outer_sizes: tl.tuple,
    width: tl.tensor,
    band: tl.tensor,
    parts: tl.tensor,
    length: tl.tensor,
    TILE: tl.constexpr,
) -> None:
    place, part = tiles.locate(program, outer_sizes, width, band, parts, TILE)
    start = part * TILE.span
    fetched = tiles.fetch_all(inputs, place, start, length, 0.0, TILE)
    run = tiles.unpack_all(fetched, inputs, start, length, None, 0.0, TILE)
    targets = [tl.where(step[1], step[0][0], -1) for step in run] + [-1]
    amounts = [step[0][1].to(TILE.acc) for step in run]
    # Neighbouring windows often select the same position, so a thread adds each streak up first.
    streak = tl.zeros_like(amounts[0])
    for k in tl.static_range(len(TILE.steps)):
        streak += amounts[k]
        ends = targets[k] != targets[k + 1]
        tiles.add_one(totals[0], place, targets[k], streak, ends & (targets[k] >= 0), TILE)
        streak = tl.where(ends, 0.0, streak)


def _plan(totals: Group, inputs: Group) -> Plan:
    tile = tuning.tile_for(inputs[0], totals[0].dtype, tuning.run_for("scan", 3))
    length = inputs[0].shape[-1]
    yield Launch(scatter_kernel, tile, cdiv(length, tile.span), (totals, inputs), (length,))


def scatter_add(total: Tensor, positions: Tensor, grad: Tensor) -> None:
    """total[positions] += grad along time, where a negative position adds nothing."""
    if torch.are_deterministic_algorithms_enabled():
        total.scatter_add_(-1, positions.clamp(min=0).long(), grad.to(total.dtype).where(positions >= 0, 0))
        return
    plans.run(_plan, ([total], [positions, grad]), (_plan, positions.shape))

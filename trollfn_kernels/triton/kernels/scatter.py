"""The gradient of a selection: each cotangent is added at the position that was selected."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from trollfn_kernels.layouts import cdiv
from trollfn_kernels.triton.codegen import tiles
from trollfn_kernels.triton.runtime import plans, tuning
from trollfn_kernels.triton.runtime.launching import Group, Launch, Plan


@triton.jit
def _add(total: tl.tuple, place: tiles.Place, targets: tl.tuple, amounts: tl.tuple, TILE: tl.constexpr) -> None:
    """Neighbouring windows often select the same position, so a thread adds each streak up first."""
    streak, targets = tl.zeros_like(amounts[0]), targets + [-1]
    for k in tl.static_range(len(amounts)):
        streak += amounts[k]
        ends = targets[k] != targets[k + 1]
        tiles.add_one(total, place, targets[k], streak, ends & (targets[k] >= 0), TILE)
        streak = tl.where(ends, 0.0, streak)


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
    grads, first = [step[0][0].to(TILE.acc) for step in run], [tl.where(step[1], step[0][1], -1) for step in run]
    if len(inputs) > 2:
        second, fractions = [tl.where(step[1], step[0][2], -1) for step in run], [step[0][3] for step in run]
        _add(totals[0], place, second, [grads[k] * fractions[k] for k in TILE.steps], TILE)
        grads = [grads[k] * (1 - fractions[k]) for k in TILE.steps]
    _add(totals[0], place, first, grads, TILE)


def _plan(totals: Group, inputs: Group) -> Plan:
    tile = tuning.tile_for(inputs[1], totals[0].dtype, 16, tuning.SCATTER_RUNS[len(inputs) > 2])
    length = inputs[0].shape[-1]
    yield Launch(scatter_kernel, tile, cdiv(length, tile.span), (totals, inputs), (length,))


def scatter_add(total: Tensor, grad: Tensor, *selected: Tensor) -> None:
    """total[positions] += grad along time, where a negative position adds nothing.

    `selected` is the positions, or two sets of them and the fraction of `grad` that goes to the second.
    """
    if not torch.are_deterministic_algorithms_enabled():
        plans.run(_plan, ([total], [grad, *selected]), (_plan, grad.shape))
        return
    shares = [grad * (1 - selected[2]), grad * selected[2]] if selected[1:] else [grad]
    for positions, share in zip(selected, shares, strict=False):
        total.scatter_add_(-1, positions.clamp(min=0).long(), share.to(total.dtype).where(positions >= 0, 0))

"""Continues expanding and exponential statistics across ranks that each hold one shard of the time dimension.

Position 0 of a shard holds a missing value, which stands for all earlier shards. Each rank reduces its own shard to one
state, the ranks all-gather those states, and each rank then starts from the states before its own. All ranks run the
same operations, even on data that they do not need, so that their backward passes communicate in the same order.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from trollfn._eager import scans
from trollfn._eager.basics import padded, widest
from trollfn._eager.recurrence import Recurrences
from trollfn._eager.segments import cuts_of
from trollfn._ir.options import Decay, Windows
from trollfn._ir.program import Step
from trollfn._ops.affine import affine
from trollfn._ops.carrying import RunningReduction, formulas_of, so_far
from trollfn._stats.ewm import lowering


class Ranks(NamedTuple):
    """The ranks that share a series. `gathered(tensor)` is a differentiable all-gather along a new first dimension."""

    own: int
    lengths: Sequence[int]
    gathered: Callable[[Tensor], Tensor]

    @property
    def position(self) -> int:
        """Where this rank's shard starts."""
        return sum(self.lengths[: self.own])

    def side_by_side(self, last: Tensor) -> Tensor:
        """Gathers one step from each rank into a series that has a step per rank."""
        return self.gathered(last[..., 0]).movedim(0, -1)

    def steps_before(self, shard: Tensor, steps: int, fill: float) -> Tensor:
        width = max(1, min(steps, max(self.lengths)))
        tails = self.gathered(padded(shard[..., -width:], max(0, width - shard.shape[-1]), 0))
        counts = [min(length, width) if rank < self.own else 0 for rank, length in enumerate(self.lengths)]
        earlier = [tail[..., width - count :] for tail, count in zip(tails, counts, strict=True)]
        return torch.cat([shard.new_full((*shard.shape[:-1], steps), fill), *earlier], -1)[..., -steps:]

    def start(self, factor: Tensor, offset: Tensor, is_cut: Tensor) -> Tensor:
        """Returns y before this shard. Each shard maps y to `factor` y + `offset`, or to `offset` if it `is_cut`."""
        maps = torch.stack(torch.broadcast_tensors(factor, offset, is_cut.to(offset.dtype)))
        factors, offsets, cuts = self.side_by_side(maps)
        return padded(scans.restarting_affine(factors, offsets, cuts != 0), 1, 0)[..., self.own, None]


def _of_every_rank(ranks: Ranks, state: Sequence[Tensor]) -> list[Tensor]:
    """Gathers every rank's state.

    All float fields go in one exchange, because which of them a result depends on can vary with a shard's length.
    """
    fields = list(state)
    for floats, wide in ((True, widest(state[0].device)), (False, torch.int64)):
        if places := [at for at, each in enumerate(state) if each.is_floating_point() == floats]:
            together = ranks.side_by_side(torch.stack([state[at].to(wide) for at in places]))
            for at, each in zip(places, together, strict=True):
                fields[at] = each.to(state[at].dtype)
    return fields


def expanding(ranks: Ranks, running: RunningReduction, inputs: Sequence[Tensor], windows: Windows) -> list[Tensor]:
    x, formulas = inputs[0], formulas_of(running, inputs, windows)
    offsets = torch.arange(x.shape[-1], device=x.device)
    position = offsets + ranks.position
    states = formulas.states(formulas.item(inputs, offsets > 0, position), x)
    totals = _of_every_rank(ranks, [each[..., -1:] for each in so_far(formulas, states, windows, running.numbers)])
    of_ranks = windows
    if windows.segments is not None:  # A shard's total covers only its last segment.
        of_ranks = windows._replace(segments=ranks.side_by_side(cuts_of(windows.segments).any(-1, True)).cumsum(-1))
    totals = list(so_far(formulas, totals, of_ranks, running.numbers))
    states = [
        torch.cat([torch.cat([own[..., :1], total], -1)[..., ranks.own, None], own[..., 1:]], -1)
        for own, total in zip(states, totals, strict=True)
    ]
    states = so_far(formulas, states, windows, running.numbers)
    return [each.expand_as(x) for each in formulas("finish", states, inputs, (), [position])]


def scan(
    ranks: Ranks, starts: Sequence[Tensor], run: Callable[[Sequence[Tensor]], Sequence[Tensor]]
) -> Sequence[Tensor]:
    """Runs a sequential scan, whose shards cannot be summarised. Each round gives one more rank its true start.

    A rank has nothing better to do while it waits, so it runs every round, which keeps the ranks in lockstep.
    """
    results = run(starts)
    for _ in ranks.lengths[1:] if starts else ():
        ends = [end.expand_as(start) for start, end in zip(starts, results[-len(starts) :], strict=True)]
        pairs = zip(starts, _of_every_rank(ranks, ends), strict=True)
        results = run([torch.cat(pair, -1)[..., ranks.own, None] for pair in pairs])
    return results


class _Recurrences(Recurrences):
    def __init__(self, ranks: Ranks, x: Tensor, decay: Decay) -> None:
        cuts = None if decay.segments is None else cuts_of(decay.segments)
        super().__init__(x.device, lowering.numbers_of(decay), True, affine, cuts)
        self._ranks, self._shape = ranks, x.shape
        self._is_cut = x.new_zeros(1, dtype=torch.bool) if cuts is None else cuts.any(-1, keepdim=True)

    def recurrence(self, step: Step, *operands: Tensor) -> Tensor:
        if step.operation != "before":
            *factors, b = operands
            self._carried[step.detail] = b.new_zeros((*self._shape[:-1], 1))
            offset = super().recurrence(step, *operands)[..., -1:]
            factor = factors[0].expand(self._shape)[..., 1:].prod(-1, keepdim=True) if factors else b.new_ones(())
            self._carried[step.detail] = self._ranks.start(factor, offset, self._is_cut)
        return super().recurrence(step, *operands)


def exponential(ranks: Ranks, name: str, inputs: Sequence[Tensor], decay: Decay) -> Sequence[Tensor]:
    """Runs an exponential statistic on this rank's shard. The inputs are alpha and the series.

    Each link needs its own exchange, since it may depend on the previous link.
    """
    chain = lowering.of_values(lowering.in_the_widest_float(inputs[1:], inputs[0], name, decay))
    return [each.expand_as(inputs[1]) for each in _Recurrences(ranks, inputs[1], decay).outputs(chain, inputs)]

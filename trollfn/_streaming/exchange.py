"""Provides a `History` whose earlier steps come from other ranks, which are processing them at the same time.

Every rank makes the same exchanges in the same order.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from trollfn._eager.segments import numbers_of
from trollfn._frontend import decays
from trollfn._frontend.call import CROSS, Function, bind
from trollfn._frontend.entry import evaluated
from trollfn._frontend.series import Series
from trollfn._ir.options import Decay, Windows
from trollfn._stats.arithmetic import all_finite
from trollfn._streaming import across_ranks, calls
from trollfn._streaming.across_ranks import Ranks
from trollfn._streaming.history import Expanding, History, Tensors, after_a_gap, alpha_after_a_gap


class Exchange(History):
    def __init__(self, ranks: Ranks, capacity: int | None) -> None:
        super().__init__(None)
        self.ranks, self.capacity = ranks, capacity

    def run(self, function: Function, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        if function.family == CROSS:
            return evaluated(function, arguments, keywords)
        calls.require_streaming(function)
        call = bind(function, arguments, keywords)
        if call.options.get("groups") is not None:
            raise calls.CannotStream(function.name, "over_time takes no groups. Shard the table by group instead")
        calls.require_possible(call, self.capacity, None)
        return calls.advance(call, self.capacity, self)

    def reach(self, series: Series, argument: str, steps: int) -> int:
        return min(steps, sum(self.ranks.lengths) + 2)

    def extended(self, name: str, piece: Tensor, steps: int, fill: float) -> Tensor:
        return torch.cat([self.ranks.steps_before(piece, steps, fill), piece], -1)

    def slid(self, name: str, step: Tensor, steps: int, fill: float) -> Tensor:
        return self.extended(name, step, steps, fill)[..., 1:]

    def numbered(self, series: Series, steps: int) -> Tensor:
        exists = torch.arange(-steps, series.x.shape[-1], device=series.x.device) >= -self.ranks.position
        if series.segments is None:
            return exists.long()
        return exists * (1 + numbers_of(self.extended("segment", series.segments.long(), steps, 0)))

    def since_last_value(self, halved: Tensor, series: Series) -> Tensor:
        padded, halved = [after_a_gap(each) for each in series.tensors], halved.expand(series.x.shape)
        seen = all_finite(padded)
        left = decays.since_last_value(after_a_gap(halved, 0), padded)[..., -1:].masked_fill(seen[..., -1:], 0)
        gap = self.ranks.start(left.new_ones(()), left, seen.any(-1, keepdim=True))
        return decays.since_last_value(torch.cat([gap, halved], -1), padded)[..., 1:]

    def expanding(self, statistic: Expanding, inputs: Tensors, windows: Windows) -> Tensors:
        outputs = across_ranks.expanding(
            self.ranks, statistic.running(), [after_a_gap(each) for each in inputs], windows
        )
        return [each[..., 1:].to(statistic.dtype) for each in outputs]

    def scan(self, series: Series, starts: Tensors, run: Callable[[Tensors], Tensors]) -> Tensors:
        return across_ranks.scan(self.ranks, [each.expand(*series.x.shape[:-1], 1) for each in starts], run)

    def exponential(self, name: str, series: Series, alpha: Tensor | None, decay: Decay) -> Tensors:
        inputs = [alpha_after_a_gap(series, alpha, decay), *[after_a_gap(each) for each in series.inputs]]
        return [
            each[..., 1:].to(series.x.dtype)
            for each in across_ranks.exponential(self.ranks, series.exact(name), inputs, decay)
        ]

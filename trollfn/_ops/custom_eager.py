"""What stands in for the ops where a user's statistic has no program: plain tensor operations, which autograd sees."""

from collections.abc import Sequence

import torch
from torch import Tensor

from trollfn._backends.eager import reduce_differentiably
from trollfn._eager.basics import taken
from trollfn._ir.custom.tracing import Functions
from trollfn._ir.options import Windows
from trollfn._ops.carrying import RunningReduction
from trollfn._stats.custom_eager import EagerStatistic
from trollfn._stats.lowering import ReduceConfig, monoid_of, numbers_of, of_values
from trollfn._stats.stream_format import UNTRACED, Saving


class Reducer:
    """For one call, whose series have time last, where the user has it at `axis`."""

    def __init__(self, functions: Functions, series: Sequence[Tensor], axis: int, propagate: bool) -> None:
        untraced, real = EagerStatistic(functions, series, axis, propagate), series[0].dtype
        definition, setting = untraced.definition, ReduceConfig((real,) * len(series), real, torch.int64, propagate)
        reduction = of_values([definition], setting, untraced.sample(monoid_of(definition, setting)))
        self.running = RunningReduction(reduction, Saving(UNTRACED, definition, reduction, propagate))
        self.outputs = untraced.outputs

    def whole(self, series: Sequence[Tensor], windows: Windows) -> Sequence[Tensor]:
        if series[0].numel() == 0:
            like = series[0] if windows.own is None else taken(series[0], windows.own)
            return [like.clone() for is_tensor in self.outputs.is_tensor if is_tensor]
        return reduce_differentiably([self.running.reduction], series, windows, numbers_of(windows))

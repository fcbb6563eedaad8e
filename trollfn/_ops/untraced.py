"""What stands in for the ops where a user's statistic has no program: plain tensor operations, which autograd sees."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from trollfn._ops import reducing
from trollfn._ops.continued import Summing
from trollfn._options import Windows
from trollfn._statistics.reducing import Setting, numbers_of, of_values, summary_of
from trollfn._statistics.saved import UNTRACED, Saving
from trollfn._statistics.untraced import Untraced
from trollfn._tensor.basics import taken
from trollfn._trace.own import Functions


class Reducer:
    """For one call, whose series have time last, where the user has it at `axis`."""

    def __init__(self, functions: Functions, series: Sequence[Tensor], axis: int, propagate: bool) -> None:
        untraced, real = Untraced(functions, series, axis, propagate), series[0].dtype
        definition, setting = untraced.definition, Setting((real,) * len(series), real, torch.int64, propagate)
        reduction = of_values([definition], setting, untraced.sample(summary_of(definition, setting)))
        self.summing = Summing(reduction, Saving(UNTRACED, definition, reduction, propagate))
        self.outputs = untraced.outputs

    def whole(self, series: Sequence[Tensor], windows: Windows, dtype: torch.dtype) -> Any:
        if series[0].numel() == 0:
            like = series[0] if windows.own is None else taken(series[0], windows.own)
            return self.outputs.filled([like.to(dtype, copy=True) for _ in self.outputs.is_tensor])
        outputs = reducing.composite([self.summing.reduction], series, windows, numbers_of(windows))
        return self.outputs.filled([each.to(dtype) for each in outputs])

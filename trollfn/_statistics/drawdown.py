"""The largest fall from a value to a later one. Its merge does not commute, and its gradient is derived."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from trollfn._statistics.arithmetic import nan_unless
from trollfn._statistics.definitions import Definition
from trollfn._trace.reductions import Summary


class Drawdown(NamedTuple):
    high: Tensor
    low: Tensor
    fall: Tensor


def _summary(fall: Callable[[Tensor, Tensor], Tensor]) -> Summary:
    def merge(old: Drawdown, new: Drawdown) -> Drawdown:
        across = torch.where(old.high > new.low, fall(old.high, new.low), 0)
        # Unlike `maximum`, `clamp` credits the first of a tie: so the earliest trough, and its oldest peak.
        largest = old.fall.clamp(min=across).clamp(min=new.fall)
        return Drawdown(old.high.clamp(min=new.high), old.low.clamp(max=new.low), largest)

    return Summary(lambda x: Drawdown(x, x, torch.zeros_like(x)), merge, empty=(-math.inf, math.inf, 0))


MAX_DRAWDOWN = Definition(
    _summary(lambda high, low: high - low),
    lambda state, here: state.fall.where(state.fall < math.inf, math.inf),  # An infinite fall passes nothing back.
)
RELATIVE_MAX_DRAWDOWN = Definition(
    _summary(lambda high, low: torch.where(high < math.inf, (high - low) / high, 1)),
    lambda state, here: nan_unless(state.low > 0, state.fall),
)

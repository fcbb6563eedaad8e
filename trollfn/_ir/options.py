"""The records that carry a call's checked options from the public function to the engines.

An op's schema spells out the fields that it needs under the same names, and the rest keep their defaults.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from trollfn._ir.records import compilable


@compilable
class Windows(NamedTuple):
    """What each output of a rolling or expanding call covers, and what it needs to have an answer.

    Output t covers [t - before, t + after], within its own run of equal `segments`. If `low` and `high` are given it
    covers [low[t], high[t]) instead. All three are as long as the series, and their batch dimensions broadcast.

    With `own` the outputs are *queries*, as many as `own`, `low`, `high` and any `least` have steps. Query q covers
    [low[q], high[q]), which may be any stretch of the series, in any order, of at most before + after + 1 positions.
    Its own position is own[q], and least[q] takes the place of `min_periods`. If there is a `stride`, they are
    just every so many outputs of the same call without queries, from the first on.

    An absent output that is an integer gets `fill_value + eps`, since one float cannot hold every int64.
    Nobody reads the outputs before position `skip`. That is a hint for the engines, and no op's schema has it.
    """

    before: int
    after: int
    min_periods: int = 0
    propagate: bool = False
    fill_value: float = math.nan
    segments: Tensor | None = None
    low: Tensor | None = None
    high: Tensor | None = None
    acc_dtype: torch.dtype = torch.float32
    ddof: int = 0
    eps: float = 0.0
    skip: int = 0
    own: Tensor | None = None
    least: Tensor | None = None
    stride: int = 0


@compilable
class Decay(NamedTuple):
    """How an exponentially weighted call weighs the past. `rate` is alpha, unless the call has a tensor of those."""

    min_periods: int
    adjust: bool
    ignore_na: bool
    fill_value: float
    segments: Tensor | None = None
    bias: bool = False
    eps: float = 0.0
    acc_dtype: torch.dtype = torch.float64
    rate: float = 0.0

"""The records that carry a call's checked options into an op. `_ops.schemas` spells each out as an op's arguments."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from trollfn._ir.records import compilable


@compilable
class Windows(NamedTuple):
    """Which positions each output of a rolling or expanding call covers, and when it has an answer.

    Output t covers [t - before, t + after], within its own run of equal `segments`. If `low` and `high` are given, it
    covers [low[t], high[t]) instead. All three are as long as the series, and their batch dimensions broadcast.

    With `own`, the outputs are queries, one for each entry of `own`, `low`, `high` and any `least`. Query q covers
    [low[q], high[q]), which may lie anywhere and holds at most before + after + 1 positions. Its current position is
    own[q], and least[q] takes the place of `min_periods`. A `stride` says that the queries are simply every so many
    outputs of the same call without queries, from the first on.

    fill_value, eps: an absent output that is an integer gets their sum, since one float cannot hold every int64.
    skip: nobody reads the outputs before this position. It is only a hint, so the dispatcher drops it.
    has_weights: the first input is the sample weights.
    parameters, sizes: any further floats and integers that the statistic takes, such as the quantiles.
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
    has_weights: bool = False
    parameters: Sequence[float] = ()
    sizes: Sequence[int] = ()


@compilable
class Decay(NamedTuple):
    """How an exponentially weighted call weighs the past.

    has_alpha: the last input is alpha, which broadcasts against the series. Otherwise alpha is the number `rate`.
    sizes: any further integers that the statistic takes.
    """

    min_periods: int
    adjust: bool
    ignore_na: bool
    fill_value: float
    segments: Tensor | None = None
    bias: bool = False
    eps: float = 0.0
    acc_dtype: torch.dtype = torch.float64
    rate: float = 0.0
    has_alpha: bool = False
    sizes: Sequence[int] = ()


@compilable
class Lag(NamedTuple):
    """How far a series is shifted, and the `dtype` of the result. `fill_value` and `eps` are as in `Windows`."""

    periods: int
    dtype: torch.dtype
    fill_value: float = math.nan
    eps: float = 0.0
    segments: Tensor | None = None


@compilable
class Scanning(NamedTuple):
    """The direction of a `scan`, the `dtype` of its float outputs, and the run-time scalars of its step."""

    reverse: bool
    dtype: torch.dtype
    parameters: Sequence[float] = ()


def as_two_floats(integer: int) -> dict[str, Any]:
    """The fields of a record that stand for an integer fill value."""
    return {"fill_value": float(integer - integer % 2**11), "eps": float(integer % 2**11)}

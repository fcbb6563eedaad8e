"""The keyword arguments that each family of functions shares. `_frontend/docstrings.py` says what they mean.

The second item of each `Annotated` is that argument's default.
"""

from collections.abc import Sequence
from math import nan
from typing import Annotated, Literal, TypedDict

import torch
from torch import Tensor

Window = int | float | Sequence[int | float] | Tensor
Rate = float | Tensor | None
Interpolation = Literal["linear", "lower", "higher", "midpoint", "nearest"]
RankMethod = Literal["average", "min", "max"]
Ties = Literal["oldest", "newest"]


class _AlongTime(TypedDict, total=False):
    dim: Annotated[int, -1]
    segments: Annotated[Tensor | None, None]
    groups: Annotated[Tensor | None, None]


class _Accumulated(TypedDict, total=False):
    acc_dtype: Annotated[torch.dtype | None, None]


class _Weighted(_Accumulated, total=False):
    sample_weights: Annotated[Tensor | None, None]


class _Windowed(_AlongTime, total=False):
    nan_policy: Annotated[Literal["omit", "propagate"], "omit"]
    fill_value: Annotated[float, nan]


class _Placed(_Windowed, total=False):
    min_periods: Annotated[int | Sequence[int] | None, None]
    center: Annotated[bool, False]
    closed: Annotated[Literal["right", "left", "both", "neither"], "right"]
    step: Annotated[int, 1]


class Sliding(_Placed, _Accumulated, total=False):
    """For a rolling function whose weights belong to positions, so that it takes no times."""


class Rolling(_Placed, total=False):
    times: Annotated[Tensor | None, None]
    at: Annotated[Tensor | None, None]
    at_groups: Annotated[Tensor | None, None]


class RollingSums(Rolling, _Accumulated, total=False):
    pass


class RollingMoments(Rolling, _Weighted, total=False):
    pass


class Expanding(_Windowed, total=False):
    min_periods: Annotated[int, 1]


class ExpandingSums(Expanding, _Accumulated, total=False):
    pass


class ExpandingMoments(Expanding, _Weighted, total=False):
    pass


class Cross(TypedDict, total=False):
    across: Annotated[int, -2]
    groups: Annotated[Tensor | None, None]
    min_periods: Annotated[int, 1]
    nan_policy: Annotated[Literal["omit", "propagate"], "omit"]
    fill_value: Annotated[float, nan]


class CrossSums(Cross, _Accumulated, total=False):
    pass


class CrossMoments(Cross, _Weighted, total=False):
    pass


class Exponential(_AlongTime, _Accumulated, total=False):
    com: Annotated[Rate, None]
    span: Annotated[Rate, None]
    halflife: Annotated[Rate, None]
    min_periods: Annotated[int, 0]
    adjust: Annotated[bool, True]
    ignore_na: Annotated[bool, False]
    fill_value: Annotated[float, nan]
    times: Annotated[Tensor | None, None]


class Lagged(_AlongTime, total=False):
    dtype: Annotated[torch.dtype | None, None]

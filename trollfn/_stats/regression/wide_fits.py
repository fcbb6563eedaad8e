"""Fits a regression that has too many regressors for one kernel.

The pairs of series are laid out along a new batch dimension. The statistic `PAIRWISE` computes their co-moments, with
`ABSENT` as the fill value. Plain tensor operations then solve the fit.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from trollfn._eager.basics import widest
from trollfn._ir.intrinsics import is_finite
from trollfn._stats.moments.large_integers import EXACT, without_remainders
from trollfn._stats.regression.least_squares import MODELS, PAIRWISE, Equations, fit

MOST_FUSED, MOST_REGRESSORS = 5, 128
ABSENT = -1.0


def is_wide(name: str, series: int) -> bool:
    """Returns whether `name` is a fit too wide for one kernel. `series` counts y, the regressors and any remainders."""
    name, series = without_remainders(name, series)
    return name in MODELS and series > 1 + MOST_FUSED


def for_pairs(options: Any, device: torch.device) -> Any:
    """Adapts a fit's `Windows` or `Decay` to its pairs.

    The pairs use the widest float, since co-moments can leave float32's range where the fit does not.
    """
    labels = {name: each.unsqueeze(-2) for name, each in options._asdict().items() if isinstance(each, Tensor)}
    return options._replace(fill_value=ABSENT, acc_dtype=widest(device), **labels)


def pairwise_name(name: str) -> str:
    return EXACT + PAIRWISE if name.startswith(EXACT) else PAIRWISE


def paired(name: str, inputs: Sequence[Tensor], shared: int, propagate: bool) -> list[Tensor]:
    """Returns the inputs of `pairwise_name(name)`. The pairs lie along a new dimension, just before time.

    All pairs share the first `shared` inputs, or the last `-shared` if it is negative. Those inputs keep their places.
    """
    start, stop = max(shared, 0), len(inputs) + min(shared, 0)
    series = inputs[start:stop]
    both, count = torch.stack(list(series), -2).to(widest(series[0].device)), without_remainders(name, len(series))[1]
    both = both if propagate else both.where(is_finite(both).all(-2, keepdim=True), math.nan)
    places = torch.tril_indices(count, count, device=both.device)
    sides = [both.index_select(-2, each + first) for first in range(0, len(series), count) for each in places]
    first, last = (
        [each.unsqueeze(-2).expand_as(sides[0]) for each in part] for part in (inputs[:start], inputs[stop:])
    )
    return [*first, *sides, *last]


def _equations(pairwise: Sequence[Tensor]) -> Equations:
    device, size = pairwise[0].device, math.isqrt(2 * pairwise[0].shape[-2])
    rows, weight, means, own, moments = (each.movedim(-2, 0) for each in pairwise)
    index = torch.arange(size, device=device)
    row, column = index.maximum(index[:, None]), index.minimum(index[:, None])
    places, real = row * (row + 1) // 2 + column, widest(device)
    means, own, matrix = means[places[0]].to(real), own[places[0]].to(real), moments.to(real)[places]
    own_y = own[0].where(is_finite(own).all(0), math.nan)
    totals = rows[0].to(real), weight[0].to(real)
    return Equations(*totals, means[0], own_y, matrix[0, 0], means[1:], own[1:], matrix[0, 1:], matrix[1:, 1:])


def fitted(
    pairwise: Sequence[Tensor], name: str, ridge: float, fill_value: float, acc_dtype: torch.dtype, differentiable: bool
) -> list[Tensor]:
    return solved(_equations(pairwise), name, ridge, fill_value, acc_dtype, differentiable)


def solved(
    given: Equations, name: str, ridge: float, fill_value: float, acc_dtype: torch.dtype, differentiable: bool
) -> list[Tensor]:
    """Returns the outputs of the named fit. Those whose `rows` are `ABSENT` get the fill value."""
    options = given.yy.new_full((), ridge), MODELS[name.removeprefix(EXACT)], acc_dtype
    results = fit(Equations(*(each.detach() for each in given)), *options)
    present = given.rows != ABSENT
    if differentiable:  # Solve again, with harmless equations in place of those whose NaN would reach a gradient.
        sound, size = is_finite(results[0]) & present, len(given.xy)
        identity = torch.eye(size, dtype=given.xx.dtype, device=sound.device).view(size, size, *[1] * sound.ndim)
        harmless = Equations._make(each.where(sound, identity if each is given.xx else 1) for each in given)
        results = [each.where(sound, math.nan) for each in fit(harmless, *options)]
    return [each.where(present, fill_value) for each in results]

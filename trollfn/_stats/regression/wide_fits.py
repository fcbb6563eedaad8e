"""Fits a regression that has too many regressors for one kernel.

The pairs of series are laid out along a new batch dimension. The statistic `PAIRWISE` computes their co-moments, with
`ABSENT` as the fill value. One elementwise program then solves the fit, or plain tensor operations do.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from trollfn._eager.basics import widest
from trollfn._ir.intrinsics import is_finite
from trollfn._ir.program import Program
from trollfn._ir.tracer import trace
from trollfn._stats.arithmetic import all_finite, nan_unless
from trollfn._stats.moments.large_integers import EXACT, without_remainders
from trollfn._stats.regression.least_squares import MODELS, PAIRWISE, Equations, answers, fit

MOST_REGRESSORS = 128
MOST_FUSED = 5  # Every kernel takes so many regressors. Beyond that, a stream's stored state is one of pairs.
MOST_SOLVED = 16  # by a program, whose length grows with the cube of this
ABSENT = -1.0


def is_wide(name: str, series: int) -> bool:
    """Returns whether `name` is a fit too wide for some kernels. `series` counts y, regressors and remainders."""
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


@functools.cache
def masking(dtypes: tuple[torch.dtype, ...], real: torch.dtype, propagate: bool) -> Program:
    """Returns the program that casts the series to `real`, and makes all of them missing wherever one is."""

    def masked(inputs: Sequence[Tensor], numbers: Sequence[Tensor]) -> list[Tensor]:
        values = [each.to(real) for each in inputs]
        return values if propagate else [nan_unless(all_finite(values), each) for each in values]

    return trace(masked, real, inputs=[torch.promote_types(each, torch.float32) for each in dtypes], numbers=[])


@functools.cache
def solving(name: str, series: int, acc_dtype: torch.dtype, are_roots: bool) -> Program:
    """Returns `solved` as a program in float64. Its run-time scalars are the ridge and the fill value.

    Its inputs are the rows, the weight, each series' mean, each one's own deviation, and then the co-moments on and
    below the diagonal, row by row. If those `are_roots`, they are as `OF_TWO` gives them.
    """

    def solve(inputs: Sequence[Tensor], numbers: Sequence[Tensor]) -> list[Tensor]:
        (rows, weight, *rest), (ridge, fill_value) = inputs, numbers
        means, own, moments = rest[:series], rest[series : 2 * series], rest[2 * series :]
        moments = [each * each.abs() for each in moments] if are_roots else moments
        own = [nan_unless(all_finite(own), own[0]), *own[1:]]

        def between(i: int, j: int) -> Tensor:
            return moments[max(i, j) * (max(i, j) + 1) // 2 + min(i, j)]

        results = answers(name.removeprefix(EXACT), acc_dtype, (rows, weight), means, own, between, ridge)
        return [each.where(rows != ABSENT, fill_value) for each in results]

    real = torch.float64
    return trace(solve, real, inputs=[real] * (2 + 2 * series + series * (series + 1) // 2), numbers=[real] * 2)

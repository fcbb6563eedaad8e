"""Solves the least-squares fit of y on several regressors, from their weighted means and co-moments."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from trollfn._ir.intrinsics import is_finite, tidied
from trollfn._ir.monoids import Values
from trollfn._ir.vectors import Column, Vector, diagonal, inverse, outer, times
from trollfn._stats.arithmetic import all_finite, is_spread, nan_unless
from trollfn._stats.definitions import Definition, Here
from trollfn._stats.moments.comoments import EVEN, WEIGHTED, WeightedMoments
from trollfn._stats.moments.sample_weights import of_weighed

# A regressor's variance *inflation* is 1 / (1 - its r2 on the others). After rounding, a collinear regressor's
# inflation still exceeds the first limit. A ridge is meant to cope with collinearity, so it gets the second limit,
# where one digit is left.
_MOST_INFLATION = {torch.float32: (2.0**15, 2.0**21), torch.float64: (2.0**42, 2.0**50)}


class Model(NamedTuple):
    intercept: bool
    stderr: bool

    def outputs(self, regressors: int) -> int:
        return regressors + 3 + self.stderr * (regressors + 1)


# Exported programs store these names. `PAIRWISE` names the statistic that gives what a fit needs from two series.
MODELS = {
    "ols": Model(True, False),
    "ols_with_stderr": Model(True, True),
    "ols_without_intercept": Model(False, False),
    "ols_without_intercept_with_stderr": Model(False, True),
}
PAIRWISE = "ols_pairwise"
# These give the same in two parts: that of one series, and the co-moment of two. They give a co-moment as its root with
# its sign, which stays in float32's range.
OF_ONE, OF_TWO = "ols_of_one", "ols_of_two"
PARTS = {PAIRWISE: 5, OF_ONE: 5, OF_TWO: 1}  # how many outputs each has


class Equations(NamedTuple):
    """A fit's normal equations, for a total weight of 1. `own_*` are the output's own values minus the means."""

    rows: Tensor
    weight: Tensor
    mean_y: Tensor
    own_y: Tensor  # NaN if any series is missing there
    yy: Tensor
    mean_x: Vector
    own_x: Vector
    xy: Vector
    xx: Vector


def _root(square: Vector) -> Vector:
    return square.where(square > 0, 1).sqrt().where(square > 0, 0)


def fit(given: Equations, ridge: Tensor, model: Model, acc_dtype: torch.dtype) -> list[Tensor]:
    """Returns the coefficients, intercept, r2 and residual, and optionally the standard errors of the first two."""
    rows, weight, mean_y, own_y, yy, mean_x, own_x, xy, xx = given
    has_own = is_finite(own_y)
    own_y, own_x = own_y.where(has_own, 0), own_x.where(has_own, 0)
    if not model.intercept:
        own_y, own_x = own_y + mean_y, own_x + mean_x
        yy, xy, xx = yy + mean_y * mean_y, xy + mean_x * mean_y, xx + outer(mean_x)
    penalty = ridge / weight
    inverted = inverse(xx, penalty)
    inflation, (strict, lax) = diagonal(inverted) * (diagonal(xx) + penalty), _MOST_INFLATION[acc_dtype]
    sound = ((inflation > 0.5) & (inflation < torch.where(ridge > 0, lax, strict))).all(0) & is_finite(yy + mean_y)
    slopes = times(inverted, xy)
    explained = (slopes * (xy + slopes * penalty)).sum(0)
    explained = tidied(explained, explained.clamp(min=0).minimum(yy))
    intercept = mean_y - (slopes * mean_x).sum(0) if model.intercept else torch.zeros_like(yy)
    r2 = nan_unless(is_spread(yy), explained / yy.where(yy > 0, 1))
    results = [*slopes, intercept, r2, nan_unless(has_own, own_y - (slopes * own_x).sum(0))]
    if model.stderr:
        degrees = rows - (len(xy) + model.intercept)
        variance = (yy - explained) / degrees.where(degrees > 0, 1)
        at_origin = 1 + (times(inverted, mean_x) * mean_x).sum(0) if model.intercept else torch.zeros_like(yy)
        errors = [*_root(diagonal(inverted) * variance), _root(at_origin * variance)]
        results += [nan_unless(degrees > 0, each) for each in errors]
    return [nan_unless(sound, each) for each in results]


def answers(
    name: str,
    acc_dtype: torch.dtype,
    totals: tuple[Tensor, Tensor],
    means: Values,
    own: Values,
    between: Callable[[int, int], Tensor],
    ridge: Tensor,
) -> list[Tensor]:
    """Returns the outputs of the named fit. The first series is y. `totals` are the row count and the total weight."""
    if name == PAIRWISE:
        return [*totals, means[0], own[0], between(0, 1)]
    if name in PARTS:
        moment = between(0, len(means) - 1)
        root = moment.abs().sqrt() * moment.sign()
        return [root] if name == OF_TWO else [*totals, means[0], own[0], root]
    xs = range(1, len(means))
    xy, xx = Column(between(0, i) for i in xs), Column(Column(between(i, j) for j in xs) for i in xs)
    given = Equations(*totals, means[0], own[0], between(0, 0), Column(means[1:]), Column(own[1:]), xy, xx)
    return fit(given, ridge, MODELS[name], acc_dtype)


def count_of_outputs(name: str, regressors: int) -> int:
    return PARTS[name] if name in PARTS else MODELS[name].outputs(regressors)


def over_windows(name: str, series: int, weighted: bool, acc_dtype: torch.dtype) -> Definition:
    """Returns the definition of a fit. `series` includes any weights. The ridge is the run-time scalar `eps`."""

    def finish(view: WeightedMoments, here: Here) -> list[Tensor]:
        each = view.moments.each
        own = [(x - one.mean) - one.residual for x, one in zip(here.own[weighted:], each, strict=True)]
        own[0] = nan_unless(all_finite(here.own), own[0])
        means = [one.mean + one.residual for one in each]
        return answers(name, acc_dtype, (view.rows, view.weight), means, own, view.moments.between, here.numbers.eps)

    return of_weighed(finish, WEIGHTED if weighted else EVEN, series, count_of_outputs(name, series - weighted - 1))

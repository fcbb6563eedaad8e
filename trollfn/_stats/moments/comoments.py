"""Defines the monoids for the joint moments of several series.

The state holds each series' power sums, and the sum of products of each pair of series. With sample weights the same
sums are weighted, and their `count` is the total weight.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from trollfn._ir.monoids import Monoid, Values
from trollfn._stats.moments import power_sums
from trollfn._stats.moments.power_sums import Moments, Powers, shifted


def pairs_among(count: int) -> list[tuple[int, int]]:
    """Returns the pairs of series indices, in the order of `Joint.crosses`."""
    return list(itertools.combinations(range(count), 2))


class Joint(NamedTuple):
    count: Tensor  # type: ignore[assignment]
    own: tuple[tuple[Tensor, tuple[Tensor, ...]], ...]  # each series' anchor and sums
    crosses: tuple[Tensor, ...]  # Σ dx dy

    @classmethod
    def of(cls, each: Sequence[Powers], crosses: Values) -> "Joint":
        return cls(each[0].count, tuple([(one.anchor, one.sums) for one in each]), tuple(crosses))

    @property
    def each(self) -> list[Powers]:
        return [Powers(self.count, anchor, sums) for anchor, sums in self.own]

    def crosses_after(self, shifts: Values) -> list[Tensor]:
        """Returns the sums of products after each series' deviations have grown by its shift."""
        each = self.each
        return [
            cross + shifts[i] * each[j].sums[0] + shifts[j] * shifted(self.count, each[i].sums, shifts[i])[0]
            for (i, j), cross in zip(pairs_among(len(each)), self.crosses, strict=True)
        ]


class CoMoments(NamedTuple):
    each: tuple[Moments, ...]
    crosses: tuple[Tensor, ...]

    @property
    def x(self) -> Moments:
        return self.each[0]

    @property
    def y(self) -> Moments:
        return self.each[1]

    @property
    def xy(self) -> Tensor:
        return self.crosses[0]

    def between(self, i: int, j: int) -> Tensor:
        return self.each[i].m2 if i == j else self.crosses[pairs_among(len(self.each)).index((min(i, j), max(i, j)))]


def _of_one(*values: Tensor) -> Joint:
    each = [power_sums.of_one(x, 2, values[0].dtype) for x in values]
    return Joint.of(each, [torch.zeros_like(values[0]) for _ in pairs_among(len(values))])


def _merge(
    a: Joint, b: Joint, centre: Callable[..., tuple[Tensor, Tensor, Tensor]] = power_sums.centred_anchor
) -> Joint:
    sides = list(zip(a.each, b.each, strict=True))
    _, shifts_a, shifts_b = zip(*(centre(*pair) for pair in sides), strict=True)
    crosses = zip(a.crosses_after(shifts_a), b.crosses_after(shifts_b), strict=True)
    return Joint.of([power_sums.merge(*pair, centre) for pair in sides], [left + right for left, right in crosses])


def _join(a: Joint, b: Joint) -> Joint:
    sides = list(zip(a.each, b.each, strict=True))
    moved = b.crosses_after([power_sums.kept_anchor(*pair)[1] for pair in sides])
    crosses = [left + right for left, right in zip(a.crosses, moved, strict=True)]
    return Joint.of([power_sums.join(*pair) for pair in sides], crosses)


def _push(joint: Joint, valid: Tensor, *values: Tensor) -> Joint:
    ds = [power_sums.deviation(each, valid, x) for each, x in zip(joint.each, values, strict=True)]
    each = [power_sums.pushed(each, valid, d) for each, d in zip(joint.each, ds, strict=True)]
    crosses = zip(pairs_among(len(ds)), joint.crosses, strict=True)
    return Joint.of(each, [cross + ds[i] * ds[j] for (i, j), cross in crosses])


def _started(joint: Joint, *values: Tensor) -> Joint:
    return Joint.of([power_sums.started(each, x) for each, x in zip(joint.each, values, strict=True)], joint.crosses)


def as_co_moments(joint: Joint) -> CoMoments:
    each, crosses = [power_sums.as_moments(one) for one in joint.each], []
    for (i, j), cross in zip(pairs_among(len(each)), joint.crosses, strict=True):
        about_anchors = joint.each[i].sums[0] * each[j].residual
        crosses.append(cross - about_anchors + 0 * about_anchors)  # An infinity must give NaN.
    return CoMoments(tuple(each), tuple(crosses))


JOINT = Monoid(
    _of_one,
    _merge,
    commutes=True,
    view=as_co_moments,
    push=_push,
    start=_started,
    view_of_both=lambda old, new: as_co_moments(_join(old, new)),
)


class WeightedSums(NamedTuple):
    count: Tensor  # type: ignore[assignment]
    rows: Tensor  # how many weights are positive
    pairs: Tensor  # 1 - Σ w² / (Σ w)², stored directly because computing that difference would cancel
    joint: Joint


class WeightedMoments(NamedTuple):
    """The view of weighted sums. Its `moments` are normalised to a total weight of 1."""

    count: Tensor  # type: ignore[assignment]
    rows: Tensor
    weight: Tensor
    pairs: Tensor
    moments: CoMoments


def _weighed(count: Tensor, rows: Tensor, pairs: Tensor, joint: Joint) -> WeightedMoments:
    share = joint.count.reciprocal()
    own = tuple([(anchor, tuple([each * share for each in sums])) for anchor, sums in joint.own])
    unit = Joint(torch.ones_like(share), own, tuple([each * share for each in joint.crosses]))
    return WeightedMoments(count, rows, joint.count, pairs, as_co_moments(unit))


def _evenly_weighed(joint: Joint) -> WeightedMoments:
    return _weighed(joint.count, joint.count, torch.zeros_like(joint.count), joint)


def usable_weight(weight: Tensor) -> Tensor:
    return weight.where(weight >= 0, math.nan)


def _weighing_one(weight: Tensor, *values: Tensor) -> WeightedSums:
    joint = _of_one(*values)._replace(count=usable_weight(weight))
    return WeightedSums(torch.ones_like(weight), (weight > 0).to(weight.dtype), torch.zeros_like(weight), joint)


def _merge_weighings(a: WeightedSums, b: WeightedSums) -> WeightedSums:
    """Merges weighted sums. There is no `push`, as a light value far from the rest would lose digits as the anchor."""
    p, q = power_sums.shares(a.joint.count, b.joint.count)
    pairs = p * p * a.pairs + q * q * b.pairs + 2 * p * q
    return WeightedSums(a.count + b.count, a.rows + b.rows, pairs, _merge(a.joint, b.joint, power_sums.weighted_anchor))


# The first series of `WEIGHTED` holds the weights. Both monoids have the view `WeightedMoments`, but only `WEIGHTED`
# computes its `pairs`.
WEIGHTED = Monoid(_weighing_one, _merge_weighings, commutes=True, view=lambda state: _weighed(*state))
EVEN = JOINT._replace(view=_evenly_weighed, view_of_both=lambda old, new: _evenly_weighed(_join(old, new)))

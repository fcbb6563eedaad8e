"""Computes, in closed form, the gradient of any statistic of weighted means and co-moments.

To first order, such a statistic is Σ w Q(values) + Σ w² rise / 2, where Q is a polynomial of degree two. So the
gradient of a position's values is w times the gradient of Q, and the gradient of its weight is Q + w rise.
"""

import functools
import itertools
from typing import Any, NamedTuple

import torch
from torch import Tensor

from trollfn._ir.autodiff import vjp
from trollfn._ir.intrinsics import is_finite, is_zero
from trollfn._ir.monoids import Monoid, Values, choose
from trollfn._stats.arithmetic import added, is_summable, total, zero_unless
from trollfn._stats.definitions import Finish, Here, Polynomial
from trollfn._stats.moments.comoments import WeightedMoments


def _places(size: int) -> list[tuple[int, int]]:
    return list(itertools.combinations_with_replacement(range(size), 2))


class Quadric(NamedTuple):
    anchors: tuple[Tensor, ...]
    steepness: Tensor  # A sum keeps the anchors of its steepest term, which would lose most by being moved.
    slopes: tuple[Tensor, ...]  # at the anchors
    curvatures: tuple[Tensor, ...]  # second derivatives, for each of `_places`
    by_weight: tuple[Tensor, ...]  # Q at the anchors, and rise. It is empty without weights.

    def moved_by(self, shifts: Values) -> "Quadric":
        curvature = dict(zip(_places(len(shifts)), self.curvatures, strict=True))
        slopes = [
            slope + total(curvature[min(i, j), max(i, j)] * shift for j, shift in enumerate(shifts))
            for i, slope in enumerate(self.slopes)
        ]
        if not self.by_weight:
            return self._replace(slopes=tuple(slopes))
        gain = total(shift * (old + new) for shift, old, new in zip(shifts, self.slopes, slopes, strict=True))
        return self._replace(slopes=tuple(slopes), by_weight=(self.by_weight[0] + 0.5 * gain, self.by_weight[1]))

    def moved_to(self, values: Values) -> "Quadric":
        shifts = [(x - anchor).to(self.steepness.dtype) for x, anchor in zip(values, self.anchors, strict=True)]
        return self.moved_by(shifts)._replace(anchors=tuple(values))


def _add(a: Quadric, b: Quadric) -> Quadric:
    steep, flat = choose(a.steepness >= b.steepness, (a, b), (b, a))
    return Quadric(*steep[:2], *added(steep[2:], flat.moved_to(steep.anchors)[2:]))


def _terms(weighted: bool, finish: Finish, view: WeightedMoments, here: Here, *grads: Tensor) -> tuple[Quadric, Values]:
    def outputs(each: WeightedMoments, own: Values) -> list[Tensor]:
        return [value.where(is_finite(value), 0) for value in finish(each, here._replace(own=own))]

    by_view, by_own = vjp(outputs, [view, list(here.own)], list(grads))[1]
    moments, by_moments, share = view.moments, by_view.moments, view.weight.reciprocal()
    places = _places(len(moments.each))
    slopes = [each.residual * share for each in by_moments.each]
    curvatures = [by_moments.between(i, j) * share * (2 if i == j else 1) for i, j in places]
    by_weight: tuple[Tensor, ...] = ()
    if weighted:
        diluted = total(by_moments.between(*place) * moments.between(*place) for place in places)
        level = by_view.weight + (2 * (1 - view.pairs) * by_view.pairs - diluted) * share
        by_weight = level, -2 * by_view.pairs * share * share
    anchors = [each.mean + each.residual.to(each.mean.dtype) for each in moments.each]
    past_means = [
        (at - each.mean).to(share.dtype) - each.residual for at, each in zip(anchors, moments.each, strict=True)
    ]
    steepness = total(each.abs() for each in (*slopes, *curvatures))
    quadric = Quadric(tuple(anchors), steepness, tuple(slopes), tuple(curvatures), by_weight).moved_by(past_means)
    usable = is_summable(total([steepness, *(each.abs() for each in (*past_means, *quadric.by_weight))]))
    direct = [each for each in by_own if each.dtype.is_floating_point]
    return zero_unless(usable, (quadric, () if all(map(is_zero, direct)) else direct))  # type: ignore[no-any-return]


def _gradients(quadric: Quadric, *values: Tensor) -> Values:
    if not quadric.by_weight:
        return quadric.moved_to(values).slopes
    weight, there = values[0], quadric.moved_to(values[1:])
    gradients = [there.by_weight[0] + weight * there.by_weight[1], *(weight * slope for slope in there.slopes)]
    return [torch.where(is_finite(each), each, 0) for each in gradients]  # A value of no weight may lie far out.


def quadric_gradient(size: int, weighted: bool) -> Polynomial:
    """Returns the gradient for a finish that maps `WeightedMoments` to a list.

    `size` is the number of series, not counting the weights.
    """

    def of_fields(*fields: Any) -> Quadric:
        edge = 2 * size + 1 + len(_places(size))
        return Quadric(
            fields[:size], fields[size], fields[size + 1 : 2 * size + 1], fields[2 * size + 1 : edge], fields[edge:]
        )

    def variances(view: WeightedMoments) -> Values:
        return [each.m2 for each in view.moments.each]

    sums = Monoid(of_fields, _add, commutes=True)
    return Polynomial(functools.partial(_terms, weighted), sums, _gradients, variances=variances if size > 1 else None)

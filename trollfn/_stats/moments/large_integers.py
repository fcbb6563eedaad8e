"""Computes moments of integers beyond 2^53, such as epoch nanoseconds, which even float64 rounds.

Each series comes with its *remainder*: what rounding took off each value. Moments depend only on differences, so a
state is kept relative to an *origin*, one of its own rounded values. Differences from that, plus remainders, are exact.

The name of such a statistic starts with `EXACT`. Its inputs are the usual ones, and then a remainder for each series.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from trollfn._ir.intrinsics import is_finite
from trollfn._ir.monoids import Monoid, Values, choose
from trollfn._stats.definitions import Definition, Gradient, Here
from trollfn._stats.moments.comoments import Joint, WeightedSums
from trollfn._stats.moments.power_sums import Moments, Powers, shifted
from trollfn._stats.moments.skew_kurt import Shape, in_a_unit

EXACT = "exact "  # Exported programs store this.


def without_remainders(name: str, series: int) -> tuple[str, int]:
    """Returns the plain statistic's name, and how many of the series are not remainders."""
    return (name.removeprefix(EXACT), series // 2) if name.startswith(EXACT) else (name, series)


class Relative(NamedTuple):
    inner: Any  # the state, or the view, of the values minus their origins
    origins: tuple[Tensor, ...]


def _sums_of(state: Any) -> Powers | Joint:
    return state.scaled if isinstance(state, Shape) else state.joint if isinstance(state, WeightedSums) else state


def _moved(state: Any, shifts: Values) -> Any:
    """Returns the state after adding each series' shift to its values. A position, which comes last, has no shift."""
    if isinstance(state, Shape):
        return in_a_unit(_moved(state.unscaled(), shifts))
    if isinstance(state, WeightedSums):
        return state._replace(joint=_moved(state.joint, shifts))
    if isinstance(state, Joint):
        own = [(anchor + shift, sums) for (anchor, sums), shift in zip(state.own, shifts, strict=False)]
        return state._replace(own=(*own, *state.own[len(shifts) :]))
    return state._replace(anchor=state.anchor + shifts[0])


def two_sum(large: Tensor, small: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the rounded sum, and its rounding error."""
    rounded = large + small
    return rounded, ((large - rounded) + small).where(is_finite(rounded), 0)


def origin_at(x: Tensor) -> Tensor:
    return x.detach().where(is_finite(x), 0)


def absolute(state: Relative) -> Joint | WeightedSums:
    """Converts a relative state of several series to a plain one. The sums keep the digits that the anchors cannot."""
    joint = _sums_of(state.inner)
    assert isinstance(joint, Joint)
    sums = [two_sum(origin, each.anchor) for origin, each in zip(state.origins, joint.each, strict=False)]
    anchors, shifts = zip(*sums, *[(each.anchor, 0 * each.count) for each in joint.each[len(sums) :]], strict=True)
    each = [
        Powers(one.count, anchor, shifted(one.count, one.sums, shift))
        for one, anchor, shift in zip(joint.each, anchors, shifts, strict=True)
    ]
    joint = Joint.of(each, joint.crosses_after(shifts))
    return state.inner._replace(joint=joint) if isinstance(state.inner, WeightedSums) else joint


def relative(state: Joint | WeightedSums, series: int) -> Relative:
    """The inverse of `absolute`."""
    joint = _sums_of(state)
    assert isinstance(joint, Joint)
    origins = [origin_at(each.anchor) for each in joint.each[:series]]
    return Relative(_moved(state, [-each for each in origins]), tuple(origins))


def _with_means(view: Relative, remainders: Values) -> Any:
    """Returns the view that a finish expects.

    The finish cannot see the output's remainder, so each mean is lowered by it.
    """
    pairs = iter(zip(view.origins, remainders, strict=True))

    def restored(leaf: Any) -> Any:
        origin, remainder = next(pairs, (None, None)) if isinstance(leaf, Moments) else (None, None)
        if origin is None or remainder is None:
            return leaf
        mean, rest = two_sum(origin, leaf.mean)
        return leaf._replace(mean=mean, residual=leaf.residual + (rest - remainder.where(is_finite(remainder), 0)))

    return pytree.tree_map(restored, view.inner, is_leaf=lambda each: isinstance(each, Moments))


def with_remainders(plain: Sequence[Definition], series: int, has_weights: bool) -> Definition:
    """Returns the exact variant of definitions that differ only in their finish.

    `series` does not count weights, remainders or a position.
    """
    first, start, end = plain[0], int(has_weights), has_weights + series
    monoid = first.monoid

    def lift(*values: Tensor) -> Relative:
        origins = [origin_at(each) for each in values[start:end]]
        rests = [(x - origin) + rest for x, origin, rest in zip(values[start:end], origins, values[end:], strict=False)]
        return Relative(monoid.lift(*values[:start], *rests, *values[end + series :]), tuple(origins))

    def merge(old: Relative, new: Relative) -> Relative:
        """Merges two states. The heavier keeps its origins, since a value of no weight may lie far from the rest."""
        origins = choose(_sums_of(old.inner).count >= _sums_of(new.inner).count, old.origins, new.origins)
        sides = [_moved(side.inner, list(map(torch.sub, side.origins, origins))) for side in (old, new)]
        return Relative(monoid.merge(*sides), origins)

    def view(state: Relative) -> Relative:
        assert monoid.view is not None
        return state._replace(inner=monoid.view(state.inner))

    def finish(view: Relative, here: Here) -> Values:
        inner, own = _with_means(view, here.own[end : end + series]), [*here.own[:end], *here.own[end + series :]]
        return pytree.tree_leaves([each.finish(inner, here._replace(own=own)) for each in plain])

    empty = None if monoid.empty is None else (monoid.empty, (0,) * series)
    return first._replace(
        monoid=Monoid(lift, merge, empty, commutes=True, view=view),
        finish=finish,
        gradient=Gradient.DERIVED,
        series=first.series + series,
        outputs=sum(each.outputs for each in plain),
        float32_range=None,
    )

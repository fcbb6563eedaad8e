"""Converts the state of an expanding or exponential statistic to and from the form that a stream saves.

The saved form is a stable format: see docs/streams.md. Moments are saved as `Moments`, so the states that the kernels
use are free to change.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from trollfn._ir.intrinsics import is_finite, tidied
from trollfn._ir.monoids import Reduction, Values
from trollfn._stats import extrema, means, sums
from trollfn._stats.arithmetic import is_summable, with_exponent
from trollfn._stats.counted import Counted
from trollfn._stats.definitions import Definition
from trollfn._stats.ewm.registry import FROM_INITIAL, FROM_PLAIN_MEAN
from trollfn._stats.moments import comoments, large_integers, power_sums, skew_kurt
from trollfn._stats.moments.large_integers import EXACT, Relative, two_sum, without_remainders
from trollfn._stats.moments.power_sums import Moments, Powers
from trollfn._stats.paired import Pair
from trollfn._stats.regression.least_squares import MODELS, PAIRWISE

LINKS = (
    *("spoilt", "count", "weight", "total", "pairs", "last 0", "above 0", "last 1", "above 1"),
    *("moment 00", "moment 11", "moment 01"),
)


def links_of(name: str, series: int) -> tuple[str, ...]:
    """Returns the names of the saved links. A fit has extra ones. A mean saves "flat" in a slot it does not need."""
    if name.startswith(EXACT):
        return *links_of(*without_remainders(name, series)), *[f"remainder {index}" for index in range(series // 2)]
    if name in ("mean", FROM_INITIAL, FROM_PLAIN_MEAN):
        return tuple(["flat" if each == "above 0" else each for each in LINKS])
    if name != PAIRWISE and name not in MODELS:
        return LINKS
    of_series = [f"{kind} {index}" for index in range(series) for kind in ("last", "above")]
    moments = [f"moment {i}{j}" for i in range(series) for j in range(i, series)]
    return "spoilt", "count", "weight", "held weight", "pairs", *of_series, *moments


def resumed_links(names: Sequence[str], saved: Values) -> dict[str, Tensor]:
    links = dict(zip(names, saved, strict=True))
    return links | {"count": links["count"].detach().masked_fill(links["spoilt"] > 0, math.nan)}


def saved_links(links: dict[str, Tensor]) -> list[Tensor]:
    count, spoilt = links["count"], links["count"].isnan()
    return list((links | {"spoilt": spoilt.to(count.dtype), "count": count.masked_fill(spoilt, 0)}).values())


class Saved(NamedTuple):
    count: Tensor  # type: ignore[assignment]
    size: Tensor
    selected: Tensor
    summary: Values


class _Form(NamedTuple):
    save: Callable[[Any, Saved], Saved]  # takes a state, and the fields that every statistic saves
    resume: Callable[[Saved, Any], Any]  # takes the saved fields, and a sample state for its structure and dtypes


def _as_moments(sums: Powers) -> Moments:
    return power_sums.as_moments(power_sums.not_empty(sums))._replace(count=sums.count)


def _of_moments(order: int) -> _Form:
    def save(state: Any, saved: Saved) -> Saved:
        return saved._replace(summary=_as_moments(state if order == 2 else state.unscaled())[: 2 + order])  # type: ignore[arg-type]

    def resume(saved: Saved, like: Any) -> Any:
        unsaved = [torch.zeros_like(saved.summary[0])] * (order == 3)
        state = power_sums.from_moments(Moments(saved.count, *saved.summary[1:], *unsaved))
        return state if order == 2 else skew_kurt.in_a_unit(state)

    return _Form(save, resume)


def _save_pair(pair: comoments.Joint, saved: Saved) -> Saved:
    (x, y), (xy,) = comoments.as_co_moments(pair._replace(count=power_sums.not_empty(pair.each[0]).count))
    return saved._replace(summary=[pair.count, x.mean, x.residual, y.mean.to(xy.dtype), y.residual, x.m2, y.m2, xy])


def _resume_pair(saved: Saved, like: comoments.Joint) -> comoments.Joint:
    _, mean_x, residual_x, mean_y, residual_y, xx, yy, xy = saved.summary
    anchor_y = mean_y.to(like.each[1].anchor.dtype)  # It may be a position.
    x = power_sums.from_moments(Moments(saved.count, mean_x, residual_x, xx))
    y = power_sums.from_moments(Moments(saved.count, anchor_y, residual_y + (mean_y - anchor_y), yy))
    return comoments.Joint.of([x, y], [xy + x.sums[0] * y.sums[0] / saved.count.clamp(min=1)])


def _save_mean(state: means.Sums, saved: Saved) -> Saved:
    """Saves the sum and the anchor. If the sum is not finite, the mean takes the anchor's place."""
    total = state.count * state.anchor + state.excess
    fits = is_finite(total)
    total, mean = total.where(fits, state.shrunk * (1 / means.SHRINK)), state.mean
    return saved._replace(selected=state.anchor.detach().where(is_finite(total), mean), summary=[total])


def _resume_mean(saved: Saved, like: means.Sums) -> means.Sums:
    (total,), count, anchor = saved.summary, saved.count, saved.selected
    is_summed = is_finite(total) | (anchor == 0)
    excess = total - count * anchor
    excess = tidied(excess, excess.where(total != count * anchor, 0))  # A fused multiply-add would not give 0.
    shrunk = (total * means.SHRINK).where(is_summed, count * (anchor * means.SHRINK))
    return means.Sums(count, anchor, excess.where(is_summed, 0), shrunk)


def _save_weighted_mean(state: Pair, saved: Saved) -> Saved:
    """Saves the totals, and the common value if all values are equal, or else 0."""
    totals, (low, high) = state
    return saved._replace(selected=low.where((low == high) & is_finite(low), 0), summary=list(totals))


def _resume_weighted_mean(saved: Saved, like: Pair) -> Pair:
    totals, value = _filled(like.main, saved.summary), saved.selected.detach()
    is_flat, has_weight = (value != 0) | (totals.weighted == 0), totals.weight != 0
    low = value.where(is_flat, -math.inf).where(has_weight, math.inf)
    return Pair(totals, means.Extremes(low, value.where(has_weight, -math.inf)))


def _save_product(product: sums.Product, saved: Saved) -> Saved:
    """Saves the product. Its exponent is stored separately only if the product would leave the float range."""
    others = with_exponent(product.factor, product.exponent)
    aside = product.exponent.where(~(is_summable(others) & is_summable(others.reciprocal())), 0)
    value = with_exponent(product.null * product.factor, product.exponent - aside)
    return saved._replace(selected=aside.to(value.dtype), summary=[value])


def _resume_product(saved: Saved, like: sums.Product) -> sums.Product:
    product = sums.product_of_one(saved.summary[0])
    return product._replace(exponent=product.exponent + saved.selected.long())


def _of_winner(sign: int, newest: bool, by_key: bool = False) -> _Form:
    def save(winner: extrema.Winner, saved: Saved) -> Saved:
        summary = [
            sign * winner.value if sign else torch.zeros_like(winner.value),
            -winner.position if newest else winner.position,
        ]
        return saved._replace(selected=winner.value, summary=summary)

    def resume(saved: Saved, like: Any) -> extrema.Winner:
        key, order = saved.summary
        return extrema.Winner(sign * key if by_key else saved.selected, order.abs())

    return _Form(save, resume)


def _filled(like: Any, fields: Values) -> Any:
    leaves, structure = pytree.tree_flatten(like)
    if len(leaves) != len(fields):
        raise ValueError(f"stream: state must hold {len(leaves)} fields for this statistic, got {len(fields)}")
    return pytree.tree_unflatten([field.to(leaf.dtype) for field, leaf in zip(fields, leaves, strict=True)], structure)


_FIELD_BY_FIELD = _Form(
    lambda state, saved: saved._replace(summary=pytree.tree_leaves(state)),
    lambda saved, like: _filled(like, saved.summary),
)
UNTRACED = "untraced"  # This names a user's statistic that has no program. It is saved like a traced one.
_FORMS = {
    UNTRACED: _Form(
        lambda state, saved: saved._replace(summary=state.fields),
        lambda saved, like: like._replace(filled=saved.size, fields=_filled(like.fields, saved.summary)),
    ),
    "count": _Form(lambda total, saved: saved._replace(count=total), lambda saved, like: saved.count),
    "mean": _Form(_save_mean, _resume_mean),
    "mean with weights": _Form(_save_weighted_mean, _resume_weighted_mean),
    "prod": _Form(_save_product, _resume_product),
    **dict.fromkeys(("var", "std", "sem", "zscore"), _of_moments(2)),
    "skew": _of_moments(3),
    "kurt": _of_moments(4),
    **dict.fromkeys(("cov", "corr", "slope", "linregress"), _Form(_save_pair, _resume_pair)),
    "min": _of_winner(-1, newest=False),
    "max": _of_winner(1, newest=False),
    "first": _of_winner(0, newest=False),
    **dict.fromkeys(("last", "ffill"), _of_winner(0, newest=True)),
    **{
        f"arg{extreme}_{ties}": _of_winner(sign, ties == "newest", by_key=True)
        for extreme, sign in (("min", -1), ("max", 1))
        for ties in ("oldest", "newest")
    },
}


def _of_relative(plain: _Form) -> _Form:
    """Returns the form for large integers. They are saved as floats are, so either kind of chunk can follow."""

    def save(state: Relative, saved: Saved) -> Saved:
        if isinstance(state.inner, (comoments.Joint, comoments.WeightedSums)):
            return plain.save(large_integers.absolute(state), saved)
        count, mean, residual, *central = plain.save(state.inner, saved).summary
        mean, rest = two_sum(state.origins[0], mean)
        return saved._replace(summary=[count, mean, residual + rest, *central])

    def resume(saved: Saved, like: Relative) -> Relative:
        if isinstance(like.inner, (comoments.Joint, comoments.WeightedSums)):
            return large_integers.relative(plain.resume(saved, like.inner), len(like.origins))
        count, mean, *others = saved.summary
        origin = large_integers.origin_at(mean)
        return Relative(plain.resume(saved._replace(summary=[count, mean - origin, *others]), like.inner), (origin,))

    return _Form(save, resume)


class Saving:
    """Converts a reduction's state to and from the flattened fields of `Saved`.

    With no `name`, the state is saved field by field.
    """

    def __init__(self, name: str | None, definition: Definition, reduction: Reduction, propagate: bool) -> None:
        form = _FORMS.get((name or "").removeprefix(EXACT), _FIELD_BY_FIELD)
        self._form = _of_relative(form) if name and name.startswith(EXACT) else form
        self._definition, self._reduction, self._propagate = definition, reduction, propagate

    def save(self, fields: Values) -> Values:
        state, size = self._reduction.tree(fields), fields[0]
        inner, nans = (state, ()) if self._definition.counts else (state.inner, state.nans)
        saved = self._form.save(inner, Saved(functools.reduce(torch.sub, nans, size), size, torch.zeros_like(size), ()))
        return [saved.count.long(), saved.size.long(), saved.selected, *saved.summary]

    def resume(self, given: Sequence[Tensor]) -> Values:
        reduction, definition = self._reduction, self._definition
        count, size = (each.to(reduction.real) for each in given[:2])
        size = size if self._propagate or definition.usable is None else count
        like = reduction.tree([torch.zeros_like(size, dtype=dtype) for dtype in reduction.fields])
        summary = given[3:]
        if self._propagate and definition.is_ieee:  # The first release left NaN out of the summary.
            summary = [each.where(count == size, math.nan) if each.is_floating_point() else each for each in summary]
        if definition.counts:
            state = self._form.resume(Saved(size, size, given[2], summary), like)
        else:
            inner = self._form.resume(Saved(count, size, given[2], summary), like.inner)
            state = Counted(size, (size - count,) * len(like.nans), inner)
        pairs = zip(pytree.tree_leaves(state), reduction.empty, strict=True)
        return [each.where(size > 0, nothing) for each, nothing in pairs]

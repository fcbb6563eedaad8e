"""Computes the gradient of an exponentially weighted statistic in two passes.

The first pass runs the statistic's own links and records `Notes`. The second runs their transposes, backwards in time.
A name such as `by_mean` is the derivative of the loss with respect to that quantity, through all later steps.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from trollfn._ir.autodiff import vjp
from trollfn._ir.intrinsics import is_finite, is_zero, zero
from trollfn._ir.monoids import Values
from trollfn._ir.recurrences import link
from trollfn._stats.arithmetic import is_summable, total
from trollfn._stats.ewm.formulas import Ageing, Rules, Shares, Steps, Weighted


class Notes(NamedTuple):
    """What the second pass needs of each step. A field that a statistic does not need is empty."""

    status: Tensor  # Bit 0: the input is valid. Bit 1: the output is present.
    weight: Tensor  # the total weight before the step; for a sum, the weighted sum itself
    surprises: Values = ()
    by_moments: Values = ()  # This and the next two are from the step's own output alone.
    by_deviation: Values = ()
    by_pairs: Values = ()
    moments: Values = ()  # This and the next are from before the step.
    pairs: Values = ()


def _finite_part(values: Values) -> Values:
    """Zeroes overflowed values. They reach no defined output, and a zero cotangent times one of them would be NaN."""
    return [each.where(is_finite(each), 0) for each in values]


def notes_of(steps: Steps, grad: Tensor | None, learns: bool) -> Notes:
    """Runs the first pass. Only a moment statistic takes the cotangent here. `learns` means alpha needs a gradient."""
    status = steps.valid.to(torch.int32) + 2 * steps.present.to(torch.int32)
    if steps.statistic.is_total:
        return Notes(status, _finite_part([steps.total.before])[0])
    if grad is None:
        return Notes(status, steps.weight.before, _finite_part(steps.links.surprises) if learns else ())
    links = steps.links
    now = [[each.after for each in links.moments], links.pairs.after, steps.deviation]
    value, (by_moments, by_pairs, by_deviation) = vjp(steps.finished, now, torch.ones_like(grad), guard=None)
    passes = steps.present & is_finite(value)

    def cotangents(slopes: Values) -> Values:
        if is_zero(slopes[0]):
            return ()
        usable = passes & is_summable(total(slope.abs() for slope in slopes))
        return [torch.where(usable, grad * slope, 0) for slope in slopes]

    notes = Notes(
        status, steps.weight.before, _finite_part(links.surprises), cotangents(by_moments), cotangents([by_deviation])
    )
    if not learns:
        return notes
    pairs = () if is_zero(by_pairs) else [links.pairs.before]
    moments = _finite_part([each.before for each in links.moments])
    return notes._replace(by_pairs=cotangents([by_pairs]), moments=moments, pairs=pairs)


def _transposed(name: str, a: Tensor, rest: Tensor, direct: Tensor, extra: Tensor | None = None) -> Tensor:
    """Returns by_y for y = a y + ..., where y gets `direct` from its own step and passes `extra` to the
    previous one.
    """
    return direct + link(name, a, rest, a * direct if extra is None else a * direct + extra).before


def _by_decay(by_kept: Tensor, ageing: Ageing) -> Tensor:
    """Returns the decay's gradient. It is `by_kept` at the steps where a total's factor is the decay, and else 0."""
    return by_kept.where(torch.where(ageing.valid, ageing.rules.adjust, ~ageing.rules.ignore_na), 0)


def _by_alpha(by_p: Tensor, weight: Tensor, ageing: Ageing) -> Tensor:
    """Backpropagates by_p, with q = 1 - p, through the weights to alpha."""
    p, q = ageing.shares(weight)
    both = weight * ageing.decay + ageing.new
    per_weight = torch.where(ageing.valid & (both > 0), by_p / both, 0)
    by_weight = link("weight", *ageing.kept, per_weight * q * ageing.decay).before
    return -weight * (per_weight * q + _by_decay(by_weight, ageing)) - torch.where(
        ageing.rules.adjust, 0, per_weight * p
    )


def _through_moments(statistic: Weighted, notes: Notes, shares: Shares) -> tuple[list[Tensor], Tensor]:
    """Returns the gradients with respect to each series and to p."""
    p, q = shares
    dx = notes.surprises
    by_moments = [_transposed(f"moment {index}", p, q, each) for index, each in enumerate(notes.by_moments)]
    by_deviation = notes.by_deviation[0] if notes.by_deviation else zero(p)
    by_series, by_p = [], zero(p)
    for series, surprise in enumerate(dx):
        by_surprise = (
            p
            * q
            * total(
                by_moment * dx[product[1 - side]]
                for product, by_moment in zip(statistic.products, by_moments, strict=True)
                for side in (0, 1)
                if product[side] == series
            )
        )
        by_mean = _transposed(f"mean {series}", p, q, -by_deviation, -by_surprise)
        by_series.append(q * by_mean + by_surprise + by_deviation)
        by_p = by_p - surprise * by_mean
    for (i, j), by_moment, before in zip(statistic.products, by_moments, notes.moments, strict=False):
        by_p = by_p + by_moment * before + by_moment * (q - p) * dx[i] * dx[j]
    for direct, before in zip(notes.by_pairs, notes.pairs, strict=True):
        by_p = by_p + 2 * _transposed("pairs", *shares.of_pairs, direct) * (p * before + q - p)
    return by_series, by_p


def gradients_of(
    statistic: Weighted, notes: Notes, alpha: Tensor | None, grad: Tensor | None, rules: Rules, learns: bool
) -> Values:
    """Runs the second pass. Returns each series' gradient and, with `learns`, alpha's gradient at each step.

    `grad` is the cotangent, or None if the notes already include it.
    """
    valid = (notes.status & 1) != 0
    ageing = Ageing(alpha, valid, rules, notes.weight.dtype)
    shares = ageing.shares(notes.weight)
    if grad is None:
        by_series, by_p = _through_moments(statistic, notes, shares)
    elif statistic.is_total:
        by_sum = _transposed("total", *ageing.kept, grad.where(notes.status > 1, 0))
        by_series = [by_sum]
    else:
        by_mean = _transposed("total", *shares, grad.where(notes.status > 1, 0))
        by_series, by_p = [shares.q * by_mean], -by_mean * (notes.surprises[0] if learns else 0)
    gradients = [each.where(valid, 0) for each in by_series]
    if not learns:
        return gradients
    assert alpha is not None
    by_alpha = (
        -_by_decay(by_sum * notes.weight, ageing) if statistic.is_total else _by_alpha(by_p, notes.weight, ageing)
    )
    return [*gradients, by_alpha.where(alpha == alpha, 0)]

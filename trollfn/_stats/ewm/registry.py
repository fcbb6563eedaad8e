"""Looks up exponentially weighted statistics by name.

Those that have several outputs or a starting value are defined here. Their gradients are derived automatically.
"""

import functools
import itertools

import torch
from torch import Tensor

from trollfn._ir.intrinsics import tidied
from trollfn._ir.monoids import Values
from trollfn._ir.recurrences import link
from trollfn._stats.arithmetic import nan_unless
from trollfn._stats.ewm.formulas import STATISTICS, Shares, Steps, Weighted
from trollfn._stats.moments.large_integers import EXACT, without_remainders
from trollfn._stats.regression import least_squares


def _from_initial(steps: Steps, more: Values) -> Values:
    """Returns the mean from an initial value. The first value takes all the weight, so the two are blended first."""
    (x,), (initial,), ageing = steps.series, more, steps.ageing
    blend = ageing.decay * initial + ageing.alpha * x
    blend = tidied(blend, x).where(initial == x, blend)
    return [steps.mean_of(torch.where(steps.count == 1, blend, x), steps.shares)]


def _from_plain_mean(steps: Steps, more: Values) -> Values:
    is_early, count = steps.valid & (steps.count <= steps.rules.min_periods), steps.count.clamp(min=1)
    p, q = torch.where(is_early, (count - 1) / count, steps.shares.p), torch.where(is_early, 1 / count, steps.shares.q)
    return [steps.mean_of(steps.series[0], Shares(p, q))]


def _fit(name: str, acc_dtype: torch.dtype, steps: Steps, more: Values) -> Values:
    links, taken = steps.links, steps.taken
    weight = link("held weight", 1 - taken, taken, taken * steps.weight.after).after  # It does not age in a gap.
    means = [anchor.after - above.after for anchor, above in zip(steps.anchors, links.above, strict=True)]
    own = [nan_unless(steps.valid, steps.shares.p * each) for each in links.surprises]
    moments = dict(zip(steps.statistic.products, links.moments, strict=True))

    def between(i: int, j: int) -> Tensor:
        return moments[min(i, j), max(i, j)].after

    return least_squares.answers(name, acc_dtype, (steps.count, weight), means, own, between, steps.rules.eps)


# Exported programs store these names, and those of `least_squares`.
FROM_INITIAL, FROM_PLAIN_MEAN = "mean_from_initial", "mean_from_plain_mean"
_NAMED = STATISTICS | {
    FROM_INITIAL: Weighted(answers=_from_initial, more=1),
    FROM_PLAIN_MEAN: Weighted(answers=_from_plain_mean),
}


def count_of_outputs(name: str, series: int) -> int:
    name, series = without_remainders(name, series)
    return 1 if name in _NAMED else least_squares.count_of_outputs(name, series - 1)


@functools.cache
def named(name: str, series: int, acc_dtype: torch.dtype) -> Weighted:
    """Returns the exponential statistic called `name`. Only a regression depends on the number of `series`."""
    if name.startswith(EXACT):
        return named(*without_remainders(name, series), acc_dtype)._replace(more=series // 2, has_remainders=True)
    if name in _NAMED:
        return _NAMED[name]
    products = tuple(itertools.combinations_with_replacement(range(series), 2))
    return Weighted(series, products, answers=functools.partial(_fit, name, acc_dtype))

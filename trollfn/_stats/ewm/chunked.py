"""Computes exponentially weighted moments of a series that is split into parts, which are processed in parallel.

A *dry run* is a pass over a part that only finds what the part does to the state. The plain recurrence needs three dry
runs. The formulas here need two, and an adjusted mean needs only one.

Once the weights are known, so is the share of the total weight that a block of values has at its end. The block is
summarised as if nothing came before it, and then enters the recurrence as one value that has a spread of its own. In
this way a *run* (the consecutive steps of one thread) enters its part, and a part enters its series.
"""

import functools
import itertools
import operator
from collections.abc import Sequence

import torch
from torch import Tensor

from trollfn._ir.monoids import Values
from trollfn._ir.recurrences import link, tally
from trollfn._stats.arithmetic import first_valid, total
from trollfn._stats.ewm.formulas import (
    MomentLinks,
    Shares,
    Spread,
    Steps,
    Weighted,
    anchors_of,
    changes_of,
    flatness,
    moment_links,
    shares_of,
)


def of_step(steps: Steps) -> Values:
    return [steps.valid, *steps.shares, *steps.series]


def of_run(statistic: Weighted, run: Sequence[Values]) -> Values:
    """Folds the `of_step` values of a run into one step, followed by the run's spread.

    The folded step has the same fields as `of_step`, and holds the run's last values.
    """
    valid, ps, qs, *series = zip(*run, strict=True)
    kept = list(itertools.accumulate(reversed(ps), operator.mul))
    weights = [qs[-1], *(q * later for q, later in zip(qs[-2::-1], kept, strict=False))]  # newest first, as all below
    share = total(weights)
    weights = [weight * torch.where(share > 0, share.reciprocal(), 0) for weight in weights]

    def mean(terms: Sequence[Tensor]) -> Tensor:
        return total(weight * term for weight, term in zip(weights, terms, strict=True))

    items = [list(zip(valid, values, strict=True))[::-1] for values in series]
    lasts = [first_valid(each) for each in items]
    below = [[torch.where(flag, last - x, 0) for flag, x in each] for last, each in zip(lasts, items, strict=True)]
    above = [mean(each) for each in below]
    deviations = [[level - each for each in distances] for level, distances in zip(above, below, strict=True)]
    moments = [
        total(weight * dx * dy for weight, dx, dy in zip(weights, deviations[i], deviations[j], strict=True))
        for i, j in statistic.products
    ]
    pairs = 2 * mean([torch.zeros_like(share), *itertools.accumulate(weights[:-1])])
    return [functools.reduce(operator.or_, valid), kept[-1], share, *lasts, *above, *moments, pairs]


def _spread(statistic: Weighted, fields: Values) -> Spread:
    return Spread(fields[: statistic.series], fields[statistic.series : -1], fields[-1])


def _ends(links: MomentLinks) -> list[Tensor]:
    return [each.after for each in (*links.above, *links.moments, links.pairs)]


def over_runs(statistic: Weighted, inputs: Values) -> Values:
    """Combines the runs of a part. The link "share" is the part's share so far, which is the weight of its moments."""
    occupied, kept, share, *rest = inputs
    changes = changes_of(rest[: statistic.series], occupied, anchors_of(rest[: statistic.series], occupied))
    shares = shares_of(link("share", kept, share, share).before * kept, share, occupied, may_vanish=True)
    return _ends(moment_links(shares, changes, statistic.products, _spread(statistic, rest[statistic.series :])))


def given_to_parts(statistic: Weighted) -> tuple[tuple[str, str], ...]:
    series = range(statistic.series)
    spread = [*(f"above {i}" for i in series), *(f"moment {i}{j}" for i, j in statistic.products), "pairs"]
    lasts = [(f"last {i}", when) for when in ("end", "start") for i in series]
    return ("share", "factor"), ("share", "offset"), *lasts, *((name, "offset") for name in spread)


def over_parts(statistic: Weighted, inputs: Values) -> Values:
    """Combines the parts of a series. `given_to_parts` names the inputs."""
    p, q, *rest = inputs
    count = statistic.series
    changes = [end - start for end, start in zip(rest[:count], rest[count : 2 * count], strict=True)]
    return _ends(moment_links(Shares(p, q), changes, statistic.products, _spread(statistic, rest[2 * count :])))


def mean_over_parts(maps: Values) -> Values:
    """Implements `LinearRecurrence.over_parts` for an adjusted mean.

    In the dry run, everything before a part had weight 1, and ended with the share `p`. That is at most a half unless
    the part has no value, so 1 - p keeps its digits. The weight's own affine map gives the true shares more exactly,
    but a gap at the end of the part can make it underflow.
    """
    (_, kept, p, *_), (taken, gained, offset, *flat) = maps[: len(maps) // 2], maps[len(maps) // 2 :]
    count, weight = tally("count", taken), link("weight", kept, 1 - kept, gained)
    is_faint, has_value = gained < 2.0**-20, p < 1
    old, new = weight.before * torch.where(is_faint, p, kept), torch.where(is_faint, 1 - p, gained)
    shares = shares_of(old, new, has_value, may_vanish=False)
    links = [count, weight, shares.link("total", torch.where(has_value, shares.q * offset / (1 - p), 0))]
    if flat:
        links += flatness(flat[0], taken > 0, count.before == 0, flat[1] > 0)
    return [each.after for each in links]

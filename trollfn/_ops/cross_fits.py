"""Fits a cross-sectional regression that has too many regressors for one kernel, in differentiable tensor operations.

Each group's co-moments are one matrix product in the widest float, and its equations are solved once. A rolling fit
instead takes each pair of series in turn, since its windows overlap.
"""

import math

import torch
from torch import Tensor

from trollfn._eager.basics import taken, widest
from trollfn._ir.intrinsics import is_finite
from trollfn._ir.options import Windows
from trollfn._ops.algebras import Names, Tensors
from trollfn._ops.indexing.grouping import Grouping, OneGroup
from trollfn._stats.arithmetic import all_finite, nan_unless
from trollfn._stats.moments.large_integers import without_remainders
from trollfn._stats.regression.least_squares import Equations
from trollfn._stats.regression.wide_fits import ABSENT, solved


def _last_where(flags: Tensor, groups: Grouping | OneGroup) -> Tensor:
    """Returns the position of each group's last member whose flag is set. Without one it returns any position."""
    slots = torch.arange(flags.shape[-1], device=flags.device)
    latest = slots.where(groups.sorted(flags), 0).cummax(-1).values
    return taken(groups.order, taken(latest, groups.edges[..., 1:] - 1))


def _centred(
    series: Tensors, count: int, valid: Tensor, shares: Tensor, groups: Grouping | OneGroup
) -> tuple[Tensor, Tensor]:
    """Returns each group's means, and each member's deviations from them, with the series along a first dimension.

    One member's values are subtracted first, so that the data's level costs no digits. The `series` after the first
    `count` are the remainders of those.
    """
    values = torch.stack(list(series)).where(valid, 0)
    anchors = taken(values.detach(), _last_where(shares > 0, groups))
    differences = (values - groups.spread(anchors)).where(valid, 0)
    differences = differences if len(series) == count else differences[:count] + differences[count:]
    offsets = groups.sums(shares * differences)
    return anchors[:count] + offsets, (differences - groups.spread(offsets)).where(valid, 0)


def results_of(inputs: Tensors, names: Names, windows: Windows, grouping: Grouping | None) -> Tensors:
    dtype, inputs = inputs[windows.has_weights].dtype, [each.to(widest(each.device)) for each in inputs]
    series, valid, groups = inputs[windows.has_weights :], all_finite(inputs), grouping or OneGroup(inputs[0])
    count, ones = without_remainders(names[0], len(series))[1], valid.to(series[0].dtype)
    weights = inputs[0].where(valid, 0) if windows.has_weights else ones
    counted = torch.stack([weights, ones, (weights > 0).to(ones.dtype), (weights < 0).to(ones.dtype)])
    (weight, valid_count, rows, negatives), size = groups.sums(counted), groups.edges.diff()
    shares = weights / groups.spread(weight.where(weight > 0, 1))
    means, deviations = _centred(series, count, valid, shares, groups)
    moments, zeros = groups.products(shares * deviations, deviations), torch.zeros_like(means)

    is_sound = (weight > 0) & (negatives == 0) & ((valid_count == size) | (not windows.propagate))
    rows = rows.where((size if windows.propagate else valid_count) >= windows.min_periods, ABSENT)
    of_y = means[0], zeros[0], nan_unless(is_sound, moments[0, 0])
    equations = Equations(rows, weight, *of_y, means[1:], zeros[1:], moments[0, 1:], moments[1:, 1:])
    answers = solved(equations, names[0], windows.eps, math.nan, windows.acc_dtype, differentiable=True)

    # That gave the residual at the means. A member's own follows from its deviations.
    slopes = torch.stack(answers[: count - 1])
    explained = (groups.spread(slopes.where(is_finite(slopes), 0)) * deviations[1:]).sum(0)
    residual = groups.spread(answers[count + 1]) + (deviations[0] - explained)
    residual = nan_unless(valid & is_finite(residual), residual)
    results = [groups.spread(each.where(rows != ABSENT, windows.fill_value).to(dtype)) for each in answers]
    results[count + 1] = residual.where(groups.spread(rows != ABSENT), windows.fill_value).to(dtype)
    return results

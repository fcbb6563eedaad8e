"""Works out any cross-sectional statistic with the ops of its rolling twin, in code that every transform sees through.

The series are sorted by group, which makes each group a range of positions. A statistic that is the same for a whole
group is then one query for each range. Any other is a rolling window that reaches both ends of its segment.
"""

import math

import torch
from torch import Tensor

from trollfn._eager.basics import taken, widest
from trollfn._ir.intrinsics import is_finite
from trollfn._ir.options import Windows
from trollfn._ops.algebras import Names, Tensors
from trollfn._ops.indexing.grouping import Grouping
from trollfn._ops.reduce import reduce_op
from trollfn._ops.select import select_op
from trollfn._stats.arithmetic import all_finite, total
from trollfn._stats.moments.large_integers import without_remainders
from trollfn._stats.regression.least_squares import MODELS
from trollfn._stats.regression.wide_fits import ABSENT, is_wide


def varying_output(inputs: Tensors, names: Names, windows: Windows) -> int | None:
    """Returns the index of the output that differs between the members of a group, if there is one."""
    name, series = without_remainders(names[0], len(inputs) - windows.has_weights)
    if name in MODELS:
        return series + 1  # The residual follows the coefficients, the intercept and r2.
    return 0 if name in ("zscore", "rank") else None


def _for_each_position(inputs: Tensors, names: Names, windows: Windows, grouping: Grouping | None) -> Tensors:
    op = select_op if names[0] == "rank" else reduce_op
    if grouping is None:
        return op(inputs, names, windows)
    results = op([grouping.sorted(each) for each in inputs], names, windows._replace(segments=grouping.numbers))
    return [grouping.unsorted(each) for each in results]


class _Queries:
    """One query for each group, on the sorted inputs. Without a `grouping`, all the series are one group."""

    def __init__(self, inputs: Tensors, windows: Windows, grouping: Grouping | None) -> None:
        x, self._grouping, self._length = inputs[0], grouping, inputs[0].shape[-1]
        if grouping is None:
            self.inputs, edges = inputs, (torch.arange(2, device=x.device) * self._length)[(None,) * (x.ndim - 1)]
        else:
            self.inputs, edges = [grouping.sorted(each) for each in inputs], grouping.edges
        low, self.high = edges[..., :-1], edges[..., 1:]
        self.windows = windows._replace(segments=None, low=low, high=self.high, own=low.clamp(max=self._length - 1))

    def spread(self, answers: Tensor) -> Tensor:
        if self._grouping is None:
            return answers.expand(*answers.shape[:-1], self._length)
        return self._grouping.spread(answers)


def _wide_fit(inputs: Tensors, names: Names, windows: Windows, grouping: Grouping | None) -> Tensors:
    """Solves each group's equations once, where a rolling fit would solve them for every member.

    The query gives the residual of the group's last valid member. The other residuals follow from their differences
    to that member, which lose no digits to the data's level.
    """
    dtype, inputs = inputs[windows.has_weights].dtype, [each.to(widest(each.device)) for each in inputs]
    queries, count = (
        _Queries(inputs, windows, grouping),
        without_remainders(names[0], len(inputs) - windows.has_weights)[1],
    )
    position = torch.arange(inputs[0].shape[-1], device=inputs[0].device)
    last_valid = position.where(all_finite(queries.inputs), 0).cummax(-1).values
    own = taken(last_valid, queries.high - 1)
    answers = reduce_op(queries.inputs, names, queries.windows._replace(own=own, fill_value=ABSENT))
    results = [queries.spread(each) for each in answers]
    is_defined = all_finite(inputs) & is_finite(results[count + 1])
    pairs = list(zip(inputs, queries.inputs, strict=True))[windows.has_weights :]
    gaps = [(each - queries.spread(taken(ordered, own))).where(is_defined, 0) for each, ordered in pairs]
    y, *xs = [total(gaps[index::count]) for index in range(count)]  # This adds any remainders to their series.
    explained = total([slope.where(is_defined, 0) * x for slope, x in zip(results, xs, strict=False)])
    results[count + 1] = (results[count + 1] + (y - explained)).where(is_defined, math.nan)
    is_present = results[count] != ABSENT  # No r2 is negative.
    return [each.where(is_present, windows.fill_value).to(dtype) for each in results]


def results_of(inputs: Tensors, names: Names, windows: Windows, grouping: Grouping | None) -> Tensors:
    if is_wide(names[0], len(inputs) - windows.has_weights):
        return _wide_fit(inputs, names, windows, grouping)
    if varying_output(inputs, names, windows) is not None:
        return _for_each_position(inputs, names, windows, grouping)
    queries = _Queries(inputs, windows, grouping)
    if names[0] != "quantile":
        return [queries.spread(each) for each in reduce_op(queries.inputs, names, queries.windows)]
    (answers,) = select_op(queries.inputs, names, queries.windows)
    return [queries.spread(answers.movedim(-1, 0)).movedim(0, -1)]

"""Works out any cross-sectional statistic with the ops of its rolling twin, in code that every transform sees through.

The series are sorted by group, which makes each group a range of positions. A statistic that is the same for a whole
group is then one query for each range. Any other is a rolling window that reaches both ends of its segment.
"""

from trollfn._ir.options import Windows
from trollfn._ops import cross_fits
from trollfn._ops.algebras import Names, Tensors
from trollfn._ops.indexing.grouping import Grouping, OneGroup
from trollfn._ops.reduce import reduce_op
from trollfn._ops.select import select_op
from trollfn._stats.moments.large_integers import without_remainders
from trollfn._stats.regression.least_squares import MODELS
from trollfn._stats.regression.wide_fits import is_wide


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


def _for_each_group(inputs: Tensors, names: Names, windows: Windows, groups: Grouping | OneGroup) -> Tensors:
    low, high, inputs = groups.edges[..., :-1], groups.edges[..., 1:], [groups.sorted(each) for each in inputs]
    queries = windows._replace(segments=None, low=low, high=high, own=high - 1)
    if names[0] != "quantile":
        return [groups.spread(each) for each in reduce_op(inputs, names, queries)]
    (answers,) = select_op(inputs, names, queries)
    return [groups.spread(answers.movedim(-1, 0)).movedim(0, -1)]


def results_of(inputs: Tensors, names: Names, windows: Windows, grouping: Grouping | None) -> Tensors:
    if is_wide(names[0], len(inputs) - windows.has_weights):
        return cross_fits.results_of(inputs, names, windows, grouping)
    if varying_output(inputs, names, windows) is not None:
        return _for_each_position(inputs, names, windows, grouping)
    return _for_each_group(inputs, names, windows, grouping or OneGroup(inputs[0]))

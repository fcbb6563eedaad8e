"""Checks the arguments that only a cross-sectional call has.

Such a call then takes the same path as a rolling one, with the dimension `across` in the place of time.
"""

from trollfn._frontend import checks, labels
from trollfn._frontend.call import Call


def along_series(call: Call) -> Call:
    """Returns the call with `across` as its `dim`, and with its groups as `segments`, so that they are not sorted."""
    name, across, groups = call.function.name, call.options["across"], call.options["groups"]
    ids = {} if groups is None else {"groups": checks.segments(name, groups, "groups")}
    shape = checks.common_shape(name, call.series)
    ndim = max([len(shape), *[each.ndim for each in ids.values()]])
    if len(shape) == 1 and checks.integer(name, "across", across) == -2:
        remedy = "For a long table, pass across=0 and its dates as groups"
        raise checks.wrong_value(name, "across", "0 for a series with one dimension", across, remedy)
    axis = checks.axis(name, across, ndim, argument="across")
    ids = labels.laid_along_time(name, ids, shape, axis, ndim, "across")
    labels.require_no_growth(name, ids, shape)
    checks.common_shape(name, {**call.series, **ids})
    if call.function.statistic == "statistic":  # A user's functions may not fuse, so they go as a rolling window does.
        return call.with_options(dim=across, segments=None)
    return call.with_options(dim=across, segments=groups, groups=None)

"""The op `select`, for tests that give it windows that no public function makes."""

from trollfn._ops.select import select_op


def quantiles(x, qs, windows):
    return select_op([x], ["quantile", "linear"], windows._replace(parameters=qs))[0]


def ranks(x, windows, method="average", ascending=True, pct=False):
    return select_op([x], ["rank", method], windows._replace(sizes=[int(ascending), int(pct)]))[0]

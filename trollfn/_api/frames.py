"""What the rolling and expanding functions share: their window options, and the calls to the ops."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from trollfn._api import checks
from trollfn._api.series import Series, prepare
from trollfn._ops.order import quantile_op, rank_op
from trollfn._ops.statistics import is_count, window_op
from trollfn._ops.times import time_windows_op
from trollfn._ops.weighted import weighted_op
from trollfn._ops.windows import Limits

Closed = Literal["right", "left", "both", "neither"]
NanPolicy = Literal["omit", "propagate"]
Interpolation = Literal["linear", "lower", "higher", "midpoint", "nearest"]
RankMethod = Literal["average", "min", "max"]
Ties = Literal["oldest", "newest"]

_ONE_PASS = (
    *("count", "sum", "mean", "prod", "var", "std", "sem", "zscore", "skew", "kurt"),
    *("min", "max", "argmin", "argmax", "first", "last"),
)


class Regression(NamedTuple):
    """The least-squares line of each window. `residual` is the output position's own value less its fitted value."""

    slope: Tensor
    intercept: Tensor
    r2: Tensor
    residual: Tensor


class Period(NamedTuple):
    """A window in the units of `times`."""

    times: Tensor
    window: float
    center: bool
    closed: Closed


class Frame(NamedTuple):
    """The checked window options of a call to `function`.

    Output t covers what lies in [t - before, t + after], in its own segment, and in its period.
    """

    function: str
    before: int
    after: int
    min_periods: int
    step: int
    dim: int
    propagate: bool
    fill_value: float
    segments: Tensor | None = None
    period: Period | None = None

    def prepare(self, named: dict[str, Tensor], acc_dtype: torch.dtype | None = None) -> Series:
        times = None if self.period is None else self.period.times
        return prepare(self.function, named, self.dim, acc_dtype, None, times, self.segments)

    def limits(self, series: Series) -> Limits:
        """This is work, so every check comes before it."""
        if self.period is None:
            return series.segments, None, None
        return None, *time_windows_op(*series.clocks(), self.function, *self.period[1:])

    def window(self, series: Series, counts_only: bool = False) -> tuple[int, int, int, bool, float]:
        dtype = torch.promote_types(series.dtype, torch.float32) if counts_only else series.dtype
        return (
            self.before,
            self.after,
            self.min_periods,
            self.propagate,
            checks.fill(self.function, self.fill_value, dtype),
        )

    def statistics(
        self,
        names: Sequence[str],
        named: dict[str, Tensor],
        acc_dtype: torch.dtype | None = None,
        ddof: int = 0,
        eps: float = 0.0,
    ) -> list[Tensor]:
        series = self.prepare(named, acc_dtype)
        options = (series.acc_dtype, checks.integer(self.function, "ddof", ddof, 0), checks.epsilon(self.function, eps))
        counts = [is_count(name) for name in names]
        window = self.window(series, all(counts))
        results = window_op(series.x, series.y, *self.limits(series), names, *options, *window)
        return [series.restored(result, self.step, count) for result, count in zip(results, counts, strict=True)]

    def statistic(
        self, name: str, x: Tensor, acc_dtype: torch.dtype | None = None, ddof: int = 0, eps: float = 0.0
    ) -> Tensor:
        return self.statistics([name], {"x": x}, acc_dtype, ddof, eps)[0]

    def several(self, stats: Sequence[str], x: Tensor, acc_dtype: torch.dtype | None, ddof: int) -> dict[str, Tensor]:
        if not isinstance(stats, (list, tuple)):
            raise checks.wrong_type(self.function, "stats", "a list or tuple of names", stats)
        if not stats:
            raise checks.wrong_value(self.function, "stats", "at least one name", stats)
        keys = list({checks.choice(self.function, "each of stats", name, _ONE_PASS): None for name in stats})
        names = [f"{key}_oldest" if key.startswith("arg") else key for key in keys]
        return dict(zip(keys, self.statistics(names, {"x": x}, acc_dtype, ddof), strict=True))

    def pair_statistic(self, name: str, x: Tensor, y: Tensor, acc_dtype: torch.dtype | None, ddof: int = 0) -> Tensor:
        return self.statistics([name], {"x": x, "y": y}, acc_dtype, ddof)[0]

    def position(self, name: str, x: Tensor, ties: Ties) -> Tensor:
        return self.statistic(with_ties(self.function, name, ties), x)

    def regression(self, y: Tensor, x: Tensor | None, acc_dtype: torch.dtype | None) -> Regression:
        named = {"y": y} if x is None else {"y": y, "x": x}
        return Regression(*self.statistics(["slope", "intercept", "r2", "residual"], named, acc_dtype))

    def quantile(self, x: Tensor, q: float | Sequence[float], interpolation: Interpolation) -> Tensor:
        series = self.prepare({"x": x})
        several = isinstance(q, (list, tuple, range)) or (not isinstance(q, (float, int, Tensor)) and _is_vector(q))
        asked: Any = q if several else [q]
        qs = [checks.number(self.function, "q", each, "a number or a sequence of numbers") for each in asked]
        if not qs or not all(0 <= each <= 1 for each in qs):
            raise checks.wrong_value(self.function, "q", "one or more numbers in [0, 1]", q)
        checks.choice(
            self.function, "interpolation", interpolation, ("linear", "lower", "higher", "midpoint", "nearest")
        )
        window = self.window(series)
        result = quantile_op(series.x, *self.limits(series), qs, interpolation, *window)
        return series.restored(result.movedim(-1, 0) if several else result.squeeze(-1), self.step)

    def rank(self, x: Tensor, method: RankMethod, ascending: bool, pct: bool) -> Tensor:
        series = self.prepare({"x": x})
        checks.choice(self.function, "method", method, ("average", "min", "max"))
        flags = checks.flag(self.function, "ascending", ascending), checks.flag(self.function, "pct", pct)
        window = self.window(series, True)
        return series.restored(rank_op(series.x, *self.limits(series), method, *flags, *window), self.step, True)

    def weighted(self, x: Tensor, weights: Tensor, normalise: bool, acc_dtype: torch.dtype | None) -> Tensor:
        series = self.prepare({"x": x}, acc_dtype)
        if weights.device != x.device:
            raise checks.wrong_value(self.function, "weights", f"on {x.device}, as x is", str(weights.device))
        weights = weights if weights.is_floating_point() else weights.to(series.acc_dtype)
        weights = weights[(None,) * (series.x.ndim - 1)]
        result = weighted_op(series.x, weights, *self.limits(series), normalise, *self.window(series))
        return series.restored(result, self.step)


def with_ties(function: str, name: str, ties: Ties) -> str:
    return f"{name}_{checks.choice(function, 'ties', ties, ('oldest', 'newest'))}"


def _is_vector(array: object) -> bool:
    return getattr(array, "ndim", 0) == 1


def _propagates(function: str, nan_policy: NanPolicy) -> bool:
    return checks.choice(function, "nan_policy", nan_policy, ("omit", "propagate")) == "propagate"


def rolling(
    function: str,
    window: Any,
    min_periods: int | None,
    center: bool,
    closed: Closed,
    step: int,
    dim: int,
    nan_policy: NanPolicy,
    fill_value: float,
    times: Tensor | None,
    segments: Tensor | None,
) -> Frame:
    checks.choice(function, "closed", closed, ("right", "left", "both", "neither"))
    center = checks.flag(function, "center", center)
    common = (checks.integer(function, "step", step, 1), dim, _propagates(function, nan_policy), fill_value, segments)
    size = 1 if times is not None else checks.integer(function, "window", window, 1)
    least = size if min_periods is None else checks.integer(function, "min_periods", min_periods, 0)
    if times is not None:
        period = Period(times, checks.duration(function, "window", window), center, closed)
        return Frame(function, checks.UNBOUNDED, checks.UNBOUNDED if center else 0, least, *common, period)
    if least > size:
        raise checks.wrong_value(function, "min_periods", f"at most the window, {window}", min_periods)
    ahead = (size - 1) // 2 if center else 0
    before = size - ahead - (0 if closed in ("left", "both") else 1)
    after = ahead - (1 if closed in ("left", "neither") else 0)
    return Frame(function, before, after, least, *common)


def weighted(
    function: str,
    weights: Tensor,
    min_periods: int | None,
    center: bool,
    closed: Literal["right", "left"],
    step: int,
    dim: int,
    nan_policy: NanPolicy,
    fill_value: float,
    segments: Tensor | None,
) -> Frame:
    if checks.real_tensor(function, "weights", weights).ndim != 1 or weights.shape[0] == 0:
        raise checks.wrong_value(function, "weights", "a one-dimensional tensor that is not empty", weights)
    checks.choice(function, "closed", closed, ("right", "left"))  # The other two have no weight for each position.
    return rolling(
        function, weights.shape[0], min_periods, center, closed, step, dim, nan_policy, fill_value, None, segments
    )


def expanding(
    function: str, min_periods: int, dim: int, nan_policy: NanPolicy, fill_value: float, segments: Tensor | None
) -> Frame:
    least = checks.integer(function, "min_periods", min_periods, 0)
    return Frame(function, checks.UNBOUNDED, 0, least, 1, dim, _propagates(function, nan_policy), fill_value, segments)

"""What the rolling and expanding functions share: their window options, and the calls to the ops."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from trollfn._api import checks, integers
from trollfn._api.series import Series, name_of, prepare
from trollfn._ops.joint import joint_op
from trollfn._ops.order import quantile_op, rank_op
from trollfn._ops.statistics import is_count, window_op
from trollfn._ops.times import time_windows_op, varying_time_windows_op
from trollfn._ops.weighted import weighted_op
from trollfn._options import Windows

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


class From(NamedTuple):
    """A stream gives this as a call's `step`. The outputs before it may then hold anything, or be left out."""

    position: int


class Period(NamedTuple):
    """A window in the units of `times`."""

    times: Tensor
    window: float
    center: bool
    closed: Closed

    def bounds(self, function: str, series: Series) -> tuple[Tensor, Tensor]:
        if torch.compiler.is_compiling() and isinstance(self.window, float) and _varies(self.window):
            window = torch.ones((1,) * series.x.ndim, dtype=torch.float64, device="cpu") * self.window
            return varying_time_windows_op(*series.clocks(), window, function, self.center, self.closed)  # type: ignore[no-any-return]
        return time_windows_op(*series.clocks(), function, self.window, self.center, self.closed)  # type: ignore[no-any-return]


def _varies(number: float) -> bool:
    from torch.fx.experimental.symbolic_shapes import has_static_value  # The compiler has loaded it.

    return not has_static_value(number)


class Frame(NamedTuple):
    """The checked window options of a call to `function`. With a `period`, its outputs cover only what lies in that."""

    function: str
    windows: Windows
    dim: int
    step: int = 1
    period: Period | None = None

    def prepare(
        self,
        named: dict[str, Tensor],
        acc_dtype: torch.dtype | None = None,
        parameters: dict[str, Tensor] | None = None,
        dtype: torch.dtype | None = None,
    ) -> Series:
        times = None if self.period is None else self.period.times
        return prepare(self.function, named, self.dim, acc_dtype, parameters, times, self.windows.segments, dtype)

    def _of_integers(self, series: Series) -> Windows:
        """No integer is missing, and none can stand for the answer of an empty window."""
        windows, period = self.windows, self.period
        holds_own = windows.after >= 0 if period is None else period.center or period.closed in ("right", "both")
        fill = integers.fill(self.function, windows.fill_value, series.dtype, windows.min_periods > 1 or not holds_own)
        return windows._replace(
            min_periods=max(windows.min_periods, 1),
            propagate=False,
            fill_value=float(fill - fill % 2**11),
            eps=float(fill % 2**11),
            segments=series.segments,
            acc_dtype=series.acc_dtype,
        )

    def over(self, series: Series, counts_only: bool = False, ddof: int = 0, eps: float = 0.0) -> Windows:
        """What the ops take. Reading times is work, so every other check comes before this."""
        if series.dtype.is_floating_point:
            dtype = torch.promote_types(series.dtype, torch.float32) if counts_only else series.dtype
            asked, function = self.windows, self.function
            windows = Windows(  # `_replace` takes twice as long, which a small call notices.
                asked.before,
                asked.after,
                asked.min_periods,
                asked.propagate,
                checks.fill(function, asked.fill_value, dtype),
                series.segments,
                acc_dtype=series.acc_dtype,
                ddof=checks.integer(function, "ddof", ddof, 0),
                eps=checks.epsilon(function, eps),
                skip=asked.skip,
            )
        else:
            windows = self._of_integers(series)
        if self.period is None:
            return windows
        low, high = self.period.bounds(self.function, series)
        return windows._replace(segments=None, low=low, high=high)

    def selection(self, name: str, x: Tensor, dtype: torch.dtype | None) -> Tensor:
        series = self.prepare({"x": x}, dtype=dtype)
        return series.restored(window_op(series.x, None, [name], self.over(series))[0], self.step)

    def statistics(
        self,
        names: Sequence[str],
        named: dict[str, Tensor],
        acc_dtype: torch.dtype | None = None,
        ddof: int = 0,
        eps: float = 0.0,
        weights: Tensor | None = None,
    ) -> list[Tensor]:
        if weights is not None:
            series, results = self.joint(name_of(self.function), named, weights, acc_dtype, ddof, eps)
            return [series.restored(each, self.step) for each in results]
        series = self.prepare(named, acc_dtype)
        counts = [is_count(name) for name in names]
        results = window_op(series.x, series.y, names, self.over(series, all(counts), ddof, eps))
        return [series.restored(result, self.step, count) for result, count in zip(results, counts, strict=True)]

    def joint(
        self,
        name: str,
        named: dict[str, Tensor],
        weights: Tensor | None,
        acc_dtype: torch.dtype | None,
        ddof: int = 0,
        eps: float = 0.0,
    ) -> tuple[Series, list[Tensor]]:
        """A fit, or a statistic under sample weights. Its results are not yet restored."""
        has_weights = weights is not None
        series = self.prepare(named if weights is None else {**named, "sample_weights": weights}, acc_dtype)
        inputs = weights_first(series, has_weights)
        return series, joint_op(inputs, name, has_weights, self.over(series, False, ddof, eps))

    def statistic(
        self,
        name: str,
        x: Tensor,
        acc_dtype: torch.dtype | None = None,
        ddof: int = 0,
        eps: float = 0.0,
        weights: Tensor | None = None,
    ) -> Tensor:
        return self.statistics([name], {"x": x}, acc_dtype, ddof, eps, weights)[0]

    def several(self, stats: Sequence[str], x: Tensor, acc_dtype: torch.dtype | None, ddof: int) -> dict[str, Tensor]:
        if not isinstance(stats, (list, tuple)):
            raise checks.wrong_type(self.function, "stats", "a list or tuple of names", stats)
        if not stats:
            raise checks.wrong_value(self.function, "stats", "at least one name", stats)
        keys = list({checks.choice(self.function, "each of stats", name, _ONE_PASS): None for name in stats})
        names = [f"{key}_oldest" if key.startswith("arg") else key for key in keys]
        return dict(zip(keys, self.statistics(names, {"x": x}, acc_dtype, ddof), strict=True))

    def pair_statistic(
        self,
        name: str,
        x: Tensor,
        y: Tensor,
        acc_dtype: torch.dtype | None,
        ddof: int = 0,
        weights: Tensor | None = None,
    ) -> Tensor:
        return self.statistics([name], {"x": x, "y": y}, acc_dtype, ddof, weights=weights)[0]

    def position(self, name: str, x: Tensor, ties: Ties) -> Tensor:
        return self.statistic(with_ties(self.function, name, ties), x)

    def regression(
        self, y: Tensor, x: Tensor | None, acc_dtype: torch.dtype | None, weights: Tensor | None
    ) -> Regression:
        named = {"y": y} if x is None else {"y": y, "x": x}
        return Regression(*self.statistics(["slope", "intercept", "r2", "residual"], named, acc_dtype, weights=weights))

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
        result = quantile_op(series.x, qs, interpolation, self.over(series))
        return series.restored(result.movedim(-1, 0) if several else result.squeeze(-1), self.step)

    def rank(self, x: Tensor, method: RankMethod, ascending: bool, pct: bool) -> Tensor:
        series = self.prepare({"x": x})
        checks.choice(self.function, "method", method, ("average", "min", "max"))
        flags = checks.flag(self.function, "ascending", ascending), checks.flag(self.function, "pct", pct)
        return series.restored(rank_op(series.x, method, *flags, self.over(series, True)), self.step, True)

    def weighted(self, x: Tensor, weights: Tensor, normalise: bool, acc_dtype: torch.dtype | None) -> Tensor:
        series = self.prepare({"x": x}, acc_dtype)
        if weights.device != x.device:
            raise checks.wrong_value(self.function, "weights", f"on {x.device}, as x is", str(weights.device))
        weights = weights if weights.is_floating_point() else weights.to(series.acc_dtype)
        weights = weights[(None,) * (series.x.ndim - 1)]
        return series.restored(weighted_op(series.x, weights, normalise, self.over(series)), self.step)


def weights_first(series: Series, has_weights: bool) -> list[Tensor]:
    """As the ops take them. They are prepared last, so that a message names the values' shape."""
    return [series.tensors[-1], *series.tensors[:-1]] if has_weights else series.tensors


def with_ties(function: str, name: str, ties: Ties) -> str:
    return f"{name}_{checks.choice(function, 'ties', ties, ('oldest', 'newest'))}"


def drawdown_name(function: str, relative: bool) -> str:
    return "relative_max_drawdown" if checks.flag(function, "relative", relative) else "max_drawdown"


def _is_vector(array: object) -> bool:
    return getattr(array, "ndim", 0) == 1


def _propagates(function: str, nan_policy: NanPolicy) -> bool:
    return checks.choice(function, "nan_policy", nan_policy, ("omit", "propagate")) == "propagate"


def checked_closed(function: str, closed: Closed) -> str:
    return checks.choice(function, "closed", closed, ("right", "left", "both", "neither"))


def rolling(
    function: str,
    window: Any,
    min_periods: int | None,
    center: bool,
    closed: Closed,
    step: int | From,
    dim: int,
    nan_policy: NanPolicy,
    fill_value: float,
    times: Tensor | None,
    segments: Tensor | None,
) -> Frame:
    checked_closed(function, closed)
    center = checks.flag(function, "center", center)
    step, skip = (1, step.position) if isinstance(step, From) else (checks.integer(function, "step", step, 1), 0)
    propagate = _propagates(function, nan_policy)
    size = 1 if times is not None else checks.integer(function, "window", window, 1)
    least = size if min_periods is None else checks.integer(function, "min_periods", min_periods, 0)
    if times is not None:
        period = Period(times, checks.duration(function, "window", window), center, closed)
        after = checks.UNBOUNDED if center else 0
        windows = Windows(checks.UNBOUNDED, after, least, propagate, fill_value, segments, skip=skip)
        return Frame(function, windows, dim, step, period)
    if least > size:
        raise checks.wrong_value(function, "min_periods", f"at most the window, {window}", min_periods)
    ahead = (size - 1) // 2 if center else 0
    before = size - ahead - (0 if closed in ("left", "both") else 1)
    after = ahead - (1 if closed in ("left", "neither") else 0)
    return Frame(function, Windows(before, after, least, propagate, fill_value, segments, skip=skip), dim, step)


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
    function: str,
    min_periods: int,
    dim: int,
    nan_policy: NanPolicy,
    fill_value: float,
    segments: Tensor | None,
    step: int = 1,
) -> Frame:
    least = checks.integer(function, "min_periods", min_periods, 0)
    windows = Windows(checks.UNBOUNDED, 0, least, _propagates(function, nan_policy), fill_value, segments)
    return Frame(function, windows, dim, checks.integer(function, "step", step, 1))

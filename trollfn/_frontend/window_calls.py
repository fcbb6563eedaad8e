"""What the rolling and expanding functions share once their window options are checked: the calls to the ops."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from trollfn._frontend import checks, integers
from trollfn._frontend.data_windows import Span, every_so_many
from trollfn._frontend.series import Series, Use, has_remainders, prepare, use_of
from trollfn._ir.options import Windows
from trollfn._ir.records import compilable
from trollfn._ops.joint import joint_op
from trollfn._ops.multi_window import SWEPT, sweep_op
from trollfn._ops.registration import given
from trollfn._ops.select import quantile_op, rank_op
from trollfn._ops.statistics import is_count, window_op
from trollfn._ops.weighted import weighted_op
from trollfn._stats.means import rescaled
from trollfn._stats.registry import REGRESSION

Result = TypeVar("Result")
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


@compilable
class Frame(NamedTuple):
    """The checked window options of a call to `function`. With a `span`, its outputs cover only what lies in that.

    Every `stride`-th output is worked out, and every `step`-th of those is kept. One of the two is 1.
    A call with several windows has a `sweep` of frames, one for each.
    """

    function: str
    windows: Windows
    dim: int
    step: int = 1
    span: Span | None = None
    stride: int = 1
    sweep: tuple["Frame", ...] = ()

    def each(self, work: Callable[["Frame"], Result]) -> Result:
        """`work` for each window, with the results stacked if there are several."""
        if not self.sweep:
            return work(self)
        return pytree.tree_map(_stacked, *[work(frame) for frame in self.sweep])  # type: ignore[no-any-return]

    def prepare(
        self,
        named: dict[str, Tensor],
        acc_dtype: torch.dtype | None = None,
        parameters: dict[str, Tensor] | None = None,
        dtype: torch.dtype | None = None,
        use: Use = None,
    ) -> Series:
        function, span, segments = self.function, self.span, self.windows.segments
        if span is None:
            return prepare(function, named, self.dim, acc_dtype, parameters, None, segments, dtype, None, use)
        others = [*named.values(), *(parameters or {}).values(), span.times, getattr(segments, "ids", segments)]
        windows, queries = span.shapes(function, others, self.dim)
        parameters = {**(parameters or {}), **windows}
        series = prepare(function, named, self.dim, acc_dtype, parameters, span.times, segments, dtype, queries, use)
        return span.prepared(function, series, self.windows, self.windows.skip, series.within_reach(self.stride))

    def _of_integers(self, series: Series) -> Windows:
        """No integer is missing, and only a sum has an integer answer for an empty window."""
        windows = self.windows
        least = windows.min_periods if self.function in integers.SUMS else max(windows.min_periods, 1)
        holds_own = windows.after >= 0 if self.span is None else self.span.holds_own()
        fill = integers.fill(self.function, windows.fill_value, series.dtype, least > int(holds_own))
        return windows._replace(
            min_periods=least,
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
        stride = series.within_reach(self.stride)
        if self.span is not None:
            windows = self.span.covering(self.function, series, windows, windows.skip, stride)
        if self.stride == 1 or windows.own is not None or series.x.shape[-1] == 0:
            return windows
        return every_so_many(series, windows, stride)

    def sliced(self) -> "Frame":
        """For a statistic that sees to a step by itself."""
        is_queried = self.span is not None and self.span.is_queried()
        return self if is_queried else self._replace(step=self.step * self.stride, stride=1)

    def _fuses(self) -> bool:
        return self.span is None and self.stride == 1

    def _swept(self, names: Sequence[str], series: Series, ddof: int = 0, eps: float = 0.0) -> list[Tensor]:
        """Several windows in one op, which writes each where it belongs."""
        counts = [is_count(name) for name in names]
        each = [frame.over(series, all(counts), ddof, eps) for frame in self.sweep]
        lists = [[getattr(windows, field) for windows in each] for field in SWEPT]
        results = sweep_op(series.x, series.y, names, *lists, each[0])
        pairs = zip(results, counts, strict=True)
        return [series.restored(result.movedim(-1, 0), self.step, count) for result, count in pairs]

    def selection(self, name: str, x: Tensor, dtype: torch.dtype | None) -> Tensor:
        return self.statistics([name], {"x": x}, dtype=dtype)[0]

    def statistics(
        self,
        names: Sequence[str],
        named: dict[str, Tensor],
        acc_dtype: torch.dtype | None = None,
        ddof: int = 0,
        eps: float = 0.0,
        weights: Tensor | None = None,
        dtype: torch.dtype | None = None,
    ) -> list[Tensor]:
        asked = ["linregress"] if names == REGRESSION else names
        uses = [use_of(name) for name in asked]
        is_exact = "subtracted" in uses and has_remainders(named, acc_dtype)
        if len(asked) > 1 and (is_exact or ("compared" in uses and len(set(uses)) > 1 and _is_64_bit(named["x"]))):
            # Each of these reads the integers in a form of its own.
            return [self.statistics([name], named, acc_dtype, ddof, eps)[0] for name in names]
        use: Use = "compared" if "compared" in uses else None
        if self.sweep and weights is None and self._fuses() and not is_exact:
            return self._swept(names, self.prepare(named, acc_dtype, None, dtype, use), ddof, eps)
        if self.sweep:
            return self.each(lambda frame: frame.statistics(names, named, acc_dtype, ddof, eps, weights, dtype))
        if weights is not None or (is_exact and asked[0] != "mad"):
            series, results = self.joint(asked[0], named, weights, acc_dtype, ddof, eps, dtype)
            return [series.restored(each, self.step) for each in results]
        series = self.prepare(named, acc_dtype, None, dtype, "subtracted" if is_exact else use)
        counts = [is_count(name) for name in names]
        results = window_op(series.less_the_last(), series.y, names, self.over(series, all(counts), ddof, eps))
        return [series.restored(result, self.step, count) for result, count in zip(results, counts, strict=True)]

    def joint(
        self,
        name: str,
        named: dict[str, Tensor],
        weights: Tensor | None,
        acc_dtype: torch.dtype | None,
        ddof: int = 0,
        eps: float = 0.0,
        dtype: torch.dtype | None = None,
    ) -> tuple[Series, list[Tensor]]:
        """A fit, or a statistic under sample weights or of large integers. Its results are not yet restored."""
        has_weights = weights is not None
        named = named if weights is None else {**named, "sample_weights": weights}
        series = self.prepare(named, acc_dtype, None, dtype, use_of(name))
        inputs = joint_inputs(series, has_weights)
        return series, joint_op(inputs, series.exact(name), has_weights, self.over(series, False, ddof, eps))

    def statistic(
        self,
        name: str,
        x: Tensor,
        acc_dtype: torch.dtype | None = None,
        ddof: int = 0,
        eps: float = 0.0,
        weights: Tensor | None = None,
        dtype: torch.dtype | None = None,
    ) -> Tensor:
        return self.statistics([name], {"x": x}, acc_dtype, ddof, eps, weights, dtype)[0]

    def several(
        self, stats: Sequence[str], x: Tensor, acc_dtype: torch.dtype | None, ddof: int, eps: float
    ) -> dict[str, Tensor]:
        if not isinstance(stats, (list, tuple)):
            raise checks.wrong_type(self.function, "stats", "a list or tuple of names", stats)
        if not checks.listed(self.function, "stats", stats):
            raise checks.wrong_value(self.function, "stats", "at least one name", stats)
        keys = list({checks.choice(self.function, "each of stats", name, _ONE_PASS): None for name in stats})
        names = [f"{key}_oldest" if key.startswith("arg") else key for key in keys]
        return dict(zip(keys, self.statistics(names, {"x": x}, acc_dtype, ddof, eps), strict=True))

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
        return Regression(*self.statistics(REGRESSION, named, acc_dtype, weights=weights))

    def quantile(self, x: Tensor, q: float | Sequence[float], interpolation: Interpolation) -> Tensor:
        if self.sweep:
            return self.each(lambda frame: frame.quantile(x, q, interpolation))
        series = self.prepare({"x": x})
        several = isinstance(q, (list, tuple, range)) or (not isinstance(q, (float, int, Tensor)) and _is_vector(q))
        asked = checks.listed(self.function, "q", q) if several else [q]
        qs = [checks.number(self.function, "q", each, "a number or a sequence of numbers") for each in asked]
        if not qs or not all(0 <= each <= 1 for each in qs):
            raise checks.wrong_value(self.function, "q", "one or more numbers in [0, 1]", q)
        checks.choice(
            self.function, "interpolation", interpolation, ("linear", "lower", "higher", "midpoint", "nearest")
        )
        result = quantile_op(series.x, qs, interpolation, self.over(series))
        return series.restored(result.movedim(-1, 0) if several else result.squeeze(-1), self.step)

    def rank(self, x: Tensor, method: RankMethod, ascending: bool, pct: bool) -> Tensor:
        if self.sweep:
            return self.each(lambda frame: frame.rank(x, method, ascending, pct))
        series = self.prepare({"x": x}, use="compared")
        checks.choice(self.function, "method", method, ("average", "min", "max"))
        flags = checks.flag(self.function, "ascending", ascending), checks.flag(self.function, "pct", pct)
        return series.restored(rank_op(series.x, method, *flags, self.over(series, True)), self.step, True)

    def weighted(self, x: Tensor, weights: Tensor, normalise: bool, acc_dtype: torch.dtype | None) -> Tensor:
        series = self.prepare({"x": x}, acc_dtype)
        if weights.device != x.device:
            raise checks.wrong_value(self.function, "weights", f"on {x.device}, as x is", str(weights.device))
        weights = weights if weights.is_floating_point() else weights.to(series.acc_dtype)
        weights = (rescaled(weights) if normalise else weights)[(None,) * (series.x.ndim - 1)]
        return series.restored(weighted_op(series.x, weights, normalise, self.over(series)), self.step)


def _stacked(*results: Tensor | None) -> Tensor | None:
    return None if results[0] is None else torch.stack(given(*results))


def _is_64_bit(x: object) -> bool:
    return isinstance(x, Tensor) and integers.is_64_bit(x)


def joint_inputs(series: Series, has_weights: bool) -> list[Tensor]:
    """In the order that the ops take. Weights are prepared last, so that a message names the values' shape."""
    return [*series.tensors[-1:], *series.tensors[:-1], *series.remainders] if has_weights else series.inputs


def with_ties(function: str, name: str, ties: Ties) -> str:
    return f"{name}_{checks.choice(function, 'ties', ties, ('oldest', 'newest'))}"


def drawdown_name(function: str, relative: bool) -> str:
    return "relative_max_drawdown" if checks.flag(function, "relative", relative) else "max_drawdown"


def _is_vector(array: object) -> bool:
    return getattr(array, "ndim", 0) == 1

"""Computes the bounds of windows that depend on data: on times, on queries, or on a tensor of window sizes.

A *query* is an entry of `at`: a time at which the caller wants an output.
"""

import math
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from trollfn._eager.basics import widest
from trollfn._frontend import bad_times, checks, labels
from trollfn._frontend.series import Series
from trollfn._ir.monoids import index_dtype
from trollfn._ir.options import Windows
from trollfn._ir.records import compilable
from trollfn._ops.indexing.bounds import position_windows_op, segment_ends_op
from trollfn._ops.indexing.times import time_bounds_op

Closed = Literal["right", "left", "both", "neither"]


def checked_windows(function: str, window: Tensor, has_times: bool) -> Tensor:
    """Checks a tensor of window sizes, and returns it as int64. With times, it may hold floats instead."""
    window = checks.real_tensor(function, "window", window)
    if window.dtype == torch.bool:
        raise checks.wrong_type(function, "window", "integers, or with times any numbers", window)
    if window.is_floating_point() and not has_times:
        remedy = "Round it, and convert it to int64"
        raise checks.wrong_type(function, "window", "integers, as without times it counts positions", window, remedy)
    if window.dtype == torch.uint64:
        raise checks.wrong_type(function, "window", "of a dtype that int64 holds", window, "Convert it to int64")
    return window.detach().to(widest(window.device) if window.is_floating_point() else torch.int64)


def _checked_queries(function: str, at: object, times: Tensor) -> Tensor:
    """Checks the query times `at`, and returns them in the dtype that `times` will be converted to."""
    queries, times = checks.times(function, at, "at"), checks.real_tensor(function, "times", times)
    if times.is_floating_point():
        return queries.to(widest(queries.device))
    if queries.is_floating_point() or (queries.dtype == torch.uint64) != (times.dtype == torch.uint64):
        remedy = f"Convert it to {str(times.dtype).removeprefix('torch.')}"
        raise checks.wrong_type(function, "at", "of the same kind of integers as times", at, remedy)
    return queries


def _varies(number: float) -> bool:
    from torch.fx.experimental.symbolic_shapes import has_static_value  # The compiler has loaded it.

    return not has_static_value(number)


def _positions(series: Series, first: int, step: int) -> Tensor:
    x = series.x
    return torch.arange(first, x.shape[-1], step, dtype=index_dtype(x.shape[-1]), device=x.device)[
        (None,) * (x.ndim - 1)
    ]


def _within_segments(series: Series, low: Tensor, high: Tensor, first: int, step: int) -> tuple[Tensor, Tensor]:
    if series.segments is None:
        return low, high
    start, stop = segment_ends_op(series.segments, first, step)
    return torch.maximum(low, start), torch.minimum(high, stop)


def every_so_many(series: Series, windows: Windows, step: int) -> Windows:
    """Returns `windows` restricted to every `step`-th output. The call must have no queries."""
    own, length = _positions(series, 0, step), series.x.shape[-1]
    if windows.low is not None and windows.high is not None:
        return windows._replace(low=windows.low[..., ::step], high=windows.high[..., ::step], own=own)
    before, after = torch.sym_min(windows.before, length), torch.sym_min(windows.after, length)
    low, high = _within_segments(series, (own - before).clamp(min=0), (own + (after + 1)).clamp(max=length), 0, step)
    return windows._replace(segments=None, low=low, high=high, own=own, stride=step if series.segments is None else 0)


@compilable
class DataWindows(NamedTuple):
    """The arguments of a call whose window bounds depend on data.

    `window` is a number in the units of `times`, or a tensor. With `follows`, each output's min_periods equals its own
    window size.
    """

    window: Any
    center: bool
    closed: Closed
    times: Tensor | None
    at: Tensor | None = None
    at_groups: Tensor | None = None
    follows: bool = False
    at_dtype: torch.dtype | None = None  # This is the dtype that the caller passed `at` in.

    def is_queried(self) -> bool:
        return self.at is not None or isinstance(self.window, Tensor)

    def holds_own(self) -> bool:
        """Returns whether every window is sure to contain at least one position."""
        return not self.is_queried() and (self.center or self.closed in ("right", "both"))

    def _per_output(self) -> dict[str, Tensor]:
        named = {"at": self.at, "at_groups": self.at_groups, "window": self.window}
        return {name: each for name, each in named.items() if isinstance(each, Tensor)}

    def _laid_out(self, axis: int, ndim: int) -> dict[str, Tensor]:
        """Lays out the per-output tensors. A tensor of windows is not a label, so it broadcasts as any tensor does."""
        tensors = self._per_output().items()
        return {name: each if name == "window" else labels.along_axis(each, axis, ndim) for name, each in tensors}

    def _asked(self, series: Series) -> dict[str, Tensor]:
        """Returns the queries and any tensor of windows, broadcast to one shape, with time last."""
        tensors = self._laid_out(series.axis, series.x.ndim)
        asked = torch.broadcast_tensors(*[series.with_time_last(each.to(series.x.device)) for each in tensors.values()])
        return dict(zip(tensors, asked, strict=True))

    def shapes(
        self, function: str, named: dict[str, Tensor], of_steps: dict[str, Any], dim: int
    ) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """Returns the windows and the queries that must broadcast against the `named` series and their labels.

        Queries need not match the series in time. So they are checked here, while they have the shapes that the caller
        gave them, and what is returned has size 1 in time.
        """
        given = {name: each for name, each in self._per_output().items() if each.ndim}
        if self.at is None or not given:
            return given, {}
        others = {**named, **{name: each for name, each in of_steps.items() if isinstance(each, Tensor)}}
        ndim = max([each.ndim for each in [*others.values(), *given.values()]])
        back = ndim - checks.axis(function, dim, ndim)
        if 1 < self.at.ndim < back:
            allowed = "one-dimensional, or laid out like the series with its queries along dim"
            raise checks.wrong_value(function, "at", allowed, self.at)
        labels.require_queries_to_fit(function, given, others, back)
        windows: dict[str, Tensor] = {}
        queries: dict[str, Tensor] = {}
        for name, each in self._laid_out(ndim - back, ndim).items():
            if each.ndim:
                sizes = [1 if each.ndim - axis == back else size for axis, size in enumerate(each.shape)]
                (windows if name == "window" else queries)[name] = each.new_empty(()).expand(sizes)
        batched = {name: given[name] for name in queries if given[name].ndim > 1}
        if batched:
            labels.require_no_growth(function, batched, checks.common_shape(function, {**named, **windows}), back)
        return windows, queries

    def _aligned(self, series: Series) -> dict[str, Tensor]:
        """Returns the per-output tensors with time last. They have an entry for each output, and at least one."""
        if self.at is None:
            tensors = self._per_output().items()
            return {name: series.along_time(series.aligned(each.to(series.x.device))) for name, each in tensors}
        asked = self._asked(series)
        if asked["at"].shape[-1] == 0:
            return {name: each.new_zeros((*each.shape[:-1], 1)) for name, each in asked.items()}
        return asked

    def too_coarse(self, function: str, series: Series) -> Tensor | None:
        """Rejects times and queries whose neighbouring floats lie further apart than the window. See `bad_times`."""
        if self.times is None or series.times is None or not self.times.is_floating_point():
            return None
        aligned, of_queries = self._aligned(series), None
        window = aligned.get("window", self.window)
        if self.at_dtype is not None:
            dtype = self.at_dtype if self.at_dtype.is_floating_point else aligned["at"].dtype
            of_queries = bad_times.too_coarse(function, "at", aligned["at"], dtype, "window", window)
            if isinstance(window, Tensor):  # Any query may read any time, so the times must suit the shortest window.
                window = window.to(series.times.dtype).where(window > 0, math.inf).amin(-1, keepdim=True)
        of_times = bad_times.too_coarse(function, "times", series.times, self.times.dtype, "window", window)
        return bad_times.either(of_times, of_queries)

    def prepared(self, function: str, series: Series, windows: Windows, first: int, step: int) -> Series:
        """Returns `series` with the masks and the query count that are needed to restore a result."""
        if series.times is not None:
            bad = bad_times.either(
                self.too_coarse(function, series), bad_times.out_of_order(series.times, series.segments)
            )
            series = series if bad is None else series.but(bad_times=bad)
        if self.at is not None:
            series = series.but(queries=self._asked(series)["at"].shape[-1])
            if series.x.shape[-1] == 0:  # A query needs a position to refer to, even if its window is empty.
                series = series.but(tensors=[torch.nn.functional.pad(each, (0, 1)) for each in series.tensors])
        is_nan_anyway = (
            isinstance(windows.fill_value, float) and math.isnan(windows.fill_value) and windows.min_periods > 0
        )
        if not isinstance(self.window, Tensor) or is_nan_anyway:
            return series
        return series.but(undefined=~(self._aligned(series)["window"][..., first::step] > 0))

    def time_bounds(self, function: str, series: Series, first: int = 0) -> tuple[Tensor, Tensor]:
        """Returns each output's [low, high) bounds. Error messages give the first time the position `first`."""
        window, rest, aligned = self.window, (self.center, self.closed), self._aligned(series)
        varies = torch.compiler.is_compiling() and isinstance(window, float) and _varies(window)
        host_window = None
        if varies and aligned:
            aligned["window"] = series.x.new_ones((1,) * series.x.ndim, dtype=widest(series.x.device)) * window
        elif varies:  # Multiplying by the number keeps it symbolic, so one graph serves all its values.
            host_window = torch.ones((), dtype=torch.float64, device="cpu") * window
        tensors = [*[aligned.get(name) for name in ("at", "at_groups", "window")], host_window]
        number = 0 if varies or "window" in aligned else window
        return time_bounds_op(*series.clocks(), *tensors, function, first, number, *rest)  # type: ignore[no-any-return]

    def covering(self, function: str, series: Series, windows: Windows, first: int, step: int) -> Windows:
        """Returns `windows` with each output's bounds. `first` and `step` apply only if the windows are queried."""
        if series.x.shape[-1] == 0 and self.is_queried():
            return windows
        windows, least = windows._replace(segments=None), None
        if self.times is not None:
            low, high = self.time_bounds(function, series)
            if not self.is_queried():
                return windows._replace(low=low, high=high)
            if self.at is not None:
                return windows._replace(low=low, high=high, own=(high - 1).clamp(min=0))
            low, high = low[..., first::step], high[..., first::step]
        else:
            asked = None if self.follows else windows.min_periods
            ends = position_windows_op(self._aligned(series)["window"], self.center, self.closed, asked)
            low, high, least = (each[..., first::step] for each in ends)
            low, high = _within_segments(series, low, high, first, step)
        own = _positions(series, first, step)
        return windows._replace(low=low, high=high, own=own, least=least if self.follows else None, skip=0)


def of_options(function: str, options: dict[str, Any], step: int) -> DataWindows:
    """Checks the options of a rolling call that place its windows, except for `window` itself."""
    closed: Any = checks.choice(function, "closed", options["closed"], ("right", "left", "both", "neither"))
    center = checks.flag(function, "center", options["center"])
    times, at, at_groups, groups = options.get("times"), options.get("at"), options.get("at_groups"), options["groups"]
    if at_groups is not None and (at is None or groups is None):
        raise ValueError(f"{function}: at_groups gives each query's group. Pass at and groups too")
    if at is None:
        return DataWindows(None, center, closed, times)
    if times is None:
        raise ValueError(f"{function}: at needs times. To ask at positions, pass torch.arange(length) as those")
    if step != 1:
        raise ValueError(f"{function}: at excludes step. Pass only the queries that you want, as at[::{step}]")
    if options["segments"] is not None:
        raise ValueError(f"{function}: at excludes segments. Pass them as groups, and each query's as at_groups")
    if groups is not None and at_groups is None:
        raise ValueError(f"{function}: with groups, at needs at_groups, the id that each query asks about")
    queries = _checked_queries(function, at, times)
    at_groups = None if at_groups is None else checks.segments(function, at_groups, "at_groups").long()
    return DataWindows(None, center, closed, times, queries, at_groups, False, at.dtype)

"""Checking the window options of a rolling or expanding call, into a `Frame`."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from torch import Tensor

from trollfn._frontend import checks
from trollfn._frontend.data_windows import Closed, Labels, Span, checked_queries, checked_windows
from trollfn._frontend.groups import segments_or_groups
from trollfn._frontend.window_calls import Frame
from trollfn._ir.options import Windows
from trollfn._stats.window_bounds import around

NanPolicy = Literal["omit", "propagate"]
Window = int | float | Sequence[int | float] | Tensor
MinPeriods = int | Sequence[int] | None

_LEAST_STRIDE = 8  # With a shorter step, working out every output is quicker.


class From(NamedTuple):
    """A stream gives this as a call's `step`. The outputs before it may then hold anything, or be left out."""

    position: int


def _propagates(function: str, nan_policy: NanPolicy) -> bool:
    return checks.choice(function, "nan_policy", nan_policy, ("omit", "propagate")) == "propagate"


def checked_closed(function: str, closed: Closed) -> Closed:
    checks.choice(function, "closed", closed, ("right", "left", "both", "neither"))
    return closed


def is_several(value: Any) -> bool:
    """A list, or a NumPy vector. A tensor is never one."""
    return isinstance(value, (list, tuple, range)) or (
        not isinstance(value, (int, float, Tensor)) and getattr(value, "ndim", 0) == 1
    )


def _of_one_window(common: Frame, window: Any, min_periods: Any, span: Span) -> Frame:
    """`common` and `span` have all but what depends on the window."""
    function, windows, has_times = common.function, common.windows, span.times is not None
    is_tensor = isinstance(window, Tensor)
    size = 1 if has_times or is_tensor else checks.integer(function, "window", window, 1)
    least = size if min_periods is None else checks.integer(function, "min_periods", min_periods, 0)
    if has_times or is_tensor:
        window = (
            checked_windows(function, window, has_times) if is_tensor else checks.duration(function, "window", window)
        )
        span = span._replace(window=window, follows=min_periods is None and not has_times)
        windows = windows._replace(after=checks.UNBOUNDED if span.center else 0, min_periods=least)
        return common._replace(windows=windows, span=span)
    if least > size:
        raise checks.wrong_value(function, "min_periods", f"at most the window, {window}", min_periods)
    before, after = around(size, span.center, span.closed)
    return common._replace(windows=windows._replace(before=before, after=after, min_periods=least))


def rolling(
    function: str,
    window: Any,
    min_periods: Any,
    center: bool,
    closed: Closed,
    step: int | From,
    dim: int,
    nan_policy: NanPolicy,
    fill_value: float,
    labels: Labels,
) -> Frame:
    checked_closed(function, closed)
    center = checks.flag(function, "center", center)
    step, skip = (1, step.position) if isinstance(step, From) else (checks.integer(function, "step", step, 1), 0)
    labels.require_compatible(function, step)
    times, segments, groups, at, at_groups = labels
    at = None if at is None or times is None else checked_queries(function, at, times)
    at_groups = None if at_groups is None else checks.segments(function, at_groups, "at_groups").long()
    segments = segments_or_groups(function, segments, groups)
    windows = Windows(checks.UNBOUNDED, 0, 0, _propagates(function, nan_policy), fill_value, segments, skip=skip)
    stride = step if step >= _LEAST_STRIDE and groups is None else 1
    common, span = (
        Frame(function, windows, dim, 1 if stride > 1 else step, None, stride),
        Span(None, center, closed, times, at, at_groups, False, None if labels.at is None else labels.at.dtype),
    )
    if not is_several(window):
        return _of_one_window(common, window, min_periods, span)
    if not len(checks.listed(function, "window", window)) or any(isinstance(each, Tensor) for each in window):
        raise checks.wrong_value(
            function, "a list of windows", "one or more numbers: call .tolist() on a tensor", window
        )
    leasts = (
        checks.listed(function, "min_periods", min_periods) if is_several(min_periods) else [min_periods] * len(window)
    )
    if len(leasts) != len(window):
        raise checks.wrong_value(function, "min_periods", f"one number, or {len(window)} as window has", min_periods)
    sweep = tuple([_of_one_window(common, each, least, span) for each, least in zip(window, leasts, strict=True)])
    return sweep[0]._replace(sweep=sweep)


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
    labels: Labels,
) -> Frame:
    if checks.real_tensor(function, "weights", weights).ndim != 1 or weights.shape[0] == 0:
        raise checks.wrong_value(function, "weights", "a one-dimensional tensor that is not empty", weights)
    checks.choice(function, "closed", closed, ("right", "left"))  # The other two have no weight for each position.
    size = checks.integer(function, "window", weights.shape[0])  # A tracer's size would pass for a tensor of windows.
    return rolling(function, size, min_periods, center, closed, step, dim, nan_policy, fill_value, labels)


def expanding(
    function: str,
    min_periods: int,
    dim: int,
    nan_policy: NanPolicy,
    fill_value: float,
    segments: Tensor | None,
    groups: Tensor | None = None,
    step: int = 1,
) -> Frame:
    least = checks.integer(function, "min_periods", min_periods, 0)
    segments = segments_or_groups(function, segments, groups)
    windows = Windows(checks.UNBOUNDED, 0, least, _propagates(function, nan_policy), fill_value, segments)
    return Frame(function, windows, dim, checks.integer(function, "step", step, 1))

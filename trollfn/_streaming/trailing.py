"""Streams a function whose lookback is bounded, by running it on the chunk with the remembered steps prepended."""

from collections.abc import Callable
from math import inf, nan
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from trollfn._frontend import bad_times, checks, data_windows, integers, window_arguments
from trollfn._frontend.call import Call
from trollfn._frontend.data_windows import DataWindows, checked_windows
from trollfn._frontend.series import Series, prepare, use_of
from trollfn._ops.indexing.times import overfull_op
from trollfn._streaming.history import History


def _reads_integers(call: Call) -> bool:
    """Returns whether the call compares or subtracts 64-bit integers before it rounds them."""
    stats = call.options.get("stats")
    names = stats if isinstance(stats, (list, tuple)) else [call.function.statistic]
    return any(isinstance(name, str) and use_of(name) is not None for name in names)


def _exact(call: Call, series: Series, history: History, steps: int) -> dict[str, Tensor]:
    """Returns the remembered steps and the chunk as integers, for each integer series that floats would change.

    A state that has only floats, from an earlier release or an earlier chunk of floats, continues with those.
    """
    wholes, is_integer_result = {}, not series.dtype.is_floating_point
    for name, x in call.series.items():
        if x.is_floating_point() or name == "sample_weights":
            continue
        gains = call.function.statistic in integers.LAG_DIFFERENCES or (integers.is_64_bit(x) and _reads_integers(call))
        if is_integer_result or (gains and (history.stored is None or f"exact {name}" in history.stored)):
            wide = series.aligned(integers.widened(x)).expand(series.x.shape)
            whole = history.extended(f"exact {name}", wide.long(), steps, 0)
            wholes[name] = whole.to(x.dtype if is_integer_result else wide.dtype)
    return wholes


def _times(piece: Tensor, segments: Tensor, history: History, steps: int) -> Tensor:
    """Returns the remembered times followed by the chunk's.

    No output reads a segment that ended before this chunk. Its times become 0, so that no check fails on them.
    """
    whole = history.extended("time", piece.long() if piece.dtype == torch.uint64 else piece, steps, 0)
    first_of_piece = segments[..., : steps + 1][..., -1:].clamp(min=1)
    return whole.where(segments >= first_of_piece, 0).to(piece.dtype)


def _remember_disorder(times: Tensor, segments: Tensor, history: History) -> None:
    """Keeps a series whose times go out of order NaN until its segment ends, in a call that cannot raise.

    To do so it stores the greatest possible times, so that every later chunk is out of order too.
    """
    bad, kept = bad_times.out_of_order(times, segments), history.kept.get("time")
    if bad is None or kept is None:
        return
    bad = bad[(None,) * (kept.ndim - bad.ndim)].long().sum_to_size(*kept.shape[:-1], 1) > 0
    greatest = inf if kept.is_floating_point() else -1 if times.dtype == torch.uint64 else torch.iinfo(kept.dtype).max
    history.kept["time"] = kept.masked_fill(bad, greatest)


def _too_coarse(function: str, window: Any, series: Series, dtype: torch.dtype) -> Tensor | None:
    """Checks the resolution of the caller's times.

    The function itself gets float64 times from the state, so it cannot tell which dtype the caller passed.
    """
    if series.times is None or dtype == series.times.dtype or not dtype.is_floating_point:
        return None
    if isinstance(window, Tensor):
        window = series.aligned(window.to(series.x.device))
    else:
        window = min(_durations(function, window), default=inf)
    return bad_times.too_coarse(function, "times", series.times, dtype, "window", window)


def _durations(function: str, window: Any) -> list[float]:
    windows = checks.listed(function, "window", window) if window_arguments.is_several(window) else [window]
    return [checks.duration(function, "window", each) for each in windows]


def _needed(function: str, window: Any, closed: Any, whole: Series, capacity: int) -> Tensor:
    """Returns how many values each window of the chunk holds. `whole` has time last, and the remembered steps first."""
    if whole.times is None:
        return window[..., capacity + 1 :] + int(closed == "both") - int(closed == "neither")  # type: ignore[no-any-return]
    window = window if isinstance(window, Tensor) else max(_durations(function, window), default=1)
    low = DataWindows(window, False, closed, whole.times).time_bounds(function, whole, -capacity - 1)[0]
    position = torch.arange(capacity + 1, low.shape[-1], device=low.device)
    return position - low[..., capacity + 1 :] + int(closed in ("right", "both"))


def _reach_lost_steps(function: str, needed: Tensor, closed: str, whole: Series, history: History) -> Tensor | None:
    """Returns which windows reach steps that the state dropped while its capacity was smaller, or raises if any do."""
    if history.stored is None or "lost" not in history.stored:
        return None
    length = needed.shape[-1]
    steps, lost = whole.x.shape[-1] - length, history.counted_down("lost", whole.x, length)
    low = torch.arange(steps, steps + length, device=needed.device) - needed + int(closed in ("right", "both"))
    reach = low.clamp(min=0) < lost
    if whole.segments is not None:
        reach = reach & (whole.segments[..., :1] == whole.segments[..., steps:])
    if not bad_times.may_not_raise(reach) and reach.any():
        raise ValueError(
            f"stream: a window of {function} reaches back to values that the state dropped before its capacity grew."
            " Stream the history again with the larger capacity"
        )
    return reach


def without_answers(result: Tensor, unanswered: Tensor) -> Tensor:
    if result.dtype == torch.bool:
        return result & ~unanswered
    if result.is_floating_point():
        return result.masked_fill(unanswered, nan)
    return result.long().masked_fill(unanswered, torch.iinfo(result.dtype).min).to(result.dtype)


def trailing(call: Call, evaluate: Callable[[Call], Any], argument: str, steps: int, history: History) -> Any:
    """Runs `call` on one chunk. The function looks back at most `steps` steps, as set by its `argument`."""
    function, named, options = call.function.name, call.series, call.options
    labels = options.get("times"), options["segments"]
    window: Any = options.get("window")
    has_windows = isinstance(window, Tensor)
    window = checked_windows(function, window, labels[0] is not None) if has_windows else window
    windows = {"window": window} if has_windows and window.ndim else None
    series = prepare(function, named, options["dim"], options.get("acc_dtype"), windows, *labels, options.get("dtype"))
    steps, axis = history.reach(series, argument, steps), series.axis - series.x.ndim

    def as_given(tensor: Tensor) -> Tensor:
        """Restores the caller's layout, since any tensor that a statistic captures broadcasts against that layout."""
        return tensor if axis == -1 else tensor[(None,) * (series.x.ndim - tensor.ndim)].movedim(-1, axis)

    exact = _exact(call, series, history, steps)
    counts_positions = call.function.counts_positions or options.get("nan_policy") == "propagate" or bool(exact)
    is_numbered = counts_positions or series.segments is not None or series.times is not None
    # A state that knows where its series began can tell, when its capacity grows, that it has dropped nothing.
    is_numbered = is_numbered or (has_windows and (history.stored is None or "current" in history.stored))
    slides = series.x.shape[-1] == 1 and options.get("closed") == "right" and not (is_numbered or has_windows)
    floats = list(zip(named, series.tensors, strict=True)) if series.x.is_floating_point() else []
    extended = history.slid if slides else history.extended
    wholes = {name: as_given(extended(name, each, steps, nan)) for name, each in floats}
    wholes |= {name: as_given(each) for name, each in exact.items()}
    changed: dict[str, Any] = {"dim": axis}
    unanswered = times = segments = None
    if is_numbered:
        segments = history.numbered(series, steps)
        changed["segments"] = as_given(segments)
        if series.times is not None:
            times = _times(series.times, segments, history, steps)
            changed["times"] = as_given(times)
            unanswered = _too_coarse(function, window, series, options["times"].dtype)
            _remember_disorder(times, segments, history)
    if has_windows:  # The remembered steps have no outputs, so their window size does not matter.
        window = series.along_time(series.aligned(window.to(series.x.device)))
        window = torch.nn.functional.pad(window, (steps, 0), value=1)
        changed["window"] = as_given(window)
    if has_windows or times is not None:
        longer = series.x.new_empty(()).expand(*series.x.shape[:-1], steps + series.x.shape[-1])
        whole = Series([longer], series.x.ndim - 1, series.dtype, series.acc_dtype, times, segments)
        closed = data_windows.of_options(function, options, 1).closed
        needed = _needed(function, window, closed, whole, steps - 1)
        overfull = bad_times.either(
            _reach_lost_steps(function, needed, closed, whole, history), overfull_op(needed, function, steps - 1)
        )
        unanswered = bad_times.either(unanswered, overfull) if bad_times.may_not_raise(needed) else None
    length = series.x.shape[-1]
    changed |= {"step": window_arguments.From(steps - slides)} if "step" in options and length else {}
    results = evaluate(call._replace(series=wholes).with_options(**changed))

    def restored(result: Tensor) -> Tensor:
        result = result.narrow(axis, result.shape[axis] - length, length).clone()
        result = result if not exact and series.x.dtype == series.dtype else result.to(series.dtype)
        return result if unanswered is None else without_answers(result, as_given(unanswered))

    return restored(results) if isinstance(results, Tensor) else pytree.tree_map_only(Tensor, restored, results)

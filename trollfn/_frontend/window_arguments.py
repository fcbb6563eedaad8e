"""Checks the window options of a call, and turns them into the `Windows` that an op takes."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from trollfn._frontend import checks, cross, data_windows, integers
from trollfn._frontend.call import CROSS, EXPANDING, ROLLING, Call
from trollfn._frontend.data_windows import DataWindows
from trollfn._frontend.groups import SORTS_TIMES, segments_or_groups
from trollfn._frontend.series import Series, Use, prepare
from trollfn._frontend.steps import LEAST_STRIDE, least_stride
from trollfn._ir.options import Windows, as_two_floats
from trollfn._ir.records import compilable
from trollfn._stats.window_bounds import around

Result = TypeVar("Result")


class From(NamedTuple):
    """A stream gives this as a call's `step`. The outputs before it may then hold anything, or be left out."""

    position: int


@compilable
class WindowArguments(NamedTuple):
    """The checked window options of a call.

    windows: what does not depend on the series.
    data: what is left to work out if the windows depend on times, on queries or on a tensor.
    step, stride: every `stride`-th output is worked out, and every `step`-th of those is kept. One of the two is 1.
    several: with a list of windows, the arguments for each.
    """

    call: Call
    windows: Windows
    step: int = 1
    data: DataWindows | None = None
    stride: int = 1
    several: tuple["WindowArguments", ...] = ()

    def each(self, work: Callable[["WindowArguments"], Result]) -> Result:
        """`work` for each window, with the results stacked if there are several."""
        if not self.several:
            return work(self)
        return pytree.tree_map(_stacked, *[work(each) for each in self.several])  # type: ignore[no-any-return]

    def prepare(self, use: Use = None, parameters: dict[str, Tensor] | None = None) -> Series:
        """The call's series, laid out for an op. `parameters` are further tensors that have to broadcast."""
        (function, named, options, *_), data, segments = self.call, self.data, self.windows.segments
        name, dim, acc_dtype, dtype = function.name, options["dim"], options.get("acc_dtype"), options.get("dtype")
        if data is None:
            return prepare(name, named, dim, acc_dtype, parameters, None, segments, dtype, None, use)
        of_steps = {label: options.get(label) for label in ("times", "segments", "groups")}
        windows, queries = data.shapes(name, {**named, **(parameters or {})}, of_steps, dim)
        series = prepare(
            name, named, dim, acc_dtype, {**(parameters or {}), **windows}, data.times, segments, dtype, queries, use
        )
        return data.prepared(name, series, self.windows, self.windows.skip, series.within_reach(self.stride))

    def _of_integers(self, series: Series) -> dict[str, Any]:
        """No integer is missing, and only a sum has an integer answer for an empty window."""
        function, windows = self.call.function, self.windows
        least = windows.min_periods if function.statistic == "sum" else max(windows.min_periods, 1)
        holds_own = windows.after >= 0 if self.data is None else self.data.holds_own()
        fill = integers.fill(function.name, windows.fill_value, series.dtype, least > int(holds_own))
        return {"min_periods": least, "propagate": False, **as_two_floats(fill)}

    def over(self, series: Series, counts_only: bool = False, **more: Any) -> Windows:
        """The op's options, with `more` fields. Reading times is work, so every other check comes before this."""
        name, options = self.call.function.name, self.call.options
        if series.dtype.is_floating_point:
            dtype = torch.promote_types(series.dtype, torch.float32) if counts_only else series.dtype
            more = {
                "fill_value": checks.fill(name, self.windows.fill_value, dtype),
                "ddof": checks.integer(name, "ddof", options.get("ddof", 0), 0),
                "eps": checks.epsilon(name, options.get("eps", 0.0)),
                **more,
            }
        else:
            more = {**more, **self._of_integers(series)}
        windows = self.windows._replace(segments=series.segments, acc_dtype=series.acc_dtype, **more)
        stride = series.within_reach(self.stride)
        if self.data is not None:
            windows = self.data.covering(name, series, windows, windows.skip, stride)
        if self.stride == 1 or windows.own is not None or series.x.shape[-1] == 0:
            return windows
        return data_windows.every_so_many(series, windows, stride)

    def sliced(self) -> "WindowArguments":
        """For a statistic that sees to a step by itself."""
        is_queried = self.data is not None and self.data.is_queried()
        return self if is_queried else self._replace(step=self.step * self.stride, stride=1)


def _stacked(*results: Tensor | None) -> Tensor | None:
    return None if results[0] is None else torch.stack([each for each in results if each is not None])


def is_several(value: Any) -> bool:
    """Whether it is a list, or a NumPy vector. A tensor is never one."""
    return isinstance(value, (list, tuple, range)) or (
        not isinstance(value, (int, float, Tensor)) and getattr(value, "ndim", 0) == 1
    )


def _the_quicker_way(arguments: WindowArguments, size: int) -> WindowArguments:
    """Works out every output if the step is too short for anything else to pay."""
    if arguments.stride == 1:
        return arguments
    function, series = arguments.call.function, list(arguments.call.series.values())
    return arguments.sliced() if arguments.stride < least_stride(function, size, series[0].is_cpu) else arguments


def _of_one_window(common: WindowArguments, data: DataWindows, window: Any, min_periods: Any) -> WindowArguments:
    """`common` and `data` have all but what depends on the window."""
    name, windows, has_times = common.call.function.name, common.windows, data.times is not None
    is_tensor = isinstance(window, Tensor)
    size = 1 if has_times or is_tensor else checks.integer(name, "window", window, 1)
    least = size if min_periods is None else checks.integer(name, "min_periods", min_periods, 0)
    if has_times or is_tensor:
        window = (
            data_windows.checked_windows(name, window, has_times)
            if is_tensor
            else checks.duration(name, "window", window)
        )
        data = data._replace(window=window, follows=min_periods is None and not has_times)
        windows = windows._replace(after=checks.UNBOUNDED if data.center else 0, min_periods=least)
        return _the_quicker_way(common._replace(windows=windows, data=data), 0)
    if least > size:
        raise checks.wrong_value(name, "min_periods", f"at most the window, {window}", min_periods)
    before, after = around(size, data.center, data.closed)
    windows = windows._replace(before=before, after=after, min_periods=least)
    return _the_quicker_way(common._replace(windows=windows), size)


def _window(name: str, options: dict[str, Any]) -> Any:
    """The argument `window`, or the number of `weights`."""
    if "weights" not in options:
        if "times" not in options and isinstance(options["window"], Tensor):
            raise checks.wrong_type(name, "window", "a number or a list, as it sets the weights", options["window"])
        return options["window"]
    weights = checks.real_tensor(name, "weights", options["weights"])
    if weights.ndim != 1 or weights.shape[0] == 0:
        raise checks.wrong_value(name, "weights", "a one-dimensional tensor that is not empty", weights)
    checks.choice(name, "closed", options["closed"], ("right", "left"))  # The others have no weight for each position.
    return checks.integer(name, "window", weights.shape[0])  # A tracer's size would pass for a tensor of windows.


def _rolling(call: Call, windows: Windows) -> WindowArguments:
    name, options = call.function.name, call.options
    window, step, min_periods = _window(name, options), options["step"], options["min_periods"]
    step, skip = (1, step.position) if isinstance(step, From) else (checks.integer(name, "step", step, 1), 0)
    data = data_windows.of_options(name, options, step)
    stride = step if step >= LEAST_STRIDE and options["groups"] is None else 1
    common = WindowArguments(call, windows._replace(skip=skip), 1 if stride > 1 else step, None, stride)
    if not is_several(window):
        return _of_one_window(common, data, window, min_periods)
    if not len(checks.listed(name, "window", window)):
        raise checks.wrong_value(name, "window", "a number, or a list of at least one number", window)
    if any(isinstance(each, Tensor) for each in window):
        remedy = "For several windows from a tensor, pass its .tolist()"
        raise checks.wrong_value(name, "a list of windows", "made of numbers, not tensors", window, remedy)
    leasts = checks.listed(name, "min_periods", min_periods) if is_several(min_periods) else [min_periods] * len(window)
    if len(leasts) != len(window):
        raise checks.wrong_value(name, "min_periods", f"one number, or {len(window)} as window has", min_periods)
    several = tuple([_of_one_window(common, data, each, least) for each, least in zip(window, leasts, strict=True)])
    return several[0]._replace(several=several)


def window_arguments(call: Call) -> WindowArguments:
    """For a call of a rolling, expanding or cross-sectional function, or of a fill."""
    call = cross.along_series(call) if call.function.family == CROSS else call
    function, options = call.function, call.options
    name, policy = function.name, options.get("nan_policy", "omit")
    propagate = checks.choice(name, "nan_policy", policy, ("omit", "propagate")) == "propagate"
    has_queries = options.get("at") is not None
    segments = segments_or_groups(name, options["segments"], options["groups"], has_queries, SORTS_TIMES in options)
    windows = Windows(checks.UNBOUNDED, 0, 1, propagate, options.get("fill_value", math.nan), segments)
    if function.family == ROLLING:
        return _rolling(call, windows)
    if function.family in (EXPANDING, CROSS):
        least = checks.integer(name, "min_periods", options["min_periods"], 0)
        windows = windows._replace(after=checks.UNBOUNDED if function.family == CROSS else 0, min_periods=least)
        return WindowArguments(call, windows, checks.integer(name, "step", options.get("step", 1), 1))
    limit = checks.UNBOUNDED if options["limit"] is None else checks.integer(name, "limit", options["limit"], 1)
    before, after = (0, limit) if function.statistic == "bfill" else (limit, 0)
    return WindowArguments(call, windows._replace(before=before, after=after))

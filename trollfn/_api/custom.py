"""A user's own statistic."""

import contextlib
import inspect
import numbers
import traceback
import warnings
from collections.abc import Callable, Sequence
from math import nan
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from trollfn._frontend import checks, window_arguments
from trollfn._frontend.data_windows import Closed, Labels
from trollfn._frontend.entry import along_time
from trollfn._frontend.series import Series, one_or_several
from trollfn._frontend.window_arguments import MinPeriods, NanPolicy, Window
from trollfn._frontend.window_calls import Frame
from trollfn._ir.custom.tracing import Functions, InvalidStatistic, Layout, Traced, flattened, traced_statistic
from trollfn._ir.custom.unfused import Recordings, recorded_statistic
from trollfn._ir.options import Windows
from trollfn._ops import custom_eager
from trollfn._ops.continued import RunningReduction, carry_on, continue_program_op, running_of_program
from trollfn._ops.programs import program_op


def _argument_counts(function: Callable[..., Any]) -> range:
    try:
        kinds = [(each.kind, each.default is each.empty) for each in inspect.signature(function).parameters.values()]
    except ValueError:  # torch's own functions have no signature.
        return range(1, checks.UNBOUNDED)
    required = [is_required for kind, is_required in kinds if kind < inspect.Parameter.VAR_POSITIONAL]
    is_open = any(kind == inspect.Parameter.VAR_POSITIONAL for kind, _ in kinds)
    return range(sum(required), checks.UNBOUNDED if is_open else len(required) + 1)


class Statistic:
    """A statistic of your own, for `rolling_statistic` and `expanding_statistic`.

    A *state* summarises some consecutive values. It is any pytree of tensors, such as a named tuple. The three
    functions are elementwise torch code, and never have to deal with a missing value or an empty window.

    Args:
        lift: From one position's values, an argument for each series, to a state.
        merge: From the states of two neighbouring stretches, the older first, to that of both. It must be associative.
        finish: From a state to the result: a tensor, or a pytree of them.
        commutes: Whether `merge` gives the same in either order. This only makes it faster.
        empty: The state that `merge` leaves every other unchanged by, as a pytree of numbers. So does this.

    Numbers in their closures are read once, here. A tensor in one is read at every call, broadcasts against the
    series, and keeps its gradient. An operation that is not elementwise, such as `x.mean()`, is a `ValueError` when
    the statistic is used.
    """

    def __init__(
        self,
        lift: Callable[..., Any],
        merge: Callable[[Any, Any], Any],
        finish: Callable[[Any], Any],
        *,
        commutes: bool = False,
        empty: Any = None,
    ) -> None:
        for name, function in (("lift", lift), ("merge", merge), ("finish", finish)):
            checks.function_argument("Statistic", name, function)
        if not all(each is None or isinstance(each, numbers.Real) for each in pytree.tree_leaves(empty)):
            raise checks.wrong_type("Statistic", "empty", "a pytree of numbers", empty)
        self._functions = Functions(lift, merge, finish, checks.flag("Statistic", "commutes", commutes), empty)
        self._traces: dict[tuple[int, torch.dtype], Traced] = {}
        self._recordings: dict[tuple[int, torch.dtype], Recordings] = {}
        self._has_warned = False
        self._counts = range(1, checks.UNBOUNDED) if torch.compiler.is_compiling() else _argument_counts(lift)
        if not torch.compiler.is_compiling():
            for real in (torch.float32, torch.float64):
                with contextlib.suppress(Exception):  # A call meets any fault again, and reports it under its own name.
                    self._first_trace(max(self._counts.start, 1), real, torch.device("cpu"))

    def _require_arguments(self, count: int) -> None:
        if not self._counts.start <= count < self._counts.stop:
            raise InvalidStatistic(
                f"lift must take an argument for each of the {count} series. Pass several series as a tuple"
            )

    def _first_trace(self, count: int, real: torch.dtype, device: torch.device) -> Traced:
        traced = traced_statistic(self._functions, count, real)
        if torch.compiler.is_compiling():
            if traced.doubt is not None:
                raise InvalidStatistic(
                    f"functions use {traced.doubt}, which may not be elementwise. That cannot be checked while torch"
                    " compiles or exports, so make the Statistic beforehand"
                )
            return traced
        if traced.obstacle is not None:
            self._recordings[count, real] = recorded_statistic(self._functions, count, real, device)
        # What the functions compute from a captured tensor belongs to one call's graph, so it is not kept.
        self._traces[count, real] = traced._replace(captured=())
        return traced

    def _traced(self, count: int, real: torch.dtype, device: torch.device) -> Traced:
        """With the numbers that the functions had at first, and the tensors that they capture now."""
        if (count, real) not in self._traces:
            return self._first_trace(count, real, device)
        first = self._traces[count, real]
        return first.with_tensors_of(traced_statistic(self._functions, count, real)) if first.uses else first

    def _on_tensors(self, count: int, real: torch.dtype, device: torch.device) -> Functions:
        """The same for functions that `_traced` has found an obstacle in."""
        if (count, real) not in self._recordings:
            return self._functions
        return self._recordings[count, real].current(self._functions, device)

    def _warn_once(self, function: str, obstacle: str) -> None:
        if not torch.compiler.is_compiling() and not self._has_warned:
            self._has_warned = True
            message = f"{function}: the statistic uses {obstacle}, so it runs on tensor operations, which are slower."
            frames = traceback.walk_stack(inspect.currentframe())
            are_ours = [str(frame.f_globals.get("__package__")).startswith("trollfn.") for frame, _ in frames]
            warnings.warn(message, RuntimeWarning, stacklevel=[*are_ours, False].index(False) + 1)


class Fused(NamedTuple):
    """A call whose statistic has been traced. Its `inputs` are the series, and then the captured tensors."""

    series: Series
    windows: Windows
    inputs: list[Tensor]
    traced: Traced

    def outputs(self) -> Layout:
        assert self.traced.outputs is not None
        return self.traced.outputs

    def whole(self) -> Any:
        traced = self.traced
        return self.outputs().filled(
            program_op(self.inputs, traced.text, traced.numbers, self.series.x.dtype, self.windows)
        )

    def running(self) -> RunningReduction:
        return running_of_program(self.inputs, self.traced.text, self.traced.numbers, self.windows)

    def continued(self, inputs: Sequence[Tensor], carried: Sequence[Tensor], windows: Windows) -> Sequence[Tensor]:
        return continue_program_op(inputs, carried, self.traced.text, self.traced.numbers, windows)  # type: ignore[no-any-return]


class Unfused(NamedTuple):
    """The same for a statistic that could not be."""

    series: Series
    windows: Windows
    inputs: list[Tensor]
    reducer: custom_eager.Reducer

    def outputs(self) -> Layout:
        return self.reducer.outputs

    def whole(self) -> Any:
        return self.reducer.whole(self.inputs, self.windows, self.series.x.dtype)

    def running(self) -> RunningReduction:
        return self.reducer.running

    def continued(self, inputs: Sequence[Tensor], carried: Sequence[Tensor], windows: Windows) -> Sequence[Tensor]:
        return carry_on(self.reducer.running, inputs, carried, windows)


def named_series(function: str, statistic: object, x: object) -> dict[str, Tensor]:
    if not isinstance(statistic, Statistic):
        raise checks.wrong_type(function, "statistic", "a trollfn.Statistic", statistic)
    return one_or_several(function, x)


def state_text(function: str, statistic: Statistic, named: dict[str, Tensor]) -> str:
    """All that a stream's state records of a statistic."""
    try:
        statistic._require_arguments(len(named))
        device = list(named.values())[0].device  # noqa: RUF015  (torch.compile has no `next`.)
        fields = statistic._traced(len(named), torch.float32, device).fields
        if not fields:
            series = [each.detach().float() for each in torch.broadcast_tensors(*named.values())]
            lift = statistic._on_tensors(len(named), torch.float32, device).lift
            fields = len(flattened("lift", lift(*series))[0])
    except InvalidStatistic as error:
        raise ValueError(f"{function}: the statistic's {error}") from None
    return f"{fields} fields"


def _as_input(captured: Tensor, series: Series) -> Tensor:
    captured = captured.to(series.x.device, series.acc_dtype if captured.is_floating_point() else torch.int64)
    return series.aligned(captured).expand(series.x.shape)


def prepared(
    frame: Frame, statistic: Statistic, named: dict[str, Tensor], acc_dtype: torch.dtype | None
) -> Fused | Unfused:
    series = frame.prepare(named, acc_dtype)
    try:
        statistic._require_arguments(len(named))
        traced = statistic._traced(len(named), series.acc_dtype, series.x.device)
        if traced.obstacle is not None:
            inputs = [each.to(series.acc_dtype) for each in series.tensors]
            functions = statistic._on_tensors(len(named), series.acc_dtype, series.x.device)
            reducer = custom_eager.Reducer(functions, inputs, series.axis, frame.windows.propagate)
            statistic._warn_once(frame.function, traced.obstacle)
            return Unfused(series, frame.over(series), inputs, reducer)
    except InvalidStatistic as error:
        raise ValueError(f"{frame.function}: the statistic's {error}") from None
    if captured := {f"captured tensor {index}": each for index, each in enumerate(traced.captured) if each.ndim}:
        series = frame.prepare(named, acc_dtype, captured)
    return Fused(
        series, frame.over(series), series.tensors + [_as_input(each, series) for each in traced.captured], traced
    )


def _restored(call: Fused | Unfused, step: int) -> Any:
    return pytree.tree_map(lambda each: None if each is None else call.series.restored(each, step), call.whole())


@along_time
def rolling_statistic(
    statistic: Statistic,
    x: Tensor | Sequence[Tensor],
    window: Window,
    *,
    min_periods: MinPeriods = None,
    center: bool = False,
    closed: Closed = "right",
    step: int = 1,
    dim: int = -1,
    nan_policy: NanPolicy = "omit",
    fill_value: float = nan,
    acc_dtype: torch.dtype | None = None,
    times: Tensor | None = None,
    segments: Tensor | None = None,
    groups: Tensor | None = None,
    at: Tensor | None = None,
    at_groups: Tensor | None = None,
) -> Any:
    """Your own `Statistic` of each window, in the structure that its `finish` returns.

    `x` is a tensor, or a tuple of tensors that broadcast. A position is missing if any of them is missing there.
    """
    labels = Labels(times, segments, groups, at, at_groups)
    frame = window_arguments.rolling(
        "rolling_statistic", window, min_periods, center, closed, step, dim, nan_policy, fill_value, labels
    )
    named = named_series(frame.function, statistic, x)
    return frame.each(lambda each: _restored(prepared(each, statistic, named, acc_dtype), each.step))


@along_time
def expanding_statistic(
    statistic: Statistic,
    x: Tensor | Sequence[Tensor],
    *,
    min_periods: int = 1,
    dim: int = -1,
    nan_policy: NanPolicy = "omit",
    fill_value: float = nan,
    acc_dtype: torch.dtype | None = None,
    segments: Tensor | None = None,
    groups: Tensor | None = None,
) -> Any:
    """Your own `Statistic` of the series so far. `x` is as in `rolling_statistic`."""
    frame = window_arguments.expanding(
        "expanding_statistic", min_periods, dim, nan_policy, fill_value, segments, groups
    )
    return _restored(prepared(frame, statistic, named_series(frame.function, statistic, x), acc_dtype), 1)

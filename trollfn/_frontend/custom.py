"""The class `Statistic`, and evaluating a call that takes one."""

import contextlib
import inspect
import numbers
import traceback
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from trollfn._frontend import checks
from trollfn._frontend.call import Call
from trollfn._frontend.series import Series
from trollfn._frontend.window_arguments import WindowArguments, window_arguments
from trollfn._ir.custom.tracing import Functions, InvalidFunction, Traced, flattened, traced_statistic
from trollfn._ir.custom.unfused import Recordings, recorded_statistic
from trollfn._ops import custom_eager
from trollfn._ops.monoids import CUSTOM
from trollfn._ops.reduce import reduce_op


def _argument_counts(function: Callable[..., Any]) -> range:
    try:
        kinds = [(each.kind, each.default is each.empty) for each in inspect.signature(function).parameters.values()]
    except ValueError:  # torch's own functions have no signature.
        return range(1, checks.UNBOUNDED)
    required = [is_required for kind, is_required in kinds if kind < inspect.Parameter.VAR_POSITIONAL]
    is_open = any(kind == inspect.Parameter.VAR_POSITIONAL for kind, _ in kinds)
    return range(sum(required), checks.UNBOUNDED if is_open else len(required) + 1)


class Statistic:
    """A statistic of your own, for `rolling_statistic`, `expanding_statistic` and `cross_statistic`.

    A *state* summarises some consecutive values. It is any pytree of tensors, such as a named tuple. The three
    functions are elementwise torch code, and never have to deal with a missing value or an empty window. An operation
    that is not elementwise, such as `x.mean()`, is a `ValueError` when the statistic is used.

    Numbers in the functions' closures are read once, here. A tensor there is read at every call, broadcasts against
    the series, and keeps its gradient.

    Args:
        lift: A function from one position's values to a state. It has an argument for each series.
        merge: A function from the states of two neighbouring stretches, the older first, to the state of both. It
            must be associative.
        finish: A function from a state to the result, which is a tensor or a pytree of them.
        commutes: Whether `merge` gives the same state in either order. This only makes kernels faster.
        empty: The state that changes nothing when it is merged with another, as a pytree of numbers. This too only
            makes kernels faster.

    Examples:
        >>> spread = trollfn.Statistic(
        ...     lift=lambda x: (x, x),
        ...     merge=lambda old, new: (old[0].minimum(new[0]), old[1].maximum(new[1])),
        ...     finish=lambda state: state[1] - state[0],
        ... )
        >>> trollfn.rolling_statistic(spread, torch.tensor([3.0, 1.0, 4.0, 9.0]), 3)
        tensor([nan, nan, 3., 8.])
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
        self._key = None if torch.compiler.is_compiling() else object()
        self._counts = range(1, checks.UNBOUNDED) if torch.compiler.is_compiling() else _argument_counts(lift)
        if not torch.compiler.is_compiling():
            for real in (torch.float32, torch.float64):
                with contextlib.suppress(Exception):  # A call meets any fault again, and reports it under its own name.
                    self._first_trace(max(self._counts.start, 1), real, torch.device("cpu"))

    __module__ = "trollfn"  # A pickle stores this.

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickle of an earlier release has traces of another form, so its functions are traced again."""
        vars(self).update(state if "_key" in state else {**state, "_traces": {}, "_recordings": {}, "_key": object()})

    @property
    def launch_key(self) -> object:
        """What the launch cache knows it by. None if each call has to look at its closures again."""
        is_fixed = all(each.obstacle is None and not each.uses for each in self._traces.values())
        return self._key if is_fixed else None

    def _require_arguments(self, count: int) -> None:
        if not self._counts.start <= count < self._counts.stop:
            raise InvalidFunction(
                f"lift must take an argument for each of the {count} series. Pass several series as a tuple"
            )

    def _first_trace(self, count: int, real: torch.dtype, device: torch.device) -> Traced:
        traced = traced_statistic(self._functions, count, real)
        if torch.compiler.is_compiling():
            if traced.doubt is not None:
                raise InvalidFunction(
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
            warn_of_obstacle(
                f"{function}: the statistic uses {obstacle}, so it runs on tensor operations, which are slower."
            )


def warn_of_obstacle(message: str) -> None:
    """Warns at the user's own line, however deep in trollfn this is called."""
    if not torch.compiler.is_compiling():
        frames = traceback.walk_stack(inspect.currentframe())
        are_ours = [str(frame.f_globals.get("__package__")).startswith("trollfn.") for frame, _ in frames]
        warnings.warn(message, RuntimeWarning, stacklevel=[*are_ours, False].index(False) + 1)


def checked(function: str, statistic: object) -> Statistic:
    if not isinstance(statistic, Statistic):
        raise checks.wrong_type(function, "statistic", "a trollfn.Statistic", statistic)
    return statistic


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
    except InvalidFunction as error:
        raise ValueError(f"{function}: the statistic's {error}") from None
    return f"{fields} fields"


def _as_input(captured: Tensor, series: Series) -> Tensor:
    captured = captured.to(series.x.device, series.acc_dtype if captured.is_floating_point() else torch.int64)
    return series.aligned(captured).expand(series.x.shape)


def _unfused(arguments: WindowArguments, statistic: Statistic, series: Series, obstacle: str) -> Any:
    call, inputs = arguments.call, [each.to(series.acc_dtype) for each in series.tensors]
    functions = statistic._on_tensors(len(inputs), series.acc_dtype, series.x.device)
    reducer = custom_eager.Reducer(functions, inputs, series.axis, arguments.windows.propagate)
    statistic._warn_once(call.function.name, obstacle)
    windows = arguments.over(series)
    results = (
        reducer.whole(inputs, windows)
        if call.past is None
        else call.past.reduce_eagerly(reducer, series, inputs, windows)
    )
    return reducer.outputs.filled([series.restored(each.to(series.x.dtype), arguments.step) for each in results])


def _of_one_window(arguments: WindowArguments, statistic: Statistic) -> Any:
    call, series = arguments.call, arguments.prepare()
    statistic._require_arguments(len(call.series))
    traced = statistic._traced(len(call.series), series.acc_dtype, series.x.device)
    if traced.obstacle is not None:
        return _unfused(arguments, statistic, series, traced.obstacle)
    captured = call.captured(traced.captured)
    if named := {f"captured tensor {index}": each for index, each in enumerate(captured) if each.ndim}:
        series = arguments.prepare(None, named)
    inputs, names = [*series.tensors, *[_as_input(each, series) for each in captured]], [CUSTOM, traced.text]
    windows = arguments.over(series, parameters=traced.numbers)
    results = (
        reduce_op(inputs, names, windows)
        if call.past is None
        else call.past.reduce(call, series, inputs, names, windows)
    )
    assert traced.outputs is not None
    return traced.outputs.filled([series.restored(each, arguments.step) for each in results])


def statistic(call: Call) -> Any:
    own = checked(call.function.name, call.options["statistic"])
    try:
        return window_arguments(call).each(lambda arguments: _of_one_window(arguments, own))
    except InvalidFunction as error:
        raise ValueError(f"{call.function.name}: the statistic's {error}") from None

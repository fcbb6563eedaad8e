"""The ops that earlier releases stored in exported programs. Each one now calls the op that took its place."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch

from trollfn._eager.basics import given
from trollfn._ir.options import Decay, Lag, Windows, as_two_floats
from trollfn._ops.continued import continue_recurrence_op, continue_reduce_op
from trollfn._ops.direct import IMPLEMENTATIONS, direct_op
from trollfn._ops.indexing.times import time_bounds_op
from trollfn._ops.monoids import CUSTOM
from trollfn._ops.multi_window import MULTI_WINDOW
from trollfn._ops.pairs import PAIRS
from trollfn._ops.recurrence import recurrence_op
from trollfn._ops.reduce import reduce_op
from trollfn._ops.registration import define_composite
from trollfn._ops.schemas import Schema
from trollfn._ops.select import select_op
from trollfn._ops.shift import shift_op

_ONE, _TWO, _MANY = "Tensor", "(Tensor, Tensor)", "Tensor[]"
_XY, _LIST, _PROGRAM = "Tensor x, Tensor? y", "Tensor[] inputs", "str program, float[] numbers"
_LIMITS = "Tensor? segments, Tensor? low, Tensor? high"
_QUERIES = "Tensor low, Tensor high, Tensor own, Tensor? least, SymInt stride"
_WINDOWS = "SymInt before, SymInt after, SymInt min_periods, bool propagate, float fill_value"
_MOMENTS = f"ScalarType acc_dtype, SymInt ddof, float eps, {_WINDOWS}"
_RULES = "SymInt min_periods, bool adjust, bool ignore_na, bool bias, float eps, float fill_value"
_MATRIX = "str name, SymInt first, SymInt step, ScalarType acc_dtype"
_CARRIED = "Tensor? segments, Tensor[] carried"
_LINKS = "Tensor alpha, Tensor? segments, Tensor carried, str name"
_LAG = "Tensor x, Tensor? segments, str kind, SymInt periods"
_TIMES, _PERIOD = "Tensor times, Tensor? segments", "bool center, str closed"


def _options(record: Any, old: Any, **more: Any) -> Any:
    """The old schemas have the records' fields under the same names."""
    return record(**{name: value for name, value in vars(old).items() if name in record._fields}, **more)


def _statistics(old: Any) -> Any:
    op = direct_op if old.names[0] in IMPLEMENTATIONS else reduce_op
    return op(given(old.x, old.y), old.names, _options(Windows, old))


def _ewm(old: Any, inputs: list[torch.Tensor], names: list[str], **more: Any) -> Any:
    return recurrence_op(inputs, names, _options(Decay, old)._replace(**more))


def _weighted(old: Any) -> Any:
    real = torch.float64 if torch.float64 in (old.x.dtype, old.weights.dtype) else torch.float32
    name = "weighted_mean" if old.normalise else "weighted_sum"
    return direct_op([old.x, old.weights], [name], _options(Windows, old, acc_dtype=real))


def _sweep(old: Any) -> Any:
    sizes = [each for triple in zip(old.befores, old.afters, old.leasts, strict=True) for each in triple]
    return reduce_op(given(old.x, old.y), [MULTI_WINDOW, *old.names], _options(Windows, old, sizes=sizes))


def _continue_ewm(old: Any, series: list[torch.Tensor]) -> Any:
    return continue_recurrence_op([*series, old.alpha], [old.name], _options(Decay, old, has_alpha=True), [old.carried])


def _integer_lag(old: Any) -> Any:
    fill = {"fill_value": float(old.fill_value)} if old.dtype.is_floating_point else as_two_floats(old.fill_value)
    return shift_op([old.x], [old.kind], Lag(old.periods, old.dtype, segments=old.segments, **fill))


def _time_bounds(old: Any, **changes: Any) -> Any:
    tensors = {"at": None, "at_ids": None, "windows": None, "host_window": None}
    new = SimpleNamespace(**{**tensors, "first": 0, **vars(old), **changes})
    tensors = {name: getattr(new, name) for name in ("times", "segments", *tensors)}
    return time_bounds_op(*tensors.values(), new.function, new.first, new.window, new.center, new.closed)


# For each op: its arguments, what it returns, and a function of a namespace of those arguments.
_RELEASED: dict[str, tuple[str, str, Callable[[Any], Any]]] = {
    "window_statistics": (f"{_XY}, {_LIMITS}, str[] names, {_MOMENTS}", _MANY, _statistics),
    "window_joint": (
        f"{_LIST}, {_LIMITS}, str name, bool has_weights, {_MOMENTS}",
        _MANY,
        lambda old: reduce_op(old.inputs, [old.name], _options(Windows, old)),
    ),
    "window_program": (
        f"{_LIST}, {_LIMITS}, {_PROGRAM}, ScalarType dtype, {_WINDOWS}",
        _MANY,
        lambda old: reduce_op(old.inputs, [CUSTOM, old.program], _options(Windows, old, parameters=old.numbers)),
    ),
    "window_sweep": (
        f"{_XY}, Tensor? segments, str[] names, SymInt[] befores, SymInt[] afters, SymInt[] leasts, {_MOMENTS}",
        _MANY,
        _sweep,
    ),
    "window_matrix": (
        f"{_LIST}, {_LIMITS}, {_MATRIX}, SymInt ddof, {_WINDOWS}",
        _MANY,
        lambda old: reduce_op(old.inputs, [PAIRS, old.name], _options(Windows, old, sizes=[old.first, old.step])),
    ),
    "window_quantiles": (
        f"Tensor x, {_LIMITS}, float[] qs, str interpolation, {_WINDOWS}",
        _ONE,
        lambda old: select_op([old.x], ["quantile", old.interpolation], _options(Windows, old, parameters=old.qs)),
    ),
    "window_rank": (
        f"Tensor x, {_LIMITS}, str method, bool ascending, bool pct, {_WINDOWS}",
        _ONE,
        lambda old: select_op([old.x], ["rank", old.method], _options(Windows, old, sizes=[+old.ascending, +old.pct])),
    ),
    "window_weighted": (f"Tensor x, Tensor weights, {_LIMITS}, bool normalise, {_WINDOWS}", _ONE, _weighted),
    "whole_windows": (
        f"{_LIST}, {_LIMITS}, str name, float proportion, ScalarType acc_dtype, {_WINDOWS}",
        _MANY,
        lambda old: direct_op(old.inputs, [old.name], _options(Windows, old, parameters=[old.proportion])),
    ),
    "ewm_statistic": (
        f"{_XY}, Tensor? alpha, Tensor? segments, str name, float rate, ScalarType acc_dtype, {_RULES}",
        _ONE,
        lambda old: _ewm(old, given(old.x, old.y, old.alpha), [old.name], has_alpha=old.alpha is not None),
    ),
    "ewm_joint": (
        f"{_LIST}, Tensor? segments, str name, bool has_alpha, float rate, ScalarType acc_dtype, {_RULES}",
        _MANY,
        lambda old: _ewm(old, [*old.inputs[old.has_alpha :], *old.inputs[: old.has_alpha]], [old.name]),
    ),
    "ewm_matrix": (
        f"{_LIST}, Tensor? segments, {_MATRIX}, float rate, {_RULES}",
        _MANY,
        lambda old: _ewm(
            old, old.inputs[::-1], [PAIRS, old.name], has_alpha=len(old.inputs) > 1, sizes=[old.first, old.step]
        ),
    ),
    "continue_expanding": (
        f"{_XY}, {_CARRIED}, str[] names, SymInt ddof, float eps, {_WINDOWS}",
        _MANY,
        lambda old: continue_reduce_op(given(old.x, old.y), old.names, _options(Windows, old), old.carried),
    ),
    "continue_joint": (
        f"{_LIST}, {_CARRIED}, str name, bool has_weights, {_MOMENTS}",
        _MANY,
        lambda old: continue_reduce_op(old.inputs, [old.name], _options(Windows, old), old.carried),
    ),
    "continue_program": (
        f"{_LIST}, {_CARRIED}, {_PROGRAM}, {_WINDOWS}",
        _MANY,
        lambda old: continue_reduce_op(
            old.inputs, [CUSTOM, old.program], _options(Windows, old, parameters=old.numbers), old.carried
        ),
    ),
    "continue_links": (
        f"Tensor[] series, {_LINKS}, ScalarType acc_dtype, {_RULES}",
        _MANY,
        lambda old: _continue_ewm(old, old.series),
    ),
    "continue_ewm": (f"{_XY}, {_LINKS}, {_RULES}", _TWO, lambda old: tuple(_continue_ewm(old, given(old.x, old.y)))),
    "lag": (
        f"{_LAG}, float fill_value",
        _ONE,
        lambda old: shift_op([old.x], [old.kind], _options(Lag, old, dtype=old.x.dtype)),
    ),
    "integer_lag": (f"{_LAG}, Scalar fill_value, ScalarType dtype", _ONE, _integer_lag),
    "time_windows": (f"{_TIMES}, str function, Scalar window, {_PERIOD}", _TWO, _time_bounds),
    "varying_time_windows": (
        f"{_TIMES}, Tensor window, str function, {_PERIOD}",
        _TWO,
        lambda old: _time_bounds(old, host_window=old.window.flatten()[0], window=0),
    ),
    "asked_time_windows": (
        f"{_TIMES}, Tensor? at, Tensor? at_ids, Tensor? windows, str function, int first, Scalar window, {_PERIOD}",
        _TWO,
        _time_bounds,
    ),
}


def _define(name: str, arguments: str, returns: str, call: Callable[[Any], Any]) -> None:
    names = [each.split()[1] for each in arguments.split(", ")]

    def composite(*flat: Any) -> Any:
        outputs = call(SimpleNamespace(**dict(zip(names, flat, strict=True))))
        return outputs[0] if returns == _ONE else outputs

    define_composite(Schema(f"{name}({arguments}) -> {returns}"), composite)


for _name, (_arguments, _returns, _call) in _RELEASED.items():
    _define(_name, _arguments, _returns, _call)
    if _LIMITS in _arguments:  # Each op over windows had a twin that took queries.
        _define(f"{_name}_at", _arguments.replace(_LIMITS, _QUERIES), _returns, _call)

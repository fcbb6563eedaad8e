"""Evaluates the built-in statistics of windows: each function here takes a `Call` to its op and back."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from trollfn._frontend import checks, integers
from trollfn._frontend.call import CROSS, Call
from trollfn._frontend.results import Regression
from trollfn._frontend.series import Series, Use, has_remainders, use_of
from trollfn._frontend.window_arguments import WindowArguments, is_several, window_arguments
from trollfn._ops.cross import cross_op
from trollfn._ops.direct import direct_op
from trollfn._ops.multi_window import MULTI_WINDOW
from trollfn._ops.reduce import reduce_op
from trollfn._ops.select import select_op
from trollfn._stats.means import rescaled
from trollfn._stats.registry import COUNTS

_ONE_PASS = (
    *("count", "sum", "mean", "prod", "var", "std", "sem", "zscore", "skew", "kurt"),
    *("min", "max", "argmin", "argmax", "first", "last"),
)


def _op_for(call: Call, along_time: Callable[..., Sequence[Tensor]]) -> Callable[..., Sequence[Tensor]]:
    """The op `cross` takes the same names and options as the ops that work along time."""
    return cross_op if call.function.family == CROSS else along_time


def reduced(arguments: WindowArguments, names: Sequence[str], use: Use, **more: Any) -> tuple[Series, Sequence[Tensor]]:
    """The results of the op `reduce` for one window, before they are restored to the caller's layout."""
    call, has_weights = arguments.call, "sample_weights" in arguments.call.series
    # A stream compares integers itself, since the order of its keys would hold only within one chunk.
    series = arguments.prepare(None if use == "compared" and call.past is not None else use)
    windows = arguments.over(series, all(name in COUNTS for name in names), has_weights=has_weights, **more)
    # Weights are prepared last, so that a message names the values' shape. The op takes them first.
    inputs = [series.tensors[-1], *series.tensors[:-1], *series.remainders] if has_weights else series.inputs
    names = [series.exact(name) for name in names]
    if call.past is not None:
        return series, call.past.reduce(call, series, inputs, names, windows)
    return series, _op_for(call, reduce_op)(inputs, names, windows)


def _at_several_windows(arguments: WindowArguments, names: Sequence[str], use: Use) -> tuple[Series, Sequence[Tensor]]:
    """One op, which writes each window's result where it belongs."""
    series = arguments.prepare(use)
    each = [one.over(series, all(name in COUNTS for name in names)) for one in arguments.several]
    sizes = [size for windows in each for size in (windows.before, windows.after, windows.min_periods)]
    results = reduce_op(series.tensors, [MULTI_WINDOW, *names], each[0]._replace(sizes=sizes))
    return series, [result.movedim(-1, 0) for result in results]


def _statistics(arguments: WindowArguments, names: Sequence[str]) -> list[Tensor]:
    named, uses = arguments.call.series, [use_of(name) for name in names]
    is_exact = "subtracted" in uses and has_remainders(named, arguments.call.options.get("acc_dtype"))
    if len(names) > 1 and (is_exact or ("compared" in uses and integers.is_64_bit(named["x"]))):
        return [_statistics(arguments, [name])[0] for name in names]  # Each reads the integers in a form of its own.
    is_plain = arguments.data is None and arguments.stride == 1 and not is_exact and "sample_weights" not in named
    if arguments.several and not is_plain:
        return arguments.each(lambda one: _statistics(one, names))
    use = uses[0] if len(names) == 1 else None
    series, results = (_at_several_windows if arguments.several else reduced)(arguments, names, use)
    counts = [name in COUNTS for name in names] if len(names) == len(results) else [False] * len(results)
    return [series.restored(each, arguments.step, is_count) for each, is_count in zip(results, counts, strict=True)]


def _variant(call: Call) -> str:
    """The statistic's name in the registry, which `ties` or `relative` may change."""
    name, statistic, options = call.function.name, call.function.statistic, call.options
    if "ties" in options:
        return f"{statistic}_{checks.choice(name, 'ties', options['ties'], ('oldest', 'newest'))}"
    return f"relative_{statistic}" if checks.flag(name, "relative", options.get("relative", False)) else statistic


def reduce(call: Call) -> Tensor:
    return _statistics(window_arguments(call), [_variant(call)])[0]


def regression(call: Call) -> Regression:
    return Regression(*_statistics(window_arguments(call), [call.function.statistic]))


def several(call: Call) -> dict[str, Tensor]:
    name, stats = call.function.name, call.options["stats"]
    if not isinstance(stats, (list, tuple)):
        raise checks.wrong_type(name, "stats", "a list or tuple of names", stats)
    if not checks.listed(name, "stats", stats):
        raise checks.wrong_value(name, "stats", "at least one name", stats)
    keys = list({checks.choice(name, "each of stats", each, _ONE_PASS): None for each in stats})
    names = [f"{key}_oldest" if key in ("argmin", "argmax") else key for key in keys]
    return dict(zip(keys, _statistics(window_arguments(call), names), strict=True))


def quantile(call: Call) -> Tensor:
    """A median has neither `q` nor `interpolation`."""
    name, q = call.function.name, call.options.get("q", 0.5)
    asked = checks.listed(name, "q", q) if is_several(q) else [q]
    qs = [checks.number(name, "q", each, "a number or a sequence of numbers") for each in asked]
    if not qs or not all(0 <= each <= 1 for each in qs):
        raise checks.wrong_value(name, "q", "one or more numbers in [0, 1]", q)
    allowed = ("linear", "lower", "higher", "midpoint", "nearest")
    interpolation = checks.choice(name, "interpolation", call.options.get("interpolation", "midpoint"), allowed)

    def of_one(arguments: WindowArguments) -> Tensor:
        series = arguments.prepare()
        windows = arguments.over(series, parameters=qs)
        (result,) = _op_for(call, select_op)([series.x], ["quantile", interpolation], windows)
        return series.restored(result.movedim(-1, 0) if is_several(q) else result.squeeze(-1), arguments.step)

    return window_arguments(call).each(of_one)


def rank(call: Call) -> Tensor:
    name, options = call.function.name, call.options
    method = checks.choice(name, "method", options["method"], ("average", "min", "max"))
    flags = [int(checks.flag(name, each, options[each])) for each in ("ascending", "pct")]

    def of_one(arguments: WindowArguments) -> Tensor:
        series = arguments.prepare("compared")
        (result,) = _op_for(call, select_op)([series.x], ["rank", method], arguments.over(series, True, sizes=flags))
        return series.restored(result, arguments.step, True)

    return window_arguments(call).each(of_one)


def _weights(call: Call, series: Series) -> Tensor:
    weights, x = call.options["weights"], series.x
    if weights.device != x.device:
        raise checks.wrong_value(call.function.name, "weights", f"on {x.device}, as x is", str(weights.device))
    weights = weights if weights.is_floating_point() else weights.to(series.acc_dtype)
    scaled: Tensor = rescaled(weights) if call.function.statistic == "weighted_mean" else weights
    return scaled[(None,) * (x.ndim - 1)]


def _proportions(name: str, proportion: Any) -> list[float]:
    """What a trimmed mean cuts from both ends, or from the low end and from the high end."""
    is_pair = is_several(proportion)
    given = checks.listed(name, "proportion", proportion) if is_pair else [proportion]
    shares = [checks.number(name, "proportion", each, "a number or a pair (low, high)") for each in given]
    if not is_pair and not 0 <= shares[0] <= 0.5:
        raise checks.wrong_value(name, "proportion", "in [0, 0.5], or a pair (low, high)", proportion)
    if is_pair and not (len(shares) == 2 and shares[0] >= 0 and shares[1] >= 0 and shares[0] + shares[1] <= 1):
        allowed = "a pair (low, high) of numbers that are not negative and add up to at most 1"
        raise checks.wrong_value(name, "proportion", allowed, proportion)
    return shares


def direct(call: Call) -> Tensor:
    function, options = call.function, call.options
    proportions = _proportions(function.name, options.get("proportion", 0.0))

    def of_one(arguments: WindowArguments) -> Tensor:
        series, is_count = arguments.prepare(function.use), function.statistic in COUNTS
        inputs = [series.less_the_last(), *series.tensors[1:]]
        if "weights" in options:
            inputs.append(_weights(call, series))
            series = series.but(acc_dtype=torch.promote_types(series.acc_dtype, inputs[1].dtype))
        windows = arguments.over(series, is_count, parameters=proportions)
        (result,) = _op_for(call, direct_op)(inputs, [function.statistic], windows)
        return series.restored(result, arguments.step, is_count)

    return window_arguments(call).each(of_one)

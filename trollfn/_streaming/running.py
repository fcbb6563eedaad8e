"""A piece of an expanding or exponential statistic, whose whole past is a few numbers for each series."""

from collections.abc import Sequence
from math import nan
from typing import Any

import torch
from torch import Tensor

from trollfn._api import custom, regression
from trollfn._frontend import bad_times, decays, integers, window_arguments, window_calls
from trollfn._frontend.series import Series, has_remainders, name_of, use_of
from trollfn._ir.options import Decay, Windows
from trollfn._ops import drawdown
from trollfn._ops.continued import continue_expanding_op, continue_joint_op, running_of, running_of_joint
from trollfn._ops.dispatch_guards import may_be_differentiated
from trollfn._ops.indexing.times import elapsed_op
from trollfn._ops.statistics import is_count
from trollfn._stats.regression import wide_fits
from trollfn._stats.regression.least_squares import MODELS, PAIRWISE, count_of_outputs
from trollfn._streaming import arg_extrema
from trollfn._streaming.history import Expanding, History, Options


def _frame(function: str, options: Options) -> window_calls.Frame:
    rules = options.get("min_periods", 1), options["dim"], options.get("nan_policy", "omit")
    return window_arguments.expanding(function, *rules, options.get("fill_value", nan), options["segments"])


def _continuing(windows: Windows, series: Series, history: History) -> Windows:
    return windows if series.segments is None else windows._replace(segments=history.segments(series))


def expanding(function: str, named: dict[str, Tensor], options: Options, history: History) -> Any:
    frame, name = _frame(function, options), name_of(function)
    if use_of(name) == "subtracted" and has_remainders(named, options["acc_dtype"]):
        return expanding_joint(function, named, options, history)
    if "ties" in options:
        name = window_calls.with_ties(function, name, options["ties"])
    if "relative" in options:
        name = window_calls.drawdown_name(function, options["relative"])
    names = list(window_calls.Regression._fields) if name == "linregress" else [name]
    series, counts = frame.prepare(named, options.get("acc_dtype"), dtype=options.get("dtype")), is_count(names[0])
    windows = _continuing(frame.over(series, counts, options.get("ddof", 0), options.get("eps", 0.0)), series, history)
    exact = arg_extrema.exact_values(name, named["x"], series, history) if "ties" in options else None
    values = series.tensors if exact is None else [exact]
    if exact is not None:  # No integer is missing. Under "omit", the least or greatest would pass for an empty window.
        windows = windows._replace(propagate=True)

    dtype = torch.promote_types(series.x.dtype, torch.float32) if counts else series.x.dtype

    def continued(names: list[str], values: Sequence[Tensor], windows: Windows) -> Sequence[Tensor]:
        def op(inputs: Sequence[Tensor], carried: Sequence[Tensor], windows: Windows) -> Any:
            return continue_expanding_op(inputs[0], inputs[1] if len(inputs) > 1 else None, carried, names, windows)

        statistic = Expanding(lambda: running_of(values, names, windows), op, len(names), dtype)
        return history.expanding(statistic, values, windows)

    if name == drawdown.NAME:  # Both passes start from the same state, and the second leaves the next one.
        peaks = continued(["peak"], values, windows._replace(min_periods=0))
        names, values = ["drawdown_below_peaks"], [*values, *peaks]
    results = [series.restored(each, 1, counts) for each in continued(names, values, windows)]
    if counts and named["x"].requires_grad:  # It has a gradient of zero, as one call's has.
        results[0] = results[0] + series.restored(series.x[..., :0].sum(-1, keepdim=True))
    return window_calls.Regression(*results) if name == "linregress" else results[0]


def _model(function: str, options: Options) -> tuple[str, float]:
    """The statistic's name, and its `eps`."""
    if function.endswith("_ols"):
        return regression.asked(function, options["intercept"], options["ridge"], options.get("stderr", False))
    return name_of(function), options.get("eps", 0.0)


def _fitted(pairwise: Sequence[Tensor], name: str, options: Windows | Decay, dtype: torch.dtype) -> list[Tensor]:
    differentiable = may_be_differentiated(pairwise)
    results = wide_fits.fitted(pairwise, name, options.eps, options.fill_value, options.acc_dtype, differentiable)
    return [each.to(dtype) for each in results]


def _assembled(name: str, results: Sequence[Tensor], series: Series) -> Any:
    if name in MODELS:
        return regression.assembled(name, results, series)
    results = [series.restored(each) for each in results]
    return window_calls.Regression(*results) if name == "linregress" else results[0]


def expanding_joint(function: str, named: dict[str, Tensor], options: Options, history: History) -> Any:
    frame, (name, eps), has_weights = _frame(function, options), _model(function, options), "sample_weights" in named
    series = frame.prepare(named, options["acc_dtype"], dtype=options.get("dtype"), use=use_of(name))
    windows = _continuing(frame.over(series, False, options.get("ddof", 0), eps), series, history)
    inputs, size = window_calls.joint_inputs(series, has_weights), len(named) - has_weights

    def results(name: str, inputs: Sequence[Tensor], windows: Windows, count: int) -> Sequence[Tensor]:
        statistic = Expanding(
            lambda: running_of_joint(inputs, name, has_weights, windows),
            lambda inputs, carried, windows: continue_joint_op(inputs, carried, name, has_weights, windows),
            count,
            inputs[-1].dtype,
        )
        return history.expanding(statistic, inputs, windows)

    if not wide_fits.is_wide(name, size):
        count = count_of_outputs(name, size - 1) if name in MODELS else 4 if name == "linregress" else 1
        return _assembled(name, results(series.exact(name), inputs, windows, count), series)
    pairs = wide_fits.paired(series.exact(name), inputs[has_weights:], inputs[:has_weights], windows.propagate)
    of_pairs = wide_fits.for_pairs(windows, series.x.device)
    pairwise = results(series.exact(PAIRWISE), pairs, of_pairs, count_of_outputs(PAIRWISE, 1))
    return _assembled(name, _fitted(pairwise, name, windows, series.x.dtype), series)


def expanding_own(function: str, named: dict[str, Tensor], options: Options, history: History) -> Any:
    call = custom.prepared(_frame(function, options), options["statistic"], named, options["acc_dtype"])
    series, outputs = call.series, call.outputs()
    statistic = Expanding(call.running, call.continued, sum(outputs.is_tensor), series.x.dtype)
    results = history.expanding(statistic, call.inputs, _continuing(call.windows, series, history))
    return outputs.filled([series.restored(each) for each in results])


def _timed_alpha(function: str, series: Series, halflife: Any, decay: Decay, history: History) -> tuple[Series, Tensor]:
    """The series comes back too, since its first time may turn out to be earlier than the last piece's last."""
    assert series.times is not None
    is_unsigned = series.times.dtype == torch.uint64
    times = history.extended("time", series.times.long() if is_unsigned else series.times, 1, 0)
    started = history.extended("started", times.new_ones(series.x.shape[-1], dtype=torch.bool), 1, 0)
    times = times.where(started, times[..., :2][..., -1:])  # Before the first step no time passes.
    times = times.to(torch.uint64) if is_unsigned else times
    elapsed = elapsed_op(*series.but(times=times, segments=decay.segments).clocks(), function, -1)
    halved = decays.halvings(elapsed[..., 1:], halflife)
    if decays.saves_up_gaps(decay):
        halved = history.since_last_value(halved, decays.missing_without_a_decay(series, halflife))
    alpha = decays.alpha_after(halved, halflife)
    bad = bad_times.either(series.bad_times, bad_times.out_of_order(times, decay.segments))
    # An alpha out of range leaves NaN in the state, so later pieces do not build on this one.
    return (series, alpha) if bad is None else (series.but(bad_times=bad), alpha.where(~bad, -1))


def exponential(function: str, named: dict[str, Tensor], options: Options, history: History) -> Any:
    stated = decays.stated(function, options["alpha"], options["com"], options["span"], options["halflife"])
    (name, eps), initial = _model(function, options), options.get("initial")
    decay = Decay(**{field: options[field] for field in Decay._fields if field in options})._replace(eps=eps)
    if initial is not None:
        decays.require_a_start(initial, decay.adjust, decay.min_periods, options["times"])
    series, rate, decay = stated.checked(named, decay, options["dim"], options["acc_dtype"], options["times"])
    decay = decay if series.segments is None else decay._replace(segments=history.segments(series))
    if series.times is not None:
        series, rate = _timed_alpha(function, series, rate, decay, history)
        decay = decays.with_times(decay)
    alpha = rate if isinstance(rate, Tensor) else None
    if use_of(name) == "subtracted" and not series.remainders and any(map(integers.is_64_bit, named.values())):
        series = series.with_zero_remainders()  # The entries of a state must not depend on the values.
    name, series = (name, series) if initial is None else decays.started(initial, series)
    if not wide_fits.is_wide(name, len(named)):
        return _assembled(name, history.exponential(name, series, alpha, decay), series)
    sides = wide_fits.paired(series.exact(name), series.inputs, (), False)
    pairs = series.but(tensors=sides[:2], remainders=sides[2:])
    pairwise = history.exponential(
        PAIRWISE, pairs, None if alpha is None else alpha.unsqueeze(-2), wide_fits.for_pairs(decay, series.x.device)
    )
    return _assembled(name, _fitted(pairwise, name, decay, series.x.dtype), series)

"""A piece of an expanding or exponential statistic, whose whole past is a few numbers for each series."""

from collections.abc import Sequence
from math import nan
from typing import Any

import torch
from torch import Tensor

from trollfn._api import decays, frames, own
from trollfn._api.pieces.memory import Expanding, Memory, Options
from trollfn._api.series import Series
from trollfn._ops.continued import continue_expanding_op, summing_of
from trollfn._ops.statistics import is_count
from trollfn._ops.times import elapsed_op
from trollfn._options import Decay, Windows


def _frame(function: str, options: Options) -> frames.Frame:
    rules = options.get("min_periods", 1), options["dim"], options.get("nan_policy", "omit")
    return frames.expanding(function, *rules, options.get("fill_value", nan), options["segments"])


def _continuing(windows: Windows, series: Series, memory: Memory) -> Windows:
    return windows if series.segments is None else windows._replace(segments=memory.segments(series))


def expanding(function: str, named: dict[str, Tensor], options: Options, memory: Memory) -> Any:
    frame, name = _frame(function, options), function.removeprefix("expanding_")
    if "ties" in options:
        name = frames.with_ties(function, name, options["ties"])
    if "relative" in options:
        name = frames.drawdown_name(function, options["relative"])
    names = list(frames.Regression._fields) if name == "linregress" else [name]
    series, counts = frame.prepare(named, options.get("acc_dtype"), dtype=options.get("dtype")), is_count(names[0])
    windows = _continuing(frame.over(series, counts, options.get("ddof", 0), options.get("eps", 0.0)), series, memory)

    def op(inputs: Sequence[Tensor], carried: Sequence[Tensor], windows: Windows) -> Any:
        return continue_expanding_op(inputs[0], inputs[1] if len(inputs) > 1 else None, carried, names, windows)

    dtype = torch.promote_types(series.x.dtype, torch.float32) if counts else series.x.dtype
    statistic = Expanding(lambda: summing_of(series.tensors, names, windows), op, len(names), dtype)
    results = [series.restored(each, 1, counts) for each in memory.expanding(statistic, series.tensors, windows)]
    if counts and named["x"].requires_grad:  # It has a gradient of zero, as one call's has.
        results[0] = results[0] + series.restored(series.x[..., :0].sum(-1, keepdim=True))
    return frames.Regression(*results) if name == "linregress" else results[0]


def expanding_own(function: str, named: dict[str, Tensor], options: Options, memory: Memory) -> Any:
    call = own.prepared(_frame(function, options), options["statistic"], named, options["acc_dtype"])
    series, outputs = call.series, call.outputs
    statistic = Expanding(call.summing, call.continued, sum(outputs.is_tensor), series.x.dtype)
    results = memory.expanding(statistic, call.inputs, _continuing(call.windows, series, memory))
    return outputs.filled([series.restored(each) for each in results])


def _timed_alpha(function: str, series: Series, halflife: Any, decay: Decay, memory: Memory) -> Tensor:
    assert series.times is not None
    is_unsigned = series.times.dtype == torch.uint64
    times = memory.extended("time", series.times.long() if is_unsigned else series.times, 1, 0)
    started = memory.extended("started", times.new_ones(series.x.shape[-1], dtype=torch.bool), 1, 0)
    times = times.where(started, times[..., :2][..., -1:])  # Before the first step no time passes.
    times = times.to(torch.uint64) if is_unsigned else times
    elapsed = elapsed_op(*series._replace(times=times, segments=decay.segments).clocks(), function, -1)
    halved = decays.halvings(elapsed[..., 1:], halflife)
    halved = memory.since_last_value(halved, series) if decays.saves_up_gaps(decay) else halved
    return decays.alpha_after(halved, halflife)


def exponential(function: str, named: dict[str, Tensor], options: Options, memory: Memory) -> Tensor:
    stated = decays.stated(function, options["alpha"], options["com"], options["span"], options["halflife"])
    decay = Decay(**{field: options[field] for field in Decay._fields if field in options})
    series, rate, decay = stated.checked(named, decay, options["dim"], options["acc_dtype"], options["times"])
    decay = decay if series.segments is None else decay._replace(segments=memory.segments(series))
    if series.times is not None:
        rate, decay = _timed_alpha(function, series, rate, decay, memory), decays.with_times(decay)
    alpha = rate if isinstance(rate, Tensor) else None
    return series.restored(memory.exponential(function.removeprefix("ewm_"), series, alpha, decay))

"""One piece of a stream, for each family of functions. Each puts what it remembers in front of the piece."""

from collections.abc import Callable
from math import nan
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from trollfn._api import checks, decays, frames
from trollfn._api.series import Series, prepare
from trollfn._ops.continued import continue_ewm_op, continue_expanding_op
from trollfn._ops.statistics import is_count
from trollfn._ops.times import elapsed_op
from trollfn._tensor.basics import is_finite, widest
from trollfn._tensor.continued import LINKS
from trollfn._tensor.segments import numbers_of

Options = dict[str, Any]
# These tell a missing value from the time before the series began.
_COUNTS_POSITIONS = ("rolling_count", "rolling_stats", "shift", "diff", "pct_change")


class Memory:
    """The tensors that the last piece left, by name, and those that this one leaves."""

    def __init__(self, stored: dict[str, Tensor] | None) -> None:
        self.stored = stored
        self.kept: dict[str, Tensor] = {}

    def recall(self, name: str, fresh: Tensor) -> Tensor:
        """`fresh` is what a stream starts with."""
        if self.stored is None:
            return fresh
        found = self.stored.get(name)
        wanted = (fresh.shape, fresh.dtype, fresh.device)
        if not isinstance(found, Tensor) or (found.shape, found.dtype, found.device) != wanted:
            allowed = f"a {fresh.dtype} tensor of shape {tuple(fresh.shape)} on {fresh.device}"
            raise checks.wrong_value("stream", f"to continue with this piece, the state's {name!r}", allowed, found)
        return found

    def keep(self, name: str, values: Tensor) -> None:
        self.kept[name] = values.clone(memory_format=torch.contiguous_format)  # A view would keep the piece.

    def extended(self, name: str, piece: Tensor, steps: int, fill: float) -> Tensor:
        """`piece` after the last `steps` steps that came before it."""
        whole = torch.cat([self.recall(name, piece.new_full((*piece.shape[:-1], steps), fill)), piece], -1)
        self.keep(name, whole[..., -steps:])
        return whole

    def segments(self, series: Series) -> Tensor | None:
        return None if series.segments is None else self.extended("segment", series.segments.long(), 1, 0)


def _after_a_gap(piece: Tensor, fill: float = nan) -> Tensor:
    return torch.nn.functional.pad(piece, (1, 0), value=fill)


def _restored(series: Series, result: Tensor, steps: int, counts: bool = False) -> Tensor:
    return series.restored(
        result[..., steps:].to(torch.promote_types(series.x.dtype, torch.float32) if counts else series.x.dtype),
        1,
        counts,
    )


def _numbered(memory: Memory, series: Series, steps: int) -> Tensor:
    """Segments for the remembered steps and the piece. Steps from before the latest segment all get number 0."""
    ids = memory.segments(series)
    numbers = series.x.new_ones(series.x.shape[-1], dtype=torch.int64) if ids is None else 1 + numbers_of(ids)[..., 1:]
    current = memory.recall("current", numbers.new_zeros((*numbers.shape[:-1], steps), dtype=torch.bool))
    numbers = torch.cat([current.to(numbers.dtype), numbers], -1)
    memory.keep("current", numbers[..., -steps:] == numbers[..., -1:].clamp(min=1))
    return numbers


def trailing(fn: Callable[..., Any], named: dict[str, Tensor], options: Options, memory: Memory, steps: int) -> Any:
    """For a function that looks no further back than `steps`."""
    series = prepare(fn.__name__, named, options["dim"], options.get("acc_dtype"), segments=options["segments"])
    wholes = {name: memory.extended(name, each, steps, nan) for name, each in zip(named, series.tensors, strict=True)}
    numbered = (
        series.segments is not None or fn.__name__ in _COUNTS_POSITIONS or options.get("nan_policy") == "propagate"
    )
    results = fn(**{**options, **wholes, "dim": -1, "segments": _numbered(memory, series, steps) if numbered else None})
    return pytree.tree_map(lambda result: series.restored(result[..., steps:]), results)


def expanding(function: str, named: dict[str, Tensor], options: Options, memory: Memory) -> Any:
    rules = {"min_periods": 1, "nan_policy": "omit", "fill_value": nan, **options}
    frame = frames.expanding(
        function, rules["min_periods"], rules["dim"], rules["nan_policy"], rules["fill_value"], rules["segments"]
    )
    name = function.removeprefix("expanding_")
    if "ties" in options:
        name = frames.with_ties(function, name, options["ties"])
    names = list(frames.Regression._fields) if name == "linregress" else [name]
    series = frame.prepare(named, options.get("acc_dtype"))
    parameters = (
        checks.integer(function, "ddof", options.get("ddof", 0), 0),
        checks.epsilon(function, options.get("eps", 0)),
    )
    counts = is_count(names[0])
    window = frame.window(series, counts)
    carried: list[Tensor] = []
    if memory.stored is not None:
        memory.recall("carried 1", series.x.new_empty((*series.x.shape[:-1], 1), dtype=torch.int64))
        carried = [memory.stored[key] for key in sorted(memory.stored) if key.startswith("carried")]
    x, *y = [_after_a_gap(each) for each in series.tensors]
    outputs = continue_expanding_op(
        x, y[0] if y else None, memory.segments(series), carried, names, *parameters, *window
    )
    memory.kept.update({f"carried {index:x}": each for index, each in enumerate(outputs[len(names) :])})
    results = [_restored(series, each, 1, counts) for each in outputs[: len(names)]]
    return frames.Regression(*results) if name == "linregress" else results[0]


def _timed_alpha(
    function: str,
    series: Series,
    padded: list[Tensor],
    segments: Tensor | None,
    halflife: Any,
    rules: decays.Rules,
    memory: Memory,
) -> Tensor:
    assert series.times is not None
    times = memory.extended("time", series.times, 1, 0)
    started = memory.extended("started", times.new_ones(series.x.shape[-1], dtype=torch.bool), 1, 0)
    times = times.where(started, times[..., :2][..., -1:])  # Before the first step no time passes.
    halved = decays.halvings(
        elapsed_op(*series._replace(times=times, segments=segments).clocks(), function, -1), halflife
    )
    if rules.saves_up_gaps:
        gap = memory.recall("gap", halved.new_zeros((*series.x.shape[:-1], 1)))
        halved = decays.since_last_value(torch.cat([gap, halved[..., 1:].expand(series.x.shape)], -1), padded)
        seen = is_finite(padded[0][..., -1:]) & is_finite(padded[-1][..., -1:])
        memory.keep("gap", halved[..., -1:].nan_to_num(0).masked_fill(seen, 0))
    return decays.alpha_after(halved)


def exponential(function: str, named: dict[str, Tensor], options: Options, memory: Memory) -> Tensor:
    name = function.removeprefix("ewm_")
    decay = decays.Decay(function, *(options[field] for field in decays.Decay._fields[1:]))
    series, rate, rules = decay.checked(name, named, options.get("bias", False), options.get("eps", 0.0))
    wide = widest(series.x.device)
    carried = memory.recall("links", series.x.new_zeros((*series.x.shape[:-1], len(LINKS)), dtype=wide))
    padded, segments = [_after_a_gap(each) for each in series.tensors], memory.segments(series)
    if not isinstance(rate, Tensor):
        rate = series.x.new_full((1,) * series.x.ndim, rate, dtype=wide)
    rate = _after_a_gap(series.along_time(rate), 1)
    if series.times is not None:
        rate, rules = _timed_alpha(function, series, padded, segments, rate, rules, memory), rules.with_times()
    y = padded[1] if len(padded) > 1 else None
    result, memory.kept["links"] = continue_ewm_op(padded[0], y, rate, segments, carried, name, *rules[1:])
    return _restored(series, result, 1)

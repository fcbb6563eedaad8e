"""One piece of a stream, for each family of functions. Each puts what it remembers in front of the piece."""

from collections.abc import Callable, Sequence
from math import nan
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from trollfn._api import checks, decays, frames, integers, own
from trollfn._api.series import Series, prepare
from trollfn._ops.continued import continue_ewm_op, continue_expanding_op
from trollfn._ops.statistics import is_count
from trollfn._ops.times import elapsed_op
from trollfn._options import Decay
from trollfn._statistics.saved import LINKS
from trollfn._tensor.basics import widest
from trollfn._tensor.segments import numbers_of
from trollfn._trace.intrinsics import is_finite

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
        whole = torch.cat([self.recall(name, piece.new_full((), fill).expand(*piece.shape[:-1], steps)), piece], -1)
        self.keep(name, whole[..., -steps:])
        return whole

    def carried(self, x: Tensor) -> list[Tensor]:
        """What an expanding statistic of series like `x` left."""
        if self.stored is None:
            return []
        self.recall("carried 1", x.new_empty((*x.shape[:-1], 1), dtype=torch.int64))
        return [
            self.stored[f"carried {index:x}"] for index in range(sum(key.startswith("carried") for key in self.stored))
        ]

    def carry(self, tensors: Sequence[Tensor]) -> None:
        self.kept.update({f"carried {index:x}": each for index, each in enumerate(tensors)})

    def segments(self, series: Series) -> Tensor | None:
        return None if series.segments is None else self.extended("segment", series.segments.long(), 1, 0)


def _after_a_gap(piece: Tensor, fill: float = nan) -> Tensor:
    return torch.nn.functional.pad(piece, (1, 0), value=fill if piece.is_floating_point() else 0)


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


def _require_room(series: Series, argument: str, steps: int) -> None:
    """Reserving memory costs nothing until it is written to, when it would be too late to say why."""
    count = steps * series.x.shape[:-1].numel() * len(series.tensors)
    try:
        series.x.new_empty((2, count))  # A piece is worked on beside its state.
    except (RuntimeError, TypeError):  # The second is for a size beyond int64.
        size = f"{count * series.x.element_size() / 2**30:,.1f} GiB"
        raise ValueError(
            f"stream: {argument} must be small enough for a state to hold that many values of each series, got {steps},"
            f" which needs {size} on {series.x.device}, and as much again to work in"
        ) from None


def _exact(function: str, x: Tensor, series: Series, memory: Memory, steps: int) -> Tensor | None:
    """The remembered steps and the piece as integers, if they are, and floats would change the result."""
    is_difference = function in ("diff", "pct_change") and (memory.stored is None or "exact x" in memory.stored)
    if x.is_floating_point() or (series.dtype.is_floating_point and not is_difference):
        return None
    wide = series.aligned(integers.widened(x)).expand(series.x.shape)
    whole = memory.extended("exact x", wide.long(), steps, 0)
    return whole.to(wide.dtype if series.dtype.is_floating_point else x.dtype)


def trailing(
    fn: Callable[..., Any], named: dict[str, Tensor], options: Options, memory: Memory, argument: str, steps: int
) -> Any:
    """For a function that looks no further back than `steps`, which is what its `argument` says."""
    function, dtype = fn.__name__, options.get("dtype")
    series = prepare(
        function, named, options["dim"], options.get("acc_dtype"), segments=options["segments"], dtype=dtype
    )
    if memory.stored is None and not torch.compiler.is_compiling():
        _require_room(series, argument, steps)
    floats = zip(named, series.tensors if series.x.is_floating_point() else (), strict=False)
    wholes = {name: memory.extended(name, each, steps, nan) for name, each in floats}
    exact = _exact(function, named["x"], series, memory, steps) if "dtype" in options else None
    counts_positions = function in _COUNTS_POSITIONS or options.get("nan_policy") == "propagate" or exact is not None
    segments = _numbered(memory, series, steps) if series.segments is not None or counts_positions else None
    if exact is not None:
        return fn(**{**options, "x": exact, "dim": -1, "segments": segments})[..., steps:].movedim(-1, series.axis)
    if "statistic" not in options:
        results = fn(**{**options, **wholes, "dim": -1, "segments": segments})
        return pytree.tree_map(lambda result: series.restored(result[..., steps:]), results)
    # In the caller's layout, which any tensor that the statistic captures broadcasts against.
    axis = series.axis - series.x.ndim
    segments = None if segments is None else segments[(None,) * (series.x.ndim - segments.ndim)].movedim(-1, axis)
    x = tuple([each.movedim(-1, axis) for each in wholes.values()])
    results = fn(**{**options, "x": x, "dim": axis, "segments": segments})
    return pytree.tree_map_only(
        Tensor, lambda each: each.narrow(axis, steps, series.x.shape[-1]).to(series.dtype), results
    )


def _frame(function: str, options: Options) -> frames.Frame:
    rules = {"min_periods": 1, "nan_policy": "omit", "fill_value": nan, **options}
    return frames.expanding(
        function, rules["min_periods"], rules["dim"], rules["nan_policy"], rules["fill_value"], rules["segments"]
    )


def expanding(function: str, named: dict[str, Tensor], options: Options, memory: Memory) -> Any:
    frame, name = _frame(function, options), function.removeprefix("expanding_")
    if "ties" in options:
        name = frames.with_ties(function, name, options["ties"])
    if "relative" in options:
        name = frames.drawdown_name(function, options["relative"])
    names = list(frames.Regression._fields) if name == "linregress" else [name]
    series, counts = frame.prepare(named, options.get("acc_dtype"), dtype=options.get("dtype")), is_count(names[0])
    windows = frame.over(series, counts, options.get("ddof", 0), options.get("eps", 0.0))
    carried, windows = memory.carried(series.x), windows._replace(segments=memory.segments(series))
    x, *y = [_after_a_gap(each) for each in series.tensors]
    outputs = continue_expanding_op(x, y[0] if y else None, carried, names, windows)
    memory.carry(outputs[len(names) :])
    results = [_restored(series, each, 1, counts) for each in outputs[: len(names)]]
    if counts and named["x"].requires_grad:  # It has a gradient of zero, as one call's has.
        results[0] = results[0] + series.restored(series.x[..., :0].sum(-1, keepdim=True))
    return frames.Regression(*results) if name == "linregress" else results[0]


def expanding_own(function: str, named: dict[str, Tensor], options: Options, memory: Memory) -> Any:
    call = own.prepared(_frame(function, options), options["statistic"], named, options["acc_dtype"])
    series = call.series
    carried, windows = memory.carried(series.x), call.windows._replace(segments=memory.segments(series))
    inputs = [_after_a_gap(each) for each in call.inputs]
    results, ends = call.continued(inputs, carried, windows)
    memory.carry(ends)
    return pytree.tree_map_only(Tensor, lambda each: _restored(series, each, 1), results)


def _timed_alpha(
    function: str,
    series: Series,
    padded: list[Tensor],
    segments: Tensor | None,
    halflife: Any,
    decay: Decay,
    memory: Memory,
) -> Tensor:
    assert series.times is not None
    is_unsigned = series.times.dtype == torch.uint64
    times = memory.extended("time", series.times.long() if is_unsigned else series.times, 1, 0)
    started = memory.extended("started", times.new_ones(series.x.shape[-1], dtype=torch.bool), 1, 0)
    times = times.where(started, times[..., :2][..., -1:])  # Before the first step no time passes.
    times = times.to(torch.uint64) if is_unsigned else times
    halved = decays.halvings(
        elapsed_op(*series._replace(times=times, segments=segments).clocks(), function, -1), halflife
    )
    if decays.saves_up_gaps(decay):
        gap = memory.recall("gap", halved.new_zeros((*series.x.shape[:-1], 1)))
        halved = decays.since_last_value(torch.cat([gap, halved[..., 1:].expand(series.x.shape)], -1), padded)
        seen = is_finite(padded[0][..., -1:]) & is_finite(padded[-1][..., -1:])
        memory.keep("gap", halved[..., -1:].masked_fill(seen, 0))
    return decays.alpha_after(halved, halflife)


def exponential(function: str, named: dict[str, Tensor], options: Options, memory: Memory) -> Tensor:
    stated = decays.stated(function, options["alpha"], options["com"], options["span"], options["halflife"])
    decay = Decay(**{field: options[field] for field in Decay._fields if field in options})
    series, rate, decay = stated.checked(named, decay, options["dim"], options["acc_dtype"], options["times"])
    wide = widest(series.x.device)
    carried = memory.recall("links", series.x.new_zeros((*series.x.shape[:-1], len(LINKS)), dtype=wide))
    padded, segments = [_after_a_gap(each) for each in series.tensors], memory.segments(series)
    if not isinstance(rate, Tensor):
        rate = series.x.new_full((1,) * series.x.ndim, rate, dtype=wide)
    rate = _after_a_gap(series.along_time(rate), 1)
    if series.times is not None:
        rate, decay = _timed_alpha(function, series, padded, segments, rate, decay, memory), decays.with_times(decay)
    y = padded[1] if len(padded) > 1 else None
    name, decay = function.removeprefix("ewm_"), decay._replace(segments=segments)
    result, memory.kept["links"] = continue_ewm_op(padded[0], y, rate, carried, name, decay)
    return _restored(series, result, 1)

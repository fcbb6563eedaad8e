"""Keeps what one streamed call needs to know about the steps before its current chunk."""

from collections.abc import Callable, Sequence
from math import nan
from typing import NamedTuple

import torch
from torch import Tensor

from trollfn._eager.basics import widest
from trollfn._eager.segments import numbers_of
from trollfn._frontend import checks, decays
from trollfn._frontend.series import Series
from trollfn._ir.options import Decay, Windows
from trollfn._ops import sequential
from trollfn._ops.carrying import RunningReduction
from trollfn._ops.continued import continue_recurrence_op
from trollfn._stats.arithmetic import all_finite
from trollfn._stats.stream_format import links_of

Tensors = Sequence[Tensor]
Entry = dict[str, Tensor]  # what one call keeps
State = dict[str, Entry]


def checked_state(function: str, state: object) -> State:
    if not (isinstance(state, dict) and all(isinstance(each, dict) for each in state.values())):
        raise checks.wrong_type(function, "state", "a state that stream returned", state)
    return state


def values_in(entry: Entry) -> Tensor | None:
    """Returns one of the windows of values that a rolling call keeps, which all have one shape."""
    found = [entry[name] for name in ("x", "x[0]", "exact x") if name in entry]
    return found[0] if found else None


class Expanding(NamedTuple):
    """An expanding statistic, whose results have `dtype`.

    running(): builds its formulas. It is deferred, because torch.compile could not trace that.
    op(inputs, carried): returns its results and then its state, for inputs that start with a gap.
    """

    running: Callable[[], RunningReduction]
    op: Callable[[Tensors, Tensors], Tensors]
    dtype: torch.dtype


def after_a_gap(piece: Tensor, fill: float = nan) -> Tensor:
    """Prepends a *gap* to the chunk: one missing value that stands for all earlier steps."""
    return torch.nn.functional.pad(piece, (1, 0), value=fill if piece.is_floating_point() else 0)


def slid_on(steps: Tensor, step: Tensor) -> Tensor:
    return torch.cat([steps[..., 1:], step], -1).contiguous()


def alpha_after_a_gap(series: Series, alpha: Tensor | None, decay: Decay) -> Tensor:
    if alpha is None:
        alpha = series.x.new_full((1,) * series.x.ndim, decay.rate, dtype=widest(series.x.device))
    return after_a_gap(series.along_time(alpha), 1)


class History:
    """Holds, by name, the tensors that the previous chunk left (`stored`) and those that this one leaves (`kept`)."""

    def __init__(self, stored: Entry | None) -> None:
        self.stored = stored
        self.kept: Entry = {}

    def _recall(self, name: str, like: Tensor, steps: int, fill: float, dtype: torch.dtype | None = None) -> Tensor:
        """Returns the `steps` stored steps for each series of `like`. At the start of a stream they hold `fill`."""
        shape, dtype = (*like.shape[:-1], steps), dtype or like.dtype
        if self.stored is None:
            return like.new_full((), fill, dtype=dtype).expand(shape)
        found = self.stored.get(name)
        if not isinstance(found, Tensor) or (found.shape, found.dtype, found.device) != (shape, dtype, like.device):
            allowed = f"a {dtype} tensor of shape {shape} on {like.device}"
            raise checks.wrong_value("stream", f"to continue with this piece, the state's {name!r}", allowed, found)
        return found

    def _field(self, name: str, like: Tensor, may_be_shared: bool) -> Tensor:
        """Returns a stored tensor of any dtype, which has one value for each series, or perhaps one for all."""
        assert self.stored is not None
        found, shape = self.stored.get(name), (*like.shape[:-1], 1)
        shapes = [shape, ()] if may_be_shared else [shape]
        if not isinstance(found, Tensor) or found.shape not in shapes or found.device != like.device:
            allowed = f"a tensor of shape {shapes[-1]} on {like.device}"
            raise checks.wrong_value("stream", f"to continue with this piece, the state's {name!r}", allowed, found)
        return found

    def as_stored(self, name: str, label: Tensor, series: Series) -> Tensor:
        """Expands a label that the series share, if the state has one for each because some have started later."""
        found = None if self.stored is None else self.stored.get(name)
        if not isinstance(found, Tensor) or not label.ndim <= found.ndim <= series.x.ndim:
            return label
        is_for_these = checks.broadcasts_to(found.shape[:-1], series.x.shape[:-1])
        return torch.broadcast_tensors(label, found[..., :1])[0] if is_for_these else label

    def _keep(self, name: str, values: Tensor) -> None:
        self.kept[name] = values.clone(memory_format=torch.contiguous_format)  # A view would keep the chunk alive.

    def reach(self, series: Series, argument: str, steps: int) -> int:
        """Returns how many steps to prepend for a function that looks back `steps` steps."""
        if self.stored is None and not torch.compiler.is_compiling():
            _require_room(series, argument, steps)
        return steps

    def extended(self, name: str, piece: Tensor, steps: int, fill: float) -> Tensor:
        """Returns the chunk with the previous `steps` steps prepended."""
        whole = torch.cat([self._recall(name, piece, steps, fill), piece], -1)
        self._keep(name, whole[..., -steps:])
        return whole

    def slid(self, name: str, step: Tensor, steps: int, fill: float) -> Tensor:
        """Works like `extended` for one step, but drops the oldest. The result is also the new state, saving a copy."""
        self.kept[name] = slid_on(self._recall(name, step, steps, fill), step)
        return self.kept[name]

    def counted_down(self, name: str, like: Tensor, steps: int) -> Tensor:
        """Returns a stored count for each series, and keeps it less `steps`."""
        count = self._recall(name, like, 1, 0, torch.int64)
        self.kept[name] = (count - steps).clamp(min=0)
        return count

    def segments(self, series: Series) -> Tensor | None:
        """Returns the chunk's segment ids, with the last id of the previous chunk prepended."""
        return None if series.segments is None else self.extended("segment", series.segments.long(), 1, 0)

    def numbered(self, series: Series, steps: int) -> Tensor:
        """Numbers the segments of `steps` earlier steps and the chunk. Steps that no output may read can all get 0."""
        ids, length = self.segments(series), series.x.shape[-1]
        numbers = series.x.new_ones(length, dtype=torch.int64) if ids is None else 1 + numbers_of(ids)[..., 1:]
        numbers = self.as_stored("current", numbers, series)
        numbers = torch.cat([self._recall("current", numbers, steps, 0, torch.bool).to(numbers.dtype), numbers], -1)
        self._keep("current", numbers[..., -steps:] == numbers[..., -1:].clamp(min=1))
        return numbers

    def since_last_value(self, halved: Tensor, series: Series) -> Tensor:
        """Works like `decays.since_last_value`, but continues from the previous chunk."""
        padded = [after_a_gap(each) for each in series.tensors]
        gap = self._recall("gap", series.x, 1, 0, halved.dtype)
        halved = decays.since_last_value(torch.cat([gap, halved.expand(series.x.shape)], -1), padded)
        seen = all_finite([each[..., -1:] for each in padded])
        self._keep("gap", halved[..., -1:].masked_fill(seen, 0))
        return halved[..., 1:]

    def expanding(self, statistic: Expanding, inputs: Tensors, windows: Windows) -> Tensors:
        """Continues an expanding statistic. Any segments must start with the last id of the previous chunk."""
        names: list[str] = []
        carried: list[Tensor] = []
        if self.stored is not None:
            self._recall("carried 1", inputs[0], 1, 0, torch.int64)
            count = len([name for name in self.stored if name.startswith("carried ")])
            if not torch.compiler.is_compiling() and (running := statistic.running()).reduction.is_traced:
                count = running.count_carried()
            names = carried_names(count)
            carried = [self._field(name, inputs[0], name == "carried 0") for name in names]
        outputs: Tensors | None = None
        if carried and sequential.suits(inputs, carried):
            outputs = sequential.expanding(statistic.running(), inputs, carried, windows, statistic.dtype)
        is_padded = outputs is None
        if outputs is None:
            outputs = statistic.op([after_a_gap(each) for each in inputs], carried)
        # The state starts with the number of steps so far. At first, that is the first output with no dimension.
        count = len(outputs) - len(names) if names else [each.ndim for each in outputs].index(0)
        self.kept.update(zip(names or carried_names(len(outputs) - count), outputs[count:], strict=True))
        return [each[..., 1:].to(statistic.dtype) if is_padded else each for each in outputs[:count]]

    def scan(self, series: Series, starts: Tensors, run: Callable[[Tensors], Tensors]) -> Tensors:
        """Continues a scan. `run` takes the carry before the chunk, and gives outputs and then the carry after it."""
        names = [f"carry {index}" for index in range(len(starts))]
        if self.stored is not None:
            starts = [self._recall(name, series.x, 1, 0, each.dtype) for name, each in zip(names, starts, strict=True)]
        results = run(starts)
        for name, end in zip(names, results[len(results) - len(starts) :], strict=True):
            self._keep(name, end.expand(*series.x.shape[:-1], 1))
        return results

    def exponential(self, name: str, series: Series, alpha: Tensor | None, decay: Decay) -> Tensors:
        """Continues an exponential statistic. Any segments must start with the last id of the previous chunk."""
        x, size = series.x, len(links_of(name, len(series.tensors)))
        links = self._recall("links", x, size, 0, widest(x.device))
        if series.remainders or (self.stored is not None and "remainders" in self.stored):
            return self._with_remainders(name, series, alpha, decay, links)
        *results, self.kept["links"] = _linked(name, series, alpha, decay, links)
        return results

    def _with_remainders(self, name: str, series: Series, alpha: Tensor | None, decay: Decay, links: Tensor) -> Tensors:
        """Continues with large integers. The remainders are stored apart from the links, as a float state has none."""
        x, count = series.x, len(series.tensors)
        series = series if series.remainders else series.with_zero_remainders()
        is_stored = self.stored is not None and "remainders" in self.stored
        earlier = self._recall("remainders", x, count, 0) if is_stored else x.new_zeros((*x.shape[:-1], count))
        *results, links = _linked(series.exact(name), series, alpha, decay, torch.cat([links, earlier], -1))
        self._keep("links", links[..., :-count])
        self._keep("remainders", links[..., -count:])
        return results


def _linked(name: str, series: Series, alpha: Tensor | None, decay: Decay, links: Tensor) -> Tensors:
    """Returns the results, and then the updated links."""
    alphas = [] if alpha is None else [alpha]
    if sequential.suits(series.inputs, [links, *alphas]):
        return sequential.exponential([*series.inputs, *alphas], name, decay, links)
    inputs = [*[after_a_gap(each) for each in series.inputs], alpha_after_a_gap(series, alpha, decay)]
    *results, links = continue_recurrence_op(inputs, [name], decay._replace(has_alpha=True), [links])
    return [*[each[..., 1:].to(series.x.dtype) for each in results], links]


def carried_names(count: int) -> list[str]:
    return [f"carried {index:x}" for index in range(count)]


def _require_room(series: Series, argument: str, steps: int) -> None:
    """Raises if the state cannot be allocated.

    Reserving memory costs nothing until it is written to, and by then it would be too late to explain the failure.
    """
    count = steps * series.x.shape[:-1].numel() * len(series.tensors)
    try:
        series.x.new_empty((2, count))  # Processing a chunk needs room beside the state.
    except (RuntimeError, TypeError):  # A size beyond int64 raises TypeError.
        size = f"{count * series.x.element_size() / 2**30:,.1f} GiB"
        raise ValueError(
            f"stream: {argument} must be small enough for a state to hold {steps} values of each series,"
            f" which needs {size} on {series.x.device}, and as much again to work in"
        ) from None

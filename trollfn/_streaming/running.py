"""The `Past` of a scan, or an expanding or exponential statistic, whose history is a few numbers for each series."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from trollfn._frontend import bad_times, decays, integers
from trollfn._frontend.call import Call
from trollfn._frontend.series import Series
from trollfn._ir.options import Decay, Windows
from trollfn._ops import drawdown
from trollfn._ops.carrying import carry_on, running_of
from trollfn._ops.continued import continue_reduce_op
from trollfn._ops.custom_eager import Reducer
from trollfn._ops.indexing.times import elapsed_op
from trollfn._runtime.guards import may_be_differentiated
from trollfn._stats.registry import COUNTS
from trollfn._stats.regression import wide_fits
from trollfn._stats.regression.least_squares import PAIRWISE
from trollfn._streaming import arg_extrema
from trollfn._streaming.history import Expanding, History

Tensors = Sequence[Tensor]


def _fitted(pairwise: Tensors, name: str, options: Windows | Decay, dtype: torch.dtype) -> list[Tensor]:
    differentiable = may_be_differentiated(pairwise)
    results = wide_fits.fitted(pairwise, name, options.eps, options.fill_value, options.acc_dtype, differentiable)
    return [each.to(dtype) for each in results]


def _timed_alpha(function: str, series: Series, halflife: Any, decay: Decay, history: History) -> tuple[Series, Tensor]:
    """The series comes back too, since its first time may turn out to be earlier than the last piece's last."""
    assert series.times is not None
    is_unsigned = series.times.dtype == torch.uint64
    times = history.extended("time", series.times.long() if is_unsigned else series.times, 1, 0)
    started = history.as_stored("started", times.new_ones(series.x.shape[-1], dtype=torch.bool), series)
    started = history.extended("started", started, 1, 0)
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


class Running:
    def __init__(self, history: History) -> None:
        self._history = history

    def segments(self, series: Series) -> Tensor:
        ids = self._history.segments(series)
        assert ids is not None
        return ids

    def scan(self, series: Series, starts: Tensors, run: Callable[[Tensors], Tensors]) -> Tensors:
        return self._history.scan(series, starts, run)

    def _continuing(self, options: Any, series: Series) -> Any:
        """With the last segment id of the chunk before."""
        return options if series.segments is None else options._replace(segments=self._history.segments(series))

    def _reduce(self, inputs: Tensors, names: Sequence[str], windows: Windows, dtype: torch.dtype) -> Tensors:
        statistic = Expanding(
            lambda: running_of(inputs, names, windows),
            lambda inputs, carried: continue_reduce_op(inputs, names, windows, carried),
            dtype,
        )
        return self._history.expanding(statistic, inputs, windows)

    def reduce(self, call: Call, series: Series, inputs: Tensors, names: Sequence[str], windows: Windows) -> Tensors:
        windows, dtype, name = self._continuing(windows, series), series.x.dtype, names[0]
        if wide_fits.is_wide(name, len(inputs) - windows.has_weights):
            pairs = wide_fits.paired(name, inputs, windows.has_weights, windows.propagate)
            of_pairs = wide_fits.for_pairs(windows, series.x.device)
            return _fitted(
                self._reduce(pairs, [wide_fits.pairwise_name(name)], of_pairs, pairs[-1].dtype), name, windows, dtype
            )
        if name == drawdown.NAME:  # Both passes start from the same state, and the second leaves the next one.
            peaks = self._reduce(inputs, ["peak"], windows._replace(min_periods=0), dtype)
            return self._reduce([*inputs, *peaks], ["drawdown_below_peaks"], windows, dtype)
        if name not in COUNTS:
            return self._reduce(inputs, names, windows, dtype)
        if "ties" in call.options and (exact := arg_extrema.exact_values(call, series, self._history)) is not None:
            # No integer is missing. Under "omit", the least or the greatest would pass for an empty window.
            inputs, windows = [exact], windows._replace(propagate=True)
        (result,) = self._reduce(inputs, names, windows, torch.promote_types(dtype, torch.float32))
        # A count has a gradient of zero, as it has outside a stream.
        return [result + series.x[..., :0].sum(-1, keepdim=True) if series.x.requires_grad else result]

    def reduce_eagerly(self, reducer: Reducer, series: Series, inputs: Tensors, windows: Windows) -> Tensors:
        windows = self._continuing(windows, series)
        statistic = Expanding(
            lambda: reducer.running,
            lambda inputs, carried: carry_on(reducer.running, inputs, carried, windows),
            series.x.dtype,
        )
        return self._history.expanding(statistic, inputs, windows)

    def alphas(self, call: Call, series: Series, rate: Any, decay: Decay) -> tuple[Series, Any, Decay]:
        decay = self._continuing(decay, series)
        if (
            call.function.use == "subtracted"
            and not series.remainders
            and any(integers.is_64_bit(each) for each in call.series.values())
        ):
            series = series.with_zero_remainders()  # The entries of a state must not depend on the values.
        if series.times is not None:
            series, rate = _timed_alpha(call.function.name, series, rate, decay, self._history)
        return series, rate, decay

    def recurrence(self, series: Series, name: str, alpha: Tensor | None, decay: Decay) -> Tensors:
        if not wide_fits.is_wide(name, len(series.tensors)):
            return self._history.exponential(name, series, alpha, decay)
        sides = wide_fits.paired(series.exact(name), series.inputs, 0, False)
        pairs, of_pairs = (
            series.but(tensors=sides[:2], remainders=sides[2:]),
            wide_fits.for_pairs(decay, series.x.device),
        )
        pairwise = self._history.exponential(PAIRWISE, pairs, None if alpha is None else alpha.unsqueeze(-2), of_pairs)
        return _fitted(pairwise, name, decay, series.x.dtype)

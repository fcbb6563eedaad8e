"""The same statistic in each other library, given its data in its own favourite form."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from bench.rows import Row, weights_for

# A call to time, and how to turn its result into a [series, time] tensor; None if the peer lacks the statistic.
Contender = tuple[Callable[[], Any], Callable[[Any], Tensor]] | None


def _same(result: Tensor) -> Tensor:
    return result


def torchrolling(row: Row, inputs: Sequence[Tensor]) -> Contender:
    import torchrolling

    x, *arguments = [*inputs, 0.9] if row.name == "quantile" else inputs
    if row.family == "ewm":
        return lambda: getattr(torchrolling.ewm(x, span=row.window), row.name)(*arguments), _same
    return lambda: getattr(torchrolling.rolling(x, row.window, min_periods=row.min_periods), row.name)(
        *arguments
    ), _same


def unfold(row: Row, inputs: Sequence[Tensor]) -> Contender:
    """The usual workaround. It does not skip NaN, and leaves out the first windows."""
    method = "amax" if row.name == "max" else row.name
    return (
        lambda: getattr(inputs[0].unfold(-1, row.window, 1), method)(-1),
        lambda result: torch.nn.functional.pad(result, (row.window - 1, 0), value=torch.nan),
    )


def by_hand(row: Row, inputs: Sequence[Tensor]) -> Contender:
    """A rank or a z-score across series, in plain torch. The rank breaks ties by position."""
    x, dim = inputs[0], row.data.dim

    def rank() -> Tensor:
        order = x.movedim(dim, -1).argsort(-1)
        ranks = torch.arange(1.0, x.shape[dim] + 1, device=x.device).expand(order.shape)
        return torch.empty_like(ranks).scatter_(-1, order, ranks).movedim(-1, dim).masked_fill(x.isnan(), torch.nan)

    def zscore() -> Tensor:
        deviations = x - x.nanmean(dim, keepdim=True)
        degrees = x.isfinite().sum(dim, keepdim=True) - 1
        return deviations / (deviations.square().nansum(dim, keepdim=True) / degrees).sqrt()

    return {"rank": rank, "zscore": zscore}[row.name], _same


def accelerated_scan(row: Row, inputs: Sequence[Tensor]) -> Contender:
    from accelerated_scan.scalar import scan

    return lambda: scan(inputs[0][None], inputs[1][None]), lambda result: result[0]


def _time_first(row: Row, inputs: Sequence[Tensor]) -> list[Any]:
    """Arrays of [time, series], which are views."""
    return [each.detach().movedim(row.data.dim, 0).reshape(each.shape[row.data.dim], -1).numpy() for each in inputs]


def _from_table(row: Row, like: Tensor) -> Callable[[Any], Tensor]:
    """Of [time, series]."""
    return lambda table: torch.tensor(table.to_numpy()).movedim(0, row.data.dim).reshape(like.shape)


def pandas(row: Row, inputs: Sequence[Tensor]) -> Contender:
    import pandas

    if row.name == "argmax":
        return None
    x, *others = (
        pandas.Series(each[:, 0]) if each.shape[1] == 1 else pandas.DataFrame(each, copy=False)
        for each in _time_first(row, inputs)
    )
    options = {"rolling": {"window": row.window, "min_periods": row.min_periods}, "ewm": {"span": row.window}}
    windows = functools.partial(getattr(x, row.family), **options.get(row.family, {}))
    return lambda: getattr(windows(), row.name)(*others), _from_table(row, inputs[0])


def _bars(table: Any, count: int) -> Tensor:
    """It makes no bar after the last tick."""
    means = torch.tensor(table.drop("time").to_numpy()).T
    return torch.nn.functional.pad(means, (0, count - means.shape[-1]), value=torch.nan)


def polars(row: Row, inputs: Sequence[Tensor]) -> Contender:
    import polars

    if row.name in ("argmax", "corr"):  # Its rolling_corr is several rolling means, and far slower than numbagg's.
        return None
    frame = polars.DataFrame(_time_first(row, inputs)[0], orient="row")
    if row.name == "weighted_mean":  # It takes no nulls, so it does not skip NaN.
        weights = weights_for(row.window).tolist()
        return lambda: frame.select(polars.all().rolling_mean(row.window, weights)), _from_table(row, inputs[0])
    frame, labels = frame.fill_nan(None), {name: each.flatten().numpy() for name, each in row.labels("cpu").items()}
    if row.along == "times":
        frame = frame.with_columns(time=polars.Series(labels["times"]).cast(polars.Datetime("ns")))
    if row.asks:
        bars = functools.partial(frame.group_by_dynamic, "time", every=f"{row.window}s", closed="right")
        return lambda: bars().agg(polars.all().mean()), lambda table: _bars(table, inputs[0].shape[-1] // row.window)
    if row.along == "groups":
        frame = frame.with_columns(id=labels["groups"])
        columns = polars.exclude("id").rolling_mean(row.window, min_samples=row.min_periods).over("id")
    elif row.along:
        by_time = getattr(polars.exclude("time"), f"rolling_{row.name}_by")
        columns = by_time("time", f"{row.window}s", min_samples=row.min_periods)
    elif row.family == "ewm":
        columns = getattr(polars.all(), row.function)(span=row.window)
    else:
        columns = getattr(polars.all(), row.function)(row.window, min_samples=row.min_periods)
    return lambda: frame.select(columns), _from_table(row, inputs[0])


def bottleneck(row: Row, inputs: Sequence[Tensor]) -> Contender:
    import bottleneck

    if row.function == "cross_rank":
        return functools.partial(bottleneck.nanrankdata, inputs[0].numpy(), axis=row.data.dim), torch.tensor
    function = getattr(bottleneck, f"move_{row.name}", None) if row.family == "rolling" else None
    x, options = inputs[0].detach().numpy(), {"ddof": 1} if row.name == "std" else {}
    return function and (lambda: function(x, row.window, row.min_periods, row.data.dim, **options), torch.tensor)


def numbagg(row: Row, inputs: Sequence[Tensor]) -> Contender:
    import numbagg

    if row.family == "ewm":
        function, options = getattr(numbagg, f"move_exp_nan{row.name}"), {"alpha": 2 / (row.window + 1)}
    else:
        function = getattr(numbagg, f"move_{row.name}", None)
        options = {"window": row.window, "min_count": row.min_periods}
    arrays = [each.detach().numpy() for each in inputs]
    return function and (lambda: function(*arrays, axis=row.data.dim, **options), torch.tensor)


def qfeval_functions(row: Row, inputs: Sequence[Tensor]) -> Contender:
    """It does not skip NaN, so only its accuracy is measured."""
    from qfeval_functions.functions import mstd

    return (lambda: mstd(inputs[0], row.window), _same) if row.function == "rolling_std" else None


def arrays(row: Row, inputs: Sequence[Tensor]) -> Contender:
    """trollfn's own function of arrays."""
    import trollfn.numpy

    options = {"span": row.window} if row.family == "ewm" else {"window": row.window, "min_periods": row.min_periods}
    return functools.partial(getattr(trollfn.numpy, row.function), inputs[0].numpy(), **options), torch.tensor


PEERS = {
    each.__name__.replace("_", "-"): each
    for each in (
        *(torchrolling, unfold, by_hand, accelerated_scan),
        *(pandas, polars, bottleneck, numbagg, qfeval_functions, arrays),
    )
}

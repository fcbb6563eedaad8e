"""The same statistic in each other library, given its data in its own favourite form."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from bench.rows import Row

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


def accelerated_scan(row: Row, inputs: Sequence[Tensor]) -> Contender:
    from accelerated_scan.scalar import scan

    return lambda: scan(inputs[0][None], inputs[1][None]), lambda result: result[0]


def pandas(row: Row, inputs: Sequence[Tensor]) -> Contender:
    import pandas

    frame = pandas.DataFrame(inputs[0].numpy().T, copy=False)
    windows = frame.ewm(span=row.window) if row.family == "ewm" else frame.rolling(row.window, row.min_periods)
    return getattr(windows, row.name), lambda result: torch.tensor(result.to_numpy().T)


def polars(row: Row, inputs: Sequence[Tensor]) -> Contender:
    import polars

    frame = polars.DataFrame(inputs[0].numpy(), orient="col").fill_nan(None)
    if row.family == "ewm":
        columns = polars.all().ewm_mean(span=row.window)
    else:
        columns = getattr(polars.all(), f"rolling_{row.name}")(row.window, min_samples=row.min_periods)
    return lambda: frame.select(columns), lambda result: torch.tensor(result.to_numpy().T)


def bottleneck(row: Row, inputs: Sequence[Tensor]) -> Contender:
    import bottleneck

    if row.family == "ewm":
        return None
    function, x = getattr(bottleneck, f"move_{row.name}"), inputs[0].numpy()
    return lambda: function(x, row.window, row.min_periods, **{"ddof": 1} if row.name == "std" else {}), torch.tensor


def numbagg(row: Row, inputs: Sequence[Tensor]) -> Contender:
    import numbagg

    x = inputs[0].numpy()
    if row.family == "ewm":
        return lambda: numbagg.move_exp_nanmean(x, alpha=2 / (row.window + 1)), torch.tensor
    function = getattr(numbagg, f"move_{row.name}", None)
    return function and (lambda: function(x, window=row.window, min_count=row.min_periods), torch.tensor)


def qfeval_functions(row: Row, inputs: Sequence[Tensor]) -> Contender:
    """It does not skip NaN, so only its accuracy is measured."""
    from qfeval_functions.functions import mstd

    return (lambda: mstd(inputs[0], row.window), _same) if row.function == "rolling_std" else None


PEERS = {
    each.__name__.replace("_", "-"): each
    for each in (torchrolling, unfold, accelerated_scan, pandas, polars, bottleneck, numbagg, qfeval_functions)
}

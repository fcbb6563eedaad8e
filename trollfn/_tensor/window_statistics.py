"""The table of rolling and expanding statistics, other than quantiles and ranks."""

import functools
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from trollfn._tensor import window_gradients as gradients
from trollfn._tensor import window_values as values
from trollfn._tensor.basics import widest
from trollfn._tensor.sample import Sample, Windows
from trollfn._tensor.scans import Leaves
from trollfn._tensor.window_values import Contest, Parameters, Value


class Statistic(NamedTuple):
    value: Callable[[Sample, Parameters], Value]
    gradient: Callable[[Sample, Tensor, Parameters], Leaves] | None  # None for a count or a position
    infinity: Literal["never", "if propagating", "always"] = "never"  # when ±inf is a value like any other
    wide: bool = False  # whether it needs the widest float
    value_only: Callable[[Sample, Parameters], Value] | None = None  # a faster `value`, not to be differentiated


def _selected(contest: Contest, infinity: Literal["if propagating", "always"] = "if propagating") -> Statistic:
    faster = contest.value_only if contest.sign else None
    return Statistic(contest.value, functools.partial(gradients.selection, contest), infinity, value_only=faster)


STATISTICS = {
    "count": Statistic(values.count, None, "always"),
    "sum": Statistic(values.total, gradients.total, "if propagating"),
    "mean": Statistic(values.mean, gradients.mean, "if propagating"),
    "prod": Statistic(values.prod, gradients.prod, "if propagating"),
    "decay_linear": Statistic(values.decay_linear, gradients.decay_linear, "if propagating"),
    "var": Statistic(values.var, gradients.var),
    "std": Statistic(values.std, gradients.std, value_only=values.std_only),
    "sem": Statistic(values.sem, gradients.sem),
    "zscore": Statistic(values.zscore, gradients.zscore),
    "skew": Statistic(values.skew, gradients.skew, wide=True),
    "kurt": Statistic(values.kurt, gradients.kurt, wide=True),
    "cov": Statistic(values.cov, gradients.cov),
    "corr": Statistic(values.corr, gradients.corr),
    "slope": Statistic(values.slope, gradients.slope, wide=True),
    "intercept": Statistic(values.intercept, gradients.intercept, wide=True),
    "r2": Statistic(values.r2, gradients.r2, wide=True),
    "residual": Statistic(values.residual, gradients.residual, wide=True),
    "mad": Statistic(values.mad, gradients.mad, wide=True),
    "nunique": Statistic(values.nunique, None, "if propagating"),
    "min": _selected(Contest(-1, newest=False)),
    "max": _selected(Contest(1, newest=False)),
    "first": _selected(Contest(0, newest=False)),
    "last": _selected(Contest(0, newest=True)),
    "bfill": _selected(Contest(0, newest=False), "always"),
    "ffill": _selected(Contest(0, newest=True), "always"),
    "argmin_oldest": Statistic(Contest(-1, newest=False).steps_back, None, "if propagating"),
    "argmin_newest": Statistic(Contest(-1, newest=True).steps_back, None, "if propagating"),
    "argmax_oldest": Statistic(Contest(1, newest=False).steps_back, None, "if propagating"),
    "argmax_newest": Statistic(Contest(1, newest=True).steps_back, None, "if propagating"),
}


def reading_of(statistic: Statistic, x: Tensor, windows: Windows, acc_dtype: torch.dtype) -> tuple[torch.dtype, bool]:
    """The dtype that a statistic's sample has, and whether it takes ±inf."""
    takes_infinity = statistic.infinity == "always" or (statistic.infinity == "if propagating" and windows.propagate)
    return widest(x.device) if statistic.wide else acc_dtype, takes_infinity


def evaluate(
    names: Sequence[str],
    series: list[Tensor],
    windows: Windows,
    parameters: Parameters,
    acc_dtype: torch.dtype,
    differentiable: bool,
) -> list[Tensor]:
    samples: dict[tuple[torch.dtype, bool], Sample] = {}
    results = []
    for name in names:
        statistic = STATISTICS[name]
        reading = reading_of(statistic, series[0], windows, acc_dtype)
        if reading not in samples:
            samples[reading] = Sample(series, windows, *reading)
        sample = samples[reading]
        formula = statistic.value if differentiable else statistic.value_only or statistic.value
        results.append(sample.answer(*formula(sample, parameters), by_size=name == "count"))
    return results


def pull_back(
    name: str, grad: Tensor, series: list[Tensor], windows: Windows, parameters: Parameters, acc_dtype: torch.dtype
) -> list[Tensor]:
    statistic = STATISTICS[name]
    assert statistic.gradient is not None
    sample = Sample(series, windows, *reading_of(statistic, series[0], windows, acc_dtype))
    value, defined = (statistic.value_only or statistic.value)(sample, parameters)
    grad = grad.to(value.dtype).where(sample.passes(defined) & (value == value), 0)
    return [each.where(sample.valid, 0) for each in statistic.gradient(sample, grad, parameters)[: len(series)]]

"""Exponentially weighted statistics and the affine scan, and their gradients."""

import dataclasses
import functools
from typing import NamedTuple

import torch
from torch import Tensor

from trollfn_kernels import plans
from trollfn_kernels.engines.recurrence import PLAIN, recur
from trollfn_kernels.formulas import affine, ewm, ewm_gradients, ewm_parts
from trollfn_kernels.launching import Group, Plan, in_pieces, scratch_like
from trollfn_kernels.static import ByParts, Recurrence, in_segments

_SQUARE, _CROSS = ((0, 0),), ((0, 1),)
_STATISTICS = {
    "sum": ewm.Weighted(1),
    "mean": ewm.Weighted(1),
    "var": ewm.Weighted(1, _SQUARE, ewm.first_moment, ewm.first_moment_slopes),
    "std": ewm.Weighted(1, _SQUARE, ewm.std, ewm.std_slopes),
    "zscore": ewm.Weighted(1, _SQUARE, ewm.zscore, ewm.zscore_slopes, centres=True),
    "cov": ewm.Weighted(2, _CROSS, ewm.first_moment, ewm.first_moment_slopes),
    "corr": ewm.Weighted(2, ((0, 0), (1, 1), (0, 1)), ewm.corr, ewm.corr_slopes),
}


class Options(NamedTuple):
    alpha: float | None
    acc_dtype: torch.dtype
    min_periods: int
    adjust: bool
    ignore_na: bool
    bias: bool
    eps: float
    fill_value: float

    def plan(self, recurrence: Recurrence, outputs: Group, inputs: Group, cuts: Group) -> Plan:
        flags = ewm.as_flags(self.adjust, self.ignore_na, self.bias)
        numbers = (float(self.min_periods), self.eps, self.fill_value)
        which = in_segments(recurrence) if cuts else recurrence
        return recur(which, outputs, [*inputs, *cuts], self.acc_dtype, flags, numbers, self.alpha)


class _Passes(NamedTuple):
    value: Recurrence
    trace: Recurrence
    gradient: Recurrence
    planes: int  # that the trace writes after the status


@functools.cache
def _by_parts(series: int, products: tuple[tuple[int, int], ...]) -> ByParts:
    what, fields = ewm.Weighted(series, products), series + len(products) + 1
    summary = Recurrence(ewm_parts.summary, (0,) * (2 + series) + (1,) * (fields + 1), has_rate=True, details=what)
    levels, lags = (0,) * series + (1,) * len(products) + (0,), (0,) * (2 + fields) + (0, 1) * series
    combination = Recurrence(ewm_parts.combination, levels, padding=0.0, lags=lags, details=what)
    return ByParts(summary, combination, reads=(2, 2, 3, 3)[: 2 * series])  # The links of the last values.


@functools.cache
def _passes(name: str, learns: bool) -> _Passes:
    what = dataclasses.replace(_STATISTICS[name], learns=learns)
    forward = functools.partial(Recurrence, has_rate=True, details=what)
    backward = functools.partial(forward, reverse=True, padding=0.0)
    weights, surprises = (0, 0), (0,) * what.series + (1,) * what.series
    if name == "sum":
        return _Passes(
            forward(ewm.total, weights), forward(ewm.total_trace, weights), backward(ewm_gradients.total, (0,)), 1
        )
    if name == "mean":
        trace = forward(ewm.mean_trace, weights + surprises * learns)
        return _Passes(
            forward(ewm.mean, (*weights, 1)), trace, backward(ewm_gradients.mean, (0, 1)[: 1 + learns]), 1 + learns
        )
    products = len(what.products)
    levels = (*weights, *surprises, *[2] * products, 1)
    gradient = backward(ewm_gradients.of_moments, (0,) * products + (1,) * what.series + (0, 2) * learns)
    planes = 1 + what.series + products + what.centres + learns * (products + 2)
    chain = functools.partial(forward, levels=levels, by_parts=_by_parts(what.series, what.products))
    return _Passes(chain(ewm.of_moments), chain(ewm.moments_trace), gradient, planes)


def ewm_statistic(output: Tensor, name: str, inputs: Group, cuts: Group, options: Options) -> None:
    """`inputs` are alpha, unless the options have it, and the series. `cuts` has at most one tensor, of bytes."""
    value = _passes(name, False).value
    plans.run(functools.partial(options.plan, value), ([output], inputs, cuts), (value, plans.exactly(options)))


def ewm_gradients_of(outputs: Group, grad: Tensor, name: str, inputs: Group, cuts: Group, options: Options) -> None:
    """Write the gradient by each series, and by alpha at each step if there is one more output."""
    what = _STATISTICS[name]
    passes = _passes(name, len(outputs) > what.series)

    def plan(*groups: Group) -> Plan:
        ratio = passes.planes * options.acc_dtype.itemsize / grad.element_size() / 2
        for grads, given, results, their_cuts in in_pieces(groups, ratio):
            planes = [scratch_like(results[0], dtype) for dtype in [torch.uint8] + [options.acc_dtype] * passes.planes]
            early, late = (grads, ()) if what.products else ((), grads)
            yield from options.plan(passes.trace, planes, [*given, *early], their_cuts)
            yield from options.plan(passes.gradient, results, [*given[: -what.series], *planes, *late], their_cuts)

    plans.run(plan, ([grad], inputs, outputs, cuts), (passes, plans.exactly(options)))


def _run(recurrence: Recurrence, outputs: Group, inputs: Group, acc_dtype: torch.dtype) -> None:
    plans.run(functools.partial(recur, recurrence, acc_dtype=acc_dtype), (outputs, inputs), (recurrence, acc_dtype))


def affine_scan(output: Tensor, inputs: Group, reverse: bool, acc_dtype: torch.dtype) -> None:
    """`inputs` are a, b, and perhaps the initial value, repeated in time."""
    _run(PLAIN[reverse], [output], inputs, acc_dtype)


def affine_gradients(outputs: Group, inputs: Group, reverse: bool, acc_dtype: torch.dtype) -> None:
    """From the cotangent, a, the result and perhaps the initial value: the gradients by b, and perhaps by a."""
    _run(affine.GRADIENT[reverse], outputs, inputs, acc_dtype)

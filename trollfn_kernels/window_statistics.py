"""Rolling and expanding statistics that have a mergeable state, and their gradients."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from trollfn_kernels import plans, tuning
from trollfn_kernels.covers import Cover
from trollfn_kernels.engines.scan import Options, state_planes
from trollfn_kernels.engines.scatter import scatter_add
from trollfn_kernels.engines.window import together
from trollfn_kernels.formulas import pairs, polynomials, reading, selections, shape, spread, sums
from trollfn_kernels.launching import Group, Plan, in_pieces, scratch_like
from trollfn_kernels.static import Formula, Formulas, Jitted, State


class _Statistic(NamedTuple):
    """How values enter a state and how it ends; then the first pass of the gradient and, if any, the second."""

    read: Jitted
    state: State
    finish: Jitted
    coefficients: Jitted | None = None
    gradient: Formula | None = None
    direct: int = 0  # how many planes of the first pass go straight to the output's own inputs


def _summed(state: State, evaluate: Jitted, read: Jitted = polynomials.as_stored) -> Formula:
    return Formula(read, state, (evaluate,), counted=False, padding=0.0)


_DIVIDED = _summed(polynomials.CONSTANT, polynomials.constant_at, polynomials.quotient)
_SHARES = _summed(polynomials.PRODUCT_SHARES, polynomials.product_share_at)
_RAMP = _summed(polynomials.RAMP, polynomials.ramp_at)
_LINE = _summed(polynomials.LINE, polynomials.line_at)
_CUBIC = _summed(polynomials.CUBIC, polynomials.cubic_at)
_PLANE = _summed(polynomials.PLANE, polynomials.plane_at)
_TREND = _summed(polynomials.TREND, polynomials.trend_at)

_STATISTICS = {
    "count": _Statistic(reading.tally, sums.TOTAL, sums.total),
    "sum": _Statistic(reading.value, sums.TOTAL, sums.total, sums.total_divisor, _DIVIDED),
    "mean": _Statistic(reading.value, sums.TOTAL, sums.mean, sums.mean_divisor, _DIVIDED),
    "prod": _Statistic(reading.value, sums.PRODUCT, sums.product, sums.product_shares, _SHARES),
    "decay_linear": _Statistic(reading.placed, sums.RAMP, sums.ramp_mean, sums.ramp_line, _RAMP),
    "var": _Statistic(reading.value, spread.SPREAD, spread.var, spread.var_line, _LINE),
    "std": _Statistic(reading.value, spread.SPREAD, spread.std, spread.std_line, _LINE),
    "sem": _Statistic(reading.value, spread.SPREAD, spread.sem, spread.sem_line, _LINE),
    "zscore": _Statistic(reading.value, spread.SPREAD, spread.zscore, spread.zscore_line, _LINE, 1),
    "skew": _Statistic(reading.value, shape.SHAPE, shape.skew, shape.skew_cubic, _CUBIC),
    "kurt": _Statistic(reading.value, shape.SHAPE, shape.kurt, shape.kurt_cubic, _CUBIC),
    "cov": _Statistic(reading.pair, pairs.PAIR, pairs.cov, pairs.cov_plane, _PLANE),
    "corr": _Statistic(reading.pair, pairs.PAIR, pairs.corr, pairs.corr_plane, _PLANE),
    "slope": _Statistic(reading.pair, pairs.PAIR, pairs.slope, pairs.slope_plane, _PLANE),
    "intercept": _Statistic(reading.pair, pairs.PAIR, pairs.intercept, pairs.intercept_plane, _PLANE),
    "r2": _Statistic(reading.pair, pairs.PAIR, pairs.r2, pairs.r2_plane, _PLANE),
    "residual": _Statistic(reading.pair, pairs.PAIR, pairs.residual, pairs.residual_plane, _PLANE, 2),
    "min": _Statistic(reading.negated, selections.GREATEST, selections.minimum),
    "max": _Statistic(reading.value, selections.GREATEST, selections.maximum),
    "argmin_oldest": _Statistic(reading.least_oldest, selections.CONTEST, selections.steps_back),
    "argmin_newest": _Statistic(reading.least_newest, selections.CONTEST, selections.steps_back),
    "argmax_oldest": _Statistic(reading.greatest_oldest, selections.CONTEST, selections.steps_back),
    "argmax_newest": _Statistic(reading.greatest_newest, selections.CONTEST, selections.steps_back),
    "first": _Statistic(reading.oldest, selections.CONTEST, selections.winner),
    "last": _Statistic(reading.newest, selections.CONTEST, selections.winner),
    "bfill": _Statistic(reading.oldest_not_nan, selections.CONTEST, selections.winner),
    "ffill": _Statistic(reading.newest_not_nan, selections.CONTEST, selections.winner),
}
# The contest that finds where a selected value came from, if it is not the statistic's own.
_CONTESTS = {"min": "argmin_oldest", "max": "argmax_oldest"}


def _look_up(name: str, series: int) -> _Statistic:
    statistic = _STATISTICS[name]
    if statistic.state is pairs.PAIR and series == 1:  # The second series is the position.
        return statistic._replace(read=reading.placed, state=pairs.TREND, gradient=_TREND)
    return statistic


@functools.cache
def _formula(read: Jitted, state: State, *finishes: Jitted) -> Formula:
    return Formula(read, state, finishes)


@functools.cache
def _formulas_for(names: tuple[str, ...], series: int) -> tuple[Formulas, list[int]]:
    """One formula for each state that the statistics need, and the order in which they give their outputs."""
    groups: dict[tuple[Jitted, State], list[int]] = {}
    for index, name in enumerate(names):
        groups.setdefault(_look_up(name, series)[:2], []).append(index)
    formulas = [_formula(*key, *(_STATISTICS[names[index]].finish for index in group)) for key, group in groups.items()]
    return together(*formulas), [index for group in groups.values() for index in group]


def _reduce(formulas: Formulas, outputs: Group, inputs: Group, cover: Cover, options: Options) -> None:
    def plan(results: Group, series: Group, limits: Group) -> Plan:
        return cover.within(limits).reduce(formulas, results, series, (), options)

    plans.run(plan, (outputs, inputs, cover.limits), (formulas, cover[:2], plans.exactly(options)))


def window_statistics(names: Sequence[str], outputs: Group, inputs: Group, cover: Cover, options: Options) -> None:
    formulas, order = _formulas_for(tuple(names), len(inputs))
    _reduce(formulas, [outputs[index] for index in order], inputs, cover, options)


def window_gradients(
    name: str, outputs: Group, grad: Tensor, inputs: Group, covers: Sequence[Cover], options: Options
) -> None:
    """Write the gradient by each input. A statistic is computed again, so nothing need be saved but its inputs.

    `covers` are what each output covers, and which outputs cover each input.
    """
    cover, holders = covers
    statistic = _look_up(name, len(inputs))
    if statistic.gradient is None:
        _selection_gradient(_STATISTICS[_CONTESTS.get(name, name)], outputs[0], grad, inputs[0], cover, options)
        return
    options = options._replace(fill_value=0.0)
    plan = functools.partial(_gradient_plan, statistic, cover, holders, options)
    settings = (statistic, cover[:2], holders[:2], options)
    plans.run(plan, ([grad], inputs, outputs, cover.limits, holders.limits), settings)


def _gradient_plan(statistic: _Statistic, cover: Cover, holders: Cover, options: Options, *groups: Group) -> Plan:
    assert statistic.gradient is not None
    first = together(_formula(statistic.read, statistic.state, statistic.coefficients))
    second = together(statistic.gradient)
    (grad,), inputs, outputs, covered, held = groups
    if statistic.gradient is _DIVIDED:
        population = min(cover.before + cover.after + 1, grad.shape[-1])
        dtype = torch.uint8 if population < 2**8 else torch.int16 if population < 2**15 else options.acc_dtype
        divisor = scratch_like(outputs[0], dtype)
        yield from cover.within(covered).reduce(first, [divisor], inputs, (), options)
        yield from holders.within(held).reduce(second, outputs, [grad, divisor], inputs, options)
        return
    fields = len(statistic.gradient.state.kinds)
    kinds = statistic.gradient.state.kinds + "f" * min(statistic.direct, len(inputs))
    tile = tuning.tile_for(outputs[0], options.acc_dtype, 1)
    ratio = len(kinds) * options.acc_dtype.itemsize / grad.element_size() / 2
    for grads, series, results, covered, held in in_pieces(groups, ratio):
        planes = state_planes(kinds, results[0], tile)
        yield from cover.within(covered).reduce(first, planes, series, grads, options)
        yield from holders.within(held).reduce(second, results, planes[:fields], [*series, *planes[fields:]], options)


def _selection_gradient(
    contest: _Statistic, output: Tensor, grad: Tensor, x: Tensor, cover: Cover, options: Options
) -> None:
    positions = torch.empty_like(output, dtype=tuning.index_dtype(output.shape[-1]))
    formula = _formula(contest.read, contest.state, selections.winner_position)
    _reduce(together(formula), [positions], [x], cover, options._replace(fill_value=-1.0))
    total = output.zero_() if output.dtype == options.acc_dtype else torch.zeros_like(output, dtype=options.acc_dtype)
    scatter_add(total, positions, grad)
    output.copy_(total)

"""Computes quantiles and ranks from the order statistics and counts that a selection kernel finds in a window."""

import functools
import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from trollfn._ir.intrinsics import is_finite
from trollfn._ir.monoids import Values
from trollfn._ir.program import Program
from trollfn._ir.selections import Quantiles, Ranks
from trollfn._ir.tracer import trace
from trollfn._stats.arithmetic import nan_unless, zero_unless

_BLENDING = ("linear", "midpoint")
_AMONG_TIES = {"min": 0.0, "average": 0.5, "max": 1.0}


class Numbers(NamedTuple):
    """The run-time scalars. Those of any statistic that uses `answer_of` begin with the same two."""

    min_periods: Any
    fill_value: Any
    q: Any = 0.0


class SelectConfig(NamedTuple):
    """The settings that a call's programs depend on, apart from its statistic."""

    propagate: bool
    real: torch.dtype
    index: torch.dtype  # type: ignore[assignment]
    wide: torch.dtype  # the dtype of the run-time scalars, and of a quantile's fractional rank


def _placed(count: Tensor, q: Any, interpolation: str, setting: SelectConfig) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the two ranks that a quantile lies between, and its fraction of the way to the second."""
    exact = q * (count - 1).clamp(min=0).to(setting.wide)
    lower = exact.to(setting.index)
    floor = lower.to(setting.wide)
    # This compares instead of subtracting, as a fused multiply-add would see digits that the rounded product lacks.
    is_between, halfway = exact > floor, floor + 0.5
    upper, fraction = (lower + 1).where(is_between, lower), (exact - floor).to(setting.real)
    if interpolation in _BLENDING:
        fraction = fraction if interpolation == "linear" else torch.full_like(fraction, 0.5)
        return lower, upper, zero_unless(is_between, fraction)
    nearest = upper.where((exact > halfway) | ((exact == halfway) & ((lower & 1) == 1)), lower)
    chosen = {"lower": lower, "higher": upper, "nearest": nearest}[interpolation]
    return chosen, chosen, torch.zeros_like(fraction)


def _blend(low: Tensor, high: Tensor, fraction: Tensor) -> Tensor:
    weighted = (1 - fraction) * low + fraction * high
    value = (low + (high - low) * fraction).where(is_finite(high - low) & (fraction != 0.5), weighted)
    return low.where(fraction == 0, value)


def _rank(less: Tensor, not_more: Tensor, count: Tensor, rules: tuple[str, bool, bool], real: torch.dtype) -> Tensor:
    method, ascending, pct = rules
    ahead = less if ascending else count - not_more
    rank = (ahead + 1).to(real) + _AMONG_TIES[method] * (not_more - less - 1).to(real)
    return rank / count.to(real) if pct else rank


def status_of(window: Values, numbers: Values, propagate: bool) -> tuple[Tensor, Tensor]:
    """Returns whether an output is present, and whether its window has values and no NaN that propagates."""
    count, size, *own = window
    least = own[0] if own else numbers[0]
    present = (size if propagate else count).to(least.dtype) >= least
    return present, (count > 0) & (count == size) if propagate else count > 0


def answer_of(value: Tensor, window: Values, numbers: Values, propagate: bool) -> Values:
    """Sets undefined outputs to NaN, and absent ones to the fill value. Neither passes a gradient back."""
    present, sound = status_of(window, numbers, propagate)
    value = value.where(value == value, value.detach())
    return [nan_unless(sound, value).where(present, numbers[1].to(value.dtype))]


def _traced(formula: Any, setting: SelectConfig, **groups: Any) -> Program:
    return trace(formula, setting.real, **groups, numbers=[setting.wide] * len(Numbers._fields))


def key_program(setting: SelectConfig) -> Program:
    def key(values: Values, numbers: Values) -> Values:
        (x,) = values
        return [x.where(x == x if setting.propagate else is_finite(x), math.nan)]

    return _traced(key, setting, values=[setting.real])


@functools.cache
def quantiles_of(interpolation: str, setting: SelectConfig) -> Quantiles:
    propagate, real, index, _ = setting

    def place(window: Values, numbers: Values) -> tuple[Tensor, Tensor, Tensor]:
        return _placed(window[0], Numbers(*numbers).q, interpolation, setting)

    def finish(window: Values, values: Values, numbers: Values) -> Values:
        return answer_of(_blend(values[0], values[1], place(window, numbers)[2]), window, numbers, propagate)

    def pull(window: Values, values: Values, grads: Values, numbers: Values) -> Values:
        (present, sound), fraction = status_of(window, numbers, propagate), place(window, numbers)[2]
        value = _blend(values[0], values[1], fraction)
        grad = zero_unless(present & sound & (value == value), grads[0])
        return [grad * (1 - fraction), grad * fraction]

    window, values = [index] * 3, [real] * 2
    return Quantiles(
        real,
        index,
        key_program(setting),
        _traced(lambda *groups: place(*groups)[:2], setting, window=window),
        _traced(finish, setting, window=window, values=values),
        _traced(pull, setting, window=window, values=values, grads=[real]),
    )


@functools.cache
def ranks_of(rules: tuple[str, bool, bool], setting: SelectConfig) -> Ranks:
    propagate, real, index, _ = setting

    def finish(window: Values, standing: Values, own: Values, numbers: Values) -> Values:
        rank = _rank(standing[0], standing[1], window[0], rules, real)
        return answer_of(nan_unless(own[0] == own[0], rank), window, numbers, propagate)

    program = _traced(finish, setting, window=[index] * 3, standing=[index] * 2, own=[real])
    return Ranks(real, index, key_program(setting), program)

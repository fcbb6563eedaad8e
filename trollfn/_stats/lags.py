"""Defines shift, diff and pct_change, which compare a series with itself some steps earlier.

A formula takes each series at the output's own step (`now`), one lag `earlier` and one lag `later`, and whether those
two steps `exist`. The series are x, then the cotangent if there is one, and then the segment numbers if there are any.
"""

import functools
from collections.abc import Callable

import torch
from torch import Tensor

from trollfn._ir.intrinsics import is_finite, zero
from trollfn._ir.monoids import Dtypes, Values
from trollfn._ir.program import Program
from trollfn._ir.tracer import trace

Formula = Callable[[str, Values, Values, Values, Values, Values], Values]


def compared(kind: str, now: Tensor, then: Tensor) -> Tensor:
    return then if kind == "shift" else now - then if kind == "diff" else now / then - 1


def passes(kind: str, now: Tensor, then: Tensor, largest: Tensor | float) -> Tensor:
    """Returns which outputs pass a gradient back. A result beyond `largest`, the maximum of its dtype, is infinite."""
    return then == then if kind == "shift" else (compared(kind, now, then).abs() <= largest) & is_finite(then)


def _in_one_segment(now: Values, other: Values, exists: Tensor) -> Tensor:
    return exists if now[-1].is_floating_point() else exists & (now[-1] == other[-1])


def value(kind: str, now: Values, earlier: Values, later: Values, exist: Values, numbers: Values) -> Values:
    """Returns the output. The one run-time scalar is the fill value."""
    return [compared(kind, now[0], earlier[0]).where(_in_one_segment(now, earlier, exist[0]), numbers[0])]


def gradient(kind: str, now: Values, earlier: Values, later: Values, exist: Values, numbers: Values) -> Values:
    """Returns a value's gradient, from its own output and the later one. The scalar is the largest finite result."""

    def pulls(new: Values, old: Values, exists: Tensor) -> Values:
        (x, grad, *_), then = new, old[0]
        sound = _in_one_segment(new, old, exists) & passes(kind, x, then, numbers[0])
        if kind == "pct_change":
            return [(grad / then).where(sound, 0), (-(grad / then) * (x / then)).where(sound, 0)]
        return [zero(grad), grad.where(sound, 0)] if kind == "shift" else [grad.where(sound, 0), -grad.where(sound, 0)]

    return [pulls(now, earlier, exist[0])[0] + pulls(later, now, exist[1])[1]]


@functools.cache
def for_kernels(formula: Formula, kind: str, dtypes: Dtypes) -> Program:
    series, real = dict.fromkeys(("now", "earlier", "later"), dtypes), dtypes[0]
    return trace(functools.partial(formula, kind), real, **series, exist=[torch.bool] * 2, numbers=[real])

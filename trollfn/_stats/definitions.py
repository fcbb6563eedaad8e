"""Declares the parts of a mergeable statistic: a monoid, a finish and a form of gradient.

The *finish* computes an output from the *view*, which is the form in which the monoid presents a window's state. A
user's statistic has the same parts as a built-in one, but without the optional performance hints.
"""

import enum
from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor

from trollfn._ir.monoids import Monoid, Values
from trollfn._ir.program import Program, SafeRange
from trollfn._stats.arithmetic import all_finite


class Numbers(NamedTuple):
    """The run-time scalars: options that a kernel reads as arguments, so that changing them never recompiles it."""

    min_periods: Any
    fill_value: Any
    ddof: Any
    eps: Any
    reach: Any  # how many positions a whole window has, up to the output's own


class Here(NamedTuple):
    """What a finish knows about the position of the output that it computes."""

    count: Tensor  # type: ignore[assignment]
    own: Values  # each series' value there, and then the position if the monoid is `placed`
    position: Tensor
    numbers: Numbers


Finish = Callable[[Any, Here], Any]


class Gradient(enum.Enum):
    DERIVED = "from lift, merge and finish, by the engines. The finish may not look at its own position"
    ZERO = "of a count or a position"
    SELECTED = "all of it goes to the `position` of the state"


class Divided(NamedTuple):
    """A gradient that is the same for every value of a window: the cotangent over an integer `divisor(view, here)`.

    `divisor` gets the view of `monoid`, which keeps no count of its own.
    """

    divisor: Finish
    monoid: Monoid


class Polynomial(NamedTuple):
    """A gradient in closed form. An output's derivative by a value of its window is a polynomial in that value.

    An input's gradient is the sum of the polynomials of the windows that hold it, which is a window statistic
    running the other way.

    terms(finish, view, here, *cotangents): the polynomial, and what the output's own values get directly.
    sums: the monoid that adds polynomials. Its `lift` takes their fields, and all zeros is the empty sum.
    at(polynomial, *values): the gradient with respect to each series.
    takes_infinity: whether an infinite value can have a gradient.
    monoid: the monoid whose view `terms` gets, if that is not the statistic's own.
    variances(view): for a polynomial that divides by the cube of a spread, which leaves float32's range much sooner
        than the statistic does.
    is_smooth: whether the derivative of the closed form is the statistic's second derivative. It is not if the form
        has a special case for single points.
    """

    terms: Callable[..., tuple[Any, Values]]
    sums: Monoid
    at: Callable[..., Values]
    takes_infinity: bool = False
    monoid: Monoid | None = None
    variances: Callable[[Any], Values] | None = None
    is_smooth: bool = True


class Definition(NamedTuple):
    """A mergeable statistic. `finish(view, here)` returns its value, or a list of several outputs.

    series: how many input series it takes. If a call gives one fewer, the last is the position.
    usable(values): which positions count, unless NaN propagates. None for all.
    takes_nothing: `finish` is right for a window of no values. Otherwise that is NaN.
    counts: the state's first field, and its view's, is `count`. Otherwise one is kept beside it.
    is_ieee: NaN spreads to the result by itself, and `empty` is an identity for ±inf too.
    outputs: how many outputs `finish` returns.
    float32_range: outside it, a window is computed in float64. None if float32 is always safe.
    quicker: another definition with the same values, for when no derivative is wanted.
    epilogue: a program that is applied to the answer before that is stored. Its "inputs" are the answer and the series.
    """

    monoid: Monoid
    finish: Finish
    gradient: Gradient | Divided | Polynomial = Gradient.DERIVED
    series: int = 1
    usable: Callable[[Values], Tensor] | None = all_finite
    takes_nothing: bool = False
    counts: bool = False
    is_ieee: bool = False
    quicker: "Definition | None" = None
    outputs: int = 1
    float32_range: SafeRange | None = None
    epilogue: Program | None = None

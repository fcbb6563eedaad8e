"""What a mergeable statistic is made of. A user's has the same parts as a built-in one, less the hints."""

import enum
from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor

from trollfn._ir.monoids import Monoid, Values
from trollfn._ir.program import SafeRange
from trollfn._stats.arithmetic import all_finite


class Numbers(NamedTuple):
    """The options that a kernel reads at run time, so that no value of them compiles another."""

    min_periods: Any
    fill_value: Any
    ddof: Any
    eps: Any
    reach: Any  # how many positions a whole window has, up to the output's own


class Here(NamedTuple):
    """What a finish knows of the position that it answers for."""

    count: Tensor  # type: ignore[assignment]
    own: Values  # the series there, and then the position if the summary is placed
    position: Tensor
    numbers: Numbers


Finish = Callable[[Any, Here], Any]


class Gradient(enum.Enum):
    DERIVED = "from lift, merge and finish, by the engines. The finish may not look at its own position"
    ZERO = "of a count or a position"
    SELECTED = "all of it goes to the `position` of the state"


class Divided(NamedTuple):
    """A gradient that is the same for every value of a window: the cotangent over a whole `divisor(view, here)`.

    summary: what `divisor` gets the view of. It keeps no count of its own.
    """

    divisor: Finish
    monoid: Monoid


class Polynomial(NamedTuple):
    """A gradient in closed form. One output's gradient by any value of its window is a polynomial in that value.

    An input's gradient is the sum of the polynomials of the windows that hold it, which is a window statistic
    running the other way.

    terms(finish, view, here, *cotangents): the polynomial, and what the output's own values get besides.
    sums: the summary that adds polynomials. Its `lift` takes their fields, and all zeros is the empty sum.
    at(polynomial, *values): the gradient by each series.
    takes_infinity: whether an infinite value can have a gradient.
    summary: what `terms` gets the view of, if that is not the statistic's own.
    variances(view): for a polynomial that divides by the cube of a spread, which leaves float32's range much sooner
        than the statistic does.
    """

    terms: Callable[..., tuple[Any, Values]]
    sums: Monoid
    at: Callable[..., Values]
    takes_infinity: bool = False
    monoid: Monoid | None = None
    variances: Callable[[Any], Values] | None = None


class Definition(NamedTuple):
    """`finish(view, here)` gives the statistic, or a list of several outputs.

    series: how many it takes. If a call gives one fewer, the last is the position.
    usable(values): which positions count, unless NaN propagates. None for all.
    takes_nothing: `finish` is right for a window of no values. Otherwise that is NaN.
    counts: the state's first field, and its view's, is `count`. Otherwise one is kept beside it.
    is_ieee: NaN spreads to the result by itself, and `empty` is an identity for ±inf too.
    outputs: how many `finish` gives.
    float32_range: outside it, a window is computed in float64. None if float32 is always safe.
    quicker: another definition with the same values, for when no derivative is wanted.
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

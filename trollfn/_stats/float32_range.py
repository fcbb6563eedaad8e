"""Detects the windows whose values are too large or too small for float32 arithmetic.

The squares of values near 1e-25 underflow in float32, and those of values near 1e25 overflow. Working in float64
throughout would take twice as long. So a kernel works in float32, and raises a flag if it reads such a value. Only then
does a second kernel run, in float64, and replace the outputs of the affected windows. All other outputs keep their
exact bits, so an output still depends only on its own window.
"""

import enum
import functools
import math
import operator

from torch import Tensor

from trollfn._ir.intrinsics import greater_of
from trollfn._ir.monoids import Monoid, Values
from trollfn._ir.program import SafeRange

# Floats of these sizes differ by at least 2^-62, and float32 holds a sum of 2^32 squares of their differences.
SQUARES_FIT = SafeRange(2.0**-38, 2.0**46)
# Where two series have such variances, float32 holds the spread of one over the cube of the other's.
CUBES_FIT = SafeRange(2.0**-56, 2.0**56)
# Kernels range-check only their inputs. So a gradient's first pass writes `ALARM` for the second pass to find.
ALARM, BELOW_ALARM = 2.0**127, SafeRange(0, 2.0**126)


class Fallback(enum.Enum):
    """When a call computes in float64."""

    IF_FLAGGED = "after float32, if that has raised its flag"
    ALWAYS = "from the start"


def any_of(conditions: Values) -> Tensor:
    return functools.reduce(operator.or_, conditions)


def peaks(count: int) -> Monoid:
    """Returns the monoid of the largest magnitude of each of the first `count` series."""
    return Monoid(
        lambda *values: [each.detach().abs() for each in values[:count]],
        lambda old, new: [greater_of(a, b) for a, b in zip(old, new, strict=True)],
        empty=[0] * count,
        commutes=True,
    )


def any_outside(sizes: Values, safe: SafeRange) -> Tensor:
    """Returns whether any magnitude lies outside `safe`. Zero, infinity and NaN act alike in every dtype, so pass."""
    return any_of([((each > 0) & (each < safe.least)) | ((each > safe.most) & (each < math.inf)) for each in sizes])

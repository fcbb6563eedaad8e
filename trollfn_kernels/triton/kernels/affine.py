"""The gradient of the plain affine recurrence: the same recurrence, running the other way."""

import triton
import triton.language as tl

from trollfn_kernels.triton.codegen.static import Recurrence
from trollfn_kernels.triton.kernels.recurrence import advance


@triton.jit
def _gradient(
    inputs: tl.tuple, where: tl.tuple, carries: tl.tuple, numbers: tl.tuple, SELF: tl.constexpr, TILE: tl.constexpr
) -> tl.tuple:
    """The inputs are the cotangent, the next step's a, the previous step's y, and perhaps the initial value."""
    grad, a, previous = inputs[0], inputs[1], inputs[2]
    positions, length, _ = where
    _, by_y, carry = advance(a, [1 - each for each in a], grad, carries[0], SELF, TILE)
    first = 0 if SELF.reverse else length - 1
    at_first = [by_y[k] * inputs[3][k] if len(inputs) > 3 else 0.0 for k in TILE.steps]
    by_a = [tl.where(positions[k] == first, at_first[k], by_y[k] * previous[k]) for k in TILE.steps]
    return [by_y, by_a], [carry]


# The key is the `reverse` flag of the forward recurrence.
GRADIENT = {
    reverse: Recurrence(_gradient, reverse=not reverse, lags=(0, 1, -1, 0) if reverse else (0, -1, 1, 0))
    for reverse in (False, True)
}

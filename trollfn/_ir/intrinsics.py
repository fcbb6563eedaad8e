"""Operations that the built-in formulas use in addition to torch's. Each accepts symbols or tensors.

The body of an intrinsic is its reference implementation. A backend may substitute a faster one, within the accuracy and
the preconditions that the docstring states.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, ParamSpec

import torch
from torch import Tensor

from trollfn._ir import portable
from trollfn._ir.tracer import Symbol

Parameters = ParamSpec("Parameters")
MEANINGS: dict[str, Callable[..., Tensor]] = {}


def _intrinsic(meaning: Callable[Parameters, Tensor]) -> Callable[Parameters, Tensor]:
    MEANINGS[meaning.__name__] = meaning

    @functools.wraps(meaning)
    def call(*operands: Any) -> Any:
        if isinstance(operands[0], Symbol):
            return operands[0].tape.apply(meaning.__name__, *operands)
        return meaning(*operands)  # type: ignore[call-arg]

    return call  # type: ignore[return-value]


@_intrinsic
def one_over(count: Tensor) -> Tensor:
    """Returns 1 / count to two ulps. `count` must be positive, and its square must be in the dtype's range."""
    return count.reciprocal()


@_intrinsic
def divide_by(x: Tensor, count: Tensor) -> Tensor:
    """Returns x / count, for a `count` that `one_over` accepts. A quotient that is a whole number is exact."""
    return x / count


@_intrinsic
def divide_finite_by(x: Tensor, count: Tensor) -> Tensor:
    """Like `divide_by`, except that an infinite `x` may give NaN."""
    return x / count


@_intrinsic
def share_of(part: Tensor, total: Tensor) -> Tensor:
    """Returns part / total to two ulps, and exactly 1 if the two are equal."""
    return part / total


@_intrinsic
def tidied(rough: Tensor, tidy: Tensor) -> Tensor:
    """Returns the value of `tidy` with the derivatives of `rough`. The two must differ only by rounding."""
    return rough + (tidy - rough).detach()


@_intrinsic
def lesser_of(a: Tensor, b: Tensor) -> Tensor:
    """Returns the minimum. If one operand is NaN, the result may be either operand."""
    return a.minimum(b)


@_intrinsic
def greater_of(a: Tensor, b: Tensor) -> Tensor:
    """Returns the maximum. If one operand is NaN, the result may be either operand."""
    return a.maximum(b)


def zero(like: Tensor) -> Tensor:
    """Returns a symbolic zero for a term that does not apply. Simplification removes it and any product with it."""
    return like.tape.record("zero", like.dtype) if isinstance(like, Symbol) else torch.zeros_like(like)


def is_zero(x: Tensor) -> bool:
    """Returns whether `x` is a symbol that `zero` made."""
    return isinstance(x, Symbol) and x.tape.steps[x.index].operation == "zero"


def reinterpreted(x: Tensor, dtype: torch.dtype) -> Tensor:
    return x.tape.record("reinterpret", dtype, [x]) if isinstance(x, Symbol) else portable.reinterpreted(x, dtype)


def shifted_bits(x: Tensor, left: int) -> Tensor:
    operation = "bitwise_left_shift" if left > 0 else "bitwise_right_shift"
    result: Tensor = (
        x.tape.apply(operation, x, abs(left)) if isinstance(x, Symbol) else getattr(torch, operation)(x, abs(left))
    )
    return result


def is_finite(x: Tensor) -> Tensor:
    return x.isfinite() if isinstance(x, Symbol) else x.abs() < math.inf  # Half the work of `Tensor.isfinite`.

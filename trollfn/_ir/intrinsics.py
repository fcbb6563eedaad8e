"""What the built-in formulas use beside torch's functions. Each takes symbols or tensors.

An intrinsic's body is its meaning. A backend may have a quicker way, under the conditions that the docstring gives.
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
    """To two ulps, of something positive whose square is in range."""
    return count.reciprocal()


@_intrinsic
def divide_by(x: Tensor, count: Tensor) -> Tensor:
    """By what `one_over` takes. A whole quotient comes out whole."""
    return x / count


@_intrinsic
def divide_finite_by(x: Tensor, count: Tensor) -> Tensor:
    """As `divide_by`, where an infinity may give NaN."""
    return x / count


@_intrinsic
def share_of(part: Tensor, total: Tensor) -> Tensor:
    """To two ulps, and exactly 1 if they are equal."""
    return part / total


@_intrinsic
def tidied(rough: Tensor, tidy: Tensor) -> Tensor:
    """`tidy`, with the derivatives of `rough`, from which it differs by rounding."""
    return rough + (tidy - rough).detach()


@_intrinsic
def lesser_of(a: Tensor, b: Tensor) -> Tensor:
    """Where a NaN may give either."""
    return a.minimum(b)


@_intrinsic
def greater_of(a: Tensor, b: Tensor) -> Tensor:
    """Likewise."""
    return a.maximum(b)


def zero(like: Tensor) -> Tensor:
    """For a term that does not apply. In a program it drops out, with every product that it is in."""
    return like.tape.record("zero", like.dtype) if isinstance(like, Symbol) else torch.zeros_like(like)


def is_zero(x: Tensor) -> bool:
    """Whether `zero` made this symbol."""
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
    return x.isfinite() if isinstance(x, Symbol) else x.abs() < math.inf  # Half the passes of `Tensor.isfinite`.

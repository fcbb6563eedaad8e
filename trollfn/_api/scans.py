"""Recurrences: any step at all, and the linear one."""

from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import Tensor

from trollfn._frontend import affine
from trollfn._frontend import scan as scanning
from trollfn._frontend.call import SCAN
from trollfn._frontend.entry import public


@public(SCAN, scanning.scan, chunk_names=("xs",))
def scan(
    step: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any,
    *,
    reverse: bool = False,
    dim: int = -1,
    segments: Tensor | None = None,
    groups: Tensor | None = None,
    nan_policy: Literal["propagate", "omit"] = "propagate",
    acc_dtype: torch.dtype | None = None,
) -> tuple[Any, Any]:
    """Runs any recurrence along each series, as `jax.lax.scan` does.

    At each position it computes `carry, output = step(carry, x)`. The whole loop is one kernel.

    Gradients reach `xs`, `init` and the tensors in the step's closure.

    Args:
        step: A function from the carry and one position's values to a pair: the next carry, and that position's
            outputs. Write it for one series, in elementwise torch code with no branch on a value. Its closure is
            read at every call. A `Tensor` there broadcasts against `xs`.
        init: The first carry. It is a pytree of up to 128 numbers, or of tensors that broadcast to the shape of
            `xs` without `dim`. A Python float takes the float dtype of `xs`, an int is int64, and a bool is bool.
        xs: The series: a tensor, or a pytree of tensors that broadcast.
        reverse: Whether to start at the last position. Each output stays at its own position.
        segments: Integer ids. Wherever the id changes, the carry starts from `init` again.
        groups: Integer ids that may interleave. Each id has a carry of its own, which starts from `init`.
        nan_policy: With "propagate", NaN is a value like any other. With "omit", a position where a leaf of `xs` is
            NaN or infinite leaves the carry as it is. Its float outputs are then NaN, and the others 0.

    Returns:
        A pair. The first is the carry after the last position, in the shape of `xs` without `dim`. The second is
        the outputs, in the shape of `xs`.

    Examples:
        >>> def envelope(level, x):
        ...     level = torch.maximum(x, 0.5 * level)
        ...     return level, level
        >>> last, levels = trollfn.scan(envelope, 0.0, torch.tensor([8.0, 1.0, 3.0, 0.0]))
        >>> levels
        tensor([8.0000, 4.0000, 3.0000, 1.5000])
    """


@public(SCAN, affine.affine_scan, chunk_names=("a", "b"))
def affine_scan(
    a: Tensor | complex, b: Tensor, *, initial: Tensor | complex | None = None, reverse: bool = False, dim: int = -1
) -> Tensor:
    """Runs the linear recurrence `y[t] = a[t] * y[t-1] + b[t]`, in parallel along time.

    No value is skipped here, so a NaN spreads. The scan multiplies runs of `a` together, and those products must
    stay finite even where `y` is 0.

    Args:
        a: A number, or a tensor that broadcasts against `b`. It may be complex, and so may `b` and `initial`.
        b: The series, with time along `dim`.
        initial: The `y` before the first step, which broadcasts to the result's shape without `dim`. If it is None,
            the first `y` is the first `b`.
        reverse: Whether to start at the last position, and so compute `y[t] = a[t] * y[t+1] + b[t]`.

    Returns:
        The tensor `y`, in the shape that `a` and `b` broadcast to.

    Examples:
        >>> trollfn.affine_scan(0.5, torch.tensor([4.0, 0.0, 1.0]))
        tensor([4., 2., 2.])
    """

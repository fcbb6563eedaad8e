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
    """Runs a recurrence along each series, as `jax.lax.scan` does. Returns the last carry, and the stacked outputs.

    Args:
        step: From the carry and one position's values to the pair of the next carry and that position's outputs. It
            sees one series, and is elementwise torch code with no branch on a value. Its closure is read at every
            call. A tensor there broadcasts against `xs`, and gets a gradient.
        init: The first carry: a pytree of up to 128 numbers, or tensors that broadcast to the shape without `dim`.
            A Python float takes the float dtype of `xs`, an int is int64, and a bool is bool.
        xs: A tensor, or a pytree of tensors that broadcast.
        reverse: Whether to start at the last position. Each output stays at its own position.
        dim: The dimension of time.
        segments: Integer ids. Wherever the id changes, the carry starts from `init` again.
        groups: Integer ids that may be interleaved. Each id has a carry of its own, which starts from `init`.
        nan_policy: With "omit", a position where a leaf of `xs` is NaN or infinite leaves the carry as it is. Its
            float outputs are NaN, and the others 0.
        acc_dtype: `torch.float64` to compute in that dtype. The results keep theirs.

    Returns:
        The carry after the last position, in the shape without `dim`, and the outputs, in the shape of `xs`.

    Examples:
        >>> def envelope(level, x):
        ...     level = torch.maximum(x, 0.5 * level)
        ...     return level, level
        >>> trollfn.scan(envelope, 0.0, torch.tensor([8.0, 1.0, 3.0, 0.0]))
        (tensor(1.5000), tensor([8.0000, 4.0000, 3.0000, 1.5000]))
    """


@public(SCAN, affine.affine_scan, chunk_names=("a", "b"))
def affine_scan(
    a: Tensor | complex, b: Tensor, *, initial: Tensor | complex | None = None, reverse: bool = False, dim: int = -1
) -> Tensor:
    """`y[t] = a[t] * y[t-1] + b[t]`, or with `reverse`, `y[t] = a[t] * y[t+1] + b[t]`.

    Nothing is missing here: NaN spreads. The scan multiplies runs of `a` together, so those products have to stay
    finite even where `y` is 0.

    Args:
        a: A number, or a tensor that broadcasts against `b`. It may be complex, as may `b` and `initial`.
        b: The series.
        initial: The `y` before the first step, which broadcasts to the result's shape without `dim`. If it is None,
            the first `y` is the first `b`.
        reverse: Whether to start at the last position.
        dim: The dimension of time.

    Examples:
        >>> trollfn.affine_scan(0.5, torch.tensor([4.0, 0.0, 1.0]))
        tensor([4., 2., 2.])
    """

"""Aligns labels with the series. The labels are `times`, `segments`, `groups`, `at` and `at_groups`.

A label describes values that already exist. So, unlike a second series, it never enlarges a dimension of the series. A
one-dimensional label lies along the time dimension, wherever that is.
"""

from collections.abc import Sequence

from torch import Tensor

from trollfn._frontend import checks


def along_axis(label: Tensor, axis: int, ndim: int) -> Tensor:
    """Reshapes a label to broadcast against a series that has `ndim` dimensions and its time along `axis`."""
    return label[(slice(None), *[None] * (ndim - 1 - axis))] if label.ndim == 1 and axis != ndim - 1 else label


def laid_along_time(
    function: str, labels: dict[str, Tensor], shape: Sequence[int], axis: int, ndim: int, along: str = "dim"
) -> dict[str, Tensor]:
    """Checks per-step labels against a series of `shape`, and lays them along its time dimension.

    The series and the labels broadcast to `ndim` dimensions, and `axis` is an index into those. A message calls
    that dimension `along`.
    """
    back = ndim - axis
    length = shape[-back] if back <= len(shape) else 1
    for name, label in labels.items():
        has_steps = label.ndim == 1 or (label.ndim >= back and label.shape[-back] != 1)
        if has_steps and label.shape[0 if label.ndim == 1 else -back] != length:
            unit, other = ("steps", "in each series") if along == "dim" else ("series", "at each step")
            remedy = f"A label with one dimension lies along {along}. For one value {other}, add a dim of size 1"
            allowed = f"as long as the series along {along}, which has {length} {unit}"
            raise checks.wrong_value(function, name, allowed, label, remedy * (label.ndim == 1))
    return {name: along_axis(label, axis, ndim) for name, label in labels.items()}


def require_no_growth(function: str, labels: dict[str, Tensor], shape: Sequence[int]) -> None:
    """Raises if a label would enlarge a dimension of a series of `shape`. Extra leading dimensions are allowed."""
    for name, label in labels.items():
        for back in range(1, min(label.ndim, len(shape)) + 1):
            if shape[-back] == 1 and label.shape[-back] != 1:
                allowed = f"no larger in any dimension than the series, of shape {tuple(shape)}"
                remedy = "To use one series with several sets of labels, expand it first"
                raise checks.wrong_value(function, name, allowed, label, remedy)

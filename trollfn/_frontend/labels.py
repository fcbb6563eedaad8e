"""Aligns labels with the series. The labels are `times`, `segments`, `groups`, `at` and `at_groups`.

A label describes values that already exist. So, unlike a second series, it never enlarges a dimension of the series. A
one-dimensional label lies along the time dimension, wherever that is.
"""

from collections.abc import Sequence

from torch import Tensor

from trollfn._frontend import checks

_LABELS = ("times", "segments", "groups", "at", "at_groups")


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
            unit, other = ("steps", "series") if along == "dim" else ("series", "step")
            remedy = f"With one dimension, it lies along {along}. For one entry for each {other}, add a dim of size 1"
            allowed = f"as long as the series along {along}, which has {length} {unit}"
            raise checks.wrong_value(function, name, allowed, label, remedy * (label.ndim == 1))
    return {name: along_axis(label, axis, ndim) for name, label in labels.items()}


def _sizes(name: str, tensor: Tensor, time: int) -> dict[int, int]:
    """Returns each dimension's size by its place from the end, where the last is 1. `time` is the place of time."""
    if tensor.ndim == 1 and name in _LABELS:
        return {time: tensor.shape[0]}
    return {tensor.ndim - axis: size for axis, size in enumerate(tensor.shape)}


def require_queries_to_fit(function: str, queries: dict[str, Tensor], others: dict[str, Tensor], time: int) -> None:
    """Raises unless `at`, `at_groups` and a tensor of windows broadcast together, and against `others` but for time.

    `time` is the place of that dimension from the end, where the last is 1.
    """
    earlier = dict(others)
    for name, query in queries.items():
        for other_name, other in earlier.items():
            sizes, is_query = _sizes(other_name, other, time), other_name in queries
            for back, size in _sizes(name, query, time).items():
                if (is_query or back != time) and size != 1 and sizes.get(back, 1) != 1 and size != sizes[back]:
                    raise ValueError(
                        f"{function}: {name} must be broadcastable against {other_name}'s shape {tuple(other.shape)}"
                        f"{'' if is_query else ' apart from dim'}, got shape {tuple(query.shape)}."
                        " Along dim, it has an entry for each query"
                    )
        earlier[name] = query


def require_no_growth(function: str, labels: dict[str, Tensor], shape: Sequence[int], exempt: int = 0) -> None:
    """Raises if a label would enlarge a dimension of a series of `shape`. Extra leading dimensions are allowed.

    `exempt` is the place from the end of a dimension that may have any size.
    """
    for name, label in labels.items():
        for back in range(1, min(label.ndim, len(shape)) + 1):
            if back != exempt and shape[-back] == 1 and label.shape[-back] != 1:
                allowed = f"no larger in any dimension than the series, of shape {tuple(shape)}"
                remedy = "To use one series with several sets of labels, expand it first"
                raise checks.wrong_value(function, name, allowed, label, remedy)

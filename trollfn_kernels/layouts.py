"""What the engines of every backend work out from shapes and strides. Time is the last axis."""

from collections.abc import Sequence

Strides = tuple[int, ...]


def cdiv(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)


def fewest_axes(batch: Sequence[int], strides: Sequence[Strides]) -> tuple[list[int], list[int]]:
    """The fewest batch axes that describe all tensors, innermost first by the first tensor's layout.

    Returns their sizes, and the axis whose stride each has.
    """
    sizes: list[int] = []
    kept: list[int] = []
    for axis in sorted((axis for axis, size in enumerate(batch) if size > 1), key=strides[0].__getitem__):
        if kept and all(each[axis] == each[kept[-1]] * sizes[-1] for each in strides):
            sizes[-1] *= batch[axis]
        else:
            sizes.append(batch[axis])
            kept.append(axis)
    return sizes, kept

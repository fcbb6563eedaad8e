"""Shape and stride arithmetic that the kernels of every backend share. Time is the last axis."""

from collections.abc import Sequence

Strides = tuple[int, ...]


def cdiv(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)


def fewest_axes(batch: Sequence[int], strides: Sequence[Strides]) -> tuple[list[int], list[int]]:
    """Merges the batch axes into the fewest that still describe all the tensors.

    Returns the merged axes' sizes and, for each, the original axis whose stride it has. They are ordered innermost
    first by the first tensor's layout.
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

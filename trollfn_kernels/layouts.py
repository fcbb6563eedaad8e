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


def as_rows(tensors: Sequence[tuple[Sequence[int], Strides]]) -> tuple[tuple[int, ...], tuple[Strides, ...]]:
    """Returns one shape, and strides for each tensor, in which an elementwise kernel has few and long rows.

    It takes each tensor's shape and strides. They broadcast to the shape of the first.
    """
    whole = tensors[0][0]
    strides = [
        (0,) * (len(whole) - len(shape)) + tuple(stride * (size > 1) for size, stride in zip(shape, own, strict=True))
        for shape, own in tensors
    ]
    sizes, axes = fewest_axes(whole, strides)
    if not sizes:
        return (1,), ((1,),) * len(tensors)
    # A row is best contiguous, but a very short one would leave most of a vector empty.
    last = 0 if sizes[0] >= 8 else sizes.index(max(sizes))
    order = [*reversed([at for at in range(len(sizes)) if at != last]), last]
    return tuple(sizes[at] for at in order), tuple(tuple(each[axes[at]] for at in order) for each in strides)

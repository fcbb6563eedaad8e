"""A sequential scan as a Python loop over time."""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

Tensors = Sequence[Tensor]


def columns(tensors: Tensors) -> list[Tensor]:
    """Splits each tensor along its last dimension, into views that keep that dimension."""
    return [column for each in tensors for column in each.split(1, -1)]


def positions(inputs: Tensors, reverse: bool) -> Iterator[tuple[int, list[Tensor]]]:
    """Yields each position with the inputs' values there. The first input has the length, and others may have 1."""
    length = inputs[0].shape[-1]
    # The gradient of one `split` is one tensor. That of each slice would be as large as the series.
    pieces = [each.split(1, -1) if each.shape[-1] == length else [each] * length for each in inputs]
    for position in range(length - 1, -1, -1) if reverse else range(length):
        yield position, [each[position] for each in pieces]


def looped(step: Callable[[Tensors, Tensors], Tensors], inputs: Tensors, starts: Tensors, reverse: bool) -> Tensors:
    """Returns the outputs and then the last carry, in operations that autograd can follow.

    `step(values, carried)` gives one position's outputs and then the next carry, which broadcast to the batch shape.
    """
    batch, rows = inputs[0].shape[:-1], []
    starts = carried = [each.expand(*batch, 1) for each in starts]
    for _, values in positions(inputs, reverse):
        results = [each.expand(*batch, 1) for each in step(values, carried)]
        carried = results[len(results) - len(starts) :]
        rows.append(results[: len(results) - len(starts)])
    if not rows:  # A step on placeholders tells the outputs' number and dtypes.
        results = list(step([torch.nn.functional.pad(each, (0, 1), value=1)[..., :1] for each in inputs], starts))
        rows.append([each.expand(*batch, 1)[..., :0] for each in results[: len(results) - len(starts)]])
    outputs = [torch.cat(each[::-1] if reverse else each, -1) for each in zip(*rows, strict=True)]
    return [*outputs, *[each.expand(*batch, 1).clone(memory_format=torch.contiguous_format) for each in carried]]

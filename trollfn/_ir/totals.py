"""Provides the buffers in which the kernels of every backend accumulate gradients."""

import contextlib
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor


@contextlib.contextmanager
def adding_up(outputs: Sequence[Tensor], real: torch.dtype) -> Iterator[Sequence[Tensor]]:
    """Yields a zeroed accumulator for each output, and copies it to the output on exit.

    An output that is at least as wide as `real` serves as its own accumulator.
    """
    totals = [
        each.zero_() if each.itemsize >= real.itemsize else torch.zeros_like(each, dtype=real) for each in outputs
    ]
    yield totals
    for output, total in zip(outputs, totals, strict=True):
        output.copy_(total)

"""Where the engines of every backend add a gradient up."""

import contextlib
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor


@contextlib.contextmanager
def adding_up(outputs: Sequence[Tensor], real: torch.dtype) -> Iterator[Sequence[Tensor]]:
    """Zeros: each output itself, if that is wide enough."""
    totals = [
        each.zero_() if each.itemsize >= real.itemsize else torch.zeros_like(each, dtype=real) for each in outputs
    ]
    yield totals
    for output, total in zip(outputs, totals, strict=True):
        output.copy_(total)

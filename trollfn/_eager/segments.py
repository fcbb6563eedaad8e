"""Series packed end to end: a new one starts wherever the id changes."""

import torch
from torch import Tensor

from trollfn._ir.portable import searchsorted


def cuts_of(segments: Tensor) -> Tensor:
    """Whether each position's id differs from the one before."""
    return torch.nn.functional.pad(segments[..., 1:] != segments[..., :-1], (1, 0))


def numbers_of(segments: Tensor) -> Tensor:
    """0, 1, 2, ... in place of the ids, which need not increase and may come back."""
    return cuts_of(segments).cumsum(-1, dtype=torch.int32 if segments.shape[-1] < 2**30 else torch.int64)


def ends_of(segments: Tensor) -> tuple[Tensor, Tensor]:
    """Where each position's series starts, and where the next one does."""
    numbers = numbers_of(segments).contiguous()
    narrow = numbers.dtype == torch.int32
    start = searchsorted(numbers, numbers, False, narrow)
    return start, searchsorted(numbers, numbers, True, narrow)

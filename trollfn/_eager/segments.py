"""Helpers for segments, which are series packed end to end. A new segment starts wherever the id changes."""

import torch
from torch import Tensor

from trollfn._ir.portable import searchsorted


def cuts_of(segments: Tensor) -> Tensor:
    """Whether each position's id differs from the one before."""
    return torch.nn.functional.pad(segments[..., 1:] != segments[..., :-1], (1, 0))


def numbers_of(segments: Tensor) -> Tensor:
    """Numbers the segments 0, 1, 2, ... The original ids need not increase, and may recur."""
    return cuts_of(segments).cumsum(-1, dtype=torch.int32 if segments.shape[-1] < 2**30 else torch.int64)


def ends_of(segments: Tensor) -> tuple[Tensor, Tensor]:
    """Returns, for each position, the start of its segment and the start of the next."""
    numbers = numbers_of(segments).contiguous()
    narrow = numbers.dtype == torch.int32
    start = searchsorted(numbers, numbers, False, narrow)
    return start, searchsorted(numbers, numbers, True, narrow)

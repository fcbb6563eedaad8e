"""Counts distinct values by sorting each series. Unlike a direct statistic, this costs the same for any window size."""

import torch
from torch import Tensor

from trollfn._eager.basics import NAN, shifted, taken
from trollfn._eager.windows import Extent
from trollfn._ir.portable import stably_sorted


def after_last_equal(x: Tensor) -> Tensor:
    """Returns, for each value, one plus the position of its previous occurrence, or 0 if there is none."""
    values, position = stably_sorted(x)
    return position.scatter(-1, position, shifted(position + 1, 1) * (values == shifted(values, 1, NAN)))


def count_distinct(marks: Tensor, extent: Extent) -> Tensor:
    """Counts the distinct values in each window, given `marks` based on `after_last_equal`.

    A value counts in the windows that hold it but not its previous occurrence, and those windows form a range.
    """
    first, stop = extent.transposed().bounds(torch.arange(marks.shape[-1], device=marks.device))
    first = torch.maximum(first, taken(stop, (marks - 2).clamp(min=0)) * (marks > 1))
    counts = ((marks > 0) & (first < stop)).long()
    changes = torch.nn.functional.pad(torch.zeros_like(counts), (0, 1))
    changes = changes.scatter_add(-1, first, counts).scatter_add(-1, stop.expand_as(first), -counts)
    return changes.cumsum(-1)[..., :-1]

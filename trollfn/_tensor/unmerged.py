"""mad and nunique, which have no mergeable state."""

from collections.abc import Iterator

import torch
from torch import Tensor

from trollfn._options import Windows
from trollfn._tensor.basics import NAN, ratio, shifted, taken, widest
from trollfn._tensor.extents import Extent
from trollfn._tensor.sample import Sample
from trollfn._tensor.scans import merge_of


def _deviations(sample: Sample) -> Iterator[tuple[int, Tensor]]:
    """For each distance back: how far the value there lies above its window's mean, or 0 if it is missing.

    The mean is one plain sum about a value of the window, so that whole numbers on the mean give exactly 0.
    """
    last = len(sample.position) - 1
    (oldest,) = sample.extent.reduce(merge_of("min"), [sample.position.where(sample.valid, last)], [last])
    anchor = taken(sample.x, oldest).detach()

    def about(back: int, offset: Tensor | float) -> Tensor:
        return ((shifted(sample.x, back) - anchor) - offset).where(sample.extent.lagged(sample.valid, back), 0)

    offset = sum(about(back, 0) for back in sample.offsets) / sample.count.clamp(min=1)
    return ((back, about(back, offset)) for back in sample.offsets)


def mad(x: Tensor, windows: Windows, extent: Extent) -> Tensor:
    sample = Sample(x, windows, extent, widest(x.device), takes_infinity=False)
    distances = sum((deviation.abs() for _, deviation in _deviations(sample)), torch.zeros_like(sample.x))
    return sample.answer(*ratio(distances, sample.count))


def mad_gradient(grad: Tensor, x: Tensor, windows: Windows, extent: Extent) -> Tensor:
    sample = Sample(x, windows, extent, widest(x.device), takes_infinity=False)
    count = sample.count.clamp(min=1)
    share = grad.to(sample.x.dtype).where(sample.passes(sample.count > 0), 0) / count
    direct, by_mean = torch.zeros_like(share), torch.zeros_like(share)
    for back, deviation in _deviations(sample):
        signed = share * deviation.sign()
        direct += shifted(signed, -back)
        by_mean -= signed
    (through_mean,) = extent.holders().reduce(merge_of("sum"), [by_mean / count], [0])
    return (direct + through_mean).where(sample.valid, 0)


def nunique(x: Tensor, windows: Windows, extent: Extent) -> Tensor:
    """A value counts in the windows that hold it but not the equal value before it, and those are a range."""
    sample = Sample(x.detach(), windows, extent, windows.acc_dtype, takes_infinity=windows.propagate)
    values, position = sample.raw.sort(stable=True)
    repeats = values == shifted(values, 1, NAN)
    first, stop = (taken(end, position) for end in extent.holders().bounds(sample.position))
    first = torch.maximum(first, shifted(stop, 1) * repeats)
    counts = (sample.valid.gather(-1, position) & (first < stop)).long()
    changes = torch.nn.functional.pad(torch.zeros_like(counts), (0, 1))
    changes = changes.scatter_add(-1, first, counts).scatter_add(-1, stop, -counts)
    return sample.answer(changes.cumsum(-1)[..., :-1].to(values.dtype), None)

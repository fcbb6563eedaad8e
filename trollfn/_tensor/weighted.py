"""Windows with a weight for each position. They cost a pass over the data for each weight, and no more memory."""

import torch
from torch import Tensor

from trollfn._options import Windows
from trollfn._tensor.basics import as_number, shifted, widest
from trollfn._tensor.extents import Extent
from trollfn._tensor.sample import Sample
from trollfn._trace.intrinsics import is_finite


def _sample(x: Tensor, windows: Windows, extent: Extent) -> Sample:
    return Sample(x, windows, extent, widest(x.device), takes_infinity=windows.propagate)


def _weight_at(weights: Tensor, sample: Sample, back: int) -> Tensor:
    return weights[..., sample.windows.before - back, None]


def _weighted_total(values: Tensor, weights: Tensor, sample: Sample) -> Tensor:
    total = torch.zeros_like(values)
    for back in sample.offsets:
        total = torch.addcmul(total, sample.extent.lagged(values, back), _weight_at(weights, sample, back))
    return total


def _value(sample: Sample, weights: Tensor, normalise: bool) -> tuple[Tensor, Tensor, Tensor]:
    """The result, where it is defined, and what the weighted sum was divided by."""
    total = _weighted_total(sample.x, weights, sample)
    if not normalise:
        return total, total == total, torch.ones_like(total)
    weight = _weighted_total(as_number(sample.valid, total.dtype), weights, sample)
    divisor = weight.where(weight != 0, 1)
    return total / divisor, (weight != 0) & (total == total), divisor


def evaluate(x: Tensor, weights: Tensor, normalise: bool, windows: Windows, extent: Extent) -> Tensor:
    sample = _sample(x, windows, extent)
    return sample.answer(*_value(sample, weights.to(sample.x.dtype), normalise)[:2])


def pull_back(
    grad: Tensor, x: Tensor, weights: Tensor, normalise: bool, windows: Windows, extent: Extent
) -> list[Tensor]:
    """The gradient by x, and by each series' weights."""
    sample = _sample(x, windows, extent)
    weights = weights.to(sample.x.dtype)
    value, defined, divisor = _value(sample, weights, normalise)
    share = (grad / divisor).where(sample.passes(defined), 0)
    finite = is_finite(value)
    level = value.where(finite, 0) if normalise else 0
    by_x, by_weights = torch.zeros_like(share), share.new_zeros(*x.shape[:-1], weights.shape[-1])
    for back in sample.offsets:
        held = sample.extent.lagged(sample.valid, back)
        by_x.addcmul_(shifted(share.where(held, 0), -back), _weight_at(weights, sample, back))
        pull = share * (shifted(sample.x, back) - level)
        by_weights[..., windows.before - back] = pull.where(finite & held, 0).sum(-1)
    return [by_x, by_weights]

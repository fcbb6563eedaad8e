"""Quantiles and ranks of windows, in O(log window) each, through a wavelet tree.

The series is cut into overlapping sections, so that every window lies in one, and each section's values are
replaced by their ranks. Level by level, from the top bit, the ranks are partitioned stably by that bit. A window
is a range of slots, and two running counts tell how many of its values go to each side, and where they land.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from trollfn._options import Windows
from trollfn._tensor.basics import INF, taken, widest
from trollfn._tensor.extents import Extent
from trollfn._tensor.sample import Sample
from trollfn._trace.intrinsics import is_finite

BLENDING = ("linear", "midpoint")
_AMONG_TIES = {"min": 0.0, "average": 0.5, "max": 1.0}


class _Sections:
    def __init__(self, sample: Sample) -> None:
        length = len(sample.position)
        before, after = min(sample.extent.before, length), min(sample.extent.after, length)
        window = max(before + after + 1, 1)
        self.levels = max(min(3 * window, length) - 1, 1).bit_length()
        size = 1 << self.levels
        self.slot_dtype = torch.int32 if size < 2**31 else torch.int64
        origin, self.stride = (0, length) if size >= length else (-before, size - window + 1)
        self.length, self.count = length, -(-length // self.stride)
        self.starts = origin + self.stride * torch.arange(self.count, device=sample.position.device)[:, None]
        end = origin + (self.count - 1) * self.stride + size
        keys = sample.raw.detach().where(sample.valid, INF)
        keys = torch.nn.functional.pad(keys, (-origin, end - length), value=INF).unfold(-1, size, self.stride)
        self.sorted, self.offsets = keys.sort(stable=True)
        bounds = sample.extent.bounds(sample.position)
        self.low, self.high = ((self.grouped(end) - self.starts).clamp(0, size) for end in bounds)

    def grouped(self, per_output: Tensor) -> Tensor:
        """[..., time] as [..., section, output]."""
        padded = torch.nn.functional.pad(per_output, (0, self.count * self.stride - self.length))
        return torch.unflatten(padded, -1, (self.count, self.stride))

    def ungrouped(self, grouped: Tensor) -> Tensor:
        return grouped.flatten(-2)[..., : self.length]

    def descend(self, searches: int, goes_up: Callable[[int, Tensor], Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        """Walk several searches of every window to a leaf. They are laid side by side along the last dimension.

        `goes_up(level, count)` chooses the upper half, given how many of the window's values lie below it.
        Returns the leaf's rank, how many of the window's values lie below it, and whether it is one of them.
        """
        size = self.sorted.shape[-1]
        slot = torch.arange(size, dtype=self.slot_dtype, device=self.sorted.device)
        ranks = self.offsets.to(slot.dtype).scatter(-1, self.offsets, slot.expand_as(self.offsets))
        low, high = (end.to(slot.dtype).tile(searches).expand(*ranks.shape[:-1], -1) for end in (self.low, self.high))
        leaf = below = torch.zeros_like(low)
        half = size // 2  # The ranks are a permutation, so each bit is set in exactly half of them.

        def landing(zeros: Tensor, ones: Tensor, up: Tensor) -> Tensor:
            """A slot's place one level down, from the bits before it. On a CPU this vectorises, unlike `where`."""
            return zeros.addcmul(up, ones + half - zeros)

        for level in reversed(range(self.levels)):
            bit = (ranks >> level) & 1
            ones = torch.nn.functional.pad(bit.cumsum(-1, dtype=slot.dtype), (1, 0))
            ones_low, ones_high = ones.gather(-1, low.long()), ones.gather(-1, high.long())
            low, high = low - ones_low, high - ones_high
            lower = high - low
            up = goes_up(level, below + lower).to(slot.dtype)
            below, leaf = below.addcmul(up, lower), up.add(leaf, alpha=2)
            low, high = landing(low, ones_low, up), landing(high, ones_high, up)
            if level:
                ranks = ranks.scatter(-1, landing(slot - ones[..., :-1], ones[..., :-1], bit).long(), ranks)
        return leaf, below, high - low

    def positions_of(self, ks: Sequence[Tensor]) -> list[Tensor]:
        """Where each window's k-th smallest value is, for each k."""
        k = torch.cat([self.grouped(each) for each in ks], -1).to(self.slot_dtype)
        leaf = self.descend(len(ks), lambda _, counted: k >= counted)[0]
        position = (self.offsets.gather(-1, leaf.long()) + self.starts).clamp(0, self.length - 1)
        return [self.ungrouped(each) for each in position.split(self.stride, -1)]

    def standing(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """How many of each window's values are less than its entry in `values`, and how many are no greater."""
        grouped, ordered = self.grouped(values).contiguous(), self.sorted.contiguous()
        ends = torch.cat(
            [torch.searchsorted(ordered, grouped), torch.searchsorted(ordered, grouped, right=True) - 1], -1
        ).to(self.slot_dtype)
        _, below, at_leaf = self.descend(2, lambda level, _: (ends >> level) & 1)
        return self.ungrouped(below[..., : self.stride]), self.ungrouped((below + at_leaf)[..., self.stride :])


def _sample(x: Tensor, windows: Windows, extent: Extent) -> Sample:
    return Sample(x, windows, extent, torch.promote_types(x.dtype, torch.float32), takes_infinity=windows.propagate)


def _selections(sample: Sample, qs: Sequence[float], interpolation: str) -> list[tuple[Tensor, Tensor, Tensor]]:
    """For each q: the positions of the two values that it lies between, and how far it is towards the second."""
    last = (sample.count - 1).clamp(min=0).to(widest(sample.count.device))
    exact = [q * last for q in qs]
    if interpolation not in BLENDING:
        rounding = {"lower": torch.floor, "higher": torch.ceil, "nearest": torch.round}[interpolation]
        positions = _Sections(sample).positions_of([rounding(each).long() for each in exact])
        return [(position, position, torch.zeros_like(sample.x)) for position in positions]
    positions = _Sections(sample).positions_of([end.long() for each in exact for end in (each.floor(), each.ceil())])
    fractions = [each.frac() if interpolation == "linear" else each.frac().sign() / 2 for each in exact]
    return list(zip(positions[::2], positions[1::2], [each.to(sample.x.dtype) for each in fractions], strict=True))


def _blend(sample: Sample, lower: Tensor, upper: Tensor, fraction: Tensor) -> tuple[Tensor, Tensor]:
    low, high = sample.x.gather(-1, lower), sample.x.gather(-1, upper)
    weighted = (1 - fraction) * low + fraction * high
    value = (low + (high - low) * fraction).where(is_finite(high - low) & (fraction != 0.5), weighted)
    value = low.where(fraction == 0, value)
    return value, (sample.count > 0) & (value == value)


def quantiles(x: Tensor, qs: Sequence[float], interpolation: str, windows: Windows, extent: Extent) -> list[Tensor]:
    sample = _sample(x, windows, extent)
    return [sample.answer(*_blend(sample, *selection)) for selection in _selections(sample, qs, interpolation)]


def quantile_gradient(
    grads: Sequence[Tensor], x: Tensor, qs: Sequence[float], interpolation: str, windows: Windows, extent: Extent
) -> Tensor:
    sample = _sample(x, windows, extent)
    total = torch.zeros_like(sample.x)
    for grad, (lower, upper, fraction) in zip(grads, _selections(sample, qs, interpolation), strict=True):
        grad = grad.where(sample.passes(_blend(sample, lower, upper, fraction)[1]), 0)
        total.scatter_add_(-1, lower, grad * (1 - fraction)).scatter_add_(-1, upper, grad * fraction)
    return total


def ranks(x: Tensor, method: str, ascending: bool, pct: bool, windows: Windows, extent: Extent) -> Tensor:
    sample = _sample(x.detach(), windows, extent)
    # A window that ends before the output's position ranks its newest value.
    ranked = torch.minimum(sample.position, sample.extent.bounds(sample.position)[1] - 1).clamp(min=0)
    less, not_more = _Sections(sample).standing(taken(sample.x, ranked))
    ahead = less if ascending else sample.count - not_more
    dtype = sample.x.dtype
    rank = (ahead + 1).to(dtype) + _AMONG_TIES[method] * (not_more - less - 1).to(dtype)
    return sample.answer(rank / sample.count if pct else rank, taken(sample.valid, ranked) & (sample.count > 0))

"""Quantiles and ranks of windows, in O(log window) each, through a wavelet tree.

The series is cut into overlapping sections, so that every window lies in one, and each section's values are
replaced by their ranks. Level by level, from the top bit, the ranks are partitioned stably by that bit. A window
is a range of slots, and two running counts tell how many of its values go to each side, and where they land.
"""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from trollfn._tensor.basics import INF, taken
from trollfn._tensor.extents import Extent
from trollfn._tensor.programs import Interpreter
from trollfn._trace.selections import Quantiles, Ranks

Numbers = Sequence[float]


class _Sections:
    def __init__(self, keys: Tensor, extent: Extent) -> None:
        length, position = keys.shape[-1], torch.arange(keys.shape[-1], device=keys.device)
        self.window = [extent.tally(keys == keys), extent.tally(torch.ones_like(position, dtype=torch.bool))]
        before, after = min(extent.before, length), min(extent.after, length)
        window = max(before + after + 1, 1)
        self.levels = max(min(3 * window, length) - 1, 1).bit_length()
        size = 1 << self.levels
        self.slot_dtype = torch.int32 if size < 2**31 else torch.int64
        origin, self.stride = (0, length) if size >= length else (-before, size - window + 1)
        self.length, self.count = length, -(-length // self.stride)
        self.starts = origin + self.stride * torch.arange(self.count, device=keys.device)[:, None]
        end = origin + (self.count - 1) * self.stride + size
        keys = keys.where(keys == keys, INF)
        keys = torch.nn.functional.pad(keys, (-origin, end - length), value=INF).unfold(-1, size, self.stride)
        self.sorted, self.offsets = keys.sort(stable=True)
        bounds = extent.bounds(position)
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


def _keys(form: Quantiles | Ranks, x: Tensor) -> Tensor:
    return Interpreter(x.device, (), differentiable=False)(form.key, [x.detach()])[0]


def _selections(
    form: Quantiles, x: Tensor, extent: Extent, numbers: Numbers, qs: Numbers, differentiable: bool
) -> Iterator[tuple[Interpreter, list[Tensor], list[Tensor]]]:
    """For each q: what runs its programs, the windows, and the positions of the two values that it lies between."""
    sections, ends = _Sections(_keys(form, x), extent), len(set(form.places.results))
    runners = [Interpreter(x.device, [*numbers, q], differentiable) for q in qs]
    positions = sections.positions_of([k for run in runners for k in run(form.places, sections.window)[:ends]])
    for run, lower, upper in zip(runners, positions[::ends], positions[ends - 1 :: ends], strict=True):
        yield run, sections.window, [lower, upper]


def quantiles(
    form: Quantiles, x: Tensor, extent: Extent, numbers: Numbers, qs: Numbers, differentiable: bool
) -> list[Tensor]:
    x = x.to(form.real)  # A gradient adds up there.
    return [
        run(form.finish, window, [x.gather(-1, each) for each in positions])[0]
        for run, window, positions in _selections(form, x, extent, numbers, qs, differentiable)
    ]


def quantile_gradient(
    form: Quantiles, grads: Sequence[Tensor], x: Tensor, extent: Extent, numbers: Numbers, qs: Numbers
) -> Tensor:
    total = torch.zeros_like(x, dtype=form.real)
    for grad, (run, window, positions) in zip(grads, _selections(form, x, extent, numbers, qs, False), strict=True):
        shares = run(form.pull, window, [x.gather(-1, each) for each in positions], [grad])
        for position, share in zip(positions, shares, strict=True):
            total.scatter_add_(-1, position, share.expand_as(position))
    return total


def ranks(form: Ranks, x: Tensor, extent: Extent, numbers: Numbers) -> Tensor:
    keys, position = _keys(form, x), torch.arange(x.shape[-1], device=x.device)
    ranked = taken(keys, torch.minimum(position, extent.bounds(position)[1] - 1).clamp(min=0))
    sections = _Sections(keys, extent)
    standing = sections.standing(ranked.where(ranked == ranked, 0))
    return Interpreter(x.device, numbers, differentiable=False)(form.finish, sections.window, standing, [ranked])[0]

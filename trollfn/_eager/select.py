"""Computes quantiles and ranks of windows with a wavelet tree, in O(log window) time per window.

The series is cut into overlapping sections, so that every window lies in one, and each section's values are
replaced by their ranks. Level by level, from the top bit, the ranks are partitioned stably by that bit. A window
is a range of slots, and two running counts tell how many of its values go to each side, and where they land.
"""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from trollfn._eager.basics import INF, taken
from trollfn._eager.interpreter import Interpreter
from trollfn._eager.windows import Extent, QueryRanges
from trollfn._ir.portable import stably_sorted
from trollfn._ir.selections import Quantiles, Ranks

Numbers = Sequence[float]
Covered = Extent | QueryRanges


def _levels(size: int) -> int:
    return max(size - 1, 1).bit_length()


class _Sections:
    """The sorted, overlapping sections of a series. A window belongs to the last one that starts at or before it."""

    def __init__(self, keys: Tensor, extent: Covered, numbers: Numbers) -> None:
        length, position = keys.shape[-1], torch.arange(keys.shape[-1], device=keys.device)
        low, high = extent.bounds(position)
        high, is_asked = high.maximum(low), isinstance(extent, QueryRanges)
        least = extent.least if isinstance(extent, QueryRanges) else None
        least = position.new_full((), numbers[0]) if least is None else least
        self.window = [extent.tally(keys == keys), high - low, least]
        longest = extent.longest if isinstance(extent, QueryRanges) else extent.before + extent.after + 1
        longest = max(min(longest, length), 1)
        if is_asked and low.shape[-1] * longest < length:  # With so few queries, each gets its own section.
            self.levels, starts, section = _levels(longest), low, position[: low.shape[-1]]
        else:
            self.levels = _levels(min(3 * longest, length))
            stride = (1 << self.levels) - longest + 1
            starts = position[: max(length - longest, 0) + 1 : stride] if 1 << self.levels < length else position[:1]
            section = (low // stride).clamp(max=starts.shape[-1] - 1)
        size, self.length = 1 << self.levels, length
        self.slot_dtype = torch.int32 if size < 2**31 else torch.int64
        covered = (starts[..., None] + torch.arange(size, device=keys.device)).clamp(max=length)
        keys = torch.nn.functional.pad(keys.where(keys == keys, INF), (0, 1), value=INF)
        self.sorted, self.offsets = stably_sorted(taken(keys, covered.flatten(-2)).unflatten(-1, (-1, size)))
        self.section, self.start = section, taken(starts, section)
        self.low, self.high = ((end - self.start).clamp(0, size) for end in (low, high))

    def _at(self, table: Tensor, slots: Tensor) -> Tensor:
        """Gathers from a [..., section, slot] table. `slots` concatenates several searches of every window."""
        firsts = (self.section * table.shape[-1])[..., None, :]
        return taken(table.flatten(-2), (slots.unflatten(-1, (-1, firsts.shape[-1])) + firsts).flatten(-2))

    def descend(self, searches: int, goes_up: Callable[[Tensor, Tensor], Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        """Walk several searches of every window to a leaf.

        `goes_up(rank, count)` chooses the upper half, given the rank before it, and how many of the window's values lie
        below it. Returns the leaf's rank, how many of the window's values lie below it, and whether it is one of them.
        """
        size = self.sorted.shape[-1]
        slot = torch.arange(size, dtype=self.slot_dtype, device=self.sorted.device)
        ranks = self.offsets.to(slot.dtype).scatter(-1, self.offsets, slot.expand_as(self.offsets))
        low, high = (end.to(slot.dtype).tile(searches).expand(*ranks.shape[:-2], -1) for end in (self.low, self.high))
        leaf = below = torch.zeros_like(low)
        half = size // 2  # The ranks are a permutation, so each bit is set in exactly half of them.

        def landing(zeros: Tensor, ones: Tensor, up: Tensor) -> Tensor:
            """Returns a slot's index one level down, from the bits before it. Unlike `where`, it vectorises on CPUs."""
            return zeros.addcmul(up, ones + half - zeros)

        for level in reversed(range(self.levels)):
            bit = (ranks >> level) & 1
            ones = torch.nn.functional.pad(bit.cumsum(-1, dtype=slot.dtype), (1, 0))
            ones_low, ones_high = self._at(ones, low), self._at(ones, high)
            low, high = low - ones_low, high - ones_high
            lower = high - low
            up = goes_up(leaf + ((1 << level) - 1), below + lower).to(slot.dtype)
            below, leaf = below.addcmul(up, lower), leaf.add(up, alpha=1 << level)
            low, high = landing(low, ones_low, up), landing(high, ones_high, up)
            if level:
                ranks = ranks.scatter(-1, landing(slot - ones[..., :-1], ones[..., :-1], bit).long(), ranks)
        return leaf, below, high - low

    def positions_of(self, ks: Sequence[Tensor]) -> list[Tensor]:
        """Returns, for each k, the position of each window's k-th smallest value."""
        k = torch.cat(list(ks), -1).to(self.slot_dtype)
        offsets = self._at(self.offsets, self.descend(len(ks), lambda _, counted: k >= counted)[0])
        return [(each + self.start).clamp(max=self.length - 1) for each in offsets.chunk(len(ks), -1)]

    def standing(self, values: Tensor) -> list[Tensor]:
        """Counts each window's values that are less than its entry in `values`, and those that are no greater."""

        def is_counted(rank: Tensor, *_: Tensor) -> Tensor:
            first, second = self._at(self.sorted, rank).chunk(2, -1)
            return torch.cat([first < values, second <= values], -1)

        leaf, below, at_leaf = self.descend(2, is_counted)
        return list((below + at_leaf * is_counted(leaf)).chunk(2, -1))


def _keys(form: Quantiles | Ranks, x: Tensor) -> Tensor:
    return Interpreter(x.device, (), differentiable=False)(form.key, [x.detach()])[0]


def _selections(
    form: Quantiles, x: Tensor, extent: Covered, numbers: Numbers, qs: Numbers, differentiable: bool
) -> Iterator[tuple[Interpreter, list[Tensor], list[Tensor]]]:
    """Yields, for each q, an interpreter, the "window" arguments, and the positions of the two selected values."""
    sections, ends = _Sections(_keys(form, x), extent, numbers), form.ends
    runners = [Interpreter(x.device, [*numbers, q], differentiable) for q in qs]
    positions = sections.positions_of([k for run in runners for k in run(form.places, sections.window)[:ends]])
    for run, lower, upper in zip(runners, positions[::ends], positions[ends - 1 :: ends], strict=True):
        yield run, sections.window, [lower, upper]


def quantiles(
    form: Quantiles, x: Tensor, extent: Covered, numbers: Numbers, qs: Numbers, differentiable: bool
) -> list[Tensor]:
    x = x.to(form.real)  # The gradient then accumulates in this dtype.
    return [
        run(form.finish, window, [x.gather(-1, each) for each in positions])[0]
        for run, window, positions in _selections(form, x, extent, numbers, qs, differentiable)
    ]


def quantile_gradient(
    form: Quantiles, grads: Sequence[Tensor], x: Tensor, extent: Covered, numbers: Numbers, qs: Numbers
) -> Tensor:
    total = torch.zeros_like(x, dtype=form.real)
    for grad, (run, window, positions) in zip(grads, _selections(form, x, extent, numbers, qs, False), strict=True):
        shares = run(form.pull, window, [x.gather(-1, each) for each in positions], [grad])
        for position, share in zip(positions, shares, strict=True):
            total.scatter_add_(-1, position, share.expand_as(position))
    return total


def ranks(form: Ranks, x: Tensor, extent: Covered, numbers: Numbers) -> Tensor:
    keys, position = _keys(form, x), torch.arange(x.shape[-1], device=x.device)
    own = extent.own if isinstance(extent, QueryRanges) else position
    ranked = taken(keys, torch.minimum(own, extent.bounds(position)[1] - 1).clamp(min=0))
    sections = _Sections(keys, extent, numbers)
    standing = sections.standing(ranked)
    return Interpreter(x.device, numbers, differentiable=False)(form.finish, sections.window, standing, [ranked])[0]

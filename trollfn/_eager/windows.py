"""Describes which positions each output covers: fixed-size windows, per-output bounds, or arbitrary queries.

The eager algorithms use only the methods of these classes, so they work for every kind of window. The method `tally`
counts the flags that are set in each window.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from trollfn._eager import scans
from trollfn._eager.basics import CPU_CHUNK, in_chunks, is_capturing, shifted, taken, unexpanded
from trollfn._eager.scans import Leaves, Merge
from trollfn._eager.segments import ends_of
from trollfn._ir.options import Windows
from trollfn._ir.portable import searchsorted


class Sliding(NamedTuple):
    """Output t covers [t - before, t + after], cut off at the ends of the series."""

    before: int
    after: int

    def reduce(self, merge: Merge, leaves: Leaves, empty: Sequence[float]) -> Leaves:
        if self.after == 0 and self.before >= 0:
            return scans.trailing(merge, leaves, self.before + 1)
        return self.as_ranges(leaves[0]).reduce(merge, leaves, empty)

    def as_ranges(self, like: Tensor) -> "Ranges":
        return Ranges(self.before, self.after, *self.bounds(torch.arange(like.shape[-1], device=like.device)))

    def tally(self, flags: Tensor) -> Tensor:
        return scans.window_count(flags, self.before, self.after)

    def transposed(self) -> "Sliding":
        """Returns the transposed windows, which hold for each position the outputs that cover it."""
        return Sliding(self.after, self.before)

    def bounds(self, position: Tensor) -> tuple[Tensor, Tensor]:
        length = position.shape[-1]
        low = (position - min(self.before, length)).clamp(0, length)
        return low, (position + min(self.after, length) + 1).clamp(0, length)

    def lagged(self, values: Tensor, back: int) -> Tensor:
        """Returns values[t - back] where output t covers it, and 0 elsewhere. `back` is from -after to before."""
        return shifted(values, back)


class Ranges(NamedTuple):
    """Output t covers [low[t], high[t]). The bounds never decrease, and stay within `before` and `after` of t."""

    before: int
    after: int
    low: Tensor
    high: Tensor

    def reduce(self, merge: Merge, leaves: Leaves, empty: Sequence[float]) -> Leaves:
        longest = min(self.before + self.after + 1, self.low.shape[-1])
        return scans.over_ranges(merge, leaves, self.low.long(), self.high.long(), longest, empty)

    def tally(self, flags: Tensor) -> Tensor:
        total = torch.nn.functional.pad(flags, (1, 0)).cumsum(-1)
        return taken(total, self.high) - taken(total, self.low)

    def transposed(self) -> "Ranges":
        low, high = (each.contiguous() for each in torch.broadcast_tensors(self.low, self.high))
        position = torch.arange(low.shape[-1], dtype=low.dtype, device=low.device).expand_as(low).contiguous()
        ends = (searchsorted(end, position, True, low.dtype == torch.int32) for end in (high, low))
        return Ranges(self.after, self.before, *ends)

    def bounds(self, position: Tensor) -> tuple[Tensor, Tensor]:
        return self.low.long(), self.high.long()

    def lagged(self, values: Tensor, back: int) -> Tensor:
        source = torch.arange(values.shape[-1], device=values.device) - back
        return shifted(values, back).masked_fill((source < self.low) | (source >= self.high), 0)

    def tightened(self) -> "Ranges":
        """Shrinks `before` and `after` to fit the bounds, if those can be read. Reading them syncs the device."""
        if torch.compiler.is_compiling() or is_capturing(self.low):
            return self
        position = torch.arange(self.low.shape[-1], device=self.low.device)
        # Under vmap, one pair of numbers has to hold for the whole batch.
        reaches = [torch.func.debug_unwrap(each).max() for each in (position - self.low, self.high - 1 - position)]
        before, after = (int(each) for each in reaches)
        return Ranges(before, after, self.low, self.high)


class QueryRanges(NamedTuple):
    """The queries of a `Windows`, on a series of `length` steps. No range has more than `longest` positions."""

    length: int
    longest: int
    low: Tensor
    high: Tensor
    own: Tensor
    least: Tensor | None

    def reduce(self, merge: Merge, leaves: Leaves, empty: Sequence[float]) -> Leaves:
        return scans.over_any_ranges(merge, leaves, self.low.long(), self.high.long(), self.longest, empty)

    def tally(self, flags: Tensor) -> Tensor:
        total = torch.nn.functional.pad(flags, (1, 0)).cumsum(-1)
        return taken(total, self.high) - taken(total, self.low)

    def bounds(self, position: Tensor) -> tuple[Tensor, Tensor]:
        return self.low.long(), self.high.long()

    def tightened(self) -> "QueryRanges":
        """Shrinks `longest` to fit the bounds, if those can be read. Reading them syncs the device."""
        if torch.compiler.is_compiling() or is_capturing(self.low) or self.longest < self.length:
            return self
        return self._replace(longest=int(torch.func.debug_unwrap(self.high - self.low).max()))


Extent = Sliding | Ranges


def query_ranges_of(x: Tensor, windows: Windows) -> QueryRanges:
    assert windows.low is not None
    assert windows.high is not None
    assert windows.own is not None
    length = x.shape[-1]
    longest = max(0, min(windows.before + windows.after + 1, length))
    return QueryRanges(length, longest, windows.low, windows.high, windows.own, windows.least)


def within_segments(before: int, after: int, segments: Tensor) -> Ranges:
    start, stop = ends_of(segments)
    low, high = Sliding(before, after).bounds(torch.arange(start.shape[-1], dtype=start.dtype, device=start.device))
    return Ranges(before, after, torch.maximum(low, start), torch.minimum(high, stop))


def extent_of(windows: Windows) -> Extent:
    """Converts `windows` to an `Extent`. Only windows with `low` and `high` may sync the device.

    Those bounds come from times, and already respect any segments.
    """
    if windows.low is not None and windows.high is not None:
        return Ranges(windows.before, windows.after, windows.low, windows.high).tightened()
    if windows.segments is None:
        return Sliding(windows.before, windows.after)
    return within_segments(windows.before, windows.after, windows.segments)


def compact(windows: Windows) -> Windows:
    """Undoes the broadcasting of the tensors in `windows`, so that limits shared by many series are processed once."""
    if windows.segments is None and windows.low is None:
        return windows
    limits = {name: each for name, each in windows._asdict().items() if isinstance(each, Tensor)}
    return windows._replace(**{name: unexpanded(each) for name, each in limits.items()})  # type: ignore[arg-type]


def covered_by(x: Tensor, windows: Windows) -> Extent | QueryRanges:
    return extent_of(windows) if windows.own is None else query_ranges_of(x, windows).tightened()


def with_covered(
    tensors: Sequence[Tensor], windows: Windows, on_cpu: int = CPU_CHUNK
) -> Iterator[tuple[Sequence[Tensor], Extent | QueryRanges]]:
    """Yields a few series of `tensors` at a time, with their windows. The first tensor is as long as the series."""
    covered = covered_by(tensors[0], compact(windows))
    if isinstance(covered, Sliding):
        yield from ((chunk, covered) for chunk in in_chunks(tensors, on_cpu))
        return
    if isinstance(covered, Ranges) and covered.low.is_cpu:  # It costs no sync, and short segments then take less work.
        covered = covered.tightened()
    limits = {name: each for name, each in covered._asdict().items() if isinstance(each, Tensor)}
    for chunk in in_chunks([*tensors, *limits.values()], on_cpu):
        own: dict[str, Any] = dict(zip(limits, chunk[len(tensors) :], strict=True))
        yield chunk[: len(tensors)], covered._replace(**own)

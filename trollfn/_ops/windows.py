"""What the ops over windows share: the parts of their schemas that spell out `Windows`, and what those cover."""

from collections.abc import Iterator, Sequence

from torch import Tensor

from trollfn._options import Windows
from trollfn._tensor.basics import CPU_CHUNK, in_chunks, unexpanded
from trollfn._tensor.extents import Extent, Ranges, extent_of, within_segments
from trollfn._tensor.segments import numbers_of
from trollfn._trace.covers import Cover

LIMITS = "Tensor? segments, Tensor? low, Tensor? high"
WINDOWS = "SymInt before, SymInt after, SymInt min_periods, bool propagate, float fill_value"
JOINT = f"str name, bool has_weights, ScalarType acc_dtype, SymInt ddof, float eps, {WINDOWS}"


def compact(windows: Windows) -> Windows:
    """Limits that many series share are worked on once."""
    if windows.segments is None and windows.low is None:
        return windows
    limits = [None if each is None else unexpanded(each) for each in (windows.segments, windows.low, windows.high)]
    return windows._replace(segments=limits[0], low=limits[1], high=limits[2])


def with_extents(
    tensors: Sequence[Tensor], windows: Windows, on_cpu: int = CPU_CHUNK
) -> Iterator[tuple[Sequence[Tensor], Extent]]:
    """`in_chunks`, and what each chunk's outputs cover."""
    extent = extent_of(compact(windows))
    if not isinstance(extent, Ranges):
        yield from ((chunk, extent) for chunk in in_chunks(tensors, on_cpu))
        return
    if extent.low.device.type == "cpu":  # Here it costs no sync, and short segments then take fewer rounds.
        extent = extent.tightened()
    for *chunk, low, high in in_chunks([*tensors, extent.low, extent.high], on_cpu):
        yield chunk, extent._replace(low=low, high=high)


def bounded_cover(x: Tensor, extent: Extent, skip: int) -> Cover:
    """With bounds for any times or segments."""
    bounds = [extent.low.expand(x.shape), extent.high.expand(x.shape)] if isinstance(extent, Ranges) else ()
    return Cover(extent.before, extent.after, bounds, skip)


def tight_cover(x: Tensor, windows: Windows) -> Cover:
    """A `bounded_cover` with the least `before` and `after` that hold. For a CPU."""
    extent = extent_of(compact(windows))
    is_loose = isinstance(extent, Ranges) and windows.segments is not None
    return bounded_cover(x, extent.tightened() if is_loose else extent, windows.skip)  # type: ignore[union-attr]


def kernel_cover(x: Tensor, windows: Windows, holders: bool = False) -> Cover:
    """What each output covers, or with `holders`, which outputs cover each input."""
    windows = compact(windows)
    before, after, segments = windows.before, windows.after, windows.segments
    if windows.low is not None and windows.high is not None:
        ranges = Ranges(before, after, windows.low, windows.high)
    elif segments is not None and (min(before, after) != 0):
        ranges = within_segments(before, after, segments)
    else:
        before, after = (after, before) if holders else (before, after)
        if segments is None:
            return Cover(before, after, (), windows.skip)
        # A window that ends at its own position can find its segment as the one with the greatest number.
        numbers = numbers_of(segments)
        numbers = numbers if after == 0 else numbers[..., -1:] - numbers
        return Cover(before, after, [numbers.expand(x.shape)], windows.skip)
    return bounded_cover(x, ranges.holders() if holders else ranges, windows.skip)

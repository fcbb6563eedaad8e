"""Turns an op's `Windows` into the `WindowSpec` that suits each kind of kernel."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from trollfn._backends.choice import backend_of, kernels_for
from trollfn._eager.basics import in_chunks, unexpanded
from trollfn._eager.segments import cuts_of, numbers_of
from trollfn._eager.sorted_windows import slots_for
from trollfn._eager.windows import Extent, Ranges, compact, extent_of, query_ranges_of, within_segments
from trollfn._ir.monoids import index_dtype, position_dtype
from trollfn._ir.options import Windows
from trollfn._ir.windows import WindowSpec
from trollfn._runtime import recorder
from trollfn._stats.window_bounds import numbering

_LEAST_SCANNED = 2**20  # Fewer ids are not worth compiling a kernel for.
_LEAST_FOR_RUNS = 2**15  # The same, for the CPU's far smaller kernels of runs.
_CPU_CHUNK = 2**20  # elements: enough for many threads


def of_queries(x: Tensor, windows: Windows, is_tight: bool = False) -> WindowSpec:
    """If `is_tight`, it finds the longest query, which may sync the device."""
    ranges = query_ranges_of(x, compact(windows))
    _, longest, *tensors = ranges.tightened() if is_tight else ranges
    limits = [each.expand(*x.shape[:-1], ranges.own.shape[-1]) for each in tensors if each is not None]
    return WindowSpec(windows.before, windows.after, limits, 0, longest)


def _with_bounds(x: Tensor, extent: Extent, skip: int) -> WindowSpec:
    bounds = [extent.low.expand(x.shape), extent.high.expand(x.shape)] if isinstance(extent, Ranges) else ()
    return WindowSpec(extent.before, extent.after, bounds, skip)


def tightest(x: Tensor, windows: Windows) -> WindowSpec:
    """With bounds for any times or segments, and the least `before` and `after` that hold. It reads the bounds."""
    extent = extent_of(compact(windows))
    if isinstance(extent, Ranges) and windows.segments is not None:
        extent = extent.tightened()
    return _with_bounds(x, extent, windows.skip)


def suits_the_kernels_of_runs(ids: Tensor) -> bool:
    """Only a CPU has those kernels."""
    is_many = ids.numel() >= _LEAST_FOR_RUNS
    return is_many and backend_of(ids) == "llvm" and ids.dtype in kernels_for(ids, "kernels.runs").DTYPES


def _can_stand_for_numbers(segments: Tensor) -> bool:
    found = kernels_for(segments, "kernels.runs").survey(segments.flatten())
    return bool(found.least >= 0 and not found.falls)


def _numbered_on_a_cpu(segments: Tensor) -> Tensor:
    is_one_narrow_row = segments.dtype == torch.int16 and segments.numel() == segments.shape[-1]
    if is_one_narrow_row and recorder.as_one_step(_can_stand_for_numbers, segments):  # Sorted groups are like that.
        return segments
    return kernels_for(segments, "kernels.runs").marked(segments, index_dtype(segments.shape[-1]))  # type: ignore[no-any-return]


def cuts(segments: Tensor) -> Tensor:
    """Whether each position's id differs from the one before."""
    if suits_the_kernels_of_runs(segments):
        return kernels_for(segments, "kernels.runs").marked(segments, torch.bool)  # type: ignore[no-any-return]
    return cuts_of(segments)


def numbered(segments: Tensor) -> Tensor:
    """A number for each position's segment. The numbers start at 0 or more, and rise from one segment to the next."""
    length, is_small = segments.shape[-1], segments.numel() < _LEAST_SCANNED
    if is_small or backend_of(segments) == "tensor" or segments.dtype not in (torch.int32, torch.int64):
        return _numbered_on_a_cpu(segments) if suits_the_kernels_of_runs(segments) else numbers_of(segments)
    numbers = torch.empty_like(segments, dtype=position_dtype(length))
    reduction = numbering(segments.dtype, index_dtype(length))
    kernels_for(segments, "reduce").write([numbers], (reduction,), [segments], WindowSpec(length, 0), ())
    return numbers


def for_reductions(x: Tensor, windows: Windows, transposed: bool = False) -> WindowSpec:
    """If `transposed`, it says which outputs cover each input, as a gradient needs."""
    windows = compact(windows)
    before, after, segments = windows.before, windows.after, windows.segments
    if windows.low is not None and windows.high is not None:
        ranges = Ranges(before, after, windows.low, windows.high)
    elif segments is not None and (min(before, after) != 0):
        ranges = within_segments(before, after, segments)
    else:
        before, after = (after, before) if transposed else (before, after)
        if segments is None:
            return WindowSpec(before, after, (), windows.skip)
        # A window that ends at its own position can find its segment as the one with the greatest number.
        numbers = numbered(segments)
        numbers = numbers if after == 0 else numbers[..., -1:] - numbers
        return WindowSpec(before, after, [numbers.expand(x.shape)], windows.skip)
    return _with_bounds(x, ranges.transposed() if transposed else ranges, windows.skip)


def for_selection(x: Tensor, windows: Windows) -> WindowSpec:
    """Segments become bounds. Only a CPU looks for the longest segment, since a GPU would have to sync."""
    if windows.own is not None:
        return of_queries(x, windows, is_tight=True)
    if backend_of(x) == "llvm":
        return tightest(x, windows)
    return _with_bounds(x, extent_of(compact(windows)), windows.skip)


def for_whole_windows(x: Tensor, windows: Windows) -> WindowSpec:
    """With `longest`. Finding that syncs the device if there are times or queries."""
    if windows.own is not None:
        return of_queries(x, windows, is_tight=True)
    extent = extent_of(compact(windows))
    return _with_bounds(x, extent, windows.skip)._replace(longest=slots_for(extent, x.shape[-1]))


def transposed_of(spec: WindowSpec) -> WindowSpec:
    """For each position, the outputs that cover it. `spec` has no queries."""
    bounds = Ranges(spec.before, spec.after, *map(unexpanded, spec.limits)).transposed()[2:] if spec.limits else ()
    return WindowSpec(spec.after, spec.before, [each.expand(spec.limits[0].shape) for each in bounds], 0, spec.longest)


def in_chunks_with(
    tensors: Sequence[Tensor], spec: WindowSpec, most_on_a_gpu: int
) -> Iterator[tuple[Sequence[Tensor], WindowSpec]]:
    """Yields a few series at a time with their own windows, which bounds the scratch between two launches."""
    for chunk in in_chunks([*tensors, *spec.limits], _CPU_CHUNK, most_on_a_gpu):
        yield chunk[: len(tensors)], spec.within(chunk[len(tensors) :])

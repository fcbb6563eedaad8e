"""What the ops over windows share: the parts of their schemas that spell out `Windows`, and what those cover."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from trollfn._eager.basics import CPU_CHUNK, in_chunks, unexpanded
from trollfn._eager.segments import numbers_of
from trollfn._eager.windows import Extent, QueryRanges, Ranges, extent_of, query_ranges_of, within_segments
from trollfn._ir.monoids import index_dtype
from trollfn._ir.options import Windows
from trollfn._ir.windows import Queries, WindowSpec
from trollfn._ops.backend import backend_of, engines
from trollfn._ops.registration import Op, define
from trollfn._stats.window_bounds import numbering

LIMITS = "Tensor? segments, Tensor? low, Tensor? high"
QUERIES = "Tensor low, Tensor high, Tensor own, Tensor? least, SymInt stride"
WINDOWS = "SymInt before, SymInt after, SymInt min_periods, bool propagate, float fill_value"
JOINT = f"str name, bool has_weights, ScalarType acc_dtype, SymInt ddof, float eps, {WINDOWS}"
_LEAST_SCANNED = 2**20  # ids: fewer are not worth compiling a kernel for


def define_twins(text: str, **rules: Any) -> Op:
    """`define` for an op over `Windows`, and for its twin `name_at`, which has queries in place of `LIMITS`.

    Both get the same rules. The series and the queries of a twin are never empty, though their batch may be.
    """
    rules |= {"record": Windows}
    plain, twin = define(text, **rules), define(text.replace("(", "_at(", 1).replace(LIMITS, QUERIES), **rules)
    return lambda *arguments: (plain if arguments[-1].own is None else twin)(*arguments)


def new_output(x: Tensor, windows: Windows, dtype: torch.dtype | None = None) -> Tensor:
    if windows.own is None:
        return torch.empty_like(x, dtype=dtype)
    return x.new_empty((*x.shape[:-1], windows.own.shape[-1]), dtype=dtype)


def queries_of(x: Tensor, windows: Windows, is_tight: bool = False) -> Queries:
    """For the compiled engines. `is_tight` may sync the device."""
    asked = query_ranges_of(x, compact(windows))
    _, longest, *tensors = asked.tightened() if is_tight else asked
    shape = (*x.shape[:-1], asked.own.shape[-1])
    return Queries(longest, *[each.expand(shape) for each in tensors if each is not None])


def with_queries(
    tensors: Sequence[Tensor], windows: Windows, on_cpu: int = CPU_CHUNK
) -> Iterator[tuple[Sequence[Tensor], QueryRanges]]:
    """`in_chunks`, and each chunk's queries. The first tensor is as long as the series."""
    length, longest, low, high, own, least = query_ranges_of(tensors[0], compact(windows)).tightened()
    for *chunk, lows, highs, owns, leasts in in_chunks(
        [*tensors, low, high, own, own if least is None else least], on_cpu
    ):
        yield chunk, QueryRanges(length, longest, lows, highs, owns, None if least is None else leasts)


def compact(windows: Windows) -> Windows:
    """Limits that many series share are worked on once."""
    if windows.segments is None and windows.low is None:
        return windows
    limits = {name: each for name, each in windows._asdict().items() if isinstance(each, Tensor)}
    return windows._replace(**{name: unexpanded(each) for name, each in limits.items()})  # type: ignore[arg-type]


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


def bounded_cover(x: Tensor, extent: Extent, skip: int) -> WindowSpec:
    """With bounds for any times or segments."""
    bounds = [extent.low.expand(x.shape), extent.high.expand(x.shape)] if isinstance(extent, Ranges) else ()
    return WindowSpec(extent.before, extent.after, bounds, skip)


def tight_cover(x: Tensor, windows: Windows) -> WindowSpec:
    """A `bounded_cover` with the least `before` and `after` that hold. For a CPU."""
    extent = extent_of(compact(windows))
    is_loose = isinstance(extent, Ranges) and windows.segments is not None
    return bounded_cover(x, extent.tightened() if is_loose else extent, windows.skip)  # type: ignore[union-attr]


def numbered(segments: Tensor) -> Tensor:
    """`numbers_of`, in one pass if they are many."""
    backend, length = backend_of(segments), segments.shape[-1]
    if backend == "tensor" or segments.numel() < _LEAST_SCANNED or segments.dtype not in (torch.int32, torch.int64):
        return numbers_of(segments)
    numbers = torch.empty_like(segments, dtype=torch.int16 if length < 2**15 else index_dtype(length))
    reduction = numbering(segments.dtype, index_dtype(length))
    engines(backend, "reduce").write([numbers], (reduction,), [segments], WindowSpec(length, 0), ())
    return numbers


def kernel_cover(x: Tensor, windows: Windows, transposed: bool = False) -> WindowSpec:
    """What each output covers, or with `transposed`, which outputs cover each input."""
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
    return bounded_cover(x, ranges.transposed() if transposed else ranges, windows.skip)

"""For the ops that read every value of a window: what the outputs cover, be they queries or not."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from trollfn._eager.basics import unexpanded
from trollfn._eager.sorted_windows import Covered, slots_for
from trollfn._eager.windows import Ranges, extent_of, query_ranges_of
from trollfn._ir.options import Windows
from trollfn._ir.reach import Reach
from trollfn._ops.backend import Backend, backend_of
from trollfn._ops.windows import bounded_cover, compact, queries_of, with_extents, with_queries


def covered_by(x: Tensor, windows: Windows) -> Covered:
    return extent_of(windows) if windows.own is None else query_ranges_of(x, windows).tightened()


def with_covered(tensors: Sequence[Tensor], windows: Windows) -> Iterator[tuple[Sequence[Tensor], Covered]]:
    """In chunks. The first tensor is as long as the series."""
    return (with_extents if windows.own is None else with_queries)(tensors, windows)


def reach_of(x: Tensor, windows: Windows) -> Reach:
    """With times or queries, this may sync the device."""
    if windows.own is not None:
        longest, *limits = queries_of(x, windows, is_tight=True)
        return Reach(windows.before, windows.after, longest, 0, [each for each in limits if each is not None])
    extent = extent_of(compact(windows))
    before, after, bounds, skip = bounded_cover(x, extent, windows.skip)
    return Reach(before, after, slots_for(extent, x.shape[-1]), skip, bounds)


def transposed_of(reach: Reach) -> Reach:
    """For each position, the outputs that cover it. They are not queries."""
    bounds = Ranges(reach.before, reach.after, *map(unexpanded, reach.limits)).transposed()[2:] if reach.limits else ()
    return Reach(reach.after, reach.before, reach.longest, 0, [each.expand(reach.limits[0].shape) for each in bounds])


def backend_adding_at_values(x: Tensor) -> Backend:
    """A GPU's threads would add in any order."""
    backend = backend_of(x)
    return "tensor" if backend == "triton" and torch.are_deterministic_algorithms_enabled() else backend

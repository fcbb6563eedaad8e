"""What the statistics' op does for mad and nunique. Each comes alone in its call."""

import torch
from torch import Tensor

from trollfn._eager.basics import in_chunks
from trollfn._eager.nunique import after_last_equal, count_distinct
from trollfn._eager.windows import Extent, extent_of
from trollfn._ir.direct import Operands
from trollfn._ir.monoids import index_dtype
from trollfn._ir.options import Windows
from trollfn._ir.reach import Reach
from trollfn._ops import direct_loops
from trollfn._ops.backend import backend_of
from trollfn._ops.reach import reach_of
from trollfn._ops.windows import with_extents
from trollfn._stats.direct import Status, mad, nunique

NAMES = ("mad", "nunique")
MOST_COMPARED = 512  # Beyond this window, sorting a series finds its repeats sooner than passes do.


def _marks(x: Tensor, windows: Windows) -> Tensor:
    x = x.detach().to(windows.acc_dtype)
    return nunique(windows.propagate).mark(x, after_last_equal(x))


def _nunique_by_sorting(x: Tensor, windows: Windows, extent: Extent) -> Tensor:
    marks = _marks(x, windows)
    count, size = extent.tally(marks > 0), extent.tally(torch.ones(x.shape[-1], dtype=torch.bool, device=x.device))
    status = Status.of(count, size, min(windows.min_periods, torch.iinfo(count.dtype).max), windows.propagate)
    return status.answer(count_distinct(marks, extent).to(windows.acc_dtype), windows.fill_value)


def _write_nunique(output: Tensor, x: Tensor, windows: Windows) -> None:
    statistic, index = nunique(windows.propagate), index_dtype(x.shape[-1])
    if backend_of(x) != "tensor" and (whole := reach_of(x, windows)).longest <= MOST_COMPARED:
        earlier = Reach(whole.longest - 1, -1, whole.longest, max(whole.skip - whole.before, 0))
        for (series, chunk), reach in direct_loops.with_reach([x, output], whole):
            marks = torch.empty_like(series, dtype=index)
            direct_loops.launch(statistic.marks, [marks], Operands([series], [series]), earlier, windows)
            direct_loops.launch(statistic.value, [chunk], Operands([marks]), reach, windows)
    elif windows.own is None:
        for (chunk, series), extent in with_extents([output, x], windows):
            chunk.copy_(_nunique_by_sorting(series, windows, extent))
    else:
        marks = torch.empty_like(x, dtype=index)
        for chunk, series in in_chunks([marks, x]):
            chunk.copy_(_marks(series, windows))
        direct_loops.write(output, statistic.value, marks, (), windows)


def write(output: Tensor, x: Tensor, name: str, windows: Windows) -> None:
    if name == "mad":
        direct_loops.write(output, mad(windows.propagate).value, x, (), windows)
    else:
        _write_nunique(output, x, windows)


def composite(x: Tensor, name: str, windows: Windows) -> Tensor:
    if name == "mad":
        return direct_loops.composite(mad(windows.propagate).value, x, (), windows)
    if windows.own is None:
        return _nunique_by_sorting(x, windows, extent_of(windows))
    return direct_loops.composite(nunique(windows.propagate).value, _marks(x, windows), (), windows)


def write_mad_gradient(output: Tensor, grad: Tensor, x: Tensor, windows: Windows) -> None:
    direct_loops.write_gradients([output], mad(windows.propagate), grad, x, (), windows)

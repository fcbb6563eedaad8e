"""What the ops over windows share: the arguments that say which positions an output covers.

Output t covers [t - before, t + after], within its own run of equal `segments`. If `low` and `high` are given it
covers [low[t], high[t]) instead. All three are as long as the series, and their batch dimensions broadcast.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from torch import Tensor

from trollfn._tensor.basics import CPU_CHUNK, in_chunks, unexpanded
from trollfn._tensor.extents import Ranges, extent_of
from trollfn._tensor.sample import Windows

LIMITS = "Tensor? segments, Tensor? low, Tensor? high"
WINDOWS = "SymInt before, SymInt after, SymInt min_periods, bool propagate, float fill_value"

Limit = Tensor | None
Limits = Sequence[Limit]


def compact(limits: Limits) -> list[Limit]:
    return [None if each is None else unexpanded(each) for each in limits]


def windows_of(limits: Limits, before: int, after: int, *rules: Any) -> Windows:
    return Windows(extent_of(before, after, *limits), before, *rules)


def with_windows(
    tensors: Sequence[Tensor], limits: Limits, *window: Any, on_cpu: int = CPU_CHUNK
) -> Iterator[tuple[Sequence[Tensor], Windows]]:
    """`in_chunks`, and each chunk's windows."""
    windows = windows_of(compact(limits), *window)
    extent = windows.extent
    if not isinstance(extent, Ranges):
        yield from ((chunk, windows) for chunk in in_chunks(tensors, on_cpu))
        return
    if extent.low.device.type == "cpu":  # Here it costs no sync, and short segments then take fewer rounds.
        extent = extent.tightened()
    for *chunk, low, high in in_chunks([*tensors, extent.low, extent.high], on_cpu):
        yield chunk, windows._replace(extent=extent._replace(low=low, high=high))

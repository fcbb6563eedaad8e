"""A series against itself some steps earlier, in tensor operations."""

from collections.abc import Callable

import torch
from torch import Tensor

from trollfn._eager.basics import shifted, taken, widest
from trollfn._eager.segments import ends_of
from trollfn._ir.monoids import Values


def widened(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32)) if x.is_floating_point() else x


def sources(x: Tensor, segments: Tensor | None, periods: int) -> tuple[Tensor, Tensor]:
    """The position that each output reads, held at the ends; and whether it needed no holding."""
    source = torch.arange(x.shape[-1], device=x.device) - periods
    if segments is None:
        held = source.clamp(0, x.shape[-1] - 1)
    else:
        start, stop = ends_of(segments)
        held = torch.minimum(torch.maximum(source, start), stop - 1)
    return held, held == source


def of_integers(x: Tensor, segments: Tensor | None, kind: str, periods: int, fill: float, dtype: torch.dtype) -> Tensor:
    """x is of int64, or for a float result also of uint64."""
    source, present = sources(x, segments, periods)
    now = x.long()
    value = then = taken(now, source)
    if kind in ("diff", "pct_change") and dtype.is_floating_point:
        # The distance between two integers always fits a uint64.
        falls = (now < then) ^ ((now ^ then) < 0) if x.dtype == torch.uint64 else now < then
        size = (
            torch.where(falls, then - now, now - then)
            .to(torch.uint64)
            .to(dtype if kind == "diff" else widest(x.device))
        )
        value = torch.where(falls, -size, size)
        value = value if kind == "diff" else value / then.to(x.dtype).to(value.dtype)
    elif kind == "diff":
        value = now - then
    return value if kind == "clamp" else value.where(present, fill)


def slices(length: int, periods: int) -> tuple[slice, slice, slice, slice]:
    """The outputs that are present, what they read, the absent ones, and the edge that is nearest to those."""
    lag = min(abs(periods), length)
    if periods < 0:
        return slice(length - lag), slice(lag, None), slice(length - lag, None), slice(-1, None)
    return slice(lag, None), slice(length - lag), slice(lag), slice(1)


def lagged(formula: Callable[..., Values], series: Values, periods: int, number: float) -> Tensor:
    """The lag engine."""
    now = [widened(each) for each in series]
    earlier, later = ([shifted(each, lag) for each in now] for lag in (periods, -periods))
    exist = [sources(now[0], None, lag)[1] for lag in (periods, -periods)]
    return formula(now, earlier, later, exist, [now[0].new_full((), number)])[0]


def add_to_edge(gradient: Tensor, grad: Tensor, x: Tensor, periods: int) -> None:
    """What a clamped shift has beyond a shift's gradient."""
    *_, absent, edge = slices(x.shape[-1], periods)
    gradient[..., edge] += widened(grad[..., absent]).sum(-1, keepdim=True).where(x[..., edge] == x[..., edge], 0)


def pull_back_to_edges(grad: Tensor, x: Tensor, segments: Tensor, periods: int) -> Tensor:
    """The gradient of a shift that is clamped in each segment."""
    grad, source = widened(grad), sources(x, segments, periods)[0]
    return torch.zeros_like(grad).scatter_add_(-1, source.expand_as(grad), grad).where(x == x, 0)

"""Computes shifts, differences and other functions of a series and its lagged values with tensor operations."""

from collections.abc import Callable

import torch
from torch import Tensor

from trollfn._eager.basics import shifted, taken, widest
from trollfn._eager.segments import ends_of
from trollfn._ir.monoids import Values


def widened(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32)) if x.is_floating_point() else x


def sources(x: Tensor, segments: Tensor | None, periods: int) -> tuple[Tensor, Tensor]:
    """Returns the position that each output reads, clamped to its segment, and whether it was already in range."""
    source = torch.arange(x.shape[-1], device=x.device) - periods
    if segments is None:
        held = source.clamp(0, x.shape[-1] - 1)
    else:
        start, stop = ends_of(segments)
        held = torch.minimum(torch.maximum(source, start), stop - 1)
    return held, held == source


def of_integers(x: Tensor, segments: Tensor | None, kind: str, periods: int, fill: float, dtype: torch.dtype) -> Tensor:
    """Computes a lag function without rounding its inputs. `x` is int64, or may be uint64 if the result is a float."""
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
    """Returns four slices: the outputs that have a source, those sources, the other outputs, and their nearest edge."""
    lag = min(abs(periods), length)
    if periods < 0:
        return slice(length - lag), slice(lag, None), slice(length - lag, None), slice(-1, None)
    return slice(lag, None), slice(length - lag), slice(lag), slice(1)


def lagged(formula: Callable[..., Values], series: Values, periods: int, number: float) -> Tensor:
    """Evaluates `formula` on the series and on their copies shifted by `periods` in each direction."""
    now = [widened(each) for each in series]
    earlier, later = ([shifted(each, lag) for each in now] for lag in (periods, -periods))
    exist = [sources(now[0], None, lag)[1] for lag in (periods, -periods)]
    return formula(now, earlier, later, exist, [now[0].new_full((), number)])[0]


def add_to_edge(gradient: Tensor, grad: Tensor, x: Tensor, periods: int) -> None:
    """Turns a shift's gradient into a clamped shift's, by adding the clamped outputs' cotangents at the edge."""
    *_, absent, edge = slices(x.shape[-1], periods)
    gradient[..., edge] += widened(grad[..., absent]).sum(-1, keepdim=True).where(x[..., edge] == x[..., edge], 0)


def pull_back_to_edges(grad: Tensor, x: Tensor, segments: Tensor, periods: int) -> Tensor:
    """Returns the gradient of a shift that is clamped within each segment."""
    grad, source = widened(grad), sources(x, segments, periods)[0]
    return torch.zeros_like(grad).scatter_add_(-1, source.expand_as(grad), grad).where(x == x, 0)

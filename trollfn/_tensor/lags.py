"""A series against itself some steps earlier: shift, diff and pct_change."""

from collections.abc import Callable

import torch
from torch import Tensor

from trollfn._tensor.basics import shifted, taken, widest
from trollfn._tensor.segments import ends_of
from trollfn._trace.intrinsics import is_finite


def _pct_change(now: Tensor, then: Tensor) -> Tensor:
    wide = torch.promote_types(now.dtype, torch.float32)
    return (now.to(wide) / then.to(wide) - 1).to(now.dtype)


_COMPARISONS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {"diff": torch.sub, "pct_change": _pct_change}


def sources(x: Tensor, segments: Tensor | None, periods: int) -> tuple[Tensor, Tensor]:
    """The position that each output reads, held at the ends; and whether it needed no holding."""
    source = torch.arange(x.shape[-1], device=x.device) - periods
    if segments is None:
        held = source.clamp(0, x.shape[-1] - 1)
    else:
        start, stop = ends_of(segments)
        held = torch.minimum(torch.maximum(source, start), stop - 1)
    return held, held == source


def passes(kind: str, now: Tensor, then: Tensor) -> Tensor:
    """Which comparisons pass a gradient back."""
    return is_finite(_COMPARISONS[kind](now, then)) & is_finite(then)


def evaluate(x: Tensor, segments: Tensor | None, kind: str, periods: int, fill_value: float) -> Tensor:
    """With derivatives that never meet a NaN."""
    source, present = sources(x, segments, periods)
    then = taken(x.to(torch.promote_types(x.dtype, torch.float32)), source).to(x.dtype)  # A gradient adds up there.
    if kind in _COMPARISONS:
        compare, sound = _COMPARISONS[kind], passes(kind, x, then)
        value = compare(x.where(sound, 1), then.where(sound, 1)).where(sound, compare(x, then).detach())
    else:
        value = then.where(then == then, then.detach())
    return value if kind == "clamp" else value.where(present, fill_value)


def of_integers(x: Tensor, segments: Tensor | None, kind: str, periods: int, fill: float, dtype: torch.dtype) -> Tensor:
    """x is of int64, or for a float result also of uint64."""
    source, present = sources(x, segments, periods)
    now = x.long()
    value = then = taken(now, source)
    if kind in _COMPARISONS and dtype.is_floating_point:
        # The distance between two integers always fits a uint64.
        falls = (now < then) ^ ((now ^ then) < 0) if x.dtype == torch.uint64 else now < then
        size = (
            torch.where(falls, then - now, now - then)
            .view(torch.uint64)
            .to(dtype if kind == "diff" else widest(x.device))
        )
        value = torch.where(falls, -size, size)
        value = value if kind == "diff" else value / then.view(x.dtype).to(value.dtype)
    elif kind == "diff":
        value = now - then
    return value if kind == "clamp" else value.where(present, fill)


def write(output: Tensor, x: Tensor, segments: Tensor | None, kind: str, periods: int, fill_value: float) -> None:
    """`evaluate` in one pass, for when nothing has to be differentiated."""
    if segments is not None and kind == "clamp":
        output.copy_(taken(x, sources(x, segments, periods)[0]))
        return
    length = x.shape[-1]
    lag = min(abs(periods), length)
    now, then, absent = slice(lag, None), slice(length - lag), slice(lag)
    if periods < 0:
        now, then, absent = then, now, slice(length - lag, None)
    if kind == "diff":
        torch.sub(x[..., now], x[..., then], out=output[..., now])
    else:
        output[..., now] = _pct_change(x[..., now], x[..., then]) if kind == "pct_change" else x[..., then]
    output[..., absent] = (x[..., -1:] if periods < 0 else x[..., :1]) if kind == "clamp" else fill_value
    if segments is not None:
        output.masked_fill_(~sources(x, segments, periods)[1], fill_value)


def pull_back(grad: Tensor, x: Tensor, segments: Tensor | None, kind: str, periods: int) -> Tensor:
    source, present = sources(x, segments, periods)
    if kind == "clamp":
        grad = grad.to(torch.promote_types(grad.dtype, torch.float32))  # The edge adds up many.
        return torch.zeros_like(grad).scatter_add_(-1, source.expand_as(grad), grad).where(x == x, 0)
    if kind == "shift":
        return shifted(grad.where(present, 0), -periods).where(x == x, 0)
    then = shifted(x, periods)
    sound = present & passes(kind, x, then)
    if kind == "diff":
        grad = grad.where(sound, 0)
        return grad - shifted(grad, -periods)
    by_now = (grad / then).where(sound, 0)
    return by_now - shifted((by_now * (x / then)).where(sound, 0), -periods)

"""Checks timestamps and measures the distances between them.

Times are int64, uint64 or float64, and integer times are never rounded.
"""

import math
from fractions import Fraction

import torch
from torch import Tensor

from trollfn._eager.basics import is_capturing, widest
from trollfn._eager.segments import cuts_of
from trollfn._ir.intrinsics import is_finite

_LONGEST = 2**63 - 1


class TimesOutOfOrder(ValueError):
    """Some times decrease, or are not finite. `trollfn.numpy` catches this, and sorts the rows."""


def signed(times: Tensor) -> Tensor:
    """Maps uint64 times to int64 with the same order and differences, because torch has few operations on uint64."""
    return times.long() ^ (-_LONGEST - 1) if times.dtype == torch.uint64 else times


def out_of_order(times: Tensor, segments: Tensor | None) -> Tensor:
    """Returns a mask of the times that are not finite, or are earlier than the previous time in their segment."""
    keys = signed(times)
    wrong = keys[..., 1:] < keys[..., :-1]
    if segments is not None:
        wrong = wrong & (segments[..., 1:] == segments[..., :-1])
    wrong = torch.cat([wrong.new_zeros((*wrong.shape[:-1], 1)), wrong], -1)
    return wrong | ~is_finite(times) if times.is_floating_point() else wrong


def too_coarse(times: Tensor, spans: Tensor, dtype: torch.dtype) -> Tensor:
    """Which times are so large that neighbouring floats of `dtype` lie further apart there than their `spans`.

    From 2^k up to the next power of two, floats lie 2^k times eps apart. So the limit is the least power of two above
    span / eps. Times that are not finite, and spans that are not positive, have rules of their own.
    """
    ratio = spans / torch.finfo(dtype).eps
    nearest = torch.full_like(ratio, 2).pow(ratio.log2().round())
    limit = nearest.where(nearest > ratio, 2 * nearest).where(spans > 0, math.inf)
    sizes = times.abs()
    return (sizes >= limit) & (sizes < math.inf)


def require_order(function: str, times: Tensor, segments: Tensor | None, first: int = 0) -> None:
    """Raises `ValueError` if any time is out of order. `first` is the position of times[0], for the message.

    This synchronises the device, so call it after all other work has been queued.
    """
    if is_capturing(times):
        return
    wrong = out_of_order(times, segments)
    if wrong.any():
        *series, position = (int(each) for each in wrong.nonzero()[0])
        got = " and then ".join(map(str, times[tuple(series)][max(position - 1, 0) : position + 1].tolist()))
        place = f"position {position + first}" + (f" of series {tuple(series)}" if any(series) else "")
        if segments is not None:
            ids = segments.expand(times.shape)[tuple(series)][: position + 1]
            place += f", step {int((ids == ids[-1]).flip(0).cumprod(0).sum()) - 1} of id {ids[-1].item()}"
        allowed = "finite and never decrease inside a series"
        raise TimesOutOfOrder(f"{function}: times must be {allowed}, got {got} at {place}")


def elapsed(times: Tensor, segments: Tensor | None) -> Tensor:
    """Returns the time since the previous step as a float, which is 0 at the start of a series."""
    gaps = torch.nn.functional.pad(signed(times).diff(), (1, 0)).to(widest(times.device))
    if not times.is_floating_point():
        gaps = gaps % 2.0**64  # A difference of integers can wrap round.
    return gaps if segments is None else gaps.masked_fill(cuts_of(segments), 0)


def reach_of(window: float | Tensor, halved: bool, closed: bool, times: Tensor) -> Tensor:
    """Returns the distance in time from an output to the edge of its window.

    For integer times, this is the largest distance inside the window, as the bits of a uint64.
    """
    if not isinstance(window, Tensor):
        span = Fraction(window) / (1 + halved)
        if times.is_floating_point():
            return times.new_full((), float(span))
        reach = min(math.floor(span) if closed else math.ceil(span) - 1, 2**64 - 1)
        return times.new_full((), reach - 2**64 * (reach > _LONGEST))
    if times.is_floating_point():
        return window.to(times.dtype) / (1 + halved)
    if not window.is_floating_point():
        return (window - int(not closed)) >> int(halved)
    spans = (window / (1 + halved)).nan_to_num(0).clamp(0, 2.0**64)
    wrapped = (spans.floor() if closed else spans.ceil()) - 2.0**64 * (spans >= 2.0**63).to(spans.dtype)
    return (wrapped.long() - int(not closed)).masked_fill(spans == 2.0**64, -1)

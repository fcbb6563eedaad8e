"""What times say about positions. They are int64, uint64 or float64, and integers are never rounded."""

import math
from fractions import Fraction

import torch
from torch import Tensor

from trollfn._tensor.basics import is_capturing, widest
from trollfn._tensor.segments import cuts_of, numbers_of
from trollfn._trace.intrinsics import is_finite

_LONGEST = 2**63 - 1


def _signed(times: Tensor) -> Tensor:
    """With the same order and differences. Torch has few operations on uint64."""
    return times.long() ^ (-_LONGEST - 1) if times.dtype == torch.uint64 else times


def require_order(function: str, times: Tensor, segments: Tensor | None, first: int = 0) -> None:
    """Syncs the device, so it comes after any other work has been queued. `first` is the position of times[0]."""
    if is_capturing(times):
        return
    wrong = _signed(times[..., 1:]) < _signed(times[..., :-1])
    if segments is not None:
        wrong &= segments[..., 1:] == segments[..., :-1]
    if times.is_floating_point():
        wrong = torch.nn.functional.pad(wrong, (1, 0)) | ~is_finite(times)
    if wrong.any():
        *series, position = (int(each) for each in wrong.nonzero()[0])
        position += not times.is_floating_point()
        got = " and then ".join(map(str, times[tuple(series)][max(position - 1, 0) : position + 1].tolist()))
        place = f"position {position + first}" + (f" of series {tuple(series)}" if any(series) else "")
        raise ValueError(f"{function}: times must be finite and never decrease inside a series, got {got} at {place}")


def elapsed(times: Tensor, segments: Tensor | None) -> Tensor:
    """The time since the step before, as a float. 0 at the start of a series."""
    gaps = torch.nn.functional.pad(_signed(times).diff(), (1, 0)).to(widest(times.device))
    if not times.is_floating_point():
        gaps %= 2.0**64  # A difference of integers can wrap round.
    return gaps if segments is None else gaps.masked_fill(cuts_of(segments), 0)


def _furthest(times: Tensor, span: Fraction, closed: bool, direction: int) -> Tensor:
    """The furthest time that lies within `span` of each time, or just short of that if it is not `closed`."""
    if times.is_floating_point():
        edge = times + direction * float(span)
        return edge if closed else edge.nextafter(times)
    reach = min(math.floor(span) if closed else math.ceil(span) - 1, 2 * _LONGEST + 1)
    while reach > 0:  # It may take more than one int64.
        step = min(reach, _LONGEST)
        times = (
            times.clamp(max=_LONGEST - step) + step if direction > 0 else times.clamp(min=step - _LONGEST - 1) - step
        )
        reach -= step
    return times


def windows(times: Tensor, segments: Tensor | None, window: float, center: bool, closed: str) -> tuple[Tensor, Tensor]:
    """Output t covers the positions [low[t], high[t]). It sees later duplicates of its own time only if centred."""
    times = _signed(times).contiguous()
    length = times.shape[-1]
    if segments is not None:
        # Segments may overlap in time. By segment, and then by the rank of its time, every position is in order.
        ordered = times.sort().values
        base = numbers_of(segments).long() * (length + 1)
        keys = (base + torch.searchsorted(ordered, times)).contiguous()

    def find(edges: Tensor, right: bool = False) -> Tensor:
        if segments is None:
            return torch.searchsorted(times, edges, right=right, out_int32=True)
        wanted = base + torch.searchsorted(ordered, edges, right=right)
        return torch.searchsorted(keys, wanted.contiguous(), out_int32=True)

    span = Fraction(window) / (2 if center else 1)
    low = find(_furthest(times, span, closed in ("left", "both"), -1))
    if center:
        return low, find(_furthest(times, span, closed in ("right", "both"), 1), right=True)
    if closed in ("right", "both"):
        return low, torch.arange(1, length + 1, dtype=torch.int32, device=times.device)
    return low, find(times)

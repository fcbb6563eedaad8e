"""Windows as tensors, for statistics that the library does not have."""

import math
from collections.abc import Callable
from math import nan

import torch
from torch import Tensor

from trollfn._api import checks, frames
from trollfn._api.entry import along_time
from trollfn._api.frames import Closed, NanPolicy
from trollfn._tensor.extents import Ranges, extent_of
from trollfn._trace.intrinsics import is_finite

_CHUNK = 2**22  # elements of the windows that `fn` gets at once
_LONGEST_PADDING = 4096


@along_time
def windows(x: Tensor, size: int, step: int = 1, *, dim: int = -1) -> Tensor:
    """The complete windows, as a view of `x`'s storage.

    `dim` counts the windows, which start `step` apart, and a new last dimension holds each one's values.
    """
    axis = checks.axis("windows", dim, checks.tensor("windows", "x", x).ndim)
    size, step = checks.integer("windows", "size", size, 1), checks.integer("windows", "step", step, 1)
    length = x.shape[axis]
    if size <= length and not torch.compiler.is_compiling():
        return x.unfold(axis, size, min(step, length))
    # `unfold` refuses a size beyond the length, and would compile a graph for each size.
    shape, strides = list(x.shape), list(x.stride())
    if size > length:
        shape[axis] = 0
        return x.narrow(axis, 0, 0).unsqueeze(-1).expand(*shape, size)
    shape[axis], strides[axis] = (length - size) // step + 1, strides[axis] * step
    if x.requires_grad:  # So would the gradient of `as_strided`. The compiler fuses this copy into its user.
        starts = torch.arange(shape[axis], device=x.device) * step
        return x.movedim(axis, -1)[..., starts[:, None] + torch.arange(size, device=x.device)].movedim(-2, axis)
    return x.as_strided((*shape, size), (*strides, x.stride(axis)))


@along_time
def rolling_apply(
    fn: Callable[[Tensor], Tensor],
    x: Tensor,
    window: int | float,
    *,
    min_periods: int | None = None,
    center: bool = False,
    closed: Closed = "right",
    step: int = 1,
    dim: int = -1,
    nan_policy: NanPolicy = "omit",
    fill_value: float = nan,
    times: Tensor | None = None,
    segments: Tensor | None = None,
) -> Tensor:
    """`fn` of each window. It gets a batch of windows, oldest value first, and reduces the last dimension.

    A window holds NaN for a missing value and beyond the ends of its series, so with `min_periods` below
    `window`, `fn` should skip NaN. That padding reaches at most the series' length or 4,096 positions, whichever
    is more, on each side: a longer window is cut there, and loses only NaN. With `times`, NaN pads the windows to
    the size of the fullest. Where the result is absent anyway, a window holds ones. `fn` is called on chunks of
    bounded size, though autograd keeps whatever `fn` saves.
    """
    frame = frames.rolling(
        "rolling_apply", window, min_periods, center, closed, step, dim, nan_policy, fill_value, times, segments
    )
    checks.function_argument("rolling_apply", "fn", fn)
    series = frame.prepare({"x": x})
    covered = frame.over(series)
    x, length = series.x, series.x.shape[-1]
    if x.numel() == 0:
        return series.restored(x.clone(), frame.step)
    valid = x == x if covered.propagate else is_finite(x)
    extent, wanted = extent_of(covered), slice(covered.skip, None, frame.step)
    count = extent.tally(valid)
    size = extent.tally(torch.ones_like(valid)) if covered.propagate else count
    present = size >= min(covered.min_periods, length + 1)
    sound = (present & (count == size))[..., wanted]
    reach = max(length, _LONGEST_PADDING)  # Past that, more padding would cost memory and tell `fn` nothing.
    before, after = min(extent.before, reach), min(extent.after, reach)
    padded = torch.nn.functional.pad(x.where(valid, nan), (before, max(after, 0)), value=nan)
    offsets = torch.arange(before + after + 1, device=x.device)
    starts = torch.arange(length, device=x.device)[wanted]
    per_chunk = max(1, _CHUNK // max(1, math.prod(x.shape[:-1]) * offsets.shape[0]))
    results, done = [], 0
    while done < starts.shape[0]:
        chunk = slice(done, done + per_chunk) if per_chunk < starts.shape[0] else slice(None)
        batch = padded[..., starts[chunk, None] + offsets]
        if isinstance(extent, Ranges):
            position = starts[chunk, None] + offsets - before
            low, high = (end[..., starts[chunk], None] for end in (extent.low, extent.high))
            batch = batch.where((low <= position) & (position < high), nan)
        results.append(_reduced(fn, batch.where(sound[..., chunk, None], 1)))
        done += per_chunk
    result = torch.cat(results, -1).to(x.dtype).where(sound, nan)
    return series.restored(result.where(present[..., wanted], covered.fill_value))


def _reduced(fn: Callable[[Tensor], Tensor], batch: Tensor) -> Tensor:
    result = fn(batch)
    if not isinstance(result, Tensor) or result.shape != batch.shape[:-1]:
        allowed = f"a tensor of shape {tuple(batch.shape[:-1])}, for windows of shape {tuple(batch.shape)}"
        raise checks.wrong_value("rolling_apply", "fn's result", allowed, result)
    return result

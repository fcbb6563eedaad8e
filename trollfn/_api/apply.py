"""Windows as tensors, for statistics that the library does not have."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from math import nan
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from trollfn._eager.basics import outputs_per_chunk, taken
from trollfn._eager.windows import Extent, QueryRanges, Sliding, extent_of, query_ranges_of
from trollfn._frontend import checks, window_arguments
from trollfn._frontend.apply.chunks import Layout, checked_result, in_chunks
from trollfn._frontend.data_windows import Closed, Labels
from trollfn._frontend.entry import along_time
from trollfn._frontend.series import one_or_several
from trollfn._frontend.window_arguments import MinPeriods, NanPolicy, Window
from trollfn._frontend.window_calls import Frame
from trollfn._ir.options import Windows
from trollfn._stats.arithmetic import all_finite

_CHUNK = 2**22  # elements of the windows that `fn` gets at once. In eager mode a CPU takes fewer, which suit its cache.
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
    fn: Callable[..., Any],
    x: Tensor | Sequence[Tensor],
    window: Window,
    *,
    min_periods: MinPeriods = None,
    center: bool = False,
    closed: Closed = "right",
    step: int = 1,
    dim: int = -1,
    nan_policy: NanPolicy = "omit",
    fill_value: float = nan,
    times: Tensor | None = None,
    segments: Tensor | None = None,
    groups: Tensor | None = None,
    at: Tensor | None = None,
    at_groups: Tensor | None = None,
) -> Any:
    """`fn` of each window. It gets a batch of windows, oldest value first, and reduces the last dimension.

    If `x` is a tuple of tensors that broadcast, `fn` gets a batch for each, and a position is missing in all if it is
    in any. `fn` returns a tensor or a pytree of them, and the result has that structure.

    A window holds NaN for a missing value and beyond the ends of its series, so with `min_periods` below
    `window`, `fn` should skip NaN. That padding reaches at most the series' length or 4,096 positions, whichever
    is more, on each side: a longer window is cut there, and loses only NaN. With `times` or a tensor of windows, NaN
    pads the windows to the size of the fullest. Where the result is absent anyway, a window holds ones.

    `fn` is called once on each chunk of windows, and a chunk has a bounded size. The backward pass repeats `fn`'s torch
    operations a chunk at a time, so its memory is bounded too. Autograd keeps what `fn` saves for all windows only in
    `torch.compile`, with forward and reverse mode together, or where the operations cannot be repeated: if `fn` draws
    random numbers, changes a tensor that it captures, or itself uses NumPy, a compiled function, a transform,
    `no_grad`, autocast or an `autograd.Function`.
    """
    labels = Labels(times, segments, groups, at, at_groups)
    frame = window_arguments.rolling(
        "rolling_apply", window, min_periods, center, closed, step, dim, nan_policy, fill_value, labels
    )
    checks.function_argument("rolling_apply", "fn", fn)
    named = one_or_several("rolling_apply", x)
    return frame.each(lambda each: _applied(fn, named, each.sliced()))


def _laid_out(covered: Windows, x: Tensor, step: int, count: int) -> tuple[Extent | QueryRanges, slice, Tensor, Layout]:
    """What the outputs cover, which of them are wanted, where the first slot of each of those lies, and the layout."""
    length = x.shape[-1]
    if covered.own is not None:
        asked = query_ranges_of(x, covered).tightened()
        slots = max(asked.longest, 1)
        return asked, slice(None), asked.high - slots, Layout(count, slots, None)
    extent, wanted = extent_of(covered), slice(covered.skip, None, step)
    reach = max(length, _LONGEST_PADDING)  # Past that, more padding would cost memory and tell `fn` nothing.
    before, after = min(extent.before, reach), min(extent.after, reach)
    starts = torch.arange(length, device=x.device)[wanted] - before
    return extent, wanted, starts, Layout(count, before + after + 1, (covered.skip - before, step))


def _applied(fn: Callable[..., Any], named: dict[str, Tensor], frame: Frame) -> Any:
    series = frame.prepare(named)
    covered, x = frame.over(series), series.x
    step = frame.step if series.places is None and covered.own is None else 1
    if x.numel() == 0:  # `fn` still has to show its structure.
        slots = 1 if frame.span is not None else max(1, _laid_out(covered, x, step, len(named))[-1].slots)
        ones = x.new_ones((*[max(each, 1) for each in x.shape[:-1]], 1, slots))
        nothing = x.clone() if covered.own is None else taken(x, covered.own)
        structure = checked_result(fn(*[ones] * len(named)), ones)
        return pytree.tree_map(lambda _: series.restored(nothing, frame.step), structure)
    if covered.propagate:
        valid = functools.reduce(operator.and_, [each == each for each in series.tensors])
    else:
        valid = all_finite(series.tensors)
    extent, wanted, starts, layout = _laid_out(covered, x, step, len(series.tensors))
    count, length = extent.tally(valid), x.shape[-1]
    size = extent.tally(torch.ones_like(valid)) if covered.propagate else count
    present = size >= (min(covered.min_periods, length + 1) if covered.least is None else covered.least)
    sound = (present & (count == size))[..., wanted]
    padded = [torch.nn.functional.pad(each.where(valid, nan), (1, 1), value=nan) for each in series.tensors]
    bounds = [] if isinstance(extent, Sliding) else [extent.low[..., wanted], extent.high[..., wanted]]
    budget = _CHUNK // 4 if x.is_cpu and not torch.compiler.is_compiling() else _CHUNK
    per_chunk = outputs_per_chunk(budget, len(padded) * math.prod(x.shape[:-1]) * layout.slots, starts.shape[-1])

    def finished(result: Tensor) -> Tensor:
        result = result.to(series.x.dtype).where(sound, nan)
        return series.restored(result.where(present[..., wanted], covered.fill_value), frame.step // step)

    return pytree.tree_map(finished, in_chunks(fn, layout, [*padded, sound, starts, *bounds], per_chunk))

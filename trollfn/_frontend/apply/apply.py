"""Evaluates `rolling_apply`: lays the windows out, and applies the rules for missing values."""

import functools
import math
import operator
from collections.abc import Callable
from math import nan
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from trollfn._eager.basics import outputs_per_chunk, taken
from trollfn._eager.windows import Extent, QueryRanges, Sliding, extent_of, query_ranges_of
from trollfn._frontend import checks
from trollfn._frontend.apply.chunks import Layout, checked_result, in_chunks
from trollfn._frontend.call import Call
from trollfn._frontend.window_arguments import WindowArguments, window_arguments
from trollfn._ir.options import Windows
from trollfn._stats.arithmetic import all_finite

_CHUNK = 2**22  # elements of the windows that `fn` gets at once. In eager mode a CPU takes fewer, which suit its cache.
_LONGEST_PADDING = 4096


def evaluate(call: Call) -> Any:
    checks.function_argument(call.function.name, "fn", call.options["fn"])
    return window_arguments(call).each(lambda each: _applied(call.options["fn"], call.series, each.sliced()))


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


def _applied(fn: Callable[..., Any], named: dict[str, Tensor], arguments: WindowArguments) -> Any:
    series = arguments.prepare()
    covered, x = arguments.over(series), series.x
    step = arguments.step if series.places is None and covered.own is None else 1
    if x.numel() == 0:  # `fn` still has to show its structure.
        slots = 1 if arguments.data is not None else max(1, _laid_out(covered, x, step, len(named))[-1].slots)
        ones = x.new_ones((*[max(each, 1) for each in x.shape[:-1]], 1, slots))
        nothing = x.clone() if covered.own is None else taken(x, covered.own)
        structure = checked_result(fn(*[ones] * len(named)), ones)
        return pytree.tree_map(lambda _: series.restored(nothing, arguments.step), structure)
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
        return series.restored(result.where(present[..., wanted], covered.fill_value), arguments.step // step)

    return pytree.tree_map(finished, in_chunks(fn, layout, [*padded, sound, starts, *bounds], per_chunk))

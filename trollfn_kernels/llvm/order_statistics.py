"""Running quantiles and ranks, on whichever select engine suits the windows. Segments come as bounds."""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from trollfn._totals import adding_up
from trollfn._trace.covers import Cover, Queries
from trollfn._trace.reductions import Dtypes
from trollfn._trace.selections import Quantiles, Ranks
from trollfn_kernels.layouts import cdiv
from trollfn_kernels.llvm import machine
from trollfn_kernels.llvm.engines import asked, sections, sorted_lanes, turns
from trollfn_kernels.llvm.engines.finders import Bisection, Finder, Wavelet
from trollfn_kernels.llvm.lanes import stretch_for
from trollfn_kernels.llvm.launching import Compiled, compiled, dtypes_of, launch
from trollfn_kernels.llvm.memory import Group, scratch

Numbers = Sequence[float]
SECTION = 3072  # outputs, unless the windows are longer. With short ones, the tree then has three levels.
FEW = 8  # Queries that read each value at most so many times are not worth an index.


@functools.cache
def _kernels(target: machine.Target, form: Quantiles | Ranks, numbers: int, *dtypes: Dtypes) -> list[Compiled]:
    """For any windows, and unless it has bounds or is a gradient, for short ones."""
    groups, pulls = list(dtypes), len(dtypes[0]) == 2
    if isinstance(form, Ranks):
        general, short = sections.ranks_kernel(target, form, groups, numbers), sorted_lanes.ranks_kernel
    else:
        general, short = sections.quantiles_kernel(target, form, groups, numbers, pulls), sorted_lanes.quantiles_kernel  # type: ignore[assignment]
    return compiled(general) if pulls or dtypes[2] else compiled(general, short(target, form, groups, numbers))  # type: ignore[arg-type]


@functools.cache
def _asked_kernels(
    target: machine.Target, form: Quantiles | Ranks, finder: type[Finder], numbers: int, *dtypes: Dtypes
) -> list[Compiled]:
    return compiled(
        asked.filing_kernel(target, dtypes[2][0]), asked.answering_kernel(target, form, finder, dtypes, numbers)
    )


def _select_asked(
    form: Quantiles | Ranks, first: Group, x: Tensor, queries: Queries, numbers: Numbers, qs: Numbers, q_stride: int
) -> None:
    length, count, longest = x.shape[-1], queries.low.shape[-1], max(queries.longest, 1)
    finder = Bisection if count * longest * len(qs) <= FEW * length else Wavelet
    stretch = length if 3 * longest > length else max(SECTION, 2 * longest)
    parts, capacity = cdiv(length, stretch), min(stretch + longest, length)
    low = queries.low[
        tuple(slice(None if stride else 1) for stride in queries.low.stride()[:-1])
    ]  # Filed once if shared.
    filed = [scratch(low.numel() // count * n, torch.int64).view(*low.shape[:-1], n) for n in (count, parts + 1)]
    limits = [each for each in queries[1:] if isinstance(each, Tensor)]
    groups = first, [x], limits, [each.expand(*x.shape[:-1], -1) for each in filed]
    filing, answering = _asked_kernels(machine.host(), form, finder, len(numbers) + 1, *map(dtypes_of, groups))
    launch(filing, low.numel() // count, asked.Filing(parts, stretch), [*filed, low], effort=4)
    tensors, spare = [each for group in groups for each in group], finder.scratch_bytes(form, capacity)
    effort = 32 * (count + min(count * longest, length) / FEW) / first[0].shape[-1]
    for turn, tasks in turns.turns(x.numel() // length, parts):
        settings = asked.Settings(parts, capacity, length, longest, len(qs), q_stride, turn)
        launch(answering, tasks, settings, tensors, (), [*numbers, *qs], effort=effort, spare=spare)


def _select(
    form: Quantiles | Ranks,
    first: Group,
    x: Tensor,
    cover: Cover | Queries,
    numbers: Numbers,
    qs: Numbers,
    q_stride: int,
) -> None:
    if isinstance(cover, Queries):
        _select_asked(form, first, x, cover, numbers, qs, q_stride)
        return
    target, groups, length = machine.host(), (first, [x], cover.limits), x.shape[-1]
    general, *short = _kernels(target, form, len(numbers) + 1, *map(dtypes_of, groups))
    tensors, series = [each for group in groups for each in group], x.numel() // length
    before, after = min(cover.before, length), max(min(cover.after, length), -length)
    window = max(before + after + 1, 0)
    if short and 0 < window <= sorted_lanes.LONGEST and window <= series * length // 8:
        stretch = stretch_for(series, length - cover.skip, target.lanes, window)
        tasks = cdiv(cdiv(length - cover.skip, stretch) * series, target.lanes)
        settings = sorted_lanes.Settings(stretch, window, after, len(qs), q_stride, cover.skip)
        launch(short[0], tasks, settings, tensors, (), [*numbers, *qs], effort=2 + window / 8)
        return
    stretch = turns.stretch_for(length, cover, max(SECTION, 2 * window))
    parts, capacity = cdiv(length, stretch), min(stretch + window, length)
    for turn, tasks in turns.turns(series, parts):
        wanted = sections.Settings(parts, stretch, capacity, before, after, len(qs), q_stride, turn, cover.skip)
        more = sections.scratch_bytes(form, capacity)
        launch(general, tasks, wanted, tensors, (), [*numbers, *qs], effort=32, spare=more)


def quantiles(
    output: Tensor, form: Quantiles, x: Tensor, cover: Cover | Queries, numbers: Numbers, qs: Numbers
) -> None:
    """The output has the q's along a last dimension."""
    for start in range(0, len(qs), sorted_lanes.MOST_QS):
        some = qs[start : start + sorted_lanes.MOST_QS]
        _select(form, [output.select(-1, start)], x, cover, numbers, some, output.stride(-1) * output.itemsize)


def quantile_gradient(
    output: Tensor, form: Quantiles, grad: Tensor, x: Tensor, cover: Cover | Queries, numbers: Numbers, qs: Numbers
) -> None:
    with adding_up([output], form.real) as (total,):
        _select(form, [total, grad.select(-1, 0)], x, cover, numbers, qs, grad.stride(-1) * grad.itemsize)


def ranks(output: Tensor, form: Ranks, x: Tensor, cover: Cover | Queries, numbers: Numbers) -> None:
    _select(form, [output], x, cover, numbers, [0.0], 0)

"""The CPU entry points for quantiles, ranks and searches, which choose the kernel that suits the windows.

Segments must be given as window bounds.
"""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from trollfn._ir.monoids import Dtypes
from trollfn._ir.selections import OrderSearch, Quantiles, Ranks, Selection
from trollfn._ir.totals import adding_up
from trollfn._ir.windows import WindowSpec
from trollfn_kernels.layouts import cdiv
from trollfn_kernels.llvm.codegen.lanes import stretch_for
from trollfn_kernels.llvm.kernels import red_black, select_queries, select_sections, short_windows
from trollfn_kernels.llvm.kernels.range_selection import Bisection, RangeSelector, Wavelet
from trollfn_kernels.llvm.runtime import machine
from trollfn_kernels.llvm.runtime.launching import Compiled, compiled, dtypes_of, launch
from trollfn_kernels.llvm.runtime.memory import Group, scratch

Numbers = Sequence[float]
SECTION = 3072  # outputs in a task, unless windows are longer. With short windows the tree then has three levels.
FEW = 8  # Queries that read each value at most this many times are not worth an index.


@functools.cache
def _kernels(target: machine.Target, form: Selection, numbers: int, *dtypes: Dtypes) -> list[Compiled]:
    """Returns the general kernel, then the short-window kernel unless there are bounds or this is a gradient."""
    groups, pulls = list(dtypes), isinstance(form, Quantiles) and len(dtypes[0]) == 2
    is_general_enough = pulls or bool(dtypes[2])
    if isinstance(form, Ranks):
        general = select_sections.ranks_kernel(target, form, groups, numbers)
        short = [] if is_general_enough else [short_windows.ranks_kernel(target, form, groups, numbers)]
    elif isinstance(form, OrderSearch):
        general = select_sections.search_kernel(target, form, groups, numbers)
        short = [] if is_general_enough else [short_windows.search_kernel(target, form, groups, numbers)]
    else:
        general = select_sections.quantiles_kernel(target, form, groups, numbers, pulls)
        short = [] if is_general_enough else [short_windows.quantiles_kernel(target, form, groups, numbers)]
    return compiled(general, *short)


@functools.cache
def _query_kernels(
    target: machine.Target, form: Selection, selector: type[RangeSelector], numbers: int, *dtypes: Dtypes
) -> list[Compiled]:
    return compiled(
        select_queries.filing_kernel(target, dtypes[2][0]),
        select_queries.answering_kernel(target, form, selector, dtypes, numbers),
    )


def _select_queries(
    form: Selection, first: Group, x: Tensor, queries: WindowSpec, numbers: Numbers, qs: Numbers, q_stride: int
) -> None:
    length, count, longest = x.shape[-1], queries.limits[0].shape[-1], max(queries.longest, 1)
    selections = 2 * form.most_rounds(longest) if isinstance(form, OrderSearch) else len(qs)
    selector = Bisection if count * longest * selections <= FEW * length else Wavelet
    stretch = length if 3 * longest > length else max(SECTION, 2 * longest)
    parts, capacity = cdiv(length, stretch), min(stretch + longest, length)
    low = queries.limits[0]
    low = low[tuple(slice(None if stride else 1) for stride in low.stride()[:-1])]  # Shared queries are filed once.
    filed = [scratch(low.numel() // count * n, torch.int64).view(*low.shape[:-1], n) for n in (count, parts + 1)]
    groups = first, [x], queries.limits, [each.expand(*x.shape[:-1], -1) for each in filed]
    filing, answering = _query_kernels(machine.host(), form, selector, len(numbers) + 1, *map(dtypes_of, groups))
    launch(filing, low.numel() // count, select_queries.Filing(parts, stretch), [*filed, low], effort=4)
    tensors, spare = [each for group in groups for each in group], selector.scratch_bytes(form, capacity)
    effort = 32 * (count + min(count * longest, length) / FEW) / first[0].shape[-1]
    for turn, tasks in red_black.turns(x.numel() // length, parts):
        settings = select_queries.Settings(parts, capacity, length, longest, len(qs), q_stride, turn)
        launch(answering, tasks, settings, tensors, (), [*numbers, *qs], effort=effort, spare=spare)


def _select(
    form: Selection,
    first: Group,
    x: Tensor,
    spec: WindowSpec,
    numbers: Numbers,
    qs: Numbers,
    q_stride: int,
) -> None:
    if spec.has_queries:
        _select_queries(form, first, x, spec, numbers, qs, q_stride)
        return
    target, groups, length = machine.host(), (first, [x], spec.limits), x.shape[-1]
    general, *short = _kernels(target, form, len(numbers) + 1, *map(dtypes_of, groups))
    tensors, series = [each for group in groups for each in group], x.numel() // length
    before, after = min(spec.before, length), max(min(spec.after, length), -length)
    window = max(before + after + 1, 0)
    if short and 0 < window <= short_windows.longest_for(form) and window <= series * length // 8:
        stretch = stretch_for(series, length - spec.skip, target.lanes, window)
        tasks = cdiv(cdiv(length - spec.skip, stretch) * series, target.lanes)
        settings = short_windows.Settings(stretch, window, after, len(qs), q_stride, spec.skip)
        launch(short[0], tasks, settings, tensors, (), [*numbers, *qs], effort=2 + window / 8)
        return
    stretch = red_black.stretch_for(length, spec, max(SECTION, 2 * window))
    parts, capacity = cdiv(length, stretch), min(stretch + window, length)
    for turn, tasks in red_black.turns(series, parts):
        wanted = select_sections.Settings(parts, stretch, capacity, before, after, len(qs), q_stride, turn, spec.skip)
        more = select_sections.scratch_bytes(form, capacity)
        launch(general, tasks, wanted, tensors, (), [*numbers, *qs], effort=32, spare=more)


def quantiles(output: Tensor, form: Quantiles, x: Tensor, spec: WindowSpec, numbers: Numbers, qs: Numbers) -> None:
    """Writes the quantiles to `output`, whose last dimension has one entry for each of `qs`."""
    for start in range(0, len(qs), short_windows.MOST_QS):
        some = qs[start : start + short_windows.MOST_QS]
        _select(form, [output.select(-1, start)], x, spec, numbers, some, output.stride(-1) * output.itemsize)


def quantile_gradient(
    output: Tensor, form: Quantiles, grad: Tensor, x: Tensor, spec: WindowSpec, numbers: Numbers, qs: Numbers
) -> None:
    with adding_up([output], form.real) as (total,):
        _select(form, [total, grad.select(-1, 0)], x, spec, numbers, qs, grad.stride(-1) * grad.itemsize)


def ranks(output: Tensor, form: Ranks, x: Tensor, spec: WindowSpec, numbers: Numbers) -> None:
    _select(form, [output], x, spec, numbers, [0.0], 0)


def search(outputs: Group, form: OrderSearch, x: Tensor, spec: WindowSpec, numbers: Numbers) -> None:
    _select(form, outputs, x, spec, numbers, [0.0], 0)

"""Entry points for quantiles, their gradients, ranks and searches, which choose the algorithm that suits the windows.

Short sliding windows use `short_windows`, few outputs use `bisection`, and the rest use a wavelet tree. Segments arrive
as bounds. The kernels launched here take their tensors as [series, time].
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
import triton
from torch import Tensor

from trollfn._ir.selections import OrderSearch, Quantiles, Ranks, Selection
from trollfn._ir.totals import adding_up
from trollfn._ir.windows import WindowSpec
from trollfn._runtime import recorder
from trollfn_kernels.layouts import cdiv
from trollfn_kernels.triton.kernels import bisection, short_windows, wavelet_build, wavelet_query
from trollfn_kernels.triton.kernels.selecting import (
    Geometry,
    Select,
    as_rows,
    geometry_of,
    operand_of,
    operands_of,
    select_of,
)
from trollfn_kernels.triton.kernels.sorting import RUN, network_of
from trollfn_kernels.triton.kernels.wavelet_build import build, sections_for
from trollfn_kernels.triton.runtime import tuning
from trollfn_kernels.triton.runtime.launching import COMPILE_OPTIONS, Group, in_pieces, logged

Numbers = Sequence[float]
# Launches a query kernel, given the outputs, any cotangent, and the last run-time scalar, such as one quantile q.
LaunchQuery = Callable[[Group, Group, float], None]

# Triton's hash of a function that reads global constants depends on which of its callees were hashed before.
# Hashing them all in one order lets the next process find the kernels in the disk cache.
for _module in (wavelet_build, wavelet_query):
    for _member in vars(_module).values():
        if isinstance(_member, triton.JITFunction):
            hash(_member)


def _query_launcher(
    launch: Callable[..., Any], select: Select, x: Tensor, limits: Group, geometry: Geometry, numbers: Numbers
) -> LaunchQuery:
    def launch_query(outputs: Group, grads: Group, q: float) -> None:
        operands = operands_of(outputs), operands_of(grads), operand_of(x), operands_of(limits)
        logged(launch)(*operands, *geometry, *map(float, numbers), q, select, **COMPILE_OPTIONS)

    return launch_query


def _is_bisected(geometry: Geometry, searches: int) -> bool:
    return bisection.suits(searches * (geometry.count - geometry.skip), geometry.longest, geometry.length)


def _bisecting(series: int, geometry: Geometry) -> Callable[..., Any]:
    group, total = bisection.threads_for(geometry.longest), series * (geometry.count - geometry.skip)
    threads = max(group, tuning.WARP)
    launch = bisection.bisection_kernel[(cdiv(total * group, threads),)]
    return functools.partial(
        launch,
        total=total,
        THREADS=threads,
        GROUP=group,
        NET=network_of(RUN.value, torch.int32),
        num_warps=threads // tuning.WARP,
    )


def _indexing(x: Tensor, form: Selection, geometry: Geometry, with_offsets: bool) -> Callable[..., Any]:
    sections = sections_for(geometry.length, geometry.longest)
    blocks = cdiv(geometry.count - geometry.skip, tuning.QUERY_BLOCK)
    launch = wavelet_query.query_kernel[(len(x) * blocks,)]
    if isinstance(form, OrderSearch):
        launch = wavelet_query.order_search_kernel[(len(x) * blocks,)]
        launch = functools.partial(launch, rounds=form.most_rounds(geometry.longest))
    return functools.partial(
        launch,
        index=tuple(each for each in build(x, sections, select_of(form).key, with_offsets) if each is not None),
        per_series=sections.per_series,
        stride=sections.stride,
        per_position=1 / sections.stride,
        levels=sections.levels,
        blocks=blocks,
        BLOCK=tuning.QUERY_BLOCK,
        num_warps=tuning.QUERY_WARPS,
    )


@recorder.one_step  # These kernels are launched without a plan, so a recording could not see them.
def _select(
    answer: Callable[[LaunchQuery, Group], None],
    form: Selection,
    x: Tensor,
    tensors: Group,
    spec: WindowSpec,
    numbers: Numbers,
    searches: int,
    with_offsets: bool = False,
) -> None:
    """Calls `answer` on `tensors` a few series at a time, so that any index stays under half the input's size."""
    select, geometry = select_of(form), geometry_of(x.shape[-1], spec)
    groups = as_rows([x]), as_rows(tensors), as_rows(spec.limits)
    with torch.cuda.device_of(x):
        if not isinstance(form, OrderSearch) and _is_bisected(geometry, searches):
            launch = _bisecting(len(groups[0][0]), geometry)
            answer(_query_launcher(launch, select, groups[0][0], groups[2], geometry, numbers), groups[1])
            return
        scratch = sections_for(geometry.length, geometry.longest).bytes_per_series / (geometry.length * x.itemsize)
        for (rows,), own, its_limits in in_pieces(groups, 2.1 * scratch):
            # This is one statement, so that each index is freed before the next is built.
            answer(
                _query_launcher(
                    _indexing(rows, form, geometry, with_offsets), select, rows, its_limits, geometry, numbers
                ),
                own,
            )


def _is_short(form: Quantiles | Ranks, x: Tensor, spec: WindowSpec) -> bool:
    return not spec.has_queries and short_windows.suits(form, x, spec)


def finds_positions(form: Quantiles, x: Tensor, spec: WindowSpec) -> bool:
    """Only the wavelet tree finds them at little cost."""
    return not (_is_short(form, x, spec) or _is_bisected(geometry_of(x.shape[-1], spec), 1))


def quantiles(
    output: Tensor, form: Quantiles, x: Tensor, spec: WindowSpec, numbers: Numbers, qs: Numbers, selected: Group = ()
) -> None:
    """Writes the quantiles `qs` of each window along the last dimension of `output`.

    A call that `finds_positions` can write them too, as `scatter_add` takes them.
    """
    if _is_short(form, x, spec):
        for q, each in zip(qs, output.unbind(-1), strict=True):
            short_windows.write(each, form, x, spec, [*numbers, q])
        return

    def answer(launch_query: LaunchQuery, planes: Group) -> None:
        for index, q in enumerate(qs):
            launch_query(planes[index :: len(qs)], [], q)

    planes = [plane for each in (output, *selected) for plane in each.unbind(-1)]
    _select(answer, form, x, planes, spec, numbers, len(qs), with_offsets=bool(selected))


def quantile_gradient(
    output: Tensor, form: Quantiles, grad: Tensor, x: Tensor, spec: WindowSpec, numbers: Numbers, qs: Numbers
) -> None:
    def answer(launch_query: LaunchQuery, tensors: Group) -> None:
        total, *grads = tensors
        for q, each in zip(qs, grads, strict=True):
            if not torch.are_deterministic_algorithms_enabled():
                launch_query([total], [each], q)
                continue
            planes = [each.new_zeros(each.shape, dtype=dtype) for dtype in (torch.int64, total.dtype) * form.ends]
            launch_query(planes, [each], q)
            for positions, shares in zip(planes[::2], planes[1::2], strict=True):
                total.scatter_add_(-1, positions, shares)

    with adding_up([output], form.real) as (total,):
        _select(answer, form, x, [total, *grad.unbind(-1)], spec, numbers, len(qs), with_offsets=True)


def ranks(output: Tensor, form: Ranks, x: Tensor, spec: WindowSpec, numbers: Numbers) -> None:
    if _is_short(form, x, spec):
        short_windows.write(output, form, x, spec, numbers)
    else:
        _select(lambda launch_query, outputs: launch_query(outputs, [], 0.0), form, x, [output], spec, numbers, 1)


def search(outputs: Group, form: OrderSearch, x: Tensor, spec: WindowSpec, numbers: Numbers) -> None:
    """The outputs must be contiguous. There are four `numbers`."""
    _select(lambda launch_query, rows: launch_query(rows, [], numbers[-1]), form, x, outputs, spec, numbers[:-1], 1)

"""Quantiles and ranks for queries, which may come in any order.

The filing kernel buckets each query by the part of its series where it starts. Each task of the answering kernel then
takes one part's queries, and builds a range selector over only the positions that they cover.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from trollfn._ir.monoids import Dtypes
from trollfn._ir.selections import OrderSearch, Quantiles, Selection
from trollfn_kernels.llvm.codegen.builder import Kernel, Row
from trollfn_kernels.llvm.codegen.functions import Variable, Variables
from trollfn_kernels.llvm.codegen.instructions import written
from trollfn_kernels.llvm.codegen.values import Value
from trollfn_kernels.llvm.kernels import red_black
from trollfn_kernels.llvm.kernels.order_search import searched
from trollfn_kernels.llvm.kernels.range_selection import RangeSelector
from trollfn_kernels.llvm.runtime import machine


class Filing(NamedTuple):
    parts: int
    stretch: int


class Settings(NamedTuple):
    parts: int
    capacity: int  # the most positions that a part's queries cover
    length: int  # the length of the series
    longest: int
    qs: int
    q_stride: int  # in bytes, from one q's output or cotangent to the next
    turn: int


def filing_kernel(target: machine.Target, index: torch.dtype) -> Kernel:
    """Builds a counting sort of the queries by part. Part p gets the queries `order[firsts[p] : firsts[p + 1]]`."""
    code = Kernel(target, Filing, [(torch.int64, torch.int64), (index,)])
    parts: Value = code.settings.parts
    stretch: Value = code.settings.stretch
    for series in code.tasks():
        (order, firsts), (low,) = code.rows(series)

        def part_of(query: Value, low: Row = low) -> Value:
            return (low.load(query) // stretch.to(index)).to(torch.int64).clamp(0, parts - 1)

        for part in code.range(0, parts + 1):
            firsts.store(part, code.constant(0))
        for query in code.range_in_strips(0, code.length):
            firsts.add(part_of(query), code.constant(1))
        for part in code.range(0, parts):
            firsts.add(part + 1, firsts.load(part))
        for query in code.cancellable(code.backwards(0, code.length)):
            part = part_of(query)
            firsts.add(part, code.constant(-1))
            order.store(firsts.load(part), query)
    return code


def _ends(code: Kernel, limits: Sequence[Row], query: Value) -> tuple[Value, Value]:
    low, high = (each.load(query).to(torch.int64).clamp(0, code.settings.length) for each in limits[:2])
    return low, high.clamp(low, low + code.settings.longest)


def _quantiles(
    code: Kernel, form: Quantiles, selector: RangeSelector, first: list[Row], query: Value, window: list[Value]
) -> None:
    pulls = len(first) == 2
    for q in code.range(0, code.settings.qs):
        numbers = code.numbers_with(q)
        of_q = first[-1]._replace(address=first[-1].address + q * code.settings.q_stride)
        values = Variables(code, [code.constant(0, form.real)] * 2)
        with code.when(window[0] > 0):
            places = [each.clamp(0, window[0] - 1) for each in written(code, form.places, window, numbers)]
            found = selector.select(places[: form.ends], pulls)
            values.values = keys = [found[0].key, found[-1].key]
            if pulls:
                for each, share in zip(
                    found, written(code, form.pull, window, keys, [of_q.load(query)], numbers), strict=False
                ):
                    first[0].add(each.position, share)
        if not pulls:
            of_q.store(query, *written(code, form.finish, window, values.values, numbers))


def _search(
    code: Kernel, form: OrderSearch, selector: RangeSelector, outputs: list[Row], query: Value, window: list[Value]
) -> None:
    results = searched(code, form, window, lambda places: [selector.select([each], False)[0].key for each in places])
    for output, result in zip(outputs, results, strict=True):
        output.store(query, result)


def answering_kernel(
    target: machine.Target, form: Selection, kind: type[RangeSelector], groups: Sequence[Dtypes], numbers: int
) -> Kernel:
    """Builds the kernel that answers queries. The first group is the outputs, or [total, cotangent] for a gradient."""
    code = Kernel(target, Settings, groups, numbers=numbers)
    for series, part in red_black.tasks_of(code):
        first, (x,), limits, (order, firsts) = code.rows(series)
        filed = firsts.load(part), firsts.load(part + 1)

        def key(position: Value, x: Row = x) -> Value:
            return written(code, form.key, [x.load(position)], code.numbers)[0]

        with code.when(filed[0] < filed[1]):
            start, stop = Variable(code, code.settings.length), Variable(code, code.constant(0))
            for entry in code.range_in_strips(*filed):
                low, high = _ends(code, limits, order.load(entry))
                start.value, stop.value = start.value.at_most(low), stop.value.at_least(high)
            selector = kind(code, form, key, start.value, stop.value, code.settings.capacity)
            for entry in code.range_in_strips(*filed):
                query = order.load(entry)
                low, high = _ends(code, limits, query)
                least = limits[3].load(query) if len(limits) > 3 else code.numbers[0]
                window = [each.to(form.index) for each in (selector.look_at(low, high), high - low, least)]
                if isinstance(form, Quantiles):
                    _quantiles(code, form, selector, first, query, window)
                    continue
                if isinstance(form, OrderSearch):
                    _search(code, form, selector, first, query, window)
                    continue
                own = key(limits[2].load(query).to(torch.int64).at_most(high - 1).at_least(0))
                standing = [each.to(form.index) for each in selector.standing(own)]
                first[0].store(query, *written(code, form.finish, window, standing, [own], code.numbers))
    return code

"""Quantiles and ranks for any windows, in O(log window) time per output.

A task's *section* is the part of the series that its outputs' windows cover. The task sorts the section, so that each
value has a rank. As the window moves, a tree counts the ranks that are in the window. Each node is one vector, which
holds for each child the total count of the children before it.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch

from trollfn._ir.monoids import Dtypes
from trollfn._ir.selections import OrderSearch, Quantiles, Ranks, Selection
from trollfn_kernels.llvm.codegen.builder import CACHE_LINE, Kernel, Row
from trollfn_kernels.llvm.codegen.functions import Array, Table, Variable
from trollfn_kernels.llvm.codegen.instructions import written
from trollfn_kernels.llvm.codegen.values import Value, where
from trollfn_kernels.llvm.kernels import red_black
from trollfn_kernels.llvm.kernels.order_search import searched
from trollfn_kernels.llvm.kernels.sorting import sort
from trollfn_kernels.llvm.runtime import machine

_BITS, _FAN = 4, 16
_MOST_LEVELS = 16


class Settings(NamedTuple):
    parts: int
    stretch: int
    capacity: int  # the most positions in a section
    before: int
    after: int
    qs: int
    q_stride: int  # in bytes, from one q's output or cotangent to the next
    turn: int
    skip: int


def _places(form: Selection, capacity: Value | int) -> list[Value | int]:
    """Returns the scratch offsets of the sort's two tables, each position's rank, the tree, and the end."""
    entry, slot = Table.bytes_of_row((form.real, form.index)), form.index.itemsize
    sizes = [entry * capacity, entry * capacity, slot * capacity, slot * (capacity * 9 // 8 + _FAN * _MOST_LEVELS)]
    places: list[Value | int] = [0]
    for size in sizes:
        places.append(places[-1] + (size // CACHE_LINE + 1) * CACHE_LINE)
    return places


def scratch_bytes(form: Selection, capacity: int) -> int:
    return int(_places(form, capacity)[-1])  # type: ignore[arg-type]


class _Counts:
    """A tree that counts how often each rank from 0 to `highest` is in the window."""

    def __init__(self, code: Kernel, address: Value, highest: Value, index: torch.dtype) -> None:
        self._code, self._index = code, index
        self._slots, self._nodes = Array(code, address, index), Array(code, address, index, _FAN)
        self._firsts = code.array(_MOST_LEVELS, torch.int64)
        levels, nodes = Variable(code, code.constant(0)), Variable(code, code.constant(0))
        with code.as_long_as(lambda: levels.value.eq(0) | (highest >> levels.value * _BITS > 0)):
            self._firsts[levels.value] = nodes.value
            levels.value += 1
            nodes.value += (highest >> levels.value * _BITS) + 1
        self._levels = levels.value
        for node in code.range_in_strips(0, nodes.value):
            self._nodes[node] = code.constant(0, index)

    def _path(self, rank: Value) -> Iterator[tuple[Value, Value]]:
        """Yields each node above `rank`, with the index of the child that leads to the rank."""
        rest = Variable(self._code, rank.to(torch.int64))
        for level in self._code.range(0, self._levels):
            yield self._firsts[level] + (rest.value >> _BITS), rest.value & _FAN - 1
            rest.value >>= _BITS

    def add(self, rank: Value, change: int) -> None:
        for node, child in self._path(rank):
            counts = self._nodes[node]
            is_later = self._code.iota(self._index, _FAN) > child.to(self._index)
            self._nodes[node] = where(is_later, counts + change, counts)

    def below(self, rank: Value) -> Value:
        total = Variable(self._code, self._code.constant(0, self._index))
        for node, child in self._path(rank):
            total.value += self._slots[node * _FAN + child]
        return total.value

    def select(self, places: list[Value]) -> list[Value]:
        """Returns the k-th smallest counted rank for each k in `places`, where 0 <= k < the total count."""
        code = self._code
        searches = [(Variable(code, code.constant(0)), Variable(code, each)) for each in places]
        for level in code.backwards(0, self._levels):
            for found, left in searches:
                node = self._firsts[level] + found.value
                child = (self._nodes[node] <= left.value).total() - 1
                found.value, left.value = found.value * _FAN + child, left.value - self._slots[node * _FAN + child]
        return [found.value for found, _ in searches]


class _Section:
    """A sorted section, with positions relative to its start. With `ties`, equal keys share their least rank."""

    def __init__(self, code: Kernel, form: Selection, rows: list[list[Row]], part: Value, ties: bool) -> None:
        self._code, self._form, (_, (self._x,), self._bounds), settings = code, form, rows, code.settings
        first, stop = part * settings.stretch, (part + 1) * settings.stretch
        self._outputs = first.at_least(settings.skip), stop.at_most(code.length)
        self.start = self._ends(self._outputs[0])[0]
        self._size = (self._ends(self._outputs[1] - 1)[1] - self.start).clamp(0, settings.capacity)
        *tables, ranks, tree, _ = (code.spare + each for each in _places(form, settings.capacity))
        entries, spare = (Table(code, each, (form.real, form.index)) for each in tables)
        self.ranks, count = Array(code, ranks, form.index), Variable(code, code.constant(0))
        for position in code.range_in_strips(0, self._size):
            key = self.key(position + self.start)
            entries[count.value], self.ranks[position] = [key, position], code.constant(-1)
            count.value += key.eq(key).to(torch.int64)
        self.sorted = sort(code, entries, spare, count.value)
        rank, last = Variable(code, code.constant(0)), Variable(code, code.constant(float("nan"), form.real))
        for row in code.range_in_strips(0, count.value):
            key, position = self.sorted[row]
            rank.value, last.value = where(key.eq(last.value), rank.value, row) if ties else row, key
            self.ranks[position] = rank.value
        self.counts = _Counts(code, tree, count.value, form.index)

    def key(self, position: Value) -> Value:
        return written(self._code, self._form.key, [self._x.load(position)], self._code.numbers)[0]

    def keys_at(self, places: list[Value]) -> list[Value]:
        return [self.sorted[rank][0] for rank in self.counts.select(places)]

    def _ends(self, output: Value) -> list[Value]:
        settings = self._code.settings
        ends = [each.load(output).to(torch.int64) for each in self._bounds]
        return [
            each.clamp(0, self._code.length) for each in ends or (output - settings.before, output + settings.after + 1)
        ]

    def windows(self) -> Iterator[tuple[Value, Value, list[Value]]]:
        """Slides the window. Yields each output's position, its window's end, and the form's window arguments."""
        code = self._code
        low, high, count = (Variable(code, code.constant(0)) for _ in range(3))
        for output in code.range_in_strips(*self._outputs):
            start, stop = (each - self.start for each in self._ends(output))
            stop = stop.clamp(high.value, self._size)
            for end, target, change in ((high, stop, 1), (low, start.clamp(low.value, stop), -1)):
                for position in code.long_range(end.value, target):
                    with code.when(self.ranks[position] >= 0):
                        self.counts.add(self.ranks[position], change)
                        count.value += change
                end.value = target
            yield output, stop, [each.to(self._form.index) for each in (count.value, stop - low.value, code.numbers[0])]


def quantiles_kernel(
    target: machine.Target, form: Quantiles, groups: list[Dtypes], numbers: int, pulls: bool
) -> Kernel:
    """Builds the quantile kernel. The first group is [output], or with `pulls` [gradient total, cotangent]."""
    code = Kernel(target, Settings, groups, numbers=numbers)
    for series, part in red_black.tasks_of(code):
        rows = code.rows(series)
        section = _Section(code, form, rows, part, ties=False)
        for output, _, window in section.windows():
            for q in code.range(0, code.settings.qs):
                its_numbers = code.numbers_with(q)
                of_q = rows[0][-1]._replace(address=rows[0][-1].address + q * code.settings.q_stride)
                values = [Variable(code, code.constant(0, form.real)) for _ in range(2)]
                with code.when(window[0] > 0):
                    places = [each.clamp(0, window[0] - 1) for each in written(code, form.places, window, its_numbers)]
                    entries = [section.sorted[rank] for rank in section.counts.select(places)]
                    values[0].value, values[1].value = keys = [key for key, _ in entries]
                    if pulls:
                        shares = written(code, form.pull, window, keys, [of_q.load(output)], its_numbers)
                        for (_, position), share in zip(entries, shares, strict=True):
                            rows[0][0].add(position.to(torch.int64) + section.start, share)
                if not pulls:
                    of_q.store(
                        output, *written(code, form.finish, window, [each.value for each in values], its_numbers)
                    )
    return code


def ranks_kernel(target: machine.Target, form: Ranks, groups: list[Dtypes], numbers: int) -> Kernel:
    code = Kernel(target, Settings, groups, numbers=numbers)
    for series, part in red_black.tasks_of(code):
        rows = code.rows(series)
        section = _Section(code, form, rows, part, ties=True)
        for output, stop, window in section.windows():
            own, rank = Variable(code, code.constant(0, form.real)), Variable(code, code.constant(0, form.index))
            with code.when(window[0] > 0):
                position = (output - section.start).clamp(0, stop - 1)
                own.value, rank.value = section.key(position + section.start), section.ranks[position]
            standing = [section.counts.below(each.at_least(0)) for each in (rank.value, rank.value + 1)]
            rows[0][0].store(output, *written(code, form.finish, window, standing, [own.value], code.numbers))
    return code


def search_kernel(target: machine.Target, form: OrderSearch, groups: list[Dtypes], numbers: int) -> Kernel:
    code = Kernel(target, Settings, groups, numbers=numbers)
    for series, part in red_black.tasks_of(code):
        rows = code.rows(series)
        section = _Section(code, form, rows, part, ties=False)
        for output, _, window in section.windows():
            for row, result in zip(rows[0], searched(code, form, window, section.keys_at), strict=True):
                row.store(output, result)
    return code

"""Quantiles and ranks for short windows. Each lane reads its whole window for every output, without branching.

For quantiles and searches a lane keeps its window sorted, and one pass removes the key that leaves and inserts the key
that enters. For ranks it only counts.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from trollfn._ir.monoids import Dtypes
from trollfn._ir.program import LAYOUTS
from trollfn._ir.selections import OrderSearch, Quantiles, Ranks, Selection
from trollfn_kernels.llvm.codegen.builder import Kernel
from trollfn_kernels.llvm.codegen.functions import Array, Variable, Variables
from trollfn_kernels.llvm.codegen.instructions import written
from trollfn_kernels.llvm.codegen.lanes import Lanes
from trollfn_kernels.llvm.codegen.values import Value, where
from trollfn_kernels.llvm.kernels.order_search import searched
from trollfn_kernels.llvm.kernels.sorting import ordered
from trollfn_kernels.llvm.runtime import machine

MOST_QS = 8  # in one launch
CHUNK = 256  # outputs in a tile


class Settings(NamedTuple):
    stretch: int
    window: int
    after: int
    qs: int
    q_stride: int  # in bytes, from one q's output to the next
    origin: int


def longest_for(form: Selection) -> int:
    """Returns the longest window that these kernels accept. The more ranks a form reads, the longer sorting pays."""
    return 4096 if isinstance(form, OrderSearch) and form.most_rounds(512) > 1 else 512


class _Chunk:
    """The keys for a chunk of outputs. Output k's window starts at row k + 1 of `keys`, and row k has just left it."""

    def __init__(self, lanes: Lanes, code: Kernel, form: Selection, offset: Value) -> None:
        self.code, self.offset, self.window, self._index = code, offset, code.settings.window, form.index
        self.count = (code.settings.stretch - offset).at_most(CHUNK)
        first = offset + code.settings.after - self.window
        (self.keys,) = lanes.load(code.groups[1], longest_for(form) + CHUNK, first, self.window + self.count, math.nan)
        for row in code.range(0, self.window + self.count):
            (self.keys[row],) = written(code, form.key, [self.keys[row]], code.numbers)
        self._lows = (lanes.starts + first + 1).to(form.index)

    def _counts(self, row: Value) -> Value:
        return self.keys[row].eq(self.keys[row]).to(self._index)

    def windows(self) -> Iterator[tuple[Value, list[Value]]]:
        """Yields each output's row, and the form's window arguments."""
        code, length = self.code, self.code.length.to(self._index)
        count = Variable(code, code.filled(0, self._index))
        for row in code.range(0, self.window):
            count.value += self._counts(row)
        for row in code.range(0, self.count):
            count.value += self._counts(row + self.window) - self._counts(row)
            low, high = ((self._lows + each.to(self._index)).clamp(0, length) for each in (row, row + self.window))
            yield row, [count.value, high - low, code.numbers[0].to(self._index).spread(code.lanes)]


def _sortable(key: Value) -> Value:
    """Maps a key to an integer of the same order, with NaN last.

    Integers tell -0 from 0, so the zero that leaves a window is the same one that entered it.
    """
    return ordered(where(key < math.inf, key, math.inf).view(LAYOUTS[key.dtype][0]))


def _replace(code: Kernel, window: Array, count: Value, old: Value, new: Value) -> None:
    here, floor = Variable(code, window[0]), Variable(code, new)
    for slot in code.range(0, count):
        following = window[slot + 1]
        kept = where(here.value < old, here.value, following)
        window[slot] = kept.at_most(floor.value)
        here.value, floor.value = following, kept.at_least(new)


class _Sorted:
    """Each lane's window, in order."""

    def __init__(self, code: Kernel, form: Selection) -> None:
        self._code, self._form, self._infinity = code, form, _sortable(code.filled(math.inf, form.real))
        self._slots = code.array(longest_for(form) + 1, self._infinity.dtype, code.lanes)

    def windows(self, chunk: _Chunk) -> Iterator[tuple[Value, list[Value]]]:
        """Slides along a chunk, and yields what `chunk.windows` does."""
        code, in_order, infinity = self._code, self._slots, self._infinity
        with code.when(chunk.offset.eq(0)):
            in_order[0] = infinity
            for row in code.range(0, chunk.window):
                in_order[row + 1] = infinity
                _replace(code, in_order, row + 1, infinity, _sortable(chunk.keys[row]))
        for row, window in chunk.windows():
            old, new = (_sortable(chunk.keys[each]) for each in (row, row + chunk.window))
            _replace(code, in_order, chunk.window, old, new)
            yield row, window

    def keys_at(self, places: list[Value]) -> list[Value]:
        code, index = self._code, self._form.index
        slots, last = Array(code, self._slots.address, self._slots.dtype), code.settings.window.to(index)
        picks = [slots[each.clamp(0, last) * code.lanes + code.iota(index)] for each in places]
        return [ordered(each).view(self._form.real) for each in picks]


def quantiles_kernel(target: machine.Target, form: Quantiles, groups: list[Dtypes], numbers: int) -> Kernel:
    """Builds the quantile kernel. The last of the `numbers` scalars is the first q, and the other q's follow it."""
    code = Kernel(target, Settings, groups, numbers=numbers)
    (output,), settings, in_order = code.groups[0], code.settings, _Sorted(code, form)
    for task in code.tasks():
        lanes = Lanes(code, task, settings.stretch, settings.origin)
        results = lanes.tile(output, MOST_QS * CHUNK)
        for offset in code.long_range(0, settings.stretch, CHUNK):
            chunk = _Chunk(lanes, code, form, offset)
            for row, window in in_order.windows(chunk):
                for q in code.range(0, settings.qs):
                    its_numbers = code.numbers_with(q)
                    values = in_order.keys_at(written(code, form.places, window, its_numbers))
                    (results[q * CHUNK + row],) = written(code, form.finish, window, values, its_numbers)
            for q in code.range(0, settings.qs):
                lanes.store([output], [results.from_row(q * CHUNK)], offset, chunk.count, q * settings.q_stride)
    return code


def search_kernel(target: machine.Target, form: OrderSearch, groups: list[Dtypes], numbers: int) -> Kernel:
    code = Kernel(target, Settings, groups, numbers=numbers)
    outputs, settings, in_order = code.groups[0], code.settings, _Sorted(code, form)
    for task in code.tasks():
        lanes = Lanes(code, task, settings.stretch, settings.origin)
        tiles = [lanes.tile(each, CHUNK) for each in outputs]
        for offset in code.long_range(0, settings.stretch, CHUNK):
            chunk = _Chunk(lanes, code, form, offset)
            for row, window in in_order.windows(chunk):
                for tile, result in zip(tiles, searched(code, form, window, in_order.keys_at), strict=True):
                    tile[row] = result
            lanes.store(outputs, tiles, offset, chunk.count)
    return code


def ranks_kernel(target: machine.Target, form: Ranks, groups: list[Dtypes], numbers: int) -> Kernel:
    code = Kernel(target, Settings, groups, numbers=numbers)
    outputs, settings = code.groups[0], code.settings
    for task in code.tasks():
        lanes = Lanes(code, task, settings.stretch, settings.origin)
        results = lanes.tile(outputs[0], CHUNK)
        for offset in code.long_range(0, settings.stretch, CHUNK):
            chunk = _Chunk(lanes, code, form, offset)
            for row, window in chunk.windows():
                own = chunk.keys[row + (settings.window - settings.after).clamp(0, settings.window)]
                standing = Variables(code, [code.filled(0, form.index)] * 2)
                for other in code.range(row + 1, row + 1 + settings.window):
                    tests = chunk.keys[other] < own, chunk.keys[other] <= own
                    standing.values = [where(a, b + 1, b) for a, b in zip(tests, standing.values, strict=True)]
                (results[row],) = written(code, form.finish, window, standing.values, [own], code.numbers)
            lanes.store(outputs, [results], offset, chunk.count)
    return code

"""Range selectors, which find the order statistics of any range within a stretch.

`Bisection` reads the range for each query. `Wavelet` builds an index first.
"""

import abc
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from trollfn._ir.program import LAYOUTS
from trollfn._ir.selections import Selection
from trollfn_kernels.llvm.codegen.builder import CACHE_LINE, Kernel
from trollfn_kernels.llvm.codegen.functions import Array, Table, Variable, Variables
from trollfn_kernels.llvm.codegen.values import Value, where
from trollfn_kernels.llvm.kernels.sorting import ordered, sort

_BITS, _FAN = 4, 16
_BLOCK_BITS = 8  # A count within such a block of slots fits a byte.


class Found(NamedTuple):
    key: Value
    position: Value


class RangeSelector(abc.ABC):
    """Answers queries on ranges within [start, stop), of at most `capacity` positions. Equal keys rank by position."""

    @abc.abstractmethod
    def __init__(
        self, code: Kernel, form: Selection, key: Callable[[Value], Value], start: Value, stop: Value, capacity: Value
    ) -> None: ...

    @staticmethod
    @abc.abstractmethod
    def sizes(form: Selection, capacity: Any) -> list[Any]:
        """Returns the size in bytes of each of the selector's scratch tables."""

    @classmethod
    def offsets(cls, form: Selection, capacity: Any) -> list[Any]:
        return list(
            itertools.accumulate(
                ((size // CACHE_LINE + 1) * CACHE_LINE for size in cls.sizes(form, capacity)), initial=0
            )
        )

    @classmethod
    def scratch_bytes(cls, form: Selection, capacity: int) -> int:
        return int(cls.offsets(form, capacity)[-1])

    @abc.abstractmethod
    def look_at(self, low: Value, high: Value) -> Value:
        """Makes [low, high) the current range, and returns how many of its values are valid (have a non-NaN key)."""

    @abc.abstractmethod
    def select(self, places: Sequence[Value], with_positions: bool) -> list[Found]:
        """Returns the value at each 0-based rank in `places`. A second place must equal the first or be one more."""

    @abc.abstractmethod
    def standing(self, key: Value) -> list[Value]:
        """Returns how many values in the current range are less than `key`, and how many are at most `key`."""


class Bisection(RangeSelector):
    """Selects by bisecting on the bits of the key. Each round counts over a copy of the window, a vector at a time."""

    def __init__(
        self, code: Kernel, form: Selection, key: Callable[[Value], Value], start: Value, stop: Value, capacity: Value
    ) -> None:
        self._code, self._real, self._key, self._integer = code, form.real, key, LAYOUTS[form.real][0]
        self._last = torch.iinfo(self._integer).max  # Every valid key is less than this.
        self._keys, self._vectors = (Array(code, code.spare, self._integer, lanes) for lanes in (0, code.lanes))

    @staticmethod
    def sizes(form: Selection, capacity: Any) -> list[Any]:
        return [form.real.itemsize * (capacity + CACHE_LINE)]

    def look_at(self, low: Value, high: Value) -> Value:
        code, self._low, self._size = self._code, low, high - low
        for slot in code.range_in_strips(0, self._size):
            key = self._key(low + slot)
            self._keys[slot] = where(key.eq(key), ordered(key.view(self._integer)), self._last)
        Array(code, self._keys.from_row(self._size).address, self._integer, code.lanes)[0] = self._constant(self._last)
        return self._count(lambda keys: keys < self._last)

    def _constant(self, number: int) -> Value:
        return self._code.constant(number, self._integer)

    def _folded(self, first: int, step: Callable[[Value, Value], Value]) -> Value:
        total = Variable(self._code, self._code.filled(first, self._integer))
        for row in self._code.range_in_strips(0, (self._size + self._code.lanes - 1) // self._code.lanes):
            total.value = step(total.value, self._vectors[row])
        return total.value

    def _count(self, test: Callable[[Value], Value]) -> Value:
        return self._folded(0, lambda total, keys: total + test(keys).to(self._integer)).total().to(torch.int64)

    def _least_above(self, floor: Value) -> Value:
        return self._folded(
            self._last, lambda least, keys: least.at_most(where(keys > floor, keys, self._last))
        ).reduced("smin")

    def _position(self, key: Value, place: Value) -> Value:
        left, slot = (
            Variable(self._code, place - self._count(lambda keys: keys < key)),
            Variable(self._code, self._code.constant(-1)),
        )
        with self._code.as_long_as(lambda: left.value >= 0):
            self._code.return_if_cancelled()
            slot.value += 1
            left.value -= self._keys[slot.value].eq(key).to(torch.int64)
        return self._low + slot.value

    def select(self, places: Sequence[Value], with_positions: bool) -> list[Found]:
        code, places = self._code, [each.to(torch.int64) for each in places]
        found = Variable(code, self._constant(-self._last - 1))
        for bit in code.backwards(0, 8 * self._integer.itemsize):
            tried = found.value + (self._constant(1) << bit.to(self._integer))
            found.value = where(self._count(tried.__gt__) <= places[0], tried, found.value)
        first = found.value
        keys = [first] + [
            where(self._count(first.__ge__) > each, first, self._least_above(first)) for each in places[1:]
        ]
        return [
            Found(ordered(key).view(self._real), self._position(key, place) if with_positions else self._low)
            for key, place in zip(keys, places, strict=True)
        ]

    def standing(self, key: Value) -> list[Value]:
        """Compares the keys as floats, so that -0 equals 0. The padding `_last` reads as NaN and is not counted."""
        less = self._count(lambda keys: ordered(keys).view(self._real) < key)
        return [less, self._count(lambda keys: ordered(keys).view(self._real) <= key)]


class Wavelet(RangeSelector):
    """Selects from a wavelet matrix of the valid values' ranks, with one level for each hexadecimal digit.

    The top level lists the ranks by position, and each lower level sorts them stably by the digit of the level above.
    For each slot a level keeps a vector, whose lane d counts the earlier slots with a digit less than d.
    """

    def __init__(
        self, code: Kernel, form: Selection, key: Callable[[Value], Value], start: Value, stop: Value, capacity: Value
    ) -> None:
        self._code, self._index, self._start = code, form.index, start
        *tables, slots, ranks, below, self._coarse, self._fine, _ = (
            code.spare + each for each in self.offsets(form, capacity)
        )
        entries, spare = (Table(code, each, (form.real, form.index)) for each in tables)
        self._slots, count = Array(code, slots, form.index), Variable(code, code.constant(0))
        for offset in code.range_in_strips(0, stop - start):
            its = key(start + offset)
            entries[count.value], self._slots[offset] = [its, offset], count.value
            count.value += its.eq(its).to(torch.int64)
        self._slots[stop - start] = self._count = count.value
        self._sorted = sort(code, entries, spare, self._count)
        for rank in code.range_in_strips(0, self._count):
            Array(code, ranks, form.index)[self._slots[self._sorted[rank][1]]] = rank
        self._levels, self._rows = self._levels_for(self._count), ((self._count >> _BLOCK_BITS) + 1) << _BLOCK_BITS
        listed = Variables(code, [ranks, below])
        for level in code.backwards(0, self._levels):
            self._write_level(level, *(Array(code, each, form.index) for each in listed.values))
            listed.values = listed.values[::-1]

    @staticmethod
    def _levels_for(count: Any) -> Any:
        """Returns how many levels can represent every rank up to and including `count`."""
        tests = [count >= 1 << shift for shift in range(_BITS, 48, _BITS)]
        return 1 + sum(each.to(torch.int64) if isinstance(each, Value) else each for each in tests)

    @staticmethod
    def sizes(form: Selection, capacity: Any) -> list[Any]:
        entry, slot = Table.bytes_of_row((form.real, form.index)), form.index.itemsize
        blocks = Wavelet._levels_for(capacity) * ((capacity >> _BLOCK_BITS) + 1)
        return [
            *[entry * capacity] * 2,
            *[slot * (capacity + 1)] * 3,
            blocks * _FAN * slot,
            blocks * (_FAN << _BLOCK_BITS),
        ]

    def _tables(self, lanes: int = 0) -> tuple[Array, Array]:
        """Returns two tables: the counts before each block, and the counts from a block's start to each slot."""
        return Array(self._code, self._coarse, self._index, lanes), Array(self._code, self._fine, torch.uint8, lanes)

    def _digit(self, rank: Value, level: Value) -> Value:
        return (rank.to(torch.int64) >> level * _BITS) & _FAN - 1

    def _write_level(self, level: Value, ranks: Array, below: Array) -> None:
        code, (coarse, fine), first = self._code, self._tables(_FAN), level * self._rows
        total, digits = Variable(code, code.constant(0, self._index).spread(_FAN)), code.iota(torch.int8, _FAN)
        for block in code.long_range(0, self._rows, 1 << _BLOCK_BITS):
            coarse[(first + block) >> _BLOCK_BITS] = total.value
            counts, latest = (Variable(code, code.constant(0, torch.uint8).spread(_FAN)) for _ in range(2))
            for slot in code.range(block, (block + (1 << _BLOCK_BITS)).at_most(self._count + 1)):
                fine[first + slot] = counts.value = counts.value + latest.value
                latest.value = (digits > self._digit(ranks[slot], level).to(torch.int8)).to(torch.uint8)
            total.value += counts.value.to(self._index) + latest.value.to(self._index)
        with code.when(level > 0):
            places = code.array(_FAN, self._index)
            Array(code, places.address, self._index, _FAN)[0] = self._lesser(level, self._count)
            for slot in code.range_in_strips(0, self._count):
                digit = self._digit(ranks[slot], level)
                place = places[digit]
                below[place], places[digit] = ranks[slot], place + 1

    def _lesser(self, level: Value, slot: Value) -> Value:
        (coarse, fine), row = self._tables(_FAN), level * self._rows + slot
        return coarse[row >> _BLOCK_BITS] + fine[row].to(self._index)

    def _less_than(self, digit: Value, level: Value, slot: Value) -> Value:
        """Returns how many slots before `slot` have a digit less than `digit`. This is one lane of `_lesser`."""
        (coarse, fine), row = self._tables(), level * self._rows + slot
        return coarse[(row >> _BLOCK_BITS) * _FAN + digit].to(torch.int64) + fine[row * _FAN + digit].to(torch.int64)

    def _descended(self, digit: Value, level: Value, ends: Sequence[Value]) -> list[Value]:
        """Returns how many ranks in a range have a lesser digit, and the next level's range of those with `digit`."""
        lesser = [self._less_than(digit, level, end) for end in ends]
        not_more = [where(digit < _FAN - 1, self._less_than((digit + 1) & _FAN - 1, level, end), end) for end in ends]
        first = self._less_than(digit, level, self._count)
        return [lesser[1] - lesser[0], *(first + a - b for a, b in zip(not_more, lesser, strict=True))]

    def look_at(self, low: Value, high: Value) -> Value:
        self._ends = [self._slots[end - self._start].to(torch.int64) for end in (low, high)]
        return self._ends[1] - self._ends[0]

    def select(self, places: Sequence[Value], with_positions: bool) -> list[Found]:
        code = self._code
        searches = [Variables(code, [code.constant(0), place.to(torch.int64), *self._ends]) for place in places]
        for level in code.backwards(0, self._levels):
            for search in searches:
                rank, left, low, high = search.values
                digit = (self._lesser(level, high) - self._lesser(level, low) <= left.to(self._index)).total() - 1
                passed, *ends = self._descended(digit, level, [low, high])
                search.values = [rank * _FAN + digit, left - passed, *ends]
        entries = [self._sorted[search.values[0]] for search in searches]
        return [Found(key, self._start + offset.to(torch.int64)) for key, offset in entries]

    def _first_not(self, test: Callable[[Value], Value]) -> Value:
        """Returns the first rank whose key fails `test`, by binary search."""
        span = Variables(self._code, [self._code.constant(0), self._count])
        with self._code.as_long_as(lambda: span.values[1] > 0):
            rank, left = span.values
            passes = test(self._sorted[rank + (left >> 1)][0])
            span.values = [rank + ((left + 1) >> 1) * passes.to(torch.int64), left >> 1]
        return span.values[0]

    def standing(self, key: Value) -> list[Value]:
        code, zero = self._code, self._code.constant(0)
        ranks = [self._first_not(test) for test in (key.__gt__, key.__ge__)]
        searches = [Variables(code, [zero, *self._ends]) for _ in ranks]
        for level in code.backwards(0, self._levels):
            for rank, search in zip(ranks, searches, strict=True):
                passed, *ends = self._descended(self._digit(rank, level), level, search.values[1:])
                search.values = [search.values[0] + passed, *ends]
        return [search.values[0] for search in searches]

"""The builder for a kernel: a function that takes *tasks* (units of work) from a shared counter until none is left.

A kernel's operands are tensors of one shape, with time last. `runtime.launching` packs the arguments that are unpacked
here.

A launch is cancelled by setting its number of tasks to 0. A kernel checks that number between tasks, and inside every
loop whose length grows with the series or the window. Write such a loop with `long_range` or `range_in_strips`.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch

from trollfn._ir.monoids import Dtypes
from trollfn_kernels.layouts import cdiv
from trollfn_kernels.llvm.codegen import formats
from trollfn_kernels.llvm.codegen.functions import Array, Function, Table, Variable, Variables
from trollfn_kernels.llvm.codegen.values import Like, Value
from trollfn_kernels.llvm.runtime.machine import Target

CACHE_LINE = 64
STRIP = 1024  # loop iterations between two checks for cancellation


class Operand(NamedTuple):
    number: int  # its index among the kernel's operands
    dtype: torch.dtype
    address: Value
    stride: Value  # in bytes, from one step to the next


class Row(NamedTuple):
    """One series of an operand. Methods take a scalar or a vector of positions, which must all be in bounds."""

    code: Function
    dtype: torch.dtype
    address: Value
    stride: Value

    def at(self, position: Value) -> Value:
        return self.address + position.to(torch.int64) * self.stride

    def load(self, position: Value) -> Value:
        return formats.decoded(self.code.load(self.at(position), formats.raw(self.dtype)), self.dtype)

    def store(self, position: Value, value: Value) -> None:
        self.code.store(self.at(position), formats.encoded(value, self.dtype))

    def prefetch(self, positions: Value) -> None:
        addresses = self.at(positions)
        for lane in range(addresses.lanes):
            self.code.prefetch(addresses.lane(lane))

    def add(self, position: Value, value: Value) -> None:
        """Adds `value` at `position`. If a position occurs twice in a vector, only one of its values is added."""
        self.store(position, self.load(position) + value.to(formats.held(self.dtype)))

    def _are_neighbours(self, positions: Value) -> Value:
        span = positions.lane(positions.lanes - 1) - positions.lane(0)
        return span.eq(positions.lanes - 1) & self.stride.eq(self.dtype.itemsize)

    def load_run(self, positions: Value) -> Value:
        """Loads a vector of positions in which each equals the previous position or is one greater."""
        code, quick = self.code, self._are_neighbours(positions)
        result = Variable(code, code.filled(0, formats.held(self.dtype)))
        with code.when(quick):
            stored = code.load(self.at(positions.lane(0)), formats.raw(self.dtype), code.lanes)
            result.value = formats.decoded(stored, self.dtype)
        with code.when(~quick):
            result.value = self.load(positions)
        return result.value

    def store_run(self, positions: Value, value: Value) -> None:
        code, quick = self.code, self._are_neighbours(positions)
        stored = formats.encoded(value.spread(code.lanes), self.dtype)
        with code.when(quick):
            code.store(self.at(positions.lane(0)), stored)
        with code.when(~quick):
            code.store(self.at(positions), stored)


class Kernel(Function):
    """A kernel under construction, with its arguments unpacked.

    `settings` is a named tuple of integers, and `numbers` are the runtime scalars. `buffers` are the addresses of
    tensors that are not divided into series. `spare` is the address of the scratch memory whose size is chosen at
    launch.
    """

    def __init__(
        self, target: Target, settings: Any, groups: Sequence[Dtypes], buffers: int = 0, numbers: int = 0
    ) -> None:
        super().__init__(4, target.lanes)
        layout, call, self._counter, self._scratch = self.arguments
        self.target, self.scratch_bytes = target, 0
        self._layout, words, addresses = (Array(self, each, torch.int64) for each in (layout, call, self._counter + 16))
        self._tasks_address, self.spare = call, self._scratch + words[1]
        self.settings = settings(*(words[2 + index] for index in range(len(settings._fields))))
        given = Array(self, call + 8 * (2 + len(settings._fields)), torch.float64)
        self.numbers, self._last_number = [given[index] for index in range(numbers)], given.from_row(numbers - 1)
        self.series, self.length, self._axes = (self._layout[index] for index in range(3))
        self._operands = sum(map(len, groups))
        operands = (
            Operand(number, dtype, addresses[number], self._layout[3 + number])
            for number, dtype in enumerate(dtype for group in groups for dtype in group)
        )
        self.groups = [[next(operands) for _ in group] for group in groups]
        self.buffers = [addresses[self._operands + index] for index in range(buffers)]

    def numbers_with(self, index: Value) -> list[Value]:
        """Returns the runtime scalars, using value `index` of the several that a launch may give for the last one."""
        return [*self.numbers[:-1], self._last_number[index]]

    def reserve(self, size: int) -> Value:
        """Reserves `size` bytes of the thread's scratch memory and returns their address."""
        address = self._scratch + self.scratch_bytes
        self.scratch_bytes += cdiv(size, CACHE_LINE) * CACHE_LINE
        return address

    def table(self, rows: int, dtypes: Sequence[torch.dtype]) -> Table:
        return Table(self, self.reserve(rows * Table.bytes_of_row(dtypes, self.lanes)), dtypes, self.lanes)

    def array(self, rows: int, dtype: torch.dtype, lanes: int = 0) -> Array:
        return Array(self, self.reserve(rows * Table.bytes_of_row([dtype], lanes)), dtype, lanes)

    def raise_flag(self) -> None:
        self.store(self._counter + 8, self.constant(1))

    def return_if_cancelled(self) -> None:
        """Emits a return from the whole kernel if it is cancelled, so that it never reads half-written scratch."""
        self.return_if(self.load_latest(self._tasks_address).eq(0))

    def cancellable(self, loop: Iterator[Value]) -> Iterator[Value]:
        for index in loop:
            self.return_if_cancelled()
            yield index

    def long_range(self, start: Like, stop: Like, step: Like = 1) -> Iterator[Value]:
        """A `range` that checks for cancellation at every iteration."""
        return self.cancellable(self.range(start, stop, step))

    def range_in_strips(self, start: Like, stop: Like) -> Iterator[Value]:
        """A `range` that checks for cancellation every `STRIP` iterations, for a body that a check would slow down."""
        for first in self.long_range(start, stop, STRIP):
            yield from self.range(first, (first + STRIP).at_most(self.integer(stop)))

    def tasks(self) -> Iterator[Value]:
        task = Variable(self, self.take_ticket(self._counter))
        with self.as_long_as(lambda: task.value < self.load_latest(self._tasks_address)):
            yield task.value
            task.value = self.take_ticket(self._counter)

    def rows(self, series: Value) -> list[list[Row]]:
        """Returns the given series of every operand, grouped as the operands are."""
        operands = [each for group in self.groups for each in group]
        rest, addresses = Variable(self, series), Variables(self, [each.address for each in operands])
        for axis in self.range(0, self._axes):
            place = 3 + self._operands + axis * (1 + self._operands)
            index, rest.value = rest.value % self._layout[place], rest.value // self._layout[place]
            addresses.values = [at + index * self._layout[place + 1 + k] for k, at in enumerate(addresses.values)]
        found = addresses.values
        return [[Row(self, each.dtype, found[each.number], each.stride) for each in group] for group in self.groups]

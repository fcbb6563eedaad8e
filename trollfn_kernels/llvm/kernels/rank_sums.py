"""The kernel for sums over the ranks of a window's values. It updates the ranks as the window moves.

A *ring* holds the window's keys and their standings, each at its position modulo the ring's size. Its other slots hold
NaN and 0. One pass over the ring lets one key leave and another enter. Standings are whole numbers, so a key that has
left leaves no trace.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from torch import Tensor

from trollfn._ir.monoids import Dtypes
from trollfn._ir.selections import RankSums
from trollfn._ir.windows import WindowSpec
from trollfn_kernels.layouts import cdiv
from trollfn_kernels.llvm.codegen.builder import Kernel, Row
from trollfn_kernels.llvm.codegen.functions import Array, Variable, Variables
from trollfn_kernels.llvm.codegen.instructions import written
from trollfn_kernels.llvm.codegen.values import Value, where
from trollfn_kernels.llvm.runtime import machine
from trollfn_kernels.llvm.runtime.launching import Compiled, compiled, dtypes_of, launch
from trollfn_kernels.llvm.runtime.memory import Group

LONGEST = math.inf  # the longest window that this kernel takes
STRETCH = 2048  # the steps that a task's outputs span, unless windows are long


class _Settings(NamedTuple):
    parts: int
    stretch: int
    before: int
    after: int
    skip: int
    length: int
    longest: int
    vectors: int  # in the ring: a power of two


def _plus_sign(total: Value, a: Value, b: Value) -> Value:
    """Adds the sign of a - b, which is 0 if either is NaN."""
    return where(a < b, total - 1, where(a > b, total + 1, total))


class _Ring:
    """The keys and standings of the window [low, high), and how many of its positions count."""

    def __init__(self, code: Kernel, form: RankSums, series: list[Row]) -> None:
        self._code, self._form, self._series = code, form, series
        size = code.settings.vectors * (code.lanes * form.real.itemsize)
        planes = [Array(code, code.spare + size * index, form.real, code.lanes) for index in range(2 * len(series))]
        self._keys, self._standings = planes[: len(series)], planes[len(series) :]
        self.low, self.high, self.count = (Variable(code, code.constant(0)) for _ in range(3))
        for row in code.range_in_strips(0, code.settings.vectors):
            self._empty(row)

    def _empty(self, row: Value) -> None:
        for keys, standings in zip(self._keys, self._standings, strict=True):
            keys[row], standings[row] = (self._code.filled(each, self._form.real) for each in (math.nan, 0))

    def _rows(self) -> Iterator[Value]:
        code = self._code
        for row in code.range_in_strips(self.low.value // code.lanes, (self.high.value + code.lanes - 1) // code.lanes):
            yield row & code.settings.vectors - 1

    def _keys_at(self, position: Value, is_wanted: Value) -> list[Value]:
        values = [row.load(where(is_wanted, position, 0)) for row in self._series]
        return [where(is_wanted, key, math.nan) for key in written(self._code, self._form.keys, values, ())]

    def _put(self, position: Value, keys: Sequence[Value], standings: Sequence[Value]) -> None:
        code = self._code
        slot = position & code.settings.vectors * code.lanes - 1
        for plane, value in zip([*self._keys, *self._standings], [*keys, *standings], strict=True):
            Array(code, plane.address, self._form.real)[slot] = value

    def _step_toward(self, low: Value, high: Value) -> None:
        code, real, start, stop = self._code, self._form.real, self.low.value, self.high.value
        leaves, enters = (start < low) | (stop > high), (stop < high) | (start > low)
        leaving, entering = where(start < low, start, stop - 1), where(stop < high, stop, start - 1)
        old, new = self._keys_at(leaving, leaves), self._keys_at(entering, enters)
        with code.when(leaves):
            self._put(leaving, [code.constant(math.nan, real)] * len(old), [code.constant(0, real)] * len(old))
        above = [Variable(code, code.filled(0, real)) for _ in new]
        for row in self._rows():
            for index, (keys, standings) in enumerate(zip(self._keys, self._standings, strict=True)):
                held = keys[row]
                gain = _plus_sign(code.filled(0, real), held, new[index])
                standings[row] = _plus_sign(standings[row] + gain, old[index], held)
                above[index].value += gain
        with code.when(enters):
            self._put(entering, new, [-each.value.total() for each in above])
        self.count.value += code.integer(new[0].eq(new[0])) - code.integer(old[0].eq(old[0]))
        self.low.value = start + code.integer(start < low) - code.integer((start > low) & (stop >= high))
        self.high.value = stop + code.integer(stop < high) - code.integer((stop > high) & (start >= low))

    def move_to(self, low: Value, high: Value) -> None:
        code = self._code
        with code.when(abs(low - self.low.value).at_least(abs(high - self.high.value)) >= high - low):
            for row in self._rows():  # Starting afresh takes no more steps.
                self._empty(row)
            self.low.value, self.high.value, self.count.value = low, low, code.constant(0)
        with code.as_long_as(lambda: self.low.value.ne(low) | self.high.value.ne(high)):
            code.return_if_cancelled()
            self._step_toward(low, high)

    def totals(self) -> list[Value]:
        code, terms = self._code, self._form.terms
        totals = Variables(code, [code.filled(0, dtype) for dtype in terms.dtypes])
        for row in self._rows():
            added = written(code, terms, [each[row] for each in self._standings], code.numbers)
            totals.values = [a + b for a, b in zip(totals.values, added, strict=True)]
        return [each.total() for each in totals.values]


@functools.cache
def _kernel(target: machine.Target, form: RankSums, numbers: int, *groups: Dtypes) -> Compiled:
    code = Kernel(target, _Settings, groups, numbers=numbers)
    settings = code.settings
    for task in code.tasks():
        (output,), series, limits = code.rows(task // settings.parts)
        ring, first = _Ring(code, form, series), settings.skip + task % settings.parts * settings.stretch
        for at in code.long_range(first, (first + settings.stretch).at_most(code.length)):
            given = [code.integer(each.load(at)) for each in limits]
            ends = given[:2] or (at - settings.before, at + settings.after + 1)
            low, high = (each.clamp(0, settings.length) for each in ends)
            high = high.clamp(low, low + settings.longest)
            ring.move_to(low, high)
            window = [ring.count.value, high - low, given[3] if len(given) > 3 else code.numbers[0]]
            output.store(at, *written(code, form.finish, window, ring.totals(), code.numbers))
    return compiled(code)[0]


def write(output: Tensor, form: RankSums, inputs: Group, spec: WindowSpec, numbers: Sequence[float]) -> None:
    target, groups = machine.host(), ([output], inputs, spec.limits)
    length, count = inputs[0].shape[-1], output.shape[-1]
    stretch = cdiv(max(STRETCH, 8 * spec.longest) * count, length)
    parts, vectors = cdiv(count - spec.skip, stretch), 1 << cdiv(spec.longest, target.lanes).bit_length()
    before, after = min(spec.before, length), min(spec.after, length)
    launch(
        _kernel(target, form, len(numbers), *map(dtypes_of, groups)),
        output.numel() // count * parts,
        _Settings(parts, stretch, before, after, spec.skip, length, spec.longest, vectors),
        [each for group in groups for each in group],
        numbers=numbers,
        effort=spec.longest * min(spec.longest, cdiv(length, count)),
        spare=2 * len(inputs) * vectors * target.lanes * form.real.itemsize,
    )

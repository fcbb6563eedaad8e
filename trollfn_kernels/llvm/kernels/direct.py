"""The direct kernel, for statistics that cannot be computed by merging states.

Lanes are consecutive outputs. Each pass of the statistic is a loop over the *slots* of their windows, which are the
offsets within a window.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import torch

from trollfn._ir.direct import DirectForm, Operands, Pass, Use
from trollfn._ir.monoids import Dtypes
from trollfn._ir.windows import WindowSpec
from trollfn_kernels.layouts import cdiv
from trollfn_kernels.llvm.codegen import formats
from trollfn_kernels.llvm.codegen.builder import Kernel, Row
from trollfn_kernels.llvm.codegen.functions import Array, Variable, Variables
from trollfn_kernels.llvm.codegen.instructions import written
from trollfn_kernels.llvm.codegen.values import Value, where
from trollfn_kernels.llvm.runtime import machine
from trollfn_kernels.llvm.runtime.launching import Compiled, compiled, dtypes_of, launch
from trollfn_kernels.llvm.runtime.memory import Group

STRETCH = 2048  # outputs in a task
BLOCK = 64  # slots that are summed separately, so that a long window's sum loses few digits

Values = list[Value]


class _Settings(NamedTuple):
    parts: int
    stretch: int
    before: int
    after: int
    slots: int
    skip: int
    length: int
    outputs: int
    staged: int  # how many positions a `_Stage` holds


def _padded(form: DirectForm, inside: Value, values: Values) -> Values:
    return [where(inside, each, form.padding if each.dtype.is_floating_point else 0) for each in values]


def _merged(use: Use, a: Values, b: Values) -> Values:
    return [old.at_least(new) if use is Use.GREATEST else old + new for old, new in zip(a, b, strict=True)]


class _Stage:
    """Holds the items for a stretch of outputs, computed once and contiguous whatever the strides and dtypes."""

    def __init__(self, code: Kernel, form: DirectForm, address: Value) -> None:
        self.code, self.form, self.planes = code, form, {}
        for each in form.each:
            self.planes[each] = []
            for dtype in each.lift.dtypes:
                self.planes[each].append((address, dtype))
                address += code.settings.staged * dtype.itemsize

    @staticmethod
    def bytes_of_position(form: DirectForm) -> int:
        return sum(dtype.itemsize for each in form.each for dtype in each.lift.dtypes)

    def fill(self, rows: Sequence[Row], start: Value, stop: Value) -> None:
        code, length = self.code, self.code.settings.length
        for first in code.long_range(start, stop, code.lanes):
            positions = first + code.iota()
            read = [row.load_run(positions.clamp(0, length - 1)) for row in rows]
            values = _padded(self.form, positions.indexes(length), read)
            for each, planes in self.planes.items():
                for (address, dtype), field in zip(planes, written(code, each.lift, values, [positions]), strict=True):
                    code.store(address + (first - start) * dtype.itemsize, field)

    def items(self, each: Pass, place: Value) -> Values:
        return [self.code.load(at + place * dtype.itemsize, dtype, self.code.lanes) for at, dtype in self.planes[each]]


class _Windows:
    """The windows of a vector of outputs. A lane's slot s is position `origin` + s, staged at index `place` + s."""

    def __init__(
        self, stage: _Stage, rows: list[Row], weights: list[Row], limits: Values, positions: Value, place: Value
    ) -> None:
        self.code, self.stage, self.rows, self.weights, self.place = stage.code, stage, rows, weights, place
        settings, self.has_bounds, self.has_queries = self.code.settings, len(limits) == 2, len(limits) > 2
        ends = limits[:2] or (positions - settings.before, positions + settings.after + 1)
        low, high = self.low, self.high = [each.clamp(0, settings.length) for each in ends]
        self.described = [low, (high - low).at_least(0), *limits[3:]]
        if self.has_queries:  # Without weights, its slots count from its own position, so most are negative.
            self.origin = limits[2] - settings.before if weights else limits[2].clamp(0, settings.length)
            self.are_neighbours = self.origin.eq(self.origin.lane(0) + self.code.iota()).reduced("and")
        else:
            self.origin = positions - settings.before
        least = -settings.length if self.has_queries and not weights else self.code.constant(0)
        self.stop = where(low < high, high - self.origin, least).reduced("smax").at_most(settings.slots)
        self.first = where(low < high, low - self.origin, self.stop).reduced("smin").at_least(least)

    def _read(self, row: Row, slot: Value) -> Value:
        """Reads one slot of the queries. Those of a tensor of windows are neighbours, so they take one load."""
        code, start, length = self.code, self.origin.lane(0) + slot, self.code.settings.length
        is_run = self.are_neighbours & row.stride.eq(row.dtype.itemsize) & (start >= 0) & (start + code.lanes <= length)
        value = Variable(code, code.filled(0, formats.held(row.dtype)))
        with code.when(is_run):
            value.value = formats.decoded(code.load(row.at(start), formats.raw(row.dtype), code.lanes), row.dtype)
        with code.when(~is_run):
            value.value = row.load((self.origin + slot).clamp(0, length - 1))
        return value.value

    def terms(self, each: Pass, known: Values, slot: Value) -> Values:
        code, at = self.code, self.origin + slot
        inside = (at >= self.low) & (at < self.high)
        if self.has_queries:
            values = [self._read(row, slot) for row in self.rows]
            item = written(code, each.lift, _padded(self.stage.form, inside, values), [at])
        else:
            item = self.stage.items(each, self.place + slot)
        terms = written(code, each.terms, item, [row.load(slot) for row in self.weights], known)
        return [where(inside, term, 0) for term in terms] if self.has_bounds else terms

    def totals(self, each: Pass, known: Values) -> Values:
        """Reduces a pass's terms over each window.

        Blocks begin at the same slots for every output, so that its rounding does not depend on the other lanes.
        """
        code, zeros = self.code, [self.code.filled(0, dtype) for dtype in each.terms.dtypes]
        totals = Variables(code, zeros)
        for start in code.long_range(self.first & -BLOCK, self.stop, BLOCK):
            block = Variables(code, zeros)
            for slot in code.range(start.at_least(self.first), (start + BLOCK).at_most(self.stop)):
                block.values = _merged(each.use, block.values, self.terms(each, known, slot))
            totals.values = _merged(each.use, totals.values, block.values)
        return totals.values

    def add_to_weights(self, each: Pass, known: Values, shares: Array) -> None:
        for slot in self.code.long_range(self.first, self.stop):
            shares[slot] += self.terms(each, known, slot)[0]

    def add_to_values(self, each: Pass, known: Values, total: Row) -> None:
        """Adds each term to `total` at its position, one lane at a time since two lanes may share a position."""
        for slot in self.code.long_range(self.first, self.stop):
            (term,), at = self.terms(each, known, slot), (self.origin + slot).clamp(0, self.code.settings.length - 1)
            for lane in range(self.code.lanes):
                total.add(at.lane(lane), term.lane(lane))


def _store(code: Kernel, row: Row, first: Value, stop: Value, value: Value) -> None:
    with code.when(first + code.lanes <= stop):
        row.store_run(first + code.iota(), value)
    with code.when(first + code.lanes > stop):
        lanes = code.array(code.lanes, value.dtype)
        code.store(lanes.address, value)
        for position in code.range(first, stop):
            row.store(position, lanes[position - first])


def _write_part(stage: _Stage, shares: Array, groups: list[list[Row]], part: Value) -> None:
    code, form, settings = stage.code, stage.form, stage.code.settings
    outputs, by_weights, by_values, values, sides, weights, limits = groups
    start = (part * settings.stretch).at_least(settings.skip)
    stop = ((part + 1) * settings.stretch).at_most(settings.outputs)
    for slot in code.long_range(0, settings.slots) if by_weights else ():
        shares[slot] = code.filled(0, form.real)
    if len(limits) <= 2:
        with code.when(start < stop):
            stage.fill(values, start - settings.before, stop + settings.after + code.lanes)
    for first in code.long_range(start, stop, code.lanes):
        positions = first + code.iota()
        given, beside = ([row.load_run(positions.at_most(stop - 1)) for row in group] for group in (limits, sides))
        windows = _Windows(stage, values, weights, [each.to(torch.int64) for each in given], positions, first - start)
        beside, totals = [where(positions < stop, each, 0) for each in beside], []
        for each in form.each:
            known = written(code, each.prepare, windows.described, beside, totals, code.numbers)
            if each.use is Use.TO_WEIGHTS:
                windows.add_to_weights(each, known, shares)
            elif each.use is Use.TO_VALUES:
                windows.add_to_values(each, known, *by_values)
            else:
                totals += windows.totals(each, known)
        results = written(code, form.finish, windows.described, beside, totals, code.numbers)
        for output, result in zip(outputs, results, strict=True):
            _store(code, output, first, stop, result)
    for slot in code.long_range(0, settings.slots) if by_weights else ():
        by_weights[0].store(part * settings.slots + slot, shares[slot].total())


@functools.cache
def _kernel(target: machine.Target, form: DirectForm, numbers: int, *groups: Dtypes) -> Compiled:
    code = Kernel(target, _Settings, groups, numbers=numbers)
    shares = Array(code, code.spare, form.real, code.lanes)  # each lane's total for each weight
    stage = _Stage(code, form, shares.from_row(code.settings.slots * len(groups[1])).address)
    for task in code.tasks():
        _write_part(stage, shares, code.rows(task // code.settings.parts), task % code.settings.parts)
    return compiled(code)[0]


def run(form: DirectForm, outputs: Group, operands: Operands, spec: WindowSpec, numbers: Sequence[float]) -> None:
    (values, sides, weights, by_weights, by_values), target = operands, machine.host()
    batch, length, count = values[0].shape[:-1], values[0].shape[-1], (outputs or sides)[0].shape[-1]
    before, after = (each if weights else min(each, length) for each in (spec.before, spec.after))
    slots = length if spec.has_queries and not weights else max(before + after + 1, 0)
    # Any two queries may overlap, so one task adds to all of a series' values.
    stretch = count if by_values else min(count, max(STRETCH, 8 * slots * len(by_weights)))
    parts, staged = cdiv(count, stretch), 0 if spec.has_queries else stretch + slots + 2 * target.lanes
    partial = [each.new_empty((*batch, parts * slots)) for each in by_weights]
    groups = (outputs, partial, by_values, values, sides, weights, spec.limits)
    tensors = [each for group in groups for each in group]
    launch(
        _kernel(target, form, len(numbers), *map(dtypes_of, groups)),
        batch.numel() * parts,
        _Settings(parts, stretch, before, after, slots, spec.skip, length, count, staged),
        tensors,
        numbers=numbers,
        effort=(1 + spec.longest / 8) * count / tensors[0].shape[-1],
        spare=staged * _Stage.bytes_of_position(form) + len(partial) * slots * target.lanes * form.real.itemsize,
    )
    for total, each in zip(by_weights, partial, strict=True):
        total += each.unflatten(-1, (parts, slots)).sum(-2)

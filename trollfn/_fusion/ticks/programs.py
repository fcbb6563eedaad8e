"""Writes the program of one kernel of a tick, from nodes that treat each series alone."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from trollfn._fusion.graph import Layout, Node, Value
from trollfn._fusion.pointwise import applied, is_pointwise, name_of
from trollfn._fusion.ticks.calls import Stateful
from trollfn._fusion.ticks.packing import Packing, Place
from trollfn._fusion.ticks.planes import Planes
from trollfn._fusion.ticks.statistics import CURRENT, Symbols
from trollfn._ir.program import Program
from trollfn._ir.ticks import Cell, Copy, Loop, Operand, TickProgram, TickTape, inlined
from trollfn._ir.tracer import tracing

_FILLED = {"ones": 1, "new_ones": 1, "zeros": 0, "new_zeros": 0}


class Stored(NamedTuple):
    """Names a buffer of the state as an operand: the one before the tick, or with `is_next` the one after it."""

    buffer: int
    is_next: bool


def fits_a_kernel(node: Node, planes: Planes) -> bool:
    if isinstance(node.op, Stateful):
        return True
    if node.is_pinned or not node.results or not all(map(planes.of, node.results)):
        return False
    if is_pointwise(node):
        return all(planes.broadcast(each, node.results[0].layout) for each in node.operands)
    return name_of(node) in _FILLED or planes.moved(node) is not None


class _Writer:
    def __init__(self, planes: Planes, packing: Packing) -> None:
        self.tape, self._planes, self._packing, self.places = TickTape(), planes, packing, dict(packing.places)
        self._symbols: dict[Value, list[Any]] = {}
        self.folds: dict[str, dict[int, list[Any]]] = {}  # for each kind of loop, its carry after some ages
        self.kept: dict[tuple[int, int], Any] = {}  # the values for some slots of the next buffers
        self.windows: dict[tuple[int, int], Place] = {}  # by their buffers and ends

    def in_state(self, buffer: int, slot: int, is_next: bool = False) -> Cell:
        dtype, is_shared, _ = self._packing.buffers[buffer]
        return self.tape.cell(Stored(buffer, is_next), Operand(dtype, is_shared), slot)

    def in_value(self, value: Value, plane: int) -> Cell:
        is_shared = self._planes.is_shared(math.prod(value.layout.shape))
        return self.tape.cell(value, Operand(value.layout.dtype, is_shared), plane)

    def symbols(self, value: Value) -> list[Any]:
        if value.number is not None:
            return [self.tape.constant(value.number, value.layout.dtype)]
        if value not in self._symbols:
            self._symbols[value] = [self.tape.load(self.in_value(value, at)) for at in range(self._planes.of(value))]
        return self._symbols[value]

    def _broadcast(self, value: Value, layout: Layout) -> list[Any]:
        return [self.symbols(value)[at] for at in self._planes.broadcast(value, layout) or ()]

    def _of_stateful(self, node: Node) -> list[list[Any]]:
        inputs = list(zip(*[self._broadcast(each, node.op.batch) for each in node.arguments], strict=True))
        results = [node.op.rule.write(_Past(self, node.op, plane, each), each) for plane, each in enumerate(inputs)]
        # An op's result may hold several answers, as one of quantiles does. All planes of each are neighbours.
        answers = iter(symbol for answer in zip(*results, strict=True) for symbol in answer)
        return [[next(answers) for _ in range(self._planes.of(each))] for each in node.results]

    def _results(self, node: Node) -> list[list[Any]]:
        if isinstance(node.op, Stateful):
            return self._of_stateful(node)
        (first, *_), count = node.results, self._planes.of(node.results[0])
        if name_of(node) in _FILLED:
            return [[self.tape.constant(_FILLED[name_of(node)], first.layout.dtype)] * count]
        if (moved := self._planes.moved(node)) is not None:
            return [[self.symbols(value)[plane] for value, plane in each] for each in moved]
        operands = {each: self._broadcast(each, first.layout) for each in node.operands}
        return [[applied(node, {each: operands[each][at] for each in operands}.__getitem__) for at in range(count)]]

    def write(self, node: Node, outputs: Sequence[Value]) -> None:
        for value, symbols in zip(node.results, self._results(node), strict=True):
            self._symbols[value] = [each.to(value.layout.dtype) for each in symbols]
            for plane, symbol in enumerate(symbols if value in outputs else ()):
                self.tape.store(self.in_value(value, plane), symbol)

    def write_next_state(self, slid: set[tuple[int, int]]) -> None:
        """This comes after every read, so that the next buffers may be the old ones."""
        for place in [place for end, place in self.windows.items() if end not in slid and place.longest > 1]:
            first = place.slot(place.longest, 0)
            cells = self.in_state(place.buffer, first, True), self.in_state(place.buffer, first + place.planes)
            self.tape.copy(Copy(*cells, (place.longest - 1) * place.planes))
        slid.update(self.windows)
        for (buffer, slot), symbol in self.kept.items():
            self.tape.store(self.in_state(buffer, slot, True), symbol)


class _Past:
    """The `Past` of one plane of a call. Making it adds the new step to the call's windows."""

    def __init__(self, writer: _Writer, op: Stateful, plane: int, inputs: Symbols) -> None:
        self.tape, self._writer, self._plane = writer.tape, writer, plane
        self._windows = [writer.places[op.key, name] for name in op.rule.windows]
        self._carried = [writer.places[op.key, name] for name in op.rule.carried]
        is_current = self.tape.constant(True, torch.bool)
        self._newest = [is_current if name == CURRENT else inputs[at] for at, name in enumerate(op.rule.windows)]
        for place, symbol in zip(self._windows, self._newest, strict=True):
            writer.windows[place.buffer, place.end] = place
            writer.kept[place.buffer, place.slot(1, plane)] = symbol

    def _cell(self, place: Place, age: int) -> Cell:
        return self._writer.in_state(place.buffer, place.slot(age, self._plane))

    def at_age(self, age: int) -> list[Any]:
        return [self.tape.load(self._cell(each, age)) for each in self._windows] if age else self._newest

    def fold(self, body: Program, ages: range, first: Symbols, fixed: Symbols = ()) -> list[Any]:
        """A longer window goes on from the carry of a shorter one, so that nested windows cost as much as one."""
        sources = tuple([(self._cell(each, 0), each.planes) for each in self._windows])
        kind = body, sources, ages.start, [self.tape.steps[each.index] for each in (*first, *fixed)]
        known = self._writer.folds.setdefault(repr(kind), {ages.start: list(first)})
        if ages.start == 0 and 1 not in known:  # The new step is in registers, and not in the state yet.
            known[1] = inlined(self.tape, body, self._newest, [0], first, fixed)
        start = max(each for each in known if each <= ages.stop)
        if start < ages.stop:
            known[ages.stop] = self.tape.loop(Loop(body, sources, range(start, ages.stop)), known[start], fixed)
        return known[ages.stop]

    def _carried_slots(self) -> list[tuple[int, int]]:
        return [
            (each.buffer, each.slot(age, self._plane)) for each in self._carried for age in range(each.steps, 0, -1)
        ]

    def carried(self) -> list[Any]:
        return [self.tape.load(self._writer.in_state(*each)) for each in self._carried_slots()]

    def carry(self, values: Symbols) -> None:
        self._writer.kept.update(zip(self._carried_slots(), values, strict=True))


def program_of(
    nodes: Sequence[Node], outputs: Sequence[Value], planes: Planes, packing: Packing, slid: set[tuple[int, int]]
) -> tuple[TickProgram, list[Value | Stored]]:
    """Returns the program, and what each of its operands is. `slid` collects the windows that a kernel moves on."""
    writer = _Writer(planes, packing)
    with tracing():
        for node in nodes:
            writer.write(node, outputs)
    writer.write_next_state(slid)
    return writer.tape.finished(), writer.tape.names

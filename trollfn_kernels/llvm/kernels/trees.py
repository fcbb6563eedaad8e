"""A segment tree of states over each series, and the decomposition of a vector of ranges into its nodes.

A *leaf* is the state of `LEAF` consecutive positions, and each higher node merges `FAN` nodes. Only complete leaves and
nodes exist. The lanes are consecutive outputs, whose ranges mostly overlap. So each node is read once for all lanes,
and masked off in the lanes that do not need it.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import torch

from trollfn._ir.monoids import Reduction
from trollfn_kernels.layouts import cdiv
from trollfn_kernels.llvm.codegen.builder import Kernel, Row
from trollfn_kernels.llvm.codegen.functions import Table, Variable, Variables
from trollfn_kernels.llvm.codegen.lanes import Lanes, stretch_for
from trollfn_kernels.llvm.codegen.states import States, Values
from trollfn_kernels.llvm.codegen.values import Like, Value, where
from trollfn_kernels.llvm.kernels.window import CHUNK
from trollfn_kernels.llvm.runtime import machine
from trollfn_kernels.llvm.runtime.launching import Compiled, launch
from trollfn_kernels.llvm.runtime.memory import Group

LEAF_BITS, FAN_BITS = 4, 3
LEAF, FAN = 1 << LEAF_BITS, 1 << FAN_BITS
STRETCH = 4096  # positions in a task, unless it needs more
_WIDEST_SWEEP = 5  # in piece sizes: lanes whose pieces lie further apart read them separately


class Settings(NamedTuple):
    parts: int
    stretch: int
    nodes: int  # in a series' tree
    levels: int
    before: int
    after: int
    steps: int  # the length of the inputs
    outputs: int
    turn: int = 0
    skip: int = 0


class Piece(NamedTuple):
    """Each lane's range [start, stop) of positions or nodes. It is shorter than one leaf or one parent node."""

    start: Value
    stop: Value


def settings_for(length: int, outputs: int, before: int, after: int, stretch: int = STRETCH) -> Settings:
    """Returns the settings for a tree over `length` steps. `parts` counts stretches of the inputs, not the outputs."""
    leaves = length // LEAF
    nodes, levels = cdiv(leaves * FAN, FAN - 1), cdiv(leaves.bit_length(), FAN_BITS)
    reach = min(before, length), max(min(after, length), -length)
    return Settings(cdiv(length, stretch), stretch, nodes, levels, *reach, length, outputs)


def bytes_of_node(reduction: Reduction) -> int:
    return Table.bytes_of_row(reduction.fields)


def _rounded_up(position: Value, bits: Like) -> Value:
    return -(-position >> bits)


def _ends(low: Value, high: Value, bits: int) -> tuple[Piece, Piece]:
    """Returns the pieces left at both ends of a range once its aligned groups of 2**bits are removed."""
    first = _rounded_up(low, bits) << bits
    return Piece(low, first.at_most(high)), Piece((high >> bits << bits).at_least(first), high)


class Tree:
    """The tree of one series. The kernel's first buffer holds all the trees, each level by level from the leaves."""

    def __init__(self, states: States, series: Value, inputs: list[Row]) -> None:
        self.states, self.code, self.series, self.inputs = states, states.code, series, inputs
        self.settings = self.code.settings
        self.nodes = self.table(0, states.dtypes)

    def table(self, buffer: int, dtypes: tuple[torch.dtype, ...]) -> Table:
        """Returns this series' table in the given buffer, with a row for each node."""
        start = self.series * self.settings.nodes * Table.bytes_of_row(dtypes)
        return Table(self.code, self.code.buffers[buffer] + start, dtypes)

    def first_of(self, level: Value) -> Value:
        nodes: Value = self.settings.nodes
        return nodes - (nodes >> level * FAN_BITS)

    def count_of(self, level: Value) -> Value:
        steps: Value = self.settings.steps
        return steps >> LEAF_BITS + level * FAN_BITS

    def item(self, position: Value, wanted: Value | None = None) -> Values:
        index = position.to(self.states.reduction.index)
        valid, *values = self.states.item([row.load(position) for row in self.inputs], index, self.settings.steps)
        return [valid if wanted is None else valid & wanted, *values]

    def vectors(self, start: Like, stop: Value) -> Iterator[Value]:
        """Yields the integers in [start, stop) as vectors. The last integer is repeated to fill the last vector."""
        for first in self.code.long_range(start, stop, self.code.lanes):
            yield (first + self.code.iota()).at_most(stop - 1)

    def leaves_in(self, part: Value) -> Iterator[Value]:
        size = self.settings.stretch // LEAF
        return self.vectors(part * size, ((part + 1) * size).at_most(self.settings.steps // LEAF))

    def children(self, level: Value, node: Value) -> tuple[Value, Value]:
        """Returns the node's row and the row of its first child."""
        return self.first_of(level) + node, self.first_of(level - 1) + node * FAN

    def ranges(self, outputs: Value, bounds: list[Row]) -> tuple[Value, Value]:
        """Returns each output's range [low, high), clamped to the series whatever `bounds` holds."""
        low, high = [each.load_run(outputs) for each in bounds[:2]] or (
            outputs - self.settings.before,
            outputs + self.settings.after + 1,
        )
        index, length = self.states.reduction.index, self.settings.steps.to(self.states.reduction.index)
        low, high = low.to(index).clamp(0, length), high.to(index).clamp(0, length)
        return low, high.at_least(low)

    def own(self, outputs: Value, bounds: list[Row], wanted: Collection[int]) -> tuple[dict[int, Value], Value]:
        """Returns the `wanted` inputs at each output's current position, and that position.

        Queries give their positions after their bounds, in `bounds[2]`.
        """
        index = self.states.reduction.index
        if len(bounds) < 3:
            return {at: self.inputs[at].load_run(outputs) for at in wanted}, outputs.to(index)
        positions = bounds[2].load_run(outputs).to(torch.int64).clamp(0, self.settings.steps - 1)
        return {at: self.inputs[at].load(positions) for at in wanted}, positions.to(index)

    def loose_ends(self, low: Value, high: Value) -> tuple[Piece, Piece]:
        return _ends(low, high, LEAF_BITS)

    def pieces(self, low: Value, high: Value) -> Iterator[Piece]:
        """Yields the nodes between the loose ends, oldest first: up the levels on one side, then down the other."""
        levels = self.settings.levels
        for turn in self.code.range(0, 2 * levels):
            level = turn.at_most(2 * levels - 1 - turn)
            bits, first = (LEAF_BITS + level * FAN_BITS).to(low.dtype), self.first_of(level).to(low.dtype)
            older, newer = _ends(_rounded_up(low, bits), high >> bits, FAN_BITS)
            yield Piece(*(where(turn < levels, a, b) + first for a, b in zip(older, newer, strict=True)))

    def sweep(self, piece: Piece, size: int) -> Iterator[tuple[Value, Value]]:
        """Yields in order each index in any lane's piece, with a mask of the lanes whose piece contains it.

        The loop takes fewer than 2 * `size` iterations per lane.
        """
        code, start, stop = self.code, Variable(self.code, piece.start), piece.stop
        with code.as_long_as(lambda: (start.value < stop).reduced("or")):
            pending = start.value < stop
            first = where(pending, start.value, torch.iinfo(stop.dtype).max).reduced("smin")
            last = where(pending & (start.value <= first + size), stop, 0).reduced("smax")
            for at in code.range(first, last):
                yield at, (start.value <= at.to(stop.dtype)) & (at.to(stop.dtype) < stop)
            start.value = start.value.at_least(last)

    def visit(self, piece: Piece, size: int) -> Iterator[tuple[Value, Value]]:
        """Like `sweep`, but if the pieces lie far apart each lane reads its own. The loop's body is emitted twice."""
        code, (start, stop) = self.code, piece
        last = where(start < stop, stop, 0).reduced("smax")
        lie_apart = ((start < stop) & (start < last - _WIDEST_SWEEP * size)).reduced("or")
        with code.when(~lie_apart):
            yield from self.sweep(piece, size)
        with code.when(lie_apart):
            for k in code.range(0, (stop - start).reduced("smax")):
                at = start + k.to(start.dtype)
                yield where(at < stop, at, last - 1), at < stop


def tasks_of(code: Kernel) -> Iterator[tuple[Value, Value]]:
    """Yields the series and the part of each task."""
    for task in code.tasks():
        yield task // code.settings.parts, task % code.settings.parts


def write_leaves(code: Kernel, reduction: Reduction) -> Kernel:
    """Builds the kernel that computes leaves from its second group of operands. Each lane scans whole leaves."""
    states, settings = States(code, reduction), code.settings
    nowhere = code.reserve(bytes_of_node(reduction))  # for the leaves beyond a series' end
    for task in code.tasks():
        lanes = Lanes(code, task, settings.stretch, length=settings.steps)
        nodes = Tree(states, lanes.series, []).nodes
        for offset in code.long_range(0, settings.stretch, CHUNK):
            count = (settings.stretch - offset).at_most(CHUNK)
            tiles = lanes.load(code.groups[1], CHUNK, offset, count, reduction.padding)
            states.watch(tiles, count)
            for start in code.range(0, count, LEAF):
                state, first = Variables(code, states.empty()), lanes.starts + offset + start
                for k in code.range(0, LEAF):
                    item = states.item(
                        [tile[start + k] for tile in tiles], (first + k).to(reduction.index), settings.steps
                    )
                    state.values = states.push(state.values, item)
                places = where(
                    first + LEAF <= settings.steps, nodes.address + (first >> LEAF_BITS) * nodes.row_bytes, nowhere
                )
                Table(code, places, states.dtypes)[0] = state.values
    return code


def write_branches(code: Kernel, reduction: Reduction) -> Kernel:
    """Builds the kernel that computes the nodes above the leaves. Each task is one series."""
    states = States(code, reduction)
    for series in code.tasks():
        tree = Tree(states, series, [])
        for level in code.range(1, tree.settings.levels):
            for nodes in tree.vectors(0, tree.count_of(level)):
                (row, first), state = tree.children(level, nodes), Variables(code, states.empty())
                for k in code.range(0, FAN):
                    state.values = states.merge(state.values, tree.nodes[first + k])
                tree.nodes[row] = state.values
    return code


def grow(
    leaves: Compiled, branches: Compiled, settings: Settings, tensors: Group, buffers: Group, numbers: Sequence[float]
) -> None:
    """Builds the trees by launching the kernels of `write_leaves` and `write_branches`."""
    lanes, length = machine.host().lanes, tensors[0].shape[-1]
    series, effort = tensors[0].numel() // length, settings.steps / length
    stretch = cdiv(stretch_for(series, settings.steps, lanes, 0), LEAF) * LEAF
    tasks = cdiv(series * cdiv(settings.steps, stretch), lanes)
    launch(leaves, tasks, settings._replace(stretch=stretch), tensors, buffers, numbers, effort=effort)
    launch(branches, series, settings, tensors, buffers, numbers, effort=effort / 4)

"""The kernel for rolling reductions. It also computes scans, since an expanding window is one that has no tail.

A lane handles a *run* of at most `RUN` consecutive outputs at a time. From old to new, each of their windows is made of

    the tail     steps that only some of these windows hold, pushed one by one onto the front of the rest
    loose steps  what is left when the middle is cut into runs
    the middle   whole runs: a suffix of the last *block* of runs, and a prefix of this one (van Herk, Gil and Werman)
    the head     the steps of this run so far

A block has at most `BLOCK` runs, which bounds both scratch memory and rounding error. If the window is longer than a
block, each stretch is one block, and the steps that all its windows share form a *core* between the suffix and the
prefix. *Dry* launches, which write no outputs, compute the totals of blocks, and `planes` merges those into cores.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from trollfn._ir.monoids import Dtypes, Reduction
from trollfn._ir.windows import WindowSpec
from trollfn_kernels.layouts import cdiv
from trollfn_kernels.llvm.codegen.builder import Kernel
from trollfn_kernels.llvm.codegen.functions import Array, Variable, Variables
from trollfn_kernels.llvm.codegen.lanes import Lanes, stretch_for
from trollfn_kernels.llvm.codegen.states import SegmentedStates, States, Values
from trollfn_kernels.llvm.codegen.values import Value, where
from trollfn_kernels.llvm.kernels import planes
from trollfn_kernels.llvm.kernels.planes import Plane
from trollfn_kernels.llvm.runtime import machine
from trollfn_kernels.llvm.runtime.launching import Compiled, compiled, dtypes_of, launch
from trollfn_kernels.llvm.runtime.memory import Group

RUN = 16  # the most steps in a run. Longer runs would lose precision.
BLOCK = 64  # the most runs in a block
CHUNK = 256  # steps in a tile
_MERGE = 3  # the approximate cost of a merge, in pushes


class _Settings(NamedTuple):
    """The window kernel's settings. Offsets are relative to a stretch's start."""

    parts: int
    stretch: int
    run: int
    runs: int  # in a block
    first_block: int = 0  # the offset of the block before the first head
    has_tail: int = 1
    loose: int = 0
    after: int = 0
    origin: int = 0
    is_dry: int = 0  # A dry launch writes the first block's total to the plane, which otherwise holds the cores.
    plane_size: int = 0


class _Steps(NamedTuple):
    """Tiles of the inputs, and the position of their first row."""

    states: States
    tiles: list[Array]
    position: Value

    def item(self, row: Value) -> Values:
        return self.states.item([tile[row] for tile in self.tiles], self.position + row.to(self.position.dtype))

    def total(self, start: Value, count: Value) -> Values:
        code, states = self.states.code, self.states
        state = Variables(code, states.empty())
        for row in code.range(start, start + count):
            state.values = states.push(state.values, self.item(row))
        return state.values


class _Walk:
    def __init__(self, states: States, task: Value) -> None:
        self.states, self.code, self.settings = states, states.code, states.code.settings
        self.outputs, self.inputs, self.sides = self.code.groups
        self.lanes = Lanes(self.code, task, self.settings.stretch, self.settings.origin)
        self.has_tail = self.settings.has_tail.ne(0)
        self.block = self.code.table(BLOCK, states.dtypes)  # the last block's suffixes, replaced by this block's runs
        self.tails = self.code.table(RUN, states.dtypes)
        self.chunk = CHUNK // (self.settings.run * RUN) * self.settings.run * RUN  # Whole runs, and whole squares.

    def position(self, offset: Value) -> Value:
        return (self.lanes.starts + offset).to(self.states.reduction.index)

    def steps(self, offset: Value, count: Value) -> _Steps:
        tiles = self.lanes.load(self.inputs, CHUNK + 2 * RUN, offset, count, self.states.reduction.padding)
        return _Steps(self.states, tiles, self.position(offset))

    def total_first_block(self) -> None:
        code, run = self.code, self.settings.run
        size = self.settings.runs * run
        for offset in code.range(0, size, self.chunk):
            count = (size - offset).at_most(self.chunk)
            steps = self.steps(self.settings.first_block + offset, count)
            self.states.watch(steps.tiles, count)
            for row in code.range(0, count, run):
                self.block[(offset + row) // run] = steps.total(row, run)

    def turn_into_suffixes(self) -> None:
        suffix = Variables(self.code, self.states.empty())
        for index in self.code.backwards(0, self.settings.runs):
            suffix.values = self.block[index] = self.states.merge(self.block[index], suffix.values)

    def write_tails(self, middle: Values, steps: _Steps, row: Value) -> None:
        """Writes to `self.tails` the state of each output's window without its head."""
        code, states, last = self.code, self.states, self.settings.run - 1
        state = Variables(code, middle)
        with code.when(self.settings.loose > 0):
            state.values = states.merge(steps.total(row + last, self.settings.loose), middle)
        self.tails[last] = state.values
        for k in code.backwards(0, last):
            state.values = self.tails[k] = states.push(state.values, steps.item(row + k), front=True)

    def finishing(self, offset: Value, count: Value, results: list[Array]) -> Callable[[Value, Values, Values], None]:
        program = self.states.reduction.program("finish_both")
        tiles = [
            {at: self.lanes.load([group[at]], CHUNK, offset, count, 0)[0] for at in program.reads(name)}
            for name, group in (("own", self.inputs), ("sides", self.sides))
        ]
        first = self.position(offset)

        def finish(row: Value, old: Values, head: Values) -> None:
            own, sides = ({at: tile[row] for at, tile in each.items()} for each in tiles)
            values = self.states.finish(old, head, own, sides, first + row.to(first.dtype))
            for tile, value in zip(results, values, strict=True):
                tile[row] = value

        return finish

    def walk(self, core: Values) -> None:
        code, states, settings, run = self.code, self.states, self.settings, self.settings.run
        prefix, index = Variables(code, core), Variable(code, code.constant(0))
        results = [self.lanes.tile(each, CHUNK) for each in self.outputs]
        for offset in code.long_range(0, settings.stretch, self.chunk):
            count = (settings.stretch - offset).at_most(self.chunk)
            heads, finish = self.steps(offset + settings.after, count), self.finishing(offset, count, results)
            tail_offset = offset + settings.first_block - settings.loose - (run - 1)
            tails = self.steps(tail_offset, ((count + run - 1) // run * run + settings.loose) * settings.has_tail)
            states.watch(heads.tiles, count)
            # Only a stretch's first tail holds steps that come before both its first block and its heads.
            states.watch(tails.tiles, where(offset.eq(0), (settings.loose + run - 1) * settings.has_tail, 0))
            for row in code.range(0, count, run):
                with code.when(index.value.eq(settings.runs) & (settings.runs > 0)):
                    self.turn_into_suffixes()
                    prefix.values, index.value = states.empty(), code.constant(0)
                middle = Variables(code, prefix.values)
                with code.when(self.has_tail & (settings.runs > 0)):
                    middle.values = states.merge(self.block[index.value], prefix.values)
                self.tails[0] = middle.values
                with code.when(self.has_tail):
                    self.write_tails(middle.values, tails, row)
                head = Variables(code, states.empty())
                for k in code.range(0, run):
                    self.lanes.prefetch(self.outputs, offset + row + k)
                    self.lanes.prefetch([*self.inputs, *self.sides], offset + self.chunk + row + k)
                    head.values = states.push(head.values, heads.item(row + k))
                    finish(row + k, self.tails[k * settings.has_tail], head.values)
                with code.when(settings.runs > 0):
                    self.block[index.value] = head.values
                    prefix.values = states.merge(prefix.values, head.values)
                    index.value += 1
            self.lanes.store(self.outputs, results, offset, count)


@functools.lru_cache(maxsize=1024)
def _kernels(target: machine.Target, reduction: Reduction, segmented: bool, *groups: Dtypes) -> list[Compiled]:
    kind = SegmentedStates if segmented else States
    code = Kernel(target, _Settings, groups, buffers=1, numbers=reduction.numbers)
    states, settings = kind(code, reduction), code.settings
    plane = planes.Stored(states, code.buffers[0], settings.plane_size)
    for task in code.tasks():
        walk = _Walk(states, task)
        with code.when(walk.has_tail):
            walk.total_first_block()
            walk.turn_into_suffixes()
        with code.when(settings.is_dry.ne(0)):
            plane.store(task * code.lanes, walk.block[0])
        with code.when(settings.is_dry.eq(0)):
            walk.walk(plane.load(task * code.lanes))
    return compiled(code, planes.merging_kernel(target, kind, reduction))


def _run_for(window: int) -> int:
    def cost(run: int) -> float:
        loose = window % run
        return (loose + _MERGE * (3 + (loose > 0))) / run

    fitting = [run for run in range(RUN // 2, RUN + 1) if 2 * run <= window < (BLOCK + 2) * run]
    return window if window <= RUN else min(fitting, key=cost, default=RUN)


@functools.lru_cache(maxsize=1024)
def _settings(series: int, length: int, lanes: int, before: int, after: int, skip: int) -> tuple[_Settings, int]:
    """Returns the kernel's settings and the number of runs in a core."""
    before, after = min(before, length), min(after, length)
    if before + after < 0:
        before, after = length, -length  # An empty window is one that lies wholly before the series.
    span, window = RUN * BLOCK, before + after + 1
    if before >= length - 1 and not skip:
        stretch = min(span, length)
        parts = cdiv(length, stretch)
        core = BLOCK << (parts + cdiv(abs(after), span)).bit_length() if parts > 1 or after > 0 else 0
        return _Settings(parts, stretch, RUN, BLOCK, has_tail=0, after=after), core
    run = _run_for(window)
    whole, loose = divmod(window - run, run)
    runs = min(whole, BLOCK)
    stretch = min(span, length - skip) if whole > BLOCK else stretch_for(series, length - skip, lanes, window)
    parts = cdiv(length - skip, stretch)
    settings = _Settings(parts, stretch, run, runs, after - whole * run, loose=loose, after=after, origin=skip)
    return settings, whole - runs


def reduce_windows(
    reduction: Reduction, outputs: Group, inputs: Group, sides: Group, spec: WindowSpec, numbers: Sequence[float]
) -> None:
    target, groups = machine.host(), (outputs, [*inputs, *spec.limits], sides)
    kernel, merging = _kernels(target, reduction, bool(spec.limits), *map(dtypes_of, groups))
    tensors, length = [each for group in groups for each in group], outputs[0].shape[-1]
    series = outputs[0].numel() // length
    settings, core_runs = _settings(series, length, target.lanes, spec.before, spec.after, spec.skip)

    def run(its: _Settings, plane: Plane) -> Plane:
        tasks = cdiv(its.parts * series, target.lanes)
        launch(kernel, tasks, (*its[:-1], plane.size), tensors, [plane.memory] if plane.size else [], numbers)
        return plane

    if not core_runs:
        run(settings, planes.EMPTY)
        return
    merger, span = planes.Merger(merging, len(reduction.fields) + len(spec.limits), series, numbers), RUN * BLOCK

    def totals(origin: int, parts: int, runs: int) -> Plane:
        return run(_Settings(parts, span, RUN, runs, origin=origin, is_dry=1), merger.plane(parts))

    # A core is a few runs, and then whole blocks up to where its stretch's heads start.
    blocks, few = divmod(core_runs, BLOCK)
    lead = cdiv(settings.origin + settings.after, span)
    origin = settings.origin + settings.after - lead * span
    whole = totals(origin, cdiv(length - origin, span), BLOCK) if blocks else planes.EMPTY
    older = totals(settings.origin + settings.first_block + span, settings.parts, few) if few else planes.EMPTY
    run(settings, merger.followed_by_blocks(older, whole, lead - 1, blocks, settings.parts))

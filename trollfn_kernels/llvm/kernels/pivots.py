"""The kernel for reductions over bounds that all series share, as they do with one clock. Lanes are series.

It works as a queue made of two stacks does. A *pivot* cuts each window into a suffix of the steps before it, which a
table holds, and a prefix of the steps from it on, which grows. When a window starts after the pivot, the pivot moves to
the prefix's end, and the table is written again from the prefix's steps. So each step is pushed twice.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from trollfn._eager.basics import unexpanded
from trollfn._ir.monoids import Dtypes, Reduction
from trollfn._ir.windows import WindowSpec
from trollfn_kernels.layouts import cdiv
from trollfn_kernels.llvm.codegen.builder import Kernel
from trollfn_kernels.llvm.codegen.functions import Array, Table, Variable, Variables
from trollfn_kernels.llvm.codegen.lanes import Lanes
from trollfn_kernels.llvm.codegen.states import States, Values
from trollfn_kernels.llvm.codegen.values import Value
from trollfn_kernels.llvm.kernels.window import CHUNK, RUN
from trollfn_kernels.llvm.runtime import machine
from trollfn_kernels.llvm.runtime.launching import TASKS, Compiled, compiled, dtypes_of, launch
from trollfn_kernels.llvm.runtime.memory import Group

LONGEST = 4096  # A window's runs are merged one after another, so its rounding adds up.
LEAST_SERIES = 4  # With fewer, too many lanes are idle.
_MOST_BYTES = 2**24  # of a thread's table


class _Settings(NamedTuple):
    bundles: int  # of as many series as there are lanes
    stretch: int
    skip: int
    longest: int


class _Queue:
    """The prefix covers [pivot, end), as whole runs and the head. Row k of `suffixes` covers [pivot - k, pivot)."""

    def __init__(self, states: States, lanes: Lanes, start: Value) -> None:
        self.code, self.states, self.lanes = states.code, states, lanes
        code = self.code
        self.suffixes = Table(code, code.spare, states.dtypes, code.lanes)
        after = code.spare + (code.settings.longest + 1) * self.suffixes.row_bytes
        self.runs = Table(code, after, states.dtypes, code.lanes)
        self.pivot, self.end = Variable(code, start), Variable(code, start)
        self.whole, self.head = Variables(code, states.empty()), Variables(code, states.empty())
        self.newest = [lanes.tile(each, CHUNK) for each in code.groups[1]]
        self.loaded = Variable(code, code.constant(-CHUNK))  # where those tiles start
        self.suffixes[0] = states.empty()

    def _item(self, tiles: list[Array], start: Value, position: Value) -> Values:
        positions = (self.lanes.starts + position).to(self.states.reduction.index)
        return self.states.item([tile[position - start] for tile in tiles], positions)

    def _write_suffixes(self, low: Value) -> None:
        """Writes the suffixes of the prefix that start at `low` or later. Each run's go onto the later runs' total."""
        code, states, pivot, end = self.code, self.states, self.pivot.value, self.end.value
        self.runs[(end - pivot) // RUN] = self.head.values
        later = Variables(code, states.empty())
        for chunk in code.backwards((low - pivot) // CHUNK, (end - pivot + CHUNK - 1) // CHUNK):
            start = pivot + chunk * CHUNK
            count = (end - start).at_most(CHUNK)
            tiles = self.lanes.load(code.groups[1], CHUNK, start, count, states.reduction.padding)
            for run in code.backwards(0, (count + RUN - 1) // RUN):
                first, suffix = start + run * RUN, Variables(code, later.values)
                for position in code.backwards(first, (first + RUN).at_most(end)):
                    suffix.values = states.push(suffix.values, self._item(tiles, start, position), front=True)
                    self.suffixes[end - position] = suffix.values
                later.values = states.merge(self.runs[(first - pivot) // RUN], later.values)

    def start_at(self, low: Value) -> None:
        with self.code.when(low > self.pivot.value):
            with self.code.when(low < self.end.value):
                self._write_suffixes(low)
            self.pivot.value = self.end.value = self.end.value.at_least(low)
            self.whole.values = self.head.values = self.states.empty()

    def end_at(self, high: Value) -> None:
        code, states, loaded = self.code, self.states, self.loaded
        for position in code.range(self.end.value, high):
            with code.when(position >= loaded.value + CHUNK):
                loaded.value, count = position, (code.length - position).at_most(CHUNK)
                self.lanes.load_into(self.newest, code.groups[1], position, count, states.reduction.padding)
                states.watch(self.newest, count)
            self.head.values = states.push(self.head.values, self._item(self.newest, loaded.value, position))
            with code.when(((position + 1 - self.pivot.value) & RUN - 1).eq(0)):
                self.runs[(position - self.pivot.value) // RUN] = self.head.values
                self.whole.values, self.head.values = states.merge(self.whole.values, self.head.values), states.empty()
        self.end.value = high

    def before_the_head(self, low: Value) -> Values:
        return self.states.merge(self.suffixes[self.pivot.value - low], self.whole.values)


@functools.lru_cache(maxsize=1024)
def _kernel(target: machine.Target, reduction: Reduction, *groups: Dtypes) -> Compiled:
    code = Kernel(target, _Settings, groups, numbers=reduction.numbers)
    states, settings, program = States(code, reduction), code.settings, reduction.program("finish_both")
    outputs, inputs, sides, bounds = code.groups
    for task in code.tasks():
        lanes = Lanes(code, task % settings.bundles, code.length)
        lows, highs = (lanes.first_row(each) for each in bounds)
        first = settings.skip + task // settings.bundles * settings.stretch
        stop = (first + settings.stretch).at_most(code.length)
        low = Variable(code, code.integer(lows.load(first)).clamp(0, code.length))
        queue = _Queue(states, lanes, low.value)
        results = [lanes.tile(each, CHUNK) for each in outputs]
        for offset in code.long_range(first, stop, CHUNK):
            count = (stop - offset).at_most(CHUNK)
            tiles = [
                {at: lanes.load([group[at]], CHUNK, offset, count, 0)[0] for at in program.reads(name)}
                for name, group in (("own", inputs), ("sides", sides))
            ]
            for row in code.range(0, count):
                lanes.prefetch(outputs, offset + row)
                lanes.prefetch([*inputs, *sides], offset + CHUNK + row)
                # Whatever the bounds hold, the tables are not overrun.
                low.value = code.integer(lows.load(offset + row)).clamp(low.value, code.length)
                queue.start_at(low.value)
                most = (low.value + settings.longest).at_most(code.length)
                queue.end_at(code.integer(highs.load(offset + row)).clamp(queue.end.value, most))
                own, beside = ({at: tile[row] for at, tile in each.items()} for each in tiles)
                position = (lanes.starts + offset + row).to(reduction.index)
                values = states.finish(queue.before_the_head(low.value), queue.head.values, own, beside, position)
                for tile, value in zip(results, values, strict=True):
                    tile[row] = value
            lanes.store(outputs, results, offset, count)
    return compiled(code)[0]


def _row_bytes(reduction: Reduction) -> int:
    return Table.bytes_of_row(reduction.fields, machine.host().lanes)


def _longest(reduction: Reduction, like: Tensor) -> int:
    return min(LONGEST, like.shape[-1], _MOST_BYTES // _row_bytes(reduction))


def suits(reduction: Reduction, spec: WindowSpec) -> bool:
    """Returns whether enough series share these bounds, and no window is too long. It reads the bounds."""
    like, (low, high) = spec.limits[0], map(unexpanded, spec.limits)
    if like.numel() < LEAST_SERIES * like.shape[-1] or max(low.numel(), high.numel()) > like.shape[-1]:
        return False
    return not (high - low > _longest(reduction, like)).any()


def reduce_shared(
    reduction: Reduction, outputs: Group, inputs: Group, sides: Group, spec: WindowSpec, numbers: Sequence[float]
) -> None:
    target, groups, length = machine.host(), (outputs, inputs, sides, spec.limits), outputs[0].shape[-1]
    bundles, longest = cdiv(outputs[0].numel() // length, target.lanes), _longest(reduction, outputs[0])
    stretch = max(LONGEST, cdiv(length * bundles, TASKS))
    launch(
        _kernel(target, reduction, *map(dtypes_of, groups)),
        bundles * cdiv(length - spec.skip, stretch),
        _Settings(bundles, stretch, spec.skip, longest),
        [each for group in groups for each in group],
        numbers=numbers,
        effort=2,
        spare=(longest + longest // RUN + 2) * _row_bytes(reduction),
    )

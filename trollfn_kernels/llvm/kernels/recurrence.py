"""The linear recurrence kernel. Each lane steps through time, with the value of every link in a register.

A *link* is one first-order recurrence, y = factor * y + offset, and a *chain* is a `LinearRecurrence`: a program of
links that may depend on each other. A *cut* resets the links to 0 at the start of a segment.

When there are too few series to fill the lanes, each series is split into parts. A *dry run*, which writes no outputs,
then computes each part's affine map for every link, and a scan of the maps gives each part's starting value. A link's
map is correct only once the links that it depends on have correct starting values, so there is one dry run for each
level of the chain.
"""

import functools
import sys
from collections.abc import Sequence
from typing import NamedTuple

import torch

from trollfn._ir.monoids import Dtypes
from trollfn._ir.program import Step
from trollfn._ir.recurrences import LinearRecurrence, after_step, levels
from trollfn_kernels.layouts import cdiv
from trollfn_kernels.llvm.codegen.builder import Kernel
from trollfn_kernels.llvm.codegen.functions import Array, Variable
from trollfn_kernels.llvm.codegen.instructions import written
from trollfn_kernels.llvm.codegen.lanes import Lanes, stretch_for
from trollfn_kernels.llvm.codegen.values import Value, where
from trollfn_kernels.llvm.runtime import machine
from trollfn_kernels.llvm.runtime.launching import WORTH_A_THREAD, Compiled, compiled, dtypes_of, launch
from trollfn_kernels.llvm.runtime.memory import Group, scratch

CHUNK = 128  # steps in a tile
SHORTEST_SPLIT = 2048  # steps: the dry runs' launches take as long as scanning this many sequentially
_REAL = torch.float64  # Every link is computed in this dtype, so its `rest` is not needed.


class _Settings(NamedTuple):
    parts: int
    stretch: int
    pitch: int  # slots in an array of maps: one for each stretch, rounded up to a whole number of vectors
    level: int  # Links below this level know their starting values. The run is dry unless all links do.


def _maps(code: Kernel, link: int) -> list[Array]:
    """Returns four arrays for a link: each stretch's starting value, factor, offset, and whether it has no cut."""
    planes = (3 * link + 1, 3 * link + 2, 3 * link + 3, 0)
    return [Array(code, code.buffers[0] + 8 * plane * code.settings.pitch, _REAL) for plane in planes]


class _Links:
    """Holds each link's value in every lane, and the factor of its affine map so far."""

    def __init__(self, code: Kernel, chain: LinearRecurrence, task: Value) -> None:
        self._code, self._slot = code, 8 * task * code.lanes
        self._values: dict[str, Variable] = {}
        self._factors: dict[str, Variable] = {}
        self._is_whole = Variable(code, code.filled(1, _REAL))
        for link, (name, level) in enumerate(levels(chain.program).items()):
            self._values[name], self._factors[name] = (Variable(code, code.filled(each, _REAL)) for each in (0, 1))
            with code.when((code.settings.level > level) & (code.settings.parts > 1)):
                self._values[name].value = code.load(_maps(code, link)[0].address + self._slot, _REAL, code.lanes)

    def cut(self, cuts: Value) -> None:
        for each in (*self._values.values(), self._is_whole):
            each.value = where(cuts, 0, each.value)

    def step(self, chain: LinearRecurrence, inputs: Sequence[Value], is_dry: bool) -> list[Value]:
        befores: dict[str, Value] = {}

        def recurrence(step: Step, *operands: Value) -> Value:
            if step.operation == "before":
                return befores[operands[0].name]
            y, factor, before = self._values[step.detail], self._factors[step.detail], self._values[step.detail].value
            after: Value = after_step(step, before, operands)
            y.value = after
            if is_dry and step.operation == "link":
                product = operands[0] * factor.value
                # A subnormal factor would never reach 0, and is slow on many processors.
                factor.value = where(abs(product) < sys.float_info.min, 0, product)
            befores[after.name] = before
            return after

        return written(self._code, chain.program, inputs, self._code.numbers, other=recurrence)

    def write_maps(self) -> None:
        for link, name in enumerate(self._values):
            variables = self._factors[name], self._values[name], self._is_whole
            for plane, each in zip(_maps(self._code, link)[1:], variables, strict=True):
                self._code.store(plane.address + self._slot, each.value)


def _walking(
    target: machine.Target, chain: LinearRecurrence, groups: Sequence[Dtypes], numbers: int, depth: int
) -> Kernel:
    code = Kernel(target, _Settings, groups, buffers=1, numbers=numbers)
    (outputs, inputs, cuts), settings = code.groups, code.settings
    is_dry, order = settings.level < depth, code.backwards if chain.reverse else code.range
    for task in code.tasks():
        lanes, links = Lanes(code, task, settings.stretch), _Links(code, chain, task)
        results = [lanes.tile(each, CHUNK) for each in outputs]
        for chunk in code.cancellable(order(0, (settings.stretch - 1) // CHUNK + 1)):
            offset = chunk * CHUNK
            count = (settings.stretch - offset).at_most(CHUNK)
            tiles = lanes.load(inputs, CHUNK, offset, count, chain.padding)
            flags = lanes.load(cuts, CHUNK, offset + chain.reverse, count, 0)
            for dry in (False, True):
                with code.when(is_dry if dry else ~is_dry):
                    for row in order(0, count):
                        lanes.prefetch(() if dry else outputs, offset + row)
                        lanes.prefetch(inputs, offset + row + (-CHUNK if chain.reverse else CHUNK))
                        for each in flags:
                            links.cut(each[row].ne(0))
                        values = links.step(chain, [tile[row] for tile in tiles], dry)
                        for tile, value in () if dry else zip(results, values, strict=True):
                            tile[row] = value
            with code.when(~is_dry):
                lanes.store(outputs, results, offset, count)
        with code.when(is_dry):
            links.write_maps()
    return code


def _scanning_maps(target: machine.Target, chain: LinearRecurrence, groups: Sequence[Dtypes]) -> Kernel:
    """Builds the kernel that scans the affine maps of one level's links. Each task is one series."""
    code = Kernel(target, _Settings, groups, buffers=1)
    for series in code.tasks():
        for link, level in enumerate(levels(chain.program).values()):
            (starts, factors, offsets, is_whole), y = _maps(code, link), Variable(code, code.constant(0, _REAL))
            parts = where(code.settings.level.eq(level), code.settings.parts, 0)
            for part in (code.backwards if chain.reverse else code.range)(0, parts):
                at = part * code.series + series
                starts[at] = y.value
                y.value = where(is_whole[at].eq(0) | y.value.eq(0), 0, factors[at] * y.value) + offsets[at]
    return code


@functools.lru_cache(maxsize=1024)
def _kernels(
    target: machine.Target, chain: LinearRecurrence, numbers: int, *groups: Dtypes
) -> tuple[list[Compiled], int, int]:
    """Returns the compiled kernels, and the chain's numbers of links and of levels."""
    found = levels(chain.program)
    depth = max(found.values()) + 1
    kernels = compiled(_walking(target, chain, groups, numbers, depth), _scanning_maps(target, chain, groups))
    return kernels, len(found), depth


def recur(
    chain: LinearRecurrence, outputs: Group, inputs: Group, cuts: Group, real: torch.dtype, numbers: Sequence[float]
) -> None:
    """Runs `chain` along time. `cuts` holds at most one tensor, which is nonzero where a segment starts."""
    assert real == _REAL
    target, tensors, length = machine.host(), [*outputs, *inputs, *cuts], outputs[0].shape[-1]
    (walking, scanning), links, depth = _kernels(target, chain, len(numbers), *map(dtypes_of, (outputs, inputs, cuts)))
    series = outputs[0].numel() // length
    # A split multiplies the work. It pays if that still fits in one vector, or in those of a few threads.
    vectors = 4 if series * length >= 4 * WORTH_A_THREAD else 1
    if length < SHORTEST_SPLIT or series * (depth + 1) > vectors * target.lanes:
        launch(walking, cdiv(series, target.lanes), (1, length, 0, depth), tensors, (), numbers)
        return
    stretch = stretch_for(series, length, target.lanes, 0)
    parts = cdiv(length, stretch)
    tasks = cdiv(parts * series, target.lanes)
    maps = [scratch((3 * links + 1) * tasks * target.lanes, _REAL)]
    for level in range(depth + 1):
        settings = _Settings(parts, stretch, tasks * target.lanes, level)
        launch(walking, tasks, settings, tensors, maps, numbers)
        if level < depth:
            launch(scanning, series, settings, tensors, maps, effort=0)

"""The group kernel, which merges the members of each group into one state, and then finishes it for each member.

A lane takes some consecutive groups of one row. It reads their members where they lie, so nothing is sorted by group.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from trollfn._ir.monoids import Dtypes, Reduction
from trollfn_kernels.layouts import cdiv
from trollfn_kernels.llvm.codegen.builder import Kernel
from trollfn_kernels.llvm.codegen.functions import Variables
from trollfn_kernels.llvm.codegen.lanes import Lanes
from trollfn_kernels.llvm.codegen.states import States
from trollfn_kernels.llvm.codegen.values import Value, where
from trollfn_kernels.llvm.kernels.window import BLOCK, RUN
from trollfn_kernels.llvm.runtime import machine
from trollfn_kernels.llvm.runtime.launching import TASKS, Compiled, compiled, dtypes_of, launch
from trollfn_kernels.llvm.runtime.memory import Group

_AHEAD = 24  # members. No processor can guess where the next ones lie, so they are prefetched.


class _Settings(NamedTuple):
    groups: int  # in a row
    stretch: int  # groups for each lane


def _reduce_group(code: Kernel, states: States, lanes: Lanes, group: Value) -> None:
    (outputs, inputs, sides, (order, edges)), reduction = code.groups, states.reduction
    low, high = (lanes.gather(edges, each.at_most(code.settings.groups)) for each in (group, group + 1))
    largest = (high - low).reduced("smax")

    def member(index: Value) -> tuple[Value, Value]:
        """Returns whether each lane's group has such a member, and a position that is safe to read either way."""
        return low + index < high, lanes.gather(order, (low + index).at_most(high - 1).at_least(0))

    total = Variables(code, states.empty())
    for first in code.long_range(0, largest, BLOCK * RUN):
        block = Variables(code, states.empty())
        for start in code.range(first, (first + BLOCK * RUN).at_most(largest), RUN):
            count, run = (largest - start).at_most(RUN), Variables(code, states.empty())
            tiles = [lanes.tile(each, RUN) for each in inputs]
            for row in code.range(0, count):
                exists, position = member(start + row)
                later = lanes.first_row(order).load((low.lane(0) + start + row + _AHEAD).at_most(code.length - 1))
                for each in (*inputs, *sides, *outputs):
                    for lane in (0, code.lanes - 1):
                        code.prefetch(lanes.first_row(each).at(later) + lane * each.dtype.itemsize)
                for tile, each in zip(tiles, inputs, strict=True):
                    padding = reduction.padding if each.dtype.is_floating_point else 0
                    tile[row] = where(exists, lanes.gather(each, position), padding)
                item = states.item([tile[row] for tile in tiles], where(exists, position, -1).to(reduction.index))
                run.values = states.push(run.values, item)
            states.watch(tiles, count)
            block.values = states.merge(block.values, run.values)
        total.values = states.merge(total.values, block.values)
    state = total.values
    for index in code.range_in_strips(0, largest):
        exists, position = member(index)
        own, beside = ([lanes.gather(each, position) for each in operands] for operands in (inputs, sides))
        results = states.formula("finish", state, own, beside, [position.to(reduction.index)])
        for output, result in zip(outputs, results, strict=True):
            lanes.scatter(output, position, result, exists)


@functools.lru_cache(maxsize=1024)
def _kernel(target: machine.Target, reduction: Reduction, *groups: Dtypes) -> Compiled:
    code = Kernel(target, _Settings, groups, numbers=reduction.numbers)
    for task in code.tasks():
        lanes = Lanes(code, task, code.settings.stretch)
        for offset in code.long_range(0, code.settings.stretch):
            _reduce_group(code, States(code, reduction), lanes, lanes.starts + offset)
    return compiled(code)[0]


def write(
    outputs: Group, reduction: Reduction, inputs: Group, sides: Group, members: Group, numbers: Sequence[float]
) -> None:
    """`members` are `order` and `edges`: group g holds the positions `order[edges[g] : edges[g + 1]]`."""
    target, operands = machine.host(), (outputs, inputs, sides, members)
    rows, groups = outputs[0].shape[:-1].numel(), members[1].shape[-1] - 1
    stretch = cdiv(groups, cdiv(TASKS * target.lanes, rows))
    tasks = cdiv(cdiv(groups, stretch) * rows, target.lanes)
    kernel, tensors = _kernel(target, reduction, *map(dtypes_of, operands)), [*outputs, *inputs, *sides, *members]
    launch(kernel, tasks, _Settings(groups, stretch), tensors, (), numbers[: reduction.numbers], effort=4)

"""The fold kernel, which reduces each of some evenly spaced ranges to one state and skips the steps between them."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from trollfn._ir.monoids import Dtypes, Reduction
from trollfn._ir.windows import Folds
from trollfn_kernels.layouts import cdiv
from trollfn_kernels.llvm.codegen.builder import Kernel
from trollfn_kernels.llvm.codegen.functions import Variables
from trollfn_kernels.llvm.codegen.lanes import Lanes
from trollfn_kernels.llvm.codegen.states import States
from trollfn_kernels.llvm.kernels.window import CHUNK, RUN
from trollfn_kernels.llvm.runtime import machine
from trollfn_kernels.llvm.runtime.launching import Compiled, compiled, dtypes_of, launch
from trollfn_kernels.llvm.runtime.memory import Group

_MOST_FOLDS = 32  # per lane


class _Settings(NamedTuple):
    origin: int
    stride: int
    size: int
    steps: int  # the length of the inputs
    folds: int  # per lane


@functools.lru_cache(maxsize=1024)
def _kernel(target: machine.Target, reduction: Reduction, *groups: Dtypes) -> Compiled:
    code = Kernel(target, _Settings, groups, numbers=reduction.numbers)
    states, settings, (planes, inputs) = States(code, reduction), code.settings, code.groups
    for task in code.tasks():
        writer = Lanes(code, task, settings.folds)
        reader = Lanes(code, task, settings.folds * settings.stride, settings.origin, settings.steps)
        results = [writer.tile(each, _MOST_FOLDS) for each in planes]
        for fold in code.range(0, settings.folds):
            total, first = Variables(code, states.empty()), fold * settings.stride
            for offset in code.long_range(first, first + settings.size, CHUNK):
                count = (first + settings.size - offset).at_most(CHUNK)
                tiles = reader.load(inputs, CHUNK, offset, count, reduction.padding)
                states.watch(tiles, count)
                for start in code.range(0, count, RUN):
                    run = Variables(code, states.empty())
                    for row in code.range(start, (start + RUN).at_most(count)):
                        position = (reader.starts + offset + row).to(reduction.index)
                        item = states.item([tile[row] for tile in tiles], position, settings.steps)
                        run.values = states.push(run.values, item)
                    total.values = states.merge(total.values, run.values)
            for tile, field in zip(results, total.values, strict=True):
                tile[fold] = field
        writer.store(planes, results, code.constant(0), settings.folds)
    return compiled(code)[0]


def fold_stretches(reduction: Reduction, folds: Folds, planes: Group, inputs: Group, numbers: Sequence[float]) -> None:
    target, count = machine.host(), planes[0].shape[-1]
    series = planes[0].numel() // count
    each = cdiv(count, max(cdiv(count, _MOST_FOLDS), target.lanes // series))
    kernel = _kernel(target, reduction, dtypes_of(planes), dtypes_of(inputs))
    tasks, settings = cdiv(cdiv(count, each) * series, target.lanes), _Settings(*folds, inputs[0].shape[-1], each)
    launch(kernel, tasks, settings, [*planes, *inputs], (), numbers, effort=folds.size)

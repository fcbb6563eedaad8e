"""The scatter-add kernel, which adds each output's cotangent to the input position that the output selected."""

import functools
from typing import NamedTuple

from torch import Tensor

from trollfn._ir.monoids import Dtypes
from trollfn._ir.windows import WindowSpec
from trollfn_kernels.layouts import cdiv
from trollfn_kernels.llvm.codegen.builder import Kernel
from trollfn_kernels.llvm.kernels import red_black
from trollfn_kernels.llvm.runtime import machine
from trollfn_kernels.llvm.runtime.launching import Compiled, compiled, dtypes_of, launch

STRETCH = 16384


class _Settings(NamedTuple):
    parts: int
    stretch: int
    outputs: int
    turn: int


@functools.cache
def _kernel(target: machine.Target, dtypes: Dtypes) -> Compiled:
    code = Kernel(target, _Settings, [dtypes])
    for series, part in red_black.tasks_of(code):
        (total, positions, grad), start = code.rows(series)[0], part * code.settings.stretch
        for output in code.range_in_strips(start, (start + code.settings.stretch).at_most(code.settings.outputs)):
            position = positions.load(output)
            with code.when(position.indexes(code.length.to(position.dtype))):
                total.add(position, grad.load(output))
    return compiled(code)[0]


def scatter_add(total: Tensor, positions: Tensor, grad: Tensor, spec: WindowSpec) -> None:
    """Adds `grad` into `total` at `positions`. Negative positions are skipped."""
    tensors, length = [total, positions, grad], grad.shape[-1]
    kernel, stretch = _kernel(machine.host(), dtypes_of(tensors)), red_black.stretch_for(length, spec, STRETCH)
    parts = cdiv(length, stretch)
    for turn, tasks in red_black.turns(grad.numel() // length, parts):
        launch(kernel, tasks, _Settings(parts, stretch, length, turn), tensors)

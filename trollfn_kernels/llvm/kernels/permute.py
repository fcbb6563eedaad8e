"""The kernel that moves the steps of a series to their sorted positions, or back. Torch does that on one thread."""

import functools
from typing import NamedTuple

from torch import Tensor

from trollfn._ir.monoids import Dtypes
from trollfn_kernels.layouts import cdiv
from trollfn_kernels.llvm.codegen.builder import Kernel
from trollfn_kernels.llvm.runtime import machine
from trollfn_kernels.llvm.runtime.launching import Compiled, compiled, dtypes_of, launch

STRETCH = 65536  # steps in a task
AHEAD = 128  # A processor cannot foresee the places, so the kernel prefetches this many steps ahead.


class _Settings(NamedTuple):
    parts: int


@functools.cache
def _kernel(target: machine.Target, is_inverse: bool, *groups: Dtypes) -> Compiled:
    code = Kernel(target, _Settings, groups)
    (parts,) = code.settings
    for task in code.tasks():
        ((output,), (x, places)), start = code.rows(task // parts), task % parts * STRETCH
        stop = (start + STRETCH).at_most(code.length)
        for first in code.long_range(start, stop, code.lanes):
            # Past the end, lanes repeat the last step, and so write what that writes.
            now, later = ((first + ahead + code.iota()).at_most(code.length - 1) for ahead in (0, AHEAD))
            (x if is_inverse else output).prefetch(places.load_run(later))
            if is_inverse:
                output.store_run(now, x.load(places.load_run(now)))
            else:
                output.store(places.load_run(now), x.load_run(now))
    return compiled(code)[0]


def permute(output: Tensor, x: Tensor, places: Tensor, is_inverse: bool) -> None:
    """Writes `output[places] = x`, or for the inverse `output = x[places]`. `places` must hold each position once."""
    kernel = _kernel(machine.host(), is_inverse, (output.dtype,), dtypes_of([x, places]))
    parts = cdiv(x.shape[-1], STRETCH)
    launch(kernel, x.shape[:-1].numel() * parts, _Settings(parts), [output, x, places])

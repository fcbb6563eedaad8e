"""Compiles kernels, packs their arguments and launches them.

The split of work into tasks depends only on shapes, so no result depends on the number of threads.
"""

import contextvars
import ctypes
import functools
import math
import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

from trollfn._ir.monoids import Dtypes
from trollfn._runtime import recorder
from trollfn_kernels.layouts import Strides, fewest_axes
from trollfn_kernels.llvm.codegen.builder import Kernel
from trollfn_kernels.llvm.runtime import machine, memory, threads
from trollfn_kernels.llvm.runtime.memory import Group

TASKS = 64  # Enough to keep the cores of a large machine evenly busy.
WORTH_A_THREAD = 2**16  # elements of a cheap statistic: they take about as long as waking a thread
# A launch is long if each thread has this many such elements. They take milliseconds, which hides the cost of handing
# the launch to another thread. A shorter launch cannot be interrupted, but ends well within a second.
LONG = 2**23
_SIGNATURE = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 4)  # A call through it releases the GIL.
FLAG = contextvars.ContextVar("whether a kernel has raised its flag", default=False)


class Compiled(NamedTuple):
    call: Callable[..., None]
    scratch_bytes: int
    outputs: int  # how many of its first operands it writes
    weight: int  # a rough estimate of the cost of its formulas, relative to a cheap statistic's
    code: machine.Code


def _weight(kernel: Kernel) -> int:
    """Estimates a kernel's cost relative to a cheap kernel, which has about a thousand lines of IR.

    The cost grows faster than the line count, because values spill out of registers.
    """
    return max(1, len(kernel.lines) // 1000) ** 2


def compiled(*kernels: Kernel) -> list[Compiled]:
    code = machine.compiled(kernels[0].target, kernels)
    return [
        Compiled(_SIGNATURE(address), kernel.scratch_bytes, len(kernel.groups[0]), _weight(kernel), code)
        for address, kernel in zip(code.addresses, kernels, strict=True)
    ]


def dtypes_of(tensors: Group) -> Dtypes:
    return tuple([each.dtype for each in tensors])


@functools.lru_cache(maxsize=1024)
def _layout(shape: Sequence[int], *described: tuple[Strides, int]) -> bytes:
    strides = [tuple(stride * itemsize for stride in each) for each, itemsize in described]
    sizes, axes = fewest_axes(shape[:-1], strides)
    words = [math.prod(sizes), shape[-1], len(sizes), *(each[-1] for each in strides)]
    for size, axis in zip(sizes, axes, strict=True):
        words += [size, *(each[axis] for each in strides)]
    return struct.pack(f"{len(words)}q", *words)


class _Launch(NamedTuple):
    """Everything that a launch needs except the addresses of its tensors."""

    kernel: Compiled
    layout: bytes
    settings: bytes
    most_threads: int
    cost: int  # in elements of a cheap statistic
    spare: int

    def run(self, tensors: Group) -> bool:
        """Runs the kernel on `tensors`, and returns whether it raised its flag."""
        # The counter of tasks and the flag come first. A launch may leave out a last buffer that it does not use.
        addresses = (ctypes.c_int64 * (len(tensors) + 3))(0, 0, *[each.data_ptr() for each in tensors])
        if self.most_threads <= 1 and self.cost < LONG:
            own = memory.scratch(self.kernel.scratch_bytes + self.spare)
            self.kernel.call(self.layout, self.settings, addresses, own.data_ptr())
        else:
            self._run_on_threads(tensors, addresses)
        return bool(addresses[1])

    def _run_on_threads(self, tensors: Group, addresses: "ctypes.Array[ctypes.c_int64]") -> None:
        kernel, layout, settings, most_threads, cost, spare = self
        for each in tensors[: kernel.outputs]:
            memory.ask_for_huge_pages(each)
        count = max(1, min(torch.get_num_threads(), most_threads))
        theirs = [memory.scratch(kernel.scratch_bytes + spare) for _ in range(count)]
        shared = (ctypes.c_int64 * (len(settings) // 8)).from_buffer_copy(settings)

        # A helper holds the tensors too, in case a second interrupt ends the caller's wait for it.
        def work(thread: int, held: Group = tensors) -> None:
            kernel.call(layout, shared, addresses, theirs[thread].data_ptr())

        def cancel() -> None:
            shared[0] = 0  # This is the number of tasks, which a running kernel keeps reading.

        threads.together(work, count, cancel, is_long=cost >= LONG * count)


def launch(
    kernel: Compiled,
    tasks: int,
    settings: Sequence[int],
    tensors: Group,
    buffers: Group = (),
    numbers: Sequence[float] = (),
    *,
    effort: float = 1,
    spare: int = 0,
    viewed_as: tuple[Sequence[int], Sequence[Strides]] | None = None,
) -> None:
    """Runs `tasks` tasks of `kernel`. `effort` is the cost per element, relative to a cheap statistic's.

    `viewed_as` gives the tensors another shape and other strides.
    """
    first = tensors[0]
    shape, strides = viewed_as or (first.shape, [each.stride() for each in tensors])
    layout = _layout(shape, *zip(strides, [each.itemsize for each in tensors], strict=True))
    words = struct.pack(f"{2 + len(settings)}q{len(numbers)}d", tasks, kernel.scratch_bytes, *settings, *numbers)
    elements = int(first.numel() * effort)
    run = _Launch(kernel, layout, words, min(tasks, elements // WORTH_A_THREAD), elements * kernel.weight, spare).run
    if recorder.launch(run, [*tensors, *buffers]):
        FLAG.set(True)

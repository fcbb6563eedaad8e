"""A red-black schedule, which lets several threads add into overlapping windows in a deterministic order.

Each series is split into parts. One launch, or *turn*, handles the even parts, and a second the odd parts. A part is
long enough that the windows of different parts in one turn never overlap. The kernel's settings must have `parts` and
`turn`.
"""

from collections.abc import Iterator

from trollfn._ir.windows import WindowSpec
from trollfn_kernels.llvm.codegen.builder import Kernel
from trollfn_kernels.llvm.codegen.values import Value


def stretch_for(length: int, spec: WindowSpec, least: int) -> int:
    return min(length, max(least, max(spec.before, 0) + max(spec.after, 0)))


def turns(series: int, parts: int) -> list[tuple[int, int]]:
    """Returns each turn's index and its number of tasks."""
    return [(turn, series * ((parts + 1 - turn) // 2)) for turn in range(min(parts, 2))]


def tasks_of(code: Kernel) -> Iterator[tuple[Value, Value]]:
    """Yields the series and the part of each task in the current turn."""
    count = (code.settings.parts + 1 - code.settings.turn) // 2
    for task in code.tasks():
        yield task // count, task % count * 2 + code.settings.turn

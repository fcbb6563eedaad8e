"""Adding to what windows cover, on several threads and in a fixed order.

The even parts of each series go first, and then the odd. A part is so long that those of one turn cover nothing in
common. The kernel's settings have `parts` and `turn`.
"""

from collections.abc import Iterator

from trollfn._ir.windows import WindowSpec
from trollfn_kernels.llvm.codegen.builder import Kernel
from trollfn_kernels.llvm.codegen.values import Value


def stretch_for(length: int, spec: WindowSpec, least: int) -> int:
    return min(length, max(least, max(spec.before, 0) + max(spec.after, 0)))


def turns(series: int, parts: int) -> list[tuple[int, int]]:
    """Each one's number and tasks."""
    return [(turn, series * ((parts + 1 - turn) // 2)) for turn in range(min(parts, 2))]


def tasks_of(code: Kernel) -> Iterator[tuple[Value, Value]]:
    """A series, and a part of it."""
    count = (code.settings.parts + 1 - code.settings.turn) // 2
    for task in code.tasks():
        yield task // count, task % count * 2 + code.settings.turn

"""Loads, stores and transposes, in the roundabout forms that Triton compiles well.

Each is equivalent to the plain operation that it is named after. Before simplifying one, compare compile
times and instruction counts with `python -m bench.compiled`.
"""

import functools

import triton
import triton.language as tl
from triton.language.target_info import is_cuda


# For each memory access, Triton searches the whole kernel for related ones. That takes time quadratic in the kernel's
# size: minutes for the larger formulas. The search skips pointers that a loop carries, so each access sits in a loop of
# one iteration, which only LLVM removes later.
@triton.jit
def _once() -> tl.tensor:
    return (tl.program_id(0) >= 0).to(tl.int32)


if triton.knobs.runtime.interpret:  # With NumPy 2.4, the interpreter of Triton 3.6 cannot count up to a tensor.
    _once = functools.partial(int, 1)


@triton.jit
def _carried(pointers: tl.tensor) -> tl.tensor:
    """Returns different, equally aligned pointers, for a second iteration that never runs."""
    return pointers + 1024


@triton.jit
def unvectorised(positions: tl.tensor) -> tl.tensor:
    """Returns the same positions, but hides from the compiler that they are consecutive.

    Triton would otherwise give each thread several neighbouring positions, and pay for that with a trip through shared
    memory for each scattered access that uses them.
    """
    return positions * _once()


@triton.jit
def load(pointers: tl.tensor, mask: tl.tensor, OTHER: tl.constexpr) -> tl.tensor:
    values = tl.zeros(pointers.shape, pointers.dtype.element_ty)
    for _ in range(_once()):
        values = tl.load(pointers) if mask is None else tl.load(pointers, mask, OTHER)
        pointers = _carried(pointers)
    return values


@triton.jit
def store(pointers: tl.tensor, values: tl.tensor, mask: tl.tensor) -> None:
    for _ in range(_once()):
        tl.store(pointers, values, mask)
        pointers = _carried(pointers)


@triton.jit
def add(pointers: tl.tensor, values: tl.tensor, mask: tl.tensor) -> None:
    for _ in range(_once()):
        tl.atomic_add(pointers, values, mask, "relaxed")
        pointers = _carried(pointers)


@triton.jit
def prefetch(pointers: tl.tensor) -> None:
    if is_cuda():
        tl.inline_asm_elementwise("prefetch.global.L2 [$1];", "=r,l", [pointers], tl.int32, False, 1)


if triton.knobs.runtime.interpret:  # The interpreter runs no assembly. A load checks that the addresses exist.
    prefetch = functools.partial(load, mask=None, OTHER=0)


@triton.jit
def to_columns(block: tl.tensor) -> tl.tuple:
    """The columns of a [threads, run] block, in one trip through shared memory."""
    THREADS: tl.constexpr = block.shape[0]
    RUN: tl.constexpr = block.shape[1]
    if RUN == 1:
        return [tl.reshape(block, THREADS)]
    else:
        early, late = tl.split(tl.permute(tl.reshape(block, THREADS, 2, RUN // 2), (0, 2, 1)))
        return to_columns(early) + to_columns(late)


@triton.jit
def from_columns(columns: tl.tuple) -> tl.tensor:
    """The [threads, run] block with these columns. The selections are resolved at compile time."""
    step = tl.arange(0, len(columns))[:, None]
    rows = columns[0][None, :]
    for k in tl.static_range(1, len(columns)):
        rows = tl.where(step == k, columns[k][None, :], rows)
    # This loop never runs. Triton will not move a layout back through one, and would otherwise redo the
    # whole formula in the layout of the store, in several threads for each run.
    while _once() == 0:
        rows += rows
    return tl.permute(rows, (1, 0))

"""Heuristics that choose each launch's tile shape and register limit. A *word* is one 32-bit register."""

import functools
import math

import torch
from torch import Tensor

from trollfn._ir.monoids import index_dtype
from trollfn_kernels.layouts import cdiv
from trollfn_kernels.triton.codegen.static import DTYPES, Formula, Formulas, Tile
from trollfn_kernels.triton.runtime.launching import coalesce, next_power_of_two
from trollfn_kernels.triton.runtime.measured import REGISTERS, RUNS

WARP = 32
# Enough programs to hide memory latency on a large GPU. With far fewer, a scan splits its series in time.
PROGRAMS = 4096
SHORT_WALK = 16  # A scan of this many tiles is not worth splitting.
PREFETCH = 400_000  # steps: more than memory delivers while a read waits, and a small part of the cache
SPAN_ACROSS, THREADS_ACROSS = 128, 128  # the shape of a window tile that has several warps


def run_for(engine: str, words: int) -> int:
    """Returns how many steps a thread takes in the kernel named `engine`, if each step needs `words` registers."""
    for most, run in RUNS[engine].items():
        if words <= most:
            return run
    return 4


def run_length(engine: str, formula: Formula, inputs: int = 0) -> int:
    """Returns the run length for a formula. A window kernel holds each of its `inputs` three times."""
    if formula.role == "states":
        return 4  # Merging stored states is a small part of any call, so keep it quick to compile.
    return run_for(engine, max(formula.words, 3 * inputs * formula.real.itemsize // 4))


def most_registers(formulas: Formulas, inputs: int, has_lanes: bool) -> int | None:
    """Returns a window kernel's register limit, or None.

    With segments, several formulas or two inputs, the compiler would use so many registers that too few programs fit.
    """
    first = formulas.each[0]
    kind = "several" if len(formulas.each) > 2 else "segments" if first.segmented and first.role != "gradient" else None
    words = sum(formula.words for formula in formulas.each)
    if kind is None and first.role == "values" and first.outputs == 1:
        if inputs == 1 and has_lanes and first.real == torch.float32:
            return REGISTERS["single"].get(words)
        return REGISTERS["pairs"].get(words) if inputs == 2 and not has_lanes else None
    return next((limit for most, limit in REGISTERS[kind].items() if words <= most), None) if kind else None


def walking_registers(engine: str, words: int) -> int | None:
    """Returns the register limit of a scan or recurrence kernel. Only sizes that were measured have one.

    A few registers over a threshold cost such a kernel one in four of its concurrent programs.
    """
    return REGISTERS[engine].get(words)


def whole_registers(words: int) -> int | None:
    """Returns the whole-window kernel's register limit.

    With a long window and no limit, the compiler may stop at 168 registers and spill the rest.
    """
    return 255 if words > 64 else REGISTERS["whole"].get(words)


def tile_for(
    output: Tensor,
    acc_dtype: torch.dtype,
    run: int,
    longest_run: int | None = None,
    index: torch.dtype | None = None,
    walks: bool = False,
) -> Tile:
    """Returns the tile that reads a tensor laid out like `output` in memory order.

    With `longest_run`, a thread takes several short runs. `walks` says that a program scans its series from end to end.
    It then takes few series, so that there are enough programs.
    """
    return _tile_for(output.shape, output.stride(), acc_dtype, run, min(run, longest_run or run), index, walks)


@functools.lru_cache(maxsize=1024)
def _tile_for(
    shape: torch.Size,
    strides: tuple[int, ...],
    acc_dtype: torch.dtype,
    steps: int,
    run: int,
    index: torch.dtype | None,
    walks: bool,
) -> Tile:
    (width, *_), ((_, series_stride, *_),) = coalesce(shape[:-1], (strides,))
    length = shape[-1]
    across = width > 1 and series_stride < strides[-1]
    if across:
        few = width <= 16 or (walks and shape[:-1].numel() < WARP * PROGRAMS // 4)
        series = 4 if width <= 4 else 8 if few else WARP
        if walks and strides[-1] % 16:  # Triton then reads each value alone, and runs of 16 take half as long again.
            steps, run = min(steps, 8), min(run, 8)
    else:
        lanes = next_power_of_two(length) // steps
        series = 1 if lanes >= WARP // 2 or width == 1 else 4 if lanes >= WARP // 8 else 16
    index = index or index_dtype(length)
    return _tile(series, WARP // series * steps // run, run, across, acc_dtype, index)


def prefetched(tile: Tile, length: int) -> tuple[int, int] | tuple[None, None]:
    """Returns how many series and how many steps ahead a window program prefetches."""
    if tile.across:
        return None, None
    return (PREFETCH // length, 0) if length <= PREFETCH else (0, PREFETCH)


def window_tile(output: Tensor, formula: Formula, run: int, block: int) -> Tile:
    """Returns the window kernel's tile, which may have several warps if it is `across`.

    One warp would then span so few steps that most windows would need an extra pass for their middles.
    """
    tile = tile_for(output, formula.real, run, block, formula.index)
    if not tile.across or min(block, SPAN_ACROSS) <= tile.span or formula.role == "states":
        return tile
    lanes = SPAN_ACROSS // tile.run
    series = min(tile.series, max(THREADS_ACROSS // lanes, 4))
    return _tile(series, lanes, tile.run, True, formula.real, formula.index, series * lanes // WARP)


def recurrence_tile(output: Tensor, acc_dtype: torch.dtype, words: int, is_plain: bool) -> tuple[Tile, int | None]:
    """Returns a recurrence's tile and register limit. It `is_plain` if it has one input and one output."""
    run = run_for("recurrence", words // 2)
    tile = tile_for(output, acc_dtype, run, walks=True)
    if is_plain and tile.run < run and (registers := walking_registers("recurrence across", words)):
        # A small recurrence keeps its long runs, under a register limit. Programs that share a memory sector slow each
        # other down.
        series = 16 if tile.series == 8 and output.stride(-1) > 8 and output.stride(-1) % 8 else tile.series
        return _tile(series, WARP // series, run, True, acc_dtype, index_dtype(output.shape[-1])), registers
    return tile, walking_registers("recurrence", words) if is_plain else None


SEQUENTIAL_AHEAD = 3  # The sequential scan prefetches this many tiles ahead. Twice as many was slower.


def sequential_tile(length: int, words: int, instructions: int) -> Tile:
    """Returns the tile of a sequential scan, in which each thread has a series to itself.

    The GPU then has few warps, so only a long run keeps enough reads in flight. A run is unrolled, and has to fit in
    registers: a step takes `words` of them. A short series is read one step at a time.
    """
    most = min(32, 128 // max(words, 1), 4096 // max(instructions, 1))
    run = next_power_of_two(most + 1) // 2 if most and length >= 32 else 1
    return _tile(WARP, 1, run, True, torch.float64, index_dtype(length))


def elementwise_tile(words: int, index: torch.dtype) -> Tile:
    """Returns the elementwise kernel's tile, for inputs that take `words` registers for each element."""
    return _tile(1, 4 * WARP, 4 if words <= 16 else 2 if words <= 32 else 1, False, torch.float32, index, 4)


@functools.cache
def _tile(
    series: int, lanes: int, run: int, across: bool, acc_dtype: torch.dtype, index: torch.dtype, warps: int = 1
) -> Tile:
    return Tile(series, lanes, run, across, DTYPES[acc_dtype], DTYPES[index], warps)


# The number of tiles that one program of a range kernel takes. A GPU starts only about one program a nanosecond.
RANGE_WALK = 4
SEARCH_WALK = 8  # Tiles for each search program. Its first tile has no earlier answers to guess from.


def few_states(length: int) -> int:
    """Returns how many states are few enough to merge one by one. The longest ranges then add 8 merges an output."""
    return min(math.isqrt(16 * length), 512)


FOLD_SERIES = 4


def fold_tile(stretch: Tensor, formula: Formula) -> Tile:
    """Returns the fold kernel's tile. It may take several series, as one short stretch is not worth a program."""
    tile = tile_for(stretch, formula.real, run_length("fold", formula), index=formula.index)
    if tile.across or tile.series > 1 or stretch.numel() < 64 * FOLD_SERIES * stretch.shape[-1]:
        return tile
    return _tile(FOLD_SERIES, WARP // FOLD_SERIES, tile.run, False, formula.real, formula.index)


CHANGING_GROUPS = 8, 32  # series and lanes


def groups_tile(output: Tensor, order: Tensor, formula: Formula) -> Tile:
    """Returns the group kernel's tile. Its lanes are groups, which fill the warp if there are too few rows.

    If rows have groups of their own, a program takes many groups of a few rows, which read the same memory sectors.
    """
    series, lanes = (WARP, 1) if output.shape[:-1].numel() >= WARP // 2 else (1, WARP)
    if series > 1 and order.stride(-2):
        series, lanes = CHANGING_GROUPS
    warps = max(series * lanes // WARP, 1)
    return _tile(series, lanes, run_length("fold", formula), True, formula.real, formula.index, warps)


SORTING_REGISTERS = 128  # Two of the largest programs then fit a multiprocessor, and hide each other's barriers.


def sorting_tile(length: int, longest_run: int) -> Tile:
    """Returns a tile that holds whole rows. Several short rows share a warp, and a long one takes several.

    A sort needs a power of two of lanes, so the runs are shortened to fit. Rows of about one length share a kernel.
    """
    lanes = max(next_power_of_two(length) // longest_run, 1)
    run = 4 * cdiv(length, 4 * lanes)
    return _tile(max(WARP // lanes, 1), lanes, run, False, torch.float32, torch.int32, max(lanes // WARP, 1))


def leaf_bits(formula: Formula, queries: int, steps: int) -> int:
    """Returns log2 of the steps in a leaf of the query tree.

    With few queries, building the tree is most of the cost, so leaves are larger. But only a state with no anchor may
    take that many loose values.
    """
    return 4 if 16 * queries < steps and formula.words <= 2 and formula.start is None else 3


def ranges_tile(output: Tensor, words: int, index: torch.dtype | None = None) -> Tile:
    """Neighbouring threads take neighbouring outputs, whose reads overlap. Each takes two, if its state is small."""
    return tile_for(output, torch.float32, 2 if words <= 4 else 1, 1, index)


# The steps that a thread scatters, for one position and for two. A quantile's positions change too often for long
# streaks, and with short runs neighbouring threads add to the same memory sector.
SCATTER_RUNS = 16, 4
QUERY_BLOCK, QUERY_WARPS = 256, 4

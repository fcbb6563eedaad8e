"""Which tile a launch uses."""

import functools
import math

import torch
from torch import Tensor

from trollfn._ir.monoids import index_dtype
from trollfn_kernels.triton.codegen.static import DTYPES, Formula, Formulas, Tile
from trollfn_kernels.triton.runtime.launching import coalesce, next_power_of_two
from trollfn_kernels.triton.runtime.measured import REGISTERS, RUNS

WARP = 32
# Enough programs to hide memory latency on a large card. With far fewer, a scan splits its series in time.
PROGRAMS = 4096
SHORT_WALK = 16  # A scan of this many tiles is not worth splitting.
PREFETCH = 400_000  # steps: more than memory delivers while a read waits, and a small part of the cache
SPAN_ACROSS, THREADS_ACROSS = 128, 128  # of a window's tile of several warps


def run_for(engine: str, words: int) -> int:
    """How many steps a thread takes, if each step keeps `words` registers busy."""
    for most, run in RUNS[engine].items():
        if words <= most:
            return run
    return 4


def run_length(engine: str, formula: Formula, inputs: int = 0) -> int:
    """A window kernel holds each of its `inputs` three times."""
    if formula.role == "states":
        return 4  # Merging stored states is a small part of any call, so keep it quick to compile.
    return run_for(engine, max(formula.words, 3 * inputs * formula.real.itemsize // 4))


def most_registers(formulas: Formulas, inputs: int, has_lanes: bool) -> int | None:
    """Given segments, several formulas or a pair, the compiler takes so many registers that too few programs fit."""
    first = formulas.each[0]
    kind = "several" if len(formulas.each) > 2 else "segments" if first.segmented and first.role != "gradient" else None
    words = sum(formula.words for formula in formulas.each)
    if kind is None and first.role == "values" and first.outputs == 1:
        if inputs == 1 and has_lanes and first.real == torch.float32:
            return REGISTERS["single"].get(words)
        return REGISTERS["pairs"].get(words) if inputs == 2 and not has_lanes else None
    return next((limit for most, limit in REGISTERS[kind].items() if words <= most), None) if kind else None


def walking_registers(engine: str, words: int) -> int | None:
    """A few registers over a threshold cost a walk one program in four. Only measured sizes have a limit."""
    return REGISTERS[engine].get(words)


def whole_registers(words: int) -> int | None:
    """Left to itself with a long window, the compiler may stop at 168 and spill the rest."""
    return 255 if words > 64 else REGISTERS["whole"].get(words)


def tile_for(
    output: Tensor,
    acc_dtype: torch.dtype,
    run: int,
    longest_run: int | None = None,
    index: torch.dtype | None = None,
    walks: bool = False,
) -> Tile:
    """The tile that reads a tensor laid out like `output` in order.

    With `longest_run`, a thread takes several short runs. If a program `walks` its series from end to end,
    it takes few of them, so that there are enough programs.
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
    """How many series and steps further on lies the tile that a window's program asks the cache for."""
    if tile.across:
        return None, None
    return (PREFETCH // length, 0) if length <= PREFETCH else (0, PREFETCH)


def window_tile(output: Tensor, formula: Formula, run: int, block: int) -> Tile:
    """Across series, one warp holds so short a stretch that most windows would need a pass for their middles."""
    tile = tile_for(output, formula.real, run, block, formula.index)
    if not tile.across or min(block, SPAN_ACROSS) <= tile.span or formula.role == "states":
        return tile
    lanes = SPAN_ACROSS // tile.run
    series = min(tile.series, max(THREADS_ACROSS // lanes, 4))
    return _tile(series, lanes, tile.run, True, formula.real, formula.index, series * lanes // WARP)


def recurrence_tile(output: Tensor, acc_dtype: torch.dtype, words: int, is_plain: bool) -> tuple[Tile, int | None]:
    """And a thread's registers. A recurrence `is_plain` if it has one input and one output."""
    run = run_for("recurrence", words // 2)
    tile = tile_for(output, acc_dtype, run, walks=True)
    if is_plain and tile.run < run and (registers := walking_registers("recurrence across", words)):
        # A small chain keeps its long runs, under a limit. Programs that share a sector of memory slow each other.
        series = 16 if tile.series == 8 and output.stride(-1) > 8 and output.stride(-1) % 8 else tile.series
        return _tile(series, WARP // series, run, True, acc_dtype, index_dtype(output.shape[-1])), registers
    return tile, walking_registers("recurrence", words) if is_plain else None


@functools.cache
def _tile(
    series: int, lanes: int, run: int, across: bool, acc_dtype: torch.dtype, index: torch.dtype, warps: int = 1
) -> Tile:
    return Tile(series, lanes, run, across, DTYPES[acc_dtype], DTYPES[index], warps)


# The tiles that one program of the range engine takes. A card starts only about one program a nanosecond.
RANGE_WALK = 4
SEARCH_WALK = 8  # The first has no earlier answers to guess from.


def few_states(length: int) -> int:
    """So few that a range may merge them one by one: even the longest ranges then add 8 merges to an output."""
    return min(math.isqrt(16 * length), 512)


FOLD_SERIES = 4


def fold_tile(stretch: Tensor, formula: Formula) -> Tile:
    """A stretch is often so short that one series of it would not be worth starting a program for."""
    tile = tile_for(stretch, formula.real, run_length("fold", formula), index=formula.index)
    if tile.across or tile.series > 1 or stretch.numel() < 64 * FOLD_SERIES * stretch.shape[-1]:
        return tile
    return _tile(FOLD_SERIES, WARP // FOLD_SERIES, tile.run, False, formula.real, formula.index)


def leaf_bits(formula: Formula, queries: int, steps: int) -> int:
    """With few queries the tree is most of the cost. But only a state with no anchor may take so many loose values."""
    return 4 if 16 * queries < steps and formula.words <= 2 and formula.start is None else 3


def ranges_tile(output: Tensor, words: int, index: torch.dtype | None = None) -> Tile:
    """Neighbouring threads take neighbouring outputs, whose reads overlap. Each takes two, if its state is small."""
    return tile_for(output, torch.float32, 2 if words <= 4 else 1, 1, index)


QUERY_BLOCK, QUERY_WARPS = 256, 4

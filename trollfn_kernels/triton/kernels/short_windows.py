"""Computes quantiles and ranks of short sliding windows, without an index. Each thread takes a run of outputs.

For quantiles, a thread sorts the run's first window. For each later window, one pass removes the key that leaves and
inserts the key that enters. For ranks it only counts comparisons.
"""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from trollfn._ir.program import LAYOUTS
from trollfn._ir.selections import Quantiles, Ranks
from trollfn._ir.windows import WindowSpec
from trollfn_kernels.layouts import cdiv
from trollfn_kernels.triton.codegen import tiles
from trollfn_kernels.triton.kernels.selecting import key_of, ordinal_of, select_of
from trollfn_kernels.triton.kernels.sorting import network_of
from trollfn_kernels.triton.kernels.window import clipped
from trollfn_kernels.triton.runtime import plans, tuning
from trollfn_kernels.triton.runtime.launching import Group, Launch, Plan

SLOTS = (5, 10, 20, 32)  # A quantile's window is padded to one of these sizes, and each size has its own kernel.
LONGEST_COUNTED = 240
LONGEST_SORTED_RUN = 8  # A kernel's code grows with the run length.
WALK = 4  # tiles in a program


@triton.jit
def _keys(
    x: tl.tuple, place: tiles.Place, start: tl.tensor, length: tl.tensor, SELECT: tl.constexpr, TILE: tl.constexpr
) -> tl.tuple:
    fetched = tiles.fetch(x, place, start, length, float("nan"), TILE)
    columns = tiles.unpack(fetched, x, tiles.inside_of(start, length, TILE), float("nan"), TILE)
    return [SELECT.key.of([column], [])[0] for column in columns]


@triton.jit
def _counts(key: tl.tensor) -> tl.tensor:
    return (key == key).to(tl.int32)


@triton.jit
def _windows(
    count: tl.tensor,
    oldest: tl.tuple,
    newest: tl.tuple,
    start: tl.tensor,
    reach: tl.tuple,
    least: tl.tensor,
    TILE: tl.constexpr,
) -> tl.tuple:
    """Returns [count, size, least] for each window of a run, from the first one's count and each one's end keys."""
    before, after, length = reach
    positions, windows = tiles.positions_of(start, TILE), []
    for k in tl.static_range(len(positions)):
        if k > 0:
            count += _counts(newest[k]) - _counts(oldest[k - 1])
        size = tl.maximum(tl.minimum(positions[k] + after + 1, length) - tl.maximum(positions[k] - before, 0), 0)
        windows = windows + [[count, size, tiles.filled(least, TILE.index, TILE)]]
    return windows


@triton.jit
def _replaced(ordered: tl.tuple, old: tl.tensor, new: tl.tensor) -> tl.tuple:
    result, floor = [], new
    for slot in tl.static_range(len(ordered) - 1):
        kept = tl.where(ordered[slot] < old, ordered[slot], ordered[slot + 1])
        result, floor = result + [tl.minimum(kept, floor)], tl.maximum(kept, new)
    return result + [floor]


@triton.jit
def _picked(ordered: tl.tuple, places: tl.tuple) -> tl.tuple:
    """Returns the sorted keys at two adjacent `places`, using a barrel shifter.

    Each bit of the first place shifts the slots down by its value. Only slots that may still be wanted are kept.
    """
    for bit in tl.static_range(len(ordered).bit_length() - 1, -1, -1):
        is_set, moved = (places[0] & (1 << bit)) != 0, []
        for slot in tl.static_range(min((1 << bit) + 1, len(ordered))):
            if slot + (1 << bit) < len(ordered):
                moved = moved + [tl.where(is_set, ordered[slot + (1 << bit)], ordered[slot])]
            else:
                moved = moved + [ordered[slot]]
        ordered = moved
    return [key_of(ordered[0]), key_of(tl.where(places[1] > places[0], ordered[1], ordered[0]))]


@triton.jit
def _quantiles(
    x: tl.tuple,
    place: tiles.Place,
    start: tl.tensor,
    reach: tl.tuple,
    numbers: tl.tuple,
    SELECT: tl.constexpr,
    NET: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tuple:
    """Returns a run's quantiles. Keys are sorted as integers, so a zero that leaves matches the sign it came with."""
    RUN: tl.constexpr = TILE.run
    SLOTS: tl.constexpr = NET.size
    before, after, length = reach
    oldest = []
    for first in tl.static_range(0, SLOTS, RUN):
        oldest = oldest + _keys(x, place, start - before + first, length, SELECT, TILE)
    newest = _keys(x, place, start + after, length, SELECT, TILE)
    ordered, count = [], tiles.filled(0, tl.int32, TILE)
    for slot in tl.static_range(SLOTS):
        key = tl.where(slot <= before + after, oldest[slot], float("nan"))
        ordered, count = ordered + [ordinal_of(key)], count + _counts(key)
    ordered, windows, results = NET.sort(ordered), _windows(count, oldest, newest, start, reach, numbers[0], TILE), []
    for k in tl.static_range(RUN):
        if k > 0:
            ordered = _replaced(ordered, ordinal_of(oldest[k - 1]), ordinal_of(newest[k]))
        results = results + SELECT.finish(windows[k], _picked(ordered, SELECT.places(windows[k], numbers)), numbers)
    return results


@triton.jit
def _tallied(tallies: tl.tuple, others: tl.tuple, own: tl.tuple, TILE: tl.constexpr) -> tl.tuple:
    less = [tl.where(others[k] < own[k], tallies[0][k] + 1, tallies[0][k]) for k in TILE.steps]
    not_more = [tl.where(others[k] <= own[k], tallies[1][k] + 1, tallies[1][k]) for k in TILE.steps]
    return [less, not_more, tl.where(others[0] == others[0], tallies[2] + 1, tallies[2])]


@triton.jit
def _ranks(
    x: tl.tuple,
    place: tiles.Place,
    start: tl.tensor,
    reach: tl.tuple,
    numbers: tl.tuple,
    SELECT: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tuple:
    RUN: tl.constexpr = TILE.run
    before, after, length = reach
    newest = _keys(x, place, start + after, length, SELECT, TILE)
    own = newest
    if after > 0:
        own = _keys(x, place, start, length, SELECT, TILE)
    oldest = _keys(x, place, start - before, length, SELECT, TILE)
    zero = tiles.filled(0, tl.float32, TILE)  # A GPU can add floats in parallel with its comparisons.
    tallies: tl.tuple = [[zero for _ in TILE.steps], [zero for _ in TILE.steps], zero]
    early, first = oldest, before * 0
    while first <= before + after:
        late = _keys(x, place, start - before + first + RUN, length, SELECT, TILE)
        for slot in tl.static_range(RUN):
            if first + slot <= before + after:
                tallies = _tallied(tallies, early[slot:] + late[:slot], own, TILE)
        early, first = late, first + RUN
    windows = _windows(tallies[2].to(tl.int32), oldest, newest, start, reach, numbers[0], TILE)
    return [SELECT.finish(windows[k], [tallies[0][k], tallies[1][k]], [own[k]], numbers)[0] for k in TILE.steps]


@triton.jit(do_not_specialize=["width", "band", "parts", "part_length", "skip", "before", "after", "length"])
def short_kernel(
    outputs: tl.tuple,
    inputs: tl.tuple,
    encoded: tl.tuple,
    program: tl.tensor,
    outer_sizes: tl.tuple,
    width: tl.tensor,
    band: tl.tensor,
    parts: tl.tensor,
    part_length: tl.tensor,
    skip: tl.tensor,
    before: tl.tensor,
    after: tl.tensor,
    length: tl.tensor,
    SELECT: tl.constexpr,
    NET: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    place, part = tiles.locate(program, outer_sizes, width, band, parts, TILE)
    numbers, reach = tiles.decoded(encoded), [before, after, length]
    start = skip + part * part_length
    stop = tl.minimum(start + part_length, length)
    while start < stop:
        if NET is None:
            results = _ranks(inputs[0], place, start, reach, numbers, SELECT, TILE)
        else:
            results = _quantiles(inputs[0], place, start, reach, numbers, SELECT, NET, TILE)
        tiles.store(outputs[0], place, start, length, results, TILE)
        start += TILE.span


def suits(form: Quantiles | Ranks, x: Tensor, spec: WindowSpec) -> bool:
    """Returns whether this kernel fits the call. A stream's tick has so few outputs that most of a tile would idle."""
    window, outputs = sum(clipped(spec.before, spec.after, x.shape[-1])) + 1, x.shape[-1] - spec.skip
    longest = LONGEST_COUNTED if isinstance(form, Ranks) else SLOTS[-1]
    return not spec.limits and window <= longest and outputs * SLOTS[-1] >= window


def write(output: Tensor, form: Quantiles | Ranks, x: Tensor, spec: WindowSpec, numbers: Sequence[float]) -> None:
    def plan(outputs: Group, inputs: Group) -> Plan:
        length = x.shape[-1]
        before, after = clipped(spec.before, spec.after, length)
        slots = next((each for each in SLOTS if each > before + after), 0)
        network = network_of(slots, LAYOUTS[form.real][0]) if isinstance(form, Quantiles) else None
        run = tuning.run_for("window", 2 * form.real.itemsize)
        run = min(run, LONGEST_SORTED_RUN) if network else run
        tile = tuning.tile_for(inputs[0], torch.float32, run, index=form.index)
        arguments = WALK * tile.span, spec.skip, before, after, length, select_of(form), network
        yield Launch(
            short_kernel, tile, cdiv(length - spec.skip, WALK * tile.span), (outputs, inputs), arguments, len(numbers)
        )

    plans.run(plan, ([output], [x]), (short_kernel, form, spec), numbers)

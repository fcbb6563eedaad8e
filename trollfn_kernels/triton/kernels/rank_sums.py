"""The kernel for sums over the ranks of a window's values. It updates the ranks as the window moves.

A program walks along a stretch of outputs. Its registers hold a *ring* of the window's keys and their standings, each
at its position modulo the ring's size. The other slots hold NaN and 0. At each step one key may leave and another
enter. Standings are whole numbers, so a key that has left leaves no trace.
"""

import dataclasses
import functools
from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from trollfn._ir.selections import RankSums
from trollfn._ir.windows import WindowSpec
from trollfn._runtime import recorder
from trollfn_kernels.layouts import cdiv
from trollfn_kernels.triton.codegen.printing import printed
from trollfn_kernels.triton.codegen.static import DTYPES, Jitted, Static, indices
from trollfn_kernels.triton.kernels import selecting
from trollfn_kernels.triton.kernels.selecting import GEOMETRY, address
from trollfn_kernels.triton.runtime import tuning
from trollfn_kernels.triton.runtime.launching import COMPILE_OPTIONS, Group, logged, next_power_of_two

LONGEST = 16384  # the longest window that this kernel takes. Beyond half of it, the ring spills out of registers.


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class PrintedRankSums(Static):
    keys: Jitted
    terms: Jitted
    finish: Jitted
    real: tl.dtype
    index: tl.dtype
    inputs: int

    @functools.cached_property
    def series(self) -> tl.tuple:
        return indices(self.inputs)


@triton.jit
def _plus_sign(total: tl.tensor, a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """Adds the sign of a - b, which is 0 if either is NaN."""
    total = tl.where(a > b, total + 1, total)
    return tl.where(a < b, total - 1, total)


@triton.jit
def _keys_at(
    inputs: tl.tuple, row: tl.tensor, position: tl.tensor, is_wanted: tl.tensor, FORM: tl.constexpr
) -> tl.tuple:
    return FORM.keys([tl.load(address(each, row, position), is_wanted, float("nan")) for each in inputs], [])


@triton.jit
def _exchanged(
    keys: tl.tensor, standings: tl.tensor, old: tl.tensor, new: tl.tensor, leaves: tl.tensor, enters: tl.tensor
) -> tl.tuple:
    """Returns one series' ring once `old` is out of the slot that `leaves`, and `new` in the one that `enters`."""
    keys = tl.where(leaves, float("nan"), keys)
    gains = _plus_sign(tl.zeros(keys.shape, keys.dtype), keys, new)
    standings = tl.where(leaves, 0, _plus_sign(standings + gains, old, keys))
    return [tl.where(enters, new, keys), tl.where(enters, -tl.sum(gains, 0), standings)]


@triton.jit(do_not_specialize=[*GEOMETRY, "parts", "stretch"])
def rank_sums_kernel(
    output: tl.tuple,
    inputs: tl.tuple,
    limits: tl.tuple,
    length: tl.tensor,
    skip: tl.tensor,
    count: tl.tensor,
    before: tl.tensor,
    after: tl.tensor,
    longest: tl.tensor,
    least: tl.float64,
    fill: tl.float64,
    parts: tl.tensor,
    stretch: tl.tensor,
    FORM: tl.constexpr,
    SLOTS: tl.constexpr,
) -> None:
    INDEX: tl.constexpr = FORM.index
    REAL: tl.constexpr = FORM.real
    numbers = [tl.full([], number, tl.float64) for number in (least, fill)]
    row, slot = (tl.program_id(0) // parts).to(tl.int64), tl.arange(0, SLOTS)
    wanted = skip + (tl.program_id(0) % parts).to(INDEX) * stretch
    end = tl.minimum(wanted + stretch, count)
    rings = [[tl.full([SLOTS], float("nan"), REAL), tl.zeros([SLOTS], REAL)] for _ in FORM.series]
    start, stop, valid = wanted * 0, wanted * 0, wanted * 0
    while wanted < end:
        asked = selecting.launch_query(
            limits, row, wanted, True, [length, skip, count, before, after, longest], numbers, FORM
        )
        low, high = asked.low, asked.high
        if tl.maximum(tl.abs(low - start), tl.abs(high - stop)) >= high - low:  # Starting afresh takes no more steps.
            rings = [[tl.full([SLOTS], float("nan"), REAL), tl.zeros([SLOTS], REAL)] for _ in FORM.series]
            start, stop, valid = low, low, valid * 0
        while (start != low) | (stop != high):
            leaves, enters = (start < low) | (stop > high), (stop < high) | (start > low)
            leaving, entering = tl.where(start < low, start, stop - 1), tl.where(stop < high, stop, start - 1)
            old, new = _keys_at(inputs, row, leaving, leaves, FORM), _keys_at(inputs, row, entering, enters, FORM)
            is_left = slot == tl.where(leaves, leaving & (SLOTS - 1), -1)
            is_entered = slot == tl.where(enters, entering & (SLOTS - 1), -1)
            rings = [_exchanged(rings[k][0], rings[k][1], old[k], new[k], is_left, is_entered) for k in FORM.series]
            valid += (new[0] == new[0]).to(INDEX) - (old[0] == old[0]).to(INDEX)
            moved = start + (start < low).to(INDEX) - ((start > low) & (stop >= high)).to(INDEX)
            stop += (stop < high).to(INDEX) - ((stop > high) & (start >= low)).to(INDEX)
            start = moved
        totals = [tl.sum(term, 0) for term in FORM.terms([ring[1] for ring in rings], numbers)]
        selecting.write(output, asked, FORM.finish(selecting.window_of(asked, valid), totals, numbers)[0])
        wanted += 1


@functools.cache
def _printed(form: RankSums) -> PrintedRankSums:
    keys, terms, finish = map(printed, (form.keys, form.terms, form.finish))
    return PrintedRankSums(keys, terms, finish, DTYPES[form.real], DTYPES[form.index], len(form.keys.results))


@recorder.one_step  # The kernel is launched without a plan, so a recording could not see it.
def write(output: Tensor, form: RankSums, inputs: Group, spec: WindowSpec, numbers: Sequence[float]) -> None:
    """The output must be contiguous."""
    geometry = selecting.geometry_of(inputs[0].shape[-1], spec)
    groups = [selecting.operands_of(selecting.as_rows(each)) for each in ([output], inputs, spec.limits)]
    series, longest = output.numel() // geometry.count, geometry.longest
    # A program takes a window's worth of steps to start, so it walks further than that if there are enough programs.
    steps = min(max(series * geometry.length // tuning.PROGRAMS, longest), 16 * longest)
    stretch = cdiv(steps * geometry.count, geometry.length)
    parts, slots = cdiv(geometry.count - geometry.skip, stretch), next_power_of_two(max(longest, tuning.WARP))
    with torch.cuda.device_of(output):
        logged(rank_sums_kernel[(series * parts,)])(
            groups[0][0],
            *groups[1:],
            *geometry,
            *map(float, numbers[:2]),
            parts,
            stretch,
            _printed(form),
            slots,
            num_warps=min(cdiv(slots, 512), 16),
            **COMPILE_OPTIONS,
        )

"""The derived gradient of the window and scan kernels. Its memory and time do not depend on the window's size.

A thread takes the windows that end in one run of inputs. As in `window`, each of them is

    a suffix of the *tail* + the *rest*, shorter than a run + a *middle* of whole runs + a prefix of the *head*

The thread recomputes their states, and pulls the cotangents back to the head, the tail, the rest and the middle. The
middles are windows over the runs' totals, so the same algorithm pulls their cotangents back further. A last launch sums
the contributions to each input. Nothing is added atomically, so the result is deterministic.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from trollfn_kernels.layouts import cdiv
from trollfn_kernels.triton.codegen import states, tiles
from trollfn_kernels.triton.codegen.static import Adjoint, together
from trollfn_kernels.triton.kernels import adjoints
from trollfn_kernels.triton.kernels.window import clipped, reduce_windows
from trollfn_kernels.triton.runtime import tuning
from trollfn_kernels.triton.runtime.launching import Group, Launch, Plan, in_pieces, scratch_like


@triton.jit
def _items(
    inputs: tl.tuple,
    place: tiles.Place,
    start: tl.tensor,
    length: tl.tensor,
    wanted: tl.tuple,
    numbers: tl.tuple,
    FORMULA: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tuple:
    fetched = tiles.fetch_all(inputs, place, start, length, FORMULA.padding, TILE)
    run = tiles.unpack_all(fetched, inputs, start, length, wanted, FORMULA.padding, TILE)
    return states.read(run, numbers, FORMULA, TILE)


@triton.jit
def _values(
    operands: tl.tuple, place: tiles.Place, start: tl.tensor, length: tl.tensor, TILE: tl.constexpr
) -> tl.tuple:
    """Loads the operands' values at each step of the run, with 0 outside the series."""
    fetched = tiles.fetch_all(operands, place, start, length, 0.0, TILE)
    return [step[0] for step in tiles.unpack_all(fetched, operands, start, length, None, 0.0, TILE)]


@triton.jit(do_not_specialize=["width", "band", "parts", "length", "runs"])
def totals_kernel(
    totals: tl.tuple,
    inputs: tl.tuple,
    encoded: tl.tuple,
    program: tl.tensor,
    outer_sizes: tl.tuple,
    width: tl.tensor,
    band: tl.tensor,
    parts: tl.tensor,
    length: tl.tensor,
    runs: tl.tensor,
    ADJOINT: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    FORMULA: tl.constexpr = ADJOINT.formula
    place, part = tiles.locate(program, outer_sizes, width, band, parts, TILE)
    numbers, run = tiles.decoded(encoded), part * TILE.lanes + tiles.lane_of_thread(TILE)
    items = _items(inputs, place, part * TILE.span, length, None, numbers, FORMULA, TILE)
    total = adjoints.running(states.empty(FORMULA, TILE), items, numbers, False, ADJOINT)[TILE.run]
    for field in tl.static_range(len(totals)):
        tiles.store_one(totals[field], place, run, total[field], run < runs, TILE)


@triton.jit(do_not_specialize=["width", "band", "parts", "length", "runs", "lead", "window"])
def pull_kernel(
    shares: tl.tuple,
    by_middles: tl.tuple,
    grads: tl.tuple,
    inputs: tl.tuple,
    middles: tl.tuple,
    encoded: tl.tuple,
    program: tl.tensor,
    outer_sizes: tl.tuple,
    width: tl.tensor,
    band: tl.tensor,
    parts: tl.tensor,
    length: tl.tensor,
    runs: tl.tensor,
    lead: tl.tensor,
    window: tl.tensor,
    ADJOINT: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Writes `shares`: the gradients of head, tail and rest, all at the head's positions. A `lead` of None is 0."""
    FORMULA: tl.constexpr = ADJOINT.formula
    place, part = tiles.locate(program, outer_sizes, width, band, parts, TILE)
    numbers, run = tiles.decoded(encoded), part * TILE.lanes + tiles.lane_of_thread(TILE)
    start, window = part * TILE.span, window.to(TILE.index)
    wanted = [(window & (TILE.run - 1)) >= TILE.run - k for k in TILE.steps]
    cotangents = _values(grads, place, start if lead is None else start - lead.to(TILE.index), length, TILE)
    head = _items(inputs, place, start, length, None, numbers, FORMULA, TILE)
    tail = _items(inputs, place, start - window, length, None, numbers, FORMULA, TILE)
    rest = _items(inputs, place, start - window // TILE.run * TILE.run, length, wanted, numbers, FORMULA, TILE)
    # No window reaches the first step of the tail or of the rest.
    tail, rest = tiles.backwards(tail, TILE)[:-1], tiles.backwards(rest, TILE)[:-1]
    shared = adjoints.running(states.load(middles, place, run, runs, FORMULA, TILE), rest, numbers, True, ADJOINT)
    suffixes = adjoints.running(shared[TILE.run - 1], tail, numbers, True, ADJOINT)
    prefixes = adjoints.running(states.empty(FORMULA, TILE), head, numbers, False, ADJOINT)
    by_prefix, by_suffixes, by_head, by_tail = None, [], [], []
    for k in tl.static_range(TILE.run - 1, -1, -1):
        old, new = suffixes[TILE.run - 1 - k], prefixes[k + 1]
        by_window = ADJOINT.pull_finish(states.merge(old, new, numbers, FORMULA), cotangents[k], numbers)
        by_old, by_new = adjoints.pull_merge(old, new, by_window, numbers, ADJOINT)
        if by_prefix is not None:
            by_new = adjoints.added(by_new, by_prefix)
        by_prefix, gradient = adjoints.pull_item(prefixes[k], head[k], by_new, numbers, False, ADJOINT)
        by_suffixes, by_head = by_suffixes + [by_old], [gradient] + by_head
    by_shared = by_suffixes[TILE.run - 1]
    for k in tl.static_range(TILE.run - 2, -1, -1):
        by_shared, gradient = adjoints.pull_item(suffixes[k], tail[k], by_shared, numbers, True, ADJOINT)
        by_shared, by_tail = adjoints.added(by_shared, by_suffixes[k]), by_tail + [gradient]
    by_middle, by_rest = adjoints.pull_running(shared, rest, by_shared, numbers, True, ADJOINT)
    nothing = [tl.zeros_like(each) for each in by_head[0]]
    by_rest = tiles.backwards(by_rest + [nothing], TILE)
    COUNT: tl.constexpr = len(nothing)
    slots = runs.to(TILE.index) * TILE.run
    tiles.store_all(shares[:COUNT], place, start, slots, by_head, TILE)
    tiles.store_all(shares[COUNT : 2 * COUNT], place, start, slots, [nothing] + by_tail, TILE)
    tiles.store_all(shares[2 * COUNT :], place, start, slots, by_rest, TILE)
    for field in tl.static_range(len(by_middles)):
        tiles.store_one(by_middles[field], place, run, by_middle[field], run < runs, TILE)


@triton.jit(do_not_specialize=["width", "band", "parts", "length", "runs", "window"])
def collect_kernel(
    outputs: tl.tuple,
    shares: tl.tuple,
    by_totals: tl.tuple,
    inputs: tl.tuple,
    encoded: tl.tuple,
    program: tl.tensor,
    outer_sizes: tl.tuple,
    width: tl.tensor,
    band: tl.tensor,
    parts: tl.tensor,
    length: tl.tensor,
    runs: tl.tensor,
    window: tl.tensor,
    ADJOINT: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    FORMULA: tl.constexpr = ADJOINT.formula
    COUNT: tl.constexpr = len(outputs)
    place, part = tiles.locate(program, outer_sizes, width, band, parts, TILE)
    numbers, run = tiles.decoded(encoded), part * TILE.lanes + tiles.lane_of_thread(TILE)
    start, window, slots = part * TILE.span, window.to(TILE.index), runs.to(TILE.index) * TILE.run
    as_head = _values(shares[:COUNT], place, start, slots, TILE)
    as_tail = _values(shares[COUNT : 2 * COUNT], place, start + window, slots, TILE)
    as_rest = _values(shares[2 * COUNT :], place, start + window // TILE.run * TILE.run, slots, TILE)
    gradients = [adjoints.added(adjoints.added(as_head[k], as_tail[k]), as_rest[k]) for k in TILE.steps]
    if len(by_totals) > 0:
        by_total = [tiles.load_one(plane, place, run, run < runs, TILE) for plane in by_totals]
        items = _items(inputs, place, start, length, None, numbers, FORMULA, TILE)
        so_far = adjoints.running(states.empty(FORMULA, TILE), items, numbers, False, ADJOINT)
        _, in_total = adjoints.pull_running(so_far, items, by_total, numbers, False, ADJOINT)
        gradients = [adjoints.added(gradients[k], in_total[k]) for k in TILE.steps]
    tiles.store_all(outputs, place, start, length, gradients, TILE)


def _pull(adjoint: Adjoint, outputs: Group, grads: Group, inputs: Group, lead: int, window: int) -> Plan:
    """Output t covers the `window` positions that end at t + lead."""
    like, formula = outputs[0], adjoint.formula
    run = tuning.run_length("window adjoint", formula)
    tile = tuning.tile_for(like, formula.real, run, 1 << (window.bit_length() - 1), formula.index)
    length = like.shape[-1]
    runs, whole = cdiv(length + max(lead, 0), tile.run), window // tile.run - 1

    def planes(dtypes: tuple[torch.dtype, ...], size: int) -> list[Tensor]:
        """Returns scratch tensors whose rows are equally aligned at every level, so that the levels share kernels."""
        return [scratch_like(like, dtype, cdiv(size, 16) * 16)[..., :size] for dtype in dtypes]

    def launch(kernel: object, groups: tuple[Group, ...], *arguments: object, steps: int = runs * tile.run) -> Launch:
        return Launch(
            kernel, tile, cdiv(steps, tile.span), groups, (length, runs, *arguments, adjoint), formula.numbers
        )

    totals, middles = (planes(formula.dtypes if whole else (), runs) for _ in range(2))
    by_middles, by_totals = (planes(adjoint.moving if whole else (), runs) for _ in range(2))
    shares = planes(tuple(formula.real if each.itemsize < 8 else each.dtype for each in outputs) * 3, runs * tile.run)
    if whole:
        yield launch(totals_kernel, (totals, inputs))
        yield from reduce_windows(together(formula.of_states), middles, totals, (), whole, -1)
    yield launch(pull_kernel, (shares, by_middles, grads, inputs, middles), lead or None, window)
    if whole:
        yield from _pull(adjoint.of_states, by_totals, by_middles, totals, -1, whole)
    yield launch(collect_kernel, (outputs, shares, by_totals, inputs), window, steps=length)


def pull_windows(
    adjoint: Adjoint, before: int, after: int, outputs: Group, grads: Group, inputs: Group, numbers: Group
) -> Plan:
    """Writes the gradients of outputs over [t - before, t + after]. `numbers` holds the segment numbers, if any."""
    before, after = clipped(before, after, outputs[0].shape[-1])
    adjoint, formula = adjoint.in_segments if numbers else adjoint, adjoint.formula
    # Scratch holds the shares and four sets of planes for each level. A level is a quarter the size of the one below.
    scratch = (3 * len(outputs) + 1.5 * len(formula.fields)) * formula.real.itemsize / outputs[0].element_size()
    for groups in in_pieces([outputs, grads, [*inputs, *numbers]], scratch / (3 * len(outputs))):
        yield from _pull(adjoint, groups[0], groups[1], groups[2], after, before + after + 1)

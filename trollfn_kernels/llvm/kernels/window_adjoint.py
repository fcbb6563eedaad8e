"""The automatically derived gradient of windows of one size. Its time does not depend on that size.

A lane takes the windows that end in one *run* of inputs. As in `window`, each of them is

    a suffix of the *tail* + a *middle* of whole runs + a prefix of the run, which is the *head*

The lane computes their states again, and pulls the cotangents back to the tail, the middle and the head. The middles
are windows over the runs' totals, so the same algorithm pulls their cotangents back to the totals. A second kernel
takes those to the inputs, and adds up the three parts. One lane writes each value, so threads change no result.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch

from trollfn._ir.monoids import Dtypes, Reduction
from trollfn._ir.windows import WindowSpec
from trollfn_kernels.layouts import cdiv
from trollfn_kernels.llvm.codegen.builder import Kernel, Operand
from trollfn_kernels.llvm.codegen.functions import Array, Table, Variables
from trollfn_kernels.llvm.codegen.lanes import Lanes, stretch_for
from trollfn_kernels.llvm.codegen.states import States, Values
from trollfn_kernels.llvm.codegen.values import Like, Value, choose
from trollfn_kernels.llvm.kernels.window import RUN, reduce_windows
from trollfn_kernels.llvm.runtime import machine
from trollfn_kernels.llvm.runtime.launching import Compiled, compiled, dtypes_of, launch
from trollfn_kernels.llvm.runtime.memory import Group, in_pieces, scratch

CHUNK = 256  # steps in a tile
_ROOM = CHUNK + 4 * RUN  # A tile also holds the run before it, and the end of its last tail.


class _Settings(NamedTuple):
    stretch: int  # a whole number of runs
    run: int
    runs: int  # in a series' plane of totals or middles
    extent: int  # the length of the tails' gradients, in which each step comes `window` - 1 steps late
    window: int
    tail: int  # Its steps are those that only some windows hold, and then those that do not fill a run.
    after: int
    is_dry: int = 0  # A dry launch writes the totals, and pulls nothing back.


def _added(a: Values, b: Values) -> Values:
    return [left + right for left, right in zip(a, b, strict=True)]


class _Steps(NamedTuple):
    """Tiles of the inputs, the tiles of their gradients, and the position of the first row."""

    states: States
    tiles: list[Array]
    gradients: list[Array]
    position: Value

    def _item(self, row: Value) -> Values:
        return self.states.item([tile[row] for tile in self.tiles], self.position + row.to(self.position.dtype))

    def alone(self, row: Value) -> Values:
        return self.states.formula("alone", self._item(row))

    def pull(self, row: Value, cotangents: Values) -> None:
        """Adds the gradient that follows from the cotangents of `alone(row)`."""
        pulled = self.states.formula("pull_alone", self._item(row), cotangents)
        for tile, value in zip(self.gradients, pulled, strict=True):
            tile[row] += value.to(tile.dtype)


class _Walk:
    """One task. Its lanes move the tiles of series, of the planes that have one entry a run, and of the tails."""

    def __init__(self, code: Kernel, reduction: Reduction, task: Value) -> None:
        self.code, self.states, self.run, settings = code, States(code, reduction), code.settings.run, code.settings
        self.by_step = Lanes(code, task, settings.stretch)
        self.by_run = Lanes(code, task, settings.stretch // self.run, length=settings.runs)
        self.delayed = Lanes(code, task, settings.stretch, length=settings.extent)
        self.moving = [reduction.fields[at] for at in reduction.moving_fields]
        self.prefixes = code.table(RUN + 1, reduction.fields)

    def chunks(self) -> Iterator[tuple[Value, Value]]:
        """Yields the offset of each chunk of the stretch, and its number of steps."""
        size, stretch = CHUNK // self.run * self.run, self.code.settings.stretch
        for offset in self.code.long_range(0, stretch, size):
            yield offset, (stretch - offset).at_most(size)

    def zeros(self) -> Values:
        return [self.code.filled(0, dtype) for dtype in self.moving]

    def cleared(self, operands: Sequence[Operand], rows: Value) -> list[Array]:
        tiles = [self.by_step.tile(each, _ROOM) for each in operands]
        for row in self.code.range(0, rows):
            for tile in tiles:
                tile[row] = self.code.filled(0, tile.dtype)
        return tiles

    def steps(self, inputs: Sequence[Operand], gradients: list[Array], offset: Value, count: Value) -> _Steps:
        reduction = self.states.reduction
        tiles = self.by_step.load(inputs, _ROOM, offset, count, reduction.padding)
        return _Steps(self.states, tiles, gradients, (self.by_step.starts + offset).to(reduction.index))

    def pull_merge(self, old: Values, new: Values, cotangents: Values) -> tuple[Values, Values]:
        both = self.states.formula("pull_merge", old, new, cotangents)
        return both[: len(cotangents)], both[len(cotangents) :]

    def write_prefixes(self, steps: _Steps, row: Value) -> None:
        """Row k of `prefixes` gets the state of the first k steps of the run that starts at `row`."""
        state = Variables(self.code, self.states.empty())
        self.prefixes[0] = state.values
        for k in self.code.range(0, self.run):
            state.values = self.prefixes[k + 1] = self.states.merge(state.values, steps.alone(row + k))

    def pull_prefix(self, steps: _Steps, row: Value, k: Value, cotangents: Values) -> Values:
        """Takes the cotangents of prefix k + 1 to its last step, and returns those of prefix k."""
        by_old, by_new = self.pull_merge(self.prefixes[k], steps.alone(row + k), cotangents)
        steps.pull(row + k, by_new)
        return by_old


def _store_rows(tiles: Sequence[Array], row: Like, values: Values) -> None:
    for tile, value in zip(tiles, values, strict=True):
        tile[row] = value


def _pull_tail(walk: _Walk, tails: _Steps, row: Value, suffixes: Table, by_suffixes: Table) -> Values:
    """Takes the suffixes' cotangents to the tail's steps, and returns those of the middle."""
    cotangents = Variables(walk.code, by_suffixes[0])
    for k in walk.code.range(0, walk.code.settings.tail):
        by_step, by_rest = walk.pull_merge(tails.alone(row + k), suffixes[k + 1], cotangents.values)
        tails.pull(row + k, by_step)
        cotangents.values = _added(by_rest, by_suffixes[k + 1])
    return cotangents.values


def _outputs_kernel(code: Kernel, reduction: Reduction) -> Kernel:
    """A tail reaches into the next run's tail. So each chunk starts a run early, and discards that run's own rows."""
    (by_heads, by_tails, by_middles, inputs, grads, middles), settings = code.groups, code.settings
    for task in code.tasks():
        walk, run = _Walk(code, reduction, task), settings.run
        suffixes, by_suffixes = code.table(2 * RUN, reduction.fields), code.table(2 * RUN, walk.moving)
        for k in code.range(run, 2 * RUN):
            by_suffixes[k] = walk.zeros()
        for offset, count in walk.chunks():
            first, rows, first_tail = offset - run, count + run, offset - run - (settings.window - 1)
            heads = walk.steps(inputs, walk.cleared(by_heads, rows), first, rows)
            tails = walk.steps(inputs, walk.cleared(by_tails, rows + run), first_tail, rows + run)
            given = walk.by_step.load(grads, _ROOM, first - settings.after, rows, 0)
            stored = walk.by_run.load(middles, _ROOM, offset // run - 1, rows // run, 0)
            results = [walk.by_run.tile(each, _ROOM) for each in by_middles]
            for index in code.range(0, rows // run):
                middle = choose(settings.runs > 0, [tile[index] for tile in stored], walk.states.empty())
                row, state = index * run, Variables(code, middle)
                suffixes[settings.tail] = state.values
                for k in code.backwards(0, settings.tail):
                    state.values = suffixes[k] = walk.states.merge(tails.alone(row + k), state.values)
                walk.write_prefixes(heads, row)
                by_prefix = Variables(code, walk.zeros())
                for k in code.backwards(0, run):
                    walk.by_step.prefetch([*inputs, *grads], offset + count + row + k)
                    walk.by_step.prefetch([*by_heads, *by_tails], first + row + k)
                    old, new = suffixes[k], walk.prefixes[k + 1]
                    cotangents = [tile[row + k] for tile in given]
                    by_state = walk.states.formula("pull_finish", walk.states.merge(old, new), cotangents)
                    by_suffixes[k], by_new = walk.pull_merge(old, new, by_state)
                    by_prefix.values = walk.pull_prefix(heads, row, k, _added(by_prefix.values, by_new))
                _store_rows(results, index, _pull_tail(walk, tails, row, suffixes, by_suffixes))
            walk.by_step.store(by_heads, [each.from_row(run) for each in heads.gradients], offset, count)
            walk.delayed.store(by_tails, [each.from_row(run) for each in tails.gradients], offset, count)
            walk.by_run.store(by_middles, [each.from_row(1) for each in results], offset // run, count // run)
    return code


def _totals_kernel(code: Kernel, reduction: Reduction) -> Kernel:
    """Writes each run's total in a dry launch. Otherwise it pulls their cotangents back, and writes the gradients."""
    (gradients, totals, inputs, by_totals, by_heads, by_tails), settings = code.groups, code.settings
    pulls, has_totals = 1 - settings.is_dry, settings.runs.at_most(1)
    for task in code.tasks():
        walk = _Walk(code, reduction, task)
        for offset, count in walk.chunks():
            first, runs = offset // walk.run, count // walk.run * has_totals
            sums = walk.by_step.load(by_heads, _ROOM, offset, count * pulls, 0)
            steps = walk.steps(inputs, sums, offset, count * has_totals)
            given = walk.by_run.load(by_totals, _ROOM, first, runs * pulls, 0)
            results = [walk.by_run.tile(each, _ROOM) for each in totals]
            for index in code.range(0, runs):
                walk.write_prefixes(steps, index * walk.run)
                _store_rows(results, index, walk.prefixes[walk.run])
                cotangents = Variables(code, [tile[index] for tile in given])
                for k in code.backwards(0, walk.run * pulls):
                    cotangents.values = walk.pull_prefix(steps, index * walk.run, k, cotangents.values)
            with code.when(pulls.eq(0)):
                walk.by_run.store(totals, results, first, runs)
            with code.when(pulls.ne(0)):
                late = walk.delayed.load(by_tails, _ROOM, offset + settings.window - 1, count, 0)
                tiles = [walk.by_step.tile(each, _ROOM) for each in gradients]
                for row in code.range(0, count):
                    _store_rows(tiles, row, [a[row] + b[row] for a, b in zip(sums, late, strict=True)])
                walk.by_step.store(gradients, tiles, offset, count)
    return code


@functools.lru_cache(maxsize=1024)
def _kernel(target: machine.Target, reduction: Reduction, of_totals: bool, *groups: Dtypes) -> Compiled:
    write = _totals_kernel if of_totals else _outputs_kernel
    return compiled(write(Kernel(target, _Settings, groups, numbers=reduction.numbers), reduction))[0]


def _sums_of(reduction: Reduction) -> Dtypes:
    """The dtypes in which the parts of each gradient are added up."""
    return tuple([reduction.inputs[at] for at in reduction.moving_inputs])


def _pull(
    reduction: Reduction, gradients: Group, inputs: Group, grads: Group, spec: WindowSpec, numbers: Sequence[float]
) -> None:
    target, like, length = machine.host(), gradients[0], gradients[0].shape[-1]
    series, before, after = like.numel() // length, min(spec.before, length), min(spec.after, length)
    window = before + after + 1
    run = min(RUN, window)
    whole, loose = divmod(window - run, run)
    runs = cdiv(length + max(after, 0), run) + 1  # The last tail reaches into one more run.
    stretch = run * cdiv(stretch_for(series, runs * run, target.lanes, run), run)
    tasks = cdiv(cdiv(runs * run, stretch) * series, target.lanes)
    # If every middle is empty, the kernels get planes of no length.
    settings = _Settings(stretch, run, runs if whole else 0, runs * run, window, run - 1 + loose, after)

    def planes(dtypes: Sequence[torch.dtype], count: int = runs if whole else 1, time_first: bool = True) -> Group:
        if not time_first:
            return [scratch(series * count, dtype).view(*like.shape[:-1], count) for dtype in dtypes]
        return [scratch(series * count, dtype).view(count, *like.shape[:-1]).movedim(0, -1) for dtype in dtypes]

    def run_kernel(of_totals: bool, its: _Settings, *groups: Group) -> None:
        kernel = _kernel(target, reduction, of_totals, *map(dtypes_of, groups))
        tensors = [each for group in groups for each in group]
        launch(kernel, tasks, its, tensors, (), numbers[: reduction.numbers], effort=2 if of_totals else 4)

    moving, above = [reduction.fields[at] for at in reduction.moving_fields], WindowSpec(whole, -1)
    totals, middles, by_totals, by_middles = map(planes, (reduction.fields, reduction.fields, moving, moving))
    by_heads, by_tails = (planes(_sums_of(reduction), each, like.stride(-1) > 1) for each in (length, settings.extent))
    of_totals = gradients, totals, inputs, by_totals, by_heads, by_tails
    if whole:
        run_kernel(True, settings._replace(is_dry=1), *of_totals)
        reduce_windows(reduction.of_states, middles, totals, (), above, numbers[: reduction.numbers])
    run_kernel(False, settings, by_heads, by_tails, by_middles, inputs, grads, middles)
    if whole:
        _pull(reduction.of_states, by_totals, totals, by_middles, above, numbers)
    run_kernel(True, settings, *of_totals)


def pull_windows(
    reduction: Reduction, gradients: Group, inputs: Group, grads: Group, spec: WindowSpec, numbers: Sequence[float]
) -> None:
    """Writes the gradient of each float input. The windows must not be empty, and `spec` must have no limits."""
    length = gradients[0].shape[-1]
    # There are four planes of states, and the level above has two more.
    bytes_each = 2 * Table.bytes_of_row(_sums_of(reduction)) + 7 * Table.bytes_of_row(reduction.fields) / RUN
    bytes_each *= 1 + (min(max(spec.after, 0), length) + 2 * min(RUN, 2 * length)) / length
    for piece in in_pieces((gradients, inputs, grads), bytes_each):
        _pull(reduction, piece[0], piece[1], piece[2], spec, numbers)

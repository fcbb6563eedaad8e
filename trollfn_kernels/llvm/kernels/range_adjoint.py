"""The automatically derived gradient, for any windows: reverse mode through the merges of the `ranges` kernel.

Each vector of outputs records its merges on a tape, and then propagates its cotangents back along the tape to inputs
and tree nodes. Afterwards the nodes propagate their cotangents down to their children.
"""

import functools
from collections.abc import Sequence

import torch

from trollfn._ir.monoids import Dtypes, Reduction
from trollfn._ir.windows import WindowSpec
from trollfn_kernels.layouts import cdiv
from trollfn_kernels.llvm.codegen.builder import Kernel, Row
from trollfn_kernels.llvm.codegen.functions import Table, Variable, Variables
from trollfn_kernels.llvm.codegen.states import States, Values
from trollfn_kernels.llvm.codegen.values import Like, Value, choose, where
from trollfn_kernels.llvm.kernels import red_black, trees
from trollfn_kernels.llvm.kernels.trees import FAN, LEAF, Piece, Tree
from trollfn_kernels.llvm.runtime import machine
from trollfn_kernels.llvm.runtime.launching import Compiled, compiled, dtypes_of, launch
from trollfn_kernels.llvm.runtime.memory import Group, in_pieces, scratch

_SUM = torch.float64  # A node may add up the cotangents of very many outputs.


def _sums_of(tree: Tree) -> Table:
    return tree.table(1, (_SUM,) * len(tree.states.reduction.moving_fields))


def _add(table: Table, row: Value, more: Values) -> None:
    table[row] = [total + each.to(_SUM) for total, each in zip(table[row], more, strict=True)]


def _pull_merge(states: States, old: Values, new: Values, cotangents: Values) -> tuple[Values, Values]:
    both = states.formula("pull_merge", old, new, cotangents)
    return both[: len(cotangents)], both[len(cotangents) :]


def _tape_dtypes(reduction: Reduction) -> Dtypes:
    """Returns the dtypes of a tape row: the state before a merge, the active lanes, and the position or node merged."""
    return (*reduction.fields, torch.int32, reduction.index)


class _Tape:
    """The merges of one vector of outputs."""

    def __init__(self, tree: Tree, table: Table, gradients: list[Row]) -> None:
        self.tree, self.code, self.states, self.table, self.gradients = tree, tree.code, tree.states, table, gradients
        self.state, self.count = Variables(tree.code, tree.states.empty()), Variable(tree.code, tree.code.constant(0))

    def _taken_in(self, at: Value, of_nodes: bool) -> Values:
        return self.tree.nodes[at] if of_nodes else self.states.formula("alone", self.tree.item(at))

    def record(self, piece: Piece, of_nodes: bool) -> None:
        for at, wanted in self.tree.sweep(piece, FAN if of_nodes else LEAF):
            before = self.state.values
            self.table[self.count.value] = [*before, wanted, at]
            self.state.values = choose(wanted, self.states.merge(before, self._taken_in(at, of_nodes)), before)
            self.count.value += 1

    def pull(self, start: Like, stop: Value, cotangents: Variables, of_nodes: bool) -> None:
        for row in self.code.backwards(start, stop):
            *before, took_part, places = self.table[row]
            at, wanted = places.lane(0).to(torch.int64), took_part.ne(0)
            by_old, by_new = _pull_merge(self.states, before, self._taken_in(at, of_nodes), cotangents.values)
            cotangents.values = choose(wanted, by_old, cotangents.values)
            totals = [where(wanted, each, 0).total() for each in by_new]
            if of_nodes:
                _add(_sums_of(self.tree), at, totals)
            else:
                _to_inputs(self.tree, self.gradients, at, totals)


def _to_inputs(tree: Tree, gradients: list[Row], position: Value, cotangents: Values) -> None:
    for row, value in zip(gradients, tree.states.formula("pull_alone", tree.item(position), cotangents), strict=True):
        row.add(position, value)


def _pull_outputs(code: Kernel, reduction: Reduction) -> Kernel:
    states, stretch = States(code, reduction), code.settings.stretch
    table = Table(code, code.spare, _tape_dtypes(reduction), code.lanes)
    for series, part in red_black.tasks_of(code):
        gradients, inputs, grads, sides, bounds = code.rows(series)
        tree = Tree(states, series, inputs)
        for positions in tree.vectors(part * stretch, ((part + 1) * stretch).at_most(code.settings.outputs)):
            low, high = tree.ranges(positions, bounds)
            is_first = positions.eq(positions.lane(0) + code.iota())  # A repeated output counts once.
            high = where(is_first, high, low)
            tape, (tail, head) = _Tape(tree, table, gradients), tree.loose_ends(low, high)
            tape.record(tail, False)
            first_node = tape.count.value
            for piece in tree.pieces(low, high):
                tape.record(piece, True)
            first_head = tape.count.value
            tape.record(head, False)
            own, here = tree.own(positions, bounds, reduction.program("pull_outputs").reads("own"))
            beside, given = ([each.load_run(positions) for each in rows] for rows in (sides, grads))
            pulled = states.formula("pull_outputs", tape.state.values, own, beside, [here], given)
            pulled, moving = [each.spread(code.lanes) for each in pulled], len(reduction.moving_fields)
            for row, by_own in zip(gradients if own else (), pulled[moving:], strict=False):
                for lane in range(code.lanes):  # Several lanes may have the same position.
                    row.add(here.lane(lane), where(is_first, by_own, 0).lane(lane))
            cotangents = Variables(code, pulled[:moving])
            tape.pull(first_head, tape.count.value, cotangents, False)
            tape.pull(first_node, first_head, cotangents, True)
            tape.pull(0, first_node, cotangents, False)
    return code


def _hand_down(tree: Tree, row: Value, first: Value, gradients: list[Row] | None) -> None:
    """Propagates cotangents from a vector of nodes to their children. A leaf's go to the inputs' `gradients`."""
    code, states, count = tree.code, tree.states, FAN if gradients is None else LEAF

    def child(k: Value) -> Values:
        return tree.nodes[first + k] if gradients is None else states.formula("alone", tree.item(first + k))

    befores, state = code.table(count, states.dtypes), Variables(code, states.empty())
    for k in code.range(0, count):
        befores[k] = state.values
        state.values = states.merge(state.values, child(k))
    dtypes = [states.dtypes[at] for at in states.reduction.moving_fields]
    cotangents = Variables(code, [each.to(dtype) for each, dtype in zip(_sums_of(tree)[row], dtypes, strict=True)])
    for k in code.backwards(0, count):
        cotangents.values, by_child = _pull_merge(states, befores[k], child(k), cotangents.values)
        if gradients is None:
            _add(_sums_of(tree), first + k, by_child)
        else:
            _to_inputs(tree, gradients, first + k, by_child)


def _pull_branches(code: Kernel, reduction: Reduction) -> Kernel:
    for series in code.tasks():
        tree = Tree(States(code, reduction), series, [])
        for level in code.backwards(1, tree.settings.levels):
            for nodes in tree.vectors(0, tree.count_of(level)):
                _hand_down(tree, *tree.children(level, nodes), None)
    return code


def _pull_leaves(code: Kernel, reduction: Reduction) -> Kernel:
    for series, part in trees.tasks_of(code):
        gradients, inputs, *_ = code.rows(series)
        tree = Tree(States(code, reduction), series, inputs)
        for leaves in tree.leaves_in(part):
            _hand_down(tree, leaves, leaves * LEAF, gradients)
    return code


@functools.lru_cache(maxsize=1024)
def _kernels(target: machine.Target, reduction: Reduction, *groups: Dtypes) -> list[Compiled]:
    writers = (trees.write_leaves, trees.write_branches, _pull_outputs, _pull_branches, _pull_leaves)
    return compiled(
        *(each(Kernel(target, trees.Settings, groups, 2, reduction.numbers), reduction) for each in writers)
    )


def pull_ranges(
    reduction: Reduction,
    totals: Group,
    inputs: Group,
    grads: Group,
    sides: Group,
    spec: WindowSpec,
    numbers: Sequence[float],
) -> None:
    """Adds the gradient of each float input to its total.

    Queries may lie anywhere, so with queries each series is one task.
    """
    target, groups, length = machine.host(), (totals, inputs, grads, sides, spec.limits), totals[0].shape[-1]
    leaves, branches, outputs, down, to_inputs = _kernels(target, reduction, *map(dtypes_of, groups))
    count = grads[0].shape[-1]
    settings = trees.settings_for(length, count, spec.before, spec.after)
    stretch = red_black.stretch_for(count, spec, trees.STRETCH)
    pulling = settings._replace(parts=cdiv(count, stretch), stretch=stretch)
    tree_bytes, sums = settings.nodes * trees.bytes_of_node(reduction), settings.nodes * len(reduction.moving_fields)
    longest_tape = 4 * target.lanes * (LEAF + settings.levels * FAN)
    tape_bytes = longest_tape * Table.bytes_of_row(_tape_dtypes(reduction), target.lanes)
    for piece in in_pieces(groups, (tree_bytes + sums * _SUM.itemsize) / length):
        tensors, series = [each for group in piece for each in group], piece[0][0].numel() // length
        arguments = tensors, [scratch(series * tree_bytes), scratch(series * sums, _SUM).zero_()], numbers
        trees.grow(leaves, branches, settings, *arguments)
        for turn, tasks in red_black.turns(series, pulling.parts):
            launch(outputs, tasks, pulling._replace(turn=turn), *arguments, effort=16, spare=tape_bytes)
        launch(down, series, settings, *arguments)
        launch(to_inputs, series * settings.parts, settings, *arguments, effort=4)
        del arguments  # before the next piece's tree is made

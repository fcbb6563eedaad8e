"""The range kernel, which reduces any range [low, high) for each output or query by merging the nodes of a tree."""

import functools
from collections.abc import Sequence

from trollfn._ir.monoids import Dtypes, Reduction
from trollfn._ir.windows import WindowSpec
from trollfn_kernels.layouts import cdiv
from trollfn_kernels.llvm.codegen.builder import Kernel
from trollfn_kernels.llvm.codegen.functions import Variables
from trollfn_kernels.llvm.codegen.states import States, Values
from trollfn_kernels.llvm.codegen.values import choose
from trollfn_kernels.llvm.kernels import trees
from trollfn_kernels.llvm.kernels.trees import FAN, LEAF, Piece, Tree
from trollfn_kernels.llvm.runtime import machine
from trollfn_kernels.llvm.runtime.launching import Compiled, compiled, dtypes_of, launch
from trollfn_kernels.llvm.runtime.memory import Group, in_pieces, scratch


def _total(tree: Tree, piece: Piece) -> Values:
    state = Variables(tree.code, tree.states.empty())
    for position, wanted in tree.visit(piece, LEAF):
        state.values = tree.states.push(state.values, tree.item(position, wanted))
    return state.values


def _write_outputs(code: Kernel, reduction: Reduction) -> Kernel:
    states, stretch, program = States(code, reduction), code.settings.stretch, reduction.program("finish_both")
    for series, part in trees.tasks_of(code):
        outputs, inputs, sides, bounds = code.rows(series)
        tree, start = Tree(states, series, inputs), (part * stretch).at_least(code.settings.skip)
        for positions in tree.vectors(start, ((part + 1) * stretch).at_most(code.settings.outputs)):
            low, high = tree.ranges(positions, bounds)
            tail, head = (_total(tree, piece) for piece in tree.loose_ends(low, high))
            old = Variables(code, tail)
            for piece in tree.pieces(low, high):
                for node, wanted in tree.visit(piece, FAN):
                    old.values = choose(wanted, states.merge(old.values, tree.nodes[node]), old.values)
            own, here = tree.own(positions, bounds, program.reads("own"))
            beside = {at: sides[at].load_run(positions) for at in program.reads("sides")}
            results = states.finish(old.values, head, own, beside, here)
            for output, result in zip(outputs, results, strict=True):
                output.store_run(positions, result)
    return code


@functools.lru_cache(maxsize=1024)
def _kernels(target: machine.Target, reduction: Reduction, *groups: Dtypes) -> list[Compiled]:
    writers = (trees.write_leaves, trees.write_branches, _write_outputs)
    return compiled(
        *(each(Kernel(target, trees.Settings, groups, 1, reduction.numbers), reduction) for each in writers)
    )


def reduce_ranges(
    reduction: Reduction, outputs: Group, inputs: Group, sides: Group, spec: WindowSpec, numbers: Sequence[float]
) -> None:
    """Reduces each output's range.

    If `spec` has a third limit, the outputs are queries and that limit holds their current positions.
    """
    groups, length, steps = (outputs, inputs, sides, spec.limits), outputs[0].shape[-1], inputs[0].shape[-1]
    leaves, branches, answers = _kernels(machine.host(), reduction, *map(dtypes_of, groups))
    settings = trees.settings_for(steps, length, spec.before, spec.after)._replace(skip=spec.skip)
    answering = settings._replace(parts=cdiv(length, settings.stretch))
    tree_bytes = settings.nodes * trees.bytes_of_node(reduction)
    for piece in in_pieces(groups, tree_bytes / length):
        tensors, series = [each for group in piece for each in group], piece[0][0].numel() // length
        arguments = tensors, [scratch(series * tree_bytes)], numbers
        trees.grow(leaves, branches, settings, *arguments)
        launch(answers, series * answering.parts, answering, *arguments, effort=8 * min(max(steps / length, 1), 8))
        del arguments  # before the next piece's tree is made

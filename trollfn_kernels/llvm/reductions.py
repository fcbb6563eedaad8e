"""Running reductions, and their gradients. All tensors have one batch shape."""

from collections.abc import Sequence

import torch
from torch import Tensor

from trollfn._totals import adding_up
from trollfn._trace.covers import Cover, Folds, Queries
from trollfn._trace.reductions import Backward, Derived, Reduction, Scattered, TwoPasses
from trollfn_kernels.llvm.engines.folds import fold_stretches
from trollfn_kernels.llvm.engines.range_adjoint import pull_ranges
from trollfn_kernels.llvm.engines.ranges import reduce_ranges
from trollfn_kernels.llvm.engines.scatter import scatter_add
from trollfn_kernels.llvm.engines.window import reduce_windows
from trollfn_kernels.llvm.memory import Group, in_pieces, scratch_like

Numbers = Sequence[float]


def _reduce(reduction: Reduction, outputs: Group, inputs: Group, sides: Group, cover: Cover, numbers: Numbers) -> None:
    engine = reduce_ranges if cover.has_bounds else reduce_windows
    engine(reduction, outputs, inputs, sides, cover, numbers[: reduction.numbers])


def write(
    outputs: Group, reductions: tuple[Reduction, ...], inputs: Group, cover: Cover, numbers: Numbers, sides: Group = ()
) -> None:
    for each in reductions:
        count = len(each.program("finish_both").results)
        _reduce(each, outputs[:count], inputs, sides, cover, numbers)
        outputs = outputs[count:]


def write_folds(planes: Group, reduction: Reduction, inputs: Group, folds: Folds, numbers: Numbers) -> None:
    fold_stretches(reduction, folds, planes, inputs, numbers[: reduction.numbers])


def _as_cover(queries: Queries) -> Cover:
    anywhere = 2**62
    return Cover(anywhere, 0, queries.places)


def answer(
    outputs: Group, reduction: Reduction, inputs: Group, queries: Queries, numbers: Numbers, sides: Group = ()
) -> None:
    reduce_ranges(
        reduction, outputs, inputs, [*queries.sides, *sides], _as_cover(queries), numbers[: reduction.numbers]
    )


def add_answers_gradients(
    totals: Group, form: Derived | Scattered, grads: Group, inputs: Group, queries: Queries, numbers: Numbers
) -> None:
    if isinstance(form, Scattered):
        positions = torch.empty_like(grads[0], dtype=form.positions.index)
        answer([positions], form.positions, inputs, queries, numbers)
        scatter_add(totals[0], positions, grads[0], _as_cover(queries))
    else:
        pull_ranges(form.reduction, totals, inputs, grads, queries.sides, _as_cover(queries), numbers)


def _two_passes(
    outputs: Group, form: TwoPasses, cotangents: Group, inputs: Group, cover: Cover, holders: Cover, numbers: Numbers
) -> None:
    dtypes, count = form.first.outputs, len(form.second.inputs)
    groups = outputs, cotangents, inputs, cover.limits, holders.limits
    for results, grads, series, covered, held in in_pieces(groups, sum(each.itemsize for each in dtypes)):
        planes = [scratch_like(results[0], dtype) for dtype in dtypes]
        _reduce(form.first, planes, series, () if form.divisors else grads, cover.within(covered), numbers)
        planes = [*grads, *planes] if form.divisors else planes
        _reduce(form.second, results, planes[:count], [*series, *planes[count:]], holders.within(held), numbers)
        del planes  # before the next piece's are made


def _scattered(output: Tensor, form: Scattered, grad: Tensor, inputs: Group, cover: Cover, numbers: Numbers) -> None:
    chooser = form.positions
    for (result, cotangent), series, limits in in_pieces(([output, grad], inputs, cover.limits), 8):
        positions = scratch_like(result, chooser.index)
        _reduce(chooser, [positions], series, (), cover.within(limits), numbers)
        with adding_up([result], chooser.real) as (total,):
            scatter_add(total, positions, cotangent, cover)
        del positions


def write_gradients(
    outputs: Group, form: Backward, grads: Group, inputs: Group, cover: Cover, holders: Cover, numbers: Numbers
) -> None:
    """`holders` are the outputs that cover each input. For a derived gradient, segments come as bounds."""
    if isinstance(form, Scattered):
        _scattered(outputs[0], form, grads[0], inputs, cover, numbers)
    elif isinstance(form, Derived):
        with adding_up(outputs, form.reduction.real) as totals:
            if grads and form.reduction.moving_fields:
                pull_ranges(form.reduction, totals, inputs, grads, (), cover, numbers)
    else:
        _two_passes(outputs, form, grads, inputs, cover, holders, numbers)

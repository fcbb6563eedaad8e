"""The CPU entry points for reductions and their gradients. All tensors have the same batch shape."""

from collections.abc import Sequence

import torch
from torch import Tensor

from trollfn._ir.monoids import Backward, Derived, Reduction, Scattered, TwoPasses
from trollfn._ir.totals import adding_up
from trollfn._ir.windows import Folds, WindowSpec
from trollfn_kernels.llvm.kernels import pivots
from trollfn_kernels.llvm.kernels.folds import fold_stretches
from trollfn_kernels.llvm.kernels.range_adjoint import pull_ranges
from trollfn_kernels.llvm.kernels.ranges import reduce_ranges
from trollfn_kernels.llvm.kernels.scatter import scatter_add
from trollfn_kernels.llvm.kernels.window import reduce_windows
from trollfn_kernels.llvm.kernels.window_adjoint import pull_windows
from trollfn_kernels.llvm.runtime.memory import Group, in_pieces, scratch_like

Numbers = Sequence[float]


def _reduce(
    reduction: Reduction, outputs: Group, inputs: Group, sides: Group, spec: WindowSpec, numbers: Numbers
) -> None:
    if spec.has_bounds:
        engine = pivots.reduce_shared if pivots.suits(reduction, spec) else reduce_ranges
    else:
        engine = reduce_windows
    engine(reduction, outputs, inputs, sides, spec, numbers[: reduction.numbers])


def write(
    outputs: Group,
    reductions: tuple[Reduction, ...],
    inputs: Group,
    spec: WindowSpec,
    numbers: Numbers,
    sides: Group = (),
) -> None:
    for each in reductions:
        count = len(each.program("finish_both").results)
        _reduce(each, outputs[:count], inputs, sides, spec, numbers)
        outputs = outputs[count:]


def write_folds(planes: Group, reduction: Reduction, inputs: Group, folds: Folds, numbers: Numbers) -> None:
    fold_stretches(reduction, folds, planes, inputs, numbers[: reduction.numbers])


def _reaching_anywhere(queries: WindowSpec) -> WindowSpec:
    anywhere = 2**62
    return WindowSpec(anywhere, 0, queries.places)


def answer(
    outputs: Group, reduction: Reduction, inputs: Group, queries: WindowSpec, numbers: Numbers, sides: Group = ()
) -> None:
    reduce_ranges(
        reduction, outputs, inputs, [*queries.sides, *sides], _reaching_anywhere(queries), numbers[: reduction.numbers]
    )


def add_answers_gradients(
    totals: Group, form: Derived | Scattered, grads: Group, inputs: Group, queries: WindowSpec, numbers: Numbers
) -> None:
    if isinstance(form, Scattered):
        positions = torch.empty_like(grads[0], dtype=form.positions.index)
        answer([positions], form.positions, inputs, queries, numbers)
        scatter_add(totals[0], positions, grads[0], _reaching_anywhere(queries))
    else:
        pull_ranges(form.reduction, totals, inputs, grads, queries.sides, _reaching_anywhere(queries), numbers)


def _two_passes(
    outputs: Group,
    form: TwoPasses,
    cotangents: Group,
    inputs: Group,
    spec: WindowSpec,
    transposed: WindowSpec,
    numbers: Numbers,
) -> None:
    dtypes, count = form.first.outputs, len(form.second.inputs)
    groups = outputs, cotangents, inputs, spec.limits, transposed.limits
    for results, grads, series, covered, held in in_pieces(groups, sum(each.itemsize for each in dtypes)):
        planes = [scratch_like(results[0], dtype) for dtype in dtypes]
        _reduce(form.first, planes, series, () if form.divisors else grads, spec.within(covered), numbers)
        planes = [*grads, *planes] if form.divisors else planes
        sides = [*series, *planes[count:], *(results if form.mends else ())]
        _reduce(form.second, results, planes[:count], sides, transposed.within(held), numbers)
        del planes, sides  # before the next piece's are made


def _scattered(
    output: Tensor, form: Scattered, grad: Tensor, inputs: Group, spec: WindowSpec, numbers: Numbers
) -> None:
    chooser = form.positions
    for (result, cotangent), series, limits in in_pieces(([output, grad], inputs, spec.limits), 8):
        positions = scratch_like(result, chooser.index)
        _reduce(chooser, [positions], series, (), spec.within(limits), numbers)
        with adding_up([result], chooser.real) as (total,):
            scatter_add(total, positions, cotangent, spec)
        del positions


def _derived(
    outputs: Group, reduction: Reduction, grads: Group, inputs: Group, spec: WindowSpec, numbers: Numbers
) -> None:
    length = inputs[0].shape[-1]
    is_empty = not spec.limits and min(spec.before, length) + min(spec.after, length) < 0
    if is_empty or not (grads and reduction.moving_fields):
        for output in outputs:
            output.zero_()
    elif spec.has_bounds:
        with adding_up(outputs, reduction.real) as totals:
            pull_ranges(reduction, totals, inputs, grads, (), spec, numbers)
    else:
        pull_windows(reduction, outputs, inputs, grads, spec, numbers)


def write_gradients(
    outputs: Group,
    form: Backward,
    grads: Group,
    inputs: Group,
    spec: WindowSpec,
    transposed: WindowSpec,
    numbers: Numbers,
) -> None:
    """Writes the inputs' gradients to `outputs`.

    `transposed` gives, for each input, the outputs whose windows contain it. For a derived gradient, segments must be
    given as window bounds.
    """
    if isinstance(form, Scattered):
        _scattered(outputs[0], form, grads[0], inputs, spec, numbers)
    elif isinstance(form, Derived):
        _derived(outputs, form.reduction, grads, inputs, spec, numbers)
    else:
        _two_passes(outputs, form, grads, inputs, spec, transposed, numbers)

"""Entry points for monoid reductions over windows, and their gradients. All tensors have the same batch shape."""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from trollfn._ir.monoids import Backward, Derived, Reduction, Scattered, TwoPasses, position_dtype
from trollfn._ir.totals import adding_up
from trollfn._ir.windows import Folds, WindowSpec
from trollfn_kernels.triton.codegen.formulas import adjoint_of, formula_of
from trollfn_kernels.triton.codegen.printing import printed
from trollfn_kernels.triton.codegen.static import Formulas, in_segments, together
from trollfn_kernels.triton.kernels.folds import fold_stretches
from trollfn_kernels.triton.kernels.queries import answer_queries
from trollfn_kernels.triton.kernels.query_adjoint import pull_queries
from trollfn_kernels.triton.kernels.range_adjoint import pull_ranges
from trollfn_kernels.triton.kernels.ranges import reduce_ranges
from trollfn_kernels.triton.kernels.scatter import scatter_add
from trollfn_kernels.triton.kernels.window import reduce_windows
from trollfn_kernels.triton.kernels.window_adjoint import pull_windows
from trollfn_kernels.triton.runtime import plans
from trollfn_kernels.triton.runtime.launching import Group, Plan, in_pieces, scratch_like


def _formulas_of(*reductions: Reduction) -> Formulas:
    return together(*map(formula_of, reductions))


def _reduce(spec: WindowSpec, formulas: Formulas, outputs: Group, inputs: Group, sides: Group) -> Plan:
    if spec.has_bounds:
        edges = formulas.output_edges
        for index, formula in enumerate(formulas.each):
            yield from reduce_ranges(formula, outputs[edges[index] : edges[index + 1]], inputs, sides, spec.limits)
        return
    if spec.limits:
        formulas = together(*map(in_segments, formulas.each))
    yield from reduce_windows(formulas, outputs, [*inputs, *spec.limits], sides, spec.before, spec.after, spec.skip)


def write(
    outputs: Group,
    reductions: tuple[Reduction, ...],
    inputs: Group,
    spec: WindowSpec,
    numbers: Sequence[float],
    sides: Group = (),
) -> None:
    def plan(results: Group, series: Group, beside: Group, limits: Group) -> Plan:
        return _reduce(spec.within(limits), _formulas_of(*reductions), results, series, beside)

    settings = reductions, spec.before, spec.after, spec.skip
    plans.run(plan, (outputs, inputs, sides, spec.limits), settings, numbers)


def write_folds(planes: Group, reduction: Reduction, inputs: Group, folds: Folds, numbers: Sequence[float]) -> None:
    plan = functools.partial(fold_stretches, formula_of(reduction), folds)
    plans.run(plan, (inputs, planes), (reduction, folds, planes[0].shape), numbers)


def answer(
    outputs: Group,
    reduction: Reduction,
    inputs: Group,
    queries: WindowSpec,
    numbers: Sequence[float],
    sides: Group = (),
) -> None:
    plan = functools.partial(answer_queries, formula_of(reduction), queries.longest)
    settings = (answer_queries, reduction, queries.longest, queries.limits[0].shape)
    plans.run(plan, (inputs, outputs, [*queries.sides, *sides], queries.places), settings, numbers)


def add_answers_gradients(
    totals: Group, form: Derived | Scattered, grads: Group, inputs: Group, queries: WindowSpec, numbers: Sequence[float]
) -> None:
    if isinstance(form, Scattered):
        positions = torch.empty_like(grads[0], dtype=form.positions.index)
        answer([positions], form.positions, inputs, queries, numbers)
        scatter_add(totals[0], grads[0], positions)
        return
    reduction = form.reduction

    def plan(*groups: Group) -> Plan:
        pull_outputs = printed(reduction.program("pull_outputs"), reduction.monoid.exact)
        return pull_queries(adjoint_of(reduction), pull_outputs, queries.longest, *groups)

    settings = (pull_queries, reduction, queries.longest, queries.limits[0].shape)
    plans.run(plan, (inputs, totals, grads, queries.sides, queries.places), settings, numbers)


def _two_passes(form: TwoPasses, spec: WindowSpec, transposed: WindowSpec, *groups: Group) -> Plan:
    first, second, real = _formulas_of(form.first), _formulas_of(form.second), form.first.real
    (grad, *_), inputs, outputs, covered, held = groups
    if form.divisors:
        population = min(spec.before + spec.after + 1, grad.shape[-1])
        divisor = scratch_like(outputs[0], torch.float16 if population <= 2**11 else real)
        yield from _reduce(spec.within(covered), first, [divisor], inputs, ())
        yield from _reduce(transposed.within(held), second, outputs, [grad, divisor], ())
        return
    dtypes, count = form.first.outputs, len(form.second.inputs)
    for grads, series, results, covered, held in in_pieces(
        groups, len(dtypes) * real.itemsize / grad.element_size() / 2
    ):
        planes = [scratch_like(results[0], dtype) for dtype in dtypes]
        yield from _reduce(spec.within(covered), first, planes, series, grads)
        sides = [*series, *planes[count:], *(results if form.mends else ())]
        yield from _reduce(transposed.within(held), second, results, planes[:count], sides)


def _scattered(
    output: Tensor, form: Scattered, grad: Tensor, inputs: Group, spec: WindowSpec, numbers: Sequence[float]
) -> None:
    positions = torch.empty_like(output, dtype=position_dtype(output.shape[-1]))
    write([positions], (form.positions,), inputs, spec, numbers)
    with adding_up([output], form.positions.real) as (total,):
        scatter_add(total, grad, positions)


def _derived(
    outputs: Group, reduction: Reduction, grads: Group, inputs: Group, spec: WindowSpec, numbers: Sequence[float]
) -> None:
    if not (grads and reduction.moving_fields):
        for output in outputs:
            output.zero_()
    elif spec.has_bounds:
        plan = functools.partial(pull_ranges, adjoint_of(reduction))
        with adding_up(outputs, reduction.real) as totals:
            plans.run(plan, (totals, grads, inputs, spec.limits), (pull_ranges, reduction), numbers)
    else:
        plan = functools.partial(pull_windows, adjoint_of(reduction), spec.before, spec.after)
        plans.run(
            plan, (outputs, grads, inputs, spec.limits), (pull_windows, reduction, spec.before, spec.after), numbers
        )


def write_gradients(
    outputs: Group,
    form: Backward,
    grads: Group,
    inputs: Group,
    spec: WindowSpec,
    transposed: WindowSpec,
    numbers: Sequence[float],
) -> None:
    """Writes a reduction's gradients. The statistic is recomputed, so only its inputs need to be saved.

    `transposed` gives the outputs whose windows cover each input. Only the `TwoPasses` form uses it.
    """
    if isinstance(form, Derived):
        _derived(outputs, form.reduction, grads, inputs, spec, numbers)
    elif isinstance(form, Scattered):
        _scattered(outputs[0], form, grads[0], inputs, spec, numbers)
    else:
        plan = functools.partial(_two_passes, form, spec, transposed)
        settings = (form, spec.before, spec.after, transposed.before, transposed.after)
        plans.run(plan, (grads, inputs, outputs, spec.limits, transposed.limits), settings, numbers)

"""Running reductions, and their gradients. All tensors have one batch shape."""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from trollfn._totals import adding_up
from trollfn._trace.covers import Cover, Folds, Queries
from trollfn._trace.reductions import Backward, Derived, Reduction, Scattered, TwoPasses
from trollfn_kernels.triton import plans
from trollfn_kernels.triton.engines.folds import fold_stretches
from trollfn_kernels.triton.engines.queries import answer_queries
from trollfn_kernels.triton.engines.query_adjoint import pull_queries
from trollfn_kernels.triton.engines.range_adjoint import pull_ranges
from trollfn_kernels.triton.engines.ranges import reduce_ranges
from trollfn_kernels.triton.engines.scatter import scatter_add
from trollfn_kernels.triton.engines.window import reduce_windows
from trollfn_kernels.triton.engines.window_adjoint import pull_windows
from trollfn_kernels.triton.formulas import adjoint_of, formula_of
from trollfn_kernels.triton.launching import Group, Plan, in_pieces, scratch_like
from trollfn_kernels.triton.printing import printed
from trollfn_kernels.triton.static import Formulas, in_segments, together


def _formulas_of(*reductions: Reduction) -> Formulas:
    return together(*map(formula_of, reductions))


def _reduce(cover: Cover, formulas: Formulas, outputs: Group, inputs: Group, sides: Group) -> Plan:
    if cover.has_bounds:
        edges = formulas.output_edges
        for index, formula in enumerate(formulas.each):
            yield from reduce_ranges(formula, outputs[edges[index] : edges[index + 1]], inputs, sides, cover.limits)
        return
    if cover.limits:
        formulas = together(*map(in_segments, formulas.each))
    yield from reduce_windows(formulas, outputs, [*inputs, *cover.limits], sides, cover.before, cover.after, cover.skip)


def write(
    outputs: Group,
    reductions: tuple[Reduction, ...],
    inputs: Group,
    cover: Cover,
    numbers: Sequence[float],
    sides: Group = (),
) -> None:
    def plan(results: Group, series: Group, beside: Group, limits: Group) -> Plan:
        return _reduce(cover.within(limits), _formulas_of(*reductions), results, series, beside)

    settings = reductions, cover.before, cover.after, cover.skip
    plans.run(plan, (outputs, inputs, sides, cover.limits), settings, numbers)


def write_folds(planes: Group, reduction: Reduction, inputs: Group, folds: Folds, numbers: Sequence[float]) -> None:
    plan = functools.partial(fold_stretches, formula_of(reduction), folds)
    plans.run(plan, (inputs, planes), (reduction, folds, planes[0].shape), numbers)


def answer(
    outputs: Group, reduction: Reduction, inputs: Group, queries: Queries, numbers: Sequence[float], sides: Group = ()
) -> None:
    plan = functools.partial(answer_queries, formula_of(reduction), queries.longest)
    settings = (answer_queries, reduction, queries.longest, queries.own.shape)
    plans.run(plan, (inputs, outputs, [*queries.sides, *sides], queries.places), settings, numbers)


def add_answers_gradients(
    totals: Group, form: Derived | Scattered, grads: Group, inputs: Group, queries: Queries, numbers: Sequence[float]
) -> None:
    if isinstance(form, Scattered):
        positions = torch.empty_like(grads[0], dtype=form.positions.index)
        answer([positions], form.positions, inputs, queries, numbers)
        scatter_add(totals[0], positions, grads[0])
        return
    reduction = form.reduction

    def plan(*groups: Group) -> Plan:
        pull_outputs = printed(reduction.program("pull_outputs"), reduction.summary.exact)
        return pull_queries(adjoint_of(reduction), pull_outputs, queries.longest, *groups)

    settings = (pull_queries, reduction, queries.longest, queries.own.shape)
    plans.run(plan, (inputs, totals, grads, queries.sides, queries.places), settings, numbers)


def _two_passes(form: TwoPasses, cover: Cover, holders: Cover, *groups: Group) -> Plan:
    first, second, real = _formulas_of(form.first), _formulas_of(form.second), form.first.real
    (grad, *_), inputs, outputs, covered, held = groups
    if form.divisors:
        population = min(cover.before + cover.after + 1, grad.shape[-1])
        divisor = scratch_like(outputs[0], torch.float16 if population <= 2**11 else real)
        yield from _reduce(cover.within(covered), first, [divisor], inputs, ())
        yield from _reduce(holders.within(held), second, outputs, [grad, divisor], ())
        return
    dtypes, count = form.first.outputs, len(form.second.inputs)
    for grads, series, results, covered, held in in_pieces(
        groups, len(dtypes) * real.itemsize / grad.element_size() / 2
    ):
        planes = [scratch_like(results[0], dtype) for dtype in dtypes]
        yield from _reduce(cover.within(covered), first, planes, series, grads)
        yield from _reduce(holders.within(held), second, results, planes[:count], [*series, *planes[count:]])


def _scattered(
    output: Tensor, form: Scattered, grad: Tensor, inputs: Group, cover: Cover, numbers: Sequence[float]
) -> None:
    positions = torch.empty_like(output, dtype=torch.int16 if output.shape[-1] < 2**15 else form.positions.index)
    write([positions], (form.positions,), inputs, cover, numbers)
    with adding_up([output], form.positions.real) as (total,):
        scatter_add(total, positions, grad)


def _derived(
    outputs: Group, reduction: Reduction, grads: Group, inputs: Group, cover: Cover, numbers: Sequence[float]
) -> None:
    if not (grads and reduction.moving_fields):
        for output in outputs:
            output.zero_()
    elif cover.has_bounds:
        plan = functools.partial(pull_ranges, adjoint_of(reduction))
        with adding_up(outputs, reduction.real) as totals:
            plans.run(plan, (totals, grads, inputs, cover.limits), (pull_ranges, reduction), numbers)
    else:
        plan = functools.partial(pull_windows, adjoint_of(reduction), cover.before, cover.after)
        plans.run(
            plan, (outputs, grads, inputs, cover.limits), (pull_windows, reduction, cover.before, cover.after), numbers
        )


def write_gradients(
    outputs: Group, form: Backward, grads: Group, inputs: Group, cover: Cover, holders: Cover, numbers: Sequence[float]
) -> None:
    """A statistic is computed again, so nothing need be saved but its inputs.

    `holders` are the outputs that cover each input, which only two passes look at.
    """
    if isinstance(form, Derived):
        _derived(outputs, form.reduction, grads, inputs, cover, numbers)
    elif isinstance(form, Scattered):
        _scattered(outputs[0], form, grads[0], inputs, cover, numbers)
    else:
        plan = functools.partial(_two_passes, form, cover, holders)
        settings = (form, cover.before, cover.after, holders.before, holders.after)
        plans.run(plan, (grads, inputs, outputs, cover.limits, holders.limits), settings, numbers)

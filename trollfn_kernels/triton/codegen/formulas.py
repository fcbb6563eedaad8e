"""Converts traced reductions and linear recurrences into the compile-time arguments that specialise the kernels."""

import functools
from collections.abc import Iterable
from typing import Any

from trollfn._ir.monoids import Reduction
from trollfn._ir.program import Program, Step
from trollfn._ir.recurrences import InParts, LinearRecurrence, levels, staged
from trollfn_kernels.triton.codegen.printing import printed
from trollfn_kernels.triton.codegen.static import Adjoint, ByParts, Formula, Jitted, Recurrence, Runs, Stages
from trollfn_kernels.triton.kernels import stages


def _numbers_in(programs: Iterable[Program]) -> int:
    return max((index + 1 for program in programs for index in program.reads("numbers")), default=0)


@functools.lru_cache(maxsize=1024)
def formula_of(reduction: Reduction) -> Formula:
    hints = [name for name in ("start", "push_centred") if reduction.has(name)]
    finishes = [] if reduction.keeps_state else ["finish", "finish_both"]
    programs = {name: reduction.program(name) for name in ("read", "merge", "push", "push_front", *hints, *finishes)}
    nothing = tuple(Step("constant", a, detail=b) for a, b in zip(reduction.fields, reduction.empty, strict=True))
    programs["empty"] = Program(("like",), nothing, tuple(range(len(nothing))))
    is_of_states = reduction.of_states is reduction

    @functools.cache
    def fold(run: int) -> Jitted:
        return printed(reduction.program("fold", run), reduction.monoid.exact)

    functions: dict[str, Any] = {name: printed(program, reduction.monoid.exact) for name, program in programs.items()}
    return Formula(
        **functions,
        fold_of_two=fold(2) if reduction.has("fold") else None,
        fields=reduction.fields,
        real=reduction.real,
        index=reduction.index,
        commutes=reduction.monoid.commutes,
        padding=reduction.padding,
        role="states" if is_of_states else "values" if reduction.still else "gradient",
        outputs=len(reduction.fields if reduction.keeps_state else programs["finish"].results),
        watched=reduction.watched and reduction.watched.doubled_bits,
        numbers=_numbers_in(programs.values()),
        numbers_unfinished=_numbers_in(program for name, program in programs.items() if name not in finishes),
        fold=fold,
        above=lambda: formula_of(reduction.of_states),
    )


@functools.lru_cache(maxsize=1024)
def adjoint_of(reduction: Reduction) -> Adjoint:
    names = ["alone", "pull_alone", "pull_merge", *["pull_finish"] * reduction.finishes_state_alone]
    programs = {name: reduction.program(name) for name in names}
    return Adjoint(
        **{name: printed(program, reduction.monoid.exact) for name, program in programs.items()},
        formula=formula_of(reduction),
        moving=tuple(reduction.fields[at] for at in reduction.moving_fields),
        above=lambda: adjoint_of(reduction.of_states),
    )


def _stages_of(program: Program) -> Stages:
    tallies = tuple(step.operation == "tally" for step in program.steps if step.operation in ("link", "tally"))
    return Stages(tuple(map(printed, staged(program))), tallies)


def _recurrence_of(program: Program, reverse: bool, padding: float, **more: Any) -> Recurrence:
    found = levels(program)
    return Recurrence(
        stages.over_steps,
        tuple(found),
        tuple(found.values()),
        reverse,
        padding,
        numbers=_numbers_in([program]),
        details=_stages_of(program),
        **more,
    )


def _by_parts(parts: InParts, chain: LinearRecurrence) -> ByParts:
    @functools.cache
    def fold(run: int) -> Jitted:
        return printed(parts.fold(run))

    names, first = (*levels(parts.steps), *levels(parts.runs)), levels(chain.program)
    summary = Recurrence(
        stages.over_runs,
        names,
        tuple(0 if first.get(name) == 0 else 1 for name in names),
        padding=chain.padding,
        numbers=_numbers_in([parts.steps]),
        details=Runs(_stages_of(parts.steps), fold(2), _stages_of(parts.runs), fold),
    )
    combination = _recurrence_of(
        parts.combination, False, 0.0, lags=tuple(int(each == "start") for _, each in parts.given)
    )
    ends = tuple(parts.combination.steps[index].detail for index in parts.combination.results)
    return ByParts(summary, combination, parts.given, ends)


@functools.cache
def recurrence_of(chain: LinearRecurrence) -> Recurrence:
    by_parts = functools.cache(functools.partial(_by_parts, chain.in_parts, chain)) if chain.in_parts else None
    return _recurrence_of(chain.program, chain.reverse, chain.padding, by_parts=by_parts)

"""Builds the `Definition` of a user's statistic by replaying its traced programs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from trollfn._ir.monoids import Monoid
from trollfn._ir.program import Program, Step
from trollfn._ir.serialize import StoredStatistic
from trollfn._stats.arithmetic import all_finite
from trollfn._stats.definitions import Definition
from trollfn._stats.lowering import NUMBERS


class _State(NamedTuple):
    fields: Sequence[Any]
    captured: dict[int, Any]  # The state carries the tensors that merge or finish use, so they get a gradient.


def _replayed(program: Program, like: Any, **groups: Any) -> list[Any]:
    def argument(step: Step) -> Any:
        group, index = step.detail
        if group == "numbers":
            return like.tape.record("argument", step.dtype, detail=(group, NUMBERS + index))
        return groups[group][index]

    return like.tape.replay(program, argument)  # type: ignore[no-any-return]


def numbers_in(formulas: StoredStatistic) -> int:
    """Returns how many run-time scalars the statistic's programs read."""
    return max(program.count_of_numbers for program in (formulas.lift, formulas.merge, formulas.finish))


def definition_of(formulas: StoredStatistic) -> Definition:
    """Returns the statistic's definition. Its inputs are the series, and then the captured tensors."""
    count, riding = len(formulas.series), sorted(formulas.merge.reads("captured") | formulas.finish.reads("captured"))

    def lift(*values: Any) -> _State:
        fields = _replayed(formulas.lift, values[0], series=values[:count], captured=values[count:])
        return _State(fields, {index: values[count + index] for index in riding})

    def merge(old: _State, new: _State) -> _State:
        fields = _replayed(formulas.merge, old.fields[0], old=old.fields, new=new.fields, captured=new.captured)
        return _State(fields, new.captured)

    def finish(state: _State, here: Any) -> list[Any]:
        return _replayed(formulas.finish, state.fields[0], state=state.fields, captured=state.captured)

    monoid = Monoid(lift, merge, None if riding else formulas.empty, formulas.commutes, exact=True)
    usable = all_finite if formulas.skips_missing else None
    return Definition(monoid, finish, series=count, usable=usable, outputs=len(formulas.finish.results))

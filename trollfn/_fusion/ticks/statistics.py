"""Writes one step of a statistic into a tick's program, with the same formulas that its other kernels run.

A rolling statistic merges its window again at every tick, in float64, so an output still depends on its window alone.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from trollfn._ir.intrinsics import greater_of, lesser_of
from trollfn._ir.monoids import Reduction, Values
from trollfn._ir.options import Decay, Lag, Scanning, Windows
from trollfn._ir.program import Program
from trollfn._ir.ticks import TickTape, inlined
from trollfn._ir.tracer import trace
from trollfn._ir.vectors import Column, at_slot
from trollfn._ops import links, monoids, recurrence, reduce, scan, sequential
from trollfn._ops.carrying import running_of
from trollfn._stats import lags, lowering, quantiles
from trollfn._stats.sequential import of_reduction
from trollfn._streaming.history import Entry, carried_names

LONGEST_WINDOW = 1024  # A series takes its window one value after another, where the window kernel would not.
LONGEST_SORTED = 64  # A quantile keeps its window in registers, and its work grows with the square of that.
CURRENT = "current"  # the window that says which steps came after the start of the series
_NOW = 2 * LONGEST_WINDOW  # the position of the new step. Only differences between positions matter.
Symbols = Sequence[Any]


class Past(Protocol):
    """What a call's entry holds for one plane. The *age* of a step is how many steps have come after it."""

    tape: TickTape

    def at_age(self, age: int) -> list[Any]:
        """Returns the value in each window."""

    def fold(self, body: Program, ages: range, first: Sequence[Any], fixed: Symbols = ()) -> list[Any]:
        """Runs the body of a `Loop` over the windows."""

    def carried(self) -> list[Any]: ...

    def carry(self, values: Symbols) -> None: ...


class Rule(NamedTuple):
    """`write` takes the past and a symbol for each of the op's inputs, and returns one for each of its results.

    The `windows` name the tensors of the entry that hold the op's first inputs, and then perhaps `CURRENT`.
    """

    write: Callable[[Past, Symbols], Symbols]
    windows: Sequence[str] = ()
    carried: Sequence[str] = ()


def _ages(windows: Windows) -> range:
    return range(-windows.after, windows.before + 1)


def _body(formula: Callable[..., Values], past: Past, carried: Sequence[torch.dtype], fixed: Symbols) -> Program:
    groups = {"values": [each.dtype for each in past.at_age(0)], "age": [torch.int32], "carried": carried}
    return trace(formula, torch.float64, **groups, fixed=[each.dtype for each in fixed])


def _is_inside(values: Symbols, series: int) -> Any:
    return values[series] if len(values) > series else values[0].tape.constant(True, torch.bool)


def _merged(past: Past, inputs: Symbols, series: int, reduction: Reduction, ages: range, numbers: Any) -> list[Any]:
    def add_older(values: Symbols, age: Symbols, state: Symbols, fixed: Symbols) -> Values:
        tape, where = age[0].tape, [_is_inside(values, series), _NOW - age[0]]
        item = inlined(tape, reduction.program("read"), [*values[:series], *fixed], where, numbers)
        older = inlined(tape, reduction.program("alone"), item, numbers)
        return inlined(tape, reduction.program("merge"), older, state, numbers)

    captured = inputs[series:]
    empty = [past.tape.constant(*each) for each in zip(reduction.empty, reduction.fields, strict=True)]
    state = past.fold(_body(add_older, past, reduction.fields, captured), ages, empty, captured)
    return inlined(past.tape, reduction.program("finish"), state, inputs, (), [_NOW], numbers)


def _rolling(series: int, tensors: Sequence[Tensor], names: Sequence[str], windows: Windows) -> Any:
    wide = windows if names[0] == monoids.CUSTOM else windows._replace(acc_dtype=torch.float64)
    config = monoids.config_for(tensors, names, wide)._replace(index=torch.int32)
    definitions = [each.quicker or each for each in monoids.definitions_for(tensors, names, wide)]
    (reductions, order), numbers = lowering.grouped(definitions, config), monoids.numbers_for(config, windows)

    def write(past: Past, inputs: Symbols) -> Symbols:
        results = [
            result for each in reductions for result in _merged(past, inputs, series, each, _ages(windows), numbers)
        ]
        return [results[order.index(at)] for at in range(len(results))]

    return write


def _select_config(x: Any, windows: Windows) -> tuple[quantiles.SelectConfig, list[float]]:
    config = quantiles.SelectConfig(windows.propagate, x.dtype, torch.int32, torch.float64)
    return config, [min(windows.min_periods, _NOW), windows.fill_value]


def _quantiles(names: Sequence[str], windows: Windows, past: Past, inputs: Symbols) -> Symbols:
    (config, numbers), tape = _select_config(inputs[0], windows), past.tape
    form, ages = quantiles.quantiles_of(names[1], config), _ages(windows)

    def insert(values: Symbols, age: Symbols, carried: Symbols, fixed: Symbols) -> Values:
        """One step of an insertion sort, which keeps only as many of the least values as the quantiles can need."""
        (key,), (valid, size, *least) = inlined(age[0].tape, form.key, values, ()), carried
        new, ordered = key.where(key == key, math.inf), []
        for old in least:
            ordered.append(lesser_of(old, new))
            new = greater_of(old, new)
        return [valid + (key == key).to(torch.int32), size + _is_inside(values, 1).to(torch.int32), *ordered]

    most = [math.ceil(q * (len(ages) - 1)) for q in windows.parameters]
    first = [tape.constant(0, torch.int32)] * 2 + [tape.constant(math.inf, config.real)] * (max(most) + 1)
    valid, size, *least = past.fold(_body(insert, past, [each.dtype for each in first], ()), ages, first)

    def quantile(q: float, most: int) -> Any:
        window, scalars = [valid, size, numbers[0]], [*numbers, q]
        values = [at_slot(Column(least), at, most) for at in inlined(tape, form.places, window, scalars)]
        return inlined(tape, form.finish, window, values, scalars)[0]

    return [quantile(*each) for each in zip(windows.parameters, most, strict=True)]


def _rank(names: Sequence[str], windows: Windows, past: Past, inputs: Symbols) -> Symbols:
    (config, numbers), tape = _select_config(inputs[0], windows), past.tape
    form = quantiles.ranks_of((names[1], bool(windows.sizes[0]), bool(windows.sizes[1])), config)

    def count(values: Symbols, age: Symbols, counts: Symbols, own: Symbols) -> Values:
        (key,) = inlined(age[0].tape, form.key, values, ())
        flags = key == key, _is_inside(values, 1), key < own[0], key <= own[0]
        return [total + flag.to(torch.int32) for total, flag in zip(counts, flags, strict=True)]

    own, zeros = inlined(tape, form.key, past.at_age(-windows.after), ()), [tape.constant(0, torch.int32)] * 4
    valid, size, *standing = past.fold(_body(count, past, [torch.int32] * 4, own), _ages(windows), zeros, own)
    return inlined(tape, form.finish, [valid, size, numbers[0]], standing, own, [*numbers, 0.0])


def _lagged(kind: str, lag: Lag, past: Past, inputs: Symbols) -> Symbols:
    earlier, exists = past.at_age(lag.periods)
    program = lags.for_kernels(lags.value, kind, (earlier.dtype,))
    return inlined(past.tape, program, inputs, [earlier], (), [exists], [lag.fill_value])


def _stepped(step: Program, numbers: Sequence[float], past: Past, inputs: Symbols) -> Symbols:
    """Runs the step of a sequential scan. Returns its outputs, and then the carry."""
    carried = past.carried()
    results = inlined(past.tape, step, inputs, carried, numbers)
    past.carry(results[len(results) - len(carried) :])
    return results


def _expanding(entry: Entry, tensors: Sequence[Tensor], names: Sequence[str], windows: Windows) -> Rule | None:
    running = running_of(tensors, names, windows)
    carried = carried_names(running.count_carried())
    dtypes = tuple([entry[name].dtype for name in carried if name in entry])
    step = of_reduction(running.reduction, running.saving, dtypes, False) if len(dtypes) == len(carried) else None
    if step is None or step.dtypes[-len(dtypes) :] != dtypes:
        return None
    return Rule(functools.partial(_stepped, step, [*lowering.numbers_of(windows), *running.numbers]), carried=carried)


def _exponential(tensors: Sequence[Tensor], name: str, decay: Decay) -> Rule:
    step, numbers = sequential.step_of_links(tensors, name, decay)

    def write(past: Past, inputs: Symbols) -> Symbols:
        return _stepped(step, numbers, past, [inputs[-1], *inputs[:-1]] if decay.has_alpha else inputs)

    return Rule(write, carried=["links"])


def rule_for(op: str, series: Sequence[str], entry: Entry, arguments: Sequence[Any]) -> Rule | None:
    """Returns the rule for a call's one op, if there is any. `series` are the names of the call's series."""
    tensors, names, options, *more = arguments
    if op == "scan" and isinstance(options, Scanning):
        write = functools.partial(_stepped, scan.step_of(names[0]).program, options.parameters)
        return Rule(write, carried=[f"carry {index}" for index in range(len(more[0]))])
    if op not in ("reduce", "recurrence", "select", "shift") or not tensors[0].is_floating_point():
        return None
    if op == "recurrence":
        is_plain = recurrence.implementation_for(tensors, names, options) is links.IMPLEMENTATION
        return _exponential(tensors, names[0], options) if is_plain else None
    if op == "reduce" and reduce.implementation_for(tensors, names, options) is not monoids.IMPLEMENTATION:
        return None
    if "carried 0" in entry:
        return _expanding(entry, tensors, names, options)
    windows = [*sorted(series, key=lambda name: name != "sample_weights"), *[CURRENT] * (CURRENT in entry)]
    if op == "shift":
        is_plain = names[0] != "clamp" and options.periods <= LONGEST_WINDOW
        return Rule(functools.partial(_lagged, names[0], options), windows) if is_plain else None
    if not 0 < len(_ages(options)) <= (LONGEST_SORTED if names[0] == "quantile" else LONGEST_WINDOW):
        return None
    if op == "select":
        return Rule(functools.partial(_quantiles if names[0] == "quantile" else _rank, names, options), windows)
    return Rule(_rolling(len(series), tensors, names, options), windows)

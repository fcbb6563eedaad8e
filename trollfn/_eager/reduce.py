"""Reduces a monoid over windows, prefixes and ranges. Older values always merge on the left, even if `merge` commutes.

The series is cut into short blocks, called *runs*. A window consists of a suffix of one run, some loose positions,
whole runs, and a prefix of the output's own run. Values are pushed one at a time, in all runs at once. Pushing takes
fewer tensor operations than merging, so merging is kept for the whole runs.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from trollfn._eager import scans
from trollfn._eager.basics import padded, shifted, taken
from trollfn._eager.interpreter import Interpreter
from trollfn._eager.scans import Leaves
from trollfn._eager.windows import Extent, QueryRanges, Sliding
from trollfn._ir.monoids import Reduction, Scattered, TwoPasses, is_centred

_RUN = 16  # Longer runs would lose precision.


class ReductionRunner:
    """Runs a reduction's formulas on tensors, as programs or, if it could not be traced, as Python functions."""

    def __init__(self, reduction: Reduction, interpreter: Interpreter) -> None:
        self.reduction, self.interpreter = reduction, interpreter

    def __call__(self, formula: str, *groups: Leaves) -> Leaves:
        reduction, interpreter = self.reduction, self.interpreter
        if reduction.is_traced:
            return interpreter(reduction.program(formula), *groups)
        numbers = [interpreter.number(index, reduction.real) for index in range(reduction.numbers)]
        return getattr(reduction, formula)(*groups, numbers)  # type: ignore[no-any-return]

    def merge(self, old: Leaves, new: Leaves) -> Leaves:
        return [each.expand_as(old[0]) for each in self("merge", old, new)]

    def item(self, inputs: Leaves, inside: Tensor, position: Tensor) -> Leaves:
        return self("read", inputs, [inside, position])

    def states(self, item: Leaves, like: Tensor) -> Leaves:
        """Returns the state of each position on its own."""
        return [each.expand_as(like) for each in self("alone", item)]

    def empty(self) -> Leaves:
        pairs = zip(self.reduction.empty, self.reduction.fields, strict=True)
        return [self.interpreter.constant(value, dtype) for value, dtype in pairs]

    def running(self, state: Leaves, items: Sequence[Leaves], push: str) -> list[Leaves]:
        """Pushes `items` into `state` one at a time, and returns the state after each."""
        if items and self.reduction.has("start"):
            first = [self.interpreter.constant(0, each.dtype) for each in items[0]]
            for valid, *values in reversed(items):
                first = [valid, *(new.where(valid, old) for new, old in zip(values, first[1:], strict=True))]
            state = self("start", state, first)
        states = []
        for step, item in enumerate(items):
            state = self(
                "push_centred" if is_centred(step) and self.reduction.has("push_centred") else push, state, item
            )
            states.append(state)
        return states


class _Runs:
    """Converts to and from the layout [step within run, ..., run], in which output t occupies slot t + `lead`."""

    def __init__(self, length: int, lead: int, window: int) -> None:
        self.length, self.lead = length, lead
        self.size = min(_RUN, window, length + lead)
        self.count = -(-(length + lead) // self.size)

    def of(self, x: Tensor, front: int, margin: int = 0) -> Tensor:
        """Lays out `x` starting at slot `front`, after `margin` extra runs. The other slots are zero."""
        front, runs = front + margin * self.size, margin + self.count
        x = padded(x.expand(*x.shape[:-1], self.length), front, runs * self.size - front - self.length)
        return torch.unflatten(x, -1, (runs, self.size)).movedim(-1, 0).contiguous()

    def restored(self, x: Tensor) -> Tensor:
        return x.movedim(0, -1).flatten(-2)[..., self.lead : self.lead + self.length]


def _stacked(states: Sequence[Leaves], like: Tensor) -> Leaves:
    return [torch.stack([each.expand_as(like) for each in field]) for field in zip(*states, strict=True)]


def _sliding(
    formulas: ReductionRunner, item: Leaves, at_output: Sequence[Leaves], like: Tensor, extent: Sliding
) -> Leaves:
    """Reduces fixed-size windows. `at_output` holds the argument groups that `finish` reads besides the state."""
    length, reduction = like.shape[-1], formulas.reduction
    before, after = min(extent.before, length), min(extent.after, length)
    if before + after < 0:
        before, after = length, -length  # An empty window is one that lies wholly before the series.
    window = before + after + 1
    runs = _Runs(length, max(after, 0), window)
    has_tail = window < length + runs.lead
    margin = -(-window // runs.size) if has_tail else 0
    columns = [runs.of(each[(None,) * (like.ndim - each.ndim)], max(-after, 0), margin).unbind() for each in item]
    column = like.new_empty(()).expand(*like.shape[:-1], runs.count)

    def items(start: int, stop: int) -> list[Leaves]:
        """Returns the items at offsets `start` to `stop` from the beginning of each run."""
        places = [divmod(margin * runs.size + offset, runs.size) for offset in range(start, stop)]
        return [[each[step][..., run : run + runs.count] for each in columns] for run, step in places]

    prefixes = formulas.running(formulas.empty(), items(0, runs.size), "push")
    whole, loose = divmod(window - runs.size, runs.size) if has_tail else (runs.count - 1, 0)
    middle = formulas.empty()
    if whole:
        totals = scans.trailing(formulas.merge, [each.expand_as(column) for each in prefixes[-1]], whole)
        middle = [shifted(each, 1, nothing) for each, nothing in zip(totals, reduction.empty, strict=True)]
    tail = runs.size - window
    if loose or (whole == 1 and reduction.has("start")):  # A merge also moves an anchor to the mean.
        middle = formulas(
            "merge",
            [formulas.empty(), *formulas.running(formulas.empty(), items(tail, tail + loose), "push")][-1],
            middle,
        )
    if has_tail:
        middle = _stacked(
            [middle, *formulas.running(middle, items(1 - window, tail)[::-1], "push_front")][::-1], column
        )
    program = reduction.program("finish_both")
    place = [
        [runs.of(each, runs.lead) if index in program.reads(name) else each for index, each in enumerate(group)]
        for name, group in zip(("own", "sides", "where"), at_output, strict=True)
    ]
    outputs = formulas("finish_both", middle, _stacked(prefixes, column), *place)
    return [runs.restored(each.expand(runs.size, *column.shape)) for each in outputs]


def outputs_of(formulas: ReductionRunner, inputs: Leaves, sides: Leaves, extent: Extent | QueryRanges) -> Leaves:
    like, reduction = inputs[0], formulas.reduction
    position = torch.arange(like.shape[-1], dtype=reduction.index, device=like.device)[(None,) * (like.ndim - 1)]
    item = formulas.item(inputs, formulas.interpreter.constant(True, torch.bool), position)
    if isinstance(extent, Sliding) and reduction.is_traced:
        return _sliding(formulas, item, [inputs, sides, [position]], like, extent)
    # A function that was not traced gets only tensors that have the series' dimensions.
    ranges = extent.as_ranges(like) if isinstance(extent, Sliding) else extent
    states = ranges.reduce(formulas.merge, formulas.states(item, like), reduction.empty)
    if isinstance(extent, QueryRanges):
        inputs, position = [taken(each, extent.own) for each in inputs], extent.own
        sides = [] if extent.least is None else [extent.least]
    return [each.expand_as(inputs[0]) for each in formulas("finish", states, inputs, sides, [position])]


def gradients_of(
    form: Scattered | TwoPasses, interpreter: Interpreter, grads: Leaves, series: Leaves, extent: Extent | QueryRanges
) -> Leaves:
    if isinstance(form, Scattered):
        (positions,) = outputs_of(ReductionRunner(form.positions, interpreter), series, (), extent)
        grad = grads[0].to(form.positions.real).where(positions >= 0, 0)
        return [grad.new_zeros(series[0].shape).scatter_add_(-1, positions.clamp(min=0).long(), grad)]
    assert not isinstance(extent, QueryRanges)
    planes = outputs_of(ReductionRunner(form.first, interpreter), series, [] if form.divisors else grads, extent)
    planes, count = [*grads, *planes] if form.divisors else planes, len(form.second.inputs)
    return outputs_of(
        ReductionRunner(form.second, interpreter), planes[:count], [*series, *planes[count:]], extent.transposed()
    )

"""Evaluates direct statistics on a few windows at a time, with each window's positions along a new first dimension."""

from collections.abc import Iterator

import torch
from torch import Tensor

from trollfn._eager.sorted_windows import Covered, GatheredWindows, in_turn
from trollfn._ir.direct import Formula, Operands, Use, Window
from trollfn._ir.monoids import Values
from trollfn._ir.options import Windows


def _window(held: GatheredWindows, operands: Operands, windows: Windows, real: torch.dtype) -> Window:
    position, sizes = held.positions.movedim(-1, 0), held.sizes.to(real)
    weight, weighed = sizes.new_ones(()), held
    for weights in operands.weights:
        slots = held.positions - (held.own - windows.before)[..., None]
        weighed = held._replace(positions=slots.clamp(0, weights.shape[-1] - 1))
        weight = weighed.of(weights, 0)

    def run(use: Use, terms: Values) -> Values:
        if use is Use.TO_VALUES:
            held.add_to(operands.by_values[0], terms[0])
        elif use is Use.TO_WEIGHTS:
            weighed.add_to(operands.by_weights[0], terms[0])
        else:
            return [each.amax(0) if use is Use.GREATEST else each.sum(0) for each in terms]
        return []

    values = [held.of(each) if each.is_floating_point() else held.of(each, 0) for each in operands.values]
    least, fill = held.with_least([sizes.new_full((), each) for each in (windows.min_periods, windows.fill_value)])
    sides = [each[..., held.outputs].to(real) for each in operands.sides]
    return Window(values, position, weight, sides, position[0], sizes, least, fill, run)


def in_pieces(
    formula: Formula, operands: Operands, covered: Covered, windows: Windows, real: torch.dtype
) -> Iterator[tuple[slice, Values]]:
    """Yields, for each chunk of windows, the slice of outputs that it covers and the formula's results."""

    def widened(tensors: Values) -> list[Tensor]:
        return [each.to(real) if each.is_floating_point() else each for each in tensors]

    operands = operands._replace(values=widened(operands.values), weights=widened(operands.weights))
    for held in in_turn(operands.values[0], covered, windows.skip):
        yield held.outputs, formula(_window(held, operands, windows, real))

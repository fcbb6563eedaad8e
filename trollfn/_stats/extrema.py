"""Defines the statistics that select one value: min, max, their positions, first, last, ffill and bfill."""

import math
import operator
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from trollfn._ir.monoids import Monoid, choose
from trollfn._stats.definitions import Definition, Gradient


class Winner(NamedTuple):
    value: Tensor
    position: Tensor


def _contest(beats: Callable[[Tensor, Tensor], Tensor], nothing: float) -> Monoid:
    """Returns the monoid that selects one value. A newer value wins if it `beats` the older one."""

    def merge(old: Winner, new: Winner) -> Winner:
        winner: Winner = choose(beats(new.value, old.value), new, old)
        return winner

    return Monoid(Winner, merge, empty=(nothing, 0), placed=True)


def _selected(monoid: Monoid) -> Definition:
    return Definition(monoid, lambda winner, here: winner.value, Gradient.SELECTED)


def _extreme(monoid: Monoid, of_two: Callable[[Tensor, Tensor], Tensor]) -> Definition:
    unplaced = Monoid(lambda x: x, of_two, empty=monoid.empty[0], commutes=True)
    return _selected(monoid)._replace(quicker=Definition(unplaced, lambda value, here: value, is_ieee=True))


def _steps_back(monoid: Monoid) -> Definition:
    return Definition(
        monoid, lambda winner, here: (here.position - winner.position).to(here.count.dtype), Gradient.ZERO
    )


_LEAST, _GREATEST = _contest(operator.lt, math.inf), _contest(operator.gt, -math.inf)
MIN, MAX = _extreme(_LEAST, torch.minimum), _extreme(_GREATEST, torch.maximum)
ARGMIN_OLDEST, ARGMIN_NEWEST = _steps_back(_LEAST), _steps_back(_contest(operator.le, math.inf))
ARGMAX_OLDEST, ARGMAX_NEWEST = _steps_back(_GREATEST), _steps_back(_contest(operator.ge, -math.inf))
FIRST = _selected(Monoid(Winner, lambda old, new: old, placed=True))
LAST = _selected(Monoid(Winner, lambda old, new: new, placed=True))
BFILL, FFILL = (each._replace(usable=lambda values: values[0] == values[0]) for each in (FIRST, LAST))

"""Defines what the selection kernels compute: quantiles, ranks, searches, and functions of all the values in a window.

The argument group *window* holds the number of valid values, the number of positions, and the minimum count. That
minimum is the query's own if it has one, and otherwise the first run-time scalar, a whole number that fits the index
dtype. The last group of every program is the run-time scalars.
"""

import dataclasses
from collections.abc import Callable

import torch

from trollfn._ir.program import Program


@dataclasses.dataclass(frozen=True, eq=False)
class Quantiles:
    """The programs that compute a quantile. The last run-time scalar is q.

    key([x]): returns the sort key, which is NaN for a value that does not count.
    places(window): returns two zero-based ranks. The second equals the first or is one greater.
    finish(window, the values at those ranks): returns the output.
    pull(window, the values at those ranks, [cotangent]): returns the gradient with respect to each of the two values.
    """

    real: torch.dtype
    index: torch.dtype
    key: Program
    places: Program
    finish: Program
    pull: Program

    @property
    def ends(self) -> int:
        """The number of distinct ranks that a kernel has to select, which is 1 or 2."""
        return len(set(self.places.results))


@dataclasses.dataclass(frozen=True, eq=False)
class Ranks:
    """The programs that rank the value at the output's position, or the window's newest value if it ends earlier.

    finish(window, [how many values are less, how many are no greater], [the ranked key]): the output.
    """

    real: torch.dtype
    index: torch.dtype
    key: Program
    finish: Program


@dataclasses.dataclass(frozen=True, eq=False)
class OrderSearch:
    """The programs that read a window's order statistics in rounds, each of which chooses the ranks for the next.

    start(window): returns the first state. Its first field says whether to go on, which an empty window must not.
    places(window, state): returns two zero-based ranks, which a kernel clamps to those that the window has.
    advance(window, state, the values at those ranks): returns the next state. A finished search may get more rounds,
        which must not change its outputs.
    finish(window, state): returns the outputs.
    most_rounds(n): how many rounds a window of n positions can take. This one is a plain function.
    """

    real: torch.dtype
    index: torch.dtype
    key: Program
    start: Program
    places: Program
    advance: Program
    finish: Program
    most_rounds: Callable[[int], int]


@dataclasses.dataclass(frozen=True, eq=False)
class RankSums:
    """The programs of a statistic that sums a function of each position's ranks in the window, one for each series.

    A key's *standing* is how many of the window's keys are less than it, minus how many are greater. That is twice its
    average rank, counted from the middle rank.

    keys(values): returns each series' key. They are all NaN at a position that does not count.
    terms(standings): returns the terms to sum, which must be 0 where the standings are.
    finish(window, the sums): returns the output.
    """

    real: torch.dtype
    index: torch.dtype
    keys: Program
    terms: Program
    finish: Program


Selection = Quantiles | Ranks | OrderSearch


@dataclasses.dataclass(frozen=True, eq=False)
class WholeWindows:
    """A program over all the values of a window of at most `slots` positions. Slots past the window's end hold NaN.

    The program takes the slots of each series, [the window's size, an optional minimum count], and an optional
    cotangent. It returns the output, or the gradient with respect to each slot of one series.
    """

    real: torch.dtype
    index: torch.dtype
    slots: int
    program: Program

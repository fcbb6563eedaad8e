"""What the engines that read a window's values compute: something of those at some ranks, of one's rank, or of all.

A *window* is how many values count, how many positions there are, and the least that it needs: a query's own, or else
the first number, which is whole and fits an index. The last group of every program is the numbers.
"""

import dataclasses

import torch

from trollfn._ir.program import Program


@dataclasses.dataclass(frozen=True, eq=False)
class Quantiles:
    """The numbers end with q.

    key([x]): what is sorted, which is NaN for a value that does not count.
    places(window): two ranks, from 0. The second is the first or the next.
    finish(window, the values at those ranks): the output.
    pull(window, the values at those ranks, [cotangent]): the gradient by each of the two.
    """

    real: torch.dtype
    index: torch.dtype
    key: Program
    places: Program
    finish: Program
    pull: Program

    @property
    def ends(self) -> int:
        """How many of the two ranks have to be looked for."""
        return len(set(self.places.results))


@dataclasses.dataclass(frozen=True, eq=False)
class Ranks:
    """A window ranks the value at the output's own position, or its newest if it ends before that.

    finish(window, [how many values are less, how many are no greater], [the ranked key]): the output.
    """

    real: torch.dtype
    index: torch.dtype
    key: Program
    finish: Program


@dataclasses.dataclass(frozen=True, eq=False)
class WholeWindows:
    """For windows of at most so many `slots`. Those beyond a window's end hold NaN.

    program(each series' slots, [its size, any least], any cotangent): the output, or the gradient by each slot of one.
    """

    real: torch.dtype
    index: torch.dtype
    slots: int
    program: Program

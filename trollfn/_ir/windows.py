"""Which positions each output covers, and so which engine serves it."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor


class WindowSpec(NamedTuple):
    """Output t covers [t - before, t + after], narrowed by `limits`, which have the outputs' shape.

    One limit numbers the segments, from 0, so that an output's own has the greatest number in its window.
    Two limits are bounds, and output t covers [low[t], high[t]). Neither ever moves back.
    An engine need not write the outputs before position `skip`.
    """

    before: int
    after: int
    limits: Sequence[Tensor] = ()
    skip: int = 0

    @property
    def has_bounds(self) -> bool:
        return len(self.limits) == 2

    def within(self, limits: Sequence[Tensor]) -> "WindowSpec":
        return WindowSpec(self.before, self.after, limits, self.skip)


class Queries(NamedTuple):
    """Output q covers [low[q], high[q]), wherever that lies, and has own[q] as its own position.

    All have the outputs' shape. So has any `least`, which takes the place of the first run-time number.
    No range is longer than `longest`. An engine clamps what it reads from these to the series.
    """

    longest: int
    low: Tensor
    high: Tensor
    own: Tensor
    least: Tensor | None = None

    @property
    def places(self) -> list[Tensor]:
        return [self.low, self.high, self.own]

    @property
    def sides(self) -> list[Tensor]:
        """For a reduction `with_least_beside`."""
        return [] if self.least is None else [self.least]


class Folds(NamedTuple):
    """State k is that of the `size` positions from `origin` + k `stride` on, as far as they exist."""

    origin: int
    stride: int
    size: int

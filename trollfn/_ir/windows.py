"""The one description of windows that every kernel takes."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor


class WindowSpec(NamedTuple):
    """Output t covers [t - before, t + after], narrowed by `limits`, which have the outputs' shape.

    How many limits there are says what they mean:

    1. Segment numbers, from 0. An output's own segment has the greatest number in its window.
    2. Bounds. Output t covers [low[t], high[t]), and neither bound ever moves back.
    3. Queries. Output q covers [low[q], high[q]), wherever that lies, and its current position is own[q].
       A kernel clamps all three to the series.
    4. Queries and `least`, which takes the place of `min_periods`.

    skip: a kernel need not write the outputs before this position.
    longest: no window has more positions. Only queries, and the kernels that read whole windows, have it set.
    """

    before: int
    after: int
    limits: Sequence[Tensor] = ()
    skip: int = 0
    longest: int = 0

    @property
    def has_bounds(self) -> bool:
        return len(self.limits) == 2

    @property
    def has_queries(self) -> bool:
        return len(self.limits) > 2

    @property
    def has_least(self) -> bool:
        return len(self.limits) > 3

    @property
    def places(self) -> Sequence[Tensor]:
        """The queries' low, high and own."""
        return self.limits[:3]

    @property
    def sides(self) -> Sequence[Tensor]:
        """The queries' `least`, if they have one, for a reduction `with_least_beside`."""
        return self.limits[3:]

    @property
    def numbers(self) -> tuple[int, ...]:
        """All fields but the tensors."""
        return self.before, self.after, self.longest, self.skip

    def within(self, limits: Sequence[Tensor]) -> "WindowSpec":
        return self._replace(limits=limits)


class Folds(NamedTuple):
    """State k summarises the `size` positions from `origin` + k `stride` on, as far as they exist."""

    origin: int
    stride: int
    size: int

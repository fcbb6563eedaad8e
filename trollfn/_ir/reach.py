"""What each output covers, for the engines that read every value of a window. They treat all kinds of window alike."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor


class Reach(NamedTuple):
    """A `WindowSpec` with no `limits` or with its bounds, or the tensors of `Queries`. No window has more than `longest`."""

    before: int
    after: int
    longest: int
    skip: int = 0
    limits: Sequence[Tensor] = ()

    @property
    def has_queries(self) -> bool:
        return len(self.limits) > 2

    @property
    def has_least(self) -> bool:
        return len(self.limits) > 3

    @property
    def numbers(self) -> tuple[int, ...]:
        """All but its tensors."""
        return self.before, self.after, self.longest, self.skip

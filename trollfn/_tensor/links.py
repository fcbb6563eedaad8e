"""How the recurrences of an exponentially weighted statistic run along time: unbroken, or cut into segments."""

from collections.abc import Callable

from torch import Tensor

from trollfn._tensor import scans
from trollfn._tensor.basics import shifted

AffineScan = Callable[[Tensor, Tensor, bool], Tensor]  # (a, b, reverse)


class Links:
    """Each recurrence has a name, by which a stream carries its last value."""

    def __init__(self, scan: AffineScan) -> None:
        self._scan = scan

    def forward(self, name: str, a: Tensor, b: Tensor) -> Tensor:
        return self._scan(a, b, False)

    def transposed(self, a: Tensor, direct: Tensor) -> Tensor:
        """The derivative by each y of `forward(a, ...)` through all later steps, given that through its own."""
        return self._scan(self.following(a.expand_as(direct)), direct, True)

    def tally(self, name: str, ones: Tensor) -> Tensor:
        return ones.cumsum(-1)

    def previous(self, values: Tensor) -> Tensor:
        return shifted(values, 1)

    def following(self, values: Tensor) -> Tensor:
        return shifted(values, -1)


class CutLinks(Links):
    """Nothing passes, either way, between a cut and the step before it."""

    def __init__(self, cuts: Tensor) -> None:
        self._cuts = cuts

    def forward(self, name: str, a: Tensor, b: Tensor) -> Tensor:
        return scans.restarting_affine(a, b, self._cuts)

    def transposed(self, a: Tensor, direct: Tensor) -> Tensor:
        backwards = scans.flipped([self.following(a.expand_as(direct)), direct, shifted(self._cuts, -1)])
        return scans.restarting_affine(*backwards).flip(-1)

    def tally(self, name: str, ones: Tensor) -> Tensor:
        total = ones.cumsum(-1)
        return total - (total - ones).where(self._cuts, 0).cummax(-1).values

    def previous(self, values: Tensor) -> Tensor:
        return shifted(values, 1).masked_fill(self._cuts, 0)

    def following(self, values: Tensor) -> Tensor:
        return shifted(values.masked_fill(self._cuts, 0), -1)

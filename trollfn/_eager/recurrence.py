"""Evaluates a linear recurrence by running each of its links as one scan over whole tensors."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from trollfn._eager import scans
from trollfn._eager.basics import shifted
from trollfn._eager.interpreter import Interpreter
from trollfn._ir.program import Step
from trollfn._ir.recurrences import LinearRecurrence, RecurrenceGradient


class Recurrences(Interpreter):
    """An interpreter that also runs links, using `affine(a, b)` as the scan. Links restart at each position in `cuts`.

    A link named in `carried` takes its value at position 0 from that dict, and stores its last value back in it.
    """

    def __init__(
        self,
        device: torch.device,
        numbers: Sequence[float],
        differentiable: bool,
        affine: Callable[[Tensor, Tensor], Tensor],
        cuts: Tensor | None = None,
        carried: dict[str, Tensor] | None = None,
    ) -> None:
        super().__init__(device, numbers, differentiable)
        self._affine, self._cuts, self._carried = affine, cuts, carried or {}

    def recurrence(self, step: Step, *operands: Tensor) -> Tensor:
        *factor, b = operands
        if step.operation == "before":
            return shifted(b, 1) if self._cuts is None else shifted(b, 1).masked_fill(self._cuts, 0)
        if step.detail in self._carried:
            first = self._carried[step.detail]
            b = torch.cat([first, b.expand(*first.shape[:-1], -1)[..., 1:]], -1)
        if self._cuts is not None:
            y = scans.restarting_affine(factor[0] if factor else b.new_ones(()), b, self._cuts)
        else:
            y = self._affine(factor[0][(None,) * (b.ndim - factor[0].ndim)], b) if factor else b.cumsum(-1)
        if step.detail in self._carried:
            self._carried[step.detail] = y[..., -1:]
        return y

    def outputs(self, chain: LinearRecurrence, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        if not chain.reverse:
            return self(chain.program, inputs)
        cuts = None if self._cuts is None else shifted(self._cuts, -1).flip(-1)
        backwards = Recurrences(self.device, self.numbers, self.differentiable, self._affine, cuts)
        return scans.flipped(backwards(chain.program, scans.flipped(inputs)))

    def gradients(
        self, both: RecurrenceGradient, shared: Sequence[Tensor], series: Sequence[Tensor], grads: Sequence[Tensor]
    ) -> Sequence[Tensor]:
        """Runs the two recurrences of a gradient. The inputs of each start with the `shared` tensors."""
        early, late = (grads, ()) if both.cotangent_is_early else ((), grads)
        notes = [each.expand_as(grads[0]) for each in self.outputs(both.first, [*shared, *series, *early])]
        return self.outputs(both.second, [*shared, *notes, *late])

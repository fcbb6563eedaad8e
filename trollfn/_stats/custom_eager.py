"""Builds the `Definition` of a user's statistic that cannot be traced. Its functions run eagerly, on tensors."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from trollfn._ir.custom.tracing import Functions, InvalidFunction, Layout, flattened
from trollfn._ir.monoids import Monoid
from trollfn._stats.arithmetic import all_finite
from trollfn._stats.definitions import Definition


class _State(NamedTuple):
    filled: Tensor  # This is 0 in an empty state, like every other field.
    fields: Sequence[Tensor]


class EagerStatistic:
    """Runs a user's functions so that they never see a missing value or an empty state, whose NaN could reach a
    gradient.

    In place of those they get a *stand-in*: a usable position of the same series. Their tensors have time at `axis`.
    """

    def __init__(self, functions: Functions, series: Sequence[Tensor], axis: int, propagate: bool) -> None:
        self._functions, self._axis, self._propagate = functions, axis, propagate
        ones = [each.new_ones((*each.shape[:-1], 1)) for each in series]  # for a series with no usable position
        padded = [torch.cat([each.detach(), last], -1) for each, last in zip(series, ones, strict=True)]
        first = all_finite(padded).to(torch.uint8).argmax(-1, keepdim=True)
        self._values = [each.gather(-1, first) for each in padded]
        lifted, self.state = self._result("lift", functions.lift(*self._for_user(self._values)), ones[0])
        twice = functions.merge(self.state.filled(self._for_user(lifted)), self.state.filled(self._for_user(lifted)))
        merged = self._result("merge", twice, ones[0], self.state)[0]
        self._fields = [a.to(torch.promote_types(a.dtype, b.dtype)) for a, b in zip(lifted, merged, strict=True)]
        self.outputs = self._result(
            "finish", functions.finish(self.state.filled(self._for_user(self._fields))), ones[0]
        )[1]
        self.definition = Definition(Monoid(self._lift, self._merge), self._finish, series=len(series))

    def _for_user(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        return [each.movedim(-1, self._axis) for each in tensors]

    def _result(self, part: str, result: Any, like: Tensor, state: Layout | None = None) -> tuple[list[Tensor], Layout]:
        tensors, layout = flattened(part, result, state)
        shape = like.movedim(-1, self._axis).shape
        for each in tensors:
            if each.ndim and each.shape != shape:
                raise InvalidFunction(
                    f"{part} must treat each position alone, and so return tensors of shape {tuple(shape)}, got"
                    f" {tuple(each.shape)}. For several numbers, return a tuple"
                )
        return [each.expand(shape).movedim(self._axis, -1) for each in tensors], layout

    def _tree(self, state: _State) -> Any:
        pairs = zip(state.fields, self._fields, strict=True)
        return self.state.filled(self._for_user([field.where(state.filled > 0, other) for field, other in pairs]))

    def _lift(self, *values: Tensor) -> _State:
        usable = all_finite([each.clamp(-1, 1) for each in values] if self._propagate else values)
        safe = [each.where(usable, other) for each, other in zip(values, self._values, strict=True)]
        fields = self._result("lift", self._functions.lift(*self._for_user(safe)), usable)[0]
        return _State(torch.ones_like(values[0]), [a.to(b.dtype) for a, b in zip(fields, self._fields, strict=True)])

    def _merge(self, old: _State, new: _State) -> _State:
        filled = torch.maximum(old.filled, new.filled)
        return _State(filled, self._result("merge", self._functions.merge(self._tree(old), self._tree(new)), filled)[0])

    def _finish(self, state: _State, here: Any) -> list[Tensor]:
        results = self._result("finish", self._functions.finish(self._tree(state)), state.filled)[0]
        return [each.to(state.filled.dtype) for each in results]

    def sample(self, monoid: Monoid) -> Any:
        """Returns a sample state of `monoid`, which must be built on the definition's monoid."""
        return monoid.lift(*self._values)

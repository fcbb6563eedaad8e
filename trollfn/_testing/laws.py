"""Checks that a user's statistic obeys the monoid laws that the kernels rely on."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from trollfn._frontend import custom
from trollfn._frontend.series import one_or_several, prepare
from trollfn._ir.custom.tracing import InvalidFunction, empty_numbers, flattened
from trollfn._ir.program import as_constant
from trollfn._stats.arithmetic import all_finite

_LONGEST_STRETCH = 4
_TOLERANCE = 1e-7  # far above the rounding of a few merges in float64


class _Stretches:
    """Builds the states of short, adjacent ranges of the valid values, from every starting position at once."""

    def __init__(self, statistic: custom.Statistic, series: Sequence[Tensor], axis: int) -> None:
        self.functions, self._axis = statistic._functions, axis
        usable = all_finite(series)
        order = (~usable).to(torch.uint8).argsort(dim=-1, stable=True)
        self._series = [each.gather(-1, order).movedim(-1, axis) for each in series]
        self._usable = usable.gather(-1, order)
        self.layout = flattened("lift", self.state(0, 1))[1]

    def state(self, start: int, stop: int) -> Any:
        """Returns, for each position t, the state of the valid values in [t + start, t + stop)."""
        last = self.functions.lift(*[each.roll(1 - stop, self._axis) for each in self._series])
        return last if stop - start == 1 else self.merge(self.state(start, stop - 1), last)

    def merge(self, old: Any, new: Any) -> Any:
        return self.layout.filled(flattened("merge", self.functions.merge(old, new), self.layout)[0])

    def _leaves(self, tree: Any) -> list[Tensor]:
        leaves = [each for each in pytree.tree_leaves(tree) if each is not None]
        return [each.double().expand_as(self._series[0]).movedim(self._axis, -1) for each in leaves]

    def _differ(self, left: Any, right: Any) -> Tensor:
        differ = torch.zeros_like(self._usable)
        for a, b in zip(self._leaves(left), self._leaves(right), strict=True):
            typical = a.abs().where(self._usable & a.isfinite(), torch.nan).nanmedian(-1, keepdim=True).values
            close = (a - b).abs() <= _TOLERANCE * (a.abs().minimum(b.abs()) + typical.nan_to_num(0))
            differ |= ~(close | (a == b) | (a.isnan() & b.isnan()))
        return differ

    def require_same(self, law: str, left: tuple[str, Any], right: tuple[str, Any], edges: Sequence[int]) -> None:
        """Raises `AssertionError` unless two states give the same outputs, also with one more value at either end.

        Comparing outputs lets a state keep a field that depends on the order of merging, such as an anchor.
        """
        finish, size = self.functions.finish, edges[-1]
        before, after = self.state(-1, 0), self.state(size, size + 1)
        extensions: tuple[tuple[int, int, Callable[[Any], Any]], ...] = (
            (0, size, lambda state: state),
            (0, size + 1, lambda state: self.merge(state, after)),
            (-1, size, lambda state: self.merge(before, state)),
        )
        for first, stop, extended in extensions:
            position = torch.arange(self._usable.shape[-1], device=self._usable.device)
            inside = (position + first >= 0) & (position + stop <= self._usable.sum(-1, keepdim=True))
            wrong = (self._differ(finish(extended(left[1])), finish(extended(right[1]))) & inside).nonzero()
            if len(wrong):
                raise AssertionError(self._counterexample(law, [left, right], edges, tuple(wrong[0].tolist())))

    def _counterexample(
        self, law: str, sides: Sequence[tuple[str, Any]], edges: Sequence[int], at: tuple[int, ...]
    ) -> str:
        rows = [each.movedim(self._axis, -1)[at[:-1]][at[-1] :][: edges[-1]].tolist() for each in self._series]
        values = rows[0] if len(rows) == 1 else list(zip(*rows, strict=True))
        stretches = [
            f"{name} of {values[start:stop]}" for name, start, stop in zip("abc", edges, edges[1:], strict=False)
        ]
        states = [
            f"{name} = {self.layout.filled([each[at].item() for each in self._leaves(state)])}" for name, state in sides
        ]
        return f"{law}. With the states {', '.join(stretches)}: {states[0]}, but {states[1]}"


def _check_laws(stretches: _Stretches) -> None:
    merge, functions = stretches.merge, stretches.functions
    for size in range(1, _LONGEST_STRETCH + 1):
        for edges in ((0, size, size + 1, size + 2), (0, 1, size + 1, size + 2), (0, size, 2 * size, 3 * size)):
            a, b, c = (stretches.state(start, stop) for start, stop in zip(edges, edges[1:], strict=False))  # noqa: RUF007
            left, right = (
                ("merge(merge(a, b), c)", merge(merge(a, b), c)),
                ("merge(a, merge(b, c))", merge(a, merge(b, c))),
            )
            stretches.require_same("merge is not associative", left, right, edges)
            if functions.commutes:
                left, right = ("merge(a, b)", merge(a, b)), ("merge(b, a)", merge(b, a))
                stretches.require_same("commutes is True, but merge does not commute", left, right, edges[:3])
        if functions.empty is not None:
            a, layout = stretches.state(0, size), stretches.layout
            fields = zip(flattened("lift", a)[0], empty_numbers(functions.empty, layout), strict=True)
            empty = layout.filled([torch.full_like(field, as_constant(value, field.dtype)) for field, value in fields])
            for side in (
                ("merge(empty, a)", merge(empty, a)),
                ("merge(a, empty)", merge(a, empty)),
                ("merge(merge(empty, empty), a)", merge(merge(empty, empty), a)),
            ):
                stretches.require_same("empty is not the identity of merge", side, ("a", a), (0, size))


def assert_lawful(statistic: custom.Statistic, x: Tensor | Sequence[Tensor], *, dim: int = -1) -> None:
    """Raises `AssertionError` if `merge` is not associative on `x`, or if `commutes` or `empty` is not true there.

    The message holds a small counterexample. The laws are tried in float64, on every few consecutive values that are
    not missing. A statistic that breaks one gives results that depend on the window's size and on the device.

    Args:
        statistic: The `Statistic` to check.
        x: Typical data, as a tensor or a tuple of them. Some series must have at least three valid values.
        dim: The dimension of time.

    Examples:
        >>> halving = trollfn.Statistic(lambda x: x, lambda old, new: old / 2 + new, lambda total: total)
        >>> trollfn.testing.assert_lawful(halving, torch.tensor([1.0, 2.0, 4.0]))
        Traceback (most recent call last):
        AssertionError: ...associative...
    """
    custom.checked("assert_lawful", statistic)
    series = prepare("assert_lawful", one_or_several("assert_lawful", x), dim)
    values = [each.detach().double() for each in series.tensors]
    if not (all_finite(values).sum(-1) >= 3).any():
        raise ValueError("assert_lawful: x must have a series with at least three values that are not missing")
    try:
        with torch.no_grad():
            statistic._require_arguments(len(values))
            statistic._traced(len(values), torch.float64, series.x.device)
            _check_laws(_Stretches(statistic, values, series.axis))
    except InvalidFunction as error:
        raise ValueError(f"assert_lawful: the statistic's {error}") from None

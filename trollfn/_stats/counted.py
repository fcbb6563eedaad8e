"""Wraps a monoid with a count of its values, so that its formulas need not handle missing values or empty windows."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from trollfn._ir.monoids import Monoid, Values, choose
from trollfn._stats.arithmetic import added


class Counted(NamedTuple):
    count: Tensor  # type: ignore[assignment]
    nans: tuple[Tensor, ...]  # how many of those positions hold NaN, if they are to be counted
    inner: Any


def counted(monoid: Monoid, real: torch.dtype, holds_nan: Callable[[Values], Tensor] | None = None) -> Monoid:
    """Returns `monoid` with a `Counted` state. If `monoid` has no `empty`, the empty state is all zeros."""

    def lift(*values: Tensor) -> Counted:
        nans = () if holds_nan is None else (holds_nan(values).to(real),)
        return Counted(torch.ones_like(values[0], dtype=real), nans, monoid.lift(*values))

    def both(old: Counted, new: Counted, inner: Any) -> Counted:
        return Counted(old.count + new.count, added(old.nans, new.nans), inner)

    def merge(old: Counted, new: Counted) -> Counted:
        inner = monoid.merge(old.inner, new.inner)
        if monoid.empty is None:
            inner = choose(new.count > 0, choose(old.count > 0, inner, new.inner), old.inner)
        return both(old, new, inner)

    def pushing(front: bool) -> Callable[..., Counted]:
        def push(state: Counted, valid: Tensor, *values: Tensor) -> Counted:
            new = lift(*values)
            inner = monoid.merge(new.inner, state.inner) if front else monoid.merge(state.inner, new.inner)
            added_up = both(state, pytree.tree_map(lambda each: torch.where(valid, each, 0), new), None)
            return added_up._replace(inner=choose(valid, choose(state.count > 0, inner, new.inner), state.inner))

        return push

    plain = Monoid(lift, merge, None, monoid.commutes, monoid.placed, monoid.exact)
    if monoid.empty is None:
        return plain._replace(push=pushing(False), push_front=pushing(True))
    empty = Counted(0, () if holds_nan is None else (0,), monoid.empty)  # type: ignore[arg-type]
    return plain._replace(empty=empty)

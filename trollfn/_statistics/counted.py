"""A summary with a count beside it. That spares its formulas missing values and empty windows."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from trollfn._statistics.arithmetic import added
from trollfn._trace.reductions import Summary, Values, choose


class Counted(NamedTuple):
    count: Tensor  # type: ignore[assignment]
    nans: tuple[Tensor, ...]  # how many of those positions hold NaN, if they are to be counted
    inner: Any


def counted(summary: Summary, real: torch.dtype, holds_nan: Callable[[Values], Tensor] | None = None) -> Summary:
    """Its state is `Counted`, and all zeros for nothing if `summary` has no `empty`."""

    def lift(*values: Tensor) -> Counted:
        nans = () if holds_nan is None else (holds_nan(values).to(real),)
        return Counted(torch.ones_like(values[0], dtype=real), nans, summary.lift(*values))

    def both(old: Counted, new: Counted, inner: Any) -> Counted:
        return Counted(old.count + new.count, added(old.nans, new.nans), inner)

    def merge(old: Counted, new: Counted) -> Counted:
        inner = summary.merge(old.inner, new.inner)
        if summary.empty is None:
            inner = choose(new.count > 0, choose(old.count > 0, inner, new.inner), old.inner)
        return both(old, new, inner)

    def pushing(front: bool) -> Callable[..., Counted]:
        def push(state: Counted, valid: Tensor, *values: Tensor) -> Counted:
            new = lift(*values)
            inner = summary.merge(new.inner, state.inner) if front else summary.merge(state.inner, new.inner)
            added_up = both(state, pytree.tree_map(lambda each: torch.where(valid, each, 0), new), None)
            return added_up._replace(inner=choose(valid, choose(state.count > 0, inner, new.inner), state.inner))

        return push

    plain = Summary(lift, merge, None, summary.commutes, summary.placed, summary.exact)
    if summary.empty is None:
        return plain._replace(push=pushing(False), push_front=pushing(True))
    empty = Counted(0, () if holds_nan is None else (0,), summary.empty)  # type: ignore[arg-type]
    return plain._replace(empty=empty)

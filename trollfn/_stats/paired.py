"""Combines two monoids over the same values into one, whose state holds both of theirs."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from trollfn._ir.monoids import Monoid, Values, choose


class Pair(NamedTuple):
    main: Any
    extra: Any


def paired(main: Monoid, extra: Monoid) -> Monoid:
    """Returns a monoid whose state and view are a `Pair`. It keeps the hints of `main`.

    `extra` must have no hints, must commute, and must have an `empty`, which must be all zeros if `main` has none.
    """

    def lifted(valid: Tensor, *values: Tensor) -> Any:
        return choose(valid, extra.lift(*values), extra.empty)

    def pushing(push: Callable[..., Any]) -> Callable[..., Pair]:
        return lambda pair, *item: Pair(push(pair.main, *item), extra.merge(pair.extra, lifted(*item)))

    def start(pair: Pair, *values: Tensor) -> Pair:
        assert main.start is not None
        return pair._replace(main=main.start(pair.main, *values))

    def fold(items: Sequence[Values]) -> Pair:
        assert main.fold is not None
        return Pair(main.fold(items), functools.reduce(extra.merge, [lifted(*item) for item in items]))

    def view(pair: Pair) -> Pair:
        return pair if main.view is None else pair._replace(main=main.view(pair.main))

    def view_of_both(old: Pair, new: Pair) -> Pair:
        assert main.view_of_both is not None
        return Pair(main.view_of_both(old.main, new.main), extra.merge(old.extra, new.extra))

    return main._replace(
        lift=lambda *values: Pair(main.lift(*values), extra.lift(*values)),
        merge=lambda old, new: Pair(main.merge(old.main, new.main), extra.merge(old.extra, new.extra)),
        empty=None if main.empty is None else Pair(main.empty, extra.empty),
        view=view,
        push=main.push and pushing(main.push),
        push_front=main.push_front and pushing(main.push_front),
        push_centred=main.push_centred and pushing(main.push_centred),
        start=main.start and start,
        fold=main.fold and fold,
        view_of_both=main.view_of_both and view_of_both,
    )

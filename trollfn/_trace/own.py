"""Tracing a user's own functions, which may do anything, into the text of their programs."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from trollfn._trace import text
from trollfn._trace.program import DTYPES, Program, as_constant
from trollfn._trace.symbols import Branch, Symbol, Tape, Unfusable, tracing


class Unlawful(Exception):
    """A function is no formula of a statistic, on tensors either. The message says why, and what to write."""


class Functions(NamedTuple):
    lift: Callable[..., Any]
    merge: Callable[[Any, Any], Any]
    finish: Callable[[Any], Any]
    commutes: bool = False
    empty: Any = None


class Layout(NamedTuple):
    """Where in a pytree its tensors go. Its other leaves are None."""

    structure: Any
    is_tensor: tuple[bool, ...]

    def filled(self, tensors: Sequence[Any]) -> Any:
        rest = list(tensors)
        return pytree.tree_unflatten([rest.pop(0) if each else None for each in self.is_tensor], self.structure)

    def shown(self) -> str:
        return f"{self.filled(['tensor'] * len(self.is_tensor))}".replace("'tensor'", "tensor")


def flattened(part: str, result: Any, state: Layout | None = None) -> tuple[list[Any], Layout]:
    """The tensors that the function `part` returned, which has to be a `state` if that is given."""
    leaves, structure = pytree.tree_flatten(result)
    tensors, layout = (
        [each for each in leaves if each is not None],
        Layout(structure, tuple([each is not None for each in leaves])),
    )
    for each in tensors:
        if not isinstance(each, (Tensor, Symbol)):
            raise Unlawful(
                f"{part} must return a tensor or a pytree of tensors, got a leaf of type {type(each).__name__}."
                " For a constant, write torch.full_like(x, value)"
            )
    if not tensors:
        raise Unlawful(f"{part} must return a tensor or a pytree of tensors, got {result}")
    if state is not None and (structure != state.structure or layout.is_tensor != state.is_tensor):
        raise Unlawful(f"{part} must return the structure that lift does, {state.shown()}, got {layout.shown()}")
    return tensors, layout


def empty_numbers(empty: Any, state: Layout) -> list[float]:
    numbers = [each for each in pytree.tree_leaves(empty) if each is not None]
    if len(numbers) != sum(state.is_tensor):
        raise Unlawful(f"empty must have a number for each tensor that lift returns, {state.shown()}, got {empty}")
    return numbers


class Traced(NamedTuple):
    """If there is an `obstacle`, which names what no program has, the rest means nothing."""

    obstacle: str | None
    text: str = ""
    numbers: Sequence[float] = ()
    captured: Sequence[Tensor] = ()
    fields: int = 0
    outputs: Layout | None = None


class _Mentions:
    """What the functions take from elsewhere. Numbers are read at run time, so no value compiles another kernel."""

    def __init__(self) -> None:
        self.numbers: list[float] = []
        self.tensors: list[Tensor] = []
        self.obstacles: list[str] = []


def _held_as(dtype: torch.dtype, real: torch.dtype) -> torch.dtype:
    return real if dtype.is_floating_point else torch.int64


class _OwnTape(Tape):
    def __init__(self, real: torch.dtype, mentions: _Mentions) -> None:
        super().__init__(real)
        self.mentions = mentions

    def number(self, value: float, dtype: torch.dtype) -> Any:
        if not dtype.is_floating_point:
            return self.constant(value, dtype)
        self.mentions.numbers.append(float(value))
        return self.record("argument", dtype, detail=("numbers", len(self.mentions.numbers) - 1))

    def tensor(self, value: Tensor) -> Any:
        if value.is_complex():
            return self.unknown("a complex tensor")
        tensors = self.mentions.tensors
        if not any([each is value for each in tensors]):  # noqa: C419  (torch.compile follows lists best.)
            tensors.append(value)
        index = [each is value for each in tensors].index(True)
        held = self.record("argument", _held_as(value.dtype, self.real), detail=("captured", index))
        return self.symbol(held, torch.bool) if value.dtype == torch.bool else held

    def unknown(self, name: str) -> Any:
        """Tracing goes on, to find any fault further down."""
        self.mentions.obstacles.append(name)
        return self.constant(0, self.real)

    def given(self, group: str, dtypes: Sequence[torch.dtype]) -> list[Any]:
        return [
            self.symbol(each, dtype) for each, dtype in zip(self.arguments(group, _stored(dtypes)), dtypes, strict=True)
        ]

    def giving(self, results: Sequence[Any], dtypes: Sequence[torch.dtype]) -> Program:
        return self.program(
            (), [self.symbol(each, dtype) for each, dtype in zip(results, _stored(dtypes), strict=True)]
        )


def _stored(dtypes: Sequence[torch.dtype]) -> tuple[torch.dtype, ...]:
    return tuple([torch.int32 if dtype == torch.bool else dtype for dtype in dtypes])


def _called(part: str, function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        with tracing():
            return function(*arguments)
    except Branch:
        raise Unlawful(
            f"{part} branches on a value, with if, and, or, min, max or a conversion to a Python number. It runs on"
            " many positions at once, so write torch.where(condition, a, b), &, |, torch.minimum or torch.maximum"
        ) from None


def _traced(functions: Functions, series: Sequence[torch.dtype], real: torch.dtype, is_statistic: bool) -> Traced:
    mentions = _Mentions()
    lifting = _OwnTape(real, mentions)
    lifted, state = flattened("lift", _called("lift", functions.lift, *lifting.given("series", series)))
    dtypes = [lifting.symbol(each).dtype for each in lifted]
    while True:  # A field is as wide as merging makes it.
        merging = _OwnTape(real, mentions)
        old, new = state.filled(merging.given("old", dtypes)), state.filled(merging.given("new", dtypes))
        merged = [
            merging.symbol(each) for each in flattened("merge", _called("merge", functions.merge, old, new), state)[0]
        ]
        wider = [
            DTYPES[max(DTYPES.index(dtype), DTYPES.index(each.dtype))]
            for dtype, each in zip(dtypes, merged, strict=True)
        ]
        if wider == dtypes:
            break
        if not is_statistic:
            return Traced("a change of dtype")
        dtypes = wider
    finishing = _OwnTape(real, mentions)
    results, outputs = flattened(
        "finish", _called("finish", functions.finish, state.filled(finishing.given("state", dtypes)))
    )
    empty = None if functions.empty is None else empty_numbers(functions.empty, state)
    programs = (
        lifting.giving(lifted, dtypes),
        merging.giving(merged, dtypes),
        finishing.giving(results, [real] * len(results) if is_statistic else dtypes),
    )
    if mentions.obstacles:
        return Traced(mentions.obstacles[0])
    captured = tuple([_held_as(each.dtype, real) for each in mentions.tensors])
    nothing = None if empty is None else tuple([as_constant(a, b) for a, b in zip(empty, _stored(dtypes), strict=True)])
    formulas = text.Formulas(real, _stored(series), captured, is_statistic, functions.commutes, nothing, *programs)
    return Traced(None, text.write(formulas), mentions.numbers, mentions.tensors, len(dtypes), outputs)


def traced_statistic(functions: Functions, count: int, real: torch.dtype) -> Traced:
    """Of `count` series."""
    try:
        return _traced(functions, [real] * count, real, True)
    except Unlawful:
        raise
    except Unfusable as error:
        return Traced(error.args[0])
    except Exception as error:  # If the function is at fault, it fails again on tensors.
        return Traced(f"something that cannot be traced ({error})")


def traced_combine(
    combine: Callable[[Any, Any], Sequence[Any]], dtypes: Sequence[torch.dtype], real: torch.dtype
) -> Traced | None:
    """`combine` takes and gives lists. None unless it is a formula of their elements alone."""
    if not all(dtype in DTYPES for dtype in dtypes):
        return None
    try:
        traced = _traced(Functions(lambda *values: list(values), combine, lambda state: state), dtypes, real, False)
    except Exception:  # If the function is at fault, it fails again on tensors.
        return None
    return None if traced.obstacle or traced.captured else traced

"""Traces user-defined functions, which may contain arbitrary code, into serialized programs."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from trollfn._ir import serialize
from trollfn._ir.custom.elementwise import KNOWN_BY_NAME
from trollfn._ir.custom.undefined import DIVISIONS
from trollfn._ir.program import DTYPES, Program, as_constant
from trollfn._ir.records import compilable
from trollfn._ir.tracer import Branch, Symbol, Tape, Unfusable, tracing

CHANGED = "must use the same captured tensors in the same places as when it was made. Make a new Statistic"
_DIGIT = 2**22  # A float32 holds any integer below this exactly, and three such digits make an int64.


class InvalidFunction(Exception):
    """Raised when a user's function cannot serve, even eagerly. The message says why, and how to fix it."""


class Functions(NamedTuple):
    lift: Callable[..., Any]
    merge: Callable[[Any, Any], Any]
    finish: Callable[[Any], Any]
    commutes: bool = False
    empty: Any = None


class Layout(NamedTuple):
    """The structure of a pytree, and which of its leaves are tensors. The other leaves are None."""

    structure: Any
    is_tensor: tuple[bool, ...]

    def filled(self, tensors: Sequence[Any]) -> Any:
        rest = list(tensors)
        return pytree.tree_unflatten([rest.pop(0) if each else None for each in self.is_tensor], self.structure)

    def equals(self, other: "Layout") -> bool:
        """torch 2.11 cannot compile `==` of two whole layouts."""
        return not (self.structure != other.structure or self.is_tensor != other.is_tensor)

    def shown(self) -> str:
        return f"{self.filled(['tensor'] * len(self.is_tensor))}".replace("'tensor'", "tensor")


def flattened(part: str, result: Any, state: Layout | None = None) -> tuple[list[Any], Layout]:
    """Returns the tensors and the layout of the result of function `part`. The layout must match any given `state`."""
    leaves, structure = pytree.tree_flatten(result)
    tensors, layout = (
        [each for each in leaves if each is not None],
        Layout(structure, tuple([each is not None for each in leaves])),
    )
    for each in tensors:
        if not isinstance(each, (Tensor, Symbol)):
            raise InvalidFunction(
                f"{part} must return a tensor or a pytree of tensors, got a leaf of type {type(each).__name__}."
                " For a constant, write torch.full_like(x, value)"
            )
    if not tensors:
        raise InvalidFunction(f"{part} must return a tensor or a pytree of tensors, got {result}")
    if state is not None and not layout.equals(state):
        raise InvalidFunction(f"{part} must return the structure that lift does, {state.shown()}, got {layout.shown()}")
    return tensors, layout


def empty_numbers(empty: Any, state: Layout) -> list[float]:
    numbers = [each for each in pytree.tree_leaves(empty) if each is not None]
    if len(numbers) != sum(state.is_tensor):
        raise InvalidFunction(
            f"empty must have a number for each tensor that lift returns, {state.shown()}, got {empty}"
        )
    return numbers


@compilable
class Traced(NamedTuple):
    """The result of tracing. `obstacle` names something that a program cannot express.

    If there is an obstacle, the only other meaningful field is `doubt`, which names an obstacle that may not be
    elementwise. `uses` holds the index and the dtype of a captured tensor for each time that the functions use one.
    """

    obstacle: str | None
    text: str = ""
    numbers: Sequence[float] = ()
    captured: Sequence[Tensor] = ()
    fields: int = 0
    outputs: Layout | None = None
    uses: Sequence[tuple[int, torch.dtype]] = ()
    doubt: str | None = None

    def with_tensors_of(self, later: "Traced") -> "Traced":
        """Combines the scalars of this trace with the captured tensors of a `later` trace of the same functions."""
        if later.obstacle is None and later.uses == self.uses:
            return self._replace(captured=later.captured)
        # A tensor has changed its kind of dtype, or two that were the same tensor no longer are.
        if later.obstacle is None and (len(later.uses), len(later.numbers)) == (len(self.uses), len(self.numbers)):
            return later._replace(numbers=self.numbers)
        raise InvalidFunction(f"functions {CHANGED}")


class Mentions:
    """Collects what the functions capture. Scalars are read at run time, so a new value never compiles a new kernel."""

    def __init__(self) -> None:
        self.numbers: list[float] = []
        self.tensors: list[Tensor] = []
        self.uses: list[tuple[int, torch.dtype]] = []
        self.obstacles: list[str] = []
        self.may_divide_by_zero = False  # among integers

    def doubt(self) -> str | None:
        """The first obstacle that may not be elementwise."""
        doubts = [each for each in self.obstacles if each not in KNOWN_BY_NAME]
        return doubts[0] if doubts else None


def _held_as(dtype: torch.dtype, real: torch.dtype) -> torch.dtype:
    return real if dtype.is_floating_point else torch.int64


class ClosureTape(Tape):
    """The tape for a user's function. The numbers and tensors that it captures become arguments."""

    def __init__(self, real: torch.dtype, mentions: Mentions) -> None:
        super().__init__(real)
        self.mentions = mentions

    def number(self, value: float, dtype: torch.dtype) -> Any:
        if dtype == torch.bool:
            return self.constant(value, dtype)
        if not dtype.is_floating_point:
            return self._integer(int(as_constant(value, dtype)), dtype)
        self.mentions.numbers.append(float(value))
        return self.record("argument", dtype, detail=("numbers", len(self.mentions.numbers) - 1))

    def _integer(self, value: int, dtype: torch.dtype) -> Any:
        """Passes an integer as a few digits, which the program recombines, because run-time scalars are floats."""
        limit, count = (2**31, 2) if dtype == torch.int32 else (2**63, 3)
        if not -limit <= value < limit:
            raise Unfusable(f"an integer that does not fit {dtype}")
        total = self.symbol(self.number(value // _DIGIT ** (count - 1), torch.float32), dtype)
        for place in reversed(range(count - 1)):
            digit = self.number(value // _DIGIT**place % _DIGIT, torch.float32)
            total = total * self.constant(_DIGIT, dtype) + self.symbol(digit, dtype)
        return total

    def apply(self, operation: str, *operands: Any) -> Any:
        result = super().apply(operation, *operands)
        if operation in DIVISIONS and not result.dtype.is_floating_point:
            self.mentions.may_divide_by_zero |= isinstance(operands[1], (Symbol, Tensor)) or bool(operands[1] == 0)
        return result

    def tensor(self, value: Tensor) -> Any:
        if value.is_complex():
            return self.unknown("a complex tensor")
        tensors = self.mentions.tensors
        if not any([each is value for each in tensors]):  # noqa: C419  (torch.compile follows lists best.)
            tensors.append(value)
        index = [each is value for each in tensors].index(True)
        self.mentions.uses.append((index, self.real if value.is_floating_point() else value.dtype))
        return self.captured(index, value.dtype)

    def captured(self, index: int, dtype: torch.dtype) -> Any:
        held = self.record("argument", _held_as(dtype, self.real), detail=("captured", index))
        return self.symbol(held, torch.bool) if dtype == torch.bool else held

    def unknown(self, name: str) -> Any:
        """Notes the obstacle and returns a placeholder, so that tracing can continue and find any later error."""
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


def _empty_state(numbers: Sequence[float], dtypes: Sequence[torch.dtype]) -> tuple[float, ...] | None:
    """Returns the empty state, or None if it holds an unusual integer.

    The empty state is compiled into kernels and is only a hint, so it is safe to leave out.
    """
    state = tuple([as_constant(number, dtype) for number, dtype in zip(numbers, dtypes, strict=True)])
    for value, dtype in zip(state, dtypes, strict=True):
        if not dtype.is_floating_point and 1 < abs(value) < torch.iinfo(dtype).max:
            return None
    return state


def called(part: str, function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        with tracing():
            return function(*arguments)
    except Branch:
        raise InvalidFunction(
            f"{part} branches on a value, with if, and, or, min, max or a conversion to a Python number. It runs on"
            " many positions at once, so write torch.where(condition, a, b), &, |, torch.minimum or torch.maximum"
        ) from None


def _traced(
    functions: Functions, series: Sequence[torch.dtype], real: torch.dtype, is_statistic: bool, mentions: Mentions
) -> Traced:
    lifting = ClosureTape(real, mentions)
    lifted, state = flattened("lift", called("lift", functions.lift, *lifting.given("series", series)))
    dtypes = [lifting.symbol(each).dtype for each in lifted]
    while True:  # Widen the fields' dtypes until `merge` no longer promotes them.
        merging = ClosureTape(real, mentions)
        old, new = state.filled(merging.given("old", dtypes)), state.filled(merging.given("new", dtypes))
        merged = [
            merging.symbol(each) for each in flattened("merge", called("merge", functions.merge, old, new), state)[0]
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
    finishing = ClosureTape(real, mentions)
    results, outputs = flattened(
        "finish", called("finish", functions.finish, state.filled(finishing.given("state", dtypes)))
    )
    empty = None if functions.empty is None else empty_numbers(functions.empty, state)
    programs = (
        lifting.giving(lifted, dtypes),
        merging.giving(merged, dtypes),
        finishing.giving(results, [real] * len(results) if is_statistic else dtypes),
    )
    if mentions.obstacles:
        return Traced(mentions.obstacles[0], doubt=mentions.doubt())
    captured = tuple([_held_as(each.dtype, real) for each in mentions.tensors])
    nothing = None if empty is None else _empty_state(empty, _stored(dtypes))
    formulas = serialize.StoredStatistic(
        real, _stored(series), captured, is_statistic, functions.commutes, nothing, *programs
    )
    return Traced(
        None, serialize.write(formulas), mentions.numbers, mentions.tensors, len(dtypes), outputs, mentions.uses
    )


def attempted(trace: Callable[[Mentions], Traced]) -> Traced:
    """Returns the result of `trace`, or if that fails, the obstacle that stopped it."""
    mentions = Mentions()
    try:
        return trace(mentions)
    except InvalidFunction:
        if not mentions.obstacles:  # After an obstacle the trace is guesswork, so the fault may not be real.
            raise
    except Unfusable as error:
        mentions.obstacles.append(error.args[0])
    except Exception as error:  # If the function is at fault, it fails again on tensors.
        mentions.obstacles.append(f"something that cannot be traced ({error})")
    return Traced(mentions.obstacles[0], doubt=mentions.doubt() or mentions.obstacles[0])


def traced_statistic(functions: Functions, count: int, real: torch.dtype) -> Traced:
    """Traces the functions of a statistic that takes `count` series."""
    return attempted(lambda mentions: _traced(functions, [real] * count, real, True, mentions))


def traced_combine(
    combine: Callable[[Any, Any], Sequence[Any]], dtypes: Sequence[torch.dtype], real: torch.dtype
) -> Traced | None:
    """Traces `combine`, which takes and returns lists. Returns None unless it is a formula of their elements alone.

    It also returns None, leaving the work to torch, if `combine` may divide integers by 0, because a kernel can neither
    raise an error nor return an integer NaN.
    """
    if not all(dtype in DTYPES for dtype in dtypes):
        return None
    functions, mentions = Functions(lambda *values: list(values), combine, lambda state: state), Mentions()
    try:
        traced = _traced(functions, dtypes, real, False, mentions)
    except Exception:  # If the function is at fault, it fails again on tensors.
        return None
    return None if traced.obstacle or traced.captured or mentions.may_divide_by_zero else traced

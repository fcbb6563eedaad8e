"""Turns a user's `step(carry, x)` on pytrees into a scan's step on lists, and traces that into stored text."""

import functools
import numbers
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from trollfn._ir import serialize
from trollfn._ir.custom.tracing import ClosureTape, InvalidFunction, Layout, Mentions, Traced, attempted, called
from trollfn._ir.monoids import Dtypes
from trollfn._ir.program import Program, Step
from trollfn._ir.records import compilable
from trollfn._ir.tracer import Symbol, tracing


def held_dtype(dtype: torch.dtype, real: torch.dtype) -> torch.dtype:
    """Returns the dtype in which a step sees a tensor of `dtype`."""
    if dtype.is_floating_point:
        return real
    if dtype == torch.bool:
        return dtype
    return torch.int64 if dtype in (torch.int64, torch.uint32) else torch.int32


def stored_dtype(dtype: torch.dtype, real: torch.dtype) -> torch.dtype:
    """Returns the dtype of a field of the carry between two positions. An int64 has room to say "undefined"."""
    return real if dtype.is_floating_point else torch.int64


def split(tree: Any) -> tuple[list[Any], Layout]:
    """Returns the leaves of `tree` that are not None, and its layout."""
    leaves, structure = pytree.tree_flatten(tree)
    return [each for each in leaves if each is not None], Layout(
        structure, tuple([each is not None for each in leaves])
    )


def dtype_of_number(number: Any, real: torch.dtype) -> torch.dtype:
    if isinstance(number, bool):
        return torch.bool
    return torch.int64 if isinstance(number, (int, numbers.Integral)) else real


def _as_value(leaf: Any, like: Any, real: torch.dtype) -> Any:
    """Converts a leaf of the step's result to a symbol or a tensor, whichever `like` is."""
    if isinstance(leaf, (Symbol, Tensor)):
        return like.tape.symbol(leaf) if isinstance(like, Symbol) else leaf
    if not isinstance(leaf, (int, float, numbers.Real)):
        raise InvalidFunction(f"step must return pytrees of tensors and numbers, got a {type(leaf).__name__}")
    return torch.full_like(like, leaf, dtype=dtype_of_number(leaf, real))  # type: ignore[arg-type]


def _all_finite(values: Sequence[Any]) -> Any:
    """None if none of the values is a float."""
    present = None
    for each in values:
        if each.is_floating_point():
            present = each.isfinite() if present is None else present & each.isfinite()
    return present


@compilable
class FlatStep(NamedTuple):
    """A user's step, with all that a call adds to it. `apply` takes symbols or tensors.

    Its inputs are the leaves of `xs`. With `has_cuts` there follow whether a segment starts, and the leaves of `init`.

    fields: the dtype of each leaf of the carry, as the caller gets it back.
    watched: a position is skipped if one of this many first inputs is NaN or infinite.
    """

    step: Callable[[Any, Any], Any]
    xs: Layout
    carry: Layout
    fields: Sequence[torch.dtype]
    real: torch.dtype
    watched: int
    has_cuts: bool

    def _carry_leaves(self, carry: Any) -> list[Any]:
        leaves, layout = split(carry)
        if not layout.equals(self.carry) and len(layout.is_tensor) == len(self.carry.is_tensor):
            try:  # Only the order of a dict's keys may differ.
                ordered = pytree.tree_unflatten(self.carry.structure.flatten_up_to(carry), self.carry.structure)
            except ValueError:
                ordered = carry
            leaves, layout = split(ordered)
        if not layout.equals(self.carry):
            raise InvalidFunction(
                f"step must return (carry, outputs), with a carry in the structure of init, {self.carry.shown()}, got"
                f" {layout.shown()}. Give init a leaf for all that the carry ever holds"
            )
        return leaves

    def _field(self, index: int, leaf: Any, old: Any) -> Any:
        """Checks the dtype of a field's new value, and returns that value."""
        new = _as_value(leaf, old, self.real)
        if isinstance(leaf, (Symbol, Tensor)):
            is_rounded = isinstance(new, Tensor) and new.is_floating_point()  # A captured tensor may be wider.
            fits = new.dtype in (old.dtype, self.fields[index]) or (is_rounded and old.is_floating_point())
        else:  # A number takes the dtype of a field of its own kind or a higher one.
            fits = (
                old.is_floating_point()
                or new.dtype == torch.bool
                or not (new.is_floating_point() or old.dtype == torch.bool)
            )
        if not fits:
            where = "the carry" if len(self.fields) == 1 else f"leaf {index} of the carry"
            raise InvalidFunction(
                f"step changes {where} from {self.fields[index]} to {new.dtype}. Give init the dtype that the step"
                " returns, such as 0.0 for a float, 0 for an integer or False for a bool, or cast the new carry with"
                " .to(carry.dtype). To compute in float64, pass acc_dtype"
            )
        return new.to(old.dtype)

    def apply(self, inputs: Sequence[Any], carried: Sequence[Any]) -> tuple[list[Any], Layout]:
        """Returns the outputs and then the next carry, and the outputs' layout."""
        count = sum(self.xs.is_tensor)
        if self.has_cuts:
            carried = [torch.where(inputs[count], inputs[count + 1 + at], each) for at, each in enumerate(carried)]
        values = [each.to(held_dtype(each.dtype, self.real)) for each in inputs[:count]]
        old = [each.to(held_dtype(dtype, self.real)) for each, dtype in zip(carried, self.fields, strict=True)]
        present = _all_finite(values[: self.watched])
        if isinstance(present, Tensor):  # Autograd would multiply a missing value by its cotangent of 0.
            values = [each.where(present, 1) if each.is_floating_point() else each for each in values]
        carry, x = [each.clone() for each in old], [each.clone() for each in values]  # The step may use `+=`.
        result = called("step", self.step, self.carry.filled(carry), self.xs.filled(x))
        if not isinstance(result, (tuple, list)) or len(result) != 2:
            raise InvalidFunction(
                "step must return a pair, (carry, outputs). To output the carry, return it twice, and for no outputs,"
                " return carry, None"
            )
        new = [self._field(at, leaf, old[at]) for at, leaf in enumerate(self._carry_leaves(result[0]))]
        leaves, layout = split(result[1])
        outputs = [_as_value(each, values[0], self.real) for each in leaves]
        if present is not None:
            new = [torch.where(present, a, b) for a, b in zip(new, old, strict=True)]
            outputs = [
                torch.where(present, each, torch.nan if each.is_floating_point() else torch.zeros_like(each))
                for each in outputs
            ]
        return [*outputs, *[each.to(stored_dtype(each.dtype, self.real)) for each in new]], layout


class _StepTape(ClosureTape):
    """A tensor that the step captures becomes one more input, after the `count` that the call gives."""

    def __init__(self, real: torch.dtype, mentions: Mentions, count: int) -> None:
        super().__init__(real, mentions)
        self.count = count

    def captured(self, index: int, dtype: torch.dtype) -> Any:
        return self.record("argument", held_dtype(dtype, self.real), detail=("inputs", self.count + index))


def _text(inputs: Dtypes, carried: Dtypes, steps: tuple[Step, ...], results: tuple[int, ...]) -> str:
    return serialize.write_step(serialize.StoredStep(inputs, carried, Program((), steps, results)))


_remembered_text = functools.lru_cache(maxsize=256)(_text)


def _traced(flat: FlatStep, xs: Sequence[torch.dtype], mentions: Mentions) -> Traced:
    carried = [stored_dtype(each, flat.real) for each in flat.fields]
    given = [held_dtype(each, flat.real) for each in xs] + ([torch.bool, *carried] if flat.has_cuts else [])
    tape = _StepTape(flat.real, mentions, len(given))
    with tracing():
        results, outputs = flat.apply(tape.arguments("inputs", given), tape.arguments("carried", carried))
    if mentions.obstacles:
        return Traced(mentions.obstacles[0], doubt=mentions.doubt())
    if not results:
        raise InvalidFunction("step must return a carry or outputs, got neither")
    inputs = (*given, *[held_dtype(each.dtype, flat.real) for each in mentions.tensors])
    program, write = tape.program((), results), _text if torch.compiler.is_compiling() else _remembered_text
    text = write(inputs, tuple(carried), program.steps, program.results)
    return Traced(None, text, mentions.numbers, mentions.tensors, len(carried), outputs)


def traced_step(flat: FlatStep, xs: Sequence[torch.dtype]) -> Traced:
    """Traces the step for leaves of `xs` of these dtypes."""
    return attempted(lambda mentions: _traced(flat, xs, mentions))

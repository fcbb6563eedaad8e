"""Differentiation of traced formulas, in reverse and in forward mode, with guards that keep the derivatives finite.

A step is *singular* where its result is not finite or it takes the root of 0, and it passes no derivative on there.
Otherwise the zero cotangent of an unused value would be multiplied by an infinite slope and become NaN.
"""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import torch
from torch.utils import _pytree as pytree

from trollfn._ir.intrinsics import one_over, zero
from trollfn._ir.program import Program, Step
from trollfn._ir.recurrences import link
from trollfn._ir.simplify import simplified
from trollfn._ir.tracer import Symbol, Tape


def _split(g: Any, first_wins: Any, tie: Any) -> tuple[Any, Any]:
    share = torch.where(tie, 0.5 * g, g)
    return torch.where(first_wins | tie, share, 0), torch.where(first_wins, 0, share)


def _either(g: Any, second_wins: Any) -> tuple[Any, Any]:
    return torch.where(second_wins, 0, g), torch.where(second_wins, g, 0)


def _by_count(g: Any, y: Any, x: Any, count: Any) -> tuple[Any, Any]:
    return g * one_over(count), -g * y * one_over(count)


# Each VJP rule takes the cotangent g, the result y and the operands, and returns the operands' cotangents.
# Products start from g, because a slope alone can overflow or underflow where its product with g does not.
_PIECEWISE_LINEAR: dict[str, Callable[..., Sequence[Any]]] = {
    "copy": lambda g, y, x: [g],
    "tidied": lambda g, y, rough, tidy: [g, None],
    "cast": lambda g, y, x: [g.to(x.dtype)],
    "neg": lambda g, y, x: [-g],
    "abs": lambda g, y, x: [g * x.sign()],
    "add": lambda g, y, a, b: [g, g],
    "sub": lambda g, y, a, b: [g, -g],
    "where": lambda g, y, condition, a, b: [None, *_either(g, condition)[::-1]],
    **dict.fromkeys(("maximum", "greater_of"), lambda g, y, a, b: _split(g, a > b, a == b)),
    **dict.fromkeys(("minimum", "lesser_of"), lambda g, y, a, b: _split(g, a < b, a == b)),
    "clamp_min": lambda g, y, x, bound: _either(g, x < bound),
    "clamp_max": lambda g, y, x, bound: _either(g, x > bound),
}
_CURVED: dict[str, Callable[..., Sequence[Any]]] = {
    "mul": lambda g, y, a, b: [g * b, g * a],
    "div": lambda g, y, a, b: [g / b, -(g / b) * y],
    "share_of": lambda g, y, a, b: [g / b, -(g / b) * y],
    "divide_by": _by_count,
    "divide_finite_by": _by_count,
    "one_over": lambda g, y, x: [-g * y * y],
    "remainder": lambda g, y, a, b: [g, -g * (a // b)],
    "sqrt": lambda g, y, x: [torch.where(x > 0, 0.5 * g * x.rsqrt(), 0)],
    "rsqrt": lambda g, y, x: [-0.5 * g * y * y * y],
    "pow": lambda g, y, a, b: [torch.where(b == 0, 0, g * b * a ** (b - 1)), torch.where(a > 0, g * y * a.log(), 0)],
    "exp": lambda g, y, x: [g * y],
    "expm1": lambda g, y, x: [g * x.exp()],
    "log": lambda g, y, x: [g / x],
    "log1p": lambda g, y, x: [g / (1 + x)],
    "logaddexp": lambda g, y, a, b: [g * (a - b).sigmoid(), g * (b - a).sigmoid()],
    "tanh": lambda g, y, x: [g * (1 - y * y)],
    "sigmoid": lambda g, y, x: [g * y * (1 - y)],
    "sin": lambda g, y, x: [g * x.cos()],
    "cos": lambda g, y, x: [-g * x.sin()],
}
_RULES = _PIECEWISE_LINEAR | _CURVED
_FLAT = ("detach", "floor", "floor_divide", "reinterpret", "tally")
_QUOTIENTS = ("div", "share_of", "divide_by", "divide_finite_by")


def _moves(step: Step, moving: Sequence[bool]) -> bool:
    """Returns whether a step has a derivative, given which of its operands have one."""
    return step.dtype.is_floating_point and step.operation not in _FLAT and any(moving)


def _regular(operation: str, y: Any, operands: Sequence[Any], moving: Sequence[bool]) -> Any:
    """Returns a mask of where a step is not singular, or None if it never is."""
    if operation not in _CURVED:
        return None
    if operation == "mul" and not all(moving):  # It is linear, so an infinite result still has a slope.
        factor = operands[moving.index(False)]
        return None if y.tape.steps[factor.index].operation == "constant" else factor.isfinite()
    if operation in _QUOTIENTS and not moving[1]:
        return operands[1].abs() > 0
    if operation == "sqrt":
        return y.isfinite() & (y > 0)
    if operation == "pow":
        return y.isfinite() & ((operands[0] != 0) | (operands[1] >= 1))
    return y.isfinite()


def _through_link(name: str, g: Any, by_before: Any, y: Any, a: Any, rest: Any, b: Any) -> Sequence[Any]:
    """The VJP of a link. A transposed link, which runs backward in time, accumulates the later cotangents."""
    before, (a, rest) = y.tape.record("before", y.dtype, [y]), (each.where(a.isfinite(), 0) for each in (a, rest))
    by_after = g + link(f"by {name}", a, rest, a * g + by_before).before
    return [by_after * before.where(before.isfinite(), 0), None, by_after]


def vjp(
    formula: Callable[..., Any], inputs: Any, cotangents: Any, guard: Literal["singular", "unused"] | None = "singular"
) -> tuple[Any, Any]:
    """Returns `formula(*inputs)` and the inputs' cotangents, given the results'. All are pytrees of symbols.

    `guard` says which steps pass nothing back: the singular ones, or only those whose cotangent is 0. The latter
    gives autograd's gradient wherever that is finite. With None, the caller has to discard what singular steps give.
    """
    leaves, structure = pytree.tree_flatten(inputs)
    tape: Tape = next(each.tape for each in leaves if each is not None)
    leaves = [each if each is None else tape.record("copy", each.dtype, [each]) for each in leaves]
    moving = {each.index for each in leaves if each is not None and each.dtype.is_floating_point}
    start = len(tape.steps)
    results = formula(*pytree.tree_unflatten(leaves, structure))
    steps = list(enumerate(tape.steps[start:], start))
    for index, step in steps:
        if _moves(step, [each in moving for each in step.operands]):
            moving.add(index)
    totals: dict[int, Any] = {}
    by_befores: dict[int, Any] = {}

    def add(value: Any, cotangent: Any) -> None:
        if value.index in moving:
            cotangent = tape.symbol(cotangent, value.dtype)
            totals[value.index] = totals[value.index] + cotangent if value.index in totals else cotangent

    for result, cotangent in zip(pytree.tree_leaves(results), pytree.tree_leaves(cotangents), strict=True):
        add(result, cotangent)
    for index, step in reversed(steps):
        if index in totals:
            y, *operands = (Symbol(tape, each, tape.steps[each].dtype) for each in (index, *step.operands))
            flags = [each in moving for each in step.operands]
            regular = _regular(step.operation, y, operands, flags) if guard else None
            if regular is not None and guard == "unused":
                regular = totals[index] != 0
            terms: Sequence[Any]
            if step.operation == "before":
                by_befores[operands[0].index], terms = totals[index], [zero(totals[index])]
            elif step.operation == "link":
                terms = _through_link(
                    step.detail, totals[index], by_befores.get(index, zero(totals[index])), y, *operands
                )
            else:
                terms = _RULES[step.operation](totals[index], y, *operands)
            for operand, term in zip(operands, terms, strict=True):
                if term is not None:
                    add(operand, term if regular is None else torch.where(regular, term, 0))
    by_leaves = [
        None if each is None else totals[each.index] if each.index in totals else zero(each) for each in leaves
    ]
    return results, pytree.tree_unflatten(by_leaves, structure)


class Dual(NamedTuple):
    """A symbol and its tangent. None stands for a tangent of 0, and costs no step."""

    value: Any
    tangent: Any = None


def _tangent_of(step: Step, y: Any, values: Sequence[Any], tangents: Sequence[Any]) -> Any:
    """The JVP of one step, at least one of whose operands has a tangent."""
    if step.operation in ("cast", "before"):
        return y.tape.record(step.operation, step.dtype, tangents)
    if step.operation == "where":
        return y.tape.where(values[0], *[y.zeros_like() if each is None else each for each in tangents[1:]])
    if step.operation == "link":  # The tangent is a link with the same factor.
        (by_a, _, by_b), before = tangents, y.tape.record("before", y.dtype, [y])
        terms = [by_b, None if by_a is None else by_a * before.where(before.isfinite(), 0)]
    else:  # An elementwise step's slope by each operand is one number, so its VJP rule serves for both modes.
        rule = _RULES[step.operation]
        terms = [None if each is None else rule(each, y, *values)[at] for at, each in enumerate(tangents)]
    first, *others = [each for each in terms if each is not None] or [y.zeros_like()]
    total = sum(others, first)
    if step.operation == "link":
        return link(f"tangent of {step.detail}", values[0], values[1], total).after
    regular = _regular(step.operation, y, values, [each is not None for each in tangents])
    return total if regular is None else torch.where(regular, total, 0)


def jvp(tape: Tape, program: Program, argument: Callable[[Step], Dual]) -> list[Dual]:
    """Records the steps of `program` again, each beside its tangent. `argument` gives the dual of each argument."""

    def visit(step: Step, operands: list[Dual]) -> Dual:
        if step.operation == "argument":
            value, tangent = argument(step)
            moves = _moves(step, [tangent is not None])
            return Dual(tape.symbol(value, step.dtype), tape.symbol(tangent, step.dtype) if moves else None)
        values, tangents = [each.value for each in operands], [each.tangent for each in operands]
        y = tape.record(step.operation, step.dtype, values, step.detail)
        moves = _moves(step, [each is not None for each in tangents])
        return Dual(y, _tangent_of(step, y, values, tangents) if moves else None)

    return program.walk(visit)


def moving_results(program: Program, **groups: Sequence[bool]) -> list[bool]:
    """Returns which results have a tangent, given which arguments of some of the groups have one."""

    def visit(step: Step, operands: list[bool]) -> bool:
        if step.operation == "argument" and step.detail[0] in groups:
            operands = [groups[step.detail[0]][step.detail[1]]]
        return _moves(step, operands)

    return program.walk(visit)


def guarded(program: Program) -> Program:
    """Rewrites `program`, keeping its values, so that autograd in any mode and to any order skips singular steps."""
    tape = Tape(torch.float64)

    def visit(step: Step, operands: list[tuple[Any, bool]]) -> tuple[Any, bool]:
        values, moving = [each[0] for each in operands], [each[1] for each in operands]
        y = tape.record(step.operation, step.dtype, values, step.detail)
        if step.operation == "argument":
            return y, step.dtype.is_floating_point and step.detail[0] != "numbers"
        if step.operation == "floor_divide":  # Autograd refuses it.
            return tape.record(step.operation, step.dtype, [each.detach() for each in values]), False
        moves = _moves(step, moving)
        if moves and step.operation in ("clamp_min", "clamp_max"):  # What a tie passes back depends on torch's version.
            x, bound = values
            return bound.where((x < bound if step.operation == "clamp_min" else x > bound) | bound.isnan(), x), True
        regular = _regular(step.operation, y, values, moving) if moves else None
        if regular is None:
            return y, moves
        harmless = tape.record(step.operation, step.dtype, [each.where(regular, 1) for each in values])
        return harmless.where(regular, y.detach()), True

    return simplified(tape.program(program.groups, [value for value, _ in program.walk(visit)]))

"""Lowers the steps of a program to LLVM instructions. `trollfn._ir` defines what the steps mean."""

import functools
import operator
from collections.abc import Callable, Sequence

from trollfn._ir.program import Program, Step
from trollfn._ir.simplify import simplified
from trollfn_kernels.llvm.codegen import elementary
from trollfn_kernels.llvm.codegen.values import Lines, Value, bits_of, where


def _maximum(a: Value, b: Value) -> Value:
    return where(b.ne(b), b, a.at_least(b))


def _minimum(a: Value, b: Value) -> Value:
    return where(b.ne(b), b, a.at_most(b))


def _divisor(b: Value) -> Value:
    """Replaces integer divisors 0 and -1 by 1. Processors trap on x / 0, and on the least integer divided by -1."""
    return b if b.dtype.is_floating_point else where(b.eq(0) | b.eq(-1), 1, b)


def _truncated_remainder(a: Value, b: Value) -> tuple[Value, Value]:
    """Returns C's remainder, and whether rounding the quotient down would differ from rounding it toward 0."""
    rest = a % _divisor(b)
    return rest, rest.ne(0) & ((rest < 0) ^ (b < 0))


def _remainder(a: Value, b: Value) -> Value:
    rest, is_below = _truncated_remainder(a, b)
    return where(is_below, rest + b, rest)


def _floor_divide(a: Value, b: Value) -> Value:
    rest, is_below = _truncated_remainder(a, b)
    if a.dtype.is_floating_point:
        # The quotient is whole but for rounding, so it goes to the nearest whole number, as in torch and Python.
        rough, plain = (a - rest) / b - is_below.to(a.dtype), a / b
        below = rough.intrinsic("floor")
        return where(b.eq(0), plain, where(rough - below > 0.5, below + 1, below).intrinsic("copysign", plain))
    return where(b.eq(-1), -a, a // _divisor(b)) - is_below.to(a.dtype)


def _logaddexp(a: Value, b: Value) -> Value:
    return _maximum(a, b) + elementary.log1p(elementary.exp(-where(a.eq(b), 0, abs(a - b))))


def _intrinsic(name: str) -> Callable[..., Value]:
    return lambda first, *others: first.intrinsic(name, *others)


_TABLE: dict[str, Callable[..., Value]] = {
    **{name: getattr(operator, name) for name in ("neg", "abs", "add", "sub", "mul", "lt", "le", "gt", "ge")},
    **dict.fromkeys(("div", "divide_by", "divide_finite_by", "share_of"), operator.truediv),
    **{name: _intrinsic(name) for name in ("sqrt", "floor", "sin", "cos", "pow")},
    **{name: getattr(elementary, name) for name in ("exp", "expm1", "log", "log1p", "tanh")},
    **dict.fromkeys(("maximum", "clamp_min"), _maximum),
    **dict.fromkeys(("minimum", "clamp_max"), _minimum),
    "lesser_of": Value.at_most,
    "greater_of": Value.at_least,
    "eq": Value.eq,
    "ne": Value.ne,
    "bitwise_not": operator.invert,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "bitwise_left_shift": lambda a, b: where(b.indexes(bits_of(a.dtype)), a << b, 0),
    "bitwise_right_shift": lambda a, b: a >> where(b.indexes(bits_of(a.dtype)), b, bits_of(a.dtype) - 1),
    "one_over": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / x.intrinsic("sqrt"),
    "sigmoid": lambda x: 1 / (1 + elementary.exp(-x)),
    "logaddexp": _logaddexp,
    "remainder": _remainder,
    "floor_divide": _floor_divide,
    "where": where,
}


@functools.lru_cache(maxsize=256)
def _shortest(program: Program) -> Program:
    return simplified(program, differentiable=False)


def written(
    code: Lines,
    program: Program,
    *groups: Sequence[Value] | dict[int, Value],
    other: Callable[..., Value] | None = None,
) -> list[Value]:
    """Emits `program` into `code` and returns its results.

    A value that depends only on scalars stays a scalar. Each group of arguments need only hold those that the program
    reads. `other` emits the steps that are not elementwise.
    """
    given = dict(zip(program.groups, groups, strict=True))

    def visit(step: Step, operands: list[Value]) -> Value:
        match step.operation:
            case "argument":
                return given[step.detail[0]][step.detail[1]].to(step.dtype)
            case "constant" | "zero":
                return code.constant(step.detail or 0, step.dtype)
            case "cast":
                return operands[0].to(step.dtype)
            case "reinterpret":
                return operands[0].view(step.dtype)
            case name if other is not None and name not in _TABLE:
                return other(step, *operands)
        return _TABLE[step.operation](*operands)

    return _shortest(program).walk(visit)

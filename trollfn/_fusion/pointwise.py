"""Translates torch's elementwise operations into programs."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from trollfn._backends.choice import backend_for
from trollfn._fusion.graph import Node, Value, mapped
from trollfn._ir.custom.tracing import ClosureTape, Mentions
from trollfn._ir.program import DTYPES, Program, Step
from trollfn._ir.simplify import simplified
from trollfn._ir.tracer import Symbol, Unfusable, tracing


def _divided(a: Any, b: Any, rounding_mode: str | None = None) -> Any:
    if rounding_mode is not None:
        raise Unfusable("a rounded division")
    return a / b


def _power(x: Any, exponent: Any) -> Any:
    if not isinstance(x, Symbol) or isinstance(exponent, Symbol) or exponent not in (1, 2, 3, 4, 0.5, -0.5):
        raise Unfusable("a general power")
    return x**exponent


def _without_nan(x: Any, nan: float | None = None, posinf: float | None = None, neginf: float | None = None) -> Any:
    if not x.is_floating_point():
        return x
    most = torch.finfo(x.dtype).max
    bounds = torch.where(x > 0, x.full_like(most if posinf is None else posinf), -most if neginf is None else neginf)
    return x.where(x.isfinite(), bounds.where(x == x, nan or 0.0))


def _scaled(x: Any, alpha: Any) -> Any:
    return x if alpha == 1 else x * alpha


_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne", "isnan")
# Each takes the operation's arguments, with symbols of the dtype that torch would compute in. Left out are operations
# that may raise, as an integer division does, and those for which a CPU has no vector code, such as `sin`.
_FORMULAS: dict[str, Callable[..., Any]] = {
    **{name: getattr(Symbol, name) for name in (*_COMPARISONS, "mul", "neg", "abs", "sign", "floor", "reciprocal")},
    **{name: getattr(Symbol, name) for name in ("sqrt", "rsqrt", "exp", "expm1", "log", "log1p", "tanh", "sigmoid")},
    **{name: getattr(Symbol, name) for name in ("minimum", "maximum", "clamp", "clamp_min", "clamp_max")},
    **{
        f"{kind}_{name}": getattr(Symbol, f"{kind}_{name}")
        for kind in ("logical", "bitwise")
        for name in ("and", "or", "xor", "not")
    },
    "add": lambda a, b, alpha=1: a + _scaled(b, alpha),
    "sub": lambda a, b, alpha=1: a - _scaled(b, alpha),
    "rsub": lambda a, b, alpha=1: b - _scaled(a, alpha),
    "div": _divided,
    "pow": _power,
    "relu": lambda x: x.clamp(min=0),
    "nan_to_num": _without_nan,
    "where": lambda condition, a, b: condition.tape.where(condition, a, b),
    "masked_fill": Symbol.masked_fill,
    "_to_copy": lambda x, **options: x,
    "zeros_like": lambda x, **options: x.zeros_like(),
    "ones_like": lambda x, **options: x.ones_like(),
    "full_like": lambda x, value, **options: x.full_like(value),
}
_MASKS = {"where": 0, "masked_fill": 1}  # This argument stays a bool.


def name_of(node: Node) -> str:
    """Returns the name of one of torch's operations, or "" for any other."""
    return node.op.overloadpacket.__name__ if getattr(node.op, "namespace", "") == "aten" else ""


def applied(node: Node, symbol_of: Callable[[Value], Any]) -> Any:
    name, dtype = name_of(node), node.results[0].layout.dtype
    if name in _COMPARISONS:
        dtype = node.operands[0].layout.dtype
        is_mixed = any(each.layout.dtype != dtype for each in node.operands)
        if is_mixed or (not dtype.is_floating_point and isinstance(node.arguments[-1], float)):
            raise Unfusable("a comparison of two dtypes")
    elif name == "_to_copy" and node.operands[0].layout.dtype.is_floating_point and dtype in (torch.int32, torch.int64):
        raise Unfusable("a cast that may not fit")

    def cast(value: Value) -> Any:
        return symbol_of(value).to(dtype)

    arguments = [
        symbol_of(each) if at == _MASKS.get(name) else mapped(each, Value, cast)
        for at, each in enumerate(node.arguments)
    ]
    if not isinstance(arguments[0], Symbol):
        raise Unfusable("a number as the first operand")
    return _FORMULAS[name](*arguments, **mapped(node.keywords, Value, cast)).to(node.results[0].layout.dtype)


class Formula(NamedTuple):
    """Some nodes as a program of the groups "inputs" and "numbers", with those numbers and the nodes' names."""

    program: Program
    numbers: tuple[float, ...]
    names: tuple[str, ...]


@functools.lru_cache(maxsize=1024)
def _shared(steps: tuple[Step, ...], results: tuple[int, ...]) -> Program:
    """Kernels are cached by their program's identity, so equal programs have to be one object."""
    return simplified(Program(("inputs", "numbers"), steps, results), differentiable=False)


def formula_of(nodes: Sequence[Node], inputs: Sequence[Value], outputs: Sequence[Value]) -> Formula:
    mentions = Mentions()
    tape = ClosureTape(torch.float32, mentions)
    symbols = dict(zip(inputs, tape.arguments("inputs", [each.layout.dtype for each in inputs]), strict=True))

    def symbol_of(value: Value) -> Any:
        return symbols[value] if value.number is None else tape.number(value.number, value.layout.dtype)

    with tracing():
        for node in nodes:
            symbols[node.results[0]] = applied(node, symbol_of)
    program = _shared(tuple(tape.steps), tuple(symbols[each].index for each in outputs))
    return Formula(
        program, tuple(mentions.numbers[: program.count_of_numbers]), tuple(name_of(node).strip("_") for node in nodes)
    )


def tensors_read_by(node: Node) -> list[Value]:
    """Returns the operands that do not become run-time scalars."""
    return [each for each in node.operands if each.number is None]


def is_pointwise(node: Node) -> bool:
    """Returns whether the node can be part of a formula."""
    if node.is_pinned or name_of(node) not in _FORMULAS or node.results[0].view_of is not None:
        return False
    layout, tensors = node.results[0].layout, tensors_read_by(node)
    if not (tensors and layout.shape and layout.bytes) or backend_for(layout.device) == "tensor":
        return False
    if any(each.layout.device != layout.device for each in tensors) or node.keywords.get("pin_memory"):
        return False
    if not all(each.layout.dtype in DTYPES for each in (*node.operands, *node.results)):
        return False
    try:
        formula_of([node], list(dict.fromkeys(tensors)), node.results)
    except Unfusable:
        return False
    return True

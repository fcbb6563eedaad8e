"""Symbolic scalars and vectors. Each operator on them appends a line of LLVM IR to the function being built.

No instruction has a fast-math flag, because locality, NaN handling and the anchors depend on IEEE arithmetic in the
order written.
"""

import ctypes
import struct
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

import torch

Like: TypeAlias = "Value | float"

_FLOATS = {torch.float32: "float", torch.float64: "double"}
_FLOAT_TESTS = {"slt": "olt", "sle": "ole", "sgt": "ogt", "sge": "oge", "eq": "oeq", "ne": "une"}


def bits_of(dtype: torch.dtype) -> int:
    return 1 if dtype == torch.bool else 8 * dtype.itemsize


def type_of(dtype: torch.dtype, lanes: int = 0) -> str:
    element = _FLOATS.get(dtype) or f"i{bits_of(dtype)}"
    return f"<{lanes} x {element}>" if lanes else element


class Lines:
    """A function's body, and the outside functions that it calls."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.declarations: dict[str, None] = {}

    def named(self, text: str) -> str:
        self.lines.append(f"%v{len(self.lines)} = {text}")
        return f"%v{len(self.lines) - 1}"

    def value(self, text: str, dtype: torch.dtype, lanes: int = 0) -> "Value":
        return Value(self, self.named(text), dtype, lanes)

    def constant(self, number: float, dtype: torch.dtype = torch.int64) -> "Value":
        if not dtype.is_floating_point:
            return Value(self, str(int(number)), dtype)
        rounded = ctypes.c_float(number).value if dtype == torch.float32 else number
        return Value(self, "0x" + struct.pack(">d", rounded).hex(), dtype)

    def call(self, name: str, arguments: Sequence["Value"], dtype: torch.dtype, lanes: int = 0) -> "Value":
        result = type_of(dtype, lanes)
        self.declarations[f"declare {result} @{name}({', '.join(each.type for each in arguments)})"] = None
        return self.value(f"call {result} @{name}({', '.join(map(str, arguments))})", dtype, lanes)


def alike(*operands: Like) -> list["Value"]:
    """Promotes Python numbers to the dtype of the first `Value`, and broadcasts scalars to the lanes of any vector."""
    values = [each for each in operands if isinstance(each, Value)]
    first, lanes = values[0], max(each.lanes for each in values)
    return [
        (each if isinstance(each, Value) else first.code.constant(each, first.dtype)).spread(lanes) for each in operands
    ]


def _arithmetic(of_integers: str, of_floats: str = "", swapped: bool = False) -> Callable[["Value", Like], "Value"]:
    def operator(self: "Value", other: Like) -> "Value":
        a, b = alike(other, self) if swapped else alike(self, other)
        name = of_floats if a.dtype.is_floating_point else of_integers
        return a.code.value(f"{name} {a}, {b.name}", a.dtype, a.lanes)

    return operator


def _comparison(test: str) -> Callable[["Value", Like], "Value"]:
    def operator(self: "Value", other: Like) -> "Value":
        a, b = alike(self, other)
        name = f"fcmp {_FLOAT_TESTS[test]}" if a.dtype.is_floating_point else f"icmp {test}"
        return a.code.value(f"{name} {a}, {b.name}", torch.bool, a.lanes)

    return operator


class Value:
    """An LLVM vector, or a scalar if `lanes` is 0. Integers divide as in C, and an address is an int64."""

    __slots__ = ("code", "dtype", "lanes", "name")

    def __init__(self, code: Lines, name: str, dtype: torch.dtype, lanes: int = 0) -> None:
        self.code, self.name, self.dtype, self.lanes = code, name, dtype, lanes

    @property
    def type(self) -> str:
        return type_of(self.dtype, self.lanes)

    @property
    def suffix(self) -> str:
        """How the name of an intrinsic spells this type."""
        return f"v{self.lanes}" * bool(self.lanes) + "if"[self.dtype.is_floating_point] + str(bits_of(self.dtype))

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("this value is known only when the kernel runs: use `code.when`")

    __add__ = __radd__ = _arithmetic("add", "fadd")
    __mul__ = __rmul__ = _arithmetic("mul", "fmul")
    __sub__, __rsub__ = _arithmetic("sub", "fsub"), _arithmetic("sub", "fsub", swapped=True)
    __truediv__, __rtruediv__ = _arithmetic("", "fdiv"), _arithmetic("", "fdiv", swapped=True)
    __floordiv__, __rfloordiv__ = _arithmetic("sdiv"), _arithmetic("sdiv", swapped=True)
    __mod__ = _arithmetic("srem", "frem")
    __and__, __or__, __xor__ = _arithmetic("and"), _arithmetic("or"), _arithmetic("xor")
    __lshift__, __rshift__ = _arithmetic("shl"), _arithmetic("ashr")
    __lt__, __le__, __gt__, __ge__ = _comparison("slt"), _comparison("sle"), _comparison("sgt"), _comparison("sge")
    eq, ne = _comparison("eq"), _comparison("ne")
    indexes = _comparison("ult")  # 0 <= self < other

    def __invert__(self) -> "Value":
        return self ^ -1

    def __neg__(self) -> "Value":
        return self.code.value(f"fneg {self}", self.dtype, self.lanes) if self.dtype.is_floating_point else 0 - self

    def __abs__(self) -> "Value":
        return self.intrinsic("fabs") if self.dtype.is_floating_point else self.at_least(-self)

    def at_least(self, other: Like) -> "Value":
        """Returns the maximum. A NaN in `self` propagates, and a NaN in `other` is ignored."""
        return where(self < other, other, self)

    def at_most(self, other: Like) -> "Value":
        return where(self > other, other, self)

    def clamp(self, low: Like, high: Like) -> "Value":
        return self.at_least(low).at_most(high)

    def intrinsic(self, name: str, *others: Like) -> "Value":
        first, *rest = alike(self, *others)
        return self.code.call(f"llvm.{name}.{first.suffix}", [first, *rest], first.dtype, first.lanes)

    def frozen(self) -> "Value":
        """Returns this value, or an arbitrary but fixed one where LLVM's rules would leave it undefined."""
        return self.code.value(f"freeze {self}", self.dtype, self.lanes)

    def _converted(self, how: str, dtype: torch.dtype) -> "Value":
        return self.code.value(f"{how} {self} to {type_of(dtype, self.lanes)}", dtype, self.lanes)

    def view(self, dtype: torch.dtype) -> "Value":
        return self._converted("bitcast", dtype)

    def to(self, dtype: torch.dtype) -> "Value":
        own, widens = self.dtype, bits_of(dtype) > bits_of(self.dtype)
        if dtype == own:
            return self
        if dtype == torch.bool:
            return self.ne(0)
        if own.is_floating_point and dtype.is_floating_point:
            return self._converted("fpext" if widens else "fptrunc", dtype)
        if own.is_floating_point:
            return self._converted("fptosi", dtype).frozen()
        if dtype.is_floating_point:
            return self._converted("sitofp" if own.is_signed else "uitofp", dtype)
        if bits_of(dtype) == bits_of(own):
            return self.view(dtype)
        return self._converted("trunc" if not widens else "sext" if own.is_signed else "zext", dtype)

    def spread(self, lanes: int) -> "Value":
        """Broadcasts a scalar to `lanes` lanes. A vector is returned unchanged."""
        if self.lanes or not lanes:
            return self
        if not self.name.startswith("%"):
            return Value(self.code, f"splat ({self})", self.dtype, lanes)
        one = self.code.value(f"insertelement {type_of(self.dtype, lanes)} poison, {self}, i32 0", self.dtype, lanes)
        return one.shuffled(one, [0] * lanes)

    def shuffled(self, other: "Value", order: Sequence[int]) -> "Value":
        """Concatenates the lanes of `self` and `other`, and returns those at the indices in `order`."""
        picks = vector_of(self.code, order, torch.int32)
        return self.code.value(f"shufflevector {self}, {other}, {picks}", self.dtype, len(order))

    def lane(self, index: int) -> "Value":
        return self.code.value(f"extractelement {self}, i32 {index}", self.dtype)

    def reduced(self, how: str) -> "Value":
        """Reduces all lanes to a scalar. `how` is "or", "and", "smin" or "smax"."""
        return self.code.call(f"llvm.vector.reduce.{how}.{self.suffix}", [self], self.dtype)

    def total(self) -> "Value":
        """Returns the sum of the lanes, by repeatedly adding the two halves. For booleans, counts the true lanes."""
        if self.dtype == torch.bool:
            packed = torch.int16 if self.lanes == 16 else torch.uint8
            return self.code.value(f"bitcast {self} to {type_of(packed)}", packed).intrinsic("ctpop").to(torch.int64)
        half = self.lanes // 2
        if not half:
            return self.lane(0)
        return (self.shuffled(self, range(half)) + self.shuffled(self, range(half, 2 * half))).total()


def vector_of(code: Lines, numbers: Iterable[int], dtype: torch.dtype) -> Value:
    listed = [f"{type_of(dtype)} {each}" for each in numbers]
    return Value(code, f"<{', '.join(listed)}>", dtype, len(listed))


def where(condition: Value, a: Like, b: Like) -> Value:
    """Returns `a` where `condition` holds and `b` elsewhere. At least one of the two must be a `Value`."""
    first, second = (each.spread(condition.lanes) for each in alike(a, b))
    return condition.code.value(f"select {condition}, {first}, {second}", first.dtype, first.lanes)


def choose(condition: Value, a: Sequence[Value], b: Sequence[Value]) -> list[Value]:
    return [where(condition, left, right) for left, right in zip(a, b, strict=True)]

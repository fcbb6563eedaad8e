"""Traces a Python formula into a `Program`. A `Symbol` stands in for a tensor and records operations on a `Tape`.

Tracing is plain Python and creates no tensors, so it takes microseconds, and torch.compile can follow it.
"""

import contextlib
import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor

from trollfn._ir.program import DTYPES, OPERATIONS, Program, Step, as_constant
from trollfn._ir.simplify import simplified


class Unfusable(Exception):
    """Raised when a formula uses something that a program cannot express. The message names it."""


class Branch(Exception):
    """Raised when a formula needs the concrete value of a symbol, as an `if` does."""


class Tape:
    """Records the steps of a trace. `real` is the dtype of a Python float when no float symbol determines one."""

    def __init__(self, real: torch.dtype) -> None:
        self.real = real
        self.steps: list[Step] = []

    def record(self, operation: str, dtype: torch.dtype, operands: Sequence["Symbol"] = (), detail: Any = None) -> Any:
        self.steps.append(Step(operation, dtype, tuple([each.index for each in operands]), detail))
        return Symbol(self, len(self.steps) - 1, dtype)

    def arguments(self, group: str, dtypes: Sequence[torch.dtype]) -> list[Any]:
        return [self.record("argument", dtype, detail=(group, index)) for index, dtype in enumerate(dtypes)]

    def constant(self, value: float, dtype: torch.dtype) -> Any:
        return self.record("constant", dtype, detail=as_constant(value, dtype))

    def number(self, value: float, dtype: torch.dtype) -> Any:
        """Returns the symbol for a Python scalar that appears in the formula."""
        return self.constant(value, dtype)

    def tensor(self, value: Tensor) -> Any:
        """Handles a tensor that the formula captures. Only the tape for user functions supports that."""
        raise Unfusable("a captured tensor")

    def unknown(self, name: str) -> Any:
        """Handles an operation that a program cannot express. A subclass may return a placeholder and go on."""
        raise Unfusable(name)

    def symbol(self, value: Any, dtype: torch.dtype | None = None) -> Any:
        if type(value) is not Symbol and isinstance(value, Tensor):
            value = self.tensor(value)
        if not isinstance(value, Symbol):
            return self.number(value, dtype or self.promoted([value]))
        if dtype is None or dtype == value.dtype:
            return value
        if dtype == torch.bool:
            return self.apply("ne", value, self.constant(0, value.dtype))
        if dtype not in DTYPES:
            raise Unfusable(f"a cast to {dtype}")
        return self.record("cast", dtype, [value])

    def promoted(self, values: Sequence[Any]) -> torch.dtype:
        """Returns the common dtype. As in torch, a scalar matters only if its kind is higher than every symbol's."""
        dtype = DTYPES[max([0] + [DTYPES.index(each.dtype) for each in values if isinstance(each, Symbol)])]
        for each in values:
            if isinstance(each, (Symbol, bool)):
                continue
            if isinstance(each, (int, numbers.Integral)):
                dtype = torch.int64 if dtype == torch.bool else dtype
            elif isinstance(each, (float, numbers.Real)):
                dtype = dtype if dtype.is_floating_point else self.real
            else:
                raise Unfusable(f"an operand of type {type(each).__name__}")
        return dtype

    def _captured(self, values: Sequence[Any]) -> list[Any]:
        return [each if type(each) is Symbol or not isinstance(each, Tensor) else self.tensor(each) for each in values]

    def apply(self, operation: str, *operands: Any) -> Any:
        signature, values = OPERATIONS[operation], self._captured(operands)
        first, last = values[0], values[-1]
        # Most operands need no promotion, and `scan` traces at every call.
        if type(first) is Symbol and type(last) is Symbol and first.dtype == last.dtype in signature.dtypes:
            return self.record(operation, torch.bool if signature.compares else first.dtype, values)
        given = self.promoted(values)
        if given.is_floating_point and given not in signature.dtypes:
            raise Unfusable(f"{operation} of floats")
        dtype = given if given in signature.dtypes else torch.int32 if torch.int32 in signature.dtypes else self.real
        symbols = [self.symbol(each, dtype) for each in values]
        result = self.record(operation, torch.bool if signature.compares else dtype, symbols)
        return self.symbol(result, given) if dtype == torch.int32 and not signature.compares else result

    def where(self, condition: Any, *choices: Any) -> Any:
        values = self._captured(choices)
        dtype = self.promoted(values)
        symbols = [self.symbol(each, dtype) for each in values]
        return self.record("where", dtype, [self.symbol(condition, torch.bool), *symbols])

    def replay(self, program: Program, argument: Callable[[Step], Any]) -> list[Any]:
        """Record the steps of `program` again, on the symbols that `argument` gives for its arguments."""

        def visit(step: Step, operands: list[Any]) -> Any:
            if step.operation == "argument":
                return self.symbol(argument(step), step.dtype)
            return self.record(step.operation, step.dtype, operands, step.detail)

        return program.walk(visit)

    def program(self, groups: Sequence[str], results: Sequence[Any]) -> Program:
        indices = tuple([self.symbol(each).index for each in results])
        return Program(tuple(groups), tuple(self.steps), indices)


def tracing() -> contextlib.AbstractContextManager[Any]:
    """Enables `__torch_function__` for symbols. A tensor subclass or a compiled graph may have disabled it."""
    return contextlib.nullcontext() if torch.compiler.is_dynamo_compiling() else torch._C._EnableTorchFunction()


def trace(formula: Callable[..., Sequence[Any]], real: torch.dtype, **groups: Sequence[torch.dtype]) -> Program:
    """Traces `formula` into a simplified program.

    `groups` gives the dtypes of each group of arguments. `formula` takes one list per group and returns a list.
    """
    tape = Tape(real)
    with tracing():
        results = formula(*(tape.arguments(group, dtypes) for group, dtypes in groups.items()))
    return simplified(tape.program(list(groups), results))


def _unary(operation: str) -> Callable[["Symbol"], Any]:
    return lambda self: self.tape.apply(operation, self)


def _binary(operation: str) -> Callable[["Symbol", Any], Any]:
    return lambda self, other: self.tape.apply(operation, self, other)


def _reflected(operation: str) -> Callable[["Symbol", Any], Any]:
    return lambda self, other: self.tape.apply(operation, other, self)


def _logical(operation: str) -> Callable[..., Any]:
    return lambda self, *others: self.tape.apply(
        operation, *[self.tape.symbol(each, torch.bool) for each in (self, *others)]
    )


def _cast(dtype: torch.dtype) -> Callable[["Symbol"], Any]:
    return lambda self: self.tape.symbol(self, dtype)


def _unknown(name: str) -> Callable[..., Any]:
    return lambda self, *arguments: self.tape.unknown(name)


class Symbol:
    """A traced value, like a JAX tracer. It has a tensor's elementwise methods, which torch's functions also reach."""

    __array_ufunc__ = None  # A NumPy scalar then leaves an operator to the symbol.

    def __init__(self, tape: Tape, index: int, dtype: torch.dtype) -> None:
        self.tape, self.index, self.dtype = tape, index, dtype

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, arguments: Sequence[Any] = (), keywords: Any = None) -> Any:
        name, keywords = function.__name__, dict(keywords or {})
        arguments = [keywords.pop("input"), *arguments] if "input" in keywords and not arguments else list(arguments)
        tape = _tape_among([*arguments, *keywords.values()])
        if function is torch.where and len(arguments) == 3:
            return tape.where(*arguments)
        if not hasattr(Symbol, name) or not arguments or "out" in keywords:
            return tape.unknown(name)
        if name == "pow":  # Its base may be a number, which must not decide the dtype.
            return _power(tape, *arguments, **keywords)
        return getattr(Symbol, name)(tape.symbol(arguments[0]), *arguments[1:], **keywords)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(Tensor, name):
            raise AttributeError(name)
        if name in ("size", "dim", "numel") or not callable(getattr(Tensor, name)):
            raise Unfusable(name)
        return lambda *arguments, **keywords: self.tape.unknown(name)

    def __iter__(self) -> NoReturn:
        raise Unfusable("iteration")

    def item(self) -> NoReturn:
        raise Branch

    __bool__ = __float__ = __int__ = item
    __getitem__, __matmul__ = _unknown("indexing"), _unknown("matmul")
    __lshift__, __rshift__ = _unknown("<<"), _unknown(">>")

    __add__ = _binary("add")
    __sub__ = _binary("sub")
    __mul__ = mul = multiply = _binary("mul")
    __truediv__ = true_divide = _binary("div")
    __floordiv__ = floor_divide = _binary("floor_divide")
    __mod__ = remainder = _binary("remainder")
    __and__ = bitwise_and = _binary("bitwise_and")
    __or__ = bitwise_or = _binary("bitwise_or")
    __xor__ = bitwise_xor = _binary("bitwise_xor")
    __radd__, __rsub__, __rmul__ = _reflected("add"), _reflected("sub"), _reflected("mul")
    __rtruediv__, __rfloordiv__, __rmod__ = _reflected("div"), _reflected("floor_divide"), _reflected("remainder")
    __rand__, __ror__, __rxor__ = _reflected("bitwise_and"), _reflected("bitwise_or"), _reflected("bitwise_xor")
    __lt__ = lt = less = _binary("lt")
    __le__ = le = less_equal = _binary("le")
    __gt__ = gt = greater = _binary("gt")
    __ge__ = ge = greater_equal = _binary("ge")
    __eq__ = eq = _binary("eq")
    __ne__ = ne = not_equal = _binary("ne")
    __hash__ = object.__hash__
    __neg__ = neg = negative = _unary("neg")
    __abs__ = abs = absolute = _unary("abs")
    __invert__ = bitwise_not = _unary("bitwise_not")
    logical_and, logical_or = _logical("bitwise_and"), _logical("bitwise_or")
    logical_xor, logical_not = _logical("bitwise_xor"), _logical("bitwise_not")
    minimum, maximum, logaddexp = _binary("minimum"), _binary("maximum"), _binary("logaddexp")
    sqrt, rsqrt, exp, expm1 = _unary("sqrt"), _unary("rsqrt"), _unary("exp"), _unary("expm1")
    log, log1p, tanh, sigmoid = _unary("log"), _unary("log1p"), _unary("tanh"), _unary("sigmoid")
    sin, cos, detach = _unary("sin"), _unary("cos"), _unary("detach")

    def add(self, other: Any, *, alpha: Any = None) -> Any:
        return self + (other if alpha is None else other * alpha)

    def sub(self, other: Any, *, alpha: Any = None) -> Any:
        return self - (other if alpha is None else other * alpha)

    def div(self, other: Any, *, rounding_mode: str | None = None) -> Any:
        if rounding_mode == "trunc":
            return self.tape.unknown("div with rounding_mode='trunc'")
        return self // other if rounding_mode else self / other

    subtract, divide = sub, div

    def pow(self, exponent: Any) -> Any:
        return _power(self.tape, self, exponent)

    __pow__ = pow

    def __rpow__(self, base: Any) -> Any:
        return _power(self.tape, base, self)

    def square(self) -> Any:
        return self * self

    def reciprocal(self) -> Any:
        return self.tape.constant(1, self.dtype) / self

    def floor(self) -> Any:
        return self.tape.apply("floor", self) if self.dtype.is_floating_point else self

    def sign(self) -> Any:
        zero = self.zeros_like()
        return (self > zero).to(self.dtype) - (self < zero).to(self.dtype)

    def clamp(self, min: Any = None, max: Any = None) -> Any:
        raised = self if min is None else self.tape.apply("clamp_min", self, min)
        return raised if max is None else self.tape.apply("clamp_max", raised, max)

    clip = clamp

    def clamp_min(self, min: Any) -> Any:
        return self.clamp(min=min)

    def clamp_max(self, max: Any) -> Any:
        return self.clamp(max=max)

    def min(self, other: Any = None, *more: Any, **keywords: Any) -> Any:
        return self.minimum(other) if isinstance(other, (Symbol, Tensor)) else self.tape.unknown("min over a dimension")

    def max(self, other: Any = None, *more: Any, **keywords: Any) -> Any:
        return self.maximum(other) if isinstance(other, (Symbol, Tensor)) else self.tape.unknown("max over a dimension")

    def where(self, condition: Any, other: Any) -> Any:
        return self.tape.where(condition, self, other)

    def masked_fill(self, mask: Any, value: Any) -> Any:
        return self.tape.where(mask, self.tape.symbol(value, self.dtype), self)

    def isnan(self) -> Any:
        return self != self

    def isinf(self) -> Any:
        return ~self.isfinite() & ~self.isnan()

    def isfinite(self) -> Any:
        if not self.dtype.is_floating_point:
            return self.tape.constant(True, torch.bool)
        return self.abs() < self.tape.constant(math.inf, self.dtype)

    def _like(self, dtype: torch.dtype | None) -> torch.dtype:
        if dtype is not None and dtype not in DTYPES:
            raise Unfusable(f"a tensor of {dtype}")
        return dtype or self.dtype

    def zeros_like(self, *, dtype: torch.dtype | None = None) -> Any:
        return self.tape.constant(0, self._like(dtype))

    def ones_like(self, *, dtype: torch.dtype | None = None) -> Any:
        return self.tape.constant(1, self._like(dtype))

    def full_like(self, fill_value: Any, *, dtype: torch.dtype | None = None) -> Any:
        return self.tape.symbol(fill_value, self._like(dtype))

    def to(self, dtype: Any) -> Any:
        like = dtype.dtype if isinstance(dtype, (Symbol, Tensor)) else dtype
        return (
            self.tape.symbol(self, like) if isinstance(like, torch.dtype) else self.tape.unknown("a change of device")
        )

    type_as = to

    def clone(self) -> Any:
        return self

    __pos__ = contiguous = clone

    def is_floating_point(self) -> Any:
        return self.dtype.is_floating_point

    bool, int, long = _cast(torch.bool), _cast(torch.int32), _cast(torch.int64)
    float, double = _cast(torch.float32), _cast(torch.float64)


def _tape_among(values: Sequence[Any]) -> Tape:
    flat = [each for value in values for each in (value if isinstance(value, (list, tuple)) else [value])]
    return [each for each in flat if isinstance(each, Symbol)][0].tape  # noqa: RUF015  (torch.compile has no `next`.)


def _power(tape: Tape, base: Any, exponent: Any) -> Any:
    """Records a power. As in torch, common exponents become products and square roots."""
    if isinstance(base, Symbol) and isinstance(exponent, (int, float)):
        typed = tape.symbol(base, tape.promoted([base, exponent]))
        if exponent == 1:
            return typed
        if exponent in (2, 3, 4):
            square = typed * typed
            return square if exponent == 2 else square * (typed if exponent == 3 else square)
        if exponent in (0.5, -0.5):
            return typed.sqrt() if exponent > 0 else typed.rsqrt()
    base, exponent = [tape.symbol(each) if isinstance(each, Tensor) else each for each in (base, exponent)]
    if not tape.promoted([base, exponent]).is_floating_point:
        return tape.unknown("pow of integers")
    return tape.apply("pow", base, exponent)

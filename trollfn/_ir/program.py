"""Defines `Program`, a branch-free list of typed elementwise operations, much like a jaxpr.

A *step* is one instruction of a program, and a *group* is a named list of its arguments. The group "numbers" holds the
call's run-time scalars. A backend runs programs by giving a table with an implementation of each operation.
"""

import dataclasses
import math
import struct
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import torch

from trollfn._cached import cached_property

Value = TypeVar("Value")

DTYPES = (torch.bool, torch.int32, torch.int64, torch.float32, torch.float64)  # in the order of their promotion
_INTEGERS, _FLOATS = DTYPES[1:3], DTYPES[3:]
# For each float: the integer of its width, its bits of mantissa, and the bias of its exponent.
LAYOUTS = {torch.float32: (torch.int32, 23, 127), torch.float64: (torch.int64, 52, 1023)}


class Signature(NamedTuple):
    """An operation takes `arity` operands of one dtype from `dtypes`. It returns that dtype, or bool if `compares`."""

    arity: int
    dtypes: tuple[torch.dtype, ...]
    compares: bool = False


def _each(names: str, signature: Signature) -> dict[str, Signature]:
    return dict.fromkeys(names.split(), signature)


# These operations have the same values and derivatives as torch's functions of the same names.
TORCH_OPERATIONS = {
    **_each("neg abs", Signature(1, DTYPES[1:])),
    **_each("add sub mul floor_divide remainder minimum maximum clamp_min clamp_max", Signature(2, DTYPES[1:])),
    **_each("sqrt rsqrt exp expm1 log log1p tanh sigmoid sin cos floor", Signature(1, _FLOATS)),
    **_each("div pow logaddexp", Signature(2, _FLOATS)),
    **_each("lt le gt ge eq ne", Signature(2, DTYPES[1:], compares=True)),
    **_each("bitwise_not", Signature(1, DTYPES[:3])),
    **_each("bitwise_and bitwise_or bitwise_xor", Signature(2, DTYPES[:3])),
    **_each("bitwise_left_shift bitwise_right_shift", Signature(2, _INTEGERS)),
    **_each("detach", Signature(1, DTYPES)),
}
# These operations are defined in `intrinsics.py`.
INTRINSICS = {
    **_each("one_over", Signature(1, _FLOATS)),
    **_each("divide_by divide_finite_by share_of tidied lesser_of greater_of", Signature(2, _FLOATS)),
}
OPERATIONS = TORCH_OPERATIONS | INTRINSICS


class Step(NamedTuple):
    """One instruction, which computes a value from earlier steps. Its operation is in `OPERATIONS` or is one of these:

    argument: `detail` is a group and an index in it. The value given there is cast to `dtype`.
    constant: `detail` is its value.
    zero: a 0 whose product with anything is 0, even with NaN. It lets terms that do not apply drop out.
    where, cast, reinterpret: as `torch.where`, `Tensor.to` and `Tensor.view(dtype)`.
    link, tally, before: the scans in `recurrences.py`, which are the only steps that are not elementwise.
    """

    operation: str
    dtype: torch.dtype
    operands: tuple[int, ...] = ()
    detail: Any = None


@dataclasses.dataclass(frozen=True, eq=False)
class Program:
    """A function of named groups of values, which gives the values of the steps listed in `results`."""

    groups: tuple[str, ...]
    steps: tuple[Step, ...]
    results: tuple[int, ...]

    @cached_property
    def dtypes(self) -> tuple[torch.dtype, ...]:
        return tuple(self.steps[index].dtype for index in self.results)

    def reads(self, group: str) -> dict[int, torch.dtype]:
        """Maps the index of each argument of `group` that the program uses to the widest dtype it is read in."""
        arguments = [step for step in self.steps if step.operation == "argument" and step.detail[0] == group]
        return {step.detail[1]: step.dtype for step in sorted(arguments, key=lambda step: DTYPES.index(step.dtype))}

    @property
    def count_of_numbers(self) -> int:
        """How many run-time scalars it has to be given."""
        return max(self.reads("numbers"), default=-1) + 1

    def with_numbers_from(self, first: int) -> "Program":
        """Returns the program with its run-time scalars numbered from `first`, and not from 0."""
        steps = [
            step._replace(detail=("numbers", first + step.detail[1]))
            if step.operation == "argument" and step.detail[0] == "numbers"
            else step
            for step in self.steps
        ]
        return dataclasses.replace(self, steps=tuple(steps))

    def walk(self, visit: Callable[[Step, list[Value]], Value]) -> list[Value]:
        """Evaluates the steps in order, each with `visit(step, operand_values)`, and returns the results."""
        values: list[Value] = []
        for step in self.steps:
            values.append(visit(step, [values[index] for index in step.operands]))
        return [values[index] for index in self.results]


class SafeRange(NamedTuple):
    """The magnitudes for which some float32 arithmetic neither overflows nor underflows. Both are powers of two."""

    least: float
    most: float

    @property
    def doubled_bits(self) -> tuple[int, int]:
        """Returns the float32 bits of each bound, shifted left by one so that the sign drops out."""
        least, most = struct.unpack("2I", struct.pack("2f", self.least, self.most))
        return 2 * least, 2 * most


def needed(steps: Sequence[Step], roots: Iterable[int]) -> list[int]:
    """Returns the sorted indices of `roots` and of all the steps that they depend on."""
    wanted = set(roots)
    for index in reversed(range(len(steps))):
        if index in wanted:
            wanted.update(steps[index].operands)
    return sorted(wanted)


def as_constant(value: float, dtype: torch.dtype) -> float:
    """Converts `value` to the Python type for `dtype`. For integers, an infinity becomes the dtype's min or max."""
    if dtype.is_floating_point:
        return float(value)
    if dtype == torch.bool:
        return bool(value)
    if value in (math.inf, -math.inf):
        return torch.iinfo(dtype).max if value > 0 else torch.iinfo(dtype).min
    return int(value)

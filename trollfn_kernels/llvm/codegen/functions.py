"""The builder for an LLVM function: its variables, branches, loops and memory accesses.

As in tracing, the Python code runs only once. So `for k in code.range(n)` runs its body once, to emit a loop that runs
n times.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence

import torch

from trollfn_kernels.llvm.codegen.values import Like, Lines, Value, type_of, vector_of


def _stored(dtype: torch.dtype) -> torch.dtype:
    return torch.uint8 if dtype == torch.bool else dtype  # LLVM would pack a vector of truth values into bits.


class Variable:
    """A value that a branch or a loop may change. LLVM keeps it in a register."""

    def __init__(self, code: "Function", first: Value) -> None:
        self._code, self._like, self._place = code, first, f"%variable{len(code.variables)}"
        code.variables.append(f"{self._place} = alloca {first.type}")
        self.value = first

    @property
    def value(self) -> Value:
        return self._code.value(f"load {self._like.type}, ptr {self._place}", self._like.dtype, self._like.lanes)

    @value.setter
    def value(self, new: Value) -> None:
        assert new.dtype == self._like.dtype
        self._code.lines.append(f"store {new.spread(self._like.lanes)}, ptr {self._place}")


class Variables:
    def __init__(self, code: "Function", first: Sequence[Value]) -> None:
        self._each = [Variable(code, each) for each in first]

    @property
    def values(self) -> list[Value]:
        return [each.value for each in self._each]

    @values.setter
    def values(self, new: Sequence[Value]) -> None:
        for variable, value in zip(self._each, new, strict=True):
            variable.value = value


class Function(Lines):
    """An LLVM function that takes `arguments` int64 values, returns nothing, and works on vectors of `lanes` lanes."""

    def __init__(self, arguments: int, lanes: int) -> None:
        super().__init__()
        self.lanes = lanes
        self.arguments = [Value(self, f"%argument{index}", torch.int64) for index in range(arguments)]
        self.variables: list[str] = []

    def text(self, name: str) -> str:
        head = f"define void @{name}({', '.join(map(str, self.arguments))}) nounwind {{"
        return "\n".join([head, *self.variables, *self.lines, "ret void", "}"])

    def integer(self, number: Like) -> Value:
        return number.to(torch.int64) if isinstance(number, Value) else self.constant(number)

    def filled(self, number: float, dtype: torch.dtype) -> Value:
        return self.constant(number, dtype).spread(self.lanes)

    def iota(self, dtype: torch.dtype = torch.int64, lanes: int = 0) -> Value:
        return vector_of(self, range(lanes or self.lanes), dtype)

    @contextlib.contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        label = len(self.lines)
        self.lines += [f"br {condition}, label %then{label}, label %after{label}", f"then{label}:"]
        yield
        self.lines += [f"br label %after{label}", f"after{label}:"]

    @contextlib.contextmanager
    def as_long_as(self, condition: Callable[[], Value]) -> Iterator[None]:
        label = len(self.lines)
        self.lines += [f"br label %again{label}", f"again{label}:"]
        with self.when(condition()):
            yield
            self.lines += [f"br label %again{label}", f"never{label}:"]

    def range(self, start: Like, stop: Like, step: Like = 1) -> Iterator[Value]:
        counter = Variable(self, self.integer(start))
        with self.as_long_as(lambda: counter.value < self.integer(stop)):
            yield counter.value
            counter.value += step

    def backwards(self, start: Like, stop: Like) -> Iterator[Value]:
        counter = Variable(self, self.integer(stop))
        with self.as_long_as(lambda: counter.value > self.integer(start)):
            counter.value -= 1
            yield counter.value

    def _pointer(self, address: Value) -> str:
        kind = f"<{address.lanes} x ptr>" if address.lanes else "ptr"
        return f"{kind} {self.named(f'inttoptr {address} to {kind}')}"

    def load(self, address: Value, dtype: torch.dtype, lanes: int = 0) -> Value:
        """Loads `lanes` consecutive values from a scalar address, or one value from each of a vector of addresses."""
        kept, count = _stored(dtype), address.lanes
        if not count:
            text = f"load {type_of(kept, lanes)}, {self._pointer(address)}, align 1"
            return self.value(text, kept, lanes).to(dtype)
        result = Value(self, "poison", kept, count)
        for lane in range(count):  # Gather instructions are no quicker than this, and on some processors much slower.
            one = self.load(address.lane(lane), kept)
            result = self.value(f"insertelement {result}, {one}, i32 {lane}", kept, count)
        return result.to(dtype)

    def store(self, address: Value, value: Value) -> None:
        value = value.to(_stored(value.dtype)).spread(address.lanes)
        for lane in range(address.lanes):
            self.store(address.lane(lane), value.lane(lane))
        if not address.lanes:
            self.lines.append(f"store {value}, {self._pointer(address)}, align 1")

    def prefetch(self, address: Value) -> None:
        """Emits a prefetch. The address need not be valid."""
        self.declarations["declare void @llvm.prefetch.p0(ptr, i32, i32, i32)"] = None
        self.lines.append(f"call void @llvm.prefetch.p0({self._pointer(address)}, i32 0, i32 2, i32 1)")

    def take_ticket(self, counter: Value) -> Value:
        """Atomically adds one to a counter that threads share, and returns its previous value."""
        return self.value(f"atomicrmw add {self._pointer(counter)}, i64 1 monotonic", torch.int64)

    def load_latest(self, address: Value) -> Value:
        """Loads an int64 that another thread may change. The load is volatile, so it reads memory every time."""
        return self.value(f"load volatile i64, {self._pointer(address)}, align 8", torch.int64)

    def return_if(self, condition: Value) -> None:
        label = len(self.lines)
        self.lines += [f"br {condition}, label %leave{label}, label %stay{label}"]
        self.lines += [f"leave{label}:", "ret void", f"stay{label}:"]

    def call_shared(self, symbol: str, *arguments: Like) -> None:
        """Emits a call to another `Function`, which has already been compiled under the name `symbol`."""
        self.declarations[f"declare void @{symbol}({', '.join(['i64'] * len(arguments))})"] = None
        self.lines.append(f"call void @{symbol}({', '.join(str(self.integer(each)) for each in arguments)})")


class Table:
    """A table in memory. Each row holds one scalar, or one vector of `lanes` lanes, for each of `dtypes`."""

    def __init__(self, code: Function, address: Value, dtypes: Sequence[torch.dtype], lanes: int = 0) -> None:
        self.code, self.address, self.dtypes, self.lanes = code, address, dtypes, lanes
        self.row_bytes = self.bytes_of_row(dtypes, lanes)

    @staticmethod
    def bytes_of_row(dtypes: Sequence[torch.dtype], lanes: int = 0) -> int:
        return sum(dtype.itemsize for dtype in dtypes) * max(lanes, 1)

    def _places(self, row: Like) -> list[Value]:
        start = self.address + self.code.integer(row) * self.row_bytes
        return [start + self.bytes_of_row(self.dtypes[:index], self.lanes) for index in range(len(self.dtypes))]

    def __getitem__(self, row: Like) -> list[Value]:
        return [self.code.load(at, dtype, self.lanes) for at, dtype in zip(self._places(row), self.dtypes, strict=True)]

    def __setitem__(self, row: Like, values: Sequence[Value]) -> None:
        for at, dtype, value in zip(self._places(row), self.dtypes, values, strict=True):
            self.code.store(at, value.to(dtype).spread(self.lanes))


class Array:
    """A table with one value in each row."""

    def __init__(self, code: Function, address: Value, dtype: torch.dtype, lanes: int = 0) -> None:
        self.address, self.dtype, self._table = address, dtype, Table(code, address, [dtype], lanes)

    def from_row(self, row: Like) -> "Array":
        table = self._table
        return Array(table.code, self.address + row * table.row_bytes, self.dtype, table.lanes)

    def __getitem__(self, row: Like) -> Value:
        return self._table[row][0]

    def __setitem__(self, row: Like, value: Value) -> None:
        self._table[row] = [value]

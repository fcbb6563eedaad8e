"""Buffers of states, and windows over them computed by repeated doubling.

A *plane* is a buffer that holds one state for each stretch of each series. Part p of a plane is the states of stretch p
in all the series.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from trollfn._ir.monoids import Reduction
from trollfn_kernels.layouts import cdiv
from trollfn_kernels.llvm.codegen.builder import Kernel
from trollfn_kernels.llvm.codegen.functions import Variables
from trollfn_kernels.llvm.codegen.states import States, Values
from trollfn_kernels.llvm.codegen.values import Value, choose
from trollfn_kernels.llvm.runtime import machine
from trollfn_kernels.llvm.runtime.launching import Compiled, launch
from trollfn_kernels.llvm.runtime.memory import scratch

_MARGIN = 16  # spare slots at each end of a field, so that any vector that overlaps it can be read whole
_TASK = 1024  # states in a task


class Plane(NamedTuple):
    """A plane's memory, laid out field after field with 8 bytes a slot. A state out of bounds reads as empty."""

    memory: Tensor
    size: int


EMPTY = Plane(torch.empty(0, device="cpu"), 0)


class Stored(NamedTuple):
    """A plane, as a kernel sees it."""

    states: States
    address: Value
    size: Value

    def _places(self, first: Value) -> list[Value]:
        pitch = 8 * (self.size + 2 * _MARGIN)
        dtypes = self.states.dtypes
        return [self.address + pitch * field + (first + _MARGIN) * each.itemsize for field, each in enumerate(dtypes)]

    def load(self, first: Value) -> Values:
        code, exists = self.states.code, (first + self.states.code.iota()).indexes(self.size)
        state = Variables(code, self.states.empty())
        with code.when(exists.reduced("or")):
            pairs = zip(self._places(first), self.states.dtypes, strict=True)
            state.values = choose(exists, [code.load(at, dtype, code.lanes) for at, dtype in pairs], state.values)
        return state.values

    def store(self, first: Value, state: Values) -> None:
        for at, field in zip(self._places(first), state, strict=True):
            self.states.code.store(at, field.spread(self.states.code.lanes))


class _Settings(NamedTuple):
    size: int
    old_size: int
    new_size: int
    old_shift: int
    new_shift: int


def merging_kernel(target: machine.Target, kind: type[States], reduction: Reduction) -> Kernel:
    code = Kernel(target, _Settings, [(torch.uint8,)], buffers=3, numbers=reduction.numbers)
    states, settings = kind(code, reduction), code.settings
    both, old, new = (Stored(states, *pair) for pair in zip(code.buffers, settings[:3], strict=True))
    for task in code.tasks():
        for first in code.range(task * _TASK, ((task + 1) * _TASK).at_most(both.size), code.lanes):
            both.store(first, states.merge(old.load(first + settings.old_shift), new.load(first + settings.new_shift)))
    return code


class Merger(NamedTuple):
    kernel: Compiled
    fields: int
    series: int
    numbers: Sequence[float]

    def plane(self, parts: int) -> Plane:
        size = parts * self.series
        return Plane(scratch(8 * (size + 2 * _MARGIN) * self.fields), size)

    def _merged(self, parts: int, old: Plane, old_shift: int, new: Plane, new_shift: int) -> Plane:
        """Returns a plane whose part p merges part p + `old_shift` of `old` with part p + `new_shift` of `new`."""
        both = self.plane(parts)
        settings = _Settings(both.size, old.size, new.size, old_shift * self.series, new_shift * self.series)
        buffers = [both.memory, old.memory, new.memory]
        launch(self.kernel, cdiv(both.size, _TASK), settings, buffers[:1], buffers, self.numbers, effort=1 / 8)
        return both

    def followed_by_blocks(self, older: Plane, blocks: Plane, last: int, count: int, parts: int) -> Plane:
        """Returns a plane whose part p merges part p of `older` with the `count` blocks ending at block p + `last`."""
        newer = EMPTY
        for level in range(count.bit_length()):
            if level:  # Each part is now the total of the 2**level blocks up to it.
                blocks = self._merged(max(parts + last, 1), blocks, -(1 << level - 1), blocks, 0)
            if count >> level & 1:
                newer, last = self._merged(parts, blocks, last, newer, 0), last - (1 << level)
        return self._merged(parts, older, 0, newer, 0)

"""Emits the operations on a reduction's state that kernels share: push, merge and finish.

An *item* is the input at one time step, as the list [valid, values...]. A *run* is a short sequence of items that are
pushed onto a state one by one.
"""

from collections.abc import Sequence
from typing import Any

import torch

from trollfn._ir.monoids import Reduction
from trollfn_kernels.llvm.codegen.builder import Kernel
from trollfn_kernels.llvm.codegen.functions import Array, Variable
from trollfn_kernels.llvm.codegen.instructions import written
from trollfn_kernels.llvm.codegen.values import Value, choose, where

Values = list[Value]


class States:
    def __init__(self, code: Kernel, reduction: Reduction) -> None:
        self.code, self.reduction, self.dtypes = code, reduction, reduction.fields

    def formula(self, name: str, *groups: Any) -> Values:
        return written(self.code, self.reduction.program(name), *groups, self.code.numbers)

    def empty(self) -> Values:
        return [self.code.filled(*pair) for pair in zip(self.reduction.empty, self.reduction.fields, strict=True)]

    def watch(self, tiles: Sequence[Array], rows: Value) -> None:
        """Raises the flag if the inputs' first `rows` rows hold a finite, nonzero value outside `reduction.watched`.

        Floats are ordered as their bits are. Doubling the bits drops the sign, and adding a constant then wraps the
        values that do not count round to the far end.
        """
        if self.reduction.watched is None:
            return
        code, (low, high), wrap = self.code, self.reduction.watched.doubled_bits, 1 << 24
        least, most = (Variable(code, code.filled(each, torch.int32)) for each in (-1, 0))
        for row in code.range(0, rows):
            for tile in tiles[: len(self.reduction.inputs)]:
                bits = tile[row].to(torch.float32).view(torch.int32) << 1
                least.value = least.value.intrinsic("umin", bits - 1)
                most.value = most.value.intrinsic("umax", bits + wrap)
        is_outside = least.value.indexes(max(low - 1, 0)) | ~most.value.indexes(high + wrap + 1)
        with code.when(is_outside.reduced("or")):
            code.raise_flag()

    def item(self, values: Values, position: Value, length: Value | None = None) -> Values:
        inside = position.indexes((self.code.length if length is None else length).to(position.dtype))
        return self.formula("read", values, [inside, position])

    def merge(self, old: Values, new: Values) -> Values:
        return self.formula("merge", old, new)

    def push(self, state: Values, item: Values, front: bool = False) -> Values:
        """Returns `state` with `item` added as its newest item, or with `front` as its oldest.

        At most one run of items may be pushed onto a state between merges.
        """
        reduction = self.reduction
        if reduction.has("start"):  # Any item may be the state's first.
            state = self.formula("start", state, [item[0], *(where(item[0], each, 0) for each in item[1:])])
        centred = reduction.has("push_centred") and (reduction.monoid.commutes or not front)
        return self.formula("push_centred" if centred else "push_front" if front else "push", state, item)

    def finish(self, old: Values, new: Values, own: Any, sides: Any, position: Value) -> Values:
        """Returns the outputs for the merge of `old` and `new`. `new` must hold at most one run of items."""
        return self.formula("finish_both", old, new, own, sides, [position])


class SegmentedStates(States):
    """States for segmented series. Values, items and states each have a segment number as their last entry.

    When the numbers differ, a merge keeps only the side with the greater number.
    """

    def __init__(self, code: Kernel, reduction: Reduction) -> None:
        super().__init__(code, reduction)
        self.dtypes = (*reduction.fields, reduction.index)

    def _if_current(self, state: Values, other: Sequence[Value]) -> Values:
        return choose(state[-1] >= other[-1], state[:-1], super().empty())

    def empty(self) -> Values:
        return [*super().empty(), self.code.filled(0, self.reduction.index)]

    def item(self, values: Values, position: Value, length: Value | None = None) -> Values:
        return [*super().item(values[:-1], position, length), values[-1].to(self.reduction.index)]

    def merge(self, old: Values, new: Values) -> Values:
        return [*super().merge(self._if_current(old, new), self._if_current(new, old)), old[-1].at_least(new[-1])]

    def push(self, state: Values, item: Values, front: bool = False) -> Values:
        current = [item[0] & (item[-1] >= state[-1]), *item[1:-1]]
        return [*super().push(self._if_current(state, item), current, front), state[-1].at_least(item[-1])]

    def finish(self, old: Values, new: Values, own: Any, sides: Any, position: Value) -> Values:
        return super().finish(self._if_current(old, new), self._if_current(new, old), own, sides, position)

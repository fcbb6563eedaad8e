"""Describes a tick's tensors as *planes*, each of which holds one number for every series.

A tensor of [2, series, 1] is two planes, and a kernel has a variable for each. So stacking, indexing and broadcasting
only rename variables, as long as no value moves from one series to another. A tensor of one number is one plane that
all series share.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from trollfn._fusion.graph import Layout, Node, Value, leaves, mapped
from trollfn._fusion.pointwise import name_of
from trollfn._ir.program import DTYPES

MOST_PLANES = 16  # in one tensor. Each adds to the kernel's code.
_MOVES = frozenset(
    """
    _unsafe_view alias cat clone detach expand permute select slice split split_with_sizes squeeze stack t transpose
    unbind unsqueeze view
    """.split()  # noqa: SIM905
)
Plane = tuple[Value, int]


def order_of(layout: Layout) -> list[int]:
    """Returns the dimensions from the outermost in memory to the innermost. An expanded one counts as outermost."""
    return sorted(range(len(layout.shape)), key=lambda at: -(layout.strides[at] or math.inf))


class Planes(NamedTuple):
    """The planes of tensors that have a multiple of `series` numbers. Those of one plane are neighbours in memory."""

    series: int

    def is_shared(self, size: int) -> bool:
        return size == 1 < self.series

    def in_size(self, size: int) -> int:
        """Returns the number of planes in a tensor of `size` numbers, or 0 if it cannot be split into planes."""
        if size == 1:
            return 1
        count, rest = divmod(size, self.series)
        return count if rest == 0 and count <= MOST_PLANES else 0

    def of(self, value: Value) -> int:
        return self.in_size(math.prod(value.layout.shape)) if value.layout.dtype in DTYPES else 0

    def _codes(self, value: Value, first: int) -> Tensor:
        """Labels each number with its plane, counted from `first`, and its series. A shared one has no series."""
        shape, order, base = value.layout.shape, order_of(value.layout), self.series + 1
        series = torch.tensor([self.series]) if self.is_shared(math.prod(shape)) else torch.arange(self.series)
        codes = torch.arange(first, first + self.of(value))[:, None] * base + series
        return codes.view([shape[at] for at in order]).permute([order.index(at) for at in range(len(order))])

    def _decoded(self, codes: Tensor, order: Sequence[int]) -> list[int] | None:
        """Returns where each plane comes from, or None if any number has moved to another series."""
        if not (count := self.in_size(codes.numel())):
            return None
        codes, base = codes.permute(list(order)).reshape(count, -1), self.series + 1
        planes, series = codes // base, codes % base
        is_own = series == (self.series if self.is_shared(codes.numel()) else torch.arange(self.series))
        is_sound = ((is_own | (series == self.series)) & (planes == planes[:, :1])).all()
        return planes[:, 0].tolist() if is_sound else None

    def broadcast(self, value: Value, layout: Layout) -> list[int] | None:
        """Returns which of the value's planes gives each plane of a tensor that it is broadcast to."""
        if not self.of(value):
            return None
        if (value.layout.shape, order_of(value.layout)) == (layout.shape, order_of(layout)):
            return list(range(self.of(value)))
        return self._decoded(self._codes(value, 0).expand(layout.shape), order_of(layout))

    def moved(self, node: Node) -> list[list[Plane]] | None:
        """Returns the source of each plane of each result, if the node only moves whole planes."""
        operands = list(dict.fromkeys(node.operands))
        dtypes = {each.layout.dtype for each in (*operands, *node.results)}
        if name_of(node) not in _MOVES or len(dtypes) > 1 or not all(map(self.of, operands)):
            return None
        sources = [(each, plane) for each in operands for plane in range(self.of(each))]
        arguments = mapped(node.arguments, Value, lambda each: self._codes(each, sources.index((each, 0))))
        op = torch.reshape if name_of(node) in ("view", "_unsafe_view") else node.op
        results = zip(leaves(op(*arguments, **node.keywords), Tensor), node.results, strict=True)
        found = [self._decoded(codes, order_of(value.layout)) for codes, value in results]
        return None if None in found else [[sources[at] for at in each or ()] for each in found]

    def is_in_order(self, layout: Layout, batch: Layout) -> bool:
        """Returns whether a result has the planes of `batch` in their order, once for each index of any last axis."""
        order, ndim = order_of(layout), len(batch.shape)
        own = [at for at in order if layout.shape[at] != 1]
        is_repeated = math.prod(layout.shape) > math.prod(batch.shape)
        is_dense = own == sorted(own, key=lambda at: (at < ndim, at)) and 0 not in layout.strides
        return is_dense and not (is_repeated and self.is_shared(math.prod(batch.shape)))

"""Flattens the pytree of tensors that a scan primitive takes, and runs the user's `combine` on its leaves."""

from collections.abc import Callable
from typing import Any, Generic, Literal, TypeVar

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from trollfn._backends.choice import may_use_kernels
from trollfn._eager import scans
from trollfn._eager.basics import given
from trollfn._eager.scans import Leaves
from trollfn._frontend import checks
from trollfn._frontend.series import time_last
from trollfn._ir.custom.tracing import traced_combine
from trollfn._ir.options import Windows
from trollfn._ops.monoids import CUSTOM
from trollfn._ops.reduce import reduce_op

Tree = TypeVar("Tree")
Combine = Callable[[Tree, Tree], Tree] | Literal["sum", "min", "max"]


class Elements(Generic[Tree]):
    """A pytree of tensors in the form that the scans take: a flat list of leaves, with time last."""

    def __init__(self, function: str, combine: Combine[Tree], elems: Tree, dim: int) -> None:
        self._function = function
        if isinstance(combine, str):
            checks.choice(function, "combine", combine, scans.NAMES)
        else:
            checks.function_argument(function, "combine", combine)
        self._all, self._structure = pytree.tree_flatten(elems)
        tensors = [checks.tensor(function, "each leaf of elems", each) for each in self._all if each is not None]
        if not tensors:
            raise checks.wrong_value(function, "elems", "a tensor, or a pytree with at least one", elems)
        self._axes = [checks.axis(function, dim, each.ndim, "a leaf of elems") for each in tensors]
        self.leaves = [time_last(each, axis) for each, axis in zip(tensors, self._axes, strict=True)]
        lengths = [leaf.shape[-1] for leaf in self.leaves]
        if any(length != lengths[0] for length in lengths):
            raise checks.wrong_value(function, "the leaves of elems", "equally long along dim", lengths)
        self._combine = combine

    @property
    def combine(self) -> scans.Combine:
        return self._combine if isinstance(self._combine, str) else self._merge

    def _moves(self, leaves: Leaves) -> list[tuple[list[int], list[int]]]:
        """Returns each leaf's time dimensions in our layout and in the user's. A leaf split into blocks has two."""
        count = leaves[0].ndim - self.leaves[0].ndim + 1
        return [(list(range(-count, 0)), list(range(axis, axis + count))) for axis in self._axes]

    def tree(self, leaves: Leaves) -> Any:
        moved = [leaf.movedim(ours, theirs) for leaf, (ours, theirs) in zip(leaves, self._moves(leaves), strict=True)]
        return self._unflattened(moved)

    def _unflattened(self, leaves: Leaves) -> Any:
        rest = list(leaves)
        return pytree.tree_unflatten([None if each is None else rest.pop(0) for each in self._all], self._structure)

    def result(self, leaves: Leaves) -> Any:
        """Returns the result pytree. A leaf that is the input itself, as after a scan of one element, is cloned."""
        return self.tree([new.clone() if new is old else new for new, old in zip(leaves, self.leaves, strict=True)])

    def fused(self, windows: Windows, newer_first: bool = False) -> Tree | None:
        """Reduces each window with a kernel. Returns None if there are no kernels, or they cannot run `combine`."""
        first, floats = self.leaves[0], [each.dtype for each in self.leaves if each.is_floating_point()]
        dtype = floats[0] if floats else torch.float32
        alike = [each.shape == first.shape and each.device == first.device for each in self.leaves]
        if not (
            may_use_kernels(first) and all(alike) and dtype in checks.FLOATS and all(each == dtype for each in floats)
        ):
            return None
        real = torch.float64 if self._combine == "sum" else torch.promote_types(dtype, torch.float32)
        dtypes = [real if each.is_floating_point() else each.dtype for each in self.leaves]
        traced = traced_combine(self._swapped if newer_first else self._of_symbols, dtypes, real)
        if traced is None or (isinstance(self._combine, str) and len(floats) < len(self.leaves)):
            return None
        inputs = [each.int() if each.dtype == torch.bool else each for each in self.leaves]
        results = reduce_op(inputs, [CUSTOM, traced.text], windows._replace(fill_value=0.0, parameters=traced.numbers))
        tree: Tree = self.tree([new.to(old.dtype) for new, old in zip(results, self.leaves, strict=True)])
        return tree

    def _of_symbols(self, a: Leaves, b: Leaves) -> Leaves:
        if isinstance(self._combine, str):
            return scans.merge_of(self._combine)(a, b)
        merged, structure = pytree.tree_flatten(self._combine(self._unflattened(a), self._unflattened(b)))
        return given(*merged) if structure == self._structure else []

    def _swapped(self, a: Leaves, b: Leaves) -> Leaves:
        return self._of_symbols(b, a)

    def _merge(self, a: Leaves, b: Leaves) -> Leaves:
        assert not isinstance(self._combine, str)
        merged, structure = pytree.tree_flatten(self._combine(self.tree(a), self.tree(b)))
        tensors = [each for each in merged if isinstance(each, Tensor)]
        if structure == self._structure and [each.ndim for each in tensors] == [each.ndim for each in a]:
            leaves = [each.movedim(theirs, ours) for each, (ours, theirs) in zip(tensors, self._moves(a), strict=True)]
            if all(new.shape == old.shape for new, old in zip(leaves, a, strict=True)):
                return leaves
        shapes = [tuple(each.shape) for each in tensors]
        raise checks.wrong_value(self._function, "combine's result", "shaped like its arguments", shapes)

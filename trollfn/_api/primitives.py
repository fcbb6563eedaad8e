"""The scans and merges that the statistics are built from."""

from collections.abc import Callable
from typing import Any, Generic, Literal, TypeVar

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from trollfn._eager import scans
from trollfn._eager.scans import Leaves
from trollfn._frontend import checks
from trollfn._frontend.entry import along_time
from trollfn._frontend.series import Series, as_a_step, as_tensor, float_dtype, time_last
from trollfn._ir.custom.tracing import traced_combine
from trollfn._ir.options import Windows
from trollfn._ir.tracer import Symbol
from trollfn._ops.backend import may_use_kernels
from trollfn._ops.primitives import affine_op, chan_merge_op
from trollfn._ops.programs import program_op
from trollfn._ops.registration import given
from trollfn._stats.moments import power_sums
from trollfn._stats.moments.power_sums import Moments

Tree = TypeVar("Tree")
Combine = Callable[[Tree, Tree], Tree] | Literal["sum", "min", "max"]


@along_time
def affine_scan(
    a: Tensor | float, b: Tensor, *, initial: Tensor | float | None = None, reverse: bool = False, dim: int = -1
) -> Tensor:
    """`y[t] = a[t] * y[t-1] + b[t]`, or with `reverse`, `y[t] = a[t] * y[t+1] + b[t]`.

    `a` and `b` broadcast. `initial` is the `y` before the first step, and broadcasts to the result's shape
    without `dim`. If it is None the first `y` is the first `b`. Nothing is missing here: NaN spreads. The scan
    multiplies runs of `a` together, so those products have to stay finite even where `y` is 0.
    """
    b = checks.real_tensor("affine_scan", "b", b)
    reverse = checks.flag("affine_scan", "reverse", reverse)
    dtype = float_dtype(b, a) if isinstance(a, Tensor) and a.ndim else float_dtype(b)
    acc_dtype = torch.promote_types(dtype, torch.float32)
    a = as_tensor("affine_scan", "a", a, b, acc_dtype)
    shape = checks.common_shape("affine_scan", {"b": b, "a": a})
    axis = checks.axis("affine_scan", dim, len(shape), "b")
    series = Series([time_last(b.to(dtype).expand(shape), axis)], axis, dtype, acc_dtype)
    initial = None if initial is None else as_a_step("affine_scan", initial, series)
    return series.restored(affine_op(series.x, series.aligned(a), initial, reverse))


def chan_merge(a: Moments, b: Moments) -> Moments:
    """The moments of the union of two sets. It is associative and commutative, up to rounding."""
    if isinstance(a, Moments) and isinstance(a.count, Symbol):  # Inside a formula that is being traced.
        return Moments(*power_sums.chan_merge(given(*a), given(*b)))
    fields = []
    for name, moments in (("a", a), ("b", b)):
        if not isinstance(moments, Moments):
            raise checks.wrong_type("chan_merge", name, "a trollfn.Moments", moments)
        if moments.m4 is not None and moments.m3 is None:
            raise ValueError(f"chan_merge: {name} must have m3 if it has m4, got m3=None")
        held = [moments.count, moments.mean, moments.residual, moments.m2, *given(moments.m3, moments.m4)]
        fields.append([checks.real_tensor("chan_merge", f"each field of {name}", each) for each in held])
    if len(fields[0]) != len(fields[1]):
        raise ValueError(
            f"chan_merge: a and b must have the same order, got {len(fields[0]) - 2} and {len(fields[1]) - 2}"
        )
    named = {
        f"{side}.{name}": each
        for side, held in zip("ab", fields, strict=True)
        for name, each in zip(Moments._fields[: len(held)], held, strict=True)
    }
    checks.common_shape("chan_merge", named)
    dtype = torch.promote_types(float_dtype(*named.values()), torch.float32)
    return Moments(*chan_merge_op(*([each.to(dtype) for each in held] for held in fields)))


class _Elements(Generic[Tree]):
    """A pytree of tensors, as the scans want it: a list, with time last."""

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
        """For each leaf, where its time dimensions are here and for the user. In blocks there are two."""
        count = leaves[0].ndim - self.leaves[0].ndim + 1
        return [(list(range(-count, 0)), list(range(axis, axis + count))) for axis in self._axes]

    def tree(self, leaves: Leaves) -> Any:
        moved = [leaf.movedim(ours, theirs) for leaf, (ours, theirs) in zip(leaves, self._moves(leaves), strict=True)]
        return self._unflattened(moved)

    def _unflattened(self, leaves: Leaves) -> Any:
        rest = list(leaves)
        return pytree.tree_unflatten([None if each is None else rest.pop(0) for each in self._all], self._structure)

    def result(self, leaves: Leaves) -> Any:
        """Never the input itself, which a scan of one element would be."""
        return self.tree([new.clone() if new is old else new for new, old in zip(leaves, self.leaves, strict=True)])

    def fused(self, windows: Windows, newer_first: bool = False) -> Tree | None:
        """Each of `windows` combined by the kernels, unless there are none, or they cannot run this combine."""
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
        results = program_op(inputs, traced.text, traced.numbers, dtype, windows._replace(fill_value=0.0))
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


@along_time
def associative_scan(combine: Combine[Tree], elems: Tree, *, reverse: bool = False, dim: int = -1) -> Tree:
    """Every prefix of `elems` along `dim`, combined; with `reverse`, the scan of the reversed elements, reversed.

    `elems` is a pytree of tensors. `combine(a, b)` takes and returns such pytrees, with `a` the one met first.
    It must be associative, need not commute, and must treat `dim` and the dimensions before it as batch
    dimensions. It may also be "sum", "min" or "max".

    An elementwise `combine` of leaves of one shape runs fused, as a `Statistic` does.
    """
    elements = _Elements("associative_scan", combine, elems, dim)
    reverse = checks.flag("associative_scan", "reverse", reverse)
    windows = Windows(0, checks.UNBOUNDED) if reverse else Windows(checks.UNBOUNDED, 0)
    if not isinstance(combine, str) and (fused := elements.fused(windows, reverse)) is not None:
        return fused
    if reverse:
        result: Tree = elements.result(scans.flipped(scans.scan(elements.combine, scans.flipped(elements.leaves))))
    else:
        result = elements.result(scans.scan(elements.combine, elements.leaves))
    return result


@along_time
def block_prefix_suffix(combine: Combine[Tree], elems: Tree, block: int, *, dim: int = -1) -> tuple[Tree, Tree]:
    """Inside each block of `block` positions: everything up to each position combined, and everything from it on.

    The last block may be shorter. `combine` is as in `associative_scan`, and always gets the earlier elements first.
    """
    elements = _Elements("block_prefix_suffix", combine, elems, dim)
    block = min(checks.integer("block_prefix_suffix", "block", block, 1), max(elements.leaves[0].shape[-1], 1))
    first = elements.leaves[0]
    blocks = (torch.arange(first.shape[-1], device=first.device) // block)[(None,) * (first.ndim - 1)]
    if (heads := elements.fused(Windows(block - 1, 0, segments=blocks))) is not None and (
        tails := elements.fused(Windows(0, block - 1, segments=blocks))
    ) is not None:
        return heads, tails
    prefix, suffix = scans.block_prefix_suffix(elements.combine, [leaf.clone() for leaf in elements.leaves], block)
    return elements.tree(prefix), elements.tree(suffix)


@along_time
def rolling_reduce(combine: Combine[Tree], elems: Tree, window: int, *, dim: int = -1) -> Tree:
    """The last `window` elements at each position, combined in order; at the start, as many as there are.

    `combine` is as in `associative_scan`. The work is about five merges an element, whatever the window.
    """
    elements = _Elements("rolling_reduce", combine, elems, dim)
    window = checks.integer("rolling_reduce", "window", window, 1)
    if (fused := elements.fused(Windows(window - 1, 0))) is not None:
        return fused
    result: Tree = elements.result(scans.trailing(elements.combine, elements.leaves, window))
    return result

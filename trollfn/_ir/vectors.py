"""Operations on short vectors, for formulas that work on several regressors or on a whole window.

Such a formula either runs on tensors, with the vector along the first dimension, or is traced on a `Column` of symbols.
This module holds the few operations that the two cases implement differently.
"""

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from trollfn._ir.intrinsics import greater_of, lesser_of
from trollfn._ir.portable import searchsorted


def _entry_by_entry(method: str) -> Callable[..., "Column"]:
    def call(self: "Column", *others: Any) -> "Column":
        operands = [each if isinstance(each, Column) else itertools.repeat(each) for each in others]
        return Column(getattr(entry, method)(*rest) for entry, *rest in zip(self, *operands, strict=False))

    return call


class Column:
    """A vector of symbols, or a matrix whose entries are columns. In an operation with a symbol it must come first."""

    def __init__(self, entries: Iterable[Any]) -> None:
        self._entries = list(entries)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def sum(self, dim: int) -> Any:
        return functools.reduce(operator.add, self)

    def all(self, dim: int) -> Any:
        return functools.reduce(operator.and_, self)

    __add__, __sub__, __mul__, __and__ = map(_entry_by_entry, ("__add__", "__sub__", "__mul__", "__and__"))
    __lt__, __gt__ = map(_entry_by_entry, ("lt", "gt"))
    eq, to, where, minimum = map(_entry_by_entry, ("eq", "to", "where", "minimum"))
    abs, sign, sqrt = map(_entry_by_entry, ("abs", "sign", "sqrt"))


Vector = Any  # a `Column` or a tensor


def outer(x: Vector) -> Vector:
    return x[:, None] * x if isinstance(x, Tensor) else Column(x * each for each in x)


def times(symmetric: Vector, x: Vector) -> Vector:
    """Multiplies a symmetric matrix by a vector. It avoids matmul, which autocast or TF32 would round."""
    return (symmetric * x).sum(1) if isinstance(x, Tensor) else Column((row * x).sum(0) for row in symmetric)


def diagonal(matrix: Vector) -> Vector:
    if isinstance(matrix, Tensor):
        return matrix.diagonal(0, 0, 1).movedim(-1, 0)
    return Column(list(row)[index] for index, row in enumerate(matrix))


def inverse(symmetric: Vector, on_diagonal: Tensor) -> Vector:
    """Inverts `symmetric` after adding `on_diagonal` to its diagonal.

    A singular matrix raises no error, but gives entries that are huge or not finite.
    """
    size = len(symmetric)
    if isinstance(symmetric, Tensor):
        last = symmetric.movedim((0, 1), (-2, -1))
        last = last + on_diagonal[..., None].expand(last.shape[:-1]).diag_embed()
        scale = last.detach().diagonal(0, -2, -1).rsqrt()  # Otherwise units would decide the pivots.
        scale = scale[..., None] * scale[..., None, :]
        return (torch.linalg.inv_ex(last * scale).inverse * scale).movedim((-2, -1), (0, 1))
    rows = [[each + on_diagonal if i == j else each for j, each in enumerate(row)] for i, row in enumerate(symmetric)]
    for pivot in range(size):  # The sweep operator, which leaves minus the inverse.
        column, scale = list(rows[pivot]), rows[pivot][pivot].reciprocal()
        for i, j in itertools.combinations_with_replacement(range(size), 2):
            if pivot in (i, j):
                rows[i][j] = rows[j][i] = -scale if i == j else column[i + j - pivot] * scale
            else:
                rows[i][j] = rows[j][i] = rows[i][j] - column[i] * scale * column[j]
    return Column(Column(-each for each in row) for row in rows)


def how_many(flags: Vector, real: torch.dtype) -> Tensor:
    if isinstance(flags, Tensor):
        return flags.sum(0, dtype=real)
    count = torch.zeros_like(next(iter(flags)), dtype=real)
    for flag in flags:
        count = (count + 1).where(flag, count)  # On a GPU this is one instruction, where a cast is two.
    return count


def masked(x: Vector, flags: Vector, real: torch.dtype, factor: Vector = 1) -> Vector:
    """Returns x * factor where `flags` is set, and 0 elsewhere. All the operands must be finite.

    On a GPU a multiplication is faster than a select, as long as there is a register for each flag.
    """
    return x * flags.to(real) * factor if len(x) <= 24 else (x * factor).where(flags, 0)


def slots_of(x: Vector) -> Vector:
    """Returns the indices 0, 1, 2, ... along the vector, in its dtype."""
    if isinstance(x, Tensor):
        return torch.arange(len(x), dtype=x.dtype, device=x.device).view(-1, *[1] * (x.ndim - 1))
    return Column(torch.full_like(each, index) for index, each in enumerate(x))


def at_slot(x: Vector, slot: Tensor, most: int) -> Tensor:
    """Returns the entry of `x` at `slot`, a float holding a whole number. Outside 0 to `most` it gives any entry."""
    if isinstance(x, Tensor):
        return x.gather(0, slot.long().clamp(0, most)[None])[0]
    found, *others = list(x)[: most + 1]
    for index, each in enumerate(others, 1):
        found = each.where(slot == index, found)
    return found  # type: ignore[no-any-return]


def exchanges(size: int) -> Iterator[tuple[int, int]]:
    """Yields the comparator pairs of Batcher's merge exchange, a sorting network for any number of values."""
    strides = [1 << level for level in reversed(range((size - 1).bit_length()))]
    for rank, stride in enumerate(strides):
        for distance, bit in [(stride, 0), *((larger - stride, stride) for larger in strides[:rank])]:
            yield from ((low, low + distance) for low in range(size - distance) if low & stride == bit)


def in_order(x: Vector) -> Vector:
    """Sorts a vector that contains no NaN."""
    if isinstance(x, Tensor):
        return x.sort(0).values
    values = list(x)
    for low, high in exchanges(len(values)):
        values[low], values[high] = lesser_of(values[low], values[high]), greater_of(values[low], values[high])
    return Column(values)


def in_order_with(keys: Vector, riders: Vector, are_whole: bool = False) -> tuple[Vector, Vector]:
    """Sorts `keys` as `in_order` does, and reorders `riders` in the same way.

    If `are_whole`, the riders are small whole numbers and are swapped by arithmetic. That is exact, and a GPU runs it
    in parallel with the comparisons.
    """
    if isinstance(keys, Tensor):
        ordered, order = keys.sort(0)
        return ordered, riders.gather(0, order)
    values, others = list(keys), list(riders)
    for low, high in exchanges(len(values)):
        swaps, a, b = values[low] > values[high], others[low], others[high]
        values[low], values[high] = lesser_of(values[low], values[high]), greater_of(values[low], values[high])
        moved = swaps.to(a.dtype) * (b - a)
        others[low], others[high] = (a + moved, b - moved) if are_whole else (b.where(swaps, a), a.where(swaps, b))
    return Column(values), Column(others)


def ends_of_ties(ordered: Vector) -> tuple[Vector, Vector]:
    """Returns, for each slot of a sorted vector, the first and the last slot that hold the same value."""
    if isinstance(ordered, Tensor):
        rows = ordered.movedim(0, -1).contiguous()
        less, not_more = (searchsorted(rows, rows, side, True) for side in (False, True))
        return less.movedim(-1, 0).to(rows.dtype), (not_more - 1).movedim(-1, 0).to(rows.dtype)
    ties = [(a == b).to(a.dtype) for a, b in itertools.pairwise(ordered)]
    none = torch.zeros_like(ties[0])
    earlier, later = (
        list(itertools.accumulate(each, lambda run, tie: tie * run + tie, initial=none)) for each in (ties, ties[::-1])
    )
    return slots_of(ordered) - Column(earlier), slots_of(ordered) + Column(later[::-1])

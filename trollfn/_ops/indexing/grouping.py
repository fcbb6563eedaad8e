"""Finds the members of each group, for the statistics whose window is a whole group."""

import torch
from torch import Tensor

from trollfn._cached import cached_property
from trollfn._eager.basics import is_capturing, taken
from trollfn._eager.segments import numbers_of
from trollfn._ir.portable import searchsorted, stably_sorted
from trollfn._ops.indexing.groups import countable_range, counted_members, group_places_op

_LEAST_COUNTED = 2**16  # One sort of fewer ids takes less time than the many launches of a counting sort.


def _inverse(permutation: Tensor) -> Tensor:
    positions = torch.arange(permutation.shape[-1], device=permutation.device)
    return permutation.scatter(-1, permutation, positions.expand(permutation.shape))


def _products(a: Tensor, b: Tensor) -> Tensor:
    return (a.movedim(0, -2) @ b.movedim(0, -1)).movedim((-2, -1), (0, 1))


def _span(ids: Tensor) -> int:
    least, greatest = torch.stack([ids.amin(), ids.amax()]).tolist()  # `aminmax` would copy a transposed tensor.
    return int(greatest - least)


class Grouping:
    """The groups along the last dimension of `ids`. Those of each row are numbered from 0, in the order of their ids.

    order: the positions, sorted stably by group.
    numbers: the group of each entry of `order`.
    """

    def __init__(self, ids: Tensor) -> None:
        ids = ids.long().contiguous()
        if torch.compiler.is_compiling() or ids.numel() < _LEAST_COUNTED:
            ordered, self.order = stably_sorted(ids)
        else:
            places, ordered = group_places_op(ids, "cross")
            self.order = _inverse(places)
        self.numbers = numbers_of(ordered).contiguous()

    @cached_property
    def edges(self) -> Tensor:
        """Group g is `order[edges[g] : edges[g + 1]]`. Counting the groups syncs the device.

        A row that has fewer groups than another ends in empty ones.
        """
        numbers, count = self.numbers, self.numbers.shape[-1]
        if not (torch.compiler.is_compiling() or is_capturing(numbers)):
            count = int(torch.func.debug_unwrap(numbers[..., -1]).max()) + 1  # Under vmap, the batch shares one count.
        wanted = torch.arange(count + 1, dtype=numbers.dtype, device=numbers.device)
        return searchsorted(numbers, wanted.expand(*numbers.shape[:-1], -1).contiguous(), False, False)

    @cached_property
    def _places(self) -> Tensor:
        return _inverse(self.order)

    @cached_property
    def _own_numbers(self) -> Tensor:
        return self.unsorted(self.numbers)

    def sorted(self, x: Tensor) -> Tensor:
        return taken(x, self.order)

    def unsorted(self, x: Tensor) -> Tensor:
        return taken(x, self._places)

    def spread(self, per_group: Tensor) -> Tensor:
        """Gives each position the value of its group."""
        return taken(per_group, self._own_numbers)

    def sums(self, x: Tensor) -> Tensor:
        totals = x.new_zeros((*x.shape[:-1], self.edges.shape[-1] - 1))
        return totals.scatter_add(-1, self._own_numbers.long().expand(x.shape), x)

    def products(self, a: Tensor, b: Tensor) -> Tensor:
        """Returns each group's sum of `a[i] * b[j]`, as [i, j, ..., group].

        Groups are cut into blocks of their mean size, for one batched product. Padding those at most doubles the work.
        """
        numbers, edges, count = self.numbers.long(), self.edges, self.edges.shape[-1] - 1
        size, position = -(-a.shape[-1] // count), torch.arange(a.shape[-1], device=a.device)
        blocks = (edges.diff() + (size - 1)) // size
        slots = position + taken((blocks.cumsum(-1) - blocks) * size - edges[..., :-1], numbers)
        owners = numbers.new_zeros((*numbers.shape[:-1], 2 * count)).scatter(-1, slots // size, numbers)
        places, empty = self.unsorted(slots).expand(a.shape), a.new_zeros((*a.shape[:-1], 2 * count * size))
        of_blocks = _products(*[empty.scatter(-1, places, each).unflatten(-1, (-1, size)) for each in (a, b)])
        totals = a.new_zeros((*of_blocks.shape[:-1], count))
        return totals.scatter_add(-1, owners.expand(of_blocks.shape), of_blocks)


class OneGroup:
    """Stands for a `Grouping` in which each row of `like` is one group. Nothing has to move."""

    def __init__(self, like: Tensor) -> None:
        self._length, leading = like.shape[-1], (None,) * (like.ndim - 1)
        self.order = torch.arange(self._length, device=like.device)[leading]
        self.edges = (torch.arange(2, device=like.device) * self._length)[leading]

    def sorted(self, x: Tensor) -> Tensor:
        return x

    def spread(self, per_group: Tensor) -> Tensor:
        return per_group.expand(*per_group.shape[:-1], self._length)

    def sums(self, x: Tensor) -> Tensor:
        return x.sum(-1, keepdim=True)

    def products(self, a: Tensor, b: Tensor) -> Tensor:
        return _products(a, b).unsqueeze(-1)


def members_of(ids: Tensor) -> tuple[Tensor, Tensor]:
    """Returns an `order` and `edges` like those of a `Grouping`, but any group may be empty. It syncs the device."""
    ids = ids.long().contiguous()
    if ids.numel() >= _LEAST_COUNTED and (countable := countable_range(ids)) is not None:
        return counted_members(ids, *countable)
    grouping = Grouping(ids)
    return grouping.order, grouping.edges


def as_int16(ids: Tensor) -> Tensor:
    """Returns int16 ids for the same groups, in rows that are no longer than 2^15. It may sync the device."""
    if ids.itemsize > 2:
        ids = ids.long()
        if is_capturing(ids) or _span(ids) >= 2**16:  # Ids that lie closer together differ in their lowest 16 bits.
            grouping = Grouping(ids)
            ids = grouping.unsorted(grouping.numbers)
    return ids.to(torch.int16)

"""Turns what a piece has changed into the next state. Nothing is written until the whole piece has succeeded."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from trollfn._ir.records import compilable
from trollfn._streaming.history import Entry, State


@compilable
class Update(NamedTuple):
    """The next entry of one call. It is `values`, or with groups, `whole` with those values in its `rows`."""

    values: Entry
    rows: Tensor | None = None
    whole: Entry | None = None

    def applied(self) -> Entry:
        if self.rows is None or self.whole is None:
            return self.values
        return {
            name: self.whole[name].index_copy(-2, self.rows, each) if each.ndim else each
            for name, each in self.values.items()
        }

    def written_into(self, old: Entry) -> Entry:
        """Works like `applied`, but keeps each of the `old` tensors that has the right shape."""
        if self.rows is None or self.whole is None:
            return {name: _overwritten(old.get(name), each) for name, each in self.values.items()}
        for name, each in self.values.items():
            if each.ndim:
                self.whole[name].index_copy_(-2, self.rows, each)
        return self.whole


def _overwritten(old: Tensor | None, new: Tensor) -> Tensor:
    return old.copy_(new) if old is not None and (old.shape, old.dtype) == (new.shape, new.dtype) else new


def with_separate_memory(state: State) -> State:
    """Copies the tensors that share memory, as the windows of one input do in the state of a fused function."""
    seen: set[int] = set()

    def separate(tensor: Tensor) -> Tensor:
        if not isinstance(tensor, Tensor):  # The call that reads it reports that.
            return tensor
        storage = tensor.untyped_storage()
        is_shared = storage.nbytes() > tensor.nbytes or storage.data_ptr() in seen
        seen.add(storage.data_ptr())
        return tensor.clone() if is_shared else tensor

    return {key: {name: separate(each) for name, each in entry.items()} for key, entry in state.items()}


def next_state(updates: dict[str, Update]) -> State:
    return {key: each.applied() for key, each in updates.items()}


def require_no_gradient(entries: Iterable[Entry]) -> None:
    if any([each.requires_grad for entry in entries for each in entry.values()]):  # noqa: C419  (for torch.compile)
        raise ValueError("stream: inplace=True takes no gradient, but a call needs one. Use torch.no_grad() around it")


def written_in_place(state: State, updates: dict[str, Update]) -> State:
    """Writes the updates into the tensors of `state`, and returns their entries."""
    require_no_gradient([each.values for each in updates.values()])
    with torch.no_grad():
        return {key: each.written_into(state.get(key, {})) for key, each in updates.items()}

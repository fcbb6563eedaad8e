"""Turns what a piece has changed into the next state. Nothing is written until the whole piece has succeeded."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from trollfn._frontend.bad_times import may_not_raise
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

    def targets(self, old: Entry) -> Entry:
        """Returns the tensors that the values can be written into."""
        if self.whole is not None:
            return {name: each for name, each in self.whole.items() if each.ndim}
        forms = {name: (each.shape, each.dtype) for name, each in self.values.items()}
        return {name: each for name, each in old.items() if forms.get(name) == (each.shape, each.dtype)}

    def written_into(self, targets: Entry) -> Entry:
        if self.rows is None:
            return self.values | {name: each.copy_(self.values[name]) for name, each in targets.items()}
        return self.values | {
            name: each.index_copy_(-2, self.rows, self.values[name]) for name, each in targets.items()
        }


def ends_with(longer: Tensor, shorter: Tensor) -> bool:
    """Returns whether the last steps of one window are those of another."""
    tail = longer[..., -shorter.shape[-1] :]
    return tail.shape == shorter.shape and bool(((tail == shorter) | ((tail != tail) & (shorter != shorter))).all())


def _separate_what_differs(updates: dict[str, Update], targets: State) -> None:
    """The windows of one input share memory in a fused function's state. Those that are to differ get their own."""
    windows = [(key, name, each) for key, entry in targets.items() for name, each in entry.items() if each.ndim]
    longest: dict[int, tuple[Update, str]] = {}  # by the address of the newest step
    for key, name, target in sorted(windows, key=lambda each: -each[2].shape[-1]):
        newest = target.data_ptr() + (target.shape[-1] - 1) * target.stride(-1) * target.itemsize
        other, other_name = longest.setdefault(newest, (update := updates[key], name))
        if other is not update or other_name != name:
            has_same_rows = other.rows is None or update.rows is None or torch.equal(other.rows, update.rows)
            if not (has_same_rows and ends_with(other.values[other_name], update.values[name])):
                targets[key][name] = target.clone()


def next_state(updates: dict[str, Update]) -> State:
    return {key: each.applied() for key, each in updates.items()}


def require_no_gradient(entries: Iterable[Entry]) -> None:
    if any([each.requires_grad for entry in entries for each in entry.values()]):  # noqa: C419  (for torch.compile)
        raise ValueError("stream: inplace=True takes no gradient, but a call needs one. Use torch.no_grad() around it")


def written_in_place(state: State, updates: dict[str, Update]) -> State:
    """Writes the updates into the tensors of `state`, and returns their entries."""
    require_no_gradient([each.values for each in updates.values()])
    targets = {key: each.targets(state.get(key, {})) for key, each in updates.items()}
    if not any([may_not_raise(each) for entry in targets.values() for each in list(entry.values())[:1]]):  # noqa: C419
        _separate_what_differs(updates, targets)
    # Only in inference mode may a state be written that was made in it.
    with torch.no_grad() if torch.compiler.is_compiling() else torch.inference_mode():
        return {key: each.written_into(targets[key]) for key, each in updates.items()}

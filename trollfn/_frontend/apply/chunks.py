"""Running the function of `rolling_apply` on one chunk of windows after another, in bounded memory.

Nothing that a chunk allocates should outlive it. Even a small tensor that is left between the large ones of two chunks
keeps the C library from using their memory again. So results are copied into tensors that are allocated once, and a
chunk's part of autograd's graph is dropped, and computed again in the backward pass.
"""

import functools
from collections.abc import Callable, Sequence
from math import nan
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._C._functorch import get_interpreter_stack
from torch.utils import _pytree as pytree

from trollfn._eager.basics import taken
from trollfn._frontend import checks
from trollfn._frontend.apply.recompute import Part, Term, part_of, with_gradient_of
from trollfn._frontend.apply.recording import Recording, may_record, recorded


class Layout(NamedTuple):
    """How windows are read from a list of tensors, which all have time last.

    The list starts with the `series`, each with one NaN added at both ends. The other tensors have a value for each
    output: whether its window is used, the position of its first slot, and perhaps the two bounds of what it covers.
    """

    series: int
    slots: int
    spacing: tuple[int, int] | None  # the first output's first slot and the step to the next's, if those are even

    def parts(self, chunk: slice, tensors: Sequence[Tensor]) -> list[Part]:
        """What a chunk of outputs reads of each tensor."""
        covered = None
        if self.spacing is not None:
            (first, step), length = self.spacing, tensors[0].shape[-1]
            start, stop = 1 + first + chunk.start * step, 1 + first + (chunk.stop - 1) * step + self.slots
            start = min(max(start, 0), length - 1)
            covered = slice(start, min(max(stop, start + 1), length))  # It keeps the NaN at an end that it passes.
        return [*[covered] * self.series, *[chunk] * (len(tensors) - self.series)]

    def windows(self, covered: Part, pieces: Sequence[Tensor]) -> list[Tensor]:
        """A batch of windows for each series, from those parts of the tensors. `covered` is that of the series."""
        is_used, starts, *bounds = [each[..., None] for each in pieces[self.series :]]
        position = starts + torch.arange(self.slots, device=starts.device)
        place = (position + (1 if covered is None else 1 - covered.start)).clamp(0, pieces[0].shape[-1] - 1)
        batches = [each[..., place] if place.ndim == 2 else _gathered(each, place) for each in pieces[: self.series]]
        if bounds:
            is_inside = (bounds[0] <= position) & (position < bounds[1])
            batches = [each.where(is_inside, nan) for each in batches]
        return [each.where(is_used, 1) for each in batches]


def _gathered(x: Tensor, places: Tensor) -> Tensor:
    """`places` are [..., output, slot]."""
    return torch.unflatten(taken(x, places.flatten(-2)), -1, places.shape[-2:])


def checked_result(result: Any, batch: Tensor) -> Any:
    shape = batch.shape
    for each in pytree.tree_leaves(result) or [result]:
        if not isinstance(each, Tensor) or each.shape != shape[:-1]:
            allowed = f"a tensor of shape {tuple(shape[:-1])} or a pytree of those, for windows of shape {tuple(shape)}"
            raise checks.wrong_value("rolling_apply", "fn's result", allowed, each)
    return result


def _replayed(recording: Recording, layout: Layout, parts: Sequence[Part], *tensors: Tensor) -> list[Tensor]:
    """A chunk's results, from its parts of the layout's tensors and then the tensors that the function captured."""
    windows = layout.windows(parts[0], tensors[: len(parts)])
    return [each.to(windows[0].dtype) for each in recording.replay(windows, tensors[len(parts) :])]


class _Results:
    """Those of all chunks so far, and what the backward pass needs to compute them again."""

    def __init__(self, fn: Callable[..., Any], layout: Layout, tensors: Sequence[Tensor]) -> None:
        self._fn, self._layout, self._tensors = fn, layout, tensors
        self._leaves: list[Tensor] = []
        self._structure: Any = None
        self._captured: list[Tensor] = []
        self._recordings: list[tuple[slice, Recording]] = []
        self._records = may_record(tensors[0])

    def _of_chunk(self, windows: list[Tensor], chunk: slice) -> Any:
        """The function's result, which is detached if the backward pass can compute it again."""
        if not self._records:
            return self._fn(*windows)
        result, recording, captured = recorded(self._fn, windows)
        leaves = pytree.tree_leaves(checked_result(result, windows[0]))
        # Under a transform, a tensor does not tell whether an outer level wants its gradient.
        may_need_grad = any(each.requires_grad for each in leaves) or bool(get_interpreter_stack())
        captures_others = self._recordings and list(map(id, captured)) != list(map(id, self._captured))
        if recording is None or captures_others or not may_need_grad:
            self._records = False  # From here on, autograd keeps whatever it needs.
            return result
        last = self._recordings[-1][1] if self._recordings else None
        self._recordings.append((chunk, last if last is not None and last == recording else recording))
        self._captured = captured
        return pytree.tree_map(Tensor.detach, result)

    def add(self, chunk: slice) -> None:
        parts = self._layout.parts(chunk, self._tensors)
        windows = self._layout.windows(parts[0], list(map(part_of, self._tensors, parts)))
        result = checked_result(self._of_chunk(windows, chunk), windows[0])
        leaves, structure = pytree.tree_flatten(result)
        if self._structure is None:
            self._structure, shape = structure, (*windows[0].shape[:-2], self._tensors[-1].shape[-1])
            # Under vmap, a tensor that is made from a result has its batch dimension.
            self._leaves = [each.new_empty(shape, dtype=windows[0].dtype) for each in leaves]
        if structure != self._structure:
            raise checks.wrong_value("rolling_apply", "fn's result", "of one structure for all windows", result)
        for whole, leaf in zip(self._leaves, leaves, strict=True):
            whole[..., chunk] = leaf

    def _term(self, chunk: slice, recording: Recording) -> Term:
        parts = self._layout.parts(chunk, self._tensors)
        function = functools.partial(_replayed, recording, self._layout, parts)
        return Term(function, [*parts, *[None] * len(self._captured)], [chunk] * len(self._leaves))

    def whole(self) -> Any:
        terms = [self._term(*each) for each in self._recordings]
        leaves = with_gradient_of(terms, [*self._tensors, *self._captured], self._leaves) if terms else self._leaves
        return self._structure.unflatten(leaves)


def _unrolled(fn: Callable[..., Any], layout: Layout, tensors: Sequence[Tensor], size: int) -> Any:
    """For the compiler, which plans its own memory. One graph serves all lengths that have as many chunks."""
    series, others = tensors[: layout.series], tensors[layout.series :]
    results, done = [], 0
    while done < tensors[-1].shape[-1]:
        windows = layout.windows(None, [*series, *[each[..., done : done + size] for each in others]])
        results.append(checked_result(fn(*windows), windows[0]))
        done += size
    return pytree.tree_map(lambda *chunks: torch.cat(chunks, -1), *results)


def in_chunks(fn: Callable[..., Any], layout: Layout, tensors: Sequence[Tensor], size: int) -> Any:
    """The results of `fn` for all outputs, of which a chunk has `size`."""
    outputs = tensors[-1].shape[-1]
    if outputs <= size:
        windows = layout.windows(None, tensors)
        return checked_result(fn(*windows), windows[0])
    if torch.compiler.is_compiling():
        return _unrolled(fn, layout, tensors, size)
    results = _Results(fn, layout, tensors)
    for start in range(0, outputs, size):
        results.add(slice(start, min(start + size, outputs)))
    return results.whole()

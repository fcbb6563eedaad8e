"""Runs the compiled kernels for windows that hold a whole row, or a whole group within it.

All the outputs of such a window come from one state. So that state is merged once, and then finished at each position.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from trollfn._backends import fallback
from trollfn._backends.choice import kernels_for
from trollfn._ir.monoids import Backward, Monoid, Place, Reduction, TwoPasses, Values
from trollfn._ir.options import Windows
from trollfn._ir.windows import Folds, WindowSpec

Tensors = Sequence[Tensor]
Numbers = Sequence[float]

LARGEST_GROUP = 2**14  # One lane or thread walks through a whole group.
_FOLD = 128  # This many positions, or states, are merged into one at a time. A GPU needs many folds to keep busy.


def _total(reduction: Reduction, inputs: Tensors, numbers: Numbers) -> Tensors:
    """Returns the fields of the state of each whole row, with a last dimension of size 1."""
    x, size = inputs[0], min(inputs[0].shape[-1], _FOLD)
    firsts = x[..., ::size]
    planes = [torch.empty_like(firsts, dtype=dtype) for dtype in reduction.fields]
    kernels_for(x, "reduce").write_folds(planes, reduction, inputs, Folds(0, size, size), numbers)
    return planes if size == x.shape[-1] else _total(reduction.of_states, planes, numbers)


@functools.lru_cache(maxsize=1024)
def _finishing(reduction: Reduction, kept: tuple[int, ...]) -> Reduction:
    """Returns a reduction that merges nothing, and gives the `kept` outputs of a state that is among its sides."""
    count = len(reduction.fields)

    def finish(unused: Tensor, place: Place) -> Values:
        state, sides = place.sides[:count], place.sides[count:]
        outputs = reduction.finish(state, place.own, sides, [place.position], place.numbers)
        return [outputs[index] for index in kept]

    nothing = Monoid(lambda x, *others: x, lambda old, new: new, exact=reduction.monoid.exact)
    dtypes, sides = (reduction.inputs, reduction.real, reduction.index), (*reduction.fields, *reduction.sides)
    return Reduction(nothing, *dtypes, finish=finish, sides=sides, numbers=reduction.numbers)


def _reduce_rows(outputs: Tensors, reduction: Reduction, inputs: Tensors, sides: Tensors, numbers: Numbers) -> None:
    x, total = inputs[0], _total(reduction, inputs, numbers)
    stored = [each if each.stride(-1) else each[..., 0].unsqueeze(-1) for each in outputs]  # Some may be expanded.
    for length in {each.shape[-1] for each in stored}:
        kept = tuple([index for index, each in enumerate(stored) if each.shape[-1] == length])
        own, beside = ([each.expand(x.shape)[..., :length] for each in group] for group in (inputs, [*total, *sides]))
        targets, finishing = [stored[index] for index in kept], _finishing(reduction, kept)
        kernels_for(x, "reduce").write(targets, (finishing,), own, WindowSpec(0, 0), numbers, beside)


class WholeGroups(NamedTuple):
    """A `Reducer` whose windows are groups. Group g holds the positions `order[edges[g] : edges[g + 1]]`.

    Without those, each row is one group.
    """

    order: Tensor | None = None
    edges: Tensor | None = None

    def _launch(
        self, outputs: Tensors, reduction: Reduction, inputs: Tensors, sides: Tensors, numbers: Numbers
    ) -> None:
        x = inputs[0]
        if self.order is None or self.edges is None:
            _reduce_rows(outputs, reduction, inputs, sides, numbers)
        else:
            members = [each.expand(*x.shape[:-1], -1) for each in (self.order, self.edges)]
            kernels_for(x, "kernels.groups").write(outputs, reduction, inputs, sides, members, numbers)

    def reduce(
        self, outputs: Tensors, reductions: tuple[Reduction, ...], inputs: Tensors, windows: Windows, numbers: Numbers
    ) -> None:
        def launch(outputs: Tensors, reductions: tuple[Reduction, ...], sides: Tensors) -> None:
            (reduction,) = reductions
            self._launch(outputs, reduction, inputs, sides, numbers)

        fallback.write(launch, outputs, reductions)

    def reduce_gradient(
        self,
        outputs: Tensors,
        forms: Sequence[Backward],
        grads: Tensors,
        inputs: Tensors,
        windows: Windows,
        numbers: Numbers,
    ) -> None:
        """It takes only `TwoPasses`. A group is its own transpose: the windows that hold a member are its members'."""

        def launch(form: Backward) -> None:
            assert isinstance(form, TwoPasses)
            planes = [torch.empty_like(outputs[0], dtype=dtype) for dtype in form.first.outputs]
            self._launch(planes, form.first, inputs, () if form.divisors else grads, numbers)
            planes, count = [*grads, *planes] if form.divisors else planes, len(form.second.inputs)
            sides = [*inputs, *planes[count:], *(outputs if form.mends else ())]
            self._launch(outputs, form.second, planes[:count], () if form.divisors else sides, numbers)

        fallback.run(inputs[0], [functools.partial(launch, each) for each in forms])

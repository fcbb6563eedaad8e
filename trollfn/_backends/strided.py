"""Every so many outputs of a reduction, without the others.

The steps between two outputs are folded into one state. A window is then some of those, after a shorter fold.
"""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from trollfn._backends.choice import backend_of, kernels_for
from trollfn._ir.monoids import Reduction
from trollfn._ir.options import Windows
from trollfn._ir.windows import Folds, WindowSpec

Tensors = Sequence[Tensor]

_SHORTEST_FOLD = 4  # Below this, the states take longer to store than every output does.
_LONGEST_FOLD = 1024  # It is merged run by run, so its rounding adds up.
_of_folds = functools.lru_cache(maxsize=1024)(Reduction.of_folds)


def stride_for(x: Tensor, windows: Windows, first: int, step: int) -> int | None:
    """For the outputs from `first` on: a divisor of `step` that `write` can take, if there is one."""
    length, size = x.shape[-1], windows.before + windows.after + 1
    if backend_of(x) == "tensor" or windows.segments is not None or windows.low is not None or size < 1:
        return None
    if size <= _LONGEST_FOLD and (first + step >= length or step >= max(size, _SHORTEST_FOLD)):
        return step
    if first or windows.after > 0:
        return None
    return next((each for each in range(min(step, _LONGEST_FOLD), _SHORTEST_FOLD - 1, -1) if step % each == 0), None)


def write(
    outputs: Tensors,
    reduction: Reduction,
    inputs: Tensors,
    sides: Tensors,
    windows: Windows,
    numbers: Sequence[float],
    first: int,
    stride: int,
) -> None:
    """The outputs from position `first` on, `stride` apart."""
    like, length, kernels = outputs[0], inputs[0].shape[-1], kernels_for(inputs[0], "reduce")
    before, after = min(windows.before, length), min(windows.after, length)
    size, count = before + after + 1, like.shape[-1]
    own = [each[..., first::stride] for each in inputs]
    position = torch.arange(first, length, min(stride, length), dtype=reduction.index, device=like.device)

    def folded(origin: int, size: int) -> list[Tensor]:
        planes = [torch.empty_like(like, dtype=dtype) for dtype in reduction.fields]
        kernels.write_folds(planes, reduction, inputs, Folds(first + origin, min(stride, length), size), numbers)
        return planes

    older: list[Tensor] = []
    if size <= _LONGEST_FOLD and (size <= stride or count == 1):
        whole, states = 1, folded(-before, size)
    else:
        whole, rest = divmod(size, stride)
        states = folded(after + 1 - stride, stride)
        if before == length:
            whole = count + 1  # Then it scans.
        elif rest:
            older = folded(-before, rest)
    sides = [*older, *own, position.expand(like.shape), *sides]
    kernels.write(outputs, (_of_folds(reduction, bool(older)),), states, WindowSpec(whole - 1, 0), numbers, sides)

"""What the statistics' op does for mad and nunique. Each comes alone in its call."""

from torch import Tensor

from trollfn._ops.windows import with_extents
from trollfn._options import Windows
from trollfn._tensor import unmerged
from trollfn._tensor.extents import extent_of

NAMES = {"mad": unmerged.mad, "nunique": unmerged.nunique}


def write(output: Tensor, x: Tensor, name: str, windows: Windows) -> None:
    for (result, chunk), extent in with_extents([output, x], windows):
        result.copy_(NAMES[name](chunk, windows, extent))


def composite(x: Tensor, name: str, windows: Windows) -> Tensor:
    return NAMES[name](x, windows, extent_of(windows))


def write_mad_gradient(output: Tensor, grad: Tensor, x: Tensor, windows: Windows) -> None:
    for (result, grad_chunk, chunk), extent in with_extents([output, grad, x], windows):
        result.copy_(unmerged.mad_gradient(grad_chunk, chunk, windows, extent))

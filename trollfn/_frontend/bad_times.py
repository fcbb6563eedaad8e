"""Series whose times cannot give an answer: those are out of order, not finite, or too coarse for their window.

The ops that read such times raise an error. They cannot in a CUDA graph or a decomposed program, so there each check
here gives a mask with one entry for each series, and the results under the mask become NaN. None is an empty mask.
"""

import torch
from torch import Tensor

from trollfn._eager import times as tensor_ops
from trollfn._eager.basics import is_capturing
from trollfn._ops.indexing.resolution import coarse_times_op


def may_not_raise(like: Tensor) -> bool:
    """A program that is being compiled may later be decomposed, or captured in a CUDA graph."""
    return torch.compiler.is_compiling() or is_capturing(like)


def either(first: Tensor | None, second: Tensor | None) -> Tensor | None:
    return second if first is None else first if second is None else first | second


def out_of_order(times: Tensor, segments: Tensor | None) -> Tensor | None:
    """Time is last. Another op reads these times, and raises if it can."""
    always_raises = times.is_cpu and torch.compiler.is_compiling() and not torch.compiler.is_exporting()
    if always_raises or not may_not_raise(times) or times.shape[-1] == 0:
        return None
    return tensor_ops.out_of_order(times, segments).any(-1, keepdim=True)


def too_coarse(
    function: str, argument: str, times: Tensor, dtype: torch.dtype, span_name: str, span: Tensor | float
) -> Tensor | None:
    """`times` were passed as `dtype`. `span` is a window or half-life: a number, or a tensor aligned to them."""
    if not times.is_floating_point() or times.shape[-1] == 0:
        return None
    if isinstance(span, Tensor):
        spans = span.detach().to(times.dtype)
    else:  # As a factor a number stays symbolic, so one graph serves all its values.
        spans = times.new_ones((1,) * times.ndim) * (span * 1.0 if isinstance(span, int) else span)
    if spans.shape[-1] == 1 and argument == "times":  # Only the time furthest from 0 matters then.
        times = torch.maximum(times.amax(-1, keepdim=True), -times.amin(-1, keepdim=True))
    mask: Tensor = coarse_times_op(times, spans, dtype, function, argument, span_name)
    return mask if may_not_raise(times) else None

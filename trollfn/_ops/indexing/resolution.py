"""Defines the op that rejects float times whose dtype is too coarse to resolve a window or a half-life."""

import math

import torch
from torch import Tensor

from trollfn._eager.basics import is_capturing
from trollfn._eager.times import too_coarse
from trollfn._ops.registration import define_constant


def _allocate(times: Tensor, spans: Tensor, *rest: object) -> Tensor:
    batch = torch.broadcast_tensors(times, spans)[0].shape[:-1]
    return times.new_empty((*batch, 1), dtype=torch.bool)


def _composite(times: Tensor, spans: Tensor, dtype: torch.dtype, *names: str) -> Tensor:
    return too_coarse(times, spans, dtype).any(-1, keepdim=True)


def _write(
    output: Tensor, times: Tensor, spans: Tensor, dtype: torch.dtype, function: str, argument: str, span_name: str
) -> None:
    output.copy_(_composite(times, spans, dtype))
    if is_capturing(times) or not output.any():
        return
    wrong = too_coarse(times, spans, dtype)
    time, span = (each.expand(wrong.shape)[wrong][0].item() for each in (times, spans))
    spacing = math.ldexp(torch.finfo(dtype).eps, math.frexp(time)[1] - 1)
    remedy = "as int64, or as float64 counted from a nearer origin" if dtype == torch.float64 else "as int64 or float64"
    raise ValueError(
        f"{function}: {argument} is too coarse for a {span_name} of {span:g}: near {time:g}, neighbouring {dtype}"
        f" values lie {spacing:g} apart. Create {argument} {remedy}, since a later cast cannot bring lost digits back"
    )


# `times` have been widened from `dtype`. The op raises if they are too coarse. Where it cannot raise, it returns which
# series are too coarse.
coarse_times_op = define_constant(
    "coarse_times(Tensor times, Tensor spans, ScalarType dtype, str function, str argument, str span_name) -> Tensor",
    allocate=_allocate,
    write=_write,
    composite=_composite,
)

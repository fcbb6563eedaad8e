"""Runs a fallback when a float32 kernel sets a flag to report a value outside its safe range.

The host cannot read the flag without synchronising. Where it must not, it launches the fallback's kernels anyway, and
they return at once unless the flag is set.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from trollfn_kernels.triton.runtime import plans


def _with_flag(work: Callable[[], None], flag: plans.Flag) -> None:
    token = plans.FLAG.set(flag)
    try:
        work()
    finally:
        plans.FLAG.reset(token)


def with_fallback(first: Callable[[], None], again: Callable[[], None], like: Tensor, may_sync: bool) -> None:
    flag = like.new_zeros((), dtype=torch.int32)
    _with_flag(first, plans.Flag(flag, is_condition=False))
    if not may_sync or (like.is_cuda and torch.cuda.is_current_stream_capturing()):
        _with_flag(again, plans.Flag(flag, is_condition=True))
    elif flag:
        again()

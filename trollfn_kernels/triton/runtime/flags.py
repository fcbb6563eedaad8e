"""The flag that a float32 kernel raises if it meets a value out of range, and the fallback that then runs.

The host could not read the flag without a sync. So it launches the fallback's kernels anyway, and they return at once.
"""

import functools
from collections.abc import Callable

import torch

from trollfn import _replays as replays
from trollfn_kernels.triton.runtime import plans
from trollfn_kernels.triton.runtime.launching import Group

Work = Callable[[Group], None]


def _with_flag(work: Work, is_condition: bool, tensors: Group) -> None:
    """The flag is the last of the tensors."""
    token = plans.FLAG.set(plans.Flag(tensors[-1], is_condition))
    try:
        work(tensors[:-1])
    finally:
        plans.FLAG.reset(token)


def _and_a_flag(tensors: Group) -> Group:
    return [*tensors, tensors[0].new_zeros((), dtype=torch.int32)]


def with_fallback(first: Work, again: Work, tensors: Group, may_sync: bool) -> None:
    flagged = _and_a_flag(tensors)
    if may_sync and not (tensors[0].is_cuda and torch.cuda.is_current_stream_capturing()):
        _with_flag(first, False, flagged)
        replays.forbid()
        if flagged[-1].item():
            again(tensors)
        return
    steps = [replays.replayable(functools.partial(_with_flag, work, work is again), flagged) for work in (first, again)]

    def replay(others: Group) -> None:
        others = _and_a_flag(others)
        for step in steps:
            step(others)

    replays.record(replays.Recorded(replay, tensors))

"""Repeating a call on a CPU. Checking and planning a short series takes ten times as long as its kernel does.

So a call that came to one launch, straight from its inputs to its outputs, is remembered with its arguments and the
inputs' layouts. No public function changes its op's result in place, which a replay would miss.
"""

import functools
import marshal
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

from trollfn._ops.backend import backend_of, engines
from trollfn._ops.registration import may_skip_dispatch

_PLAIN = frozenset([int, float, bool, str, type(None)])


def key_of(values: tuple[Any, ...]) -> bytes | None:
    """None unless they are all plain. Unlike `==`, it tells 1 from True, and 0.0 from -0.0."""
    return marshal.dumps(values, 2) if _PLAIN.issuperset(map(type, values)) else None


@functools.lru_cache(maxsize=1024)
def remembered(*call: Hashable) -> list[Any]:
    """Where what is known of a call is kept. It is empty until the call has been made."""
    return []


def may_repeat(inputs: Sequence[Any]) -> bool:
    if torch.compiler.is_compiling() or not inputs:
        return False
    for each in inputs:
        if type(each) is not Tensor or not each.is_cpu:
            return False
    return may_skip_dispatch(inputs)


def repeated(call: Hashable, inputs: Sequence[Tensor], work: Callable[[], list[Any]]) -> list[Any]:
    """The outputs of `work()`. `call` stands for all that it depends on, but for the inputs."""
    slot = remembered(call, *[(each.shape, each.stride(), each.dtype) for each in inputs])
    if slot:
        return slot[0](inputs) if slot[0] and backend_of(inputs[0]) == "llvm" else work()
    replays = engines("llvm", "replays")
    with replays.recording() as launches:
        outputs = work()
    if launches:
        are_tensors = all(isinstance(each, Tensor) for each in outputs)
        slot[:] = [replays.replay_of(launches[0], outputs, inputs) if are_tensors else None]
    return outputs

"""Repeating a call. Checking and planning a short series takes up to ten times as long as its kernel does.

So a call that came to one launch, straight from its inputs to its outputs, is remembered with its arguments and the
inputs' layouts. No public function changes its op's result in place, which a replay would miss.
"""

import functools
import marshal
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

from trollfn import _replays as replays
from trollfn._ops.backend import switch
from trollfn._ops.registration import may_skip_dispatch

Replay = Callable[[Sequence[Tensor]], list[Tensor]]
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
        if type(each) is not Tensor:
            return False
    return may_skip_dispatch(inputs)


def slot_for(call: Hashable, inputs: Sequence[Tensor]) -> list[Any]:
    """`call` stands for all that the work depends on, but for the inputs. A GPU's kernel knows their alignment too."""
    layouts = [(each.shape, each.stride(), each.dtype, each.device, each.data_ptr() % 16) for each in inputs]
    return remembered(call, switch(), *layouts)


def repeated(
    slot: list[Any], inputs: Sequence[Tensor], work: Callable[[], list[Any]], offers: Sequence[Replay] = ()
) -> list[Any]:
    """The outputs of `work()`, which may leave a replay of its own among the `offers`."""
    if slot:
        return slot[0](inputs) if slot[0] else work()
    with replays.recording() as launches:
        outputs = work()
    is_replayable = launches and all(isinstance(each, Tensor) for each in outputs)
    slot[:] = [replays.replay_of(launches[0], outputs, inputs) if is_replayable else next(iter(offers), None)]
    return outputs

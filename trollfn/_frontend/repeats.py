"""Repeating a call. Checking and planning a short series takes up to ten times as long as its kernel does.

So a call that came to one launch, straight from its inputs to its outputs, is remembered with its arguments and the
inputs' layouts. No public function changes its op's result in place, which a replay would miss.

If autograd records the call, its replay leaves the same graph behind, whose backward pass is repeated in the same way.
"""

import functools
import marshal
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

from trollfn import _replays as replays
from trollfn._ops.backend import switch
from trollfn._ops.dispatch_guards import is_plain, is_recorded
from trollfn._ops.tape import Rule, on_tape

Group = Sequence[Tensor]
Replay = Callable[[Group], list[Tensor]]
_PLAIN = frozenset([int, float, bool, str, type(None)])


def key_of(values: tuple[Any, ...]) -> bytes | None:
    """None unless they are all plain. Unlike `==`, it tells 1 from True, and 0.0 from -0.0."""
    return marshal.dumps(values, 2) if _PLAIN.issuperset(map(type, values)) else None


@functools.lru_cache(maxsize=1024)
def remembered(*call: Hashable) -> list[Any]:
    """Where what is known of a call is kept. It is empty until the call has been made."""
    return []


def are_plain(inputs: Sequence[Any]) -> bool:
    if torch.compiler.is_compiling() or not inputs:
        return False
    for each in inputs:
        if type(each) is not Tensor:
            return False
    return is_plain(inputs)


def may_repeat(inputs: Sequence[Any]) -> bool:
    """With no gradient."""
    return are_plain(inputs) and not is_recorded(inputs)


def slot_for(call: Hashable, inputs: Sequence[Tensor]) -> list[Any]:
    """`call` stands for all that the work depends on, but for the inputs. A GPU's kernel knows their alignment too."""
    layouts = [(each.shape, each.stride(), each.dtype, each.device, each.data_ptr() % 16) for each in inputs]
    return remembered(call, switch(), *layouts)


def repeated(
    slot: list[Any],
    inputs: Sequence[Tensor],
    work: Callable[[], Sequence[Any]],
    offers: Sequence[Replay] = (),
    replay_of: Callable[[replays.Recorded, Group, Group], Replay | None] = replays.replay_of,
) -> Sequence[Any]:
    """The outputs of `work()`, which may leave a replay of its own among the `offers`."""
    if slot:
        return slot[0](inputs) if slot[0] else work()
    with replays.recording() as launches:
        outputs = work()
    is_replayable = launches and all(isinstance(each, Tensor) for each in outputs)
    slot[:] = [replay_of(launches[0], outputs, inputs) if is_replayable else next(iter(offers), None)]
    return outputs


def _replay_of_gradients(launch: replays.Recorded, outputs: Group, inputs: Group) -> Replay | None:
    """A replay would miss the zeros that some gradients are added to."""
    is_untouched = not any(each.is_inference() or each._version for each in outputs)
    return replays.replay_of(launch, outputs, inputs) if is_untouched else None


def _repeating(rule: Rule) -> Rule:
    def repeat(grads: Sequence[Any], tensors: Group, needs_grad: tuple[bool, ...]) -> Sequence[Any]:
        inputs = [*grads, *tensors]
        if not may_repeat(inputs):
            return rule(grads, tensors, needs_grad)
        slot = slot_for((rule, needs_grad, torch.are_deterministic_algorithms_enabled()), inputs)
        return repeated(slot, inputs, lambda: rule(grads, tensors, needs_grad), (), _replay_of_gradients)

    return repeat


def _moved(tensors: Group, source: int, target: int) -> list[Tensor]:
    return [each.movedim(source, target) for each in tensors] if (source - target) % tensors[0].ndim else [*tensors]


def _described(tensors: Sequence[Tensor | None]) -> list[Any]:
    return [each is None or (each.data_ptr(), each.shape, each.stride(), each.requires_grad) for each in tensors]


def _replay_with_rule(dim: int, launch: replays.Recorded, outputs: Group, inputs: Group) -> Replay | None:
    """If the call was one op, and did nothing else but move `dim` to the end and back."""
    call, ends = launch.call, [*outputs, *inputs]
    if call is None or any(each.shape != ends[0].shape for each in ends):
        return None
    if _described([*call.outputs, *call.inputs]) != _described(_moved(ends, dim, -1)):
        return None
    forward, rule = replays.replay_of(launch, call.outputs, call.inputs), _repeating(call.rule)
    if forward is None:
        return None

    def replay(inputs: Group) -> list[Tensor]:
        tensors = _moved(inputs, dim, -1)
        return _moved(on_tape(lambda: forward(tensors), rule, *tensors), -1, dim)

    return replay


def result_of(call: Hashable, inputs: Group, dim: int, work: Callable[[], Any]) -> Any:
    """`work()`, for inputs that `are_plain`."""
    if not is_recorded(inputs):
        return repeated(slot_for(call, inputs), inputs, lambda: [work()])[0]
    slot = slot_for((call, *[each.requires_grad for each in inputs]), inputs)
    return repeated(slot, inputs, lambda: [work()], (), functools.partial(_replay_with_rule, dim))[0]

"""Recording the torch calls that a user's function makes, so that a backward pass can make them again.

Calling the function itself again would be wrong if a variable in its closure, or a module's parameters or mode, had
changed in the meantime. A recording holds the values that the function really used, and names the tensors that it
captured, which need gradients too.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._C._functorch import TransformType, get_interpreter_stack
from torch.autograd import forward_ad
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from trollfn._eager.basics import is_capturing
from trollfn._ops.exporters import is_tracing

_IMMUTABLE = (
    int,
    float,
    complex,
    str,
    type(None),
    type(...),
    torch.Size,
    torch.dtype,
    torch.device,
    torch.layout,
    torch.memory_format,
)


@dataclasses.dataclass(frozen=True)
class _Slot:
    """Stands for a tensor: one that was captured, or else an argument or the result of an earlier call."""

    is_captured: bool
    number: int


class _Call(NamedTuple):
    function: Callable[..., Any]
    structure: Any  # of its positional and keyword arguments
    leaves: list[Any]


class Recording(NamedTuple):
    calls: list[_Call]
    results: list[_Slot]
    autocast: tuple[str, torch.dtype, bool]

    def replay(self, arguments: Sequence[Tensor], captured: Sequence[Tensor]) -> list[Tensor]:
        values = list(arguments)

        def filled(leaf: Any) -> Any:
            return (captured if leaf.is_captured else values)[leaf.number] if isinstance(leaf, _Slot) else leaf

        with torch.autocast(*self.autocast, cache_enabled=False):
            for function, structure, leaves in self.calls:
                positional, keywords = structure.unflatten(map(filled, leaves))
                values += _tensors_in(function(*positional, **keywords))
        return [filled(each) for each in self.results]


def _tensors_in(tree: Any) -> list[Tensor]:
    return [each for each in pytree.tree_leaves(tree) if isinstance(each, Tensor)]


def _is_recordable(leaf: Any) -> bool:
    """Anything else, such as an array or a generator, may have changed by the time of a replay."""
    if isinstance(leaf, slice):
        return all(isinstance(each, _IMMUTABLE) for each in (leaf.start, leaf.stop, leaf.step))
    if isinstance(leaf, Tensor):
        return leaf.layout == torch.strided and not leaf.is_inference()
    return isinstance(leaf, _IMMUTABLE)


def _autocast(device: torch.device) -> tuple[str, torch.dtype, bool]:
    return device.type, torch.get_autocast_dtype(device.type), torch.is_autocast_enabled(device.type)


def _modes(device: torch.device) -> tuple[Any, ...]:
    """What a call depends on besides its arguments. The forward of an `autograd.Function` turns gradients off."""
    return torch.is_grad_enabled(), _autocast(device), len(get_interpreter_stack() or ()), forward_ad._current_level


def _random_states(device: torch.device) -> list[Tensor]:
    return [torch.get_rng_state(), *([torch.cuda.get_rng_state(device)] if device.type == "cuda" else [])]


def may_record(x: Tensor) -> bool:
    """Whether gradients are on, and nothing but reverse mode and vmap is following the calls on `x`."""
    if torch.compiler.is_compiling() or not torch.is_grad_enabled() or is_tracing() or forward_ad._current_level >= 0:
        return False
    transforms = [each.key() for each in get_interpreter_stack() or ()]
    is_supported = all(each in (TransformType.Grad, TransformType.Vmap) for each in transforms)
    return is_supported and (x.is_cpu or x.is_cuda) and not is_capturing(x)


class _Recorder(TorchFunctionMode):
    def __init__(self, arguments: Sequence[Tensor]) -> None:
        super().__init__()
        self.values, self.device = list(arguments), arguments[0].device
        self.captured: list[Tensor] = []
        self.calls: list[_Call] = []
        self.is_faithful = True  # whether a replay would do just what the function has done
        self._modes = _modes(self.device)
        # The lists above keep every tensor alive, so no id is used twice.
        self._slots = {id(each): _Slot(False, number) for number, each in enumerate(arguments)}
        self._versions = {id(each): each._version for each in arguments}

    def slot_of(self, tensor: Tensor) -> _Slot:
        if id(tensor) not in self._slots:
            self._slots[id(tensor)] = _Slot(True, len(self.captured))
            self.captured.append(tensor)
            self._versions[id(tensor)] = tensor._version
        return self._slots[id(tensor)]

    def has_missed_a_change(self, tensors: Sequence[Tensor]) -> bool:
        """Whether one was changed in place where no call shows it, as TorchScript or a C++ extension would do."""
        return any(id(each) in self._versions and each._version != self._versions[id(each)] for each in tensors)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_compiling() or not self.is_faithful:
            self.is_faithful = False  # A compiled function does not make its calls one by one.
            return func(*args, **kwargs)
        leaves, structure = pytree.tree_flatten((args, kwargs))
        given = _tensors_in(leaves)
        if (
            _modes(self.device) != self._modes
            or not all(map(_is_recordable, leaves))
            or self.has_missed_a_change(given)
        ):
            self.is_faithful = False
            return func(*args, **kwargs)
        call = _Call(func, structure, [self.slot_of(each) if isinstance(each, Tensor) else each for each in leaves])
        random_states = _random_states(self.device)
        result = func(*args, **kwargs)
        drew_nothing = all(map(torch.equal, random_states, _random_states(self.device)))
        self.is_faithful = drew_nothing and all(map(_is_recordable, pytree.tree_leaves(result)))
        made = _tensors_in(result)
        if made or result is None:  # Any other call only read a size or a value, which later calls hold as a constant.
            self.calls.append(call)
        for tensor in made:
            self._slots.setdefault(id(tensor), _Slot(False, len(self.values)))
            self.values.append(tensor)
        # A captured tensor keeps its first version, since a replay must not change it a second time.
        own = [each for each in (*given, *made) if not self._slots[id(each)].is_captured]
        self._versions |= {id(each): each._version for each in own if self.is_faithful}
        return result


def recorded(function: Callable[..., Any], arguments: Sequence[Tensor]) -> tuple[Any, Recording | None, list[Tensor]]:
    """`function(*arguments)`, its recording, and the tensors that it captured.

    There is no recording if the function did something that a replay would not repeat.
    """
    recorder = _Recorder(arguments)
    with recorder:
        result = function(*arguments)
    results = _tensors_in(result)
    if not recorder.is_faithful or recorder.has_missed_a_change([*results, *recorder.captured]):
        return result, None, []
    slots = [recorder.slot_of(each) for each in results]
    return result, Recording(recorder.calls, slots, _autocast(recorder.device)), recorder.captured

"""Records the torch calls of a user's function that cannot become a program, so that they can be replayed on tensors.

The function runs on probes, and each call that it makes is checked to be elementwise. A recording holds the numbers
that the calls were given, so a replay does not read them from the function's closure again.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from trollfn._ir.custom.elementwise import Probes
from trollfn._ir.tracer import Branch

_BRANCHES = ("__bool__", "__float__", "__int__", "__index__", "__complex__", "item")
_EXITS = ("numpy", "__array__", "__dlpack__", "tolist", "data_ptr")  # These hand values to code that is not torch's.
_LARGEST_STAND_IN = 2**16  # in elements. A larger stand-in is an expanded scalar, which some operations warn about.
_SHOWN = {"__getitem__": "indexing", "__setitem__": "assignment by index"}


class NotElementwise(Exception):
    """Raised when a function uses an operation that is not elementwise. The message names the operation."""


@dataclasses.dataclass(frozen=True)
class _Slot:
    """A reference to a captured tensor, to an argument of the function, or to the result of one of its calls."""

    index: int
    is_captured: bool = False


def _mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    """Applies `change` to every leaf of `value`. Unlike `tree_map`, it treats a `torch.Size` as one leaf."""
    if type(value) in (tuple, list):
        return type(value)([_mapped(each, change) for each in value])
    if type(value) is dict:
        return {name: _mapped(each, change) for name, each in value.items()}
    return change(value)


def _values_in(result: Any) -> list[Any]:
    """The parts of a call's result that differ between the probes and the real series."""
    if isinstance(result, (Tensor, torch.Size, torch.device)):
        return [result]
    return [each for each in result if isinstance(each, Tensor)] if isinstance(result, (tuple, list)) else []


class _Call(NamedTuple):
    """One recorded call. `function` is None for a method or property, which torch.compile follows only by name."""

    name: str
    function: Callable[..., Any] | None
    is_property: bool
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]

    def run(self, value_of: Callable[[Any], Any]) -> Any:
        arguments, keywords = _mapped((self.arguments, self.keywords), value_of)
        if self.function is not None:
            return self.function(*arguments, **keywords)
        attribute = getattr(arguments[0], self.name)
        return attribute if self.is_property else attribute(*arguments[1:], **keywords)


def _call_of(function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> _Call:
    name = getattr(function, "__name__", repr(function))
    if name == "__get__":
        owner = function.__self__
        return _Call(getattr(owner, "fget", owner).__name__, None, True, arguments, keywords)
    return _Call(name, None if getattr(Tensor, name, None) is function else function, False, arguments, keywords)


class Recording(NamedTuple):
    """The calls of a function. `is_complete` is false if it leaves torch or disables autograd, which a replay omits."""

    calls: tuple[_Call, ...]
    result: Any  # what the function returns, with a slot in place of each tensor
    captures: int
    is_complete: bool

    def replayed(self, captured: Sequence[Tensor]) -> Callable[..., Any]:
        def replay(*arguments: Any) -> Any:
            values = [each for each in pytree.tree_leaves(arguments) if each is not None]

            def value_of(each: Any) -> Any:
                return (captured if each.is_captured else values)[each.index] if isinstance(each, _Slot) else each

            for call in self.calls:
                values.extend(_values_in(call.run(value_of)))
            return pytree.tree_map(value_of, self.result)

        return replay


class _Recorder(TorchFunctionMode):
    """Records torch calls by running them on stand-in tensors.

    A call that involves only captured tensors runs unchanged, and its result counts as captured.
    """

    def __init__(self, probes: Probes, inputs: Sequence[Tensor], checks: bool) -> None:
        super().__init__()
        self.probes, self.checks, self.is_complete = probes, checks, True
        self.values: list[Any] = list(inputs)  # The list keeps them alive, so no id is used twice.
        self.places = {id(each): index for index, each in enumerate(inputs)}
        self.captured: list[Tensor] = []
        self.calls: list[_Call] = []
        self.log: list[str] = []

    def slot_of(self, value: Any) -> Any:
        if id(value) in self.places:
            return _Slot(self.places[id(value)])
        if not isinstance(value, Tensor):
            return value
        self.captured.append(value)
        return _Slot(len(self.captured) - 1, is_captured=True)

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        given, leaves = (tuple(arguments), dict(keywords or {})), list[Any]()
        _mapped(given, leaves.append)
        recorded = [each for each in leaves if id(each) in self.places]
        plain = [each for each in leaves if isinstance(each, (int, float, slice, torch.Size))]
        self.log.append(repr([each for each in plain if id(each) not in self.places]))
        if not recorded:
            return function(*given[0], **given[1])
        call = _call_of(function, *_mapped(given, self.slot_of))
        positional = [each for each in recorded if isinstance(each, Tensor) and self.probes.is_positional(each)]
        if call.name in _BRANCHES and positional:
            raise Branch
        if call.name in (*_EXITS, *_BRANCHES) or not torch.is_grad_enabled():
            self.is_complete = False
        result = self._tried(call, list({id(each): each for each in positional}.values()))
        if _values_in(result) or result is None:  # An assignment gives None.
            self.calls.append(call)
        for each in _values_in(result):
            self.places[id(each)] = len(self.values)
            self.values.append(each)
        return result

    def _tried(self, call: _Call, positional: list[Tensor]) -> Any:
        """The call's result on the first stand-ins that it accepts.

        A tensor without positions either broadcasts against the series, which a single number imitates, or is used
        whole, as a table or a matrix is.
        """
        reads_values = bool(positional) and not call.name.startswith("new") and call.name not in ("to", "type_as")
        whole_first = not reads_values or any(each.shape != self.probes.shape for each in positional)
        errors = []
        for is_whole, least in ((whole_first, 0), (whole_first, 1), (not whole_first, 0), (not whole_first, 1)):
            try:
                result, is_alone = self._attempt(call, positional, is_whole, least)
            except Exception as error:  # Torch has many types of error for operands that do not suit an operation.
                errors.append(error)
                continue
            tensors = [each for each in _values_in(result) if isinstance(each, Tensor)]
            if is_alone and (not reads_values or all(map(self.probes.is_positional, tensors))):
                return result
            raise NotElementwise(f"{_SHOWN.get(call.name, call.name)}, which is not elementwise")
        name = _SHOWN.get(call.name, call.name)
        raise NotElementwise(f"{name}, which fails on a sample of shape {self.probes.shape} ({errors[0]})")

    def _attempt(self, call: _Call, positional: list[Tensor], is_whole: bool, least: int) -> tuple[Any, bool]:
        def stand_in(like: Tensor, shape: Sequence[int]) -> Tensor:
            value = 0.5 if like.is_floating_point() else least
            stored = shape if math.prod(shape) <= _LARGEST_STAND_IN else ()
            return torch.full(stored, value, dtype=like.dtype, device=self.probes.device).expand(shape)

        def run(inputs: list[Tensor]) -> Any:
            replaced = {id(old): new for old, new in zip(positional, inputs, strict=True)}

            def value_of(each: Any) -> Any:
                if not isinstance(each, _Slot):
                    return each
                value = (self.captured if each.is_captured else self.values)[each.index]
                if id(value) in replaced or not isinstance(value, Tensor):
                    return replaced.get(id(value), value)
                return stand_in(value, value.shape if is_whole else ())

            return call.run(value_of)

        def tensors_after(inputs: list[Tensor]) -> list[Tensor]:
            """Returns the call's results and also its inputs, because a call may change them in place."""
            return [each for each in _values_in(run(inputs)) if isinstance(each, Tensor)] + inputs

        result = run([stand_in(each, each.shape).clone() for each in positional])
        is_exempt = not self.checks or "empty" in call.name  # An empty tensor holds whatever was in memory.
        return result, is_exempt or self.probes.are_alone(tensors_after, positional, least)


class Recorded(NamedTuple):
    """`result` is what the function gave on the probes, and `log` lists the numbers that its calls were given."""

    recording: Recording
    result: Any
    captured: list[Tensor]
    log: list[str]


def recorded(function: Callable[..., Any], dtypes: Sequence[Any], probes: Probes, checks: bool) -> Recorded:
    """Runs `function` on probes and records it. `dtypes` holds its arguments, with a dtype in place of each tensor."""

    def probe(dtype: torch.dtype) -> Tensor:
        return torch.ones(probes.shape, dtype=dtype, device=probes.device)

    arguments = pytree.tree_map_only(torch.dtype, probe, tuple(dtypes))
    inputs = [each for each in pytree.tree_leaves(arguments) if each is not None]
    with torch.enable_grad(), _Recorder(probes, inputs, checks) as recorder:
        result = function(*arguments)
    slots = pytree.tree_map(recorder.slot_of, result)
    recording = Recording(tuple(recorder.calls), slots, len(recorder.captured), recorder.is_complete)
    return Recorded(recording, result, recorder.captured, recorder.log)


def _is_alone_as_a_whole(function: Callable[..., Any], dtypes: Sequence[Any], probes: Probes) -> bool:
    """Tests whether the whole function is elementwise. It covers non-torch code, but cannot name the operation."""
    leaves, structure = pytree.tree_flatten(tuple(dtypes))
    like = [torch.ones(probes.shape, dtype=each, device=probes.device) for each in leaves if each is not None]

    def results(inputs: list[Tensor]) -> list[Tensor]:
        arguments = pytree.tree_unflatten([None if each is None else inputs.pop(0) for each in leaves], structure)
        return [each for each in pytree.tree_leaves(function(*arguments)) if isinstance(each, Tensor)]

    try:
        return probes.are_alone(results, like, 1)
    except (RuntimeError, IndexError):  # A captured tensor fits the real series, and need not fit the probes.
        return True


def checked(function: Callable[..., Any], dtypes: Sequence[Any], device: torch.device) -> Recorded:
    """Records `function`, and raises `NotElementwise` or `Branch` unless it is elementwise."""
    probes = Probes((7, 11), device)
    first = recorded(function, dtypes, probes, checks=True)
    if not first.recording.is_complete and not _is_alone_as_a_whole(function, dtypes, probes):
        raise NotElementwise("code outside torch, such as NumPy's, which is not elementwise")
    if recorded(function, dtypes, Probes((13, 17), device), checks=False).log != first.log:
        raise NotElementwise("a size of its arguments, from shape, size, numel or len, which is not elementwise")
    return first


def captured_by(function: Callable[..., Any], dtypes: Sequence[Any], device: torch.device) -> list[Tensor]:
    """The tensors that the function takes from its closure now, in the order of its recording."""
    return recorded(function, dtypes, Probes((7, 11), device), checks=False).captured

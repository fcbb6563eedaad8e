"""Records a function as a graph, by running it on fake tensors, which have a layout and no data.

The recording sees what torch's dispatcher sees: torch's own operations in their canonical form, and trollfn's ops. A
fake run computes nothing, draws no random number and changes no tensor.
"""

import inspect
import numbers
import traceback
import types
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import DataDependentOutputException, FakeTensor, FakeTensorMode
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from trollfn._fusion.graph import Graph, Layout, Node, Value, leaves, mapped
from trollfn._ops.registration import DIRECT_OPS

aten = torch.ops.aten

_BRANCHES = ("__bool__", "__float__", "__int__", "__index__", "__complex__", "item", "equal", "allclose", "is_nonzero")
_EXITS = ("numpy", "__array__", "__dlpack__", "tolist", "data_ptr", "storage_offset", "backward")
_CONSTANTS = (type(None), numbers.Number, str, bytes, torch.dtype, torch.device)


class Unrecordable(Exception):
    """Raised when no graph can stand for the function, so that it has to run as it is. The message says why."""


class Recording(NamedTuple):
    """The function's result has the structure `tree`. Its `leaves` are constants, or the graph's outputs."""

    graph: Graph
    tree: Any
    leaves: list[Any]


def _is_library(frame: types.FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).partition(".")[0] in ("torch", "trollfn")


def _users_line() -> str:
    frame = next(frame for frame, _ in traceback.walk_stack(inspect.currentframe()) if not _is_library(frame))
    place = traceback.extract_stack(frame, 1)[0]
    return f"line {place.lineno} of {place.filename}" + (f", `{place.line}`," if place.line else "")


def _changed(op: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> list[Value]:
    """Returns the values that an operation changes in place."""
    given = dict(zip([each.name for each in op._schema.arguments], arguments, strict=False)) | keywords
    names = [each.name for each in op._schema.arguments if each.alias_info is not None and each.alias_info.is_write]
    return leaves([given.get(name) for name in names], Value)


class Recorder(TorchDispatchMode):
    """`captured` are the real tensors that the function has used. `fault` is an error in it, which it cannot catch."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.captured: list[Tensor] = []
        self.fault: str | None = None
        self._fake_mode = FakeTensorMode(allow_fallback_kernels=False)
        self._inputs: list[Value] = []
        self.nodes: list[Node] = []
        self._changed: set[Value] = set()
        self._known: dict[int, tuple[Tensor, Tensor, Value]] = {}  # by id: a tensor, its fake twin, and its value
        self._buffers: dict[torch.UntypedStorage, Value] = {}

    def _new_value(self, tensor: Tensor, fake: Tensor) -> Value:
        if fake.layout != torch.strided or fake.is_conj() or fake.is_neg():
            raise Unrecordable("uses a tensor that is sparse, or lazily conjugated")
        value = Value(Layout.of(fake), self._buffers.get(fake.untyped_storage()))
        self._buffers.setdefault(fake.untyped_storage(), value)
        self._known[id(tensor)] = tensor, fake, value
        return value

    def _new_input(self, tensor: Tensor) -> Tensor:
        with self._fake_mode:
            fake = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=tensor.device)
        self._inputs.append(self._new_value(fake, fake))
        return fake

    def _twins(self, tensor: Tensor) -> tuple[Tensor, Tensor, Value]:
        if id(tensor) not in self._known:
            self.captured.append(tensor)
            if type(tensor) not in (Tensor, torch.nn.Parameter) or tensor.layout != torch.strided or tensor.is_conj():
                raise Unrecordable("captures a tensor that is not a plain dense one")
            self._known[id(tensor)] = tensor, self._new_input(tensor), self._inputs[-1]
        if tensor.requires_grad and torch.is_grad_enabled():
            raise Unrecordable("needs a gradient")
        return self._known[id(tensor)]

    def value_of(self, tensor: Tensor) -> Value:
        return self._twins(tensor)[2]

    def refuse(self, fault: str) -> None:
        self.fault = self.fault or f"{_users_line()} {fault}"
        raise Unrecordable(self.fault)

    def __torch_dispatch__(self, op: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        op, keywords = aten.clone.default if op is aten.lift_fresh.default else op, keywords or {}
        given = mapped((arguments, keywords), Tensor, self.value_of)
        if any(each.buffer in self._inputs for each in _changed(op, *given)):
            self.refuse("changes an argument or a captured tensor in place. Write the result to a new tensor instead")
        fakes = mapped((arguments, keywords), Tensor, lambda each: self._twins(each)[1])
        with self._fake_mode:
            result = op(*fakes[0], **fakes[1])
        tensors = leaves(result, Tensor)
        if tensors or result is None:  # Any other result only tells of a layout.
            self._record(op, given[0], given[1], [self._new_value(each, each) for each in tensors])
        return result

    def _record(self, op: Any, arguments: Any, keywords: dict[str, Any], results: list[Value]) -> None:
        self._changed.update(each.buffer for each in _changed(op, arguments, keywords))
        if op is aten.scalar_tensor.default:
            results[0].number = arguments[0]
        has_effect = not results or torch.Tag.nondeterministic_seeded in op.tags or op.namespace != "aten"
        if op in DIRECT_OPS:
            op, has_effect = DIRECT_OPS[op], False
            arguments = op.schema.packed(arguments)
        self.nodes.append(Node(op, tuple(arguments), keywords, results, has_effect))

    def _graph(self, outputs: list[Value]) -> Graph:
        for node in self.nodes:
            node.is_pinned |= any(each.buffer in self._changed for each in (*node.operands, *node.results))
        for value in self._changed:
            value.number = None
        return Graph(self._inputs, self.nodes, outputs)

    def record(self, fn: Callable[..., Any], arguments: Any, keywords: dict[str, Any]) -> Recording:
        """The graph's first inputs are the tensors among the arguments, once for each time that they occur."""
        twins: dict[int, Tensor] = {}
        is_grad_enabled = torch.is_grad_enabled()
        # In inference mode, torch would not break its composite operations down for the recording.
        with torch.inference_mode(False), torch.set_grad_enabled(is_grad_enabled):
            fakes = mapped(
                (arguments, keywords), Tensor, lambda each: twins.setdefault(id(each), self._new_input(each))
            )
            with self, _Exits(self):
                found, tree = pytree.tree_flatten(fn(*fakes[0], **fakes[1]))
        for each in found:
            if not isinstance(each, (Tensor, *_CONSTANTS)):
                raise Unrecordable(f"returns a {type(each).__name__}, which is no pytree of tensors")
        found = [self.value_of(each) if isinstance(each, Tensor) else each for each in found]
        return Recording(self._graph(leaves(found, Value)), tree, found)


class _Exits(TorchFunctionMode):
    """Notices where a tensor's values leave torch, which the dispatcher does not always see."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        name, caller = getattr(function, "__name__", ""), inspect.currentframe().f_back  # type: ignore[union-attr]
        if name in _EXITS:
            raise Unrecordable(f"calls {name}")
        try:
            return function(*arguments, **(keywords or {}))
        except DataDependentOutputException:
            if name in _BRANCHES and caller is not None and not _is_library(caller):
                self._recorder.refuse(
                    "reads a tensor's value in Python, as `if`, `float` and `.item()` do. A fused function is recorded"
                    " once for all values, so write torch.where, or move that line out of the function"
                )
            raise


def is_fake(value: object) -> bool:
    return isinstance(value, FakeTensor)

"""Records the torch calls and kernel launches of one call, and writes them out as a Python function that repeats them.

The function skips all that the call worked out from shapes and options. It keeps each read of a tensor's values, such
as `bool(flag)`, as a guard: if the answer is not the recorded one, it returns `MISS`.
"""

import contextvars
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode, handle_torch_function
from torch.utils import _pytree as pytree
from torch.utils.weak import WeakIdKeyDictionary

MISS = object()
_MOST_STEPS = 20_000  # A fused function of a hundred formulas takes about 3,000.

# These tell nothing that the launch cache's key does not fix already.
_METADATA = frozenset(
    [
        "__get__",
        "__hash__",
        "__len__",
        "dim",
        "element_size",
        "get_device",
        "is_complex",
        "is_contiguous",
        "is_floating_point",
        "numel",
        "size",
        "storage_offset",
        "stride",
        "untyped_storage",
    ]
)
# These hand memory to code that is not recorded, change autograd's mode, or give a shape that depends on values.
_UNREPEATABLE = frozenset(
    [
        "__array__",
        "__dlpack__",
        "_set_grad_enabled",
        "argwhere",
        "bincount",
        "data_ptr",
        "masked_select",
        "nonzero",
        "numpy",
        "repeat_interleave",
        "unique",
        "unique_consecutive",
    ]
)
_IN_PLACE = frozenset(
    f"__{name}__" for name in ("setitem", "iadd", "isub", "imul", "itruediv", "idiv", "iand", "ior", "ixor")
)

ACTIVE: contextvars.ContextVar["Recorder | None"] = contextvars.ContextVar("recorder", default=None)


class _Step(NamedTuple):
    line: str
    reads: list[str]
    writes: list[str]
    has_effect: bool  # A step without one is dropped unless a later step reads its result.


def _tensors_in(tree: Any) -> list[Tensor]:
    return [each for each in pytree.tree_leaves(tree) if isinstance(each, Tensor)]


def is_in_place(name: str, keywords: dict[str, Any]) -> bool:
    """Returns whether torch's function of that name changes one of its arguments."""
    return name in _IN_PLACE or (name.endswith("_") and not name.endswith("__")) or "out" in keywords


def _launch(run: Callable[[Sequence[Tensor]], Any], tensors: Sequence[Tensor]) -> Any:
    return run(tensors)


class Recorder(TorchFunctionMode):
    """Every tensor that it meets must be one of the `inputs`, or come from a call that it saw."""

    def __init__(self, inputs: Sequence[Tensor], has_addresses: bool) -> None:
        super().__init__()
        self._has_addresses = has_addresses
        self._names = WeakIdKeyDictionary()  # Strong references would keep all scratch memory alive.
        self._origins: dict[str, str] = {}  # For each name, the first one that had the same address and dtype.
        self._constants: dict[str, Any] = {"MISS": MISS}
        self._steps: list[_Step] = []
        self._is_valid = True
        self._inputs = [self._new_name(each, ()) for each in inputs]

    def _new_name(self, tensor: Tensor, sources: Sequence[Tensor]) -> str:
        name = f"v{len(self._origins)}"
        sources = sources if self._has_addresses else ()
        same = [each for each in sources if (each.data_ptr(), each.dtype) == (tensor.data_ptr(), tensor.dtype)]
        self._origins[name] = self._origins[self._names[same[0]]] if same and same[0] in self._names else name
        self._names[tensor] = name
        return name

    def _text(self, value: Any, reads: list[str], by_address: bool = False) -> str:
        """An expression for `value`. A kernel needs only a tensor's address, which spares it most views."""
        if isinstance(value, Tensor) and value in self._names:
            reads.append(self._origins[self._names[value]] if by_address else self._names[value])
            return reads[-1]
        if isinstance(value, Tensor) and value.numel():
            self._is_valid = False
        if type(value) is dict:
            return "{" + ", ".join(f"{self._text(k, reads)}: {self._text(v, reads)}" for k, v in value.items()) + "}"
        if type(value) is list or (isinstance(value, tuple) and _tensors_in(value)):
            items = "".join(f"{self._text(each, reads, by_address)}, " for each in value)
            if hasattr(value, "_fields"):
                return f"{self._text(type(value), reads)}({items})"
            return f"[{items}]" if type(value) is list else f"({items})"
        if not isinstance(value, Tensor) and _tensors_in(value):
            self._is_valid = False  # This is some other container, which the function could not build.
        name = f"c{len(self._constants)}"
        self._constants[name] = value
        return name

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        token = ACTIVE.set(None)  # What a recorded call does inside is its own affair.
        try:
            result = function(*arguments, **(keywords or {}))
        finally:
            ACTIVE.reset(token)
        if self._is_valid:
            self._record(function, arguments, keywords or {}, result)
        return result

    def _record(self, function: Any, arguments: Any, keywords: dict[str, Any], result: Any) -> None:
        name, reads = getattr(function, "__name__", ""), list[str]()
        if name in _METADATA and not isinstance(result, Tensor):
            return
        sources, results = _tensors_in([arguments, keywords]), _tensors_in(result)
        is_masked = name == "__getitem__" and any(each.dtype == torch.bool for each in sources[1:])
        if name in _UNREPEATABLE or is_masked or len(self._steps) > _MOST_STEPS:
            self._is_valid = False
            return
        changes = is_in_place(name, keywords)
        if not (sources or results) or (not changes and any(result is each for each in sources[:1])):
            return
        if function is _launch:
            call = f"{self._text(arguments[0], reads)}({self._text(list(arguments[1]), reads, True)})"
        else:
            texts = [self._text(each, reads) for each in arguments]
            texts += [f"{key}={self._text(each, reads)}" for key, each in keywords.items()]
            call = f"{self._text(function, reads)}({', '.join(texts)})"
        if changes:
            self._steps.append(_Step(call, reads, [], True))
        elif not results:
            self._steps.append(_Step(f"if {call} != {self._text(result, reads)}: return MISS", reads, [], True))
        elif isinstance(result, Tensor):
            target = self._new_name(result, sources)
            self._steps.append(_Step(f"{target} = {call}", reads, [target], False))
        else:
            targets = [self._new_name(each, sources) if isinstance(each, Tensor) else "_" for each in result]
            self._steps.append(_Step(f"{', '.join(targets)}, = {call}", reads, targets, False))
        if getattr(function, "namespace", None) == "trollfn":  # An op may raise, even if nothing reads its results.
            self._steps[-1] = self._steps[-1]._replace(has_effect=True)

    def replay(self, result: Any) -> Callable[..., Any] | None:
        """A function from new inputs to a new `result`, or None if the call cannot be repeated."""
        reads: list[str] = []
        lines = [f"return {self._text(result, reads)}"]
        live = set(reads)
        for step in reversed(self._steps):
            if step.has_effect or live.intersection(step.writes):
                if last_used := {*step.reads} - live:
                    lines.append(f"del {', '.join(sorted(last_used))}")
                lines.append(step.line)
                live.update(step.reads)
        if not self._is_valid:
            return None
        exec("\n    ".join([f"def replay({', '.join(self._inputs)}):", *reversed(lines)]), self._constants)
        return self._constants.pop("replay")  # type: ignore[no-any-return]


def as_one_step(function: Callable[..., Any], *arguments: Any) -> Any:
    """`function(*arguments)`, which a recording keeps as one call without looking inside."""
    if ACTIVE.get() is None:
        return function(*arguments)
    return handle_torch_function(function, (), *arguments)


def one_step(function: Callable[..., Any]) -> Callable[..., Any]:
    """Decorates `function`, so that each of its calls is made `as_one_step`. Its keywords must hold no tensors."""
    return lambda *arguments, **keywords: as_one_step(functools.partial(function, **keywords), *arguments)


def launch(run: Callable[[Sequence[Tensor]], Any], tensors: Sequence[Tensor]) -> Any:
    """`run(tensors)`, which starts kernels and reads only the tensors' addresses. Its result becomes a guard."""
    return run(tensors) if ACTIVE.get() is None else handle_torch_function(_launch, (), run, tensors)


def alignments(tensors: Sequence[Tensor]) -> list[int]:
    """Each address modulo 16, which Triton specialises a kernel on. The launch cache's key fixes these."""
    with torch._C.DisableTorchFunction():
        return [each.data_ptr() % 16 for each in tensors]

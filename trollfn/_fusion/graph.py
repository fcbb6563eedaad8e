"""The graph of a recorded function: its tensors are *values*, and its operations are *nodes*, in the order they run."""

import collections
import dataclasses
import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor


class Layout(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device

    @staticmethod
    def of(tensor: Tensor) -> "Layout":
        """The stride of a dimension of size 1 means nothing, and is given as 1."""
        strides = [stride if size != 1 else 1 for size, stride in zip(tensor.shape, tensor.stride(), strict=True)]
        return Layout(tuple(tensor.shape), tuple(strides), tensor.dtype, tensor.device)

    @property
    def bytes(self) -> int:
        stored = [size if stride else min(size, 1) for size, stride in zip(self.shape, self.strides, strict=True)]
        return math.prod(stored) * self.dtype.itemsize

    def empty(self) -> Tensor:
        return torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device=self.device)


@dataclasses.dataclass(eq=False)
class Value:
    layout: Layout
    view_of: "Value | None" = None  # a value that has the same memory
    number: Any = None  # what it holds, if it is a Python number that torch has put in a tensor

    @property
    def buffer(self) -> "Value":
        """The value that first had this one's memory."""
        return self if self.view_of is None else self.view_of.buffer


def mapped(tree: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    """Applies `change` to each `kind` in some nested tuples, lists and dicts."""
    if isinstance(tree, kind):
        return change(tree)
    if type(tree) is dict:
        return {name: mapped(each, kind, change) for name, each in tree.items()}
    if not isinstance(tree, (tuple, list)) or isinstance(tree, torch.Size):
        return tree
    items = [mapped(each, kind, change) for each in tree]
    return type(tree)(*items) if hasattr(tree, "_fields") else type(tree)(items)


def leaves(tree: Any, kind: type) -> list[Any]:
    found: list[Any] = []
    mapped(tree, kind, lambda each: found.append(each) or each)  # type: ignore[func-returns-value]
    return found


@dataclasses.dataclass(eq=False)
class Node:
    """`op(*arguments, **keywords)`, with values in place of tensors. The tensors that it returns are the `results`.

    op: one of torch's, one of trollfn's as a `DirectOp`, or one of `kernels.py`.
    is_pinned: it has an effect, or touches memory that something changes in place. No pass may alter it.
    frees: the values that nothing reads after it.
    """

    op: Any
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    results: list[Value]
    is_pinned: bool = False
    frees: tuple[Value, ...] = ()

    @property
    def operands(self) -> list[Value]:
        return leaves((self.arguments, self.keywords), Value)


@dataclasses.dataclass(frozen=True, eq=False)
class Graph:
    """The `inputs` are the function's tensor arguments, and then the tensors that it captures."""

    inputs: list[Value]
    nodes: list[Node]
    outputs: list[Value]

    def with_nodes(self, nodes: Iterable[Node]) -> "Graph":
        return Graph(self.inputs, list(nodes), self.outputs)

    def readers(self) -> dict[Value, list[Node | None]]:
        """Returns the nodes that read each value, in order. None stands for the caller, who reads the outputs."""
        readers: dict[Value, list[Node | None]] = collections.defaultdict(list)
        for node in self.nodes:
            for value in node.operands:
                readers[value].append(node)
        for value in self.outputs:
            readers[value].append(None)
        return readers

    def last_uses(self) -> dict[Value, int]:
        """Returns the index of the last node that needs each buffer. An input or an output outlasts all nodes."""
        last = {each.buffer: at for at, node in enumerate(self.nodes) for each in (*node.operands, *node.results)}
        return last | {each.buffer: len(self.nodes) for each in (*self.inputs, *self.outputs)}

    def peak_bytes(self) -> int:
        """Returns the most memory that the nodes' results take at once, if each is freed at its last use."""
        freed = collections.Counter[int]()
        for buffer, at in self.last_uses().items():
            freed[at] += buffer.layout.bytes
        held = peak = 0
        for at, node in enumerate(self.nodes):
            held += sum(each.layout.bytes for each in node.results if each.view_of is None)
            held, peak = held - freed[at], max(peak, held)
        return peak

"""Runs a graph, and compiles its kernels beforehand on several threads."""

import contextlib
import dataclasses
import itertools
import os
from collections.abc import Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor

from trollfn._fusion.graph import Graph, Layout, Node, Value, leaves, mapped
from trollfn._fusion.kernels import Elementwise, ReduceWithEpilogues
from trollfn._ops.registration import DirectOp


def as_recorded(tensor: Tensor, value: Value) -> Tensor:
    """A few of torch's operations lay their result out otherwise than their fake twins do, and a view would fail."""
    is_right = value.view_of is not None or Layout.of(tensor).strides == value.layout.strides
    return tensor if is_right else value.layout.empty().copy_(tensor)


def _run_node(node: Node, held: dict[Value, Tensor]) -> None:
    arguments, keywords = mapped((node.arguments, node.keywords), Value, held.__getitem__)
    for value, tensor in zip(node.results, leaves(node.op(*arguments, **keywords), Tensor), strict=True):
        held[value] = as_recorded(tensor, value)


def run(graph: Graph, inputs: Sequence[Tensor]) -> list[Tensor]:
    """Requires that autograd is off."""
    held = dict(zip(graph.inputs, inputs, strict=True))
    for node in graph.nodes:
        _run_node(node, held)
        for value in node.frees:
            del held[value]
    return [held[each] for each in graph.outputs]


def _kernel_of(node: Node) -> Hashable:
    """Returns a key that nodes share if they are likely to share their kernels, or None if there is none to compile."""
    if isinstance(node.op, Elementwise):
        return node.op.formula.program
    sizes = leaves(node.arguments, int)  # On a GPU, the window's size chooses the kernel.
    if isinstance(node.op, ReduceWithEpilogues):
        return *node.arguments[1], *sizes, *[each and each.program for each in node.op.epilogues]
    if not (isinstance(node.op, DirectOp) and node.op.has_gradient):
        return None
    return node.op.name, *leaves(node.arguments, str), *sizes, *[each.layout.dtype for each in node.operands]


def _rehearse(node: Node) -> None:
    """Runs the node on zeros. If it fails, the real run will do so too, and report it."""
    if isinstance(node.op, Elementwise):
        node = dataclasses.replace(node, op=dataclasses.replace(node.op, reuses=(None,) * len(node.results)))
    held: dict[Value, Any] = {each: each.layout.empty() for each in node.operands}
    for each in held.values():
        each.untyped_storage().fill_(0)
    with torch.no_grad(), contextlib.suppress(Exception):
        _run_node(node, held)


def _bytes_of(node: Node) -> int:
    return sum(each.layout.bytes for each in (*node.operands, *node.results))


def _rehearse_within(room: int, nodes: Sequence[Node]) -> None:
    """Rehearses the nodes on a thread for each core, or on fewer if their tensors could exceed `room` bytes."""
    totals = itertools.accumulate(sorted(map(_bytes_of, nodes), reverse=True)[: os.cpu_count() or 1])
    if (threads := sum(each <= room for each in totals)) > 1:
        with ThreadPoolExecutor(threads, "trollfn-compiling") as pool:
            list(pool.map(_rehearse, nodes))


def compile_in_parallel(graph: Graph) -> None:
    """A kernel compiles at its first launch. Those launches share the memory that the graph needs anyway."""
    nodes = list({key: node for node in reversed(graph.nodes) if (key := _kernel_of(node)) is not None}.values())
    room = max(graph.peak_bytes(), 2**28)
    # The largest nodes limit the number of threads, so the small ones run first, by themselves.
    share = room // (os.cpu_count() or 1)
    _rehearse_within(room, [each for each in nodes if _bytes_of(each) <= share])
    _rehearse_within(room, [each for each in nodes if _bytes_of(each) > share])

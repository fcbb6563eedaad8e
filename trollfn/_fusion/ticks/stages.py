"""Splits a tick's graph into stages, with as few kernels as its other nodes allow, and prepares each stage to run.

A stage reads and writes one dict. That holds the graph's values, and the state's buffers under their `Stored` names.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._C._dynamo.guards import _empty_strided_cpu, _empty_strided_cuda  # type: ignore[attr-defined]
from torch.utils import _pytree as pytree

from trollfn._backends.choice import kernels_for
from trollfn._fusion.graph import Graph, Layout, Node, Value, mapped
from trollfn._fusion.passes.pipeline import optimized
from trollfn._fusion.pointwise import tensors_read_by
from trollfn._fusion.run import as_recorded, run
from trollfn._fusion.ticks.calls import PlainCall, Stateful
from trollfn._fusion.ticks.packing import Packing
from trollfn._fusion.ticks.planes import Planes, order_of
from trollfn._fusion.ticks.programs import fits_a_kernel, program_of
from trollfn._ir.ticks import TickProgram
from trollfn._runtime.launch_cache import cached
from trollfn._streaming.history import State
from trollfn._streaming.ticks import OtherCalls, Settings, advance
from trollfn._streaming.updates import Update

MOST_NODES = 400  # in a stage. The time to compile a kernel grows faster than its length.
KERNEL, TORCH, CALL = "kernel", "torch", "call"
# A tick spends most of its time allocating. These skip torch's dispatcher, as the code that torch.compile writes does.
_ALLOCATORS = {"cpu": _empty_strided_cpu, "cuda": _empty_strided_cuda}


class Stage(NamedTuple):
    kind: str
    nodes: list[Node]
    inputs: list[Value]
    outputs: list[Value]
    device: torch.device


class Running(NamedTuple):
    """One tick in progress. A `PlainCall` reads its entry of `state`, and adds to the `updates`."""

    held: dict[Any, Tensor]
    state: State
    updates: dict[str, Update]


Runner = Callable[[Running], None]


def tick_kernels(device: torch.device) -> Any:
    return kernels_for(torch.empty(0, device=device), "kernels.ticks")


def _phases(graph: Graph, planes: Planes, device: torch.device) -> dict[Node, int]:
    """Gives each node the earliest phase after its operands. Kernels run in odd phases, and all else in even ones."""
    phases: dict[Node, int] = {}
    made = dict.fromkeys(graph.inputs, 0)
    earliest = 0
    for node in graph.nodes:
        after = max([earliest, *[made[each] for each in node.operands]])
        is_here = all(each.layout.device == device for each in (*tensors_read_by(node), *node.results))
        is_view = bool(node.results) and all(each.view_of is not None for each in node.results)
        # Outside a kernel a view costs nothing, so it joins only the kernel that makes its operand.
        is_in_kernel = is_here and fits_a_kernel(node, planes) and not (is_view and after % 2 == 0)
        if node.is_pinned:  # It has an effect, so no node may move past it.
            after = earliest = max([after, *phases.values()])
        phases[node] = after + (after % 2 != is_in_kernel)
        earliest = phases[node] if node.is_pinned else earliest
        made |= dict.fromkeys(node.results, phases[node])
    return phases


def stages_of(graph: Graph, planes: Planes, device: torch.device) -> list[Stage]:
    phases = _phases(graph, planes, device)

    def kind_of(node: Node) -> tuple[str, Any]:
        if phases[node] % 2:
            return KERNEL, phases[node]
        return (CALL, node) if isinstance(node.op, PlainCall) else (TORCH, None)

    parts: list[tuple[str, list[Node]]] = []
    for (kind, _), group in itertools.groupby(sorted(graph.nodes, key=phases.__getitem__), kind_of):
        nodes = list(group)
        parts += [(kind, nodes[at : at + MOST_NODES]) for at in range(0, len(nodes), MOST_NODES)]
    needed, stages = set(graph.outputs), []
    for kind, nodes in reversed(parts):
        made = [each for node in nodes for each in node.results]
        outputs = made if kind == CALL else [each for each in made if each in needed]
        if outputs or any(node.is_pinned or isinstance(node.op, (Stateful, PlainCall)) for node in nodes):
            read = [each for node in nodes for each in (tensors_read_by(node) if kind == KERNEL else node.operands)]
            stages.append(
                Stage(kind, nodes, list(dict.fromkeys(each for each in read if each not in made)), outputs, device)
            )
            needed.update(read)
    for value in [each for stage in stages if stage.kind == KERNEL for node in stage.nodes for each in node.results]:
        value.view_of = None
    return stages[::-1]


def _form(layout: Layout) -> tuple[tuple[int, ...], tuple[int, ...], torch.dtype]:
    """Returns the shape, strides and dtype of a dense tensor whose planes are in the order that a kernel takes."""
    return layout.shape, torch.empty_permuted(layout.shape, order_of(layout), device="meta").stride(), layout.dtype


def _kernel(stage: Stage, program: TickProgram, names: list[Any], series: int, dense: Sequence[Value]) -> Runner:
    outputs, allocate = [(each, _form(each.layout)) for each in stage.outputs], _ALLOCATORS[stage.device.type]
    launch = tick_kernels(stage.device).launcher(program, series)
    loose = [(at, order_of(each.layout)) for at, each in enumerate(names) if each in stage.inputs and each not in dense]

    def run_kernel(running: Running) -> None:
        held = running.held
        for value, form in outputs:
            held[value] = allocate(*form)
        operands = [held[each] for each in names]
        for at, order in loose:
            operands[at] = operands[at].permute(order).contiguous()
        launch(operands)

    return run_kernel


def kernels_of(stages: Sequence[Stage], planes: Planes, packing: Packing, dense: Sequence[Value]) -> dict[int, Runner]:
    """Prepares the stages that are kernels, by their indices. An input that is not `dense` may be any view."""
    slid: set[tuple[int, int]] = set()
    return {
        at: _kernel(each, *program_of(each.nodes, each.outputs, planes, packing, slid), planes.series, dense)
        for at, each in enumerate(stages)
        if each.kind == KERNEL
    }


@dataclasses.dataclass(frozen=True)
class _Subgraph:
    graph: Graph
    launch_key: object

    def results(self, *inputs: Tensor) -> list[Tensor]:
        return run(self.graph, inputs)


def _torch(stage: Stage) -> Runner:
    graph = optimized(Graph(stage.inputs, stage.nodes, stage.outputs))
    subgraph = _Subgraph(graph, None if any(node.is_pinned for node in graph.nodes) else object())

    def run_graph(running: Running) -> None:
        results = cached(_Subgraph.results, subgraph, *[running.held[each] for each in stage.inputs])
        running.held.update(zip(stage.outputs, results, strict=True))

    return run_graph


def _run_call(node: Node, settings: Settings, running: Running) -> None:
    key, given = node.op.key, mapped(node.arguments, Value, running.held.__getitem__)
    result, running.updates[key] = advance(node.op.function, given, settings, key, running.state[key])
    tensors = [each for each in pytree.tree_leaves(result) if isinstance(each, Tensor)]
    forms = [(each.layout.shape, each.layout.dtype) for each in node.results]
    if [(each.shape, each.dtype) for each in tensors] != forms:  # A kernel would read past the end of such a result.
        raise OtherCalls
    running.held.update((value, as_recorded(each, value)) for value, each in zip(node.results, tensors, strict=True))


def runners_of(stages: Sequence[Stage], settings: Settings) -> dict[int, Runner]:
    """Prepares the stages that are no kernels, by their indices. They serve every packing."""
    return {
        at: _torch(each) if each.kind == TORCH else functools.partial(_run_call, each.nodes[0], settings)
        for at, each in enumerate(stages)
        if each.kind != KERNEL
    }

"""Describes a graph, with a line for each launch."""

from collections.abc import Iterable, Sequence

from trollfn._fusion.graph import Graph, Node, Value, leaves
from trollfn._fusion.kernels import Elementwise, ReduceWithEpilogues
from trollfn._fusion.pointwise import name_of
from trollfn._ir.options import Windows
from trollfn._ops.registration import DirectOp

_LONGEST_NAME = 40  # Longer ones are the stored text of a user's programs.


def _window(node: Node) -> str:
    windows = next((each for each in node.arguments if isinstance(each, Windows)), None)
    if windows is None or windows.low is not None or windows.before >= 2**59:
        return ""
    return f", window {windows.before + windows.after + 1}"


def _what(node: Node) -> str:
    if isinstance(node.op, Elementwise):
        return f"elementwise[{', '.join(node.op.formula.names)}]"
    if isinstance(node.op, ReduceWithEpilogues):
        pairs = zip(node.arguments[1], node.op.epilogues, strict=True)
        names = [" then ".join([name, *(each.names if each else ())]) for name, each in pairs]
        return f"reduce[{', '.join(names)}{_window(node)}]"
    if isinstance(node.op, DirectOp):
        names = [each for each in leaves(node.arguments[1:2], str) if len(each) <= _LONGEST_NAME]
        return node.op.name + (f"[{', '.join(names)}{_window(node)}]" if names else "")
    return f"torch.{name_of(node)}" if name_of(node) else f"{node.op}"


def explained(graph: Graph, input_names: Sequence[str]) -> str:
    """A view launches nothing, and takes the name of its buffer."""
    names = dict(zip(graph.inputs, input_names, strict=True))

    def listed(values: Iterable[Value]) -> str:
        return ", ".join(names.setdefault(each.buffer, f"t{len(names) - len(graph.inputs)}") for each in values)

    launches = [node for node in graph.nodes if node.is_pinned or any(each.view_of is None for each in node.results)]
    return "\n".join(f"{listed(node.results) or '_'} = {_what(node)}({listed(node.operands)})" for node in launches)

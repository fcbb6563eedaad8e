"""The ops that the passes put in a graph. A graph never runs under autograd, so they need no rules."""

import dataclasses
from collections.abc import Sequence

from torch import Tensor

from trollfn._fusion.graph import Layout, Node
from trollfn._fusion.pointwise import Formula
from trollfn._ir.options import Windows
from trollfn._ops import elementwise, monoids
from trollfn._ops.registration import DirectOp
from trollfn._stats.registry import STATISTICS


@dataclasses.dataclass(frozen=True)
class Elementwise:
    """Runs a formula on inputs that broadcast. An output overwrites the input whose index `reuses` gives it, if any."""

    formula: Formula
    outputs: tuple[Layout, ...]
    reuses: tuple[int | None, ...]

    def __call__(self, *inputs: Tensor) -> list[Tensor]:
        pairs = zip(self.outputs, self.reuses, strict=True)
        outputs = [layout.empty() if at is None else inputs[at] for layout, at in pairs]
        elementwise.write(outputs, self.formula.program, inputs, self.formula.numbers)
        return outputs


@dataclasses.dataclass(frozen=True)
class ReduceWithEpilogues:
    """The op `reduce`, whose kernel passes some statistics through a formula before it stores them.

    An epilogue takes the statistic, and then the series at the same position.
    """

    epilogues: tuple[Formula | None, ...]

    def __call__(self, inputs: Sequence[Tensor], names: Sequence[str], windows: Windows) -> Sequence[Tensor]:
        outputs = monoids.allocate(inputs, names, windows)
        programs = [each and each.program for each in self.epilogues]
        numbers = [number for each in self.epilogues if each for number in each.numbers]
        monoids.write(outputs, inputs, names, windows._replace(parameters=numbers), epilogues=programs)
        return outputs


def has_separate_statistics(node: Node) -> bool:
    """Returns whether the node is the op `reduce` on floats, with a name of the registry for each of its results."""
    if node.is_pinned or not isinstance(node.op, DirectOp) or node.op.name != "reduce":
        return False
    inputs, names, windows = node.arguments
    is_plain = all(name in STATISTICS and "drawdown" not in name for name in names) and not windows.has_weights
    return is_plain and len(names) == len(node.results) and inputs[0].layout.dtype.is_floating_point

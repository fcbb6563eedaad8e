"""Programs that run without trollfn."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from trollfn._ops.registration import COMPOSITES


def _is_dynamic(size: object) -> bool:
    return isinstance(size, torch.SymInt) and bool(size.node.expr.free_symbols)


def _at_fixed_length(op: Any, composite: Callable[..., Any]) -> Callable[..., Any]:
    """A composite unrolls its scans for the length that it is traced with, and torch drops the guards that say so."""

    def decomposition(*arguments: Any) -> Any:
        # Every op takes its series first, with time last. Its integer arguments are windows and other counts of steps.
        leaves = pytree.tree_leaves(arguments)
        series = next(each for each in leaves if isinstance(each, Tensor))
        if any(_is_dynamic(each) for each in (*series.shape[-1:], *leaves)):
            raise ValueError(
                f"trollfn.decompositions: {op.name()} has a dynamic length in time or a dynamic window, but a"
                " decomposed program is right only at the length that it was traced with. Export with a fixed length;"
                " the batch may stay dynamic. For series of any length, export a stream's step: a module that calls"
                " trollfn.stream on a piece of fixed length, with the state among its inputs and outputs"
            )
        return composite(*arguments)

    return decomposition


def decompositions() -> dict[Any, Callable[..., Any]]:
    """The rules that rewrite an exported program in torch's own operations.

    The rewritten program runs where trollfn is not installed, and `torch.onnx.export` takes it. Its batch may be
    dynamic, but a dynamic length in time is a `ValueError`. For series of any length, export a stream's step. Such
    a program cannot raise, so a series whose times are out of order, not finite or too coarse is NaN.

    Returns:
        A table to pass to `ExportedProgram.run_decompositions`.

    Examples:
        >>> class Change(torch.nn.Module):
        ...     def forward(self, x):
        ...         return trollfn.diff(x)
        >>> program = torch.export.export(Change(), (torch.zeros(3),))
        >>> program = program.run_decompositions(trollfn.decompositions())
        >>> program.module()(torch.tensor([1.0, 2.0, 4.0]))
        tensor([nan, 1., 2.])
    """
    elementwise = torch.ops.trollfn.chan_merge.default  # This op has no axis of time.
    return {op: each if op is elementwise else _at_fixed_length(op, each) for op, each in COMPOSITES.items()}

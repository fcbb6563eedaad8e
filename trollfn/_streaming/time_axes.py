"""Finds the time dimension of each tensor in a pytree."""

from typing import Any

from torch import Tensor
from torch.utils import _pytree as pytree

from trollfn._frontend import checks


def time_axes(function: str, argument: str, dims: Any, tree: Any) -> list[int | None]:
    """Returns the time axis of each leaf of `tree`, or None for a leaf that is not a tensor.

    As in `vmap`, one entry of `dims` may apply to a whole subtree.
    """
    axes: list[int | None] = []

    def visit(dim: Any, subtree: Any) -> None:
        for leaf in pytree.tree_leaves(subtree):
            if not isinstance(leaf, Tensor):
                axes.append(None)
            elif -leaf.ndim <= checks.integer(function, argument, dim) < leaf.ndim:
                axes.append(dim % leaf.ndim)
            else:
                raise checks.wrong_value(function, argument, f"a dimension of shape {tuple(leaf.shape)}", dim)

    dims, structure = pytree.tree_flatten(dims)
    try:
        subtrees = structure.flatten_up_to(tree)
    except ValueError as error:
        raise ValueError(f"{function}: {argument} must be an integer, or one for each tensor: {error}") from None
    for pair in zip(dims, subtrees, strict=True):
        visit(*pair)
    return axes

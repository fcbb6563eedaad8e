"""Where time is, in each of several tensors."""

from typing import Any

from torch import Tensor
from torch.utils import _pytree as pytree

from trollfn._frontend import checks


def time_axes(function: str, argument: str, dims: Any, tree: Any) -> list[int | None]:
    """For each leaf of `tree`, and None if that is no tensor. As in `vmap`, one of `dims` may serve a subtree."""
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

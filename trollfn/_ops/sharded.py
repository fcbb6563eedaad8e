"""The ops on `DTensor`s.

Series are independent, so an op runs on each rank's own share of a batch dimension. Any other placement is
first made a replica. `register_sharding` cannot say this of an op that returns a list.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard
from torch.utils import _pytree as pytree

from trollfn._ops import registration
from trollfn._ops.pairs import PAIRS


def _splits(tensors: Sequence[Tensor], mesh_dims: int, axes: int) -> list[Shard | None]:
    """For each dimension of the mesh, how the series are shared out: as the first tensor that is sharded by series."""
    batch = min(each.ndim for each in tensors) - axes
    found: list[Shard | None] = [None] * mesh_dims
    for each in reversed(tensors):
        for index, placement in enumerate(each.placements if isinstance(each, DTensor) else ()):
            if (
                isinstance(placement, Shard)
                and placement.dim < batch
                and each.shape[placement.dim] == tensors[0].shape[placement.dim]
            ):
                found[index] = placement
    return found


def _placements(tensor: Tensor, first: Tensor, splits: Sequence[Shard | None], broadcast: Placement) -> list[Placement]:
    return [
        Replicate()
        if split is None or tensor.ndim == 1
        else split
        if tensor.shape[split.dim] == first.shape[split.dim]
        else broadcast
        for split in splits
    ]


def _on_shards(cls: type, op: Any, types: Any, arguments: Sequence[Any], keywords: Any) -> Any:
    tensors = [each for each in pytree.tree_leaves(arguments) if isinstance(each, Tensor)]
    mesh = next(each.device_mesh for each in tensors if isinstance(each, DTensor))
    is_matrix = (
        isinstance(arguments[1], str) and arguments[1].split("|")[0] == PAIRS
    )  # Its series are mixed along two axes.
    splits = _splits(tensors, mesh.ndim, 2 if is_matrix else 1)

    def local(tensor: Tensor) -> Tensor:
        tensor = tensor.detach()  # Otherwise torch 2.11 detaches in place, which its DTensor cannot.
        whole = tensor if isinstance(tensor, DTensor) else DTensor.from_local(tensor, mesh)
        return whole.redistribute(mesh, _placements(tensor, tensors[0], splits, Replicate())).to_local()

    def outline(tensor: Tensor) -> Tensor:
        return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")

    def joined(share: Tensor, whole: Tensor) -> Tensor:
        # An output that is broadcast over the series is a gradient, and each rank has a term of it.
        placements = _placements(whole, tensors[0], splits, Partial())
        return DTensor.from_local(share, mesh, placements, shape=whole.shape, stride=whole.stride())

    shares, wholes = (op(*pytree.tree_map_only(Tensor, part, arguments)) for part in (local, outline))
    return joined(shares, wholes) if isinstance(shares, Tensor) else type(shares)(map(joined, shares, wholes))


for _op in registration.DIRECT_OPS:
    torch.library.register_torch_dispatch(_op, DTensor, _on_shards, lib=registration.LIBRARY)

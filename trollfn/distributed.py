"""Import this to pass `DTensor`s to trollfn. It stands apart because `torch.distributed.tensor` is slow to load."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor, Partial, Shard
from torch.utils import _pytree as pytree

import trollfn._ops.sharded  # noqa: F401  (it teaches the ops)
from trollfn._frontend import checks
from trollfn._frontend.entry import intercepted_by
from trollfn._streaming.across_ranks import Ranks
from trollfn._streaming.calls import checked_size
from trollfn._streaming.exchange import Exchange
from trollfn._streaming.lockstep import Lockstep
from trollfn._streaming.time_axes import time_axes

__all__ = ["over_time"]

_NAME = "over_time"
_ALIKE = "one or more DTensors of one length, on one mesh"


def _length(series: object) -> int:
    if not isinstance(series, DTensor):
        raise checks.wrong_type(_NAME, "each of series", "a DTensor", series)
    if len(series.placements) != 1 or type(series.placements[0]) is not Shard:
        allowed = "[Shard(the dimension of time)], on a mesh of one dimension"
        raise checks.wrong_value(_NAME, "the placements of each of series", allowed, series.placements)
    return series.shape[series.placements[0].dim]


def _local(tensor: DTensor) -> Tensor:
    """Each rank has a term of a replica's gradient."""
    return tensor.to_local(grad_placements=[Partial() if each.is_replicate() else each for each in tensor.placements])


def over_time(fn: Callable[..., Any], /, *series: DTensor, out_dims: Any = -1, **kwargs: Any) -> Any:
    """Computes `fn(*series, **kwargs)` on one long history that is sharded over time.

    Every rank calls this, and runs `fn` on its own shard. At each of `fn`'s trollfn calls the ranks exchange a state.
    Every rank must also take part in a backward pass. If any rank raises, then every rank does, and the process
    group can be used again.

    Args:
        fn: Any function that `stream` takes.
        series: Its arguments, as `DTensor`s of one length that are sharded over time on a mesh of one dimension.
        out_dims: The dimension of time in the results, either one for all or one for each.
        kwargs: More arguments for `fn`. A `DTensor` among them becomes its local tensor, and `capacity` is as in
            `stream`.

    Returns:
        The results of `fn`, as `DTensor`s that are sharded along `out_dims`.

    Examples:
        >>> import torch.distributed as dist
        >>> from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh
        >>> dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)  # or several, by torchrun
        >>> x = distribute_tensor(torch.tensor([1.0, 2.0, 4.0]), init_device_mesh("cpu", (1,)), [Shard(0)])
        >>> trollfn.distributed.over_time(trollfn.expanding_sum, x).full_tensor()
        tensor([1., 3., 7.])
        >>> dist.destroy_process_group()
    """
    if not series:
        raise checks.wrong_value(_NAME, "series", _ALIKE, series)
    _length(series[0])  # Until this has passed, there is no group of ranks to tell of an error.
    lockstep = Lockstep(_NAME, series[0].device_mesh.get_group(), series[0].device)
    return lockstep.run(lambda: _on_this_rank(lockstep, fn, series, out_dims, kwargs))


def _on_this_rank(
    lockstep: Lockstep, fn: Callable[..., Any], series: tuple[DTensor, ...], out_dims: Any, kwargs: dict[str, Any]
) -> Any:
    checks.function_argument(_NAME, "fn", fn)
    capacity = checked_size(_NAME, "capacity", kwargs.pop("capacity", None))
    lengths = [_length(each) for each in series]
    if len(set(lengths)) != 1 or len({each.device_mesh for each in series}) != 1:
        raise checks.wrong_value(_NAME, "series", _ALIKE, lengths)
    mesh, length = series[0].device_mesh, lengths[0]

    def sharded(result: Tensor, axis: int) -> DTensor:
        if result.shape[axis] != ranks.lengths[ranks.own]:
            allowed = f"as long as the shard, {ranks.lengths[ranks.own]}, along out_dims"
            raise checks.wrong_value(_NAME, "each of fn's results", allowed, result)
        whole = torch.empty((*result.shape[:axis], length, *result.shape[axis + 1 :]), device="meta")
        return DTensor.from_local(result.contiguous(), mesh, [Shard(axis)], shape=whole.shape, stride=whole.stride())

    longest = -(-length // mesh.size())  # A DTensor is cut as `torch.chunk` does.
    shards = [max(0, min(longest, length - rank * longest)) for rank in range(mesh.size())]
    ranks = Ranks(mesh.get_local_rank(), shards, lockstep.gathered)
    arguments, keywords = pytree.tree_map_only(DTensor, _local, (series, kwargs))
    results = intercepted_by(Exchange(ranks, capacity), lambda: fn(*arguments, **keywords))
    leaves, structure = pytree.tree_flatten(results)
    pairs = zip(leaves, time_axes(_NAME, "out_dims", out_dims, results), strict=True)
    return structure.unflatten([leaf if axis is None else sharded(leaf, axis) for leaf, axis in pairs])

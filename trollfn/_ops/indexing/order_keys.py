"""Defines the op that maps 64-bit integers to floats that have the same order within each series.

A plain cast would round integers beyond 2^53, and so make ties between different ids or timestamps.
"""

import torch
from torch import Tensor

from trollfn._eager.basics import is_capturing, widest
from trollfn._eager.times import signed
from trollfn._ops.registration import define_constant

_LEAST_WORTH_A_SYNC = 2**20  # On a GPU, fewer values are simply sorted, which does not wait for the device.


def _dense_ranks(x: Tensor) -> Tensor:
    """Returns, for each value, how many distinct values of its series are smaller."""
    ordered, order = signed(x).sort(-1)
    rises = torch.nn.functional.pad((ordered[..., 1:] != ordered[..., :-1]).long(), (1, 0))
    return order.scatter(-1, order, rises.cumsum(-1)).to(widest(x.device))


def _write(output: Tensor, x: Tensor) -> None:
    """Writes the keys.

    Most integers lie close enough for their distances from the least to be exact, so need no sort.
    """
    if x.is_cpu or (x.numel() >= _LEAST_WORTH_A_SYNC and not is_capturing(x)):
        values, exact = signed(x), int(2 / torch.finfo(output.dtype).eps)
        least, greatest = torch.stack(values.aminmax()).tolist()
        if greatest - least <= exact:
            output.copy_(values if -exact <= least and greatest <= exact else values - least)
            return
    output.copy_(_dense_ranks(x))


# Only the order of the keys within a series has a meaning. Their values may differ between the op and its composite.
order_keys_op = define_constant(
    "order_keys(Tensor x) -> Tensor",
    allocate=lambda x: torch.empty_like(x, dtype=widest(x.device)),
    write=_write,
    composite=_dense_ranks,
)

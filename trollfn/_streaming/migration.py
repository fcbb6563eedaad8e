"""Brings an entry up to date for a call whose dtype or capacity has grown.

Earlier releases gave float32 results for integers of 32 or 64 bits. So their keys name a narrower dtype than today's,
both for a call on such integers and for any later call that takes its result.
"""

import math

import torch
from torch import Tensor

from trollfn._frontend import checks
from trollfn._frontend.call import Call
from trollfn._frontend.series import default_result_dtype, without_weights
from trollfn._streaming.history import Entry, values_in
from trollfn._streaming.rows import NEW


def has_only_integers(series: dict[str, Tensor]) -> bool:
    return not any(each.is_floating_point() for each in without_weights(series))


def widened(entry: Entry, old_key: str, key: str, series: dict[str, Tensor]) -> Entry | None:
    """The entry for `key`, if `old_key` is the same call with a narrower dtype."""
    dtype = default_result_dtype(series)
    narrower = [each for each in checks.FLOATS if torch.promote_types(each, dtype) == dtype]
    if old_key not in [key.removesuffix(f"{dtype}") + f"{each}" for each in narrower]:
        return None
    return {name: _at_least(each, dtype) for name, each in entry.items()}


def _at_least(stored: Tensor, dtype: torch.dtype) -> Tensor:
    is_float = isinstance(stored, Tensor) and stored.is_floating_point()
    return stored.to(torch.promote_types(stored.dtype, dtype)) if is_float else stored


def with_more_steps(entry: Entry, call: Call, old_capacity: int, capacity: int) -> Entry:
    """Lengthens the remembered steps. The added ones have no values, and are counted as `lost`.

    They get the time and the segment of the oldest step, so that a window which reaches them can be refused.
    """
    added, values = capacity - old_capacity, values_in(entry)
    if not isinstance(values, Tensor):
        return entry  # The call reports the damage.
    # A window of fixed duration that ends before its own time may start at the oldest step, but never earlier.
    ends_early = call.options["closed"] in ("left", "neither") and not isinstance(call.options["window"], Tensor)

    def lengthened(name: str, steps: Tensor) -> Tensor:
        if not isinstance(steps, Tensor) or name == NEW or steps.shape[-1:] != (old_capacity + 1,):
            return steps
        oldest = steps[..., :1].expand(*steps.shape[:-1], added)
        if name == "time" or (name == "current" and not ends_early):
            return torch.cat([oldest, steps], -1)
        return torch.cat([torch.full_like(oldest, math.nan if steps.is_floating_point() else 0), steps], -1)

    lost = entry.get("lost", torch.zeros_like(values[..., :1], dtype=torch.int64)) + (0 if ends_early else added)
    return {name: lengthened(name, each) for name, each in entry.items()} | {"lost": lost}

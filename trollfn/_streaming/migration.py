"""States that earlier releases saved, brought up to date.

Those releases gave float32 results for integers of 32 or 64 bits. So their keys name a narrower dtype than today's,
both for a call on such integers and for any later call that takes its result.
"""

import torch
from torch import Tensor

from trollfn._frontend import checks
from trollfn._frontend.series import default_result_dtype, without_weights

State = dict[str, dict[str, Tensor]]


def has_only_integers(series: dict[str, Tensor]) -> bool:
    return not any(each.is_floating_point() for each in without_weights(series))


def widened(state: State, key: str, series: dict[str, Tensor]) -> State | None:
    """`state`, with the entry that this call has under a narrower dtype moved to `key`. None if it has none."""
    dtype = default_result_dtype(series)
    call = key.removesuffix(f"{dtype}")
    for narrower in checks.FLOATS:
        old_key = f"{call}{narrower}"
        if old_key in state and torch.promote_types(narrower, dtype) == dtype:
            entry = {name: _at_least(each, dtype) for name, each in state[old_key].items()}
            return {**{name: each for name, each in state.items() if name != old_key}, key: entry}
    return None


def _at_least(stored: Tensor, dtype: torch.dtype) -> Tensor:
    is_float = isinstance(stored, Tensor) and stored.is_floating_point()
    return stored.to(torch.promote_types(stored.dtype, dtype)) if is_float else stored

"""States that earlier releases saved, brought up to date.

Those releases gave float32 results for integers of 32 or 64 bits. So their keys name a narrower dtype than today's,
both for a call on such integers and for any later call that takes its result.
"""

import torch
from torch import Tensor

from trollfn._frontend import checks
from trollfn._frontend.series import default_result_dtype, without_weights


def has_only_integers(series: dict[str, Tensor]) -> bool:
    return not any(each.is_floating_point() for each in without_weights(series))


def widened(entry: dict[str, Tensor], old_key: str, key: str, series: dict[str, Tensor]) -> dict[str, Tensor] | None:
    """The entry for `key`, if `old_key` is the same call with a narrower dtype."""
    dtype = default_result_dtype(series)
    narrower = [each for each in checks.FLOATS if torch.promote_types(each, dtype) == dtype]
    if old_key not in [key.removesuffix(f"{dtype}") + f"{each}" for each in narrower]:
        return None
    return {name: _at_least(each, dtype) for name, each in entry.items()}


def _at_least(stored: Tensor, dtype: torch.dtype) -> Tensor:
    is_float = isinstance(stored, Tensor) and stored.is_floating_point()
    return stored.to(torch.promote_types(stored.dtype, dtype)) if is_float else stored

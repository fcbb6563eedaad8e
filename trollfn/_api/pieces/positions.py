"""How a stream's expanding argmin and argmax compare 64-bit integers exactly.

The state holds the extreme so far as an int64, in the form of `integers.as_int64`, where for other series it holds a
float. If a piece is of another kind than the state, the stream carries on with floats.
"""

import torch
from torch import Tensor

from trollfn._api import integers
from trollfn._api.pieces.memory import Memory
from trollfn._api.series import Series
from trollfn._tensor.basics import widest

_VALUE, _KEY = "carried 3", "carried 4"  # The key is the value for argmax, and its negative for argmin.
_UNSIGNED = "unsigned"  # A state has this entry if its integers stand for uint64.


def _with_floats(stored: dict[str, Tensor], dtype: torch.dtype, name: str) -> dict[str, Tensor]:
    value = integers.from_int64(stored[_VALUE], dtype).to(widest(stored[_VALUE].device))
    others = {entry: each for entry, each in stored.items() if entry != _UNSIGNED}
    return {**others, _VALUE: value, _KEY: -value if name.startswith("argmin") else value}


def exact_values(name: str, x: Tensor, series: Series, memory: Memory) -> Tensor | None:
    """The piece `x` as int64 with time last, or None if it is to be compared as floats."""
    if memory.stored is not None:
        held = memory.stored.get(_VALUE)
        if not isinstance(held, Tensor) or held.is_floating_point():
            return None
        dtype = torch.uint64 if _UNSIGNED in memory.stored else torch.int64
        if x.dtype != dtype:
            memory.stored = _with_floats(memory.stored, dtype, name)
            return None
    if not integers.is_64_bit(x):
        return None
    if x.dtype == torch.uint64:
        memory.kept[_UNSIGNED] = x.new_ones((), dtype=torch.bool)
    return series.aligned(integers.as_int64(x, x.dtype)).expand(series.x.shape)

"""Lets a stream's expanding argmin and argmax compare 64-bit integers exactly.

For such a series the state holds the extreme so far as an int64, encoded by `integers.as_int64`. For other series it
holds a float. If a chunk's dtype does not match the state's, the stream continues with floats.
"""

import torch
from torch import Tensor

from trollfn._eager.basics import widest
from trollfn._frontend import integers
from trollfn._frontend.call import Call
from trollfn._frontend.series import Series
from trollfn._streaming.history import History

_VALUE, _KEY = "carried 3", "carried 4"  # The key is the value for argmax, and its negative for argmin.
_UNSIGNED = "unsigned"  # A state has this entry if its integers stand for uint64.


def _with_floats(stored: dict[str, Tensor], dtype: torch.dtype, name: str) -> dict[str, Tensor]:
    value = integers.from_int64(stored[_VALUE], dtype).to(widest(stored[_VALUE].device))
    others = {entry: each for entry, each in stored.items() if entry != _UNSIGNED}
    return {**others, _VALUE: value, _KEY: -value if name == "argmin" else value}


def exact_values(call: Call, series: Series, history: History) -> Tensor | None:
    """Returns the chunk as int64 with time last, or None if it is to be compared as floats."""
    x, name = call.series["x"], call.function.statistic
    if history.stored is not None:
        held = history.stored.get(_VALUE)
        if not isinstance(held, Tensor) or held.is_floating_point():
            return None
        dtype = torch.uint64 if _UNSIGNED in history.stored else torch.int64
        if x.dtype != dtype:
            history.stored = _with_floats(history.stored, dtype, name)
            return None
    if not integers.is_64_bit(x):
        return None
    if x.dtype == torch.uint64:
        history.kept[_UNSIGNED] = x.new_ones((), dtype=torch.bool)
    return series.aligned(integers.as_int64(x, x.dtype)).expand(series.x.shape)

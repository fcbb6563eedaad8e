"""A piece of a matrix. A rolling one remembers its series, and any other the state of each pair."""

import torch
from torch import Tensor

from trollfn._api.matrices import laid_out
from trollfn._frontend.entry import Entry
from trollfn._ops.matrices import mirrored
from trollfn._streaming.history import History, Options, Way

_LABELS = ("window", "times", "segments", "alpha", "com", "span", "halflife")


def with_time_last(entry: Entry) -> Entry:
    """Its result is [row, ..., column, time], against which all that is shaped like the series broadcasts."""
    return entry._replace(function=lambda **arguments: entry.function(**arguments).movedim((-2, -3), (0, -1)))


def matrix(function: str, way: Way, named: dict[str, Tensor], options: Options, history: History) -> Tensor:
    labels = {name: options[name] for name in _LABELS if name in options}
    x, labels = laid_out(function, named["x"], options["across"], options["dim"], **labels)
    options = {**options, "across": -2, "dim": -1}
    if function.startswith("rolling_"):
        result: Tensor = way({"x": x}, {**options, **labels, "x": x}, history)
        history.offers.clear()  # Those are of another layout.
        return result.movedim((0, -1), (-2, -3)).contiguous()
    labels = {
        name: each[..., None, :] if isinstance(each, Tensor) and each.ndim else each for name, each in labels.items()
    }
    rows, columns = torch.broadcast_tensors(x[..., None, :], x[..., None, :, :])
    return mirrored(way({"x": rows, "y": columns}, {**options, **labels}, history).movedim(-1, -3))

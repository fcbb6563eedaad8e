"""One call inside a stream: whether it can stream, how its state describes it, and which way it then goes."""

import numbers
from typing import Any

import torch
from torch import Tensor

from trollfn._frontend import checks, custom, decays, matrices, scan, statistics
from trollfn._frontend.call import EWM, EXPANDING, ROLLING, SCAN, Call, Function
from trollfn._frontend.series import default_result_dtype
from trollfn._frontend.window_arguments import is_several
from trollfn._ops.pairs import mirrored
from trollfn._streaming.history import History
from trollfn._streaming.running import Running
from trollfn._streaming.trailing import trailing


class CannotStream(ValueError):
    def __init__(self, name: str, obstacle: str) -> None:
        super().__init__(f"stream: {name} cannot stream, because {obstacle}")


def checked_size(function: str, argument: str, size: object) -> int | None:
    return None if size is None else checks.integer(function, argument, size, 1)


def require_streaming(function: Function) -> None:
    if function.cannot_stream is not None:
        raise CannotStream(function.name, function.cannot_stream)


def _needs_capacity(call: Call) -> bool:
    """Whether the number of values in a window depends on data."""
    options = call.options
    if call.function.family != ROLLING or "times" not in options:
        return False
    return options["times"] is not None or isinstance(options["window"], Tensor)


def _obstacle(call: Call, capacity: int | None, group_count: int | None) -> str | None:
    name, options = call.function.name, call.options
    if checks.integer(name, "periods", options.get("periods", 0)) < 0:
        return "it looks ahead"
    if checks.flag(name, "center", options.get("center", False)):
        return "with center=True it looks ahead"
    if checks.flag(name, "reverse", options.get("reverse", False)):
        return "with reverse=True it looks ahead"
    if call.function.family != SCAN and checks.integer(name, "step", options.get("step", 1), 1) != 1:
        return "with a step, the size of a result would depend on the earlier pieces"
    if options.get("at") is not None or options.get("at_groups") is not None:
        return "with at, a query may ask about any time. Stream it without, and pick the outputs"
    if options.get("groups") is not None and group_count is None:
        return "its state needs a row for each group. Number them from 0, and pass stream their number as group_count"
    if _needs_capacity(call) and capacity is None:
        kind = "a tensor of windows" if options["times"] is None else "a window of times"
        return f"{kind} can hold any number of values. Pass the most that one may hold as capacity"
    return None


def require_possible(call: Call, capacity: int | None, group_count: int | None) -> None:
    if (obstacle := _obstacle(call, capacity, group_count)) is not None:
        raise CannotStream(call.function.name, obstacle)


def _text(name: str, value: object) -> str:
    """An argument as the state records it. Tensors and functions may change from chunk to chunk."""
    if isinstance(value, (Tensor, custom.Statistic)) or callable(value):
        return "..."
    if isinstance(value, (list, tuple, range)) or getattr(value, "ndim", 0) > 0:
        if checks.is_too_long(value):  # The check of that argument refuses it.
            return "..."
        return "[" + ", ".join([_text(name, each) for each in value]) + "]"  # type: ignore[attr-defined]
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    return f"{checks.number('stream', name, value) if is_number else value}"


def description(call: Call, capacity: int | None) -> str:
    """The call in its state's key, with the arguments that differ from their defaults. This is a stored format."""
    function, defaults = call.function.name, call.function.defaults
    pytrees = scan.state_texts(call) if "xs" in call.options else {}
    texts = {name: pytrees.get(name) or _text(name, value) for name, value in call.options.items()}
    if "statistic" in texts:
        texts["x"] = ", ".join(["..."] * len(call.series))
        texts["statistic"] = custom.state_text(
            function, custom.checked(function, call.options["statistic"]), call.series
        )
    if _needs_capacity(call):
        texts["capacity"] = _text("capacity", capacity)
    changed = [name for name in sorted(texts) if name not in defaults or texts[name] != _text(name, defaults[name])]
    arguments = ", ".join([f"{name}={texts[name]}" for name in changed])
    # A scan's dtypes are those of its carry, which are checked when that is read.
    return f"{function}({arguments})" + (f" of {default_result_dtype(call.series)}" if call.series else "")


def _look_back(call: Call, capacity: int | None) -> tuple[str, int] | None:
    """The argument that says how far the call looks back, and that many steps. None if it is the whole past."""
    name, options = call.function.name, call.options
    if call.function.family in (EXPANDING, EWM, SCAN) or options.get("limit", 0) is None:
        return None
    if capacity is not None and _needs_capacity(call):
        return "capacity", capacity + 1  # The one more shows by how much a window is overfull.
    if "weights" in options:
        return "weights", max(checks.tensor(name, "weights", options["weights"]).numel(), 1)
    if "periods" in options:
        return "periods", max(checks.integer(name, "periods", options["periods"]), 1)
    argument = "window" if "window" in options else "limit"
    values = checks.listed(name, argument, options[argument]) if is_several(options[argument]) else [options[argument]]
    return argument, max([checks.integer(name, argument, each, 1) for each in values], default=1)


def _matrix(call: Call, look_back: tuple[str, int] | None, history: History) -> Tensor:
    """A rolling matrix remembers its series, and any other the state of each pair."""
    call = matrices.laid_out(call)
    if look_back is not None:  # As [row, ..., column, time], the result broadcasts against all that the series do.
        rows = trailing(
            call, lambda whole: whole.function.evaluate(whole).movedim((-2, -3), (0, -1)), *look_back, history
        )
        return rows.movedim((0, -1), (-2, -3)).contiguous()  # type: ignore[no-any-return]
    shared = {name: call.options.get(name) for name in matrices.SHARED}
    shared = {name: each[..., None, :] for name, each in shared.items() if isinstance(each, Tensor) and each.ndim}
    x = call.series["x"]
    sides = dict(zip("xy", torch.broadcast_tensors(x[..., None, :], x[..., None, :, :]), strict=True))
    pairs = call._replace(series=sides, past=Running(history)).with_options(**shared)
    return mirrored((decays.statistic if call.function.family == EWM else statistics.reduce)(pairs).movedim(-1, -3))


def advance(call: Call, capacity: int | None, history: History) -> Any:
    """The call's result for this chunk. What the next chunk needs is left in `history`."""
    look_back = _look_back(call, capacity)
    if call.function.is_matrix:
        return _matrix(call, look_back, history)
    if look_back is not None:
        return trailing(call, call.function.evaluate, *look_back, history)
    return call.function.evaluate(call._replace(past=Running(history)))

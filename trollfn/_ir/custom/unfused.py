"""Represents a user's statistic that cannot become programs as recordings of its `lift`, `merge` and `finish`."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from trollfn._ir.custom import recordings
from trollfn._ir.custom.tracing import CHANGED, Functions, InvalidStatistic, called, flattened


class _Part(NamedTuple):
    name: str
    dtypes: Sequence[Any]
    recording: recordings.Recording

    def current(self, function: Callable[..., Any], device: torch.device) -> Callable[..., Any]:
        """Returns the function with the scalars that it was recorded with, and the tensors its closure holds now."""
        if not self.recording.is_complete or (self.recording.captures and torch.compiler.is_compiling()):
            return function
        captured = recordings.captured_by(function, self.dtypes, device) if self.recording.captures else []
        if len(captured) != self.recording.captures:
            raise InvalidStatistic(f"{self.name} {CHANGED}")
        return self.recording.replayed(captured)


class Recordings(NamedTuple):
    lift: _Part
    merge: _Part
    finish: _Part

    def current(self, functions: Functions, device: torch.device) -> Functions:
        return Functions(
            self.lift.current(functions.lift, device),
            self.merge.current(functions.merge, device),
            self.finish.current(functions.finish, device),
            functions.commutes,
            functions.empty,
        )


def _recorded(
    name: str, function: Callable[..., Any], dtypes: Sequence[Any], device: torch.device
) -> tuple[_Part, Any]:
    """Checks and records one function. Returns the recording and the function's result on the probes."""
    try:
        recorded = called(name, recordings.checked, function, dtypes, device)
    except recordings.NotElementwise as error:
        raise InvalidStatistic(
            f"{name} uses {error}. A result may depend only on the values at its own position. Compute anything else"
            " beforehand, for instance with an expanding statistic, and pass it as one more series"
        ) from None
    return _Part(name, dtypes, recorded.recording), recorded.result


def recorded_statistic(functions: Functions, count: int, real: torch.dtype, device: torch.device) -> Recordings:
    """Records a statistic of `count` series. Raises `InvalidStatistic` unless all three functions are elementwise."""
    lift, result = _recorded("lift", functions.lift, [real] * count, device)
    lifted, state = flattened("lift", result)
    dtypes = [each.dtype for each in lifted]
    while True:  # Widen the fields' dtypes until `merge` no longer promotes them.
        merge, result = _recorded("merge", functions.merge, [state.filled(dtypes)] * 2, device)
        merged = flattened("merge", result, state)[0]
        wider = [torch.promote_types(dtype, each.dtype) for dtype, each in zip(dtypes, merged, strict=True)]
        if wider == dtypes:
            return Recordings(lift, merge, _recorded("finish", functions.finish, [state.filled(dtypes)], device)[0])
        dtypes = wider

"""Prepares a user's functions that cannot become programs to run on tensors, and checks that they are elementwise."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from trollfn._ir.custom import recordings
from trollfn._ir.custom.steps import FlatStep, held_dtype, stored_dtype
from trollfn._ir.custom.tracing import CHANGED, Functions, InvalidFunction, Layout, called, flattened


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
            raise InvalidFunction(f"{self.name} {CHANGED}")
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


def _checked(
    name: str, function: Callable[..., Any], dtypes: Sequence[Any], device: torch.device
) -> recordings.Recorded:
    try:
        return called(name, recordings.checked, function, dtypes, device)  # type: ignore[no-any-return]
    except recordings.NotElementwise as error:
        raise InvalidFunction(
            f"{name} uses {error}. A result may depend only on the values at its own position. Compute anything else"
            " beforehand, for instance with an expanding statistic, and pass it as one more series"
        ) from None


def _recorded(
    name: str, function: Callable[..., Any], dtypes: Sequence[Any], device: torch.device
) -> tuple[_Part, Any]:
    """Checks and records one function. Returns the recording and the function's result on the probes."""
    recorded = _checked(name, function, dtypes, device)
    return _Part(name, dtypes, recorded.recording), recorded.result


def recorded_statistic(functions: Functions, count: int, real: torch.dtype, device: torch.device) -> Recordings:
    """Records a statistic of `count` series. Raises `InvalidFunction` unless all three functions are elementwise."""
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


class UnfusedStep(NamedTuple):
    """A scan's step on tensors in the caller's layout. `captured` are its last inputs.

    Those are the tensors in its closure that vary in time, and a placeholder with the shape that all of them give.
    """

    step: Callable[[Sequence[Tensor], Sequence[Tensor]], Sequence[Tensor]]
    captured: Sequence[Tensor]
    outputs: Layout


def _tried(flat: FlatStep, xs: Sequence[Tensor], shape: Sequence[int]) -> tuple[Tensor, Layout]:
    """Runs one step on ones of `shape`. Returns a placeholder with the results' shape, and the outputs' layout."""
    ones = [each.new_ones(shape) for each in xs]
    carried = [xs[0].new_ones(shape, dtype=stored_dtype(each, flat.real)) for each in flat.fields]
    results, outputs = flat._replace(has_cuts=False).apply(ones, carried)
    return torch.broadcast_tensors(xs[0].new_empty(()).expand(shape), *results)[0], outputs


def step_on_tensors(
    flat: FlatStep, xs: Sequence[Tensor], doubt: str | None, shape: Sequence[int], axis: int
) -> UnfusedStep:
    """`shape` is that of one position, and `axis` is time's, counted from the end."""
    device, recorded = xs[0].device, None
    if not torch.compiler.is_compiling():
        carry, values = (
            [held_dtype(each, flat.real) for each in group] for group in (flat.fields, [x.dtype for x in xs])
        )
        recorded = _checked("step", flat.step, [flat.carry.filled(carry), flat.xs.filled(values)], device)
    elif doubt is not None:
        raise InvalidFunction(
            f"step uses {doubt}, which may not be elementwise. That cannot be checked while torch compiles or exports"
        )
    whole, outputs = _tried(flat, xs, shape)
    if _tried(flat, xs, whole.shape)[0].ndim != whole.ndim:  # A dimension that a captured tensor adds comes only once.
        raise InvalidFunction("step must give one number for each position in each leaf. For a vector, return a tuple")
    if whole.shape[axis] == 1:
        return UnfusedStep(lambda values, carried: flat.apply(values, carried)[0], [whole], outputs)
    if recorded is None or not recorded.recording.is_complete:
        raise InvalidFunction("step cannot be fused, and captures a tensor that varies in time. Pass that tensor in xs")
    recording, captured = recorded.recording, recorded.captured
    varying = [at for at, each in enumerate(captured) if each.ndim >= -axis and each.shape[axis] == whole.shape[axis]]

    def step(values: Sequence[Tensor], carried: Sequence[Tensor]) -> Sequence[Tensor]:
        now = dict(zip(varying, values[-len(varying) :], strict=True))
        replay = recording.replayed([now.get(at, each) for at, each in enumerate(captured)])
        return flat._replace(step=replay).apply(values, carried)[0]

    return UnfusedStep(step, [whole, *[captured[at] for at in varying]], outputs)

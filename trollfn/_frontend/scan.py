"""Evaluates `scan`. The step is traced at every call, since its closure may have changed."""

import functools
import numbers
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from trollfn._eager.basics import taken
from trollfn._eager.segments import cuts_of
from trollfn._eager.sequential import looped
from trollfn._frontend import checks
from trollfn._frontend.call import Call, Past
from trollfn._frontend.custom import warn_of_obstacle
from trollfn._frontend.groups import segments_or_groups
from trollfn._frontend.series import Series, float_dtype, one_step, prepare
from trollfn._ir.custom.steps import FlatStep, dtype_of_number, held_dtype, split, stored_dtype, traced_step
from trollfn._ir.custom.tracing import InvalidFunction, Layout, Traced
from trollfn._ir.custom.undefined import RESERVED, least_of
from trollfn._ir.custom.unfused import step_on_tensors
from trollfn._ir.options import Scanning
from trollfn._ir.records import compilable
from trollfn._ops.scan import scan_op
from trollfn._runtime.launch_cache import cached

Tensors = Sequence[Tensor]
Run = Callable[[Series, Tensors, Tensors], Tensors]  # from the inputs and the starts to the outputs and the last carry

NAME = "scan"
MOST_CARRIED = 128  # numbers. More would not fit in a GPU thread's registers.


@compilable
class _Checked(NamedTuple):
    """A call's checked arguments, but for the step. `fields` are the dtypes of the last carry."""

    xs: dict[str, Tensor]
    init: dict[str, Any]
    fields: Sequence[torch.dtype]
    dtype: torch.dtype
    real: torch.dtype
    reverse: bool
    dim: int
    segments: Tensor | None
    groups: Tensor | None


def _named(argument: str, leaves: Sequence[Any]) -> dict[str, Any]:
    return {argument if len(leaves) == 1 else f"leaf {at} of {argument}": each for at, each in enumerate(leaves)}


def _tensor(argument: str, value: object) -> Tensor:
    tensor = checks.real_tensor(NAME, argument, value)
    if tensor.dtype == torch.uint64:
        raise checks.wrong_type(NAME, argument, "of a dtype that int64 or float64 holds", tensor, "Cast it")
    return tensor


def _first_value(argument: str, value: Any) -> Any:
    if isinstance(value, (bool, float)):
        return value
    if checks.is_integer(value):
        if not -(2**63) <= value < 2**63:
            raise checks.wrong_value(NAME, argument, "within the range of int64", value)
        return int(value)
    if isinstance(value, numbers.Real):
        return checks.number(NAME, argument, value)
    if not isinstance(value, Tensor) and not hasattr(value, "__array__"):
        raise checks.wrong_type(NAME, argument, "a number or a tensor", value)
    return _tensor(argument, value)


def _checked(options: dict[str, Any], xs: Sequence[Any], init: Sequence[Any]) -> _Checked:
    if not xs:
        raise checks.wrong_value(NAME, "xs", "a tensor, or a pytree with at least one", options["xs"])
    if len(init) > MOST_CARRIED:
        remedy = "Lay independent parts of the carry along a batch dimension"
        raise checks.wrong_value(NAME, "the number of leaves in init", f"at most {MOST_CARRIED}", len(init), remedy)
    series = {name: _tensor(name, each) for name, each in _named("xs", xs).items()}
    firsts = {name: _first_value(name, each) for name, each in _named("init", init).items()}
    floats = [each for each in firsts.values() if isinstance(each, Tensor) and each.is_floating_point() and each.ndim]
    dtype = float_dtype(*series.values(), *floats)
    fields = [
        held_dtype(each.dtype, dtype) if isinstance(each, Tensor) else dtype_of_number(each, dtype)
        for each in firsts.values()
    ]
    real, reverse = checks.accumulator(NAME, options["acc_dtype"], dtype), options["reverse"]
    labels = options["dim"], options["segments"], options["groups"]
    return _Checked(series, firsts, fields, dtype, real, checks.flag(NAME, "reverse", reverse), *labels)


def _with_the_last_group_last(series: Series, reverse: bool) -> Series:
    """Rotates the sorted groups, so that the scan ends where it would have without them, and with that carry."""
    places, length = series.places, series.x.shape[-1]
    if places is None or series.segments is None or not length:
        return series
    shift = places[..., :1] if reverse else places[..., -1:] + 1
    sources = (torch.arange(length, device=places.device) + shift) % length
    return series.but(places=(places - shift) % length, segments=taken(series.segments, sources))


def _laid_out(checked: _Checked, captured: Tensors) -> Series:
    """Returns the call's layout. Its one series is a placeholder, since each leaf keeps its own kind of dtype."""
    others = {f"captured tensor {at}": each for at, each in enumerate(captured) if each.ndim}
    checks.common_shape(NAME, {**checked.xs, **others})
    first = list(checked.xs.values())[0]  # noqa: RUF015  (torch.compile has no `next`.)
    named, labels = {"xs": first.new_empty((), dtype=checked.dtype)}, (checked.segments, checked.groups)
    parameters = {f"{at}": each for at, each in enumerate([*checked.xs.values(), *others.values()])}
    series = prepare(NAME, named, checked.dim, checked.real, parameters, None, segments_or_groups(NAME, *labels))
    return _with_the_last_group_last(series, checked.reverse)


def _start(argument: str, value: Any, dtype: torch.dtype, series: Series) -> Tensor:
    if not isinstance(value, Tensor):
        return series.x.new_full((1,) * series.x.ndim, value, dtype=dtype)
    remedy = "It has no dimension of time. For a vector in the carry, pass a tuple with a leaf for each of its numbers"
    return one_step(NAME, argument, value.to(dtype) if value.ndim else value.to(series.x.device, dtype), series, remedy)


def _cuts(series: Series, reverse: bool, past: Past | None) -> Tensor:
    """Returns whether each position is the first that the scan meets of its segment."""
    assert series.segments is not None
    if past is not None:
        return cuts_of(past.segments(series))[..., 1:]
    return cuts_of(series.segments.flip(-1)).flip(-1) if reverse else cuts_of(series.segments)


def _returned(end: Tensor, dtype: torch.dtype) -> Tensor:
    end = end[..., 0]
    return (end if dtype.is_floating_point else end.where(end != RESERVED, int(least_of(dtype)))).to(dtype)


def _scanned(checked: _Checked, captured: Tensors, run: Run, past: Past | None) -> tuple[Tensors, Tensors]:
    """Returns the leaves of the last carry, and those of the outputs."""
    series = _laid_out(checked, captured)
    pairs = zip(checked.init.items(), checked.fields, strict=True)
    starts = [_start(*each, stored_dtype(dtype, checked.real), series) for each, dtype in pairs]
    first, *others = [series.aligned(each) for each in checked.xs.values()]
    restarts = [] if series.segments is None else [_cuts(series, checked.reverse, past), *starts]
    moved = [series.aligned(each if each.ndim else each.to(first.device)) for each in captured]
    work = functools.partial(run, series, [first.expand(series.x.shape), *others, *restarts, *moved])
    results = work(starts) if past is None else past.scan(series, starts, work)
    count = len(results) - len(starts)
    ends = [_returned(end, dtype) for end, dtype in zip(results[count:], checked.fields, strict=True)]
    return ends, [series.as_asked(each).movedim(-1, series.axis) for each in results[:count]]


def _fused(checked: _Checked, text: str, scalars: Sequence[float], captured: Tensors, past: Past | None) -> Any:
    options = Scanning(checked.reverse, checked.dtype, scalars)
    return _scanned(checked, captured, lambda series, inputs, starts: scan_op(inputs, [text], options, starts), past)


def _in_a_loop(checked: _Checked, flat: FlatStep, traced: Traced, past: Past | None) -> tuple[Any, Layout]:
    """Runs a step that cannot be fused on tensors, one position at a time."""
    series = _laid_out(checked, ())
    shape = [*series.x.shape[:-1]]
    shape.insert(series.axis, 1)
    unfused = step_on_tensors(flat, list(checked.xs.values()), traced.doubt, shape, series.axis - len(shape))
    warn_of_obstacle(f"{NAME}: the step uses {traced.obstacle}, so it runs as a Python loop, which is far slower.")

    def run(series: Series, inputs: Tensors, starts: Tensors) -> Tensors:
        def step(values: Tensors, carried: Tensors) -> Tensors:
            # The tensors in the step's closure are in the caller's layout.
            values, carried = ([each.movedim(-1, series.axis) for each in group] for group in (values, carried))
            return [series.with_time_last(each) for each in unfused.step(values, carried)]

        results = looped(step, inputs, starts, checked.reverse)
        count = len(results) - len(starts)
        return [
            each.to(checked.dtype) if at < count and each.is_floating_point() else each
            for at, each in enumerate(results)
        ]

    return _scanned(checked, unfused.captured, run, past), unfused.outputs


def _evaluated(call: Call) -> tuple[Any, Any]:
    options = call.options
    checks.function_argument(NAME, "step", options["step"])
    omits = checks.choice(NAME, "nan_policy", options["nan_policy"], ("propagate", "omit")) == "omit"
    (xs, of_xs), (init, carry) = split(options["xs"]), split(options["init"])
    checked = _checked(options, xs, init)
    has_cuts = checked.segments is not None or checked.groups is not None
    flat = FlatStep(options["step"], of_xs, carry, checked.fields, checked.real, len(xs) * omits, has_cuts)
    traced = traced_step(flat, [each.dtype for each in xs])
    if traced.obstacle is not None:
        (ends, outputs), layout = _in_a_loop(checked, flat, traced, call.past)
        return carry.filled(ends), layout.filled(outputs)
    assert traced.outputs is not None
    ends, outputs = cached(_fused, checked, traced.text, traced.numbers, call.captured(traced.captured), call.past)
    return carry.filled(ends), traced.outputs.filled(outputs)


def scan(call: Call) -> tuple[Any, Any]:
    try:
        return _evaluated(call)
    except InvalidFunction as error:
        raise ValueError(f"{NAME}: {error}") from None


def state_texts(call: Call) -> dict[str, str]:
    """What a stream's state records of the pytrees: only their sizes, so that the step's code may change."""
    return {name: f"{len(pytree.tree_leaves(call.options[name]))} leaves" for name in ("init", "xs")}

"""Evaluates the covariance and correlation matrices."""

import torch
from torch import Tensor

from trollfn._frontend import checks, decays
from trollfn._frontend.call import Call
from trollfn._frontend.labels import along_axis, laid_along_time, require_queries_to_fit
from trollfn._frontend.series import Series
from trollfn._frontend.window_arguments import WindowArguments, window_arguments
from trollfn._ops.pairs import PAIRS, mirrored
from trollfn._ops.recurrence import recurrence_op
from trollfn._ops.reduce import reduce_op

SHARED = ("window", "times", "segments", "groups", "at", "at_groups", "alpha", "com", "span", "halflife")


def laid_out(call: Call) -> Call:
    """The same call with x as [..., series, time], and with the arguments that all its series share to match."""
    function, x, across, dim = call.function.name, call.series["x"], call.options["across"], call.options["dim"]
    labels = {name: call.options[name] for name in SHARED if name in call.options}
    for name, check in (("times", checks.times_as_given), ("segments", checks.segments), ("groups", checks.segments)):
        labels |= {} if labels.get(name) is None else {name: check(function, labels[name], name)}
    tensors = {name: checks.tensor(function, name, each) for name, each in labels.items() if isinstance(each, Tensor)}
    tensors = {name: each for name, each in tensors.items() if each.ndim}
    ndim = max([each.ndim for each in (x, *tensors.values())])
    if ndim < 2:
        raise checks.wrong_value(function, "x", "of at least two dimensions, for its series and for time", x)
    axes = checks.axis(function, across, ndim, argument="across"), checks.axis(function, dim, ndim)
    if axes[0] == axes[1]:
        raise checks.wrong_value(function, "across", f"another dimension than dim, {dim}", across)
    of_steps = {name: each for name, each in tensors.items() if name in ("times", "segments", "groups")}
    per_query = ("at", "at_groups", "window") if labels.get("at") is not None else ()
    queries = {name: tensors[name] for name in per_query if name in tensors}
    require_queries_to_fit(function, queries, {"x": x, **of_steps}, ndim - axes[1])
    tensors |= laid_along_time(function, of_steps, x.shape, axes[1], ndim)
    tensors |= {name: along_axis(tensors[name], axes[1], ndim) for name in ("at", "at_groups") if name in tensors}
    checks.common_shape(function, {"x": x, **{name: each for name, each in tensors.items() if name not in per_query}})
    moved = {
        name: each[(None,) * (ndim - each.ndim)].movedim(axes, (-2, -1)) for name, each in {"x": x, **tensors}.items()
    }
    for name, each in tensors.items():
        if moved[name].shape[-2] != 1:
            raise checks.wrong_value(function, name, "of size 1 along across, as every pair shares it", each)
    # Labels may add batch dimensions in front. Later checks could not tell those from dimensions of size 1 in x.
    added = len([axis for axis in range(ndim - x.ndim) if axis not in axes])
    x = moved.pop("x")
    if added:
        fronts = {name: each.new_empty(()).expand(each.shape[:added]) for name, each in moved.items()}
        x = x.expand(*checks.common_shape(function, fronts), *x.shape[added:])
    return call._replace(series={"x": x}).with_options(**{**labels, **moved}, across=-2, dim=-1)


def _as_asked(matrices: Tensor, series: Series, step: int) -> Tensor:
    """What the op has not seen to. The rows lead meanwhile, so that the labels broadcast."""
    if series.changes_outputs() or step != 1:
        matrices = series.as_asked(matrices.movedim((-2, -3), (0, -1)), step).movedim((0, -1), (-2, -3)).contiguous()
    return matrices.to(series.dtype)


def _of_one_window(arguments: WindowArguments) -> Tensor:
    arguments = arguments.sliced() if arguments.data is None and arguments.windows.segments is None else arguments
    series = arguments.prepare("subtracted")
    windows = arguments.over(series)
    step = arguments.step if series.places is None and windows.own is None else 1
    windows = windows._replace(sizes=[windows.skip, series.within_reach(step)])
    (matrices,) = reduce_op([series.less_the_last()], [PAIRS, arguments.call.function.statistic], windows)
    return _as_asked(matrices, series, arguments.step // step)


def of_windows(call: Call) -> Tensor:
    return window_arguments(laid_out(call)).each(_of_one_window)


def of_decays(call: Call) -> Tensor:
    call, options = laid_out(call), call.options
    step = checks.integer(call.function.name, "step", options["step"], 1)
    series, alpha, decay = decays.prepared(call)
    step, x = series.within_reach(step), call.series["x"]
    if options["times"] is not None and not options["adjust"] and not options["ignore_na"]:
        # Each pair then has decays of its own, which depend on where either series is missing.
        rows = (decays.statistic(call._replace(series={"x": row, "y": x})) for row in x.split(1, -2))
        return mirrored(torch.stack([each[..., ::step].mT.clone() for each in rows], -2))
    inputs = [series.less_the_last(), *([] if alpha is None else [alpha.expand(series.x.shape)])]
    own_step = step if series.places is None else 1
    (matrices,) = recurrence_op(inputs, [PAIRS, call.function.statistic], decay._replace(sizes=[0, own_step]))
    return _as_asked(matrices, series, step // own_step)

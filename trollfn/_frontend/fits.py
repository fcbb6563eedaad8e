"""Evaluates the least-squares fits on several regressors."""

from collections.abc import Sequence

import torch
from torch import Tensor

from trollfn._frontend import checks, decays, statistics
from trollfn._frontend.call import Call
from trollfn._frontend.results import Fit, FitWithStderr
from trollfn._frontend.series import Series
from trollfn._frontend.window_arguments import WindowArguments, window_arguments
from trollfn._stats.regression.least_squares import MODELS, Model


def _model(call: Call) -> tuple[str, float]:
    """The model's name, and the ridge, which an op takes as its `eps`."""
    name, options = call.function.name, call.options
    stderr = checks.flag(name, "stderr", options.get("stderr", False))
    model = Model(checks.flag(name, "intercept", options["intercept"]), stderr)
    ridge = checks.epsilon(name, options["ridge"], "ridge")
    if stderr and ridge:
        raise checks.wrong_value(name, "ridge", "0 with stderr=True, as a penalty leaves no standard error", ridge)
    return list(MODELS)[list(MODELS.values()).index(model)], ridge


def _assembled(name: str, results: Sequence[Tensor], series: Series, step: int = 1) -> Fit | FitWithStderr:
    stderr = MODELS[name].stderr
    count = (len(results) - 3 - stderr) // (1 + stderr)
    fields = [torch.stack(list(results[:count])), *results[count : count + 3]]
    fields += [torch.stack(list(results[count + 3 : -1])), results[-1]] if stderr else []
    return (FitWithStderr if stderr else Fit)(*[series.restored(each, step) for each in fields])


def of_windows(call: Call) -> Fit | FitWithStderr:
    name, ridge = _model(call)

    def of_one(arguments: WindowArguments) -> "Fit | FitWithStderr":  # torch 2.8 cannot compile a union.
        series, results = statistics.reduced(arguments, [name], call.function.use, eps=ridge)
        return _assembled(name, results, series, arguments.step)

    return window_arguments(call).each(of_one)


def of_decays(call: Call) -> Fit | FitWithStderr:
    name, ridge = _model(call)
    series, alpha, decay = decays.prepared(call)
    return _assembled(name, decays.recurrence(call, series, name, alpha, decay._replace(eps=ridge)), series)

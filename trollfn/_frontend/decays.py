"""Evaluates the exponentially weighted statistics: checks their decay, and calls the op `recurrence`."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from trollfn._eager.basics import shifted, widest
from trollfn._frontend import bad_times, checks
from trollfn._frontend.call import Call
from trollfn._frontend.groups import SORTS_TIMES, segments_or_groups
from trollfn._frontend.series import Series, as_a_step, prepare
from trollfn._ir.options import Decay
from trollfn._ops.affine import affine
from trollfn._ops.indexing.gaps import elapsed_alphas_op
from trollfn._ops.indexing.times import elapsed_op
from trollfn._ops.recurrence import recurrence_op
from trollfn._stats.arithmetic import all_finite
from trollfn._stats.ewm.formulas import STATISTICS
from trollfn._stats.ewm.registry import FROM_INITIAL, FROM_PLAIN_MEAN
from trollfn._stats.ewm.times import HALVINGS, alpha_of


class _Form(NamedTuple):
    """One way to state a decay. Both functions take a number or a tensor, which alone may hold `still`."""

    allowed: str
    in_range: Callable[[Any], Any]
    to_alpha: Callable[[Any], Any]
    still: float = math.inf  # the value that ages nothing


def _halflife_to_alpha(halflife: Any) -> Any:
    return -(torch.expm1 if isinstance(halflife, Tensor) else math.expm1)(-math.log(2) / halflife)


_FORMS = {
    "alpha": _Form("in (0, 1]", lambda alpha: (alpha > 0) & (alpha <= 1), lambda alpha: alpha, 0),
    "com": _Form("finite and at least 0", lambda com: (com >= 0) & (com < math.inf), lambda com: 1 / (1 + com)),
    "span": _Form("finite and at least 1", lambda span: (span >= 1) & (span < math.inf), lambda span: 2 / (1 + span)),
    "halflife": _Form("finite and above 0", lambda life: (life > 0) & (life < math.inf), _halflife_to_alpha),
}


def _converted(function: str, name: str, value: Any, convert: Callable[[Any], Any], device: torch.device) -> Any:
    """A number out of range is an error. An element of a tensor becomes -1, which the op answers with NaN."""
    form, dtype = _FORMS[name], widest(device)
    if isinstance(value, Tensor):
        value = checks.real_tensor(function, name, value)
        value = value.to(device) if value.ndim == 0 else value
        if name == "alpha" and value.is_floating_point():
            return value
        value = value.to(dtype)
        in_range = form.in_range(value)
        others = convert(value.detach()).masked_fill((value != form.still) & (value == value), -1)
        return convert(value.where(in_range, 1)).where(in_range, others)
    number = checks.number(function, name, value, "a number or a tensor")
    if not form.in_range(number):
        remedy = "For a span, a centre of mass or a half-life, pass span=, com= or halflife="
        raise checks.wrong_value(function, name, form.allowed, value, remedy * (name == "alpha" and number > 1))
    if torch.compiler.is_compiling():
        # As a factor a number stays symbolic, so one graph serves all its values.
        return convert(torch.ones((), dtype=dtype, device=device) * number)
    return float(convert(number))


def saves_up_gaps(decay: Decay) -> bool:
    """Whether, with times, a new value takes all the weight that has decayed since the last one."""
    return not decay.adjust and not decay.ignore_na


def halvings(elapsed: Tensor, halflife: Tensor | float) -> Tensor:
    if not isinstance(halflife, Tensor):
        return elapsed / halflife
    return (elapsed / halflife.where(halflife > 0, 1)).where(halflife > 0, 0)


def missing_without_a_decay(series: Series, halflife: Tensor | float) -> Series:
    """With NaN wherever the half-life is, for `since_last_value`."""
    if not isinstance(halflife, Tensor):
        return series
    return series.but(tensors=[series.x.masked_fill(halflife.isnan(), math.nan), *series.tensors[1:]])


def since_last_value(steps: Tensor, series: Sequence[Tensor]) -> Tensor:
    """Each step's halvings, with those of the missing values just before it."""
    missing = ~all_finite(series)
    capped = steps.clamp(max=HALVINGS[1]).expand(missing.shape)
    return affine(shifted(missing, 1).to(steps.dtype), capped)


def alpha_after(halved: Tensor, halflife: Tensor | float) -> Tensor:
    """A half-life that is NaN or out of range gives such an alpha."""
    alpha = alpha_of(halved)
    return alpha.where(halflife > 0, halflife.detach()) if isinstance(halflife, Tensor) else alpha


def _timed_alphas(function: str, series: Series, halflife: Tensor | float, decay: Decay) -> Tensor:
    if not isinstance(halflife, Tensor) and not saves_up_gaps(decay):
        return elapsed_alphas_op(*series.clocks(), function, halflife)  # type: ignore[no-any-return]
    halved = halvings(elapsed_op(*series.clocks(), function, 0), halflife)
    if saves_up_gaps(decay):
        halved = since_last_value(halved, missing_without_a_decay(series, halflife).tensors)
    return alpha_after(halved, halflife)


def stated_form(call: Call) -> str:
    """The one argument that the call states its decay with."""
    forms = [form for form in _FORMS if call.options[form] is not None]
    if len(forms) != 1:
        got = " and ".join(forms) or "none"
        raise ValueError(f"{call.function.name}: exactly one of alpha, com, span and halflife must be given, got {got}")
    return forms[0]


def _checked_decay(call: Call, series: Series) -> Decay:
    name, options = call.function.name, call.options
    adjust = checks.flag(name, "adjust", options["adjust"])
    if call.function.statistic == "sum" and not adjust:
        raise checks.wrong_value(name, "adjust", "True, because unadjusted weights define only a mean", False)
    return Decay(
        min_periods=max(checks.integer(name, "min_periods", options["min_periods"], 0), 1),
        adjust=adjust,
        ignore_na=checks.flag(name, "ignore_na", options["ignore_na"]),
        fill_value=checks.fill(name, options["fill_value"], series.dtype),
        segments=series.segments,
        bias=checks.flag(name, "bias", options.get("bias", False)),
        eps=checks.epsilon(name, options.get("eps", 0.0)),
        acc_dtype=series.acc_dtype,
    )


def prepared(call: Call) -> tuple[Series, Tensor | None, Decay]:
    """The series, the alphas and the op's options. If alpha is one number, that is in the options instead."""
    name, options, form = call.function.name, call.options, stated_form(call)
    value, times, segments = (
        options[form],
        options["times"],
        segments_or_groups(name, options["segments"], options["groups"], sorts_times=SORTS_TIMES in options),
    )
    parameters = {form: value} if isinstance(value, Tensor) and value.ndim else None
    series = prepare(
        name, call.series, options["dim"], options["acc_dtype"], parameters, times, segments, use=call.function.use
    )
    if times is not None and form != "halflife":
        raise ValueError(f"{name}: with times, the decay must be a halflife in their units, got {form}")
    # With times, the rate stays a half-life until the gaps between them are known.
    rate = _converted(name, form, value, _FORMS[form].to_alpha if times is None else lambda life: life, series.x.device)
    rate, decay = series.aligned(rate) if isinstance(rate, Tensor) else rate, _checked_decay(call, series)
    if series.times is not None:
        coarse = bad_times.too_coarse(name, "times", series.times, times.dtype, "halflife", rate)
        series = series.but(bad_times=bad_times.either(coarse, bad_times.out_of_order(series.times, series.segments)))
    if call.past is not None:
        series, rate, decay = call.past.alphas(call, series, rate, decay)
    elif times is not None:
        rate = _timed_alphas(name, series, rate, decay)
    if times is not None and not decay.adjust:  # The gaps that missing values leave are in alpha already.
        decay = decay._replace(ignore_na=True)
    return (
        (series, rate, decay._replace(has_alpha=True))
        if isinstance(rate, Tensor)
        else (series, None, decay._replace(rate=rate))
    )


def recurrence(call: Call, series: Series, name: str, alpha: Tensor | None, decay: Decay) -> Sequence[Tensor]:
    """The results of the op, before they are restored to the caller's layout."""
    if call.past is not None:
        return call.past.recurrence(series, name, alpha, decay)
    if alpha is not None and series.exact(name) not in STATISTICS:  # Only the closed forms let alpha broadcast.
        alpha = alpha.expand(series.x.shape)
    return recurrence_op(series.inputs if alpha is None else [*series.inputs, alpha], [series.exact(name)], decay)


def _require_a_start(name: str, options: dict[str, Any]) -> None:
    if isinstance(options["initial"], str):
        if options["initial"] != "mean":
            raise checks.wrong_type(name, "initial", "a number, a tensor or 'mean'", options["initial"])
        if not checks.integer(name, "min_periods", options["min_periods"], 0):
            raise checks.wrong_value(name, "min_periods", "how many values initial='mean' is the mean of", 0)
    if checks.flag(name, "adjust", options["adjust"]):
        raise checks.wrong_value(name, "adjust", "False with initial, which has no weight of its own", True)
    if options["times"] is not None:
        raise checks.wrong_value(name, "times", "None with initial, which has no time of its own", options["times"])


def statistic(call: Call) -> Tensor:
    name, initial = call.function.statistic, call.options.get("initial")
    if initial is not None:
        _require_a_start(call.function.name, call.options)
    series, alpha, decay = prepared(call)
    if isinstance(initial, str):
        name = FROM_PLAIN_MEAN
    elif initial is not None:
        start = as_a_step(call.function.name, initial, series).expand(series.x.shape)
        name, series = FROM_INITIAL, series.but(tensors=[series.x, start])
    return series.restored(recurrence(call, series, name, alpha, decay)[0])

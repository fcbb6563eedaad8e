"""What the exponentially weighted functions share: their decay, and the call to the op."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from trollfn._eager.basics import shifted, widest
from trollfn._frontend import bad_times, checks
from trollfn._frontend.series import Series, as_a_step, name_of, prepare, use_of
from trollfn._ir.options import Decay
from trollfn._ir.records import compilable
from trollfn._ops.ewm import ewm_op
from trollfn._ops.ewm_joint import ewm_joint_op
from trollfn._ops.indexing.gaps import elapsed_alphas_op
from trollfn._ops.indexing.times import elapsed_op
from trollfn._ops.primitives import affine_op
from trollfn._stats.arithmetic import all_finite
from trollfn._stats.ewm.registry import FROM_INITIAL, FROM_PLAIN_MEAN
from trollfn._stats.ewm.times import HALVINGS, alpha_of

Rate = float | Tensor | None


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
        raise checks.wrong_value(function, name, form.allowed, value)
    if torch.compiler.is_compiling():
        # As a factor a number stays symbolic, so one graph serves all its values.
        return convert(torch.ones((), dtype=dtype, device=device) * number)
    return float(convert(number))


def saves_up_gaps(decay: Decay) -> bool:
    """Whether, with times, a new value takes all the weight that has decayed since the last one."""
    return not decay.adjust and not decay.ignore_na


def with_times(decay: Decay) -> Decay:
    """Saved-up gaps are in alpha already."""
    return decay if decay.adjust else decay._replace(ignore_na=True)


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
    total: Tensor = affine_op(capped, shifted(missing, 1).to(steps.dtype), None, False)
    return total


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


@compilable
class Stated(NamedTuple):
    """The one argument that a call to `function` states its decay with."""

    function: str
    form: str
    value: float | Tensor

    def checked(
        self, named: dict[str, Tensor], decay: Decay, dim: int, acc_dtype: torch.dtype | None, times: Tensor | None
    ) -> tuple[Series, Any, Decay]:
        """With the rate, a number or an aligned tensor: the half-life if there are times, or else alpha."""
        function, form, value = self
        adjust = checks.flag(function, "adjust", decay.adjust)
        if function == "ewm_sum" and not adjust:
            raise checks.wrong_value(function, "adjust", "True, because unadjusted weights define only a mean", False)
        parameters = {form: value} if isinstance(value, Tensor) and value.ndim else None
        use = use_of(name_of(function))
        series = prepare(function, named, dim, acc_dtype, parameters, times, decay.segments, use=use)
        if times is not None and form != "halflife":
            raise ValueError(f"{function}: with times, the decay must be a halflife in their units, got {form}")
        convert = _FORMS[form].to_alpha if times is None else lambda halflife: halflife
        rate = _converted(function, form, value, convert, series.x.device)
        decay = Decay(
            min_periods=max(checks.integer(function, "min_periods", decay.min_periods, 0), 1),
            adjust=adjust,
            ignore_na=checks.flag(function, "ignore_na", decay.ignore_na),
            fill_value=checks.fill(function, decay.fill_value, series.dtype),
            segments=series.segments,
            bias=checks.flag(function, "bias", decay.bias),
            eps=checks.epsilon(function, decay.eps),
            acc_dtype=series.acc_dtype,
            rate=0.0 if isinstance(rate, Tensor) or times is not None else rate,
        )
        rate = series.aligned(rate) if isinstance(rate, Tensor) else rate
        if times is not None and series.times is not None:
            coarse = bad_times.too_coarse(function, "times", series.times, times.dtype, "halflife", rate)
            bad = bad_times.either(coarse, bad_times.out_of_order(series.times, series.segments))
            series = series if bad is None else series.but(bad_times=bad)
        return series, rate, decay

    def for_ops(
        self, named: dict[str, Tensor], decay: Decay, dim: int, acc_dtype: torch.dtype | None, times: Tensor | None
    ) -> tuple[Series, Tensor | None, Decay]:
        """With alpha, unless that is the number in the decay."""
        series, rate, decay = self.checked(named, decay, dim, acc_dtype, times)
        if times is not None:
            rate, decay = _timed_alphas(self.function, series, rate, decay), with_times(decay)
        return series, rate if isinstance(rate, Tensor) else None, decay

    def statistic(
        self, named: dict[str, Tensor], decay: Decay, dim: int, acc_dtype: torch.dtype | None, times: Tensor | None
    ) -> Tensor:
        series, alpha, decay = self.for_ops(named, decay, dim, acc_dtype, times)
        name = name_of(self.function)
        if series.remainders:
            return series.restored(joint(name, series, alpha, decay)[0])
        return series.restored(ewm_op(series.x, series.y, alpha, name, decay))


def joint(name: str, series: Series, alpha: Tensor | None, decay: Decay) -> list[Tensor]:
    inputs = series.inputs if alpha is None else [alpha.expand(series.x.shape), *series.inputs]
    return ewm_joint_op(inputs, series.exact(name), alpha is not None, decay)  # type: ignore[no-any-return]


def require_a_start(initial: object, adjust: bool, min_periods: int, times: Tensor | None) -> None:
    if isinstance(initial, str):
        if initial != "mean":
            raise checks.wrong_type("ewm_mean", "initial", "a number, a tensor or 'mean'", initial)
        if not checks.integer("ewm_mean", "min_periods", min_periods, 0):
            raise checks.wrong_value("ewm_mean", "min_periods", "how many values initial='mean' is the mean of", 0)
    if checks.flag("ewm_mean", "adjust", adjust):
        raise checks.wrong_value("ewm_mean", "adjust", "False with initial, which has no weight of its own", True)
    if times is not None:
        raise checks.wrong_value("ewm_mean", "times", "None with initial, which has no time of its own", times)


def started(initial: object, series: Series) -> tuple[str, Series]:
    """The statistic's name, and its inputs."""
    if isinstance(initial, str):
        return FROM_PLAIN_MEAN, series
    return FROM_INITIAL, series.but(tensors=[series.x, as_a_step("ewm_mean", initial, series).expand(series.x.shape)])


def stated(function: str, alpha: Rate, com: Rate, span: Rate, halflife: Rate) -> Stated:
    rates = (("alpha", alpha), ("com", com), ("span", span), ("halflife", halflife))
    given = [Stated(function, form, value) for form, value in rates if value is not None]
    if len(given) != 1:
        got = " and ".join(each.form for each in given) or "none"
        raise ValueError(f"{function}: exactly one of alpha, com, span and halflife must be given, got {got}")
    return given[0]

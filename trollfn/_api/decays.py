"""What the exponentially weighted functions share: their decay, and the call to the op."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from trollfn._api import checks
from trollfn._api.series import Series, prepare
from trollfn._ops.ewm import ewm_op
from trollfn._ops.primitives import affine_op
from trollfn._ops.times import elapsed_op
from trollfn._tensor.basics import is_finite, shifted, widest

Rate = float | Tensor | None


class _Form(NamedTuple):
    """One way to state a decay. Both functions take a number or a tensor."""

    allowed: str
    in_range: Callable[[Any], Any]
    to_alpha: Callable[[Any], Any]


def _halflife_to_alpha(halflife: Any) -> Any:
    return -(torch.expm1 if isinstance(halflife, Tensor) else math.expm1)(-math.log(2) / halflife)


_FORMS = {
    "alpha": _Form("in (0, 1]", lambda alpha: (alpha > 0) & (alpha <= 1), lambda alpha: alpha),
    "com": _Form("finite and at least 0", lambda com: (com >= 0) & (com < math.inf), lambda com: 1 / (1 + com)),
    "span": _Form("finite and at least 1", lambda span: (span >= 1) & (span < math.inf), lambda span: 2 / (1 + span)),
    "halflife": _Form("finite and above 0", lambda life: (life > 0) & (life < math.inf), _halflife_to_alpha),
}


# The fewest and most half-lives that one step counts as. No float64 shows the difference, and with no weight
# ever exactly 0 the variance of two values is the same however close together or far apart they are.
_HALVINGS = (2.0**-60, 52.0)


def _converted(function: str, name: str, value: Any, convert: Callable[[Any], Any], device: torch.device) -> Any:
    """A number out of range is an error, and an element of a tensor becomes NaN."""
    form, dtype = _FORMS[name], widest(device)
    if isinstance(value, Tensor):
        value = checks.real_tensor(function, name, value)
        value = value.to(device) if value.ndim == 0 else value
        if name == "alpha" and value.is_floating_point():
            return value  # The op itself gives NaN for one out of range.
        value = value.to(dtype)
        in_range = form.in_range(value)
        return convert(value.where(in_range, 1)).where(in_range, math.nan)
    number = checks.number(function, name, value, "a number or a tensor")
    if not form.in_range(number):
        raise checks.wrong_value(function, name, form.allowed, value)
    if torch.compiler.is_compiling():
        # As a factor a number stays symbolic, so one graph serves all its values.
        return convert(torch.ones((), dtype=dtype, device=device) * number)
    return float(convert(number))


class Rules(NamedTuple):
    """The op's options that follow the rate."""

    acc_dtype: torch.dtype
    min_periods: int
    adjust: bool
    ignore_na: bool
    bias: bool
    eps: float
    fill_value: float

    @property
    def saves_up_gaps(self) -> bool:
        """Whether, with times, a new value takes all the weight that has decayed since the last one."""
        return not self.adjust and not self.ignore_na

    def with_times(self) -> "Rules":
        """Saved-up gaps are in alpha already."""
        return self if self.adjust else self._replace(ignore_na=True)


def halvings(elapsed: Tensor, halflife: Tensor | float) -> Tensor:
    if not isinstance(halflife, Tensor):
        return elapsed / halflife
    return (elapsed / halflife.nan_to_num(1)).where(halflife == halflife, math.nan)


def since_last_value(steps: Tensor, series: Sequence[Tensor]) -> Tensor:
    """Each step's halvings, with those of the missing values just before it."""
    missing = ~(is_finite(series[0]) & is_finite(series[-1]))
    capped = steps.nan_to_num(0).clamp(max=_HALVINGS[1]).expand(missing.shape)
    total: Tensor = affine_op(capped, shifted(missing, 1).to(steps.dtype), None, False)
    return total.where(steps == steps, math.nan)


def alpha_after(halved: Tensor) -> Tensor:
    return -torch.expm1(halved.clamp(*_HALVINGS) * -math.log(2))


class Decay(NamedTuple):
    """The options of a call to `function`, not yet checked."""

    function: str
    alpha: Rate
    com: Rate
    span: Rate
    halflife: Rate
    min_periods: int
    adjust: bool
    ignore_na: bool
    dim: int
    fill_value: float
    acc_dtype: torch.dtype | None
    times: Tensor | None
    segments: Tensor | None

    def checked(self, name: str, named: dict[str, Tensor], bias: bool, eps: float) -> tuple[Series, Any, Rules]:
        """With the rate, a number or an aligned tensor: the half-life if there are times, or else alpha."""
        function = self.function
        rates = zip(_FORMS, (self.alpha, self.com, self.span, self.halflife), strict=True)
        given = [(form, value) for form, value in rates if value is not None]
        if len(given) != 1:
            got = " and ".join(form for form, _ in given) or "none"
            raise ValueError(f"{function}: exactly one of alpha, com, span and halflife must be given, got {got}")
        adjust = checks.flag(function, "adjust", self.adjust)
        if name == "sum" and not adjust:
            raise checks.wrong_value(function, "adjust", "True, because unadjusted weights define only a mean", False)
        least = checks.integer(function, "min_periods", self.min_periods, 0)
        flags = (adjust, checks.flag(function, "ignore_na", self.ignore_na), checks.flag(function, "bias", bias))
        form, value = given[0]
        parameters = {form: value} if isinstance(value, Tensor) and value.ndim else None
        series = prepare(function, named, self.dim, self.acc_dtype, parameters, self.times, self.segments)
        if self.times is not None and form != "halflife":
            raise ValueError(f"{function}: with times, the decay must be a halflife in their units, got {form}")
        numbers = (checks.epsilon(function, eps), checks.fill(function, self.fill_value, series.dtype))
        convert = _FORMS[form].to_alpha if self.times is None else lambda halflife: halflife
        rate = _converted(function, form, value, convert, series.x.device)
        rate = series.aligned(rate) if isinstance(rate, Tensor) else rate
        return series, rate, Rules(series.acc_dtype, max(least, 1), *flags, *numbers)

    def statistic(self, name: str, named: dict[str, Tensor], bias: bool = False, eps: float = 0.0) -> Tensor:
        series, rate, rules = self.checked(name, named, bias, eps)
        if self.times is not None:
            halved = halvings(elapsed_op(*series.clocks(), self.function, 0), rate)
            rate = alpha_after(since_last_value(halved, series.tensors) if rules.saves_up_gaps else halved)
            rules = rules.with_times()
        tensor, number = (rate, 0.0) if isinstance(rate, Tensor) else (None, rate)
        return series.restored(ewm_op(series.x, series.y, tensor, series.segments, name, number, *rules))

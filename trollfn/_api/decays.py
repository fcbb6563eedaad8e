"""What the exponentially weighted functions share: their decay, and the call to the op."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from trollfn._api import checks
from trollfn._api.series import prepare
from trollfn._ops.ewm import ewm_op
from trollfn._tensor.basics import widest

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


def _alpha(function: str, name: str, value: float | Tensor, device: torch.device) -> Tensor | float:
    form, dtype = _FORMS[name], widest(device)
    if isinstance(value, Tensor):
        value = checks.real_tensor(function, name, value)
        value = value.to(device) if value.ndim == 0 else value
        if name == "alpha" and value.is_floating_point():
            return value  # The op itself gives NaN for one out of range.
        value = value.to(dtype)
        in_range = form.in_range(value)
        return form.to_alpha(value.where(in_range, 1)).where(in_range, math.nan)  # type: ignore[no-any-return]
    number = checks.number(function, name, value, "a number or a tensor")
    if not form.in_range(number):
        raise checks.wrong_value(function, name, form.allowed, value)
    if torch.compiler.is_compiling():
        # As a factor a number stays symbolic, so one graph serves all its values.
        return form.to_alpha(torch.ones((), dtype=dtype, device=device) * number)  # type: ignore[no-any-return]
    return float(form.to_alpha(number))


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

    def statistic(self, name: str, named: dict[str, Tensor], bias: bool = False, eps: float = 0.0) -> Tensor:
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
        series = prepare(function, named, self.dim, self.acc_dtype, parameters)
        numbers = (checks.epsilon(function, eps), checks.fill(function, self.fill_value, series.dtype))
        alpha = _alpha(function, form, value, series.x.device)
        tensor, rate = (series.aligned(alpha), 0.0) if isinstance(alpha, Tensor) else (None, alpha)
        return series.restored(
            ewm_op(series.x, series.y, tensor, name, rate, series.acc_dtype, max(least, 1), *flags, *numbers)
        )

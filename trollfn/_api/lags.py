"""A series against its own past: lags and fills."""

from math import nan
from typing import Literal

from torch import Tensor
from typing_extensions import Unpack

from trollfn._api.options import (
    Lagged,
)
from trollfn._frontend import lags, statistics
from trollfn._frontend.call import FILL, LAG
from trollfn._frontend.entry import public


@public(LAG, lags.lag, "shift", counts_positions=True)
def shift(
    x: Tensor,
    periods: int = 1,
    *,
    fill_value: float = nan,
    mode: Literal["fill", "clamp"] = "fill",
    **options: Unpack[Lagged],
) -> Tensor:
    """`x[t - periods]`. Off the end, mode "fill" gives `fill_value` and "clamp" repeats the edge value.

    Integers give floats. Pass an integer `dtype` to get integers back.
    """


@public(LAG, lags.lag, "diff", counts_positions=True)
def diff(x: Tensor, periods: int = 1, *, fill_value: float = nan, **options: Unpack[Lagged]) -> Tensor:
    """`x[t] - x[t - periods]`, in IEEE arithmetic: nothing is skipped or filled first.

    Integers are subtracted exactly, and the difference is then rounded to `dtype`.
    """


@public(LAG, lags.lag, "pct_change", counts_positions=True)
def pct_change(x: Tensor, periods: int = 1, *, fill_value: float = nan, **options: Unpack[Lagged]) -> Tensor:
    """`x[t] / x[t - periods] - 1`, in IEEE arithmetic: nothing is skipped or filled first.

    Of integers it is their exact difference over the earlier one.
    """


@public(FILL, statistics.reduce, "ffill")
def ffill(x: Tensor, *, limit: int | None = None, **options: Unpack[Lagged]) -> Tensor:
    """Replace each NaN by the last other value, if that is at most `limit` steps back. ±inf is a value.

    Integers give floats. Pass an integer `dtype` to get integers back.
    """


@public(FILL, statistics.reduce, "bfill", cannot_stream="it looks ahead")
def bfill(x: Tensor, *, limit: int | None = None, **options: Unpack[Lagged]) -> Tensor:
    """Replace each NaN by the next other value, if that is at most `limit` steps ahead. ±inf is a value.

    Integers give floats. Pass an integer `dtype` to get integers back.
    """

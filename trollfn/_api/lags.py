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
    """The series, delayed by `periods` positions: `x[t - periods]`.

    Args:
        mode: What to return beyond the ends of the series. "fill" gives `fill_value`, and "clamp" repeats the value
            at the edge.

    Examples:
        >>> x = torch.tensor([1.0, 2.0, 4.0, 8.0])
        >>> trollfn.shift(x)
        tensor([nan, 1., 2., 4.])
        >>> trollfn.shift(x, -1, mode="clamp")
        tensor([2., 4., 8., 8.])
    """


@public(LAG, lags.lag, "diff", counts_positions=True)
def diff(x: Tensor, periods: int = 1, *, fill_value: float = nan, **options: Unpack[Lagged]) -> Tensor:
    """The change over `periods` positions: `x[t] - x[t - periods]`.

    No value is skipped or filled first, so a NaN on either side gives NaN. Integers are subtracted exactly, and
    only then rounded to the result's dtype.

    Examples:
        >>> x = torch.tensor([1.0, 2.0, 4.0, 8.0])
        >>> trollfn.diff(x)
        tensor([nan, 1., 2., 4.])
    """


@public(LAG, lags.lag, "pct_change", counts_positions=True)
def pct_change(x: Tensor, periods: int = 1, *, fill_value: float = nan, **options: Unpack[Lagged]) -> Tensor:
    """The relative change over `periods` positions: `x[t] / x[t - periods] - 1`.

    It is a fraction, so a rise of 50% is 0.5. No value is skipped or filled first, so a NaN on either side gives
    NaN. For integers, it is their exact difference divided by the earlier one.

    Args:
        dtype: The result's dtype, which must be a float dtype.

    Examples:
        >>> x = torch.tensor([4.0, 6.0, 3.0])
        >>> trollfn.pct_change(x)
        tensor([    nan,  0.5000, -0.5000])
    """


@public(FILL, statistics.reduce, "ffill")
def ffill(x: Tensor, *, limit: int | None = None, **options: Unpack[Lagged]) -> Tensor:
    """Replaces each NaN with the last value before it that is not NaN. Here ±inf is a value.

    Examples:
        >>> x = torch.tensor([1.0, torch.nan, torch.nan, 4.0])
        >>> trollfn.ffill(x)
        tensor([1., 1., 1., 4.])
        >>> trollfn.ffill(x, limit=1)
        tensor([1., 1., nan, 4.])
    """


@public(FILL, statistics.reduce, "bfill", cannot_stream="it looks ahead")
def bfill(x: Tensor, *, limit: int | None = None, **options: Unpack[Lagged]) -> Tensor:
    """Replaces each NaN with the next value after it that is not NaN. Here ±inf is a value.

    Examples:
        >>> x = torch.tensor([1.0, torch.nan, torch.nan, 4.0])
        >>> trollfn.bfill(x)
        tensor([1., 4., 4., 4.])
    """

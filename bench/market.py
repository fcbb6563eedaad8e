"""A simulated stock market."""

import torch
from torch import Tensor

import trollfn


def prices(series: int, days: int, device: str, reversal: float = 0.0) -> dict[str, Tensor]:
    """Returns daily prices and volumes as [series, days]. They are the same at every call.

    With `reversal`, a day's return takes back that share of the exponential mean of the earlier ones.
    """
    generator = torch.Generator(device).manual_seed(0)

    def noise() -> Tensor:
        return torch.randn(series, days, device=device, generator=generator)

    news = 0.02 * noise()
    returns = news - reversal * trollfn.shift(trollfn.ewm_mean(news, span=10), fill_value=0.0)
    close = 100 * returns.cumsum(-1).exp()
    open = close * (0.01 * noise()).exp()
    high = torch.maximum(open, close) * (0.01 * noise().abs()).exp()
    low = torch.minimum(open, close) / (0.01 * noise().abs()).exp()
    vwap, volume = (high + low + close) / 3, (1e6 * noise().exp()).round()
    return {"open": open, "high": high, "low": low, "close": close, "vwap": vwap, "volume": volume}

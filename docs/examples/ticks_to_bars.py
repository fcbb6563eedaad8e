"""One table of simulated trades, whose symbols interleave, becomes features for each trade and one-minute bars."""

import pandas as pd
import torch

import trollfn

MINUTE, TRADES = 60 * 10**9, 100_000
SYMBOLS = torch.tensor([4711, 17, 902])

torch.manual_seed(0)
opening = pd.Timestamp("2026-03-02 09:30").value
time = opening + torch.randint(1, 390 * MINUTE, (TRADES,)).sort().values
symbol = SYMBOLS[torch.multinomial(torch.tensor([50.0, 10.0, 1.0]), TRADES, replacement=True)]
price = 100 * trollfn.expanding_prod(1 + 1e-4 * torch.randn(TRADES, dtype=torch.float64), groups=symbol)
size = torch.randint(1, 500, (TRADES,))

# Features come back in the table's own order.
returns = trollfn.pct_change(price, groups=symbol)
volatility = trollfn.rolling_std(returns, [5 * MINUTE, 30 * MINUTE], times=time, groups=symbol)
trend = price / trollfn.ewm_mean(price, halflife=10 * MINUTE, times=time, groups=symbol) - 1
print(f"volatility of shape {tuple(volatility.shape)}, and a last trend of {trend[-1]:.2%}")

# A bar is a query: a symbol, and the time at which its minute ends.
ends = opening + MINUTE * torch.arange(1, 391)
at_groups, at = torch.cartesian_prod(SYMBOLS, ends).unbind(1)
minutes = {"times": time, "groups": symbol, "at": at, "at_groups": at_groups}
bars = trollfn.rolling_stats(price, MINUTE, ("first", "max", "min", "last"), **minutes)
bars["vwap"] = trollfn.rolling_mean(price, MINUTE, sample_weights=size, **minutes)
bars = {name: each.view(len(SYMBOLS), -1) for name, each in bars.items()}

trades = pd.Series(price.numpy(), pd.to_datetime(time.numpy()))
for row, number in enumerate(SYMBOLS):
    theirs = trades[(symbol == number).numpy()].resample("1min", closed="right", label="right")
    for name in ("first", "max", "min", "last"):
        want = torch.tensor(theirs.agg(name).reindex(pd.to_datetime(ends.numpy())).to_numpy())
        torch.testing.assert_close(bars[name][row], want, equal_nan=True)
print(f"bars of shape {tuple(bars['last'].shape)}, which equal pandas'")

"""A minimum-variance portfolio of two stock indices and oil, whose risk model is trained through its covariance.

It learns the half-life and the shrinkage that make the next week's variance least. The arch package ships the prices.
"""

import pandas as pd
import torch
from arch.data import nasdaq, sp500, wti

import trollfn

WEEK, WARM_UP = 5, 10

prices = pd.concat([sp500.load()["Close"], nasdaq.load()["Close"], wti.load()["DCOILWTICO"]], axis=1, join="inner")
returns = 100 * trollfn.pct_change(torch.tensor(prices.dropna().to_numpy().T))  # [asset, day]
ahead = trollfn.windows(returns[:, 1:], WEEK, WEEK).permute(1, 0, 2)  # the days after each rebalancing
weeks = len(ahead)
train, test = slice(WARM_UP, weeks * 2 // 3), slice(weeks * 2 // 3, weeks)


def variance(log_halflife, shrinkage, part):
    covariance = trollfn.ewm_cov_matrix(returns, halflife=log_halflife.exp(), step=WEEK)[part]  # [week, asset, asset]
    covariance = covariance.lerp(covariance.diagonal(0, -2, -1).diag_embed(), shrinkage.sigmoid())
    weights = torch.linalg.solve(covariance, torch.ones_like(covariance[..., :1]))
    return (weights / weights.sum(-2, keepdim=True) * ahead[part]).sum(-2).square().mean()


parameters = [torch.zeros((), dtype=torch.float64, requires_grad=True) for _ in range(2)]
before = variance(*parameters, test).item()
optimiser = torch.optim.Adam(parameters, lr=0.1)
for _ in range(100):
    optimiser.zero_grad()
    variance(*parameters, train).backward()
    optimiser.step()

after = variance(*parameters, test).item()
print(f"half-life {parameters[0].exp().item():.0f} days, shrinkage {parameters[1].sigmoid().item():.2f}")
print(f"daily variance on the weeks held out: {before:.2f} before, {after:.2f} after")

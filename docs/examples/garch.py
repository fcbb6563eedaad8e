"""GARCH(1, 1) fitted to fifteen series at once, beside arch's fit of each. It saves garch.png.

The series are five stretches of 1,000 days of the S&P 500, the NASDAQ and crude oil. The arch package ships the prices.
"""

import torch
from arch import arch_model
from arch.data import nasdaq, sp500, wti
from matplotlib.figure import Figure

import trollfn

DAYS = 1000
prices = {"S&P 500": sp500.load()["Close"], "NASDAQ": nasdaq.load()["Close"], "oil": wti.load()["DCOILWTICO"].dropna()}
percents = [100 * each.pct_change().iloc[-5 * DAYS :] for each in prices.values()]
returns = torch.cat([torch.tensor(each.to_numpy()).view(-1, DAYS) for each in percents])  # [series, day]
typical = returns.square().mean(-1)  # It stands for the days before the first.


def parameters_of(free):
    """Any three numbers give a positive omega, and an alpha and a beta whose sum is below 1."""
    persistence, share = free[1].sigmoid(), free[2].sigmoid()
    return free[0].exp(), persistence * share, persistence * (1 - share)


def variances(omega, alpha, beta):
    def step(variance, shock):
        return omega + alpha * shock**2 + beta * variance, variance

    first = omega[:, 0] + (alpha + beta)[:, 0] * typical
    return trollfn.scan(step, first, returns)[1]


def loss():
    optimizer.zero_grad()
    variance = variances(*parameters_of(free))
    total = (variance.log() + returns.square() / variance).sum()
    total.backward()
    return total


free = torch.tensor([-3.0, 3.0, -2.0], dtype=torch.float64)[:, None, None].repeat(1, len(returns), 1).requires_grad_()
optimizer = torch.optim.LBFGS([free], max_iter=500, tolerance_change=1e-12, line_search_fn="strong_wolfe")
optimizer.step(loss)
fitted = parameters_of(free.detach())

ours = torch.cat(fitted, -1)
fits = [
    arch_model(series.numpy(), mean="Zero").fit(disp="off", backcast=before.item(), tol=1e-10)
    for series, before in zip(returns, typical, strict=True)
]
theirs = torch.tensor([each.params.tolist() for each in fits], dtype=torch.float64)
print("omega  alpha  beta     arch's")
for left, right in zip(ours.tolist(), theirs.tolist(), strict=True):
    print("{:.4f} {:.4f} {:.4f}   {:.4f} {:.4f} {:.4f}".format(*left, *right))
torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-3)
print(f"all {len(ours)} fits equal arch's")

figure = Figure(figsize=(9, 4), layout="constrained")
axes, yearly = figure.subplots(), (252 * variances(*fitted)).sqrt().view(len(prices), -1)
for name, series, volatility in zip(prices, percents, yearly, strict=True):
    axes.plot(series.index, volatility, label=name, linewidth=0.8)
axes.set(title="GARCH(1, 1), fitted to each 1,000 days", ylabel="volatility, % a year", ylim=(0, None))
axes.legend()
figure.savefig("garch.png", dpi=110)

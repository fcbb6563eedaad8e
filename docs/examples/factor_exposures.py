"""How the NASDAQ's exposures to the Fama-French factors have moved. It saves exposures.png.

The arch package ships the data: daily index prices, and the monthly factors of Kenneth French's data library.
"""

import torch
from arch.data import frenchdata, nasdaq
from matplotlib.figure import Figure

import trollfn

FACTORS, MONTHS = ["Mkt-RF", "SMB", "HML"], 36

returns = nasdaq.load()["Close"].resample("MS").last().pct_change()
table = (frenchdata.load() / 100).join(returns.rename("NASDAQ"), how="inner").dropna()

excess = torch.tensor((table["NASDAQ"] - table["RF"]).to_numpy())
factors = torch.tensor(table[FACTORS].to_numpy().T)
fit = trollfn.rolling_ols(excess, factors.unbind(), MONTHS, stderr=True)

figure = Figure(figsize=(9, 4), layout="constrained")
axes, months = figure.subplots(), table.index
for name, exposure, error in zip(FACTORS, fit.coefficients, fit.stderr, strict=True):
    axes.plot(months, exposure, label=name)
    axes.fill_between(months, exposure - 2 * error, exposure + 2 * error, alpha=0.2)
    print(f"{name}: {exposure[-1]:.2f} ± {error[-1]:.2f}")
axes.axhline(0, color="grey", linewidth=0.5)
axes.set(title=f"NASDAQ on three factors, over {MONTHS} months, with two standard errors", ylabel="exposure")
figure.legend(loc="outside right center")
figure.savefig("exposures.png", dpi=110)

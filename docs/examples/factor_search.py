"""Searches a thousand generated formulas by rank IC, and saves a plot of the best one's to factor_ic.png.

The market is simulated, and its returns partly reverse within days. The formulas come from the benchmark's generator,
so run this from the root of a clone, as `python -m docs.examples.factor_search`.

A formula is a few ordinary calls. A kernel is compiled for each operator, and none for a formula.
"""

import torch
from matplotlib.figure import Figure
from tqdm import tqdm

import trollfn
from bench import market
from bench.formulas import Formula, evaluate, generate

STOCKS, DAYS, SEARCHED_DAYS, FORMULAS = 200, 750, 500, 1000

prices = market.prices(STOCKS, DAYS, "cuda" if torch.cuda.is_available() else "cpu", reversal=0.3)
tomorrow = trollfn.shift(trollfn.pct_change(prices["close"]), -1)


def rank_ic(formula: Formula) -> torch.Tensor:
    """For each day, how well the formula's order of the stocks matches that of their next returns."""
    return trollfn.cross_spearman(evaluate(formula, prices), tomorrow, min_periods=STOCKS // 2)[0]


formulas = generate(FORMULAS)
ics = torch.stack([rank_ic(each) for each in tqdm(formulas, unit="formula")]).cpu()
ics = ics.nan_to_num(0)  # A formula earns nothing on a day when it has no values, or only equal ones.

# The best of a thousand looks good by chance too, so the last days are held out. A negative IC is as useful.
scores = ics[:, :SEARCHED_DAYS].mean(-1)
best = int(scores.abs().argmax())
ic = ics[best] * scores[best].sign()
name = f"-{formulas[best]}" if scores[best] < 0 else str(formulas[best])
print(f"best of {FORMULAS}: {name}")
print(f"mean rank IC: {ic[:SEARCHED_DAYS].mean():.3f} in the search, {ic[SEARCHED_DAYS:].mean():.3f} held out")

figure = Figure(figsize=(9, 4), layout="constrained")
axes = figure.subplots()
axes.plot(ic, ".", markersize=3, color="#909090", label="each day")
axes.axhline(0, color="black", linewidth=0.5)
axes.plot(trollfn.rolling_mean(ic, 60), color="#1f6fb2", label="mean of 60 days")
axes.axvspan(SEARCHED_DAYS, DAYS, color="#1f6fb2", alpha=0.08, label="held out")
axes.set(title=f"The best of {FORMULAS} formulas: {name}", xlabel="day", ylabel="rank IC", xlim=(0, DAYS))
figure.legend(loc="outside lower center", ncols=3)
figure.savefig("factor_ic.png", dpi=110)

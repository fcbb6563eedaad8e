"""Features of the weekly Mauna Loa CO2 record, which has gaps. Saves a plot, by default to co2.png.

The record is by Keeling and Whorf (Scripps Institution of Oceanography), as shipped with statsmodels.
"""

import sys

import torch
from matplotlib.figure import Figure
from statsmodels.datasets import co2

import trollfn

record = co2.load_pandas().data["co2"]
x = torch.tensor(record.to_numpy(), dtype=torch.float32, device="cuda" if torch.cuda.is_available() else "cpu")
year = {"window": 52, "min_periods": 44, "center": True}  # With much of a year missing, the seasons would show.

trend = trollfn.rolling_mean(x, **year)
low, high = trollfn.rolling_quantile(x, q=[0.1, 0.9], **year)
growth = 52 * trollfn.rolling_linregress(trend, 5 * 52, min_periods=2 * 52).slope
surprise = trollfn.ewm_zscore(trollfn.diff(x, 52), halflife=26, min_periods=26)

print(f"{len(x)} weeks, {int(x.isnan().sum())} missing, on {x.device} with the {trollfn.backend(x)} backend")
print(f"growth over the last five years: {growth[-1]:.2f} ppm a year")

figure = Figure(figsize=(9, 7), layout="constrained")
level, rate, score = figure.subplots(3, sharex=True, height_ratios=[2, 1, 1])
level.fill_between(record.index, low.cpu(), high.cpu(), alpha=0.3, label="10% to 90% of the year")
level.plot(record.index, x.cpu(), linewidth=0.6, color="#1f4e79", label="weekly")
level.plot(record.index, trend.cpu(), color="tab:orange", label="mean of the year")
level.set(title="CO₂ at Mauna Loa", ylabel="ppm")
level.legend()
rate.plot(record.index, growth.cpu())
rate.set(title="Growth over the last five years", ylabel="ppm a year")
score.plot(record.index, surprise.cpu(), linewidth=0.5)
score.set(title="How unusual the change since last year is", ylabel="z-score")
figure.align_ylabels()
path = sys.argv[1] if len(sys.argv) > 1 else "co2.png"
figure.savefig(path)
print("saved", path)

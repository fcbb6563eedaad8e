"""A Kalman filter follows the hedge ratio of the NASDAQ on the S&P 500: over a history, and then live.

The model is y = ratio * x + offset + noise, where the ratio and the offset each take a random walk. The arch package
ships the prices.
"""

from typing import NamedTuple

import torch
from arch.data import nasdaq, sp500
from statsmodels.tsa.statespace.kalman_filter import KalmanFilter

import trollfn

RATIO_DRIFT, OFFSET_DRIFT, NOISE = 1e-4, 1e-6, 0.25  # variances, with returns in percent
LIVE_DAYS = 20


class Belief(NamedTuple):
    ratio: torch.Tensor
    offset: torch.Tensor
    var_ratio: torch.Tensor
    var_offset: torch.Tensor
    cov: torch.Tensor


def step(old, day):
    x, y = day
    with_ratio, with_offset = old.var_ratio * x + old.cov, old.cov * x + old.var_offset  # Each one's covariance with y.
    var_y = with_ratio * x + with_offset + NOISE
    surprise = (y - old.ratio * x - old.offset) / var_y
    new = Belief(
        old.ratio + with_ratio * surprise,
        old.offset + with_offset * surprise,
        old.var_ratio - with_ratio**2 / var_y + RATIO_DRIFT,
        old.var_offset - with_offset**2 / var_y + OFFSET_DRIFT,
        old.cov - with_ratio * with_offset / var_y,
    )
    return new, new.ratio


def hedge_ratio(x, y):
    return trollfn.scan(step, Belief(1.0, 0.0, 1.0, 1.0, 0.0), (x, y))[1]


x, y = (100 * torch.tensor(each.load()["Close"].pct_change().dropna().to_numpy()) for each in (sp500, nasdaq))
ratios = hedge_ratio(x, y)

peer = KalmanFilter(k_endog=1, k_states=2)
peer.bind(y.numpy())
peer["design"], peer["obs_cov"] = torch.stack([x, torch.ones_like(x)])[None].numpy(), [[NOISE]]
peer["transition"] = peer["selection"] = [[1, 0], [0, 1]]
peer["state_cov"] = [[RATIO_DRIFT, 0], [0, OFFSET_DRIFT]]
peer.initialize_known([1, 0], [[1, 0], [0, 1]])
torch.testing.assert_close(ratios, torch.tensor(peer.filter().filtered_state[0]))
print(f"the ratio went from {ratios[250]:.2f} to {ratios[-1]:.2f}, as in statsmodels")

_, state = trollfn.stream(hedge_ratio, x[:-LIVE_DAYS], y[:-LIVE_DAYS])
for day in range(len(x) - LIVE_DAYS, len(x)):
    ratio, state = trollfn.stream(hedge_ratio, x[day, None], y[day, None], state=state)
    torch.testing.assert_close(ratio, ratios[day, None])
print(f"{LIVE_DAYS} live ticks equal the batch's")

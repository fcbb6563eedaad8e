"""Wilder's parabolic stop and reverse of the S&P 500, beside TA-Lib's values. The arch package ships the prices."""

import talib
import torch
from arch.data import sp500

import trollfn

ACCELERATION, FASTEST = 0.02, 0.2


def step(carry, day):
    is_long, stop, extreme, speed = carry
    high, low, high_of_two, low_of_two = day
    reverses = torch.where(is_long, low <= stop, high >= stop)
    is_long = is_long ^ reverses

    def outside_the_range(stop):
        return torch.where(is_long, stop.minimum(low_of_two), stop.maximum(high_of_two))

    stop = torch.where(reverses, outside_the_range(extreme), stop)
    is_record = torch.where(is_long, high > extreme, low < extreme)
    extreme = torch.where(reverses | is_record, torch.where(is_long, high, low), extreme)
    speed = torch.where(reverses, ACCELERATION, torch.where(is_record, speed + ACCELERATION, speed).clamp(max=FASTEST))
    return (is_long, outside_the_range(stop + speed * (extreme - stop)), extreme, speed), stop


def sar(high, low):
    """The stop for each day from the second on. The first two days say which way to start."""
    is_long = low[..., 0] - low[..., 1] <= (high[..., 1] - high[..., 0]).clamp(min=0)
    init = is_long, low[..., 0].where(is_long, high[..., 0]), high[..., 1].where(is_long, low[..., 1]), ACCELERATION
    high, low = high[..., 1:], low[..., 1:]
    of_two_days = trollfn.rolling_max(high, 2, min_periods=1), trollfn.rolling_min(low, 2, min_periods=1)
    return trollfn.scan(step, init, (high, low, *of_two_days))[1]


arrays = sp500.load()[["High", "Low"]].to_numpy(float).T.copy()
stops = sar(*torch.tensor(arrays))
torch.testing.assert_close(stops, torch.tensor(talib.SAR(*arrays, ACCELERATION, FASTEST)[1:]))
print(f"the last stop is {stops[-1]:.2f}, and all {len(stops)} equal TA-Lib's")

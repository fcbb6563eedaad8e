"""A Butterworth filter takes the seasons out of Mauna Loa's weekly CO2, beside scipy's sosfilt.

statsmodels ships the series, which is from Keeling and Whorf, of the Scripps Institution of Oceanography.
"""

import torch
from scipy import signal
from statsmodels.datasets import co2

import trollfn


def sosfilt(sections, x):
    """A cascade of second-order sections, each in transposed direct form II, with a carry of two numbers."""

    def step(carry, value):
        delays = []
        for (b0, b1, b2, _, a1, a2), (first, second) in zip(sections, carry, strict=True):
            y = b0 * value + first
            delays.append((b1 * value - a1 * y + second, b2 * value - a2 * y))
            value = y
        return delays, value

    return trollfn.scan(step, [(0.0, 0.0)] * len(sections), x)[1]


ppm = trollfn.ffill(torch.tensor(co2.load().data["co2"].to_numpy()))
sections = signal.butter(6, 0.5, fs=52.18, output="sos")  # It passes what takes longer than two years.
trend = ppm[0] + sosfilt(sections.tolist(), ppm - ppm[0])

torch.testing.assert_close(trend, ppm[0] + torch.tensor(signal.sosfilt(sections, ppm - ppm[0])))
print(f"the trend ends at {trend[-1]:.1f} ppm, and equals scipy's in each of {len(ppm)} weeks")

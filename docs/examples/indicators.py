"""The usual indicators of the S&P 500, beside TA-Lib's values. The arch package ships the prices."""

import talib
import torch
from arch.data import sp500

import trollfn as tf


def ema(x, days):
    return tf.ewm_mean(x, span=days, adjust=False, initial="mean", min_periods=days)


def wilder(x, days):
    return tf.ewm_mean(x, 1 / days, adjust=False, initial="mean", min_periods=days)


def rsi(close, days):
    move = tf.diff(close)
    return 100 * wilder(move.clamp(min=0), days) / wilder(move.abs(), days)


def atr(high, low, close, days):
    before = tf.shift(close)
    return wilder(high.maximum(before) - low.minimum(before), days)


def upper_band(close, days):
    return tf.rolling_mean(close, days) + 2 * tf.rolling_std(close, days, ddof=0)


def cci(high, low, close, days):
    typical = (high + low + close) / 3
    return (typical - tf.rolling_mean(typical, days)) / (0.015 * tf.rolling_mad(typical, days))


def vwap(close, volume, days):
    return tf.rolling_mean(close, days, sample_weights=volume)


arrays = sp500.load()[["High", "Low", "Close", "Volume"]].to_numpy(float).T.copy()
(h, lo, c, v), (high, low, close, volume) = arrays, torch.tensor(arrays)
pairs = {
    "EMA": (ema(close, 20), talib.EMA(c, 20)),
    "RSI": (rsi(close, 14), talib.RSI(c, 14)),
    "ATR": (atr(high, low, close, 14), talib.ATR(h, lo, c, 14)),
    "Bollinger": (upper_band(close, 20), talib.BBANDS(c, 20)[0]),
    "CCI": (cci(high, low, close, 20), talib.CCI(h, lo, c, 20)),
    "VWAP": (vwap(close, volume, 20), talib.SUM(c * v, 20) / talib.SUM(v, 20)),
}
for name, (ours, theirs) in pairs.items():
    torch.testing.assert_close(ours, torch.tensor(theirs), rtol=1e-9, atol=1e-9, equal_nan=True)
    print(f"{name:10} {ours[-1]:12.6f} {theirs[-1]:12.6f}")
print(f"all {len(pairs)} equal TA-Lib's on each of {len(close)} days")

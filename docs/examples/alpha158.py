"""Qlib's Alpha158 factor set as one pure function, written from the features' definitions.

Run it for the factors of the S&P 500 and NASDAQ daily prices that the arch package ships. They have no
volume-weighted price, so (high + low + close) / 3 stands in for vwap.
"""

import torch
from torch import Tensor

import trollfn as tf

WINDOWS = (5, 10, 20, 30, 60)
TINY = 1e-12


def alpha158(open: Tensor, high: Tensor, low: Tensor, close: Tensor, vwap: Tensor, volume: Tensor) -> dict[str, Tensor]:
    """Each argument and each feature is [..., time]."""
    top, bottom, length = torch.maximum(open, close), torch.minimum(open, close), high - low
    features = {"KLEN": length / open}
    candle = {"KMID": close - open, "KUP": high - top, "KLOW": bottom - low, "KSFT": 2 * close - high - low}
    for name, size in candle.items():
        features |= {name: size / open, f"{name}2": size / (length + TINY)}
    features |= {"OPEN0": open / close, "HIGH0": high / close, "LOW0": low / close, "VWAP0": vwap / close}

    moves = torch.stack([tf.diff(close), tf.diff(volume)])
    moves = torch.stack([moves.clamp(min=0), (-moves).clamp(min=0)])  # [up or down, price or volume, ...]
    directions = (moves[:, 0] > 0).to(close.dtype)
    growth, volume_growth = close / tf.shift(close), (volume / tf.shift(volume)).log1p()
    log_volume, turbulence = volume.log1p(), (growth - 1).abs() * volume
    days_so_far = tf.expanding_sum(close.new_ones(close.shape[-1]))  # Unlike `arange`, it carries on in a stream.

    for days in WINDOWS:
        span = {"window": days, "min_periods": 1}
        price, traded, turbulent = (
            tf.rolling_stats(each, stats=("mean", "std"), **span) for each in (close, volume, turbulence)
        )
        highs = tf.rolling_stats(high, stats=("max", "argmax"), **span)
        lows = tf.rolling_stats(low, stats=("min", "argmin"), **span)
        # Qlib's IdxMax counts from 1 at the window's oldest value, and the first of a tie wins.
        index_max, index_min = (days_so_far.clamp(max=days) - back for back in (highs["argmax"], lows["argmin"]))
        line = tf.rolling_linregress(close, **span)
        upper, lower = tf.rolling_quantile(close, q=[0.8, 0.2], **span)
        rises, falls = tf.rolling_mean(directions, **span)
        gains, losses = tf.rolling_sum(moves, **span)
        shares = {"P": gains, "N": losses, "D": gains - losses}
        shares = {name: each / (gains + losses + TINY) for name, each in shares.items()}
        of_window = {
            "ROC": tf.shift(close, days) / close,
            "MA": price["mean"] / close,
            "STD": price["std"] / close,
            "BETA": line.slope / close,
            "RSQR": line.r2,
            "RESI": line.residual / close,
            "MAX": highs["max"] / close,
            "MIN": lows["min"] / close,
            "QTLU": upper / close,
            "QTLD": lower / close,
            "RANK": tf.rolling_rank(close, pct=True, **span),
            "RSV": (close - lows["min"]) / (highs["max"] - lows["min"] + TINY),
            "IMAX": index_max / days,
            "IMIN": index_min / days,
            "IMXD": (index_max - index_min) / days,
            "CORR": tf.rolling_corr(close, log_volume, **span),
            "CORD": tf.rolling_corr(growth, volume_growth, **span),
            "CNTP": rises,
            "CNTN": falls,
            "CNTD": rises - falls,
            "VMA": traded["mean"] / (volume + TINY),
            "VSTD": traded["std"] / (volume + TINY),
            "WVMA": turbulent["std"] / (turbulent["mean"] + TINY),
        }
        for name, each in shares.items():
            of_window |= {f"SUM{name}": each[0], f"VSUM{name}": each[1]}
        features |= {f"{name}{days}": each for name, each in of_window.items()}
    return features


def daily_prices() -> list[Tensor]:
    """Open, high, low, close, approximate vwap and volume, each [2, days]."""
    from arch.data import nasdaq, sp500

    tables = [index.load()[["Open", "High", "Low", "Close", "Volume"]] for index in (sp500, nasdaq)]
    open, high, low, close, volume = torch.stack([torch.tensor(table.to_numpy().T) for table in tables], 1)
    return [open, high, low, close, (high + low + close) / 3, volume]


if __name__ == "__main__":
    device = "cuda" if torch.cuda.is_available() else "cpu"
    factors = alpha158(*(each.to(device, torch.float32) for each in daily_prices()))
    print(len(factors), "features of shape", tuple(factors["BETA20"].shape))
    print("last day's BETA20:", factors["BETA20"][:, -1].tolist())

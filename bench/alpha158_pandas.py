"""Alpha158 in pandas, one formula at a time as Qlib states them: the reference for the example, and its peer."""

import numpy as np
import pandas as pd
from torch import Tensor

Frame = pd.DataFrame


def alpha158(o: Frame, h: Frame, lo: Frame, c: Frame, vwap: Frame, v: Frame) -> dict[str, Frame]:
    """Each argument and each feature is a DataFrame with a column for each series."""
    e = 1e-12
    features = {
        "KMID": (c - o) / o,
        "KLEN": (h - lo) / o,
        "KMID2": (c - o) / (h - lo + e),
        "KUP": (h - np.maximum(o, c)) / o,
        "KUP2": (h - np.maximum(o, c)) / (h - lo + e),
        "KLOW": (np.minimum(o, c) - lo) / o,
        "KLOW2": (np.minimum(o, c) - lo) / (h - lo + e),
        "KSFT": (2 * c - h - lo) / o,
        "KSFT2": (2 * c - h - lo) / (h - lo + e),
        "OPEN0": o / c,
        "HIGH0": h / c,
        "LOW0": lo / c,
        "VWAP0": vwap / c,
    }
    for d in (5, 10, 20, 30, 60):
        features |= {f"{name}{d}": frame for name, frame in _of_window(d, h, lo, c, v).items()}
    return features


def _of_window(d: int, h: Frame, lo: Frame, c: Frame, v: Frame) -> dict[str, Frame]:
    def roll(frame: Frame) -> pd.api.typing.Rolling:
        return frame.rolling(d, min_periods=1)

    e = 1e-12
    day = c * 0 + np.arange(len(c))[:, None]
    slope = roll(c).cov(day) / roll(day).var()
    index_max = roll(h).apply(np.argmax, raw=True) + 1
    index_min = roll(lo).apply(np.argmin, raw=True) + 1
    turbulence = (c / c.shift() - 1).abs() * v
    features = {
        "ROC": c.shift(d) / c,
        "MA": roll(c).mean() / c,
        "STD": roll(c).std() / c,
        "BETA": slope / c,
        "RSQR": roll(c).corr(day) ** 2,
        "RESI": (c - roll(c).mean() - slope * (day - roll(day).mean())) / c,
        "MAX": roll(h).max() / c,
        "MIN": roll(lo).min() / c,
        "QTLU": roll(c).quantile(0.8) / c,
        "QTLD": roll(c).quantile(0.2) / c,
        "RANK": roll(c).rank(pct=True),
        "RSV": (c - roll(lo).min()) / (roll(h).max() - roll(lo).min() + e),
        "IMAX": index_max / d,
        "IMIN": index_min / d,
        "IMXD": (index_max - index_min) / d,
        "CORR": roll(c).corr(np.log(v + 1)),
        "CORD": roll(c / c.shift()).corr(np.log(v / v.shift() + 1)),
        "CNTP": roll(c > c.shift()).mean(),
        "CNTN": roll(c < c.shift()).mean(),
        "VMA": roll(v).mean() / (v + e),
        "VSTD": roll(v).std() / (v + e),
        "WVMA": roll(turbulence).std() / (roll(turbulence).mean() + e),
    }
    features["CNTD"] = features["CNTP"] - features["CNTN"]
    for prefix, change in (("SUM", c.diff()), ("VSUM", v.diff())):
        up, down = roll(np.maximum(change, 0)).sum(), roll(np.maximum(-change, 0)).sum()
        whole = roll(change.abs()).sum() + e
        features |= {f"{prefix}P": up / whole, f"{prefix}N": down / whole, f"{prefix}D": (up - down) / whole}
    return features


def frames(tensors: list[Tensor]) -> list[Frame]:
    """[series, time] tensors as DataFrames."""
    return [pd.DataFrame(each.double().cpu().numpy().T) for each in tensors]

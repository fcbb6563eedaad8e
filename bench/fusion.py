"""Time `fuse` on a small function, and Alpha158's first fused call and its memory.

`bench.alpha158` and `bench.search` time it on large functions, beside their peers.
"""

import argparse
import json
import os
import tempfile
import time
from pathlib import Path

import torch
from torch import Tensor

import trollfn as tf
from bench import market
from bench.alpha158 import prices
from bench.measure import peak_memory, side_by_side
from bench.setting import add_device, setting
from docs.examples.alpha158 import alpha158

SMALL = 32, 256


def ten_features(close: Tensor, volume: Tensor, groups: Tensor | None = None) -> dict[str, Tensor]:
    by = {"groups": groups}
    returns, log_volume = tf.pct_change(close, **by), volume.log()
    mean, std = tf.rolling_mean(close, 20, **by), tf.rolling_std(close, 20, **by)
    high, low = tf.rolling_max(close, 20, **by), tf.rolling_min(close, 20, **by)
    return {
        "momentum": close / tf.shift(close, 10, **by) - 1,
        "trend": mean / close - 1,
        "bollinger": (close - mean) / (2 * std),
        "stochastic": (close - low) / (high - low),
        "range": (high - low) / close,
        "volatility": tf.rolling_std(returns, 20, **by) * 252**0.5,
        "macd": (tf.ewm_mean(close, span=12, **by) - tf.ewm_mean(close, span=26, **by)) / close,
        "volume": (log_volume - tf.rolling_mean(log_volume, 20, **by)).clamp(-3, 3),
        "illiquidity": (returns.abs() / (close * volume) * 1e9).log1p(),
        "pressure": returns.sign() * log_volume,
    }


def _of_alpha158(device: str) -> dict[str, float]:
    inputs, fused = prices(device), tf.fuse(alpha158)
    start = time.perf_counter()
    float(fused(*inputs)["KLEN"][0, 0])  # Reading a value waits for the device.
    return {
        "first call": time.perf_counter() - start,
        "launches": len(fused.explain(*inputs).splitlines()),
        "memory, fused": peak_memory(lambda: fused(*inputs), inputs[0]),
        "memory, eager": peak_memory(lambda: alpha158(*inputs), inputs[0]),
    }


def _of_small_calls(device: str) -> dict[str, dict[str, float]]:
    small, fused = market.prices(*SMALL, device), tf.fuse(ten_features)
    inputs = small["close"], small["volume"]
    torch.testing.assert_close(fused(*inputs), ten_features(*inputs), rtol=1e-3, atol=1e-4, equal_nan=True)
    return {"small": side_by_side({"eager": lambda: ten_features(*inputs), "fused": lambda: fused(*inputs)}, device)}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.fusion", description=__doc__)
    add_device(parser)
    parser.add_argument("--save", type=Path, help="write the results to this JSON file")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TRITON_CACHE_DIR"] = os.environ["TROLLFN_CACHE_DIR"] = cache
        report = setting(options.device, []) | _of_alpha158(options.device) | _of_small_calls(options.device)
    print(text := json.dumps(report, indent=1))
    if options.save:
        options.save.write_text(text + "\n")


if __name__ == "__main__":
    main()

"""Time the Alpha158 example eager, fused and compiled, beside pandas on fewer series, and on a CPU KunQuant."""

import argparse
import functools
import json
import time
from pathlib import Path

import torch
from torch import Tensor

import trollfn
from bench import alpha158_pandas, market
from bench.measure import side_by_side
from bench.setting import add_device
from docs.examples.alpha158 import alpha158

SERIES = {"cuda": 5000, "cpu": 256}
DAYS, PANDAS_SERIES = 2500, 20


def prices(device: str) -> list[Tensor]:
    return list(market.prices(SERIES[device], DAYS, device).values())


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.alpha158", description=__doc__)
    add_device(parser)
    parser.add_argument("--save", type=Path, help="write the results to this JSON file")
    options = parser.parse_args()
    inputs, series = prices(options.device), SERIES[options.device]
    frames = alpha158_pandas.frames([each[:PANDAS_SERIES] for each in inputs])
    start = time.perf_counter()
    want = alpha158_pandas.alpha158(*frames)
    times = {"pandas": (time.perf_counter() - start) * series / PANDAS_SERIES}
    functions = {
        "eager": alpha158,
        "fused": trollfn.fuse(alpha158),
        "compiled": torch.compile(alpha158, fullgraph=True),
    }
    calls = {name: functools.partial(function, *inputs) for name, function in functions.items()}
    for call in calls.values():
        for feature, got in call().items():
            wanted = torch.tensor(want[feature].to_numpy().T)
            torch.testing.assert_close(got[:PANDAS_SERIES].double().cpu(), wanted, rtol=1e-3, atol=1e-3, equal_nan=True)
    if options.device == "cpu":
        from bench import alpha158_kunquant

        calls["KunQuant"] = alpha158_kunquant.alpha158(inputs)
        assert calls["KunQuant"]().keys() == want.keys()
    times |= side_by_side(calls, options.device, budget=0.5)
    text = json.dumps({"series": series, "days": DAYS, "pandas_series": PANDAS_SERIES, "seconds": times}, indent=1)
    print(text)
    if options.save:
        options.save.write_text(text + "\n")


if __name__ == "__main__":
    main()

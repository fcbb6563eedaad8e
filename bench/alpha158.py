"""Time the Alpha158 example on a GPU, eager and compiled, beside pandas on fewer series."""

import argparse
import json
import time
from pathlib import Path

import torch
from torch import Tensor

from bench import alpha158_pandas
from bench.measure import seconds
from docs.examples.alpha158 import alpha158

SERIES, DAYS, PANDAS_SERIES = 5000, 2500, 20


def prices() -> list[Tensor]:
    def noise() -> Tensor:
        return torch.randn(SERIES, DAYS, device="cuda")

    torch.manual_seed(0)
    close = 100 * (0.02 * noise()).cumsum(-1).exp()
    open = close * (0.01 * noise()).exp()
    high = torch.maximum(open, close) * (0.01 * noise().abs()).exp()
    low = torch.minimum(open, close) / (0.01 * noise().abs()).exp()
    return [open, high, low, close, (high + low + close) / 3, (1e6 * noise().exp()).round()]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.alpha158", description=__doc__)
    parser.add_argument("--save", type=Path, help="write the results to this JSON file")
    options = parser.parse_args()
    inputs = prices()
    frames = alpha158_pandas.frames([each[:PANDAS_SERIES] for each in inputs])
    start = time.perf_counter()
    want = alpha158_pandas.alpha158(*frames)
    times = {"pandas": (time.perf_counter() - start) * SERIES / PANDAS_SERIES}
    for name, function in (("eager", alpha158), ("compiled", torch.compile(alpha158, fullgraph=True))):
        for feature, got in function(*inputs).items():
            wanted = torch.tensor(want[feature].to_numpy().T)
            torch.testing.assert_close(got[:PANDAS_SERIES].double().cpu(), wanted, rtol=1e-3, atol=1e-3, equal_nan=True)
        times[name] = seconds(lambda function=function: function(*inputs), "cuda", 0.5)
    report = {"device": torch.cuda.get_device_name(), "series": SERIES, "days": DAYS, "pandas_series": PANDAS_SERIES}
    text = json.dumps({**report, "seconds": times}, indent=1) + "\n"
    print(text)
    if options.save:
        options.save.write_text(text)


if __name__ == "__main__":
    main()

"""The error of a rolling standard deviation on hard series, in trollfn and its peers, against exact arithmetic."""

import argparse
import json
import statistics
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from bench.peers import PEERS
from bench.rows import Row
from bench.setting import setting

ROW = Row(
    "accuracy", "rolling", "std", 20, peers=("pandas", "polars", "bottleneck", "torchrolling", "qfeval-functions")
)
LENGTH = 20_000


def hard_series() -> dict[str, Tensor]:
    noise = torch.randn(LENGTH, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    step = torch.arange(LENGTH)
    return {
        "noise": noise,
        "at level 1e6": noise + 1e6,
        "on a drift of 30 a step": noise + 30.0 * step,
        "with one spike of 1e9": noise.where(step != 1000, 1e9),
        "scaled by 1e-15": noise * 1e-15,
    }


def errors(x: Tensor) -> dict[str, float]:
    """The worst relative error of any full window. A result of NaN counts as an error of 1."""
    exact = [statistics.stdev(window) for window in x.unfold(0, ROW.window, 1).tolist()]  # It sums in fractions.
    want = torch.tensor(exact, dtype=torch.float64)
    panel = torch.stack([x, x])  # polars would take a single row for one nested column.
    results = {"trollfn": ROW.call(panel, dim=-1)}
    for name in ROW.peers:
        call, to_tensor = PEERS[name](ROW, [panel])
        results[name] = to_tensor(call())
    return {
        name: float((result[0, ROW.window - 1 :].double() / want - 1).abs().nan_to_num(1).max())
        for name, result in results.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.accuracy", description=__doc__)
    parser.add_argument("--save", type=Path, help="write the results to this JSON file")
    options = parser.parse_args()
    rows: list[dict[str, Any]] = []
    for dtype in ("float32", "float64"):
        for name, x in hard_series().items():
            rows.append({"series": name, "dtype": dtype, "errors": errors(x.to(getattr(torch, dtype)))})
            print(rows[-1])
    if options.save:
        options.save.write_text(json.dumps({**setting("cpu", [ROW]), "rows": rows}, indent=1) + "\n")


if __name__ == "__main__":
    main()

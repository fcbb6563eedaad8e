"""Time repeated small calls with each kind of argument, and under `vmap` and `grad`."""

import argparse
import functools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import trollfn
from bench.measure import side_by_side
from bench.setting import add_device, setting

SERIES, LENGTH, WINDOW = 32, 256, 20
PLAIN = "rolling_mean"
SPREAD = trollfn.Statistic(
    lambda x: (x, x), lambda old, new: (old[0].minimum(new[0]), old[1].maximum(new[1])), lambda ends: ends[1] - ends[0]
)


def _calls(device: str) -> dict[str, tuple[Callable[[], Any], str]]:
    """Each call, and the name of the one that it is compared with."""
    x, position = torch.randn(SERIES, LENGTH, device=device), torch.arange(LENGTH, device=device)
    alpha, ids, times = torch.full((SERIES, 1), 0.1, device=device), position // 50, position * 3
    mean = functools.partial(trollfn.rolling_mean, window=WINDOW)
    calls: dict[str, tuple[Callable[[], Any], str]] = {
        PLAIN: (lambda: trollfn.rolling_mean(x, WINDOW), PLAIN),
        "rolling_stats, mean and std": (lambda: trollfn.rolling_stats(x, WINDOW, ("mean", "std")), PLAIN),
        "with acc_dtype": (lambda: trollfn.rolling_mean(x, WINDOW, acc_dtype=torch.float64), PLAIN),
        "ewm_mean, a tensor of decays": (lambda: trollfn.ewm_mean(x, alpha), PLAIN),
        "a Statistic": (lambda: trollfn.rolling_statistic(SPREAD, x, WINDOW), PLAIN),
        "with segments": (lambda: trollfn.rolling_mean(x, WINDOW, segments=ids), PLAIN),
        "with times": (lambda: trollfn.rolling_mean(x, 3 * WINDOW, times=times), PLAIN),
    }
    transforms = {"vmap": torch.vmap, "func.grad": lambda function: torch.func.grad(lambda x: function(x).sum())}
    for name, transform in transforms.items():
        floor = f"torch's cumsum under {name}"
        calls[floor] = functools.partial(transform(lambda x: x.cumsum(-1)), x), floor
        calls[f"under {name}"] = functools.partial(transform(mean), x), floor
    return calls


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.overhead", description=__doc__)
    add_device(parser)
    parser.add_argument("--save", type=Path, help="write the results to this JSON file")
    options = parser.parse_args()
    calls = _calls(options.device)
    for call, _ in list(calls.values()) * 3:  # The first call compiles, and the second is recorded.
        call()
    seconds = side_by_side({name: call for name, (call, _) in calls.items()}, options.device)
    rows = [{"call": name, "seconds": seconds[name], "over": floor} for name, (_, floor) in calls.items()]
    text = json.dumps({**setting(options.device, []), "rows": rows}, indent=1)
    print(text)
    if options.save:
        options.save.write_text(text + "\n")


if __name__ == "__main__":
    main()

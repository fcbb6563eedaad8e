"""Time a correlation matrix with a step. On a CPU, beside pandas, and a rolling regression beside polars-ols too."""

import argparse
import functools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import trollfn
from bench.measure import peak_memory, side_by_side, with_backward
from bench.rows import Data, Row
from bench.setting import add_device, setting

RETURNS, WINDOW, STEP = Data((500, 2500)), 252, 21
REGRESSION = Row("", "rolling", "ols", 250, Data((200, 10_000)), peers=("pandas", "polars", "polars-ols"))
Calls = dict[str, Callable[[], Any]]


def _matrices(x: Tensor) -> Calls:
    options = {"window": WINDOW, "min_periods": WINDOW // 2}
    ours, learned = functools.partial(trollfn.rolling_corr_matrix, **options, step=STEP), x.clone().requires_grad_()
    want = trollfn.rolling_corr(x[:8, None].double(), x[-8:].double(), **options, step=STEP).permute(2, 0, 1)
    torch.testing.assert_close(ours(x)[:, :8, -8:].double(), want, rtol=0, atol=1e-4, equal_nan=True)
    calls: Calls = {"trollfn": lambda: ours(x)}
    if x.is_cuda:
        calls["with backward"] = with_backward(lambda: ours(learned), [learned], torch.randn_like(ours(x)))
        calls["ewm_corr_matrix"] = lambda: trollfn.ewm_corr_matrix(x, span=WINDOW, step=STEP)
        return calls
    import pandas as pd

    table = pd.DataFrame(x.numpy().T)

    def by_pandas() -> list[Any]:
        """`rolling.corr` takes no step, so this is its quicker way."""
        ends = range(1, len(table) + 1, STEP)
        return [table.iloc[max(end - WINDOW, 0) : end].corr(min_periods=WINDOW // 2) for end in ends]

    return calls | {"pandas, window by window": by_pandas, "pandas, rolling": lambda: table.rolling(**options).corr()}


def _regressions() -> Calls:
    import polars as pl
    import polars_ols  # noqa: F401  (it adds `least_squares`)

    y, *factors = (each.nan_to_num(0) for each in REGRESSION.inputs("cpu"))
    names = [f"x{index}" for index in range(len(factors))]
    table = pl.DataFrame(
        {name: each.numpy() for name, each in zip(names, factors, strict=True)}
        | {f"y{index}": each.numpy() for index, each in enumerate(y)}
    )
    options = {"window_size": REGRESSION.window, "min_periods": REGRESSION.min_periods, "add_intercept": True}
    fits = [
        pl.col(f"y{index}")
        .least_squares.rolling_ols(*map(pl.col, names), **options, mode="coefficients")
        .alias(f"{index}")
        for index in range(len(y))
    ]
    calls = {"trollfn": REGRESSION.bound(y, *factors, dim=-1), "polars-ols": lambda: table.select(fits)}
    want = torch.tensor(list(calls["polars-ols"]()["0"][-1].values())[: len(factors)])
    torch.testing.assert_close(calls["trollfn"]().coefficients[:, 0, -1], want, rtol=0, atol=1e-4)
    return calls


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.risk", description=__doc__)
    add_device(parser)
    parser.add_argument("--save", type=Path, help="write the results to this JSON file")
    options = parser.parse_args()
    device, x = options.device, RETURNS.make(options.device, 0)
    calls = _matrices(x)
    report = setting(device, [REGRESSION] * (device == "cpu")) | {"matrix": side_by_side(calls, device)}
    report["outputs of memory"] = peak_memory(calls["trollfn"], calls["trollfn"]())
    report |= {"regression": side_by_side(_regressions(), device)} if device == "cpu" else {}
    print(text := json.dumps(report, indent=1))
    if options.save:
        options.save.write_text(text + "\n")


if __name__ == "__main__":
    main()

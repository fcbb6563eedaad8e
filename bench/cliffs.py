"""Time long robust windows, wide fits, shared times and short steps, beside the most that each may take.

On a GPU the limits are times. On a CPU they are ratios to a neighbouring call in the same run.
"""

import argparse
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from bench.measure import in_parallel, measure, side_by_side
from bench.rows import Data, Row
from bench.setting import add_device, setting

ROBUST = {"median_abs_deviation": (101, 40), "trimmed_mean": (250, 20), "spearman": (120, 100)}  # window, and ms


class Cliff(NamedTuple):
    """`most` is in milliseconds, or if there is a `base`, in multiples of that row's time."""

    row: Row
    most: float | None = None
    base: Row | None = None


def _fit(factors: int, data: Data) -> Row:
    return Row("cliffs", "rolling", "ols", 250, data, factors=factors)


def _with_a_step(name: str, data: Data) -> Cliff:
    row = Row("cliffs", "rolling", name, 20, data)
    return Cliff(row._replace(step=8), 1.3, row)


def _gpu_cliffs() -> list[Cliff]:
    robust = [Cliff(Row("cliffs", "rolling", name, window), most) for name, (window, most) in ROBUST.items()]
    fits = [Cliff(_fit(factors, Data()), 60 if factors == 8 else None) for factors in (8, 16, 9, 5)]
    timed = [Cliff(Row("cliffs", "rolling", name, along="times"), most) for name, most in (("mean", 0.6), ("std", 0.9))]
    return [*fits, *robust, *timed, *(_with_a_step(name, Data()) for name in ("median", "nunique"))]


def _cpu_cliffs() -> list[Cliff]:
    panel, long = Data((64, 10_000)), Data((2_000_000,))
    robust = [Row("cliffs", "rolling", name, 64, panel) for name in ROBUST]
    std = Row("cliffs", "rolling", "std", 200, Data((200, 10_000)))
    nunique = Row("cliffs", "rolling", "nunique", 400, panel)  # as long as the longest of the tensor's windows
    return [
        *(Cliff(row._replace(window=128), 4, row) for row in robust),
        Cliff(_fit(8, panel), 6, _fit(5, panel)),
        Cliff(_fit(16, panel), None, _fit(8, panel)),
        Cliff(std._replace(along="times"), 3, std),
        *(_with_a_step(name, long) for name in ("median", "nunique")),
        Cliff(nunique._replace(asks="a window for each step"), None, nunique),
    ]


def _described(row: Row) -> str:
    window = row.asks or f"window {row.window}" + " in shared times" * (row.along == "times")
    words = [row.function, window, f"step {row.step}" * (row.step > 1), f"{row.factors} factors" * (row.name == "ols")]
    return ", ".join(filter(None, words))


def _call_of(row: Row, device: str) -> Callable[[], Any]:
    return row.bound(*row.inputs(device), dim=row.data.dim, **row.labels(device))


def _compile(row: Row) -> None:
    """Fewer series take the same kernels, and leave room on the card for the other processes."""
    _call_of(row._replace(data=Data((1024, row.data.shape[-1]))), "cuda")()


def _timed(cliff: Cliff, device: str) -> dict[str, Any]:
    rows = {name: row for name, row in {"row": cliff.row, "base": cliff.base}.items() if row is not None}
    errors = [measure(row, device, timed=False)["results"]["trollfn"]["error"] for row in rows.values()]
    times = side_by_side({name: _call_of(row, device) for name, row in rows.items()}, device)
    record = {"call": _described(cliff.row), "data": str(cliff.row.data), "error": max(errors), "seconds": times["row"]}
    if cliff.base is None:
        return record | {"most seconds": cliff.most and cliff.most / 1000}
    return record | {"over": _described(cliff.base), "ratio": times["row"] / times["base"], "most ratio": cliff.most}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.cliffs", description=__doc__)
    add_device(parser)
    parser.add_argument("--save", type=Path, help="write the results to this JSON file")
    options = parser.parse_args()
    device = options.device
    cliffs = _gpu_cliffs() if device == "cuda" else _cpu_cliffs()
    if device == "cuda":
        in_parallel(_compile, [each.row for each in cliffs])
    report = setting(device, []) | {"rows": []}
    for cliff in cliffs:
        report["rows"].append(record := _timed(cliff, device))
        print(json.dumps(record), flush=True)
    if options.save:
        options.save.write_text(json.dumps(report, indent=1) + "\n")


if __name__ == "__main__":
    main()

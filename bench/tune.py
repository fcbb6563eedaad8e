"""Measure the launch tables on this GPU, and print them as the text of trollfn_kernels/triton/runtime/measured.py."""

import argparse
import copy
import re
import sys
from collections.abc import Sequence
from pathlib import Path

import torch

from bench.measure import in_parallel, seconds, with_backward
from bench.rows import Data, Row
from bench.tables import SHAPES
from trollfn._runtime import launch_cache
from trollfn_kernels.triton.runtime import plans
from trollfn_kernels.triton.runtime.measured import REGISTERS, RUNS

_DOUBLE = Data(dtype="float64")
_LAYOUTS = [Data(), *(data for data in SHAPES if data != _DOUBLE)]


def _rolling(name: str, data: Data = Data(), backward: bool = False) -> list[Row]:  # noqa: B008
    return [Row("", "rolling", name, window, data, backward) for window in ((200,) if backward else (20, 200, 1000))]


# The rows whose worst slowdown decides each entry.
_DECIDING = {
    ("RUNS", "window", 2): _rolling("mean"),
    ("RUNS", "window", 4): _rolling("std"),
    ("RUNS", "window", 7): _rolling("kurt"),
    ("RUNS", "window", 8): _rolling("corr"),
    ("RUNS", "window", 16): _rolling("corr", _DOUBLE)[1:2],
    ("RUNS", "window coefficients", 4): _rolling("std", backward=True),
    ("RUNS", "window coefficients", 7): _rolling("kurt", backward=True),
    ("RUNS", "window coefficients", 8): _rolling("corr", backward=True),
    ("RUNS", "window gradient", 1): _rolling("mean", backward=True),
    ("RUNS", "window gradient", 3): _rolling("std", backward=True),
    ("RUNS", "window gradient", 6): _rolling("kurt", backward=True),
    ("RUNS", "window gradient", 7): _rolling("corr", backward=True),
    ("RUNS", "window adjoint", 4): _rolling("statistic", backward=True),
    ("RUNS", "scan", 2): [Row("", "expanding", "mean")],
    ("RUNS", "scan", 4): [Row("", "expanding", "std")],
    ("RUNS", "scan", 8): [Row("", "expanding", "corr")],
    ("RUNS", "scan", 16): [Row("", "expanding", "corr", data=_DOUBLE)],
    ("RUNS", "fold", 8): [Row("", "rolling", "corr_matrix", 252, Data((500, 2500)))],
    ("RUNS", "recurrence", 2): [Row("", "", "affine_scan")],
    ("RUNS", "recurrence", 3): [Row("", "ewm", "mean")],
    ("RUNS", "recurrence", 4): [Row("", "ewm", "var")],
    ("RUNS", "recurrence", 7): [Row("", "ewm", "corr")],
    ("RUNS", "recurrence", 10): [Row("", "ewm", "corr", backward=True)],
    ("RUNS", "recurrence", 14): [Row("", "ewm", "corr", data=_DOUBLE)],
    ("REGISTERS", "several", 10): _rolling("stats"),
    ("REGISTERS", "segments", 3): [Row("", "rolling", name, along="segments") for name in ("mean", "max")],
    ("REGISTERS", "segments", 5): [Row("", "rolling", "std", along="segments")],
    ("REGISTERS", "single", 4): [*_rolling("std"), *_rolling("zscore"), *_rolling("statistic")],
    ("REGISTERS", "pairs", 8): [Row("", "rolling", "corr", 20, data) for data in _LAYOUTS[:4]],
    ("REGISTERS", "scan", 4): [
        *(Row("", "expanding", "std", data=data) for data in _LAYOUTS),
        *(Row("", "expanding", name) for name in ("zscore", "statistic")),
        Row("", "expanding", "mean", data=_DOUBLE),
    ],
    ("REGISTERS", "scan", 8): [Row("", "expanding", "corr")],
    ("REGISTERS", "recurrence", 5): [Row("", "ewm", "mean")],
    ("REGISTERS", "recurrence", 8): [
        *(Row("", "ewm", "var", data=data) for data in _LAYOUTS),
        Row("", "ewm", "zscore"),
    ],
    ("REGISTERS", "recurrence", 16): [Row("", "ewm", "var", data=_DOUBLE)],
    ("REGISTERS", "whole", 40): [Row("", "rolling", "spearman", 20)],
}
_TABLES = {"RUNS": RUNS, "REGISTERS": REGISTERS}
_TYPES = {"RUNS": "", "REGISTERS": ": dict[str, dict[int, int | None]]"}
_COMMENTS = {
    "RUNS": "For each engine: the steps that a thread takes, by the most registers that one step keeps busy.",
    "REGISTERS": "For some kinds of call: the registers that a thread may have, by the size of its state.",
}


def _candidates(table: str, engine: str, words: int) -> Sequence[int | None]:
    if table == "REGISTERS":
        # Each lets one more program share a scheduler than the next. None leaves it to the compiler.
        return [96, 128, None] if engine == "scan" else [128, 168, 255, None]
    # Longer runs than these cannot stay in registers.
    return [
        run for run in (4, 8, 16) if run * words <= (32 if "adjoint" in engine else 64 if "gradient" in engine else 160)
    ]


def _time(trial: tuple[str, str, int, int | None, Row]) -> float:
    table, engine, words, value, row = trial
    inputs = [each.requires_grad_(row.backward) for each in row.inputs("cuda")]
    forward = row.bound(*inputs, dim=row.data.dim, **row.labels("cuda"))
    call = with_backward(forward, inputs, torch.ones_like(inputs[0])) if row.backward else forward
    entries = _TABLES[table][engine]
    usual, entries[words] = entries[words], value
    plans.remembered.cache_clear()
    launch_cache.clear()
    call()
    result = seconds(call, "cuda", 0.03)
    entries[words] = usual
    return result


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.tune", description=__doc__)
    parser.add_argument("--only", default="", help="a regular expression for 'TABLE engine', such as 'RUNS scan'")
    parser.add_argument("--save", type=Path, help="write the tables to this file")
    options = parser.parse_args()
    deciding = {entry: rows for entry, rows in _DECIDING.items() if re.search(options.only, " ".join(entry[:2]))}
    trials = {
        entry: [[(*entry, value, row) for row in rows] for value in _candidates(*entry)]
        for entry, rows in deciding.items()
    }
    in_parallel(_time, [trial for by_value in trials.values() for by_row in by_value for trial in by_row])
    tables = copy.deepcopy(_TABLES)
    for (table, engine, words), by_value in trials.items():
        times = torch.tensor([[_time(trial) for trial in by_row] for by_row in by_value])
        values = _candidates(table, engine, words)
        tables[table][engine][words] = values[(times / times.amin(0)).amax(1).argmin()]
        print(
            table, engine, words, dict(zip(values, (times * 1e6).round().tolist(), strict=True)), "µs", file=sys.stderr
        )
    lines = [f'"""Written by `python -m bench.tune` on an {torch.cuda.get_device_name()}."""\n']
    for name, engines in tables.items():
        rows = [f'    "{engine}": {entries},' for engine, entries in engines.items()]
        lines += [f"# {_COMMENTS[name]}", f"{name}{_TYPES[name]} = {{", *rows, "}"]
    text = "\n".join(lines) + "\n"
    print(text)
    if options.save:
        options.save.write_text(text)


if __name__ == "__main__":
    main()

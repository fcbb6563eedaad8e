"""Measure the launch table on this GPU, and print it as the text of trollfn_kernels/measured.py."""

import argparse
import copy
import re
import sys
from pathlib import Path

import torch

from bench.measure import in_parallel, seconds, with_backward
from bench.rows import Data, Row
from trollfn_kernels.launching import remembered
from trollfn_kernels.measured import RUNS

_CANDIDATES = (4, 8, 16)
_DOUBLE = Data(dtype="float64")


def _rolling(name: str, data: Data = Data(), backward: bool = False) -> list[Row]:  # noqa: B008
    return [Row("", "rolling", name, window, data, backward) for window in ((200,) if backward else (20, 200, 1000))]


# The rows whose worst slowdown decides each entry.
_DECIDING = {
    ("window", 2): _rolling("mean"),
    ("window", 4): _rolling("std"),
    ("window", 7): _rolling("kurt"),
    ("window", 8): _rolling("corr"),
    ("window", 16): _rolling("corr", _DOUBLE)[1:2],
    ("window coefficients", 4): _rolling("std", backward=True),
    ("window coefficients", 7): _rolling("kurt", backward=True),
    ("window coefficients", 8): _rolling("corr", backward=True),
    ("window gradient", 1): _rolling("mean", backward=True),
    ("window gradient", 3): _rolling("std", backward=True),
    ("window gradient", 6): _rolling("kurt", backward=True),
    ("window gradient", 7): _rolling("corr", backward=True),
    ("scan", 2): [Row("", "expanding", "mean")],
    ("scan", 4): [Row("", "expanding", "std")],
    ("scan", 8): [Row("", "expanding", "corr")],
    ("scan", 16): [Row("", "expanding", "corr", data=_DOUBLE)],
    ("recurrence", 2): [Row("", "primitive", "affine_scan")],
    ("recurrence", 3): [Row("", "ewm", "mean")],
    ("recurrence", 4): [Row("", "ewm", "var")],
    ("recurrence", 7): [Row("", "ewm", "corr")],
    ("recurrence", 10): [Row("", "ewm", "corr", backward=True)],
    ("recurrence", 14): [Row("", "ewm", "corr", data=_DOUBLE)],
}


def _time(trial: tuple[str, int, int, Row]) -> float:
    engine, words, run, row = trial
    inputs = [each.requires_grad_(row.backward) for each in row.inputs("cuda")]

    def forward() -> torch.Tensor:
        return row.call(*inputs, dim=-1)

    call = with_backward(forward, inputs, torch.ones_like(inputs[0])) if row.backward else forward
    usual, RUNS[engine][words] = RUNS[engine][words], run
    remembered.cache_clear()
    call()
    result = seconds(call, "cuda", 0.03)
    RUNS[engine][words] = usual
    return result


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.tune", description=__doc__)
    parser.add_argument("--only", default="", help="a regular expression for the engines to measure")
    parser.add_argument("--save", type=Path, help="write the table to this file")
    options = parser.parse_args()
    deciding = {entry: rows for entry, rows in _DECIDING.items() if re.search(options.only, entry[0])}
    # Longer runs than these cannot stay in registers.
    runs = {
        entry: [run for run in _CANDIDATES if run * entry[1] <= (64 if "gradient" in entry[0] else 160)]
        for entry in _DECIDING
    }
    in_parallel(_time, [(*entry, run, row) for entry, rows in deciding.items() for run in runs[entry] for row in rows])
    table = copy.deepcopy(RUNS)
    for (engine, words), rows in deciding.items():
        times = torch.tensor([[_time((engine, words, run, row)) for row in rows] for run in runs[engine, words]])
        table[engine][words] = runs[engine, words][(times / times.amin(0)).amax(1).argmin()]
        print(
            engine,
            words,
            dict(zip(runs[engine, words], (times * 1e6).round().tolist(), strict=True)),
            "µs",
            file=sys.stderr,
        )
    lines = [
        f'"""Written by `python -m bench.tune` on an {torch.cuda.get_device_name()}."""\n',
        "# For each engine: the steps that a thread takes, by the most registers that one step keeps busy.",
        "RUNS = {",
        *(f'    "{engine}": {entries},' for engine, entries in table.items()),
        "}\n",
    ]
    print("\n".join(lines))
    if options.save:
        options.save.write_text("\n".join(lines))


if __name__ == "__main__":
    main()

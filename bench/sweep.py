"""Sweep each function's window, step, regressors and length, and print where its time jumps.

A *jump* is a rise from one setting to the next by more than twice what the function's complexity explains. Times are
for the same number of elements throughout. This only times: `python -m bench` checks the values.
"""

import argparse
import itertools
import math
import re
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch

from bench.measure import in_parallel
from bench.rows import Data, Row
from bench.setting import add_device
from bench.tables import gpu_rows

MARGIN = 2
ELEMENTS = {"cuda": 2**26, "cpu": 2**19}
LENGTH = 2**14
# Kernels change at powers of two, so both sides of those are tried.
WINDOWS = [4, 8, *(2**power + more for power in range(4, 13) for more in (0, 1)), 5000]
STEPS = [1, *(2**power + less for power in range(3, 11) for less in (-1, 0))]
REGRESSORS = [1, 2, 3, 4, 5, 6, 8, 9, 12, 16]
LENGTHS = [2**power for power in range(8, 20, 2)]
# These read every value of a window for each output, and those take a logarithm of its size.
_LINEAR = ("mad", "weighted_sum", "weighted_mean", "nunique", "trimmed_mean", "spearman", "apply")
_LOGARITHMIC = ("median", "quantile", "rank", "median_abs_deviation")


class Sweep(NamedTuple):
    """`cost` is what the complexity gives for a setting, up to a factor."""

    argument: str
    settings: Sequence[int]
    rows: Sequence[Row]
    cost: Callable[[int], float]


def _of_a_window(name: str, size: int) -> float:
    return size if name in _LINEAR else math.log2(size) if name in _LOGARITHMIC else 1


def sweeps_of(row: Row, elements: int) -> Iterator[Sweep]:
    def shaped(length: int) -> Row:
        """A matrix is of four series. Across series, the length is their number."""
        shape = (max(elements // length // 4, 1), 4, length) if row.name.endswith("matrix") else None
        data = Data((length, elements // length), 0) if row.family == "cross" else Data((elements // length, length))
        return row._replace(data=Data(shape) if shape else data)

    def of_a_length(length: int) -> float:
        sorts = row.family in ("expanding", "cross") and row.name in (*_LOGARITHMIC, "nunique", "spearman")
        return math.log2(length) if sorts else 1

    base = shaped(LENGTH)
    if row.family == "rolling":
        windows = [each for each in WINDOWS if row.name != "apply" or each < 200]  # It holds every window's values.
        rows = [base._replace(window=each) for each in windows]
        yield Sweep("window", windows, rows, lambda size: _of_a_window(row.name, size))
    if row.family == "rolling" and row.name != "reduce" and not row.name.endswith("matrix"):
        for window in (20, 200):
            rows = [base._replace(window=window, step=each) for each in STEPS]
            yield Sweep(f"step, at window {window},", STEPS, rows, lambda step: 1)
    if row.name == "ols":
        rows = [base._replace(factors=each) for each in REGRESSORS]
        yield Sweep("regressors", REGRESSORS, rows, lambda count: (count + 1) ** 3)
    yield Sweep("length", LENGTHS, [shaped(each) for each in LENGTHS], of_a_length)


def _least_seconds(call: Callable[[], object], device: str) -> float:
    """The quickest of a few calls, which a busy machine disturbs least. The first may compile, so it never counts."""
    times: list[float] = []
    while len(times) < 2 or (len(times) < 8 and sum(times[1:]) < 0.05):
        start = time.perf_counter()
        call()
        if device == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return min(times[1:])


def jumps_in(sweep: Sweep, seconds: Callable[[Row], float]) -> Iterator[str]:
    """A jump is timed again, so that a busy moment does not pass for one."""
    times = [seconds(row) for row in sweep.rows]
    for first, second in itertools.pairwise(range(len(times))):
        explained = sweep.cost(sweep.settings[second]) / sweep.cost(sweep.settings[first])
        for _ in range(4):
            if times[second] > MARGIN * explained * times[first]:
                times[second] = min(times[second], seconds(sweep.rows[second]))
        if times[second] > MARGIN * explained * times[first]:
            yield (
                f"{sweep.rows[0].function}: {sweep.argument} {sweep.settings[first]} to {sweep.settings[second]} takes"
                f" {1e3 * times[first]:.3g} to {1e3 * times[second]:.3g} ms, where {explained:.2f} times is explained"
            )


def _call_of(row: Row, device: str) -> Callable[[], object]:
    return row.bound(*row.inputs(device), dim=row.data.dim)


def _compile(row: Row) -> None:
    _call_of(row, "cuda")()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.sweep", description=__doc__)
    add_device(parser)
    parser.add_argument("--only", default="", help="a regular expression for the functions' names")
    options = parser.parse_args()
    device, functions = options.device, {row.function: Row("sweep", row.family, row.name) for row in gpu_rows()}
    chosen = [row for name, row in functions.items() if re.search(options.only, name)]
    sweeps = [sweep for row in chosen for sweep in sweeps_of(row, ELEMENTS[device])]
    if device == "cuda":
        in_parallel(_compile, [row for sweep in sweeps for row in sweep.rows])
    count = 0
    for sweep in sweeps:
        for jump in jumps_in(sweep, lambda row: _least_seconds(_call_of(row, device), device)):
            print(jump, flush=True)
            count += 1
    print(f"{count} jumps in {len(sweeps)} sweeps of {len(chosen)} functions")


if __name__ == "__main__":
    main()

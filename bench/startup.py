"""Time importing trollfn and each statistic's first call on a GPU, and count the kernels that sweeps compile.

Each statistic has a new process and an empty Triton cache.
"""

import argparse
import json
import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch

_STATISTICS = [("rolling", name) for name in ("mean", "std", "kurt", "corr", "median")] + [("ewm", "corr")]
_LENGTHS = (*range(1000, 1100), 2000, 4096, 7777, 10_000, 50_000, 123_457)


def _measure(family: str, name: str) -> dict[str, Any]:
    start = time.perf_counter()
    from bench.rows import Data, Row  # This imports trollfn.
    from trollfn._ops.backend import backend_for

    record = {"function": f"{family}_{name}", "import": time.perf_counter() - start}
    row = Row("", family, name, data=Data((2000, 10_000)))
    inputs = row.inputs("cuda")
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TRITON_CACHE_DIR"] = cache

        def kernels() -> int:
            return len(list(Path(cache).rglob("*_kernel.json"))) // 2  # Each has a second file that lists the rest.

        torch.cuda.synchronize()
        start = time.perf_counter()
        backend_for(inputs[0].device)  # A call's first step: it loads Triton, which compiles an empty kernel.
        record["starting Triton"] = time.perf_counter() - start
        row.call(*inputs, dim=-1)
        torch.cuda.synchronize()
        record["first call"] = time.perf_counter() - start
        for window in range(4, 1001):
            row._replace(window=window).call(*inputs, dim=-1)
        record["kernels for windows"] = kernels()
        for length in _LENGTHS:
            row.call(*[torch.zeros(2000, length, device="cuda")] * row.series, dim=-1)
        record["more for lengths"] = kernels() - record["kernels for windows"]
    return record


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.startup", description=__doc__)
    parser.add_argument("--save", type=Path, help="write the results to this JSON file")
    options = parser.parse_args()
    with ProcessPoolExecutor(len(_STATISTICS), multiprocessing.get_context("spawn")) as pool:
        rows = list(pool.map(_measure, *zip(*_STATISTICS, strict=True)))
    text = json.dumps({"device": torch.cuda.get_device_name(), "rows": rows}, indent=1) + "\n"
    print(text)
    if options.save:
        options.save.write_text(text)


if __name__ == "__main__":
    main()

"""Time importing trollfn and each statistic's first call, and count the kernels that sweeps compile.

Each statistic has a new process and an empty cache of kernels. A second process then makes the same first call with the
cache that the first one left.
"""

import argparse
import json
import multiprocessing
import os
import tempfile
import time
from pathlib import Path
from typing import Any

import torch

_STATISTICS = [("rolling", name) for name in ("mean", "std", "kurt", "corr", "median")] + [("ewm", "corr")]
_LENGTHS = (*range(1000, 1100), 2000, 4096, 7777, 10_000, 50_000, 123_457)


def _measure(family: str, name: str, device: str, cache: Path, sweeps: bool) -> dict[str, Any]:
    os.environ["TRITON_CACHE_DIR"] = os.environ["TROLLFN_CACHE_DIR"] = str(cache)
    start = time.perf_counter()
    from bench.rows import Data, Row  # This imports trollfn.
    from trollfn._backends.choice import backend_for

    record = {"function": f"{family}_{name}", "import": time.perf_counter() - start}
    series, wait = (2000, torch.cuda.synchronize) if device == "cuda" else (20, lambda: None)
    row = Row("", family, name, data=Data((series, 10_000)))
    inputs = row.inputs(device)
    wait()
    start = time.perf_counter()
    backend_for(inputs[0].device)  # A call's first step: it loads the compiler, and has it make an empty kernel.
    record["starting the compiler"] = time.perf_counter() - start
    row.call(*inputs, dim=-1)
    wait()
    record["first call"] = time.perf_counter() - start
    if not sweeps:
        return record

    def kernels() -> int:
        return len(list(cache.rglob("*_kernel.json"))) // 2  # Each has a second file that lists the rest.

    for window in range(4, 1001):
        row._replace(window=window).call(*inputs, dim=-1)
    record["kernels for windows"] = kernels()
    for length in _LENGTHS:
        row.call(*[torch.zeros(series, length, device=device)] * row.series, dim=-1)
    record["more for lengths"] = kernels() - record["kernels for windows"]
    return record


def _in_new_processes(device: str, caches: Path, sweeps: bool) -> list[dict[str, Any]]:
    jobs = [(family, name, device, caches / f"{family}_{name}", sweeps) for family, name in _STATISTICS]
    with multiprocessing.get_context("spawn").Pool(len(jobs) if device == "cuda" else 1, maxtasksperchild=1) as pool:
        return pool.starmap(_measure, jobs, chunksize=1)


def main() -> None:
    from bench.setting import add_device  # Not above, since each process times its own import of trollfn.

    parser = argparse.ArgumentParser(prog="python -m bench.startup", description=__doc__)
    add_device(parser)
    parser.add_argument("--save", type=Path, help="write the results to this JSON file")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as caches:
        # A test shows that no sweep compiles anything on a CPU.
        rows = _in_new_processes(options.device, Path(caches), sweeps=options.device == "cuda")
        for row, again in zip(rows, _in_new_processes(options.device, Path(caches), sweeps=False), strict=True):
            row["in a second process"] = again["first call"]
    ratio = sum(row["in a second process"] for row in rows) / sum(row["first call"] for row in rows)
    text = json.dumps({"rows": rows, "second process over first": ratio}, indent=1)
    print(text)
    if options.save:
        options.save.write_text(text + "\n")


if __name__ == "__main__":
    main()

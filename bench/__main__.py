"""Time trollfn beside its peers: on the GPU if there is one, or else on the CPU."""

import argparse
import functools
import json
import re
from pathlib import Path
from typing import Any

from bench.measure import extras, in_parallel, measure
from bench.setting import add_device, setting
from bench.tables import cpu_rows, gpu_rows


def _line(record: dict[str, Any]) -> str:
    cells = [
        f"{name} {result['failure']}"
        if "failure" in result
        else f"{name} {result['seconds'] * 1e3:.3f} ms = {result['seconds'] / record['copy']:.2f} copies"
        for name, result in record["results"].items()
    ]
    label = f"{record['table']:9} {record['function']} {record['window']} on {record['data']} {extras(record)}"
    return f"{label}: {'; '.join(cells)}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add_device(parser)
    parser.add_argument("--only", default="", help="a regular expression for 'table function', such as 'training ewm'")
    parser.add_argument("--alone", action="store_true", help="leave the peers out")
    parser.add_argument("--save", type=Path, help="write the results to this JSON file")
    options = parser.parse_args()
    rows = gpu_rows() if options.device == "cuda" else cpu_rows()
    rows = [row for row in rows if re.search(options.only, f"{row.table} {row.function}")]
    if options.alone:
        rows = [row._replace(peers=()) for row in rows]
    if not rows:
        parser.error(f"no row matches {options.only!r}")
    report = {**setting(options.device, rows), "rows": []}
    if options.device == "cuda":
        in_parallel(functools.partial(measure, device="cuda", timed=False), rows)
    for row in rows:
        report["rows"].append(measure(row, options.device))
        print(_line(report["rows"][-1]), flush=True)
        if options.save:
            options.save.write_text(json.dumps(report, indent=1, ensure_ascii=False) + "\n")


if __name__ == "__main__":
    main()

"""Rewrite the tables and the chart in docs from the results in bench/results."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from bench.measure import extras

RESULTS = Path(__file__).with_name("results")
DOCS = Path(__file__).parents[1] / "docs"
Record = dict[str, Any]


def _three_digits(value: float) -> str:
    return f"{value:.2f}" if value < 10 else f"{value:.1f}" if value < 100 else f"{value:,.0f}"


def _copies(record: Record) -> str:
    return _three_digits(record["results"]["trollfn"]["seconds"] / record["copy"])


def _milliseconds(result: Record) -> str:
    return result.get("failure") or _three_digits(result["seconds"] * 1e3)


def _with_copies(record: Record) -> str:
    return f"**{_milliseconds(record['results']['trollfn'])}** = {_copies(record)}×"


def _with_peers(record: Record) -> str:
    peers = ", ".join(_milliseconds(result) for name, result in record["results"].items() if name != "trollfn")
    return _with_copies(record) + (f" ({peers})" if peers else "")


def _markdown(rows: list[list[str]]) -> str:
    return "\n".join("| " + " | ".join(row) + " |" for row in [rows[0], ["---"] * len(rows[0]), *rows[1:]])


def _pivot(records: list[Record], row: str, column: str, cell: Callable[[Record], str]) -> str:
    columns = list(dict.fromkeys(record[column] for record in records))
    cells = {(record[row], record[column]): cell(record) for record in records}
    labels = dict.fromkeys(record[row] for record in records)
    body = [[label, *(cells.get((label, each), "") for each in columns)] for label in labels]
    return _markdown([["", *map(str, columns)], *body])


def _listed(records: list[Record], columns: dict[str, Callable[[Record], str]]) -> str:
    return _markdown(
        [["", *columns], *([each["function"], *(cell(each) for cell in columns.values())] for each in records)]
    )


def _memory(record: Record) -> str:
    peer = record["results"].get("torchrolling", {})
    return f"**{record['results']['trollfn']['memory']:.1f}**" + (
        f" ({peer['memory']:.0f})" if "memory" in peer else ""
    )


def _time_of(name: str, scale: float, decimals: int = 1) -> Callable[[Record], str]:
    def cell(record: Record) -> str:
        time = record["results"].get(name, {}).get("seconds", 0) * scale
        return f"{time:.{0 if time >= 10 else decimals}f}" if time else ""

    return cell


def _over_fastest(record: Record) -> str:
    peers = [result["seconds"] for name, result in record["results"].items() if name != "trollfn"]
    return f"**{record['results']['trollfn']['seconds'] / min(peers):.2f}**" if peers else ""


def _on_cpu(report: Record, table: str, scale: float) -> str:
    records = [record for record in report["rows"] if record["table"] == table]
    names = dict.fromkeys(name for record in records for name in record["results"])
    columns = {"window": lambda record: str(record["window"]), "input": lambda record: record["data"]}
    columns |= {"with": extras} if any(map(extras, records)) else {}
    columns |= {name: _time_of(name, scale) for name in names} | {"over the fastest": _over_fastest}
    return _listed(records, columns | ({"copies": _copies, "peak memory": _memory} if table != "small" else {}))


def _on_arrays(report: Record) -> str:
    def ratio(record: Record) -> str:
        return f"**{record['results']['arrays']['seconds'] / record['results']['trollfn']['seconds']:.2f}**"

    times = {"tensors": _time_of("trollfn", 1e6), "arrays": _time_of("arrays", 1e6), "over tensors": ratio}
    records = [record for record in report["rows"] if record["table"] == "arrays"]
    return _listed(records, {"input": lambda record: record["data"]} | times)


def _long_table(report: Record) -> str:
    def cells(seconds: dict[str, float]) -> list[str]:
        ours = [f"{seconds[name] * 1e3:.0f} (**{seconds[name] / seconds['polars']:.2f}**)" for name in names[1:]]
        return [f"{seconds['polars'] * 1e3:.0f}", *ours]

    names = list(report["rows"][0]["seconds"])
    rows = [[row["ids"], row["order"], *cells(row["seconds"])] for row in report["rows"]]
    return f"{_setting(report)} {report['threads']} threads.\n\n" + _markdown([["ids", "rows", *names], *rows])


def _starts(report: Record, sweeps: bool) -> str:
    def in_seconds(key: str) -> Callable[[Record], str]:
        return lambda record: f"{record[key]:.2f} s"

    keys = "import", "first call", "starting the compiler", "in a second process"
    columns = {key: in_seconds(key) for key in keys if key in report["rows"][0]}
    if sweeps:
        columns["kernels for windows 4 to 1000"] = lambda record: str(record["kernels for windows"])
        columns["more for 106 lengths"] = lambda record: str(record["more for lengths"])
    return _listed(report["rows"], columns)


def _factors(report: Record) -> str:
    times = {name: f"{seconds * 1e3:.1f} ms" for name, seconds in report["seconds"].items() if name != "pandas"}
    times[f"pandas, scaled from {report['pandas_series']} series"] = f"{report['seconds']['pandas']:.0f} s"
    return _markdown([list(times), list(times.values())])


def _setting(report: Record) -> str:
    return (
        f"{report['device']}; " + ", ".join(f"{name} {version}" for name, version in report["versions"].items()) + "."
    )


def _errors(report: Record) -> str:
    rows = [
        [row["series"], row["dtype"], *(f"{each:.0e}" for each in row["errors"].values())] for row in report["rows"]
    ]
    return f"{_setting(report)}\n\n" + _markdown([["series", "input", *report["rows"][0]["errors"]], *rows])


def _ticks(report: Record) -> str:
    rows = [
        [name, *[f"{each * 1e6:,.0f}" for each in (*idle, *report["busy"][name])]]
        for name, idle in report["idle"].items()
    ]
    return _markdown([["", "median", "99th percentile", "median, one core busy", "99th, one core busy"], *rows])


def _overhead(report: Record) -> str:
    times = {row["call"]: row["seconds"] for row in report["rows"]}
    rows = [
        [row["call"], f"{row['seconds'] * 1e6:,.0f}", f"{row['seconds'] / times[row['over']]:.1f}"]
        for row in report["rows"]
    ]
    return _markdown([["call", "time", "ratio"], *rows])


def _times(times: dict[str, float], scale: float, decimals: int = 1) -> str:
    scaled = [each * scale for each in times.values()]
    return _markdown([list(times), [f"{each:,.{0 if each >= 10 else decimals}f}" for each in scaled]])


def _risk(report: Record) -> str:
    tables = [_times(report[name], 1e3) for name in ("regression", "matrix") if name in report]
    memory = f"The matrix's peak memory is {report['outputs of memory']:.1f} times its output."
    return "\n\n".join([f"{_setting(report)} In milliseconds.", *tables, memory])


def _recurrences(report: Record) -> str:
    columns = {" × ".join(f"{size:,}" for size in each["shape"]): each["seconds"] for each in report["egarch"]}
    rows = [
        [
            name.replace("peer", report["peer"]),
            *(f"{each[name] * 1e3:.2f}" if name in each else "" for each in columns.values()),
        ]
        for name in report["egarch"][0]["seconds"]
    ]
    memory = f"With backward, the peak memory is {report['egarch'][0]['memory with backward']:.1f} inputs."
    affine = f"A complex64 `affine_scan` of {next(iter(columns))} values, with a factor for each series:"
    tables = _markdown([["", *columns], *rows]), memory, affine, _times(report["complex"]["seconds"], 1e3, 2)
    return "\n\n".join([f"{_setting(report)} In milliseconds.", *tables])


def _fusion(report: Record) -> str:
    eager, fused = (report["small"][name] * 1e6 for name in ("eager", "fused"))
    return (
        f"{_setting(report)}\n\nTen features on 32 × 256 values take {fused:.0f} µs fused, and {eager:.0f} µs eagerly."
        f" Alpha158 is {report['launches']} launches, and its first call takes {report['first call']:.0f} s with no"
        f" cache. Its peak memory is {report['memory, fused']:.0f} inputs fused, and {report['memory, eager']:.0f}"
        " eagerly, of which 158 are its results."
    )


def _cliffs(report: Record) -> str:
    rows = [
        [
            row["call"],
            row["data"],
            f"{row['seconds'] * 1e3:,.1f}",
            f"{row['ratio']:.1f} × {row['over']}" if "over" in row else "",
        ]
        for row in report["rows"]
    ]
    return _markdown([["call", "input", "time", "ratio"], *rows])


def _derivatives(report: Record) -> str:
    cells = [
        {"function": row["function"], "mode": mode, "seconds": seconds}
        for row in report["rows"]
        for mode, seconds in row["seconds"].items()
    ]
    return _pivot(cells, "function", "mode", lambda cell: f"{cell['seconds'] * 1e3:.2f}")


def _across(report: Record, decimals: int) -> str:
    records = [{**each, "with": extras(each) or "plain"} for each in report["rows"]]

    def cell(record: Record) -> str:
        own, *peers = [(name, _time_of(name, 1e3, decimals)(record)) for name in record["results"]]
        return f"**{own[1]}**" + "".join(f", {name.replace('-', ' ')} {time}" for name, time in peers)

    return _pivot(records, "function", "with", cell)


def _search(report: Record) -> str:
    values, whole = report["values that agree"], report["formulas that agree throughout"]
    rows = [
        [
            name,
            f"{report['seconds'][name] * 1e3:,.0f} ms" if name in report["seconds"] else "",
            *([f"{values[name]:.2%}", str(whole[name])] if name in values else ["", ""]),
        ]
        for name in report["seconds"] | values
    ]
    title = f"{report['formulas']} formulas on {report['series']:,} × {report['days']:,}"
    return _markdown([[title, "time", "values that agree with trollfn's", "formulas that agree throughout"], *rows])


def _sections(results: dict[str, Record]) -> dict[str, str]:
    gpu, cpu, cores = results["gpu"], results["cpu"], results["cpu_16"]

    def table(name: str) -> list[Record]:
        return [record for record in gpu["rows"] if record["table"] == name]

    cost = {"ms = copies": _with_peers, "peak memory": _memory}
    window = {"window": lambda record: str(record["window"])}
    return {
        "accuracy": _errors(results["accuracy"]),
        "gpu": f"{_setting(gpu)} One copy is {table('rolling')[0]['copy'] * 1e3:.2f} ms.",
        "rolling": _pivot(table("rolling"), "function", "window", _with_peers),
        "scans": _listed(table("scans"), {"input": lambda record: record["data"], "ms = copies": _with_peers}),
        "training": _listed(table("training"), cost),
        "own": _listed(table("own"), {"with": extras} | cost),
        "several": _listed(table("several"), window | {"with": extras} | cost),
        "passes": _listed(table("passes"), window | {"with": extras} | cost),
        "asked": _listed(table("asked"), {"with": extras} | cost),
        "packed": _listed(table("packed"), {"with": extras} | cost),
        "others": _listed(table("others"), cost),
        "cross": _across(gpu | {"rows": table("cross")}, 2),
        "risk": _risk(results["risk"]),
        "ticks": _ticks(results["ticks"]),
        "shapes": _pivot(table("shapes"), "data", "function", _with_copies),
        "long windows": _listed(table("long windows"), cost),
        "irregular": _pivot(
            [{"along": "plain", **each} for each in table("irregular")], "function", "along", _with_copies
        ),
        "small": _listed(
            table("small"), {"with": extras} | {name: _time_of(name, 1e6) for name in ("trollfn", "torchrolling")}
        ),
        "overhead": _overhead(results["overhead"]),
        "startup": _starts(results["startup"], sweeps=True),
        "alpha158": _factors(results["alpha158"]),
        "cpu": f"{_setting(cpu)} {cpu['threads']} threads.\n\n{_on_cpu(cpu, 'cpu', 1e3)}",
        "cpu cross": _across(cpu | {"rows": [each for each in cpu["rows"] if each["table"] == "cross"]}, 1),
        "cpu search": _search(results["search_cpu"]),
        "search": _search(results["search"]),
        "cliffs": _cliffs(results["cliffs"]),
        "cpu cliffs": _cliffs(results["cliffs_cpu"]),
        "derivatives": _derivatives(results["derivatives"]),
        "cpu derivatives": _derivatives(results["derivatives_cpu"]),
        "cpu risk": _risk(results["risk_cpu"]),
        **{name.replace("_", " "): _recurrences(each) for name, each in results.items() if "egarch" in each},
        **{name.replace("_", " "): _fusion(each) for name, each in results.items() if "launches" in each},
        "cpu large": _on_cpu(cpu, "large", 1e3),
        "cpu cores": f"{_setting(cores)} {cores['threads']} threads.\n\n{_on_cpu(cores, 'large', 1e3)}",
        "cpu small": _on_cpu(cpu, "small", 1e6),
        "cpu overhead": _overhead(results["overhead_cpu"]),
        "cpu arrays": _on_arrays(cpu),
        "cpu long table": _long_table(results["long_table_cpu"]),
        "cpu ticks": _ticks(results["ticks_cpu"]),
        "cpu startup": _starts(results["startup_cpu"], sweeps=False),
        "cpu alpha158": _factors(results["alpha158_cpu"]),
    }


def _draw(gpu: Record) -> None:
    shown = ["rolling_mean", "rolling_max", "rolling_std", "rolling_kurt", "rolling_corr", "rolling_median"]
    shown += ["ewm_mean", "ewm_var", "ewm_corr"]
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    panels = {"forward": ("rolling", "scans"), "forward and backward": ("training",)}
    for axes, (title, tables) in zip(figure.subplots(1, 2, sharey=True), panels.items(), strict=True):
        records = {each["function"]: each for each in gpu["rows"] if each["table"] in tables and each["window"] == 200}
        for offset, name, colour in ((-0.2, "trollfn", "#1f6fb2"), (0.2, "torchrolling", "#b0b0b0")):
            copies = [records[each]["results"][name].get("seconds", 0) / records[each]["copy"] for each in shown]
            bars = axes.barh(
                [row + offset for row in range(len(shown))], copies, 0.4, color=colour, label=name, log=True
            )
            axes.bar_label(bars, [f"{each:.1f}" if each else "" for each in copies], fontsize=7, padding=2)
            for row, each in enumerate(shown):
                failure = records[each]["results"][name].get("failure", "")
                axes.text(0.85, row + offset, failure, fontsize=7, verticalalignment="center")
        axes.set(title=title, xlabel="time, in device copies", xlim=(0.8, 2000))
        axes.set_yticks(range(len(shown)), shown)
    figure.axes[0].invert_yaxis()
    figure.axes[0].legend(loc="lower right")
    figure.savefig(DOCS / "benchmarks.png", dpi=110)


def main() -> None:
    results = {path.stem: json.loads(path.read_text()) for path in RESULTS.glob("*.json")}
    sections = _sections(results)
    marked = re.compile(r"<!-- (\w[\w ]*) -->\n.*?<!-- end -->", re.DOTALL)
    for page in (DOCS / "benchmarks.md", DOCS / "benchmarks_cpu.md", DOCS / "accuracy.md"):
        # Some Markdown readers need a blank line on each side of a table.
        page.write_text(
            marked.sub(lambda at: f"<!-- {at[1]} -->\n\n{sections[at[1]]}\n\n<!-- end -->", page.read_text())
        )
    _draw(results["gpu"])


if __name__ == "__main__":
    main()

"""Rewrite the tables and the chart in docs from the results in bench/results."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

RESULTS = Path(__file__).with_name("results")
DOCS = Path(__file__).parents[1] / "docs"
Record = dict[str, Any]


def _copies(record: Record, name: str = "trollfn") -> str:
    result = record["results"][name]
    if "failure" in result:
        return result["failure"]
    copies = result["seconds"] / record["copy"]
    return f"{copies:.2f}" if copies < 10 else f"{copies:.1f}" if copies < 100 else f"{copies:.0f}"


def _with_peers(record: Record) -> str:
    peers = ", ".join(_copies(record, name) for name in record["results"] if name != "trollfn")
    return f"**{_copies(record)}**" + (f" ({peers})" if peers else "")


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


def _beside_plain(records: list[Record]) -> str:
    def seconds(record: Record) -> float:
        return record["results"]["trollfn"]["seconds"]

    plain = {each["function"]: seconds(each) for each in records if "along" not in each}
    return _pivot(
        [{"along": "plain", **each} for each in records],
        "function",
        "along",
        lambda each: (
            _copies(each) + ("" if each["along"] == "plain" else f" ({seconds(each) / plain[each['function']]:.1f}×)")
        ),
    )


def _time_of(name: str, scale: float) -> Callable[[Record], str]:
    return lambda record: f"{record['results'][name]['seconds'] * scale:.0f}" if name in record["results"] else ""


def _setting(report: Record) -> str:
    return (
        f"{report['device']}; " + ", ".join(f"{name} {version}" for name, version in report["versions"].items()) + "."
    )


def _errors(report: Record) -> str:
    rows = [
        [row["series"], row["dtype"], *(f"{each:.0e}" for each in row["errors"].values())] for row in report["rows"]
    ]
    return f"{_setting(report)}\n\n" + _markdown([["series", "input", *report["rows"][0]["errors"]], *rows])


def _sections(gpu: Record, cpu: Record, factors: Record, startup: Record, accuracy: Record) -> dict[str, str]:
    def table(name: str) -> list[Record]:
        return [record for record in gpu["rows"] if record["table"] == name]

    cost = {"copies": _with_peers, "peak memory": _memory}
    contenders = ("trollfn", "pandas", "polars", "bottleneck", "numbagg", "torchrolling")
    seconds = factors["seconds"]
    return {
        "accuracy": _errors(accuracy),
        "gpu": f"{_setting(gpu)} One copy is {table('rolling')[0]['copy'] * 1e3:.2f} ms.",
        "rolling": _pivot(table("rolling"), "function", "window", _with_peers),
        "scans": _listed(table("scans"), {"input": lambda record: record["data"], "copies": _with_peers}),
        "training": _listed(table("training"), cost),
        "own": _listed(
            table("own"),
            {
                "with": lambda record: " and ".join(
                    filter(None, [record.get("along"), "backward" * ("backward" in record)])
                )
            }
            | cost,
        ),
        "shapes": _pivot(table("shapes"), "data", "function", _copies),
        "long windows": _listed(table("long windows"), cost),
        "irregular": _beside_plain(table("irregular")),
        "small": _listed(table("small"), {name: _time_of(name, 1e6) for name in ("trollfn", "torchrolling")}),
        "startup": _listed(
            startup["rows"],
            {
                "import": lambda record: f"{record['import']:.2f} s",
                "first call": lambda record: f"{record['first call']:.1f} s",
                "of which starting Triton": lambda record: f"{record['starting Triton']:.1f} s",
                "kernels for windows 4 to 1000": lambda record: str(record["kernels for windows"]),
                "more for 106 lengths": lambda record: str(record["more for lengths"]),
            },
        ),
        "alpha158": _markdown(
            [
                ["eager", "compiled", f"pandas, scaled from {factors['pandas_series']} series"],
                [
                    f"{seconds['eager'] * 1e3:.1f} ms",
                    f"{seconds['compiled'] * 1e3:.1f} ms",
                    f"{seconds['pandas']:.0f} s",
                ],
            ]
        ),
        "cpu": f"{_setting(cpu)} torch ran {cpu['threads']} threads.\n\n"
        + _listed(
            cpu["rows"],
            {"window": lambda record: str(record["window"])} | {name: _time_of(name, 1e3) for name in contenders},
        ),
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
        axes.set(title=title, xlabel="time, in device copies", xlim=(0.8, 2000))
        axes.set_yticks(range(len(shown)), shown)
    figure.axes[0].invert_yaxis()
    figure.axes[0].legend(loc="lower right")
    figure.savefig(DOCS / "benchmarks.png", dpi=110)


def main() -> None:
    names = ("gpu", "cpu", "alpha158", "startup", "accuracy")
    gpu, *others = (json.loads((RESULTS / f"{name}.json").read_text()) for name in names)
    sections = _sections(gpu, *others)
    marked = re.compile(r"<!-- (\w[\w ]*) -->\n.*?<!-- end -->", re.DOTALL)
    for page in (DOCS / "benchmarks.md", DOCS / "accuracy.md"):
        # Some Markdown readers need a blank line on each side of a table.
        page.write_text(
            marked.sub(lambda at: f"<!-- {at[1]} -->\n\n{sections[at[1]]}\n\n<!-- end -->", page.read_text())
        )
    _draw(gpu)


if __name__ == "__main__":
    main()

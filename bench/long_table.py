"""Time nine features of a long table of many ids, from pandas and from polars, beside polars' own windows."""

import argparse
import functools
import importlib.metadata
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import polars as pl

import trollfn.numpy as tn
from bench.measure import side_by_side
from bench.setting import setting

IDS, DAYS = 2000, 400
KINDS = ("strings", "Python objects", "categories", "integers")
ORDERS = ("sorted", "interleaved")


def by_trollfn(table: Any) -> list[Any]:
    """Each feature is a call of its own, which reads the ids again."""
    x, ids = table["sold"], {"groups": table["id"]}
    return [
        *[tn.shift(x, lag, **ids) for lag in (1, 7, 28)],
        *[tn.rolling_mean(x, window, **ids) for window in (7, 28)],
        tn.rolling_std(x, 28, **ids),
        tn.rolling_max(x, 28, **ids),
        tn.ewm_mean(x, span=14, **ids),
        tn.expanding_sum(x, **ids),
    ]


def by_polars(table: pl.DataFrame) -> pl.DataFrame:
    """All the features are one query, which groups the rows once."""
    x = pl.col("sold")
    features = [
        *[x.shift(lag) for lag in (1, 7, 28)],
        *[x.rolling_mean(window) for window in (7, 28)],
        x.rolling_std(28),
        x.rolling_max(28),
        x.ewm_mean(span=14),
        x.cum_sum(),
    ]
    return table.select(each.over("id").alias(f"{place}") for place, each in enumerate(features))


def sales(kind: str, order: str, ids: int = IDS, days: int = DAYS) -> pd.DataFrame:
    """A row for each id and day. The rows are sorted by id, or by day, and then the ids interleave."""
    random = np.random.default_rng(0)
    numbers = np.repeat(np.arange(ids), days) if order == "sorted" else np.tile(np.arange(ids), days)
    names = pd.Series([f"item_{number:05}" for number in range(ids)], dtype=object).take(numbers).reset_index(drop=True)
    dtype = {"strings": "str", "Python objects": object, "categories": "category"}.get(kind)
    return pd.DataFrame(
        {"id": numbers if dtype is None else names.astype(dtype), "sold": random.gamma(2, 10, ids * days)}
    )


def checked_calls(table: pd.DataFrame) -> dict[str, Callable[[], Any]]:
    """Returns the contenders, once their results have been checked against polars'."""
    in_polars = pl.from_pandas(table)
    calls: dict[str, Callable[[], Any]] = {
        "polars": functools.partial(by_polars, in_polars),
        "from pandas": functools.partial(by_trollfn, table),
        "from polars": functools.partial(by_trollfn, in_polars),
    }
    want = calls["polars"]().to_numpy().T
    for name in ("from pandas", "from polars"):
        np.testing.assert_allclose([each.to_numpy() for each in calls[name]()], want, rtol=1e-7)
    return calls


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.long_table", description=__doc__)
    parser.add_argument("--only", default="", help="a regular expression for 'kind order', such as 'strings sorted'")
    parser.add_argument("--save", type=Path, help="write the results to this JSON file")
    options = parser.parse_args()
    report = setting("cpu", []) | {"rows": []}
    report["versions"] |= {name: importlib.metadata.version(name) for name in ("pandas", "polars", "pyarrow")}
    for kind, order in [(kind, order) for kind in KINDS for order in ORDERS]:
        if re.search(options.only, f"{kind} {order}"):
            seconds = side_by_side(checked_calls(sales(kind, order)), "cpu")
            report["rows"].append({"ids": kind, "order": order, "seconds": seconds})
            cells = [f"{name} {each * 1e3:.0f} ms = {each / seconds['polars']:.2f}" for name, each in seconds.items()]
            print(f"{kind}, {order}: {'; '.join(cells)}", flush=True)
    if options.save:
        options.save.write_text(json.dumps(report, indent=1) + "\n")


if __name__ == "__main__":
    main()

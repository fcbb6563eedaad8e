"""The rows that are measured on each device. A GPU has one for every public function that computes."""

from collections.abc import Iterator

from bench.rows import Data, Row


def _panel() -> Iterator[Row]:
    for name in ("count", "sum", "mean", "min", "max", "var", "std", "skew", "kurt", "cov", "corr"):
        for window in (5, 20, 200, 1000):
            peers = ("torchrolling", "unfold") if name in ("mean", "max", "std") else ("torchrolling",)
            yield Row("rolling", "rolling", name, window, peers=peers)
        yield Row("scans", "expanding", name)
    for name in ("zscore", "decay_linear", "linregress", "stats", "argmax"):
        yield from (Row("rolling", "rolling", name, window) for window in (5, 20, 200, 1000))
    for name in ("median", "quantile", "rank"):
        peers = () if name == "rank" else ("torchrolling",)
        yield from (Row("rolling", "rolling", name, window, peers=peers) for window in (5, 20, 200, 1000))
        yield Row("rolling", "rolling", name, 5000)
    yield from (Row("scans", "ewm", name, peers=("torchrolling",)) for name in ("mean", "var", "corr"))
    yield Row("scans", "ewm", "zscore")
    yield Row("scans", "expanding", "zscore")
    yield Row("scans", "", "affine_scan")
    yield Row("scans", "", "affine_scan", data=Data((12_208, 8192)), peers=("accelerated-scan",))


def _training() -> Iterator[Row]:
    for name in ("mean", "max", "std", "kurt", "corr", "median"):
        yield Row("training", "rolling", name, backward=True, peers=("torchrolling",))
    for name in ("mean", "var", "corr"):
        yield Row("training", "ewm", name, backward=True, peers=("torchrolling",))


def _passes() -> Iterator[Row]:
    weighted = [("rolling", name, window) for name in ("weighted_sum", "weighted_mean") for window in (20, 200)]
    lags = [("", name, 1) for name in ("shift", "diff", "pct_change")]
    for each in (*weighted, ("rolling", "mad", 20), ("rolling", "nunique", 20), *lags):
        yield from (
            Row("passes", *each, backward=backward) for backward in (False, True)[: 1 + ("nunique" not in each)]
        )


def _others() -> Iterator[Row]:
    for name in ("prod", "sem", "first", "last", "argmin"):
        yield from (Row("others", family, name) for family in ("rolling", "expanding"))
    yield from (Row("others", "expanding", name) for name in ("argmax", "linregress", "quantile", "rank", "nunique"))
    yield from (Row("others", "ewm", name) for name in ("sum", "std", "cov"))
    yield from (Row("others", "", name) for name in ("ffill", "bfill"))
    yield from (Row("others", "", name) for name in ("associative_scan", "block_prefix_suffix", "chan_merge"))
    yield Row("others", "rolling", "apply", 20)
    for name in ("cov_matrix", "corr_matrix"):
        for family in ("rolling", "expanding", "ewm"):
            yield Row("others", family, name, 252, Data((2500, 4, 10_000)))


def _own() -> Iterator[Row]:
    for name in ("statistic", "max_drawdown"):
        yield from (Row("own", family, name) for family in ("rolling", "expanding"))
        yield Row("own", "rolling", name, along="times")
    yield Row("own", "rolling", "reduce")
    yield from (Row("own", family, "statistic", backward=True) for family in ("rolling", "expanding"))
    yield Row("own", "rolling", "statistic", backward=True, along="times")
    yield Row("own", "rolling", "max_drawdown", backward=True)


def _several() -> Iterator[Row]:
    for family in ("rolling", "expanding", "ewm"):
        yield Row("several", family, "ols", 250)
    yield Row("several", "rolling", "ols", 250, backward=True)
    yield from (Row("several", "rolling", name, weighted=True) for name in ("mean", "std"))
    yield Row("several", "rolling", "mean", backward=True, weighted=True)
    for name in ("spearman", "median_abs_deviation", "trimmed_mean"):
        yield from (Row("several", "rolling", name, window) for window in (20, 60))
    yield Row("several", "rolling", "trimmed_mean", 20, backward=True)


SHAPES = (
    Data((100_000_000,)),
    Data((1_000_000, 100)),
    Data((10_000, 10_000), dim=0),
    Data((100, 10_000, 100), dim=1),
    Data((1400, 10_000, 7), dim=1),
    Data((10_001, 9_999)),
    Data(dtype="float64"),
    Data(dtype="bfloat16"),
)
LONG = Data((100, 1_000_000))


def _shapes() -> Iterator[Row]:
    for data in SHAPES:
        window = 20 if data.shape[-1] == 100 and data.dim == -1 else 200
        yield from (Row("shapes", "rolling", name, window, data) for name in ("mean", "std", "kurt", "corr"))
        yield from (Row("shapes", "expanding", name, window, data) for name in ("mean", "std"))
        yield from (Row("shapes", "ewm", name, window, data) for name in ("mean", "var", "corr"))
    yield from (
        Row("long windows", "rolling", name, 50_000, LONG) for name in ("mean", "std", "kurt", "corr", "median")
    )
    yield Row("long windows", "expanding", "median", data=LONG)


def _irregular() -> Iterator[Row]:
    names = {
        "rolling": ("mean", "max", "std", "kurt", "corr", "median"),
        "expanding": ("mean", "std"),
        "ewm": ("mean", "var", "corr"),
    }
    for family, its_names in names.items():
        for name in its_names:
            for along in ("", "segments", "times", "own segments", "own times"):
                if family != "expanding" or "times" not in along:
                    yield Row("irregular", family, name, along=along)


def _asked() -> Iterator[Row]:
    for name in ("mean", "std", "median"):
        yield Row("asked", "rolling", name, asks="step=200")
        yield Row("asked", "rolling", name, along="times", asks="a query every 200 s")
        yield Row("asked", "rolling", name, asks="a window for each step")
        yield Row("asked", "rolling", name, asks="8 windows")
    yield Row("asked", "rolling", "std", backward=True, asks="a window for each step")
    for family, name in (("rolling", "mean"), ("rolling", "std"), ("ewm", "mean")):
        yield from (Row("packed", family, name, data=SHAPES[0], along=along) for along in ("own segments", "groups"))


def _cross(data: Data, rank_peers: tuple[str, ...] = ()) -> Iterator[Row]:
    for name, peers in {"rank": ("by-hand", *rank_peers), "zscore": ("by-hand",), "median": ()}.items():
        yield Row("cross", "cross", name, data=data, peers=peers)
        yield from (Row("cross", "cross", name, data=data, along=along) for along in ("sectors", "changing sectors"))
    others = (
        "count",
        "sum",
        "mean",
        "var",
        "std",
        "min",
        "max",
        "quantile",
        "cov",
        "corr",
        "spearman",
        "ols",
        "statistic",
    )
    yield from (Row("cross", "cross", name, data=data) for name in others)
    yield from (Row("cross", "cross", name, data=data, backward=True) for name in ("mean", "zscore", "max", "median"))


def gpu_rows() -> list[Row]:
    small = [
        Row("small", family, name, 20, Data((32, 256)), backward, peers=("torchrolling",))
        for backward in (False, True)
        for family, name in (("rolling", "mean"), ("rolling", "std"), ("rolling", "corr"), ("ewm", "mean"))
    ]
    tables = _panel, _passes, _training, _own, _several, _shapes, _irregular, _asked, _others
    return [*(row for table in tables for row in table()), *_cross(Data((5000, 2500), 0)), *small]


def _cpu_panel(dtype: str) -> Iterator[Row]:
    data, peers = Data((200, 10_000), dtype=dtype), ("pandas", "polars", "bottleneck", "numbagg")
    for name in ("mean", "std", "corr", "max", "argmax"):
        yield Row("cpu", "rolling", name, 200, data, peers=peers)
    yield from (Row("cpu", "ewm", name, 200, data, peers=peers) for name in ("mean", "var", "corr"))
    for name in ("median", "rank"):
        yield from (Row("cpu", "rolling", name, window, data, peers=peers) for window in (20, 200, 5000))
    for other in (Data((2_000_000,), dtype=dtype), Data((10_000, 200), 0, dtype)):
        yield Row("cpu", "rolling", "std", 200, other, peers=peers)
    yield Row("cpu", "rolling", "mean", 200, data, peers=("polars",), along="times")
    yield Row("cpu", "rolling", "mean", 200, data, peers=("polars",), along="times", asks="a query every 200 s")
    yield Row("cpu", "rolling", "mean", 200, Data((2_000_000,), dtype=dtype), peers=("polars",), along="groups")
    yield from (Row("cpu", "rolling", "weighted_mean", window, data, peers=("polars",)) for window in (20, 200))
    yield from (Row("cpu", "rolling", name, 20, data) for name in ("mad", "nunique"))
    yield Row("cpu", "rolling", "std", 200, data, backward=True, peers=peers)
    yield Row("cpu", "expanding", "std", 200, data, peers=("pandas",))
    yield from (Row("cpu", "rolling", "statistic", 200, data, backward) for backward in (False, True))
    for name in ("mean", "std"):
        yield Row("large", "rolling", name, 200, Data((2000, 10_000), dtype=dtype), peers=peers[1:])


def cpu_rows() -> list[Row]:
    names = [("rolling", name) for name in ("mean", "std", "max", "median")] + [("ewm", "mean"), ("expanding", "std")]
    small = [Row("small", *each, 20, Data((1000,), dtype="float64"), peers=("pandas",)) for each in names]
    arrays = [
        Row("arrays", *each, 200, Data(shape, dtype="float64"), peers=("arrays",))
        for shape in ((2000, 10_000), (1000,))
        for each in (("rolling", "mean"), ("rolling", "std"), ("ewm", "mean"))
    ]
    cross = _cross(Data((1024, 2600), 0), ("bottleneck",))
    return [*_cpu_panel("float32"), *_cpu_panel("float64"), *cross, *small, *arrays]

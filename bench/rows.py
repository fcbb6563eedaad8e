"""What is measured: a row is one statistic on one input."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

import trollfn

_SECOND = 10**9
_EPOCH = 1_790_000_000 * _SECOND
FACTORS = 3  # the regressors of a fit, which all series share


def _merge_rallies(old: tuple[Tensor, ...], new: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """Of the lowest value, the highest, and the largest rise from a value to a later one. It does not commute."""
    return old[0].minimum(new[0]), old[1].maximum(new[1]), old[2].maximum(new[2]).maximum(new[1] - old[0])


RALLY = trollfn.Statistic(lambda x: (x, x, torch.zeros_like(x)), _merge_rallies, lambda state: state[2])


_OWN_OPTIONS: dict[str, dict[str, Any]] = {
    "quantile": {"q": 0.9},
    "stats": {"stats": ("mean", "std", "min", "max")},
    "corr_matrix": {"step": 21},
    "trimmed_mean": {"proportion": 0.1},
}
GROUPS = 5000
SWEEP = [5, 10, 20, 40, 80, 160, 320, 640]
# The options of a row that asks for other outputs than one window at every step.
ASKS: dict[str, Callable[[dict[str, Tensor]], dict[str, Any]]] = {
    "step=200": lambda labels: {"step": 200},
    "a query every 200 s": lambda labels: {"at": _query_times(labels["times"])},
    "8 windows": lambda labels: {"window": SWEEP, "min_periods": [each // 2 for each in SWEEP]},
    "a window for each step": lambda labels: {"min_periods": 10},
}


def _query_times(times: Tensor) -> Tensor:
    return _EPOCH + 200 * _SECOND * torch.arange(1, times.shape[-1] // 200 + 1, device=times.device)


class Data(NamedTuple):
    """Random walks about 10,000, with 1% NaN."""

    shape: tuple[int, ...] = (10_000, 10_000)
    dim: int = -1
    dtype: str = "float32"

    def make(self, device: str, seed: int) -> Tensor:
        generator = torch.Generator(device).manual_seed(seed)
        steps = torch.randn(self.shape, device=device, generator=generator)
        x = steps.cumsum(self.dim) + (0 if self.dtype == "bfloat16" else 1e4)
        x[torch.rand(self.shape, device=device, generator=generator) < 0.01] = math.nan
        return x.to(getattr(torch, self.dtype))

    def __str__(self) -> str:
        sizes = [f"{size:,}" + "*" * (axis == self.dim) for axis, size in enumerate(self.shape)]
        return " × ".join(sizes) + ("" if self.dtype == "float32" else f", {self.dtype}")


class Row(NamedTuple):
    table: str
    family: str  # rolling, expanding or ewm; or primitive
    name: str
    window: int = 200  # or the span
    data: Data = Data()
    backward: bool = False
    peers: tuple[str, ...] = ()
    along: str = ""  # "times" or "segments", which all series share; "own times" or "own segments"; or "groups"
    weighted: bool = False  # Its last series are then sample weights.
    asks: str = ""  # one of `ASKS`

    @property
    def function(self) -> str:
        return self.name if self.family == "primitive" else f"{self.family}_{self.name}"

    @property
    def series(self) -> int:
        usual = {"reduce": 3, "ols": 1 + FACTORS, **dict.fromkeys(("cov", "corr", "spearman", "affine_scan"), 2)}
        return usual.get(self.name, 1) + self.weighted

    @property
    def min_periods(self) -> int:
        return max(self.window // 2, 4) if self.family == "rolling" or self.name == "ols" else 1

    def inputs(self, device: str) -> list[Tensor]:
        if self.name == "affine_scan":
            return [torch.rand(self.data.shape, device=device), torch.randn(self.data.shape, device=device)]
        if self.name == "ols":
            y = self.data.make(device, 0)  # Random walks as factors would now and then be nearly collinear.
            return [y, *torch.randn(FACTORS, y.shape[-1], generator=torch.Generator().manual_seed(1)).to(y)]
        return [self.data.make(device, seed) for seed in range(self.series)]

    def labels(self, device: str) -> dict[str, Tensor]:
        """Epoch nanoseconds of random arrivals, one a second; or ids of segments of 1,000 steps on average."""
        generator = torch.Generator(device).manual_seed(2)
        if self.asks == "a window for each step":
            return {"window": torch.randint(20, 401, self.data.shape, device=device, generator=generator)}
        if self.along == "groups":
            return {"groups": torch.randint(GROUPS, self.data.shape, device=device, generator=generator)}
        if not self.along:
            return {}
        shape = self.data.shape if self.along.startswith("own") else (1, self.data.shape[-1])
        draws = torch.empty(shape, device=device).exponential_(generator=generator)
        if self.along.endswith("times"):
            return {"times": (draws * _SECOND).long().cumsum(-1) + _EPOCH}
        return {"segments": (draws < 1e-3).cumsum(-1)}

    def call(self, *inputs: Tensor, dim: int, **labels: Tensor) -> Any:
        return self.bound(*inputs, dim=dim, **labels)()

    def bound(self, *inputs: Tensor, dim: int, **labels: Tensor) -> Callable[[], Any]:
        """The call with its arguments worked out, so that a small call's time is its own."""
        function = getattr(trollfn, self.function)
        if self.name == "reduce":
            return functools.partial(function, _merge_rallies, inputs, self.window, dim=dim)
        if self.name == "statistic":
            function = functools.partial(function, RALLY)
        options = dict(_OWN_OPTIONS.get(self.name, {}))
        if self.weighted:
            *inputs, options["sample_weights"] = inputs
        if self.name == "ols":
            inputs, options["min_periods"] = (inputs[0], inputs[1:]), self.min_periods
            function = (
                (lambda *each, **more: trollfn.rolling_ols(*each, **more).residual) if self.backward else function
            )
        if self.family == "rolling":
            options |= {"window": self.window * (_SECOND if "times" in labels else 1), "min_periods": self.min_periods}
            options |= ASKS[self.asks](labels) if self.asks else {}
        if self.family == "ewm":
            options |= {"halflife": self.window * _SECOND // 3} if "times" in labels else {"span": self.window}
        return functools.partial(function, *inputs, dim=dim, **options | labels)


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
    yield from (Row("scans", "ewm", name, peers=("torchrolling",)) for name in ("mean", "var", "corr"))
    yield Row("scans", "ewm", "zscore")
    yield Row("scans", "expanding", "zscore")
    yield Row("scans", "primitive", "affine_scan")
    yield Row("scans", "primitive", "affine_scan", data=Data((12_208, 8192)), peers=("accelerated-scan",))


def _training() -> Iterator[Row]:
    for name in ("mean", "max", "std", "kurt", "corr", "median"):
        yield Row("training", "rolling", name, backward=True, peers=("torchrolling",))
    for name in ("mean", "var", "corr"):
        yield Row("training", "ewm", name, backward=True, peers=("torchrolling",))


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


def gpu_rows() -> list[Row]:
    small = [
        Row("small", family, name, 20, Data((32, 256)), peers=("torchrolling",))
        for family, name in (("rolling", "mean"), ("rolling", "std"), ("rolling", "corr"), ("ewm", "mean"))
    ]
    return [*_panel(), *_training(), *_own(), *_several(), *_shapes(), *_irregular(), *_asked(), *small]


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
    yield Row("cpu", "rolling", "std", 200, data, backward=True, peers=peers)
    yield Row("cpu", "expanding", "std", 200, data, peers=("pandas",))
    yield from (Row("cpu", "rolling", "statistic", 200, data, backward) for backward in (False, True))
    for name in ("mean", "std"):
        yield Row("large", "rolling", name, 200, Data((2000, 10_000), dtype=dtype), peers=peers[1:])


def cpu_rows() -> list[Row]:
    names = [("rolling", name) for name in ("mean", "std", "max", "median")] + [("ewm", "mean"), ("expanding", "std")]
    small = [Row("small", *each, 20, Data((1000,), dtype="float64"), peers=("pandas",)) for each in names]
    return [*_cpu_panel("float32"), *_cpu_panel("float64"), *small]

"""A row is one statistic on one input."""

import functools
import math
from collections.abc import Callable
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
    "cov_matrix": {"step": 21},
    "corr_matrix": {"step": 21},
    "trimmed_mean": {"proportion": 0.1},
}
# The calls that do not start with their series, or have no `window`.
_OTHER_CALLS: dict[str, Callable[..., Any]] = {
    "reduce": lambda window, *leaves, dim: trollfn.rolling_reduce(_merge_rallies, leaves, window, dim=dim),
    "associative_scan": lambda window, *leaves, dim: trollfn.associative_scan(_merge_rallies, leaves, dim=dim),
    "block_prefix_suffix": lambda window, x, dim: trollfn.block_prefix_suffix("max", x, window, dim=dim),
    "chan_merge": lambda window, x, y, dim: trollfn.chan_merge(trollfn.Moments.of(x), trollfn.Moments.of(y)).m2,
}
_FIRST_ARGUMENTS = {"statistic": RALLY, "apply": lambda windows: windows.nansum(-1)}
_PAIRS = ("cov", "corr", "spearman", "affine_scan", "chan_merge")
GROUPS, SECTORS = 5000, 30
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


def weights_for(window: int) -> Tensor:
    return torch.hann_window(window + 2, periodic=False)[1:-1]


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
    family: str  # rolling, expanding, ewm or cross; or none
    name: str
    window: int = 200  # or the span
    data: Data = Data()
    backward: bool = False
    peers: tuple[str, ...] = ()
    # "times" or "segments", which all series share; "own times" or "own segments"; or "groups". Across series,
    # "sectors" are groups that stay the same, and "changing sectors" are drawn again at every step.
    along: str = ""
    weighted: bool = False  # Its last series are then sample weights.
    asks: str = ""  # one of `ASKS`
    step: int = 1
    factors: int = FACTORS

    @property
    def function(self) -> str:
        return f"{self.family}_{self.name}" if self.family else self.name

    @property
    def series(self) -> int:
        usual = {"reduce": 3, "associative_scan": 3, "ols": 1 + self.factors, **dict.fromkeys(_PAIRS, 2)}
        return usual.get(self.name, 1) + self.weighted

    @property
    def min_periods(self) -> int:
        return max(self.window // 2, 4) if self.family == "rolling" or self.name == "ols" else 1

    def inputs(self, device: str) -> list[Tensor]:
        if self.name == "affine_scan":
            return [torch.rand(self.data.shape, device=device), torch.randn(self.data.shape, device=device)]
        if self.family == "cross":  # Its `dim` is that of the series, and the walks run along the other.
            return [self.data._replace(dim=1 - self.data.dim).make(device, seed) for seed in range(self.series)]
        if self.name == "ols":
            y = self.data.make(device, 0)  # Random walks as factors would now and then be nearly collinear.
            return [y, *torch.randn(self.factors, y.shape[-1], generator=torch.Generator().manual_seed(1)).to(y)]
        series = [self.data.make(device, seed) for seed in range(self.series)]
        if self.name == "prod":
            return [(series[0].diff(prepend=series[0][..., :1]) / 100).exp()]
        return [each.nan_to_num(1e4) for each in series] if self.name == "associative_scan" else series

    def labels(self, device: str) -> dict[str, Tensor]:
        """Epoch nanoseconds of random arrivals, one a second; or ids of segments of 1,000 steps on average."""
        generator = torch.Generator(device).manual_seed(2)
        if self.asks == "a window for each step":
            return {"window": torch.randint(20, 401, self.data.shape, device=device, generator=generator)}
        if self.along == "groups":
            return {"groups": torch.randint(GROUPS, self.data.shape, device=device, generator=generator)}
        if self.along.endswith("sectors"):
            shape = [
                size if axis == self.data.dim or self.along != "sectors" else 1
                for axis, size in enumerate(self.data.shape)
            ]
            return {"groups": torch.randint(SECTORS, shape, device=device, generator=generator)}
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
        if self.name in _OTHER_CALLS:
            return functools.partial(_OTHER_CALLS[self.name], self.window, *inputs, dim=dim)
        function = getattr(trollfn, self.function)
        if self.name in _FIRST_ARGUMENTS:
            function = functools.partial(function, _FIRST_ARGUMENTS[self.name])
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
            options |= {"step": self.step} if self.step > 1 else {}
        if self.name.startswith("weighted"):
            options["weights"] = weights_for(options.pop("window")).to(inputs[0])
        if self.family == "ewm":
            options |= {"halflife": self.window * _SECOND // 3} if "times" in labels else {"span": self.window}
        return functools.partial(
            function, *inputs, **{"across" if self.family == "cross" else "dim": dim} | options | labels
        )

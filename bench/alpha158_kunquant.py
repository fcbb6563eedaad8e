"""KunQuant's own Alpha158."""

from collections.abc import Callable, Sequence
from typing import Any

from KunQuant.Op import Input, OpBase
from KunQuant.predefined.Alpha158 import AllData
from torch import Tensor

from bench.formulas import INPUTS
from bench.kunquant import compiled, streamed
from docs.examples.alpha158 import WINDOWS


def _features(inputs: dict[str, Input]) -> dict[str, OpBase]:
    ratios = {"windows": [0], "feature": [(name, inputs[name]) for name in ("open", "high", "low", "vwap")]}
    features, names = AllData(**inputs).build({"kbar": {}, "price": ratios, "rolling": {"windows": WINDOWS}})
    return dict(zip(names, features, strict=True))


def alpha158(prices: Sequence[Tensor]) -> Callable[[], dict[str, Any]]:
    return compiled(_features, dict(zip(INPUTS, prices, strict=True)))


def alpha158_stream(series: int) -> Callable[[Sequence[Any]], dict[str, Any]]:
    return streamed(_features, INPUTS, series)

"""KunQuant's own Alpha158, which it compiles as a whole with a C++ compiler."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from KunQuant.Driver import KunCompilerConfig
from KunQuant.jit import cfake
from KunQuant.Op import Builder, Input, Output
from KunQuant.predefined.Alpha158 import AllData
from KunQuant.runner import KunRunner
from KunQuant.Stage import Function
from torch import Tensor

from docs.examples.alpha158 import WINDOWS

_INPUTS = ("open", "high", "low", "close", "vwap", "volume")


def alpha158(prices: Sequence[Tensor]) -> Callable[[], dict[str, Any]]:
    """A call on its own layout, of blocks of [time, 8 series], which is its quickest."""
    builder = Builder()
    with builder:
        inputs = {name: Input(name) for name in _INPUTS}
        ratios = {"windows": [0], "feature": [(name, inputs[name]) for name in ("open", "high", "low", "vwap")]}
        features, names = AllData(**inputs).build({"kbar": {}, "price": ratios, "rolling": {"windows": WINDOWS}})
        for feature, name in zip(features, names, strict=True):
            Output(feature, name)
    whole = "alpha158", Function(builder.ops), KunCompilerConfig(blocking_len=8)
    library = cfake.compileit([whole], "alpha158", cfake.CppCompilerConfig())
    executor = KunRunner.createMultiThreadExecutor(torch.get_num_threads())
    blocks = [each.unflatten(0, (-1, 8)).mT.contiguous().numpy() for each in prices]
    arrays = dict(zip(_INPUTS, blocks, strict=True))
    return lambda: KunRunner.runGraph(executor, library.getModule("alpha158"), arrays, 0, prices[0].shape[-1])

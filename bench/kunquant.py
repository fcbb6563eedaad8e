"""Runs a set of factors in KunQuant, which compiles it as a whole with a C++ compiler."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from KunQuant.Driver import KunCompilerConfig
from KunQuant.jit import cfake
from KunQuant.Op import Builder, Input, OpBase, Output
from KunQuant.runner import KunRunner
from KunQuant.Stage import Function
from torch import Tensor

BLOCK = 8


def compiled(
    outputs: Callable[[dict[str, Input]], Mapping[str, OpBase]], prices: Mapping[str, Tensor]
) -> Callable[[], dict[str, Any]]:
    """Returns a call on its own layout, of blocks of [time, `BLOCK` series], which is its quickest."""
    builder = Builder()
    with builder:
        for name, each in outputs({name: Input(name) for name in prices}).items():
            Output(each, name)
    whole = "factors", Function(builder.ops), KunCompilerConfig(blocking_len=BLOCK)
    library = cfake.compileit([whole], "factors", cfake.CppCompilerConfig())
    executor = KunRunner.createMultiThreadExecutor(torch.get_num_threads())
    arrays = {name: each.unflatten(0, (-1, BLOCK)).mT.contiguous().numpy() for name, each in prices.items()}
    return lambda: KunRunner.runGraph(executor, library.getModule("factors"), arrays, 0, prices["close"].shape[-1])

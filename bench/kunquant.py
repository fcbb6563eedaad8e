"""Runs a set of factors in KunQuant, which compiles it as a whole with a C++ compiler."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from KunQuant.Driver import KunCompilerConfig
from KunQuant.jit import cfake
from KunQuant.Op import Builder, Input, OpBase, Output
from KunQuant.runner import KunRunner
from KunQuant.Stage import Function
from torch import Tensor

BLOCK = 8
Outputs = Callable[[dict[str, Input]], Mapping[str, OpBase]]


def _library(outputs: Outputs, inputs: Iterable[str], config: KunCompilerConfig) -> tuple[Any, list[str]]:
    builder = Builder()
    with builder:
        named = outputs({name: Input(name) for name in inputs})
        for name, each in named.items():
            Output(each, name)
    return cfake.compileit([("factors", Function(builder.ops), config)], "factors", cfake.CppCompilerConfig()), [*named]


def streamed(outputs: Outputs, inputs: Sequence[str], series: int) -> Callable[[Sequence[Any]], dict[str, Any]]:
    """Returns a tick, on one thread, from an array for each input to a copy of each output."""
    library, names = _library(outputs, inputs, KunCompilerConfig(blocking_len=BLOCK, output_layout="STREAM"))
    executor = KunRunner.createSingleThreadExecutor()
    context = KunRunner.StreamContext(executor, library.getModule("factors"), series)
    sources, targets = ({name: context.queryBufferHandle(name) for name in each} for each in (inputs, names))

    def tick(arrays: Sequence[Any], held: Any = (library, executor)) -> dict[str, Any]:
        for handle, array in zip(sources.values(), arrays, strict=True):
            context.pushData(handle, array)
        context.run()
        return {name: context.getCurrentBuffer(handle).copy() for name, handle in targets.items()}

    return tick


def compiled(outputs: Outputs, prices: Mapping[str, Tensor]) -> Callable[[], dict[str, Any]]:
    """Returns a call on its own layout, of blocks of [time, `BLOCK` series], which is its quickest."""
    library, _ = _library(outputs, prices, KunCompilerConfig(blocking_len=BLOCK))
    executor = KunRunner.createMultiThreadExecutor(torch.get_num_threads())
    arrays = {name: each.unflatten(0, (-1, BLOCK)).mT.contiguous().numpy() for name, each in prices.items()}
    return lambda: KunRunner.runGraph(executor, library.getModule("factors"), arrays, 0, prices["close"].shape[-1])

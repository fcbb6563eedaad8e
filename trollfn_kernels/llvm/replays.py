"""Recording a call's launches, to make it again with no planning. This needs no llvmlite."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor


class Recorded(NamedTuple):
    run: Callable[[Sequence[Tensor]], None]
    tensors: Sequence[Tensor]  # its operands, and then its buffers


_LAUNCHES: contextvars.ContextVar[list[Recorded] | None] = contextvars.ContextVar("launches", default=None)


def record(launch: Recorded) -> None:
    """A second launch rules a replay out, so no later one keeps its scratch alive."""
    launches = _LAUNCHES.get()
    if launches is not None:
        launches[:] = [launch._replace(tensors=())] if launches or len(launch.tensors) != 2 else [launch]


@contextlib.contextmanager
def recording() -> Iterator[list[Recorded]]:
    launches: list[Recorded] = []
    token = _LAUNCHES.set(launches)
    try:
        yield launches
    finally:
        _LAUNCHES.reset(token)


def _place(tensor: Tensor) -> tuple[int, int]:
    return tensor.data_ptr(), tensor.numel()


def replay_of(launches: Sequence[Recorded], x: Tensor, result: Tensor) -> Callable[[Tensor], Tensor] | None:
    """The same call on another tensor of that layout, if it was one launch that read `x` and wrote `result`."""
    run, tensors = launches[0]
    if list(map(_place, tensors)) != [_place(result), _place(x)]:
        return None
    shape, strides, dtype = result.shape, result.stride(), result.dtype

    def replay(x: Tensor) -> Tensor:
        output = torch.empty_strided(shape, strides, dtype=dtype)
        run((output, x))
        return output

    return replay

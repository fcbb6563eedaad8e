"""Repeating a call on a CPU. Checking and planning a short series takes ten times as long as its kernel does.

So a call that came to one launch, straight from `x` to the result, is remembered with its arguments and `x`'s layout.
"""

import functools
import marshal
from collections.abc import Callable, Hashable
from typing import Any, ParamSpec

import torch
from torch import Tensor

from trollfn._ops.backend import backend_of, engines
from trollfn._ops.registration import is_unobserved

Arguments = ParamSpec("Arguments")
_PLAIN = frozenset([int, float, bool, str, type(None)])


@functools.lru_cache(maxsize=1024)
def remembered(*call: Hashable) -> list[Callable[[Tensor], Tensor] | None]:
    """Empty until the call has been made. Then it holds the call's replay, if there is one."""
    return []


def _is_plain(x: object, rest: tuple[object, ...], keywords: dict[str, object]) -> bool:
    return (
        type(x) is Tensor
        and x.is_cpu
        and _PLAIN.issuperset(map(type, (*rest, *keywords.values())))
        and not torch.overrides.has_torch_function_unary(x)
        and is_unobserved([x])
    )


def repeatable(function: Callable[Arguments, Tensor]) -> Callable[Arguments, Tensor]:
    """For a function of one series, which does no arithmetic outside its op."""

    def call(*arguments: Any, **keywords: Any) -> Tensor:
        if torch.compiler.is_compiling() or not arguments or not _is_plain(arguments[0], arguments[1:], keywords):
            return function(*arguments, **keywords)
        x = arguments[0]
        options = marshal.dumps((arguments[1:], keywords), 2)  # It tells 1 from True, and 0.0 from -0.0.
        slot = remembered(function, x.shape, x.stride(), x.dtype, options)
        if slot:
            return slot[0](x) if slot[0] and backend_of(x) == "llvm" else function(*arguments, **keywords)
        replays = engines("llvm", "replays")
        with replays.recording() as launches:
            result = function(*arguments, **keywords)
        if launches:
            slot[:] = [replays.replay_of(launches, x, result)]
        return result

    # torch.compile counts its recompiles for each code object, so each function needs its own.
    call.__code__ = call.__code__.replace(co_name=function.__name__)
    return functools.wraps(function)(call)

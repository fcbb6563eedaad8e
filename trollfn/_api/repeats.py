"""Repeating a call on a CPU. Checking and planning a short series takes ten times as long as its kernel does.

So a call that came to one launch, straight from `x` to the result, is remembered with its arguments and `x`'s layout.
No public function changes its op's result in place, which a replay would miss.
"""

import functools
import marshal
from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor

from trollfn._ops.backend import backend_of, engines
from trollfn._ops.registration import is_unobserved

PLAIN = frozenset([int, float, bool, str, type(None)])


def as_key(plain: Any) -> bytes:
    """Unlike `==`, it tells 1 from True, and 0.0 from -0.0."""
    return marshal.dumps(plain, 2)


@functools.lru_cache(maxsize=1024)
def remembered(*call: Hashable) -> list[Any]:
    """Empty until the call has been made. Then it holds the call's replay, or None."""
    return []


def may_repeat(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> bool:
    x = arguments[0] if arguments else None
    return (
        type(x) is Tensor
        and x.is_cpu
        and PLAIN.issuperset(map(type, (*arguments[1:], *keywords.values())))
        and not torch.overrides.has_torch_function_unary(x)
        and is_unobserved([x])
    )


def repeated(function: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    x = arguments[0]
    slot = remembered(function, x.shape, x.stride(), x.dtype, as_key((arguments[1:], keywords)))
    if slot:
        return slot[0](x) if slot[0] and backend_of(x) == "llvm" else function(*arguments, **keywords)
    replays = engines("llvm", "replays")
    with replays.recording() as launches:
        result = function(*arguments, **keywords)
    if launches:
        slot[:] = [replays.replay_of(launches, x, result) if isinstance(result, Tensor) else None]
    return result

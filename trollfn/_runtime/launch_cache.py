"""The launch cache. Checking and planning a small call take up to ten times as long as its kernels do.

So a call is keyed on its options and on the layouts of its tensors. The second call with a key is recorded, and later
ones replay the recording. Public functions, ops and a stream's ticks all come through `cached`.
"""

import dataclasses
import functools
import os
from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch._C import _dispatch_tls_local_exclude_set as excluded_keys

from trollfn._runtime.guards import is_only_transformed, is_plain
from trollfn._runtime.recorder import ACTIVE, MISS, Recorder

Result = TypeVar("Result")

BACKEND_VARIABLE = "TROLLFN_BACKEND"
_AS_THEY_ARE = frozenset([int, str, type(None), torch.dtype])
_LONGEST_LIST = 1024
_MOST_MISSES = 2  # in a row. A guard that keeps failing only wastes the steps before it.


@dataclasses.dataclass
class _Entry:
    calls: int = 0
    replay: Callable[..., Any] | None = None
    misses: int = 0


@functools.lru_cache(maxsize=2048)
def _entry(*key: Hashable) -> _Entry:
    return _Entry()


clear = _entry.cache_clear


def describe(values: Iterable[Any], key: list[Any], tensors: list[Tensor], objects: list[Any] | None = None) -> bool:
    """Adds the values to the key, and collects their tensors. False if a value has no key, as a function has not.

    With `objects`, any value that has attributes is keyed by its id, and collected there.
    """
    for value in values:
        kind = type(value)
        if kind in _AS_THEY_ARE:
            key.append(value)
        elif kind is Tensor or kind is torch.nn.Parameter:
            key.append(Tensor)
            tensors.append(value)
        elif kind is float or kind is bool:
            key.append((kind, repr(value)))  # Equality would confuse 1, 1.0 and True, and 0.0 with -0.0.
        elif kind is dict:
            key.append((dict, *value))
            if value and not describe(value.values(), key, tensors, objects):
                return False
        elif kind is tuple or isinstance(value, (tuple, list)):
            key.append((kind, len(value)))
            if len(value) > _LONGEST_LIST or not describe(value, key, tensors, objects):
                return False
        elif (token := getattr(value, "launch_key", None)) is not None:
            key.append(token)
        elif objects is not None and hasattr(value, "__dict__") and not isinstance(value, Tensor):
            key.append((object, id(value)))
            objects.append(value)
        else:
            return False
    return True


def key_of(values: Iterable[Any]) -> Hashable:
    """A `launch_key` for an object that stands for these values. Their tensors count only as places."""
    key: list[Any] = []
    return tuple(key) if describe(values, key, []) else None


def cached(work: Callable[..., Result], *arguments: Any) -> Result:
    """`work(*arguments)`, which must depend on nothing else and leave its arguments as they are."""
    key: list[Any] = [work]
    tensors: list[Tensor] = []
    if torch.compiler.is_compiling() or ACTIVE.get() is not None:
        return work(*arguments)
    if not (describe(arguments, key, tensors) and tensors):
        return work(*arguments)
    has_addresses = is_plain(tensors)  # Under a transform, only the ops see memory, and they have keys of their own.
    if not (has_addresses or is_only_transformed(tensors)):
        return work(*arguments)
    for each in tensors:
        key += each.shape, each.stride(), each.dtype, each.device, each.requires_grad
        key.append(each.data_ptr() % 16 if has_addresses else None)
    if len(tensors) > 1:  # A recording cannot tell two arguments apart if they are one tensor.
        places = {id(each): place for place, each in enumerate(tensors)}
        key += [places[id(each)] for each in tensors]
    entry = _entry(
        *key,
        os.environ.get(BACKEND_VARIABLE),
        torch.get_default_dtype(),
        torch.is_grad_enabled(),
        excluded_keys().raw_repr(),  # This tells of autocast and inference mode.
        torch.are_deterministic_algorithms_enabled(),
        tensors[0].is_cuda and torch.cuda.is_current_stream_capturing(),
    )
    if (replay := entry.replay) is not None:
        result: Result = replay(*tensors)
        if result is not MISS:
            entry.misses = 0
            return result
        entry.misses += 1
        entry.replay = replay if entry.misses < _MOST_MISSES else None
    if entry.calls != 1:
        result = work(*arguments)
        entry.calls += 1
        return result
    recorder = Recorder(tensors, has_addresses)
    token = ACTIVE.set(recorder)
    try:
        with recorder:
            result = work(*arguments)
    finally:
        ACTIVE.reset(token)
    entry.calls, entry.replay = 2, recorder.replay(result)
    return result

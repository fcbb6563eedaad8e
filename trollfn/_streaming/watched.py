"""Remembers the functions that a stream has watched, since watching one takes several times as long as its tick.

A function needs no watching if it last left a state with the same keys, from arguments of the same structure. Nor does
a new lambda or partial, if it has the code and the captured values of the last one. Compiled code cannot be watched, so
it takes the order of its calls from the last time that it ran uncompiled.
"""

import contextlib
import functools
import types
import weakref
from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor

from trollfn._runtime.launch_cache import describe

_SEEN: weakref.WeakKeyDictionary[Any, Hashable] = weakref.WeakKeyDictionary()
_ORDERS: weakref.WeakKeyDictionary[types.CodeType, dict[frozenset[str], tuple[str, ...]]] = weakref.WeakKeyDictionary()


def _structure(values: Any) -> Hashable:
    """Returns None if the values have no key. An object is known by a weak reference, since its id may be reused."""
    key: list[Any] = [torch.is_grad_enabled()]
    objects: list[Any] = []
    return (*key, *map(weakref.ref, objects)) if describe(values, key, list[Tensor](), objects) else None


def _itself(fn: Any) -> tuple[Any, Any]:
    """Each access of a method makes a new object, so a method is known by its instance."""
    return (fn.__self__, fn.__func__) if isinstance(fn, types.MethodType) else (fn, None)


def _its_code(fn: Any) -> tuple[Any, Any]:
    if isinstance(fn, functools.partial):
        return _itself(fn.func)[0], (_itself(fn.func)[1], fn.args, fn.keywords)
    if not isinstance(fn, types.FunctionType):
        raise TypeError
    return fn.__code__, ([each.cell_contents for each in fn.__closure__ or ()], fn.__defaults__, fn.__kwdefaults__)


def _marks(fn: Any, way: Callable[[Any], tuple[Any, Any]], arguments: Any, keys: tuple[str, ...]) -> tuple[Any, Any]:
    owner, captured = way(fn)
    structure = _structure((captured, arguments))
    return owner, structure and (structure, keys)


def has_watched(fn: Callable[..., Any], arguments: Any, keys: tuple[str, ...]) -> bool:
    for way in (_itself, _its_code):
        with contextlib.suppress(TypeError, ValueError):  # It may take no weak reference, or have an empty cell.
            owner, marks = _marks(fn, way, arguments, keys)
            if marks is not None and _SEEN.get(owner) == marks:
                return True
    return False


def remember(fn: Callable[..., Any], arguments: Any, keys: tuple[str, ...]) -> None:
    for way in (_itself, _its_code):
        with contextlib.suppress(TypeError, ValueError):
            owner, marks = _marks(fn, way, arguments, keys)
            _SEEN[owner] = marks
    if (code := code_of(fn)) is not None:
        _ORDERS.setdefault(code, {})[frozenset(keys)] = keys


def code_of(fn: Any) -> types.CodeType | None:
    """Returns the code that a function, a module or another callable starts with. torch.compile can follow this."""
    fn = getattr(fn, "_torchdynamo_orig_callable", fn)
    if isinstance(fn, functools.partial):
        return code_of(fn.func)
    if isinstance(fn, torch.nn.Module):
        fn = type(getattr(fn, "_orig_mod", fn)).forward
    elif isinstance(fn, types.MethodType):
        fn = fn.__func__
    elif not isinstance(fn, types.FunctionType):
        fn = type(fn).__call__
    return fn.__code__ if isinstance(fn, types.FunctionType) else None


def order_of_calls(code: types.CodeType | None, *keys: str) -> tuple[str, ...]:
    """Returns the keys in the order in which that code was seen to make their calls, or nothing if it was not."""
    return () if code is None else _ORDERS.get(code, {}).get(frozenset(keys), ())


# This is what `torch.compiler.assume_constant_result` does, which would take seconds to import the compiler.
order_of_calls._dynamo_marked_constant = True  # type: ignore[attr-defined]

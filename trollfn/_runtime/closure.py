"""Finds the places from which a function can fetch a tensor: its closure, its globals, and the attributes of objects.

A graph holds the tensors that its function captured, so it sees them change in place. It cannot see that a variable
names another tensor now, or that a module has left training mode. So each call first checks those places.
"""

import functools
import gc
import types
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from torch import Tensor

_MOST_PLACES = 100_000
_LONGEST_CONTAINER = 10_000
_UNSET = object()
_CachedFunction: Any = type(functools.cache(len))


class Place(NamedTuple):
    """`value` is what `holder[key]` was when the place was found. The holder of a closure's variable is a cell."""

    holder: Any
    key: Any
    value: Any

    def is_unchanged(self) -> bool:
        return _read(self.holder, self.key) is self.value


def _read(holder: Any, key: Any) -> Any:
    try:
        return holder.cell_contents if type(holder) is types.CellType else holder[key]
    except (LookupError, ValueError):
        return _UNSET


def _is_library(module: object) -> bool:
    return str(module).partition(".")[0] in ("torch", "trollfn", "builtins", "numpy")


def _names_in(code: types.CodeType) -> set[str]:
    return {*code.co_names}.union(*[_names_in(each) for each in code.co_consts if isinstance(each, types.CodeType)])


def _of_function(function: types.FunctionType) -> Iterator[tuple[Any, Any]]:
    yield from zip(function.__closure__ or (), function.__code__.co_freevars, strict=True)
    yield from (((each,), 0) for each in (function.__defaults__, function.__kwdefaults__))
    if not _is_library(function.__globals__.get("__name__")):
        names, scope = _names_in(function.__code__), function.__globals__
        modules = [each for name in names if isinstance(each := scope.get(name), types.ModuleType)]
        scopes = [scope, *[vars(each) for each in modules if not _is_library(each.__name__)]]
        yield from ((each, name) for each in scopes for name in sorted(names) if name in each)


def _inside(owner: Any) -> Iterator[tuple[Any, Any]]:
    """Yields a holder and a key for all that `owner` refers to. What cannot be rebound gets a tuple as its holder."""
    if isinstance(owner, (dict, list, tuple)):
        keys = list(owner) if isinstance(owner, dict) else range(len(owner))
        yield from ((owner, key) for key in keys if len(keys) <= _LONGEST_CONTAINER)
    elif isinstance(owner, types.FunctionType):
        yield from _of_function(owner)
    elif isinstance(owner, _CachedFunction) and str(owner.__module__).startswith("trollfn."):
        return  # It holds the earlier graphs of a fused function.
    elif isinstance(owner, (types.MethodType, functools.partial, property, staticmethod, _CachedFunction)):
        yield from (((each,), 0) for each in gc.get_referents(owner))
    elif isinstance(owner, type):
        yield from (
            (vars(each), name) for each in owner.__mro__ if not _is_library(each.__module__) for name in vars(each)
        )
    elif hasattr(owner, "__dict__") and not isinstance(owner, (Tensor, types.ModuleType)):
        yield from ((vars(owner), name) for name in list(vars(owner)))
        yield (type(owner),), 0


class Reach:
    """All the places that some roots lead to, as they are now."""

    def __init__(self, roots: Sequence[Any]) -> None:
        self.places: list[Place] = []
        self._owners: list[Any] = []  # for each place, the object that it was found in
        self._holding: dict[int, list[int]] = {id(each): [] for each in roots}  # by id, the places that hold an object
        self._found, self._roots = list(roots), {id(each) for each in roots}
        for owner in self._found:
            for holder, key in _inside(owner) if len(self.places) < _MOST_PLACES else ():
                value = _read(holder, key)
                if id(value) not in self._holding:
                    self._found.append(value)
                self._holding.setdefault(id(value), []).append(len(self.places))
                self.places.append(Place(holder, key, value))
                self._owners.append(owner)

    def leading_to(self, is_target: Callable[[Place], bool]) -> list[Place]:
        """Returns the target places, and all that lie on a way to one."""
        pending = [at for at, place in enumerate(self.places) if is_target(place)]
        seen = set(pending)
        for at in pending:
            earlier = [each for each in self._holding[id(self._owners[at])] if each not in seen]
            seen.update(earlier)
            pending += earlier
        return [self.places[at] for at in pending]

    def path_to(self, identity: int) -> str:
        """Returns the names along the shortest way to the object of that id, or "" if there is none."""
        keys = []
        while (places := self._holding.get(identity)) and identity not in self._roots:
            keys.append(f"{self.places[places[0]].key}")
            identity = id(self._owners[places[0]])
        return ".".join(reversed(keys))

    def take_back(self, stored: Iterable[Place]) -> None:
        """Puts back what the `stored` places, which a later reach has found, held at the time of this one."""
        old = {(id(each.holder), each.key): each.value for each in self.places}
        for holder, key, value in stored:
            was = old.get((id(holder), key), _UNSET)
            if isinstance(value, _CachedFunction):
                value.cache_clear()
            elif was is value:
                continue
            elif isinstance(holder, list):
                holder[:] = [each.value for each in self.places if each.holder is holder]
            elif type(holder) is types.CellType:
                holder.cell_contents = None if was is _UNSET else was
            elif isinstance(holder, dict) and was is _UNSET:
                holder.pop(key, None)
            elif isinstance(holder, dict):
                holder[key] = was

"""A cached property that takes no lock."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

Result = TypeVar("Result")


class cached_property(Generic[Result]):
    """Before Python 3.12, `functools.cached_property` holds a lock, which a fork can leave held for ever."""

    def __init__(self, function: Callable[[Any], Result]) -> None:
        self._function, self.__doc__ = function, function.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> Result:
        if instance is None:  # A class gives the property itself, as it does any other.
            return self  # type: ignore[return-value]
        value = self._function(instance)
        object.__setattr__(instance, self._function.__name__, value)  # This works on a frozen dataclass too.
        return value

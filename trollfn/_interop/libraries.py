"""Tells which optional library an object comes from without importing any, and imports one when it is needed."""

import functools
import importlib
from typing import Any

from trollfn._forks import IMPORTING

_LIBRARIES = PANDAS, POLARS, ARROW, NARWHALS, XARRAY = "pandas", "polars", "pyarrow", "narwhals", "xarray"


@functools.cache
def library_of_class(kind: type) -> str | None:
    """Returns the library that defines the class or one of its bases, if it is one of those above."""
    packages = [base.__module__.partition(".")[0] for base in kind.__mro__]
    return next((each for each in packages if each in _LIBRARIES), None)


def library_of(value: object) -> str | None:
    kind: type = type(value)
    return library_of_class(kind)


@functools.cache
def imported(name: str) -> Any:
    """Imports a library of the `tables` extra."""
    try:
        with IMPORTING:
            return importlib.import_module(name)
    except ModuleNotFoundError as error:
        message = f"trollfn.numpy needs {name} for this input. Install it with: pip install 'trollfn[tables]'"
        raise ModuleNotFoundError(message, name=name) from error

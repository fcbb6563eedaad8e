"""Write `trollfn/numpy.pyi` from the signatures of the functions of tensors: `python -m scripts.numpy_stub`."""

import inspect
import re
import textwrap
from pathlib import Path

import trollfn.numpy
from trollfn._interop.functions import FUNCTIONS

PATH = Path(trollfn.numpy.__file__).with_suffix(".pyi")
_HEAD = f'''\
# Written by `python -m scripts.numpy_stub`.
# fmt: off
from collections.abc import Callable, Sequence
from datetime import date, timedelta
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from trollfn import Statistic as Statistic

class _Offset(Protocol):  # a pandas.DateOffset
    @property
    def freqstr(self) -> str: ...

_Values: TypeAlias = ArrayLike | Sequence[Any]  # Series, frames and DataArrays are array-like too.
_Like: TypeAlias = Any  # an array, or the kind of table that the function was given
_Duration: TypeAlias = np.timedelta64 | timedelta | str
_State: TypeAlias = dict[str, dict[str, NDArray[Any]]]
_Result = TypeVar("_Result")

def stream(
    fn: Callable[..., _Result],
    /,
    *chunks: Any,
    state: _State | None = None,
    capacity: int | None = None,
    group_count: int | None = None,
    inplace: bool = False,
    strict: bool = True,
    **kwargs: Any,
) -> tuple[_Result, _State]:
    """{trollfn.numpy.stream.__doc__.splitlines()[0]}"""

def reindex_state(state: _State, index: ArrayLike) -> _State:
    """{trollfn.numpy.reindex_state.__doc__.splitlines()[0]}"""
'''


def _record(record: type[tuple[object, ...]]) -> str:
    return f"class {record.__name__}(NamedTuple):\n" + "".join(f"    {name}: _Like\n" for name in record._fields)


def _filled(text: str) -> str:
    return textwrap.fill(text, 120, initial_indent="    ", subsequent_indent="    ", break_on_hyphens=False)


def _function(name: str) -> str:
    text = re.sub(
        r"\b(Duration|Like|Offset|Values)\b", r"_\1", str(inspect.signature(FUNCTIONS[name])).replace("= nan", "= ...")
    )
    parameters, result = text[1:].split(") -> ")
    # A line may break only between parameters.
    unbroken = re.sub(r",\0(?=\*|\w+:)", ", ", parameters.replace(" ", "\0"))
    summary = " ".join(FUNCTIONS[name].__doc__.split("\n\n")[0].split())
    lines = [f"def {name}(", _filled(unbroken).replace("\0", " "), f") -> {result}:", _filled(f'"""{summary}"""')]
    return "\n".join(lines) + "\n"


def stub() -> str:
    records = [_record(each) for each in (trollfn.Fit, trollfn.FitWithStderr, trollfn.Regression)]
    return "\n".join([_HEAD, *records, *map(_function, FUNCTIONS)])


if __name__ == "__main__":
    PATH.write_text(stub())

"""Derives a NumPy function's signature from the tensor function's. `numpy.pyi` is generated from these signatures."""

import inspect
import re
from collections.abc import Callable
from typing import Any

_BY_NAME = {
    "window": "float | Duration | Sequence[Duration] | ArrayLike",
    "halflife": "Duration | ArrayLike | None",
    "times": "ArrayLike | Sequence[date] | None",
    "at": "ArrayLike | date | Sequence[date] | None",
    "initial": "ArrayLike | Literal['mean'] | None",
}


class _Text(str):
    """An annotation that a signature shows without quotes."""

    __repr__ = str.__str__


def _for_arrays(annotation: object, array: str) -> str:
    text = inspect.formatannotation(annotation).replace("torch.Tensor", array).replace("torch.dtype", "DTypeLike")
    return re.sub(r"\b(\w+\.)+(?=\w)", "", text)


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    signature = inspect.signature(function)
    parameters = [
        each.replace(
            name="axis" if name == "dim" else name,
            annotation=_Text(_BY_NAME.get(name) or _for_arrays(each.annotation, "ArrayLike")),
        )
        for name, each in signature.parameters.items()
    ]
    return inspect.Signature(parameters, return_annotation=_Text(_for_arrays(signature.return_annotation, "Array")))

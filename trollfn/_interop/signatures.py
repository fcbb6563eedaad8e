"""Derives a NumPy function's signature from the tensor function's. `numpy.pyi` is generated from these signatures."""

import inspect
import re

from trollfn._frontend import call as table
from trollfn._interop.time_values import STATISTICS

_BY_NAME = {
    "window": "Duration | Offset | Sequence[Duration | Offset] | Values",
    "halflife": "Duration | Values | None",
    "at": "Values | date | None",
    "dim": "int | str",
    "across": "int | str",
}


class _Text(str):
    """An annotation that a signature shows without quotes."""

    __repr__ = str.__str__


def _for_arrays(annotation: object, array: str) -> str:
    text = inspect.formatannotation(annotation).replace("torch.Tensor", array).replace("torch.dtype", "DTypeLike")
    return re.sub(r"\b(\w+\.)+(?=\w)", "", text)


def _of_parameter(row: table.Function, parameter: inspect.Parameter) -> str:
    if parameter.name == "x" and row.x_is != table.ONE:  # A list of arrays is one of `Values` already.
        return "Values"
    if parameter.name == "initial" and row.family == table.EWM:
        return "Values | Literal['mean'] | None"
    if parameter.name == "fill_value" and row.statistic in STATISTICS - {"pct_change"}:
        return "float | date | np.datetime64 | np.timedelta64 | timedelta"
    return _BY_NAME.get(parameter.name) or _for_arrays(parameter.annotation, "Values")


def reworded(text: str) -> str:
    """Returns the text with `axis` for `dim`."""
    return re.sub(r"\bdim\b", "axis", re.sub(r"\ba dim\b", "an axis", text))


def docstring_of(row: table.Function) -> str:
    """Returns the tensor function's docstring in terms of arrays. Its examples are in torch, and are left out."""
    text = (inspect.getdoc(row.declared) or "").partition("\n\nExamples:")[0]
    return reworded(re.sub(r"\b([aA]) tensor", r"\1n array", text).replace("tensor", "array"))


def signature_of(row: table.Function) -> inspect.Signature:
    signature = row.signature
    parameters = [
        each.replace(
            name="axis" if name == "dim" else name,
            annotation=_Text(_of_parameter(row, each)),
        )
        for name, each in signature.parameters.items()
    ]
    return inspect.Signature(parameters, return_annotation=_Text(_for_arrays(signature.return_annotation, "Like")))

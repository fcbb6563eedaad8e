"""Derives a NumPy function's signature and docstring from the tensor function's. `numpy.pyi` is generated from them."""

import ast
import inspect
import re
import textwrap
from collections.abc import Callable

import numpy as np

from trollfn._frontend import call as table
from trollfn._interop.time_values import STATISTICS

_BY_NAME = {
    "window": "Duration | Offset | Sequence[Duration | Offset] | Values",
    "halflife": "Duration | Values | None",
    "at": "Values | date | None",
    "dim": "int | str",
    "across": "int | str",
}
_ON_TABLES = """\
A Series, a frame or a DataArray may take the place of an array, and gives its kind to the result.
In a frame, time runs down the rows by default. Where a function takes ids and times, the ids may be
any keys. The times may be datetimes, in any order, and a window or half-life is then a duration."""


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
    """Returns the text of a message with `axis` for `dim`, and with arrays for the tensors that it describes."""
    text = re.sub(r"\ba torch\.(\w+) tensor of shape", r"an array of \1 with shape", text)
    text = text.replace("must be a tensor of", "must be an array of")
    return re.sub(r"\bdim\b", "axis", re.sub(r"\ba dim\b", "an axis", text))


def _as_numpy_prints(output: re.Match[str]) -> str:
    values = np.array(ast.literal_eval(output[2].replace("nan", "None")), float)
    return textwrap.indent(repr(values), output[1])


def docstring_of(function: Callable[..., object]) -> str:
    """Returns a tensor function's docstring in terms of arrays, which have no gradients. The tests run its examples."""
    text, title, examples = (inspect.getdoc(function) or "").partition("\n\nExamples:")
    text = "\n\n".join(each for each in text.split("\n\n") if not re.search("[Gg]radient|backward", each))
    text = text.replace("\n\nArgs:", f"\n\n{_ON_TABLES}\n\nArgs:")
    text = re.sub(r"\b([aA]) tensor", r"\1n array", text).replace("tensor", "array")
    text = re.sub(r"torch\.(?=float64|int64)", "np.", text)
    examples = examples.replace("torch.tensor(", "np.array(").replace("torch.nan", "np.nan")
    examples = re.sub(r"^( +)tensor\((\[[^)]*)\)", _as_numpy_prints, examples, flags=re.MULTILINE)
    return reworded(text + title + examples.replace("trollfn.", "tn."))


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

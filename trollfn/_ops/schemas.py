"""An op's arguments in their two forms.

trollfn's own code passes them *packed*, as `(inputs, names, options)`: a list of tensors, the names of the statistics,
and a record from `_ir.options`. The dispatcher takes them *flat*, with each field of the record spelled out.
"""

import math
import typing
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

_TYPES = {Tensor | None: "Tensor?", int: "SymInt", bool: "bool", torch.dtype: "ScalarType", Sequence[int]: "SymInt[]"}
_HINTS = ("skip",)  # Fields that no schema has.


class Schema:
    """For an op whose arguments are the same in both forms."""

    def __init__(self, text: str) -> None:
        self.text, self.is_single = text, text.endswith("-> Tensor")

    def packed(self, flat: Sequence[Any]) -> Sequence[Any]:
        return flat

    def flat(self, packed: Sequence[Any]) -> Sequence[Any]:
        return packed


class RecordSchema(Schema):
    """For `name(inputs, names, options, *more) -> Tensor[]`. `more` is the text of any further arguments.

    The names travel as one string, since `torch.jit.trace` takes no list of strings, nor of bools.

    All the record's floats travel in the one list `numbers`. AOTInductor cannot store a NaN or an infinity, so the list
    holds the sign of such a number, or 0 for NaN, and `is_finite` says which those are.
    """

    def __init__(self, name: str, record: Any, more: str = "") -> None:
        kinds = {field: kind for field, kind in typing.get_type_hints(record).items() if field not in _HINTS}
        spelled = [field for field in kinds if kinds[field] in _TYPES]
        floats = [field for field in kinds if kinds[field] is float]
        self._record, self._spelled, self._floats = record, spelled, floats
        self._has_parameters = "parameters" in kinds
        fields = "".join(f"{_TYPES[kinds[field]]} {field}, " for field in spelled)
        super().__init__(
            f"{name}(Tensor[] inputs, str names, {fields}float[] numbers, int[] is_finite{more}) -> Tensor[]"
        )

    def flat(self, packed: Sequence[Any]) -> Sequence[Any]:
        inputs, names, options, *more = packed
        floats = [getattr(options, field) for field in self._floats]
        floats += options.parameters if self._has_parameters else ()
        is_finite = [1 if -math.inf < each < math.inf else 0 for each in floats]
        numbers = [each if flag else _sign(each) for each, flag in zip(floats, is_finite, strict=True)]
        return inputs, "|".join(names), *[getattr(options, field) for field in self._spelled], numbers, is_finite, *more

    def packed(self, flat: Sequence[Any]) -> Sequence[Any]:
        inputs, names, *rest = flat
        numbers, is_finite, *more = rest[len(self._spelled) :]
        floats = [
            each if flag else each * math.inf if each else math.nan
            for each, flag in zip(numbers, is_finite, strict=True)
        ]
        fields = dict(zip(self._spelled, rest, strict=False)) | dict(zip(self._floats, floats, strict=False))
        if self._has_parameters:
            fields["parameters"] = floats[len(self._floats) :]
        return inputs, names.split("|"), self._record(**fields), *more


def _sign(number: float) -> float:
    return 1.0 if number > 0 else -1.0 if number < 0 else 0.0


def tensors_in(arguments: Sequence[Any]) -> list[Tensor]:
    """The tensors among the arguments, and in any list or record among them."""
    found = []
    for each in arguments:
        if isinstance(each, (list, tuple)):
            found += [item for item in each if isinstance(item, Tensor)]
        elif isinstance(each, Tensor):
            found.append(each)
    return found


def with_tensors(arguments: Sequence[Any], tensors: Iterable[Tensor]) -> list[Any]:
    """The arguments, with other tensors in the places of `tensors_in(arguments)`."""
    remaining = iter(tensors)

    def replaced(each: Any) -> Any:
        if isinstance(each, (list, tuple)):
            items = [next(remaining) if isinstance(item, Tensor) else item for item in each]
            return type(each)(*items) if hasattr(each, "_fields") else items
        return next(remaining) if isinstance(each, Tensor) else each

    return [replaced(each) for each in arguments]

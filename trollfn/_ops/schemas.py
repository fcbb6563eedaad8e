"""An op's arguments in their two forms.

The dispatcher has them *flat*, as the schema lists them. trollfn's own functions have them *packed*: those that are
fields of the op's record are gathered in one, which comes last.
"""

from collections.abc import Sequence
from typing import Any

from torch import Tensor


class Schema:
    """Its tensors come first. Only the very first argument may be a list of them."""

    def __init__(self, text: str, record: Any = None) -> None:
        parameters, returns = text.split("->")
        declared = [each.split() for each in parameters.strip().partition("(")[2][:-1].split(",")]
        names, fields = [name for _, name in declared], record._fields if record else ()
        self.text, self.arity, self.is_single = text, len(names), returns.strip() == "Tensor"
        self.starts_with_list = declared[0][0] == "Tensor[]"
        self.others = sum(not kind.startswith("Tensor") for kind, _ in declared)  # how many are no tensors
        self._record = record
        self._own = [at for at, name in enumerate(names) if name not in fields]
        self._fields = {name: at for at, name in enumerate(names) if name in fields}
        own = [name for name in names if name not in fields]
        self._sources = [[*own, *fields].index(name) for name in names]
        self._tensor_sources = self._sources[: -self.others]

    def packed(self, flat: Sequence[Any]) -> Sequence[Any]:
        if self._record is None:
            return flat
        return [*[flat[at] for at in self._own], self._record(**{name: flat[at] for name, at in self._fields.items()})]

    def flat(self, packed: Sequence[Any]) -> Sequence[Any]:
        if self._record is None:
            return packed
        values = [*packed[:-1], *packed[-1]]
        return [values[at] for at in self._sources]

    def spread(self, flat: Sequence[Any]) -> Sequence[Any]:
        """With each tensor of a list as an argument of its own, which is how autograd wants them."""
        return [*flat[0], *flat[1:]] if self.starts_with_list else flat

    def gathered(self, spread: Sequence[Any]) -> Sequence[Any]:
        count = len(spread) - self.arity + 1
        return [list(spread[:count]), *spread[count:]] if self.starts_with_list else spread

    def tensors(self, flat: Sequence[Any]) -> list[Tensor]:
        return [each for each in self.spread(flat)[: -self.others] if each is not None]

    def tensors_in_packed(self, packed: Sequence[Any]) -> list[Tensor]:
        """For an op that has a record."""
        if self.starts_with_list:
            return self.tensors(self.flat(packed))
        values = (*packed[:-1], *packed[-1])
        return [values[at] for at in self._tensor_sources if values[at] is not None]

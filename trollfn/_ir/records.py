"""Makes named tuples traceable by torch.compile. Before torch 2.11 it still cannot see their properties."""

from typing import Any, TypeVar

Record = TypeVar("Record", bound=type)


def compilable(record: Record) -> Record:
    """Gives a named tuple class equivalents of `_replace` and `_asdict` that torch 2.8 can compile."""
    fields = record._fields  # type: ignore[attr-defined]
    places = {name: place for place, name in enumerate(fields)}

    def replace(self: Any, **changes: Any) -> Any:
        values = list(self)
        for name, value in changes.items():
            values[places[name]] = value
        return record(*values)

    record._replace = replace  # type: ignore[attr-defined]
    record._asdict = lambda self: {name: self[place] for name, place in places.items()}  # type: ignore[attr-defined]
    return record

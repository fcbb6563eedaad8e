"""Says which arguments hold arrays, and how each lines up with the series. An argument's name decides its role."""

import dataclasses
import numbers
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeGuard

from torch.utils import _pytree as pytree

from trollfn._frontend import call as table
from trollfn._frontend import checks
from trollfn._interop.columns import Column

Arguments = dict[str, Any]
Evaluate = Callable[[Arguments], Any]

SERIES = "series"  # It broadcasts against the other series.
PARAMETER = "parameter"  # It broadcasts too, and often has one value for each series.
LABEL = "label"  # It describes the steps of the series.
QUERY = "query"  # It has an entry for each output.
START = "start"  # It has one value for each series, and no dimension of time.

KEYS = ("segments", "groups", "at_groups")
ROLES = {
    **dict.fromkeys(("x", "y", "sample_weights", "xs", "b"), SERIES),
    **dict.fromkeys(("window", "alpha", "com", "span", "halflife", "a"), PARAMETER),
    **dict.fromkeys(("times", "segments", "groups"), LABEL),
    **dict.fromkeys(("at", "at_groups"), QUERY),
    **dict.fromkeys(("initial", "init"), START),
}


@dataclasses.dataclass(frozen=True)
class CompoundKey:
    """Several columns that are one key together."""

    columns: list[Any]


class Leaf(NamedTuple):
    """One array among a call's arguments. Its name is for messages."""

    role: str
    name: str
    value: Any


def is_list(value: object) -> TypeGuard[Sequence[Any]]:
    return isinstance(value, (list, tuple))


def is_list_of_windows(window: object) -> bool:
    """A list means several windows, and an array gives one window for each series or position."""
    return isinstance(window, (list, tuple, range))


def _is_list_of_numbers(value: Any) -> bool:
    if type(value) is not list or not value:
        return False
    return value[0] is None or isinstance(value[0], numbers.Number) or _is_list_of_numbers(value[0])


def _flattened(row: table.Function, argument: str, value: Any) -> tuple[list[Any], Callable[[list[Any]], Any]]:
    """Returns the arrays in an argument, and a function that builds such an argument from others."""
    if isinstance(value, CompoundKey):
        return value.columns, CompoundKey
    if argument in ("xs", "init"):  # In `xs` a list of numbers is a series, and in `init` it is a pytree.
        leaves, structure = pytree.tree_flatten(value, _is_list_of_numbers if argument == "xs" else None)
        return leaves, structure.unflatten
    holds_several = is_list(value) if row.x_is == table.REGRESSORS else isinstance(value, tuple)
    if argument == "x" and row.x_is != table.ONE and holds_several:
        return list(value), tuple
    return [value], lambda leaves: leaves[0]


def mapped(row: table.Function, given: Arguments, convert: Callable[[Leaf], Any]) -> Arguments:
    """Returns the arguments, with each value that may be an array replaced by `convert` of it."""
    converted = dict(given)
    for argument, value in given.items():
        if argument in ROLES and value is not None:
            role = QUERY if argument == "window" and given.get("at") is not None else ROLES[argument]
            leaves, build = _flattened(row, argument, value)
            names = [argument if each is value else f"{argument}[{index}]" for index, each in enumerate(leaves)]
            converted[argument] = build([convert(Leaf(role, *each)) for each in zip(names, leaves, strict=True)])
    return converted


def leaves_of(row: table.Function, given: Arguments) -> list[Leaf]:
    """Returns each value that may be an array, in the order in which `mapped` visits them."""
    leaves: list[Leaf] = []
    mapped(row, given, leaves.append)
    return leaves


def in_order(row: table.Function, given: Arguments) -> list[Leaf]:
    """Works like `leaves_of`, with the series first, and otherwise in the order of the function's signature."""
    leaves = leaves_of(row, {name: given[name] for name in row.parameters if name in given})
    return sorted(leaves, key=lambda leaf: leaf.role != SERIES)


def ndim_of(value: Any) -> int:
    """Returns the number of dimensions of an array, a table or a nested list, without reading its values."""
    if is_list(value):
        return 1 + (ndim_of(value[0]) if value else 0)
    value = value.values if isinstance(value, Column) else value
    return (
        len(value.shape) if hasattr(value, "shape") else int(hasattr(value, "__len__") and not isinstance(value, str))
    )


def ndim_of_series(row: table.Function, given: Arguments) -> int:
    return max([ndim_of(leaf.value) for leaf in leaves_of(row, given) if leaf.role == SERIES], default=0)


def axis_of(row: table.Function, given: Arguments, ndim: int) -> int:
    """Returns the dimension that a call works along, counted from the end of `ndim`: time, or else `across`."""
    name = "across" if row.family == table.CROSS else "axis"
    axis = given.get(name, row.defaults.get(name, -1))
    is_valid = checks.is_integer(axis) and -ndim <= axis < ndim  # If it is not, the tensor function will say so.
    return int(axis) % ndim - ndim if is_valid else -1


def with_compound_keys(given: Arguments) -> Arguments:
    """Reads each list of columns among the keys as one compound key."""

    def is_compound(value: Any) -> bool:
        return is_list(value) and len(value) > 0 and ndim_of(value[0]) > 0

    names = [name for name in KEYS if is_compound(given.get(name))]
    if "groups" in names and is_list(given.get("at_groups")):  # One query's key may be a tuple of plain values.
        names.append("at_groups")
    return given | {name: CompoundKey(list(given[name])) for name in names}


def step_of(row: table.Function, given: Arguments) -> int:
    """Returns how many steps lie between two outputs. The `step` of `scan` is something else."""
    return int(given.get("step", 1)) if "step" in row.defaults else 1

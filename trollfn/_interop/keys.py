"""Turns the keys in `groups`, `segments` and `at_groups` into integer ids. All missing keys get the same id."""

import decimal
import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from trollfn._frontend import call as table
from trollfn._frontend import checks
from trollfn._interop import arguments, columns, factorize, tables
from trollfn._interop.arguments import KEYS, Arguments, CompoundKey
from trollfn._interop.columns import Array, Column
from trollfn._interop.factorize import MISSING, codes_of

_ODD = 0x5851F42D4C957F2D  # Multiplying by an odd number mixes the bits of an id and loses none.


def _factorized(function: str, argument: str, keys: Any) -> tuple[Array, Column]:
    """Returns each distinct key once, and before that, where each of `keys` lies among them."""
    if not tables.is_column(keys):
        keys = columns.unconverted(function, argument, keys)
    codes = codes_of(function, argument, keys).astype(np.int64) - MISSING
    rows = np.full(codes.max(initial=0) + 1, -1)
    rows[codes.ravel()] = np.arange(codes.size)
    places, rows = np.cumsum(rows >= 0) - 1, rows[rows >= 0]
    distinct = keys.but(values=keys.values.ravel()[rows]) if isinstance(keys, Column) else tables.rows_of(keys, rows)
    return places[codes], columns.read(function, argument, distinct, are_keys=True)


def _as_objects(keys: Array, unit: Any) -> Array:
    """Returns keys that compare equal whatever their dtype was. Times become counts of `unit`."""
    return np.fromiter((keys.astype(unit) if keys.dtype.kind in "mM" else keys).tolist(), object, keys.size)


def _shared_codes(function: str, named: dict[str, Any]) -> list[Array]:
    """Numbers the keys of `groups` and `at_groups` together."""
    places, distinct = zip(*[_factorized(function, *each) for each in named.items()], strict=True)
    known = [pair for pair in zip(named, distinct, strict=True) if not all(map(columns.is_missing, pair[1].values))]
    columns.require_one_kind(function, known)
    unit = np.result_type(*[each.values for _, each in known if each.values.dtype.kind in "mM"] or [float])
    codes = factorize.by_dict(np.concatenate([_as_objects(each.values, unit) for each in distinct]))
    return [each[at] for each, at in zip(np.split(codes, [distinct[0].values.size]), places, strict=True)]


def _lasting_id(key: Any) -> int:
    key = None if columns.is_missing(key) else str(key) if isinstance(key, str) else key
    if (
        isinstance(key, (int, float, np.integer, np.floating, decimal.Decimal))
        and -(2**63) <= key < 2**63
        and key == int(key)
    ):
        return int(key)
    return int.from_bytes(hashlib.blake2b(repr(key).encode(), digest_size=8).digest(), "little", signed=True)


def _lasting_ids(function: str, argument: str, keys: Any) -> Array:
    """Returns ids that are the same in every chunk of a stream: a whole number is its own, and others are hashed."""
    places, distinct = _factorized(function, argument, keys)
    objects = _as_objects(distinct.values, f"{distinct.values.dtype.kind}8[ns]")
    ids: Array = np.fromiter(map(_lasting_id, objects), np.int64, objects.size)[places]
    return ids


def _broadcast(function: str, argument: str, codes: Sequence[Array], axis: int) -> Sequence[Array]:
    """Brings the columns of a compound key to one shape. Beside wider ones, those of one dimension lie along `axis`."""
    shapes = [each.shape for each in codes]
    if len({shape for shape in shapes if len(shape) == 1}) > 1:
        raise ValueError(f"{function}: the columns of {argument} must be equally long, got shapes {shapes}")
    if any(each.ndim > 1 for each in codes):
        codes = [Column(each).laid_along(axis).values if each.ndim == 1 else each for each in codes]
    return np.broadcast_arrays(*codes)


def _combined(codes: Sequence[Array], has_tables: bool) -> Array:
    """Returns one small id for each combination of the codes of a compound key's columns."""
    ids = codes[0]
    for each in codes[1:]:
        ids = (ids.astype(np.int64) - MISSING) * (int(each.max(initial=0)) + 2) + each - MISSING
        if not factorize.are_small(ids, ids.size):
            flat = factorize.by_pandas(ids.ravel()) if has_tables else np.unique(ids.ravel(), return_inverse=True)[1]
            ids = flat.reshape(ids.shape)
    return ids


def _parts(keys: Any) -> list[Any]:
    return keys.columns if isinstance(keys, CompoundKey) else [keys]


def _ids(function: str, argument: str, keys: Any, axis: int, is_streamed: bool) -> Array:
    number = _lasting_ids if is_streamed else codes_of
    codes = _broadcast(function, argument, [number(function, argument, each) for each in _parts(keys)], axis)
    if not is_streamed:
        return _combined(codes, any(map(tables.is_column, _parts(keys))))
    ids = codes[0]
    for each in codes[1:]:
        ids = ids * _ODD + each
    return ids


def _ids_with_queries(function: str, groups: Any, at_groups: Any, axis: int) -> Arguments:
    ours, theirs = _parts(groups), _parts(at_groups)
    if len(ours) != len(theirs):
        raise ValueError(f"{function}: at_groups must have as many columns as groups, {len(ours)}, got {len(theirs)}")
    pairs = [_shared_codes(function, {"groups": a, "at_groups": b}) for a, b in zip(ours, theirs, strict=True)]
    steps = _broadcast(function, "groups", [pair[0] for pair in pairs], axis)
    queries = _broadcast(function, "at_groups", [pair[1] for pair in pairs], axis)
    joined = [np.concatenate(pair, axis=None) for pair in zip(steps, queries, strict=True)]
    first, second = np.split(_combined(joined, any(map(tables.is_column, ours))), [steps[0].size])
    return {"groups": first.reshape(steps[0].shape), "at_groups": second.reshape(queries[0].shape)}


def _are_ids(keys: Any) -> bool:
    return type(keys) is np.ndarray and keys.dtype.kind in "biu"


def as_ids(row: table.Function, given: Arguments, is_streamed: bool) -> Arguments:
    """Returns integer ids for a call's keys, unless they are all plain arrays of integers already."""
    named = {name: given[name] for name in KEYS if given.get(name) is not None}
    if all(map(_are_ids, named.values())):
        return {}
    for name in ("groups", "segments"):
        if isinstance(named.get(name), str):  # As a key, it would silently make all the rows one group.
            remedy = f"Pass the column itself, such as table[{named[name]!r}]"
            raise checks.wrong_type(row.name, name, "keys, and not the name of a column", named[name], remedy)
    (name, first), *others = named.items()
    if not (others or is_streamed or arguments.is_list(first) or isinstance(first, CompoundKey)):
        return {name: codes_of(row.name, name, first, may_be_large=True)}
    ndim, ids = arguments.ndim_of_series(row, given), {}
    named, axis = arguments.with_compound_keys(named) if ndim == 1 else named, arguments.axis_of(row, given, ndim)
    if "groups" in named and "at_groups" in named:
        ids = _ids_with_queries(row.name, named.pop("groups"), named.pop("at_groups"), axis)
    return ids | {name: _ids(row.name, name, keys, axis, is_streamed) for name, keys in named.items()}

"""Evaluates a call on xarray's DataArrays: lines them up by the names of their dimensions, and labels the result."""

import functools
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from torch.utils import _pytree as pytree

from trollfn._frontend import call as table
from trollfn._frontend import checks
from trollfn._frontend.entry import is_streaming
from trollfn._interop import arguments, columns, datetimes, frames, tables
from trollfn._interop.arguments import LABEL, PARAMETER, QUERY, SERIES, START, Arguments, Leaf
from trollfn._interop.libraries import PANDAS, XARRAY, imported, library_of
from trollfn._interop.named_dims import Dims, NamedCall, Slot, lazily


def is_labelled(value: object) -> bool:
    return library_of(value) == XARRAY


def _without_datasets(row: table.Function, given: Arguments) -> Arguments:
    """A Dataset serves as the regressors of a fit, as a frame does, and as nothing else."""
    xr = imported("xarray")
    if row.x_is == table.REGRESSORS and isinstance(given.get("x"), xr.Dataset):
        given = given | {"x": list(given["x"].data_vars.values())}
    for _, name, value in arguments.leaves_of(row, given):
        if is_labelled(value) and not isinstance(value, xr.DataArray):
            remedy = "For each variable of a Dataset, use its method map"
            raise checks.wrong_type(row.name, name, "a DataArray", type(value), remedy)
    return given


def _unlabelled(value: Any) -> Any:
    """Returns a DataArray's values as NumPy's array, or as pandas' if they have a zone or categories."""
    if not is_labelled(value):
        return value
    return value.values if isinstance(value.dtype, np.dtype) else value.variable.to_index()


def _dimension(function: str, argument: str, value: Any, dims: Dims) -> Hashable:
    if checks.is_integer(value):
        return dims[checks.axis(function, value, len(dims), argument=argument)]
    if value not in dims:
        raise checks.wrong_value(function, argument, f"one of the dimensions {tuple(dims)}, or its index", value)
    return dims[dims.index(value)]


def _core_dims(row: table.Function, given: Arguments, like: Any, dims: Dims) -> dict[str, Hashable]:
    """Returns the dimensions that `across` and `axis` stand for, as far as the function has those arguments."""
    checks.axis(row.name, -1, len(dims))  # This refuses a scalar.
    named = {name: _dimension(row.name, name, given[name], dims) for name in ("axis", "across") if name in given}
    free = [each for each in dims if each not in named.values()] or dims
    dated = [each for each in free if each in like.coords and like[each].dtype.kind == "M"]
    time = named.get("axis", "time" if "time" in free else dated[0] if len(dated) == 1 else free[-1])
    core = {} if row.family == table.CROSS else {"axis": time}
    if "across" not in row.parameters:
        return core
    others = [each for each in dims if each != time] or dims
    if "across" not in named and len(others) > 1:
        raise ValueError(f"{row.name}: the series may lie across any of {tuple(others)}. Name one as across")
    return {"across": named.get("across", others[0])} | core


def _is_list_of_windows(leaf: Leaf) -> bool:
    return leaf.name == "window" and arguments.is_list_of_windows(leaf.value)


def _with_named_dims(function: str, dims: Dims, along: Hashable, leaf: Leaf) -> Any:
    """Makes a DataArray of a Series, or of a plain array that broadcasts against the DataArrays."""
    role, name, value = leaf
    ndim, xr = arguments.ndim_of(value), imported("xarray")
    if is_labelled(value) or not ndim or role == QUERY or _is_list_of_windows(leaf):
        return value
    if tables.is_series(value) and library_of(value) == PANDAS and role != START:
        values = value.array if role == LABEL else columns.as_numbers(function, name, value)
        return xr.DataArray(values, [(along, value.index)], name=value.name)
    if role == LABEL and ndim == 1:
        return value
    own = [each for each in dims if role != START or each != along]
    if ndim > len(own) or tables.is_frame(value):
        remedy = "Name them with xarray.DataArray"
        raise ValueError(f"{function}: the dimensions of {name} cannot be matched with {tuple(own)}. {remedy}")
    own = [along] if ndim == 1 and role != START and (role == SERIES or tables.is_series(value)) else own[-ndim:]
    labelled = xr.DataArray(columns.read(function, name, value).values, dims=own)
    return labelled.squeeze([each for each in own if labelled.sizes[each] == 1])


def _require_aligned(function: str, leaves: Sequence[Leaf]) -> None:
    """Queries must agree with each other, and so must all the other DataArrays."""
    for place, leaf in enumerate(leaves):
        for other in [each for each in leaves[:place] if (each.role == QUERY) == (leaf.role == QUERY)]:
            try:
                imported("xarray").align(other.value, leaf.value, join="exact", copy=False)
            except ValueError as error:
                message = f"{leaf.name} and {other.name} have different labels. Use xarray.align to align them first"
                raise ValueError(f"{function}: {message}") from error


def _per_query(function: str, dims: Dims, along: Hashable, leaf: Leaf) -> Any:
    """Returns `at`, `at_groups` or a window for each query as values that every block of a dask array can share."""
    ndim, own_dims = arguments.ndim_of(leaf.value), getattr(leaf.value, "dims", ())
    if ndim > 1 or any(each in dims and each != along for each in own_dims):
        raise ValueError(f"{function}: beside a DataArray, {leaf.name} must have one entry for each query")
    if leaf.name != "window" or not ndim:
        return _unlabelled(leaf.value)
    return columns.read(function, leaf.name, _unlabelled(leaf.value)).laid_along(dims.index(along) - len(dims))


def _slotted(function: str, dims: Dims, along: Hashable, slots: list[Any], leaf: Leaf) -> Any:
    """Returns a `Slot` for a DataArray that dask may cut into blocks, and adds it to `slots` if it is new there."""
    role, name, value = leaf
    if role == QUERY and not _is_list_of_windows(leaf):
        return _per_query(function, dims, along, leaf)
    if not is_labelled(value) or (role == LABEL and value.dims == (along,)):
        return _unlabelled(value)
    if role == START and along in value.dims:
        raise ValueError(f"{function}: {name} has a value for each series, so it must not have the dimension {along!r}")
    if not any(value is each for each in slots):
        slots.append(value)
    return Slot([value is each for each in slots].index(True))


def _coordinates(call: NamedCall, labelled: Sequence[Any], given: Arguments) -> Any:
    """Returns the coordinates of all a call's results, in a Dataset."""
    xr, at = imported("xarray"), given.get("at")
    coords = xr.merge([each.coords.to_dataset() for each in labelled], compat="override", join="override")
    if at is None:
        kept = slice(None, None, arguments.step_of(call.row, given))
        coords = coords.isel({call.along: kept}, missing_dims="ignore")
    elif is_labelled(at) and at.ndim:
        coords = coords.drop_dims(call.along, errors="ignore").assign_coords(at.coords)
    else:
        coords = coords.drop_dims(call.along, errors="ignore")
        coords = coords.assign_coords({call.along: frames.as_index(_unlabelled(at)).array})
    if call.row.is_matrix and call.core["across"] in coords.indexes:
        coords = coords.assign_coords({call.second_across: coords[call.core["across"]].values})
    names = [getattr(each, "name", None) for each in given["x"]] if call.row.x_is == table.REGRESSORS else [None]
    gained = call.gained_dims(None if None in names else names)
    return coords.assign_coords({name: (name, list(each)) for name, each in gained.items() if each is not None})


def evaluate(row: table.Function, given: Arguments) -> Any:
    given = _without_datasets(row, given)
    leaves = [leaf for leaf in arguments.in_order(row, given) if is_labelled(leaf.value)]
    values = [leaf.value for leaf in leaves if leaf.role in (SERIES, PARAMETER)]
    if not values:  # Only labels are DataArrays, so the result is not one.
        return frames.evaluate(row, arguments.mapped(row, given, lambda leaf: _unlabelled(leaf.value)))
    like = max(values, key=lambda each: each.ndim)
    given, slots = arguments.with_compound_keys(frames.with_regressors_split(row, given)), [like]
    others = [leaf.value for leaf in arguments.leaves_of(row, given) if is_labelled(leaf.value) and leaf.role != QUERY]
    dims = list(dict.fromkeys(dim for each in (like, *others) for dim in each.dims))
    core = _core_dims(row, given, like, dims)
    along, at = list(core.values())[-1], given.get("at", ())
    given = arguments.mapped(row, given, functools.partial(_with_named_dims, row.name, dims, along))
    _require_aligned(row.name, [leaf for leaf in arguments.in_order(row, given) if is_labelled(leaf.value)])
    options = arguments.mapped(row, given, functools.partial(_slotted, row.name, dims, along, slots))
    if "times" in row.parameters and datetimes.needs_datetimes(given):
        index = next((each.indexes[along] for each in slots if along in each.indexes), None)
        options["times"] = frames.index_of_times(row.name, index, given)
    call = NamedCall(row.name, options, dims, core, at.dims[0] if is_labelled(at) and at.ndim else along)
    variables = [each.variable for each in slots]
    is_lazy = any(each.chunks is not None for each in variables) and not is_streaming()  # A stream needs its state now.
    results = lazily(call, variables) if is_lazy else call.on(variables)
    coords = _coordinates(call, slots, given)

    def labelled(data: Any) -> Any:
        own = call.dims_of_result(data.ndim)
        kept = coords.drop_dims([each for each in coords.dims if each not in own]).coords
        return imported("xarray").DataArray(data, dims=own, attrs=like.attrs).assign_coords(kept).rename(like.name)

    return pytree.tree_map(labelled, results)

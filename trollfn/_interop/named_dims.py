"""Runs a call on xarray's Variables, which are arrays with named dimensions: at once, or block by block on dask."""

import dataclasses
import functools
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from torch.utils import _pytree as pytree

from trollfn._frontend import call as table
from trollfn._frontend.window_arguments import is_several
from trollfn._interop import arguments, arrays
from trollfn._interop.arguments import START, Arguments, Leaf
from trollfn._interop.columns import Array
from trollfn._interop.libraries import imported

Dims = list[Hashable]


def _unused(name: str, dims: Dims) -> str:
    return _unused(f"{name}_2", dims) if name in dims else name


@dataclasses.dataclass(frozen=True)
class Slot:
    """Stands among a call's arguments for the Variable at this place in a list."""

    place: int


@dataclasses.dataclass(frozen=True)
class NamedCall:
    """A call that waits for its Variables. Dask may send it to another process."""

    function: str
    given: Arguments  # It has a `Slot` for each Variable.
    dims: Dims  # These are the dimensions of all the Variables, in the order in which they first appear.
    core: dict[str, Hashable]  # These are the dimensions that `across` and `axis` stand for, in that order.
    output_dim: Hashable  # This is what the result calls `along`. Queries may bring a name of their own.

    @property
    def row(self) -> table.Function:
        return table.FUNCTIONS[self.function]

    @property
    def along(self) -> Hashable:
        """The dimension that the function works along: time, or for a cross-sectional function `across`."""
        return list(self.core.values())[-1]

    @property
    def batch(self) -> Dims:
        return [each for each in self.dims if each not in self.core.values()]

    @property
    def second_across(self) -> str:
        """The dimension of a matrix's columns."""
        return _unused(f"{self.core['across']}_2", self.dims)

    def gained_dims(self, regressors: Any = None) -> dict[str, Any]:
        """Returns the dimensions that a result may gain in front, in their order, with their coordinates."""
        window, q = self.given.get("window"), self.given.get("q")
        gained = {"window": window} if arguments.is_list_of_windows(window) else {}
        gained |= {"quantile": q} if is_several(q) else {"regressor": regressors}
        return {_unused(name, self.dims): each for name, each in gained.items()}

    def dims_of_result(self, ndim: int) -> Dims:
        own = [self.output_dim if each == self.along else each for each in self.dims]
        if self.row.is_matrix:
            own = [*self.batch, self.output_dim, self.core["across"], self.second_across]
        if ndim < len(own):  # This is a scan's last carry.
            return self.batch
        return [*list(self.gained_dims())[: ndim - len(own)], *own]

    def on(self, variables: Sequence[Any], front: Sequence[Hashable] = ()) -> Any:
        """Evaluates the call, and returns arrays. The Variables may have the further dimensions `front`."""

        def filled(leaf: Leaf) -> Any:
            if not isinstance(leaf.value, Slot):
                return leaf.value
            dims = [each for each in self.dims if leaf.role != START or each != self.along]
            return variables[leaf.value.place].set_dims([*front, *dims]).values

        axes = {name: self.dims.index(each) - len(self.dims) for name, each in self.core.items()}
        return arrays.evaluate(self.row, arguments.mapped(self.row, self.given, filled) | axes)


def _on_blocks(call: NamedCall, core_dims: list[Dims], *blocks: Array) -> Any:
    """Evaluates a call for `apply_ufunc`, which puts core dimensions last, and leaves out leading ones of size 1."""
    xr, batch = imported("xarray"), call.batch
    pairs = zip(blocks, core_dims, strict=True)
    variables = [xr.Variable([*batch[len(batch) + len(core) - each.ndim :], *core], each) for each, core in pairs]
    results = [xr.Variable(call.dims_of_result(each.ndim), each) for each in pytree.tree_leaves(call.on(variables))]
    moved = [each.transpose(*batch, ...).values for each in results]
    return tuple(moved) if len(moved) > 1 else moved[0]


def _samples(call: NamedCall, variables: Sequence[Any]) -> Any:
    """Evaluates the call on no series at all. That checks its arguments, and shows its results' dtypes and sizes."""
    xr, front = imported("xarray"), _unused("none", call.dims)

    def emptied(variable: Any) -> Any:
        shape = [0 if dim in call.batch else size for dim, size in variable.sizes.items()]
        return xr.Variable((front, *variable.dims), np.empty([0, *shape], variable.dtype))

    def without_front(result: Array) -> Array:
        gained = sum(dim in call.gained_dims() for dim in call.dims_of_result(result.ndim - 1))
        return np.broadcast_to(np.zeros((), result.dtype), result.shape[:gained] + result.shape[gained + 1 :])

    return pytree.tree_map(without_front, call.on([emptied(each) for each in variables], [front]))


def _whole_along(variable: Any, core: Dims) -> Any:
    """Joins dask's chunks along the core dimensions, and splits the others so that a chunk stays small."""
    if variable.chunks is None or all(len(variable.chunksizes[each]) == 1 for each in core):
        return variable
    return variable.chunk({each: -1 if each in core else "auto" for each in variable.dims})


def lazily(call: NamedCall, variables: Sequence[Any]) -> Any:
    """Works like `call.on`, but returns dask's arrays."""
    (samples, structure), batch = pytree.tree_flatten(_samples(call, variables)), call.batch
    if not samples:
        return structure.unflatten([])
    # `apply_ufunc` lets no dimension change its size, so the results' core dimensions get names that no input has.
    result_dims = [
        [dim if dim in batch else _unused(f"output {dim}", call.dims) for dim in call.dims_of_result(each.ndim)]
        for each in samples
    ]
    pairs = zip(result_dims, samples, strict=True)
    sizes = {dim: size for dims, each in pairs for dim, size in zip(dims, each.shape, strict=True) if dim not in batch}
    core_dims = [[dim for dim in call.core.values() if dim in each.dims] for each in variables]
    results = imported("xarray").apply_ufunc(
        functools.partial(_on_blocks, call, core_dims),
        *map(_whole_along, variables, core_dims),
        input_core_dims=core_dims,
        output_core_dims=[[dim for dim in dims if dim not in batch] for dims in result_dims],
        dask="parallelized",
        output_dtypes=[each.dtype for each in samples],
        dask_gufunc_kwargs={"output_sizes": sizes},
    )
    results = results if len(samples) > 1 else [results]
    return structure.unflatten([each.transpose(*dims).data for each, dims in zip(results, result_dims, strict=True)])

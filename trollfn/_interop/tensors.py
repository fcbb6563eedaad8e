"""Converts NumPy arrays to tensors and back, sharing memory where torch allows it."""

from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils import _pytree as pytree

from trollfn._frontend import checks

Array = NDArray[Any]


def as_array(value: Any) -> Array:
    if np.ma.is_masked(value) and value.dtype.kind in "biuf":  # `asarray` would bring the hidden values back.
        return np.where(value.mask, np.nan, value.data)
    has_zone = getattr(getattr(value, "dtype", None), "tz", None) is not None  # pandas would give objects.
    return np.asarray(value, value.dtype.base if has_zone else None)


def _writable(array: Array) -> Array:
    """Returns a view of `array` that is marked as writable.

    Torch warns about read-only memory, which every pandas Series has. This is safe, as no function writes to its input.
    """
    interface = {**array.__array_interface__, "data": (array.__array_interface__["data"][0], False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface, keeps_alive=array))


def as_tensor(function: str, argument: str, value: Any) -> Tensor:
    array = as_array(value)
    if array.dtype.kind not in "biuf" or array.itemsize > 8:
        raise checks.wrong_type(function, argument, "an array of bools, integers, or floats to float64", array.dtype)
    has_whole_steps = all(stride >= 0 and stride % array.itemsize == 0 for stride in array.strides)
    if not (has_whole_steps and array.flags.aligned and array.dtype.isnative):
        array = array.astype(array.dtype.newbyteorder("="))
    return torch.from_numpy(array if array.flags.writeable else _writable(array))


def as_floats(function: str, argument: str, value: Any) -> Tensor:
    tensor = as_tensor(function, argument, value)
    return tensor if tensor.is_floating_point() else tensor.double()


def as_dtype(function: str, argument: str, value: Any) -> torch.dtype:
    try:
        return torch.from_numpy(np.empty(0, value)).dtype
    except (TypeError, ValueError):
        raise checks.wrong_type(function, argument, "a NumPy dtype of numbers", value) from None


def arrays_in(tree: Any) -> Any:
    return tree.numpy() if isinstance(tree, Tensor) else pytree.tree_map_only(Tensor, Tensor.numpy, tree)


def tensors_in(function: str, argument: str, tree: Any) -> Any:
    return pytree.tree_map_only((np.ndarray, np.generic), lambda each: as_tensor(function, argument, each), tree)

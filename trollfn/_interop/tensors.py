"""Converts NumPy arrays to tensors and back, sharing memory where torch allows it."""

from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from trollfn._frontend import checks
from trollfn._interop.columns import Array, as_numbers


def _writable(array: Array) -> Array:
    """Returns a view of `array` that is marked as writable.

    Torch warns about read-only memory, which every pandas Series has. This is safe, as no function writes to its input.
    """
    interface = {**array.__array_interface__, "data": (array.__array_interface__["data"][0], False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface, keeps_alive=array))


def as_tensor(function: str, argument: str, value: Any, must_be_exact: bool = False) -> Tensor:
    is_read = type(value) is np.ndarray and value.dtype.kind in "biufc"
    array = value if is_read else as_numbers(function, argument, value, must_be_exact)
    if array.itemsize > (16 if array.dtype.kind == "c" else 8):
        raise checks.wrong_type(function, argument, "an array of bools, integers, or floats to float64", array.dtype)
    has_whole_steps = all(stride >= 0 and stride % array.itemsize == 0 for stride in array.strides)
    if not (has_whole_steps and array.flags.aligned and array.dtype.isnative):
        array = array.astype(array.dtype.newbyteorder("="))
    return torch.from_numpy(array if array.flags.writeable else _writable(array))


def as_floats(function: str, argument: str, value: Any) -> Tensor:
    tensor = as_tensor(function, argument, value)
    return tensor if tensor.is_floating_point() or tensor.is_complex() else tensor.double()


def as_dtype(function: str, argument: str, value: Any) -> torch.dtype:
    try:
        return torch.from_numpy(np.empty(0, value)).dtype
    except (TypeError, ValueError):
        raise checks.wrong_type(function, argument, "a NumPy dtype of numbers", value) from None


def _as_array(tensor: Tensor) -> Array:
    """Writing to one element of an expanded tensor would change many, so that is copied."""
    return (tensor.contiguous() if 0 in tensor.stride() else tensor).numpy()


def arrays_in(tree: Any) -> Any:
    return _as_array(tree) if isinstance(tree, Tensor) else pytree.tree_map_only(Tensor, _as_array, tree)


def tensors_in(function: str, argument: str, tree: Any) -> Any:
    return pytree.tree_map_only((np.ndarray, np.generic), lambda each: as_tensor(function, argument, each), tree)

"""Choosing between the Triton kernels and tensor operations."""

import functools
import os
import warnings
from typing import Literal

import torch

_SWITCH = "TROLLFN_BACKEND"


@functools.cache
def _triton_works(device: torch.device) -> bool:
    try:
        from trollfn_kernels.triton import probe

        probe.compile_for(device)
    except Exception as error:  # A missing driver, compiler or cache folder each raises a type of its own.
        cause = "is not installed" if isinstance(error, ImportError) else f"cannot compile for {device}"
        obstacle = f"Triton {cause} ({type(error).__name__}: {error})"
        warnings.warn(f"trollfn: {obstacle}. Using tensor operations, which are slower.", RuntimeWarning, stacklevel=2)
        return False
    return True


def backend_for(device: torch.device) -> Literal["triton", "tensor"]:
    choice = os.environ.get(_SWITCH) or "auto"
    if choice == "auto":
        return "triton" if device.type == "cuda" and _triton_works(device) else "tensor"
    if choice == "tensor":
        return "tensor"
    if choice != "triton":
        raise ValueError(f"trollfn: {_SWITCH} must be 'auto', 'triton' or 'tensor', got {choice!r}")
    if device.type != "cuda" and os.environ.get("TRITON_INTERPRET") != "1":
        raise ValueError(
            f"trollfn: {_SWITCH}=triton needs a CUDA tensor or TRITON_INTERPRET=1, got a tensor on {device}"
        )
    return "triton"


def may_use_triton(tensor: torch.Tensor) -> bool:
    """Without asking whether Triton works, which torch.compile could not follow."""
    choice = os.environ.get(_SWITCH)
    return choice == "triton" or (tensor.is_cuda and choice != "tensor")


def uses_triton(tensor: torch.Tensor) -> bool:
    return backend_for(tensor.device) == "triton"

"""Choosing between the Triton kernels and tensor operations."""

import functools
import importlib.util
import os
import warnings
from typing import Literal

import torch

_SWITCH = "TROLLFN_BACKEND"


@functools.cache
def _triton_works(device: torch.device) -> bool:
    if importlib.util.find_spec("triton") is None:
        obstacle: str | None = "Triton is not installed"
    else:
        from trollfn_kernels import probe

        obstacle = probe.obstacle(device)
    if obstacle:
        warnings.warn(f"trollfn: {obstacle}. Using tensor operations, which are slower.", RuntimeWarning, stacklevel=2)
    return not obstacle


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


def uses_triton(tensor: torch.Tensor) -> bool:
    return backend_for(tensor.device) == "triton"

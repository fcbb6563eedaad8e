"""Choosing between the Triton kernels, the CPU's compiled engines and tensor operations."""

import functools
import importlib
import os
import warnings
from typing import Any, Literal

import torch

from trollfn._forks import IMPORTING
from trollfn._runtime.launch_cache import BACKEND_VARIABLE

BackendName = Literal["triton", "llvm", "tensor"]


def _warn(obstacle: str, error: Exception) -> None:
    message = f"trollfn: {obstacle} ({type(error).__name__}: {error}). Using tensor operations, which are slower."
    warnings.warn(message, RuntimeWarning, stacklevel=3)


@functools.cache
def _triton_works(device: torch.device) -> bool:
    try:
        with IMPORTING:  # Triton imports more of itself while it compiles.
            from trollfn_kernels.triton.runtime import probe

            probe.compile_for(device)
    except Exception as error:  # A missing driver, compiler or cache folder each raises a type of its own.
        cause = "is not installed" if isinstance(error, ImportError) else f"cannot compile for {device}"
        _warn(f"Triton {cause}", error)
        return False
    return True


@functools.cache
def _llvm_works() -> bool:
    try:
        with IMPORTING:
            from trollfn_kernels.llvm.runtime import machine

        machine.probe()
    except Exception as error:  # Its library may not load, or the system may forbid executable memory.
        _warn("llvmlite cannot run here", error)
        return False
    return True


def switch() -> str:
    """What is asked for. With a device it decides the backend, but reading it loads no compiler."""
    return os.environ.get(BACKEND_VARIABLE) or "auto"


def backend_for(device: torch.device) -> BackendName:
    choice, kind = switch(), device.type
    if choice == "auto":
        if kind == "cpu":
            return "llvm" if _llvm_works() else "tensor"
        return "triton" if kind == "cuda" and _triton_works(device) else "tensor"
    if choice == "tensor":
        return "tensor"
    if choice == "llvm":
        if kind != "cpu":
            raise ValueError(f"trollfn: {BACKEND_VARIABLE}=llvm needs a CPU tensor, got a tensor on {device}")
        return "llvm"
    if choice != "triton":
        raise ValueError(f"trollfn: {BACKEND_VARIABLE} must be 'auto', 'triton', 'llvm' or 'tensor', got {choice!r}")
    if kind != "cuda" and os.environ.get("TRITON_INTERPRET") != "1":
        raise ValueError(
            f"trollfn: {BACKEND_VARIABLE}=triton needs a CUDA tensor or TRITON_INTERPRET=1, got a tensor on {device}"
        )
    return "triton"


def backend_of(tensor: torch.Tensor) -> BackendName:
    return backend_for(tensor.device)


@functools.cache
def _module(backend: BackendName, module: str) -> Any:
    with IMPORTING:
        return importlib.import_module(f"trollfn_kernels.{backend}.{module}")


def kernels_for(tensor: torch.Tensor, module: str) -> Any:
    """That module of the compiled backend for `tensor`. Both have the same modules, with the same functions."""
    return _module(backend_of(tensor), module)


def may_use_kernels(tensor: torch.Tensor) -> bool:
    """Without asking whether their compiler works, which torch.compile could not follow."""
    return (tensor.is_cuda or tensor.is_cpu) and switch() != "tensor"

"""Asking which backend runs."""

from typing import Literal

from torch import Tensor

from trollfn._api import checks
from trollfn._ops.backend import backend_for


def backend(x: Tensor) -> Literal["triton", "tensor"]:
    """Which backend computes the statistics of `x`: Triton kernels, or tensor operations.

    By default, Triton for a CUDA tensor. The environment variable `TROLLFN_BACKEND`, read on every call,
    forces "triton" or "tensor".
    """
    return backend_for(checks.tensor("backend", "x", x).device)

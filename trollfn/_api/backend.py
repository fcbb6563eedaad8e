"""Asking which backend runs."""

from torch import Tensor

from trollfn._backends.choice import BackendName, backend_for
from trollfn._frontend import checks


def backend(x: Tensor) -> BackendName:
    """Which backend computes the statistics of `x`: Triton kernels, kernels that LLVM compiles, or tensor operations.

    By default "triton" for a CUDA tensor, "llvm" for a CPU tensor, and "tensor" for any other. The environment
    variable `TROLLFN_BACKEND`, read on every call, forces one of them.
    """
    return backend_for(checks.tensor("backend", "x", x).device)

"""Asking which backend runs."""

from torch import Tensor

from trollfn._backends.choice import BackendName, backend_for
from trollfn._frontend import checks


def backend(x: Tensor) -> BackendName:
    """Tells which backend computes the statistics of `x`.

    The environment variable `TROLLFN_BACKEND` forces one of them, and is read at every call.

    Args:
        x: A tensor. Only its device matters.

    Returns:
        By default "triton" for a CUDA tensor, "llvm" for a CPU tensor, and "tensor", which means plain tensor
        operations, for any other.

    Examples:
        >>> trollfn.backend(torch.empty(3, device="meta"))
        'tensor'
    """
    return backend_for(checks.tensor("backend", "x", x).device)

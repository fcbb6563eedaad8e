"""Runs a fallback when a float32 kernel raises its flag, which it does on meeting a value out of range."""

from collections.abc import Callable

from torch import Tensor

from trollfn_kernels.llvm.runtime.launching import FLAG


def with_fallback(first: Callable[[], None], again: Callable[[], None], like: Tensor, may_sync: bool) -> None:
    """Calls `first`, and then `again` if a kernel raised the flag.

    CPU kernels have finished when they return, so reading the flag never needs a sync.
    """
    FLAG.set(False)
    first()
    if FLAG.get():
        again()

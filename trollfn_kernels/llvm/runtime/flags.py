"""The flag that a float32 kernel raises if it meets a value out of range, and the fallback that then runs."""

from collections.abc import Callable

from torch import Tensor

from trollfn_kernels.llvm.runtime.launching import FLAG


def with_fallback(first: Callable[[], None], again: Callable[[], None], like: Tensor, may_sync: bool) -> None:
    """A CPU's kernels have ended when they return, so reading their flag is never a sync."""
    FLAG.set(False)
    first()
    if FLAG.get():
        again()

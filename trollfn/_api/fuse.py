"""Fusing a whole function."""

import importlib
from collections.abc import Callable
from typing import ParamSpec, Protocol, TypeVar

from trollfn._forks import IMPORTING
from trollfn._frontend import checks

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result", covariant=True)


class FusedFunction(Protocol[Parameters, Result]):
    def __call__(self, *arguments: Parameters.args, **keywords: Parameters.kwargs) -> Result: ...

    def explain(self, *arguments: Parameters.args, **keywords: Parameters.kwargs) -> str: ...


def fuse(fn: Callable[Parameters, Result]) -> FusedFunction[Parameters, Result]:
    """Returns a function that computes what `fn` does, to rounding, in fewer kernels. It can be used as a decorator.

    As with `jax.jit`, `fn` is recorded once for each structure of its arguments, so Python's side effects and the
    numbers in its closure are read then. Tensors in its closure, and a module's parameters, are read at every call.
    A branch on a tensor's value, or a change to an input in place, is a `ValueError` that names the line.

    Where a gradient is needed, and under `vmap`, `jvp`, autocast or `torch.compile`, `fn` runs unfused. Passed to
    `stream`, the function takes a piece of one position in a single kernel where it can.

    Args:
        fn: Any function or module of tensors.

    Returns:
        A function with `fn`'s arguments. Its method `explain` takes them too, and gives a line for each launch.

    Examples:
        >>> @trollfn.fuse
        ... def trend(price):
        ...     return trollfn.rolling_mean(price, 20) / price - 1
        >>> print(trend.explain(torch.rand(8, 100)))
        t0 = reduce[mean then div then sub, window 20](price)
    """
    checks.function_argument("fuse", "fn", fn)
    with IMPORTING:
        module = importlib.import_module("trollfn._fusion.fused")
    return module.Fused(fn)  # type: ignore[no-any-return]

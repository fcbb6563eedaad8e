"""Runs a float32 statistic, and then its float64 fallback if it raised its flag. See `_stats.float32_range`."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from trollfn._backends.choice import backend_of, kernels_for
from trollfn._eager.basics import widest
from trollfn._ir.monoids import Reduction
from trollfn._stats.float32_range import Fallback

Tensors = Sequence[Tensor]
Launch = Callable[[Tensors, tuple[Reduction, ...], Tensors], None]  # It takes outputs, their reductions, and sides.

# A GPU takes less time over so many elements in float64 than its host would take to launch a fallback.
SMALL_ON_A_GPU = 2**19


def fallback_for(
    x: Tensor, acc_dtype: torch.dtype, is_composite: bool = False, is_folded: bool = False
) -> Fallback | None:
    """A call that `is_folded` does so little with each value that on a GPU it waits for memory in either dtype."""
    if acc_dtype == widest(x.device) or x.dtype == torch.float16:  # The square of any float16 fits a float32.
        return None
    backend = "tensor" if is_composite else backend_of(x)
    is_direct = backend == "tensor" or (backend == "triton" and (is_folded or x.numel() <= SMALL_ON_A_GPU))
    return Fallback.ALWAYS if is_direct else Fallback.IF_FLAGGED


def run(x: Tensor, launches: Sequence[Callable[[], None]], may_sync: bool = False) -> None:
    """Makes the first of the `launches`, and then any second one if the first has raised the flag.

    If the call `may_sync`, a GPU's host reads the flag. That is quicker than many launches that return at once.
    """
    if len(launches) == 1:
        launches[0]()
    else:
        kernels_for(x, "runtime.flags").with_fallback(*launches, x, may_sync)


def write(launch: Launch, outputs: Tensors, reductions: tuple[Reduction, ...], may_sync: bool = False) -> None:
    """Launches the reductions, and then the fallbacks of those that have one."""

    def again() -> None:
        remaining = iter(outputs)
        for reduction in reductions:
            own = [next(remaining) for _ in reduction.outputs]
            if reduction.fallback:
                launch(own, (reduction.fallback,), own)

    has_fallback = any(each.fallback for each in reductions)
    run(outputs[0], [lambda: launch(outputs, reductions, ()), *[again] * has_fallback], may_sync)

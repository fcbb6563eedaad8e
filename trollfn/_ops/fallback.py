"""Running a float32 statistic, and then its float64 fallback if it raised its flag. See `_statistics.float32_range`."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from trollfn._eager.basics import widest
from trollfn._ir.monoids import Reduction
from trollfn._ops.backend import backend_of, engines
from trollfn._stats.float32_range import Fallback

Tensors = Sequence[Tensor]
Work = Callable[[Tensors], None]
Launch = Callable[[Tensors, tuple[Reduction, ...], Tensors, Tensors], None]  # outputs, reductions, inputs and sides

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


def run(first: Work, again: Work, tensors: Tensors, may_sync: bool = False) -> None:
    """`first(tensors)`, and then `again(tensors)` if that has raised the flag. Both only launch kernels.

    If the call `may_sync`, a GPU's host reads the flag. That is quicker than many launches that return at once.
    """
    engines(backend_of(tensors[0]), "runtime.flags").with_fallback(first, again, tensors, may_sync)


def write(
    launch: Launch, outputs: Tensors, reductions: tuple[Reduction, ...], inputs: Tensors, may_sync: bool = False
) -> None:
    """`launch` the reductions, and then the fallbacks of those that have one."""
    if not any(each.fallback for each in reductions):
        launch(outputs, reductions, inputs, ())
        return
    count = len(outputs)

    def again(tensors: Tensors) -> None:
        remaining = iter(tensors)
        for reduction in reductions:
            own = [next(remaining) for _ in reduction.outputs]
            if reduction.fallback:
                launch(own, (reduction.fallback,), tensors[count:], own)

    run(lambda tensors: launch(tensors[:count], reductions, tensors[count:], ()), again, [*outputs, *inputs], may_sync)

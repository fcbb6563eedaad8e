"""Defines the ops that apply a formula to the time gap between each step and the previous one.

They raise an error if the times are out of order. The message names the public `function`.
"""

import functools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from trollfn._backends.choice import backend_of, kernels_for
from trollfn._eager.basics import given, is_capturing, widest
from trollfn._eager.times import elapsed, require_order
from trollfn._ir.program import Program
from trollfn._ir.tracer import trace
from trollfn._ops.registration import define_constant
from trollfn._stats.ewm.times import alpha_of_gap

Formula = Callable[..., Tensor]


@functools.cache
def _traced(formula: Formula, numbers: int) -> Program:
    wide = torch.float64
    return trace(lambda gaps, rest: [formula(*gaps, *rest)], wide, gaps=[wide], numbers=[wide] * numbers)


def write_of_gaps(
    formula: Formula,
    numbers: Sequence[float],
    output: Tensor,
    times: Tensor,
    segments: Tensor | None,
    function: str,
    first: int = 0,
) -> None:
    """Writes `formula(gap, *numbers)` for each step to `output`. `first` is the position of times[0]."""
    if backend_of(times) == "triton":
        kernels = kernels_for(times, "kernels.neighbours")
        is_wrong = kernels.write_of_gaps(output, _traced(formula, len(numbers)), times, given(segments), numbers)
        if is_capturing(times) or not is_wrong:
            return
    else:
        output.copy_(formula(elapsed(times, segments), *numbers))
    require_order(function, times, segments, first)


elapsed_alphas_op = define_constant(
    "elapsed_alphas(Tensor times, Tensor? segments, str function, float halflife) -> Tensor",
    allocate=lambda times, *rest: torch.empty_like(times, dtype=widest(times.device)),
    write=lambda *arguments: write_of_gaps(alpha_of_gap, arguments[-1:], *arguments[:-1]),
    composite=lambda times, segments, function, halflife: alpha_of_gap(elapsed(times, segments), halflife),
)
